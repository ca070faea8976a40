"""Each row's loss, and a paired interval on the difference between two models.

With weights ``w`` and the rows' differences ``d``, the mean difference has the
cluster-robust variance (Liang and Zeger, 1986)

    sum over clusters of (sum of w (d - mean))**2 / (sum of w)**2.

Where no clusters are named, each independent observation is one.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import entr, xlogy

from skcalib.metrics._inputs import Sample
from skcalib.metrics._types import Outcome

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


def over_entropy(log_loss: float, class_totals: np.ndarray) -> float:
    """Divide a log loss by that of always predicting the classes' shares."""
    entropy = entr(class_totals / class_totals.sum()).sum()
    return float(log_loss / entropy) if entropy else math.inf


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
    mean = float(np.average(change, weights=sample.weight))
    sums = change_sums(sample, change, mean)
    return change_interval(sums, mean, sample.outcome, alpha, variance_factor)


def change_sums(sample: Sample, change: np.ndarray, mean: float) -> dict[str, float]:
    """Return the sums that the interval needs, which add up over blocks of clusters."""
    weight = sample.weight
    if sample.cluster is None:
        importance = 1 if sample.importance is None else sample.importance
        count, squares = weight / importance, (importance * (change - mean)) ** 2
        size: np.ndarray = np.ones(len(count))
    else:
        squares = np.bincount(sample.cluster, weight * (change - mean)) ** 2
        size, count = np.bincount(sample.cluster, weight), np.ones(len(squares))
    return {
        "weight": weight.sum(),
        "size": count @ size,
        "size_squared": count @ size**2,
        "squares": count @ squares,
        "fourth_powers": count @ squares**2,
    }


def change_interval(
    sums: Mapping[str, float],
    mean: float,
    outcome: Outcome,
    alpha: float,
    variance_factor: float = 1.0,
) -> Interval:
    """Return the t interval around a mean change, given its :func:`change_sums`."""
    # A few heavy clusters hold most of the variance, and leave it less certain.
    freedom, total = sums["size"] ** 2 / sums["size_squared"] - 1, sums["squares"]
    if freedom <= 1e-9:
        return Interval(mean, -math.inf, math.inf)
    if outcome == "value" and sums["fourth_powers"]:
        # So do a few whales. This is Satterthwaite's approximation.
        freedom = min(freedom, total**2 / sums["fourth_powers"])
    error = np.sqrt(variance_factor * total * (1 + 1 / freedom)) / sums["weight"]
    half = float(stats.t.isf(alpha / 2, freedom) * error)
    return Interval(mean, mean - half, mean + half)
