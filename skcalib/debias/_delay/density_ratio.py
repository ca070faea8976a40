"""Learn how the delays of each group differ from the pooled ones.

The pooled distribution is cut into bands of delay. A row multiplies the mass of band b
by exp(r[b]), where the log ratio r is a sum of terms, one for each field. A conversion
whose row is old enough to show the pooled mass e[b] of each band falls in band b with
probability

    e[b] exp(r[b]) / sum over c of e[c] exp(r[c]).

That is the likelihood behind the product limit, so it allows for truncation and ties in
the same way. It is maximised by Newton steps on one term at a time.

A term is a sum of cosines across the bands, with a normal prior that is narrower for
faster cosines. So a thin group stays near the others, or is only faster or slower than
they are, while a large one gets a shape of its own. The scale of each term's prior
maximises the marginal likelihood, by the update in MacKay, "Bayesian Interpolation",
Neural Computation, 1992.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import sparse

#: The j-th cosine's prior standard deviation is j to this power, times the term's
#: scale. A random walk has -1; lower is smoother, and follows sharp peaks less well.
SMOOTHNESS = -1.5
#: The cosines along a quantity. More follow a sharper bend, and cost time.
N_QUANTITY_COSINES = 6
#: Bounds on the prior variance of a term's first cosine.
MIN_VARIANCE, MAX_VARIANCE = 1e-6, 25.0
#: No Newton step moves a coefficient by more, since one from far away overshoots.
MAX_STEP = 1.0
#: Sweeps end once the rows' band probabilities move less than this, on average.
TOLERANCE, MAX_SWEEPS = 2e-5, 40


@dataclass(eq=False)
class Term:
    """One field's share of the log ratios, while it is being fitted.

    ``design`` has shape (n_blocks, n_levels_per_block, n_features), and blocks have
    independent coefficients. Each id is a block; a quantity's bins are all in one.
    """

    codes: np.ndarray
    design: np.ndarray
    learns_variance: bool = True
    variance: float = 1.0
    coefficients: np.ndarray = field(init=False)

    @classmethod
    def of_ids(cls, codes: np.ndarray, n_levels: int) -> Self:
        """Give each level an effect of its own."""
        return cls(codes, np.ones((n_levels, 1, 1)))

    @classmethod
    def of_bins(cls, codes: np.ndarray, n_levels: int, count: np.ndarray) -> Self:
        """Give ordered bins a smooth effect, and the missing level a separate one."""
        total = np.bincount(codes, count, n_levels)[1:]
        rank = (np.cumsum(total) - total / 2) / (total.sum() or 1)
        design = np.zeros((n_levels, N_QUANTITY_COSINES + 1))
        design[1:, :-1] = _cosines(rank, N_QUANTITY_COSINES)
        design[0, -1] = 1
        return cls(codes, design[None])

    def table(self, basis: np.ndarray) -> np.ndarray:
        """Return the log ratios, of shape (n_levels, n_bands)."""
        by_level = self.design @ self.coefficients @ basis.T
        return np.asarray(by_level.reshape(-1, len(basis)))

    def update(self, gradient: np.ndarray, hessian: np.ndarray) -> None:
        """Take a Newton step, given each level's derivatives in the bands' cosines."""
        design, n_blocks = self.design, len(self.design)
        current = self.coefficients.reshape(n_blocks, -1)
        size, by_block = current.shape[1], design.shape[:2]
        gradient = design.swapaxes(1, 2) @ gradient.reshape(*by_block, -1)
        hessian = hessian.reshape(*by_block, *hessian.shape[1:])
        hessian = np.einsum("blp,blq,bljk->bpjqk", design, design, hessian)
        precision = hessian.reshape(n_blocks, size, size) + np.eye(size) / self.variance
        covariance = np.linalg.inv(precision)
        gradient = gradient.reshape(n_blocks, size) - current / self.variance
        step = np.einsum("bjk,bk->bj", covariance, gradient)
        step /= (np.abs(step).max(axis=1, keepdims=True) / MAX_STEP).clip(1)
        self.coefficients = (current + step).reshape(self.coefficients.shape)
        if self.learns_variance:
            n_determined = current.size - np.einsum("bjj->", covariance) / self.variance
            variance = np.sum(self.coefficients**2) / max(n_determined, 1e-9)
            self.variance = float(np.clip(variance, MIN_VARIANCE, MAX_VARIANCE))


def fit_log_ratios(
    band: np.ndarray, visible: np.ndarray, count: np.ndarray, terms: Sequence[Term]
) -> list[np.ndarray]:
    """Return the log ratios that all rows share, and then each term's table of them.

    Each conversion has its ``band``, and the pooled mass of every band that is
    ``visible`` at its age.
    """
    n_rows, n_bands = visible.shape
    basis = _cosines((np.arange(n_bands) + 0.5) / n_bands, n_bands - 1)
    shared = Term(np.zeros(n_rows, np.intp), np.ones((1, 1, 1)), False, MAX_VARIANCE)
    terms = [shared, *terms]
    sums = []
    for term in terms:
        n_blocks, n_levels, n_features = term.design.shape
        term.coefficients = np.zeros((n_blocks, n_features, n_bands - 1))
        entries = count, (term.codes, np.arange(n_rows))
        sums.append(sparse.csr_array(entries, shape=(n_blocks * n_levels, n_rows)))
    observed = [by_level @ basis[band] for by_level in sums]
    proba = visible / visible.sum(axis=1, keepdims=True)
    for _ in range(MAX_SWEEPS if n_bands > 1 else 0):
        before = proba
        for term, by_level, seen in zip(terms, sums, observed, strict=True):
            expected, old = by_level @ proba, term.table(basis)
            products = np.stack([by_level @ (proba * p[:, None]) for p in proba.T], 1)
            covariance = expected[:, :, None] * np.eye(n_bands) - products
            term.update(seen - expected @ basis, basis.T @ covariance @ basis)
            proba = proba * np.exp(term.table(basis) - old)[term.codes]
            proba /= proba.sum(axis=1, keepdims=True)
        if np.average(np.abs(proba - before).mean(axis=1), weights=count) < TOLERANCE:
            break
    return [term.table(basis) for term in terms]


def _cosines(position: np.ndarray, n_cosines: int) -> np.ndarray:
    """Return cosines of positions in [0, 1], scaled by their prior deviations."""
    frequency = np.arange(1.0, n_cosines + 1)
    return np.cos(np.pi * np.outer(position, frequency)) * frequency**SMOOTHNESS
