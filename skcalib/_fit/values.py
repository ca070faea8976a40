"""Prepare values, such as revenue, for the tables, and keep whales from ruling them.

The tables need the Tweedie dispersion ``d``, which says how much value is as good as
one click (``_math/families.py``). With ``mean`` a rough curve of the score, and ``p``
the power, a row's *excess* and the dispersion are::

    excess = (y - mean) * mean**(1 - p)
    d      = sum(excess**2) / sum(mean**(2 - p))

That is Pearson's estimate (McCullagh and Nelder, "Generalized Linear Models", 1989).

Heavy tails would let one row decide its segment, so the excess is limited twice:

- The *cap* is the excess of about the ``sqrt(n)``-th largest of ``n`` positive values.
  Tables see no more than that, which is Huber's bounded influence. The cap is moved
  with the fitted prediction, so a segment whose values are all large still gets its
  due.
- What the cap took off is real revenue. It goes back to all rows, through the global
  line. Only what lies beyond the *fence*, far from every other row, is ignored.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skcalib._engine.rows import Rows, RowSource
from skcalib._fit.backfit import Backfit
from skcalib._fit.global_curve import fit_global_curve
from skcalib._fit.histogram import MIDDLE_BIN, Axis, score_histogram
from skcalib._math.families import Tweedie
from skcalib._math.sums import Keyed, Sums
from skcalib._model.curves import Knots, interpolate

#: The cap is at this multiple of ``sqrt(n)`` rows from the top. More guards small
#: segments better, and hides more of a segment's own taste for large purchases.
CAP_RANK = 1.0
#: The fence is this multiple of the cap, or of the third largest excess if that is
#: lower. Larger ones lose less of a true heavy tail, and let a whale raise all rows
#: further.
FENCE_OVER_CAP, FENCE_OVER_THIRD = 20.0, 2.0
#: The dispersion is at least that of values which vary by this share of their mean, so
#: that a perfect score does not make the evidence infinite.
MIN_VARIATION = 0.01
#: The cap is moved, and the tables are refitted, this many times at most: until the
#: capped values gain less than this share.
MAX_RECAPS, RECAP_TOLERANCE = 8, 1e-3

#: Where ``Rows.state`` keeps the values up to the fence, while ``y`` is capped.
VALUE = "value"


@dataclass(frozen=True)
class ValueScale:
    """The family of some values, and the cap on a row's excess."""

    family: Tweedie
    cap: float


def prepare_values(source: RowSource, power: float) -> ValueScale:
    """Measure the values, and cap ``y`` in the rows, whose score is a logarithm."""
    # The first round starts from no prediction, and limits the values themselves. It
    # gives a curve that no whale has bent, from which the second round measures.
    (sums,) = source.sum(partial(_by_excess, None, power))
    _, fence = _limits(sums)
    y = np.minimum(sums["excess"] / sums["weight"], fence)
    mean = np.average(y, weights=sums["weight"])
    variance = np.average((y - mean) ** 2, weights=sums["weight"])
    least = MIN_VARIATION**2 * mean ** (2 - power)
    rough = Tweedie(power, max(variance / mean**power, least))
    curve = fit_global_curve(score_histogram(source, partial(_at_most, fence), rough))

    (sums,) = source.sum(partial(_by_excess, curve, power))
    cap, fence = _limits(sums)
    excess = np.minimum(sums["excess"] / sums["weight"], cap)
    noise = sums["weight"] * excess**2
    dispersion = max(noise.sum() / sums["hessian"].sum(), least)
    source.advance(partial(_limit_rows, curve, power, cap, fence))
    return ValueScale(Tweedie(power, float(dispersion)), cap)


def restore_values(fit: Backfit, tables: Sequence[int], scale: ValueScale) -> None:
    """Move the cap with the fitted prediction, then give back what it took off.

    The rows are left with capped values, scaled up to the total of the uncapped ones.
    """
    source, recap = fit.source, partial(_cap_rows, scale, 1.0)
    for _ in range(MAX_RECAPS if tables else 0):
        (sums,) = source.sum(partial(_capped_totals, scale))
        if (sums["raised"] <= RECAP_TOLERANCE * sums["capped"]).all():
            break
        source.advance(recap)
        fit.settle(tables)
    source.advance(_uncap_rows)
    for _ in range(3):
        fit.refit_line()
    (sums,) = source.sum(partial(_capped_totals, scale))
    source.advance(partial(_cap_rows, scale, (sums["y"] / sums["capped"]).item()))


def _limited(y: np.ndarray, mean: np.ndarray, power: float, limit: float) -> np.ndarray:
    """Return the values, cut to an excess of at most ``limit``."""
    return np.asarray(np.minimum(y, mean + limit * mean ** (power - 1)))


def _at_most(limit: float, rows: Rows) -> Rows:
    return replace(rows, y=np.minimum(rows.y, limit))


def _by_excess(curve: Knots | None, power: float, rows: Rows) -> list[Keyed]:
    """Sum the rows in fine ascending bins of their excess, or else of ``y``."""
    family, ones = Tweedie(power), np.ones(len(rows.y))
    excess, mean = rows.y, ones
    if curve is not None:
        mean = family.mean(interpolate(curve, rows.score))
        excess = family.in_events(rows.y - mean, mean)
    count = rows.weighted(ones if rows.importance is None else 1 / rows.importance)
    terms = {
        "weight": rows.weight,
        "excess": rows.weighted(excess),
        "hessian": rows.weighted(family.hessian(mean)),
        "n_positive": count * (rows.y > 0),
    }
    # The bins are narrow in relative terms, whatever the values' unit.
    bins = Axis(zoom=2.0**60).bin_of(excess.clip(-(2.0**60), 2.0**60))
    return [Keyed(bins, 2 * MIDDLE_BIN, terms)]


def _limits(sums: Sums) -> tuple[float, float]:
    """Return the cap and the fence, from the sums of :func:`_by_excess`."""
    excess = sums["excess"] / sums["weight"]
    above = (excess > 0) & (sums["n_positive"] > 0)
    if not above.any():
        return 0.0, 0.0
    rank = np.cumsum(sums["n_positive"][above][::-1])
    wanted = np.array([CAP_RANK * np.sqrt(sums["n_positive"].sum()), 3])
    at = np.searchsorted(rank, wanted - 1e-9).clip(max=len(rank) - 1)
    cap, third = excess[above][::-1][at]
    fence = min(FENCE_OVER_CAP * cap, FENCE_OVER_THIRD * third)
    return float(min(cap, fence)), float(fence)


def _limit_rows(
    curve: Knots, power: float, cap: float, fence: float, rows: Rows
) -> Rows:
    mean = Tweedie(power).mean(interpolate(curve, rows.score))
    rows = rows.with_state(**{VALUE: _limited(rows.y, mean, power, fence)})
    return replace(rows, y=_limited(rows.y, mean, power, cap))


def _cap_rows(scale: ValueScale, factor: float, rows: Rows) -> Rows:
    mean = scale.family.mean(rows.state["current"])
    capped = _limited(rows.state[VALUE], mean, scale.family.power, scale.cap)
    return replace(rows, y=factor * capped)


def _uncap_rows(rows: Rows) -> Rows:
    return replace(rows, y=rows.state[VALUE])


def _capped_totals(scale: ValueScale, rows: Rows) -> list[Keyed]:
    capped = _cap_rows(scale, 1.0, rows).y
    terms = {"y": rows.y, "capped": capped, "raised": (capped - rows.y).clip(0)}
    return [Keyed.totals(**{k: rows.weighted(v).sum() for k, v in terms.items()})]
