"""Empirical Bayes for sibling cells: a level and a slope each, as evidence allows."""

from dataclasses import dataclass, replace

import numpy as np

from skcalib._engine.rows import Rows
from skcalib._fit.evidence import OWN_IMPORTANCE
from skcalib._fit.priors import TINY, shrink_levels, shrink_slopes
from skcalib._fit.smooth import SmoothPrior
from skcalib._math.clusters import clustered_importance
from skcalib._math.sums import Keyed

#: One update moves a level and a slope no further, since it rests on a local model.
MAX_LEVEL_STEP, MAX_SLOPE_STEP = 4.0, 1.0
#: The pooled importance counts in each cell as about this many clicks would. Less lets
#: uneven sampling pass for an effect, and more hides the effects in light cells.
IMPORTANCE_PRIOR = 1.0


@dataclass(frozen=True)
class CellEstimates:
    """Posterior corrections ``shift + slope * base`` of sibling cells.

    ``level`` is the correction at the cell's typical score, and ``variance`` is its
    variance. ``spread`` is the information on the slope. ``evidence`` is the log Bayes
    factor against no correction, and ``falls`` the expected fall in each criterion.
    """

    shift: np.ndarray
    slope: np.ndarray
    level: np.ndarray
    variance: np.ndarray
    spread: np.ndarray
    evidence: float
    falls: dict[str, float]


class RowStatistics:
    """What :func:`estimate_cells` needs summed over each cell, for one block of rows.

    These are the weight, clicks, expected clicks and Hessian, then three sums for the
    slope if that is wanted, then two more if there are importance weights.

    Other tables have already been pulled towards each row's own label, by about their
    levels' ``variance`` times the residual. Undoing that gives leave-one-out residuals,
    so that sparse ids neither hide nor fake the evidence for other fields.
    """

    def __init__(self, rows: Rows, variance: np.ndarray, slopes: bool = True) -> None:
        y, base, current = rows.y, rows.state["base"], rows.state["logit"]
        if rows.importance is not None:
            own = rows.state.get(OWN_IMPORTANCE, rows.importance)
            rows = replace(rows, importance=own).as_drawn()
            current = current + np.log(rows.sampling)
            variance = variance * rows.importance
        p = _sigmoid(current)
        if variance.any():
            p = _sigmoid(current - variance * (y - p))
        expected, observed = rows.weighted(p), rows.weighted(y)
        hessian, residual = expected * (1 - p), observed - expected
        self.rows, self.p = rows, p
        self.statistics = [rows.weight, observed, expected, hessian]
        if slopes:
            moment = hessian * base
            self.statistics += [moment, moment * base, residual * base]
        if rows.importance is not None:
            noise = hessian + residual * (y - p)
            self.statistics += [noise, noise * rows.importance]

    def by(self, cell: np.ndarray, size: int) -> Keyed:
        """Return the statistics, to be summed by cell numbers below ``size``."""
        rows = self.rows
        if rows.cluster is None:
            return Keyed(cell, size, self.statistics)
        assert rows.weight is not None
        assert rows.importance is not None
        importance = clustered_importance(
            self.p * (1 - self.p),
            rows.weight,
            rows.importance,
            rows.cluster_variance,
            rows.cluster,
            cell,
        )
        *others, noise, _ = self.statistics
        return Keyed(cell, size, [*others, noise, noise * importance])


def _sigmoid(z: np.ndarray) -> np.ndarray:
    """Do as ``expit`` does, in a third of the time."""
    odds = np.minimum(z, 700)
    np.exp(odds, out=odds)
    return np.divide(odds, odds + 1, out=odds)


def deflate(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
    """Scale the sums of :class:`RowStatistics` to the evidence that they hold.

    Also returns the divisor: each cell's mean importance weight, where there are any.
    A thin cell may have drawn none of its heavy rows, and so look surer than it is. So
    a mean below that of all the cells is shrunk towards it.
    """
    if len(sums) in (4, 7):
        return sums, 1.0
    noise, variance = sums[-2:] + 1e-300
    pooled = variance.sum() / noise.sum()
    prior = IMPORTANCE_PRIOR * pooled
    shrunk = (variance + prior * pooled) / (noise + prior)
    inflation = np.maximum(variance / noise, shrunk)
    return sums[:-2] / inflation, inflation


def estimate_cells(
    sums: np.ndarray,
    shift: np.ndarray | float = 0.0,
    slope: np.ndarray | float = 0.0,
    lowest_slope: np.ndarray | float = -np.inf,
    smooth: SmoothPrior | None = None,
) -> CellEstimates:
    """Estimate corrections from sums taken with ``shift`` and ``slope`` in place.

    The cells are independent, unless they are ordered bins with a ``smooth`` prior.
    """
    sums, inflation = deflate(sums)
    count, observed, expected, curvature, *for_slope = sums
    curvature = curvature + TINY * count
    centre = for_slope[0] / curvature if for_slope else np.zeros(len(count))
    old_level = shift + slope * centre
    levels = smooth.shrink_levels if smooth else shrink_levels
    level, variance, evidence = levels(sums[:4], old_level)
    step = (level - old_level).clip(-MAX_LEVEL_STEP, MAX_LEVEL_STEP)
    level = old_level + step
    fall = curvature * level**2
    new_slope = spread = np.zeros(len(count))

    if for_slope:
        moment, square, tilt = for_slope
        # A level that must still move far makes the slope's curvature look too small.
        spread = (square - moment * centre).clip(0) * (1 + np.abs(step))
        pull = tilt - centre * (observed - expected) + spread * slope
        slopes = smooth.shrink_slopes if smooth else shrink_slopes
        new_slope, tilted = slopes(pull, spread)
        new_slope = slope + (new_slope - slope).clip(-MAX_SLOPE_STEP, MAX_SLOPE_STEP)
        new_slope = np.maximum(new_slope, lowest_slope)
        fall += spread * new_slope**2
        # The level alone, the slope alone or both may differ between the cells.
        evidence = np.logaddexp.reduce([evidence, tilted, evidence + tilted]) - np.log(
            3
        )

    fall *= inflation
    falls = {"log_loss": fall.sum() / 2, "mdce": fall @ (curvature / count)}
    shift = level - new_slope * centre
    return CellEstimates(
        shift, new_slope, level, variance / inflation, spread, evidence, falls
    )
