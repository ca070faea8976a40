"""The prior standard deviation of each field's logit offsets, by empirical Bayes.

Each value of a field has an offset ``b ~ Normal(0, v)``. With ``g`` and ``H`` the
gradient and Hessian of the value's log-likelihood, a sweep takes a Newton step on ``b``
and then MacKay's step on ``v`` ("Bayesian Interpolation", 1992)::

    b += (v g - b) / (1 + v H)
    v  = sum(b^2) / sum(v H / (1 + v H))

This climbs the marginal likelihood, which peaks at zero for a field without signal.
"""

import numpy as np
from scipy.special import expit

#: More sweeps would only take the variance of a useless field closer to zero.
N_SWEEPS = 15
FIRST_SD = 0.3


def dispersions(
    codes: np.ndarray, hessian: np.ndarray, importance: np.ndarray, size: int
) -> np.ndarray:
    """Return how much noisier each value's rows are than their weight suggests."""
    noise = np.bincount(codes, hessian * importance, size)
    return (noise + 1e-30) / (np.bincount(codes, hessian, size) + 1e-30)


def fit_prior_sd(
    codes: np.ndarray,
    logit: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    importance: np.ndarray,
) -> np.ndarray:
    """Return the standard deviation of the offsets of each column of ``codes``."""
    columns = np.ascontiguousarray(codes.T)
    offsets = [np.zeros(column.max() + 1) for column in columns]
    variance = np.full(len(columns), FIRST_SD**2)
    row_hessian = weight * expit(logit) * expit(-logit)
    dispersion = [dispersions(c, row_hessian, importance, c.max() + 1) for c in columns]
    for _ in range(N_SWEEPS):
        for at, (column, offset) in enumerate(zip(columns, offsets, strict=True)):
            p = expit(logit)
            gradient = np.bincount(column, weight * (y - p)) / dispersion[at]
            hessian = np.bincount(column, weight * p * (1 - p)) / dispersion[at]
            ratio = hessian * variance[at]
            step = ((variance[at] * gradient - offset) / (1 + ratio)).clip(-1, 1)
            offset += step
            logit = logit + step.take(column)
            variance[at] = offset @ offset / max((ratio / (1 + ratio)).sum(), 1e-12)
    return np.sqrt(variance)
