"""Fit the global curve again, to the values as they are and under their own noise.

The first curve saw capped values, and took their variance to grow as the mean to the
user's power. But where a low score means a rare purchase and not a small one, the power
is 1, and under 1.5 a chance lack of purchases among the low scores passes for a bend.
Positive values have a size of about ``mean**(q - 1)``, so the log's own power is::

    q = 1 + slope of log(y) on log(mean), among the rows with y > 0

With ``t`` the tables' factor on a row, the Tweedie loss of ``y`` at ``t * curve`` is
that of ``y / t`` at ``curve``, times ``t**(2 - q)``. So one histogram of the score
still serves. A likelihood-ratio test then chooses between the curve and one factor.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from skcalib._engine.rows import Rows
from skcalib._fit.backfit import Backfit, cell_of
from skcalib._fit.global_curve import fit_global_curve, supported_share
from skcalib._fit.histogram import Histogram, score_histogram
from skcalib._fit.platt import NARROW_SD
from skcalib._fit.values.unit import is_zero
from skcalib._math.families import Family, Tweedie
from skcalib._math.sums import Keyed
from skcalib._model.curves import Curves
from skcalib._model.tables import LookupTable

#: The dispersion is at least that of values which vary by this share of their mean, so
#: that a perfect score does not make the evidence infinite.
MIN_VARIATION = 0.01


def refit_curve(fit: Backfit) -> None:
    """Replace a fit's global curve and line, given its tables."""
    source, fitted = fit.source, fit.to_map()
    (sums,) = source.sum(_size_sums)
    x, y, xx, xy = ((sums[k] / sums["n"]).item() for k in ("x", "y", "xx", "xy"))
    power = 1 + min(max((xy - x * y) / max(xx - x * x, 1e-12), 0), 1)
    (sums,) = source.sum(partial(_residual_sums, fit.family, Tweedie(power)))
    dispersion = (sums["squares"] + MIN_VARIATION**2 * sums["expected squares"]).item()
    family = Tweedie(power, dispersion / sums["expected"].item())

    view = partial(_without_tables, fit.family, fitted.curves, power)
    curve = _supported_curve(score_histogram(source, view, family))
    source.advance(partial(_predict, curve, fitted.tables))
    fit.curves, fit.tables, fit.shift, fit.slope = curve, list(fitted.tables), 0.0, 1.0
    # The level is balanced under the user's power, as the tables are.
    (sums,) = source.sum(partial(_residual_sums, fit.family, fit.family))
    fit.move_line(np.log(sums["observed"] / sums["expected"]).item(), 0.0)


def _supported_curve(histogram: Histogram) -> Curves:
    """Return a smooth curve, or one factor if the values do not reject that."""
    curve = Curves.pack([fit_global_curve(histogram)])
    # Predictions of 0 are on no line, and keep their own mean.
    real = histogram[~is_zero(histogram.score)]
    # Nearly constant scores cannot show that other scores deserve a slope of 1.
    if not real.observed.any() or (
        np.cov(real.score, aweights=real.weight, ddof=0) < NARROW_SD**2
    ):
        return curve
    family, raw = real.family, real.family.mean(real.score)
    observed = family.in_events(real.observed, raw).sum()
    level = np.log(observed / (real.weight @ family.hessian(raw)))
    line = replace(curve, y=np.where(is_zero(curve.x), curve.y, curve.x + level))
    return curve if supported_share(real, curve, line) else line


def _left_out_mean(family: Family, rows: Rows) -> np.ndarray:
    """Return each row's prediction by tables that had not seen its own value."""
    importance = 1.0 if rows.own_importance is None else rows.own_importance
    variance = rows.state["variance"] * importance
    return family.left_out_mean(rows.state["current"], rows.y, variance)


def _size_sums(rows: Rows) -> list[Keyed]:
    """Sum what a regression of ``log(y)`` on the prediction needs."""
    positive = rows.y > 0
    weight = rows.weights()[positive]
    x, y = rows.state["current"][positive], np.log(rows.y[positive])
    terms = {"x": x, "y": y, "xx": x * x, "xy": x * y}
    return [Keyed.totals(n=weight.sum(), **{k: weight @ v for k, v in terms.items()})]


def _residual_sums(fitted: Family, family: Family, rows: Rows) -> list[Keyed]:
    mean = _left_out_mean(fitted, rows)
    observed, expected = family.in_events(rows.y, mean), family.hessian(mean)
    terms = {
        "observed": observed,
        "expected": expected,
        "squares": (observed - expected) ** 2,
        "expected squares": expected**2,
    }
    return [Keyed.totals(**{k: rows.weighted(v).sum() for k, v in terms.items()})]


def _without_tables(fitted: Family, curve: Curves, power: float, rows: Rows) -> Rows:
    factor = _left_out_mean(fitted, rows) / fitted.mean(curve.apply(rows.score))
    return replace(rows, y=rows.y / factor, weight=rows.weighted(factor ** (2 - power)))


def _predict(curve: Curves, tables: Sequence[LookupTable], rows: Rows) -> Rows:
    base = curve.apply(rows.score)
    total = base + sum(t.change(cell_of(rows, i), base) for i, t in enumerate(tables))
    return rows.with_state(base=base, current=total)
