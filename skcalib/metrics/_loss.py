"""Each row's loss, and a paired interval on the difference between two models.

With weights ``w`` and the rows' differences ``d``, the mean difference has the
cluster-robust variance (Liang and Zeger, 1986)

    sum over clusters of (sum of w (d - mean))**2 / (sum of w)**2.

Where no clusters are named, each independent observation is one.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import xlogy

from skcalib.metrics._inputs import Sample

#: The default Tweedie power: between Poisson counts at 1 and gamma amounts at 2.
TWEEDIE_POWER = 1.5
#: A predicted value counts as at least this share of the mean value, so that one
#: prediction of zero does not make a model's deviance infinite.
LEAST_PREDICTION = 1e-6


class Interval(NamedTuple):
    """An estimate and its confidence bounds."""

    value: float
    low: float
    high: float

    def named(self, name: str) -> dict[str, float]:
        """Return the three columns that hold it in a table."""
        names = name, f"{name}_low", f"{name}_high"
        return dict(zip(names, map(float, self), strict=True))


def row_log_loss(y: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Return each row's log loss, capped as scikit-learn caps it in float64."""
    if p.ndim == 2:
        likelihood = p[np.arange(len(p)), y.astype(np.intp)]
    else:
        likelihood = np.where(y > 0, p, 1 - p)
    np.maximum(likelihood, np.finfo(float).eps, out=likelihood)
    return np.negative(np.log(likelihood, out=likelihood), out=likelihood)


def row_loss(sample: Sample, p: np.ndarray, power: float = TWEEDIE_POWER) -> np.ndarray:
    """Return each row's log loss, or for values its Tweedie deviance."""
    y = sample.y
    if sample.outcome != "value":
        return row_log_loss(y, p)
    mean = p.clip(LEAST_PREDICTION * (np.average(y, weights=sample.weight) or 1))
    if power == 1:
        return np.asarray(2 * (xlogy(y, y / mean) - y + mean))
    a, b = 1 - power, 2 - power
    return np.asarray(2 * (y**b / (a * b) - y * mean**a / a + mean**b / b))


def paired_change(
    sample: Sample, change: np.ndarray, alpha: float, variance_factor: float = 1.0
) -> Interval:
    """Return the mean of the rows' changes in loss, with its t interval."""
    weight, mean = sample.weight, float(np.average(change, weights=sample.weight))
    if sample.cluster is None:
        importance = 1 if sample.importance is None else sample.importance
        count, squares = weight / importance, (importance * (change - mean)) ** 2
        freedom = count.sum() - 1
    else:
        squares = np.bincount(sample.cluster, weight * (change - mean)) ** 2
        # A few heavy clusters hold most of the variance, and leave it less certain.
        size, count = np.bincount(sample.cluster, weight), np.ones(len(squares))
        freedom = size.sum() ** 2 / (size @ size) - 1
    if freedom <= 1e-9:
        return Interval(mean, -math.inf, math.inf)
    total = count @ squares
    if sample.outcome == "value" and total:
        # So do a few whales. This is Satterthwaite's approximation.
        freedom = min(freedom, 1 / (count @ (squares / total) ** 2))
    error = np.sqrt(variance_factor * total * (1 + 1 / freedom)) / weight.sum()
    half = float(stats.t.isf(alpha / 2, freedom) * error)
    return Interval(mean, mean - half, mean + half)
