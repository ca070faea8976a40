"""Centre the bounds of ``max_correction`` on the curve that suits all rows.

A map's own global curve was fitted together with its tables, so it suits a row that
needs no correction. Alone it is too low, because factors of 2 and 1/2 do not average to
1, and too steep where the tables undo part of the score. A tight cap around it would
bias all rows. The centre is therefore::

    centre = shift + slope * curve(score)

with the shift and slope that best predict the uncapped model's own outputs, by logistic
regression, or Poisson regression for values. The outputs stand in for the labels
because they have no noise, and because under a ``time_column`` they are a forecast.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from skcalib._engine.rows import Rows, RowSource
from skcalib._fit.backfit import MIN_SLOPE
from skcalib._fit.global_curve import fit_global_curve
from skcalib._fit.histogram import MIDDLE_BIN, Axis, score_histogram
from skcalib._math.families import BINOMIAL, Family, Tweedie
from skcalib._math.newton import minimize
from skcalib._math.sums import Keyed
from skcalib._model.curves import Curves
from skcalib._model.maps import CalibrationMap, Cap

#: Holds the slope at 1 where the curve hardly varies. It has the unit of a variance of
#: the curve, and a larger one would also hold back slopes that the rows do show.
SLOPE_PENALTY = 1e-4


def add_cap(source: RowSource, fitted: CalibrationMap, factor: float) -> CalibrationMap:
    """Keep the odds, or the values, within ``factor`` of one curve of the score."""
    if not fitted.fields_read:
        return fitted
    if fitted.scale not in ("logit", "value"):
        # The published methods have no curve on the logit, so one is fitted for them.
        curve = Curves.pack([fit_global_curve(score_histogram(source))])
        return replace(fitted, cap=Cap(curve, math.log(factor)))
    curve = Curves.pack([fitted.curves.knots(0)])
    (sums,) = source.sum(partial(_output_sums, fitted, curve))
    weight = sums["weight"]
    base, output = sums["base"] / weight, sums["output"] / weight
    family = Tweedie(power=1) if fitted.scale == "value" else BINOMIAL
    shift, slope = _fit_line(base, output, weight, family)
    centre = replace(curve, y=shift + slope * curve.y)
    return replace(fitted, cap=Cap(centre, math.log(factor)))


def _output_sums(fitted: CalibrationMap, curve: Curves, rows: Rows) -> list[Keyed]:
    base, output = curve.apply(rows.score), fitted.apply(rows.score, rows.codes)
    terms = {"base": rows.weighted(base), "output": rows.weighted(output)}
    return [Keyed(Axis().bin_of(base), 2 * MIDDLE_BIN, {"weight": rows.weight} | terms)]


def _fit_line(
    base: np.ndarray, output: np.ndarray, weight: np.ndarray, family: Family
) -> tuple[float, float]:
    """Return the shift and the slope, which stays positive to keep the rows' order."""
    # The loss is scaled to a Hessian of about 1, so that the penalty has no unit.
    variance = family.hessian(output)
    weight = weight / (weight @ variance)
    mean_base = (weight * variance) @ base

    def objective(
        design: np.ndarray, offset: np.ndarray, point: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        z, penalty = offset + point @ design, SLOPE_PENALTY * np.arange(len(point))
        loss, gradient, hessian = family.loss_terms(z, output, weight)
        return (
            loss + penalty @ point**2 / 2,
            design @ gradient + penalty * point,
            (design * hessian) @ design.T + np.diag(penalty),
        )

    design = np.array([np.ones(len(base)), base - mean_base])
    both = minimize(partial(objective, design, base), np.zeros(2), 1e-14)[0]
    change = max(both[1], MIN_SLOPE - 1)
    offset = base + change * design[1]
    level = minimize(partial(objective, design[:1], offset), both[:1], 1e-14)[0]
    return float(level[0] - change * mean_base), float(1 + change)
