"""How widely the logit offsets of each field's values spread, by empirical Bayes."""

import numpy as np
from scipy.special import expit

N_SWEEPS = 15
FIRST_SPREAD = 0.3


def dispersions(
    codes: np.ndarray, variance: np.ndarray, excess: np.ndarray, size: int
) -> np.ndarray:
    """Return how much noisier each value's rows are than their weight suggests.

    ``excess`` is each row's weight over the number of times that it was seen.
    """
    noise = np.bincount(codes, variance * excess, size)
    return (noise + 1e-30) / (np.bincount(codes, variance, size) + 1e-30)


def fit_spreads(
    codes: np.ndarray,
    logit: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    excess: np.ndarray,
) -> np.ndarray:
    """Return the standard deviation of the offsets of each column of ``codes``.

    The model adds one normal offset for each field to ``logit``. Each sweep takes a
    Newton step on one field's offsets at a time, and then MacKay's step towards the
    spread of greatest marginal likelihood, which is zero for a field without signal.
    """
    columns = np.ascontiguousarray(codes.T)
    offsets = [np.zeros(column.max() + 1) for column in columns]
    variance = np.full(len(columns), FIRST_SPREAD**2)
    first = weight * expit(logit) * expit(-logit)
    noise = [dispersions(c, first, excess, c.max() + 1) for c in columns]
    for _ in range(N_SWEEPS):
        for at, (column, offset) in enumerate(zip(columns, offsets, strict=True)):
            p = expit(logit)
            residual = np.bincount(column, weight * (y - p)) / noise[at]
            ratio = np.bincount(column, weight * p * (1 - p)) / noise[at] * variance[at]
            step = ((variance[at] * residual - offset) / (1 + ratio)).clip(-1, 1)
            offset += step
            logit = logit + step.take(column)
            variance[at] = offset @ offset / max((ratio / (1 + ratio)).sum(), 1e-12)
    return np.sqrt(variance)
