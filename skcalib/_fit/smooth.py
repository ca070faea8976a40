"""Posterior corrections of ordered bins, whose neighbours are expected to agree.

The bins' corrections ``f`` have a Gaussian process prior, ``f ~ N(0, s**2 K)``. With
the log-likelihood's gradient ``g`` and diagonal Hessian ``H``, taken at ``f = 0``::

    mean             = (K**-1 / s**2 + H)**-1 g
    log Bayes factor = (g @ mean - log det(I + s**2 K H)) / 2

See Rasmussen and Williams, "Gaussian Processes for Machine Learning" (2006), section
3.4. One eigendecomposition of each kernel ``K`` gives both for every scale ``s``, and
the results are averaged by their marginal likelihood. A kernel depends only on the
bins' ranks, never on the values' unit.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri

from skcalib._fit.shrinkage import (
    LEVEL_PRIOR_SDS,
    SLOPE_PRIOR_SDS,
    CellSums,
    weigh_priors,
)
from skcalib._math.families import TINY, Family


@dataclass(frozen=True, eq=False)
class SmoothPrior:
    """The prior of bins with these weights. The first may hold the missing values.

    Without ``slopes``, the bins differ only in their levels.
    """

    count: np.ndarray
    has_missing: bool
    slopes: bool = True

    @classmethod
    def of(
        cls, codes: np.ndarray, count: np.ndarray, slopes: bool = True
    ) -> Self | None:
        """Take the bins' ascending codes, of which 0 is for missing values.

        Fewer than two bins have no order, and get None.
        """
        has_missing = 0 in codes[:1]
        return cls(count, has_missing, slopes) if len(codes) - has_missing > 1 else None

    def shrink_levels(
        self, sums: CellSums, family: Family, old_level: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Return levels, their variances and the evidence, from sums at old levels."""
        hessian = sums.hessian
        gradient = sums.residual + hessian * old_level
        means, variances, evidence = self._fit(gradient, hessian, LEVEL_PRIOR_SDS)
        # Where clicks are few the likelihood is far from Gaussian, so each prior is
        # judged by the family's own likelihood at its mean, in place of the quadratic.
        evidence += sums.likelihood(family, old_level).log_likelihood_ratio(means)
        evidence -= means @ gradient - means**2 @ hessian / 2
        mixture, total = weigh_priors(evidence)
        return mixture @ means, mixture @ variances, total

    def shrink_slopes(
        self, gradient: np.ndarray, hessian: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Return the slopes and their evidence, from derivatives at a slope of 0."""
        if not self.slopes:
            return np.zeros(len(gradient)), 0.0
        means, _, evidence = self._fit(gradient, hessian, SLOPE_PRIOR_SDS)
        mixture, total = weigh_priors(evidence)
        return mixture @ means, total

    @cached_property
    def _kernels(self) -> np.ndarray:
        """Factors ``L`` of the kernels ``L @ L.T``, with mean 0 and mean variance 1.

        A random walk allows steps and peaks. Its integral, on top of a line, allows
        only bends: along the rank, or along its normal quantile, which stretches the
        tails as a price or a count needs.
        """
        count = self.count[int(self.has_missing) :]
        share = count / count.sum()
        rank = (np.cumsum(share) - share / 2).clip(1e-9, 1 - 1e-9)
        steps = np.tri(len(rank)) * np.sqrt(np.diff(rank, prepend=rank[:1]))
        factors = [steps, _bends(rank, share), _bends(ndtri(rank), share)]
        kernels = np.zeros((len(factors), len(self.count), len(rank) + 2))
        for kernel, factor in zip(kernels, factors, strict=True):
            kernel[int(self.has_missing) :, : factor.shape[1]] = _unit(factor, share)
        # Missing values have no neighbours, so they vary on their own.
        kernels[:, 0, -1] = self.has_missing
        return kernels

    def _fit(
        self, gradient: np.ndarray, hessian: np.ndarray, prior_sds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the means, variances and log Bayes factor under each prior."""
        means, variances, evidence = [], [], []
        for factor in self._kernels:
            information, rotation = np.linalg.eigh(factor.T * hessian @ factor)
            basis = factor @ rotation
            ratio = information.clip(0) * prior_sds**2
            variance, projected = prior_sds**2 / (1 + ratio), gradient @ basis
            means.append(variance * projected @ basis.T)
            variances.append(variance @ basis.T**2)
            evidence.append((variance @ projected**2 - np.log1p(ratio).sum(axis=1)) / 2)
        return np.vstack(means), np.vstack(variances), np.hstack(evidence)


def _bends(position: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Return the factor of a line plus an integrated random walk, in equal parts."""
    hinges = (position[:, None] - position).clip(0)
    hinges *= np.sqrt(np.diff(position, prepend=position[:1]))
    line = _unit(position[:, None], share)
    return np.hstack([line, _unit(hinges - line @ (line.T * share @ hinges), share)])


def _unit(factor: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Centre a factor over the rows, and scale it to a mean variance of 1."""
    factor = factor - share @ factor
    return np.asarray(factor / np.sqrt((share @ factor**2).sum() + TINY))
