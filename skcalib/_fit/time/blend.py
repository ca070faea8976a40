"""Find out how much of each table still holds for later rows, by a regression on them.

Each table has three *parts*: its lasting effect, and its drift under a short and a long
memory. Tables that were fitted to earlier rows predict the later ones with the first
part alone. The coefficients ``b`` say what to add of each part, and maximise::

    g b - b H b / 2 - sum(penalty * b**2) / 2

within bounds. ``g`` and ``H`` are the gradient and the Hessian of the later rows' log
likelihood, with a random effect for each stretch. A part whose gradient lies ``z``
standard errors from zero is shrunk by ``max(0, 1 - (needed / z)**2)``, which is the
non-negative garrote (Breiman, 1995). The errors take each stretch as one cluster.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import lsq_linear

from skcalib._fit.time.panel import shock_variance

#: The memories of the drift, as shares of the log. Their blend covers those between.
HALF_LIVES = (1 / 24, 1 / 6)
#: For the lasting effect and then each drift: the bounds of ``b``, its prior standard
#: deviation, and the standard errors that it needs. Fewer of those follow weaker drift,
#: and add more noise to a log that has none.
LOWEST, HIGHEST = (-1.0, 0.0, 0.0), (0.25, 1.25, 1.25)
PRIOR_SDS, NEEDED = (0.4, 0.7, 0.7), (1.5, 2.5, 2.5)
N_PARTS = len(NEEDED)


class Derivatives(NamedTuple):
    """For each validated stretch, ``g`` and ``H``. The last column is a constant's."""

    gradient: np.ndarray
    hessian: np.ndarray

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """Return the stretches of several folds, in order."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def blend(self) -> np.ndarray:
        """Return ``b``, with a row for each table."""
        if self.gradient.shape[1] == 1:
            return np.zeros((0, N_PARTS))
        mixed, variance = self.hessian[:, -1, :-1], self._posterior_variances()[:, None]
        gradients = self.gradient[:, :-1] - variance * mixed * self.gradient[:, -1:]
        hessians = self.hessian[:, :-1, :-1] - np.einsum(
            "si,sj->sij", variance * mixed, mixed
        )
        gradient, hessian = gradients.sum(axis=0), hessians.sum(axis=0)
        lowest, highest, prior_sd, needed = (
            np.resize(values, len(gradient))
            for values in (LOWEST, HIGHEST, PRIOR_SDS, NEEDED)
        )

        def solve(penalty: np.ndarray) -> np.ndarray:
            root = np.linalg.cholesky(hessian + np.diag(penalty))
            target = np.linalg.solve(root, gradient)
            return np.asarray(lsq_linear(root.T, target, (lowest, highest), "bvls").x)

        # What a first fit leaves shows how much the stretches disagree.
        left = gradients - hessians @ solve(prior_sd**-2)
        information = np.diag(hessian).clip(0) + 1e-9
        design_effect = np.maximum((left**2).sum(axis=0) / information, 1)
        excess = gradient**2 / (information * design_effect * needed**2) - 1
        found = solve(
            design_effect / prior_sd**2 + (information + 1) / excess.clip(1e-9)
        )
        return np.where(excess > 0, found, 0).reshape(-1, N_PARTS)

    def _posterior_variances(self) -> np.ndarray:
        """Return the variance that is left of each stretch's random effect."""
        information = self.hessian[:, -1, -1]
        variance = shock_variance(self.gradient[:, -1], information)
        return np.asarray(variance / (1 + variance * information))
