"""Prepare values, such as revenue, for the tables, and keep whales from ruling them.

The tables need the Tweedie dispersion ``d``, which says how much value is as good as
one click (``_math/families.py``). With ``mean`` a rough curve of the score, and ``p``
the power, a row's *excess* and the dispersion are::

    excess = (y - mean) * mean**(1 - p)
    d      = sum(excess**2) / sum(mean**(2 - p))

That is Pearson's estimate (McCullagh and Nelder, "Generalized Linear Models", 1989).

Heavy tails would let one row decide its segment, so the excess is limited:

- The *cap* is the excess of about the ``sqrt(n)``-th largest of ``n`` positive values.
  Tables see no more than that, which is Huber's bounded influence. The cap is moved
  with the fitted prediction, so a segment whose values are all large still gets its
  due.
- What the cap took off is real revenue. It goes back to all rows through the global
  curve, up to a much higher limit, the *fence*.
- A *whale* lies far beyond the third largest excess. The further out it lies, the less
  it counts, as in Hampel's redescending estimators.

See Huber and Ronchetti, "Robust Statistics" (2009), chapter 4.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from skcalib._engine.rows import Rows, RowSource
from skcalib._fit.backfit import Backfit
from skcalib._fit.evidence import allow_for_clusters
from skcalib._fit.global_curve import fit_global_curve
from skcalib._fit.histogram import MIDDLE_BIN, Axis, score_histogram
from skcalib._fit.values.curve import MIN_VARIATION, refit_curve
from skcalib._math.families import Tweedie
from skcalib._math.sums import Keyed, Sums
from skcalib._model.curves import Knots, interpolate

#: The cap is at this multiple of ``sqrt(n)`` rows from the top. More guards small
#: segments better, and hides more of a segment's own taste for large purchases.
CAP_RANK = 1.5
#: The fence is this multiple of the cap, or of the third largest excess if that is
#: lower. Larger ones lose less of a true heavy tail, and let a whale raise all rows
#: further.
FENCE_OVER_CAP, FENCE_OVER_THIRD = 20.0, 2.0
#: A whale starts at this multiple of the third largest excess.
WHALE_OVER_THIRD = 4.0
#: The cap is moved, and the tables are refitted, this many times at most: until the
#: capped values gain less than this share.
MAX_RECAPS, RECAP_TOLERANCE = 8, 1e-3

#: Where ``Rows.state`` keeps the values themselves, while ``y`` is limited.
VALUE = "value"


@dataclass(frozen=True)
class Limits:
    """The limits on a row's excess, under a Tweedie ``power``."""

    power: float
    cap: float
    fence: float
    whale: float

    @classmethod
    def of(cls, sums: Sums, power: float) -> Self:
        """Read the limits from the sums of :func:`_by_excess`."""
        excess, count = sums["excess"] / sums["weight"], sums["n_positive"]
        above = (excess > 0) & (count > 0)
        if not above.any():
            return cls(power, 0.0, 0.0, np.inf)
        rank = np.cumsum(count[above][::-1])
        wanted = np.array([max(CAP_RANK * np.sqrt(count.sum()), 3), 3])
        at = np.searchsorted(rank, wanted - 1e-9).clip(max=len(rank) - 1)
        cap, third = excess[above][::-1][at].tolist()
        fence = min(FENCE_OVER_CAP * cap, FENCE_OVER_THIRD * third)
        return cls(power, cap, fence, WHALE_OVER_THIRD * third)

    def of_excess(self, excess: np.ndarray, limit: float) -> np.ndarray:
        """Cut an excess at ``limit``, which is the cap or the fence."""
        whale_size = np.maximum(excess / self.whale, 1)
        return np.asarray(np.minimum(excess, limit) / whale_size / whale_size)

    def of_values(self, y: np.ndarray, mean: np.ndarray, limit: float) -> np.ndarray:
        """Return the values whose excess over ``mean`` is cut at ``limit``."""
        scale = mean ** (self.power - 1)
        return np.minimum(
            y, mean + scale * self.of_excess((y - mean).clip(0) / scale, limit)
        )


def prepare_values(source: RowSource, power: float) -> tuple[Tweedie, Limits]:
    """Measure the values, and cap ``y`` in the rows, whose score is a logarithm."""
    # The first round has no prediction, and limits the values themselves. It gives a
    # curve that no whale has bent, from which the second round measures.
    (sums,) = source.sum(partial(_by_excess, None, power))
    limits = Limits.of(sums, power)
    y = limits.of_excess(sums["excess"] / sums["weight"], limits.fence)
    mean = np.average(y, weights=sums["weight"])
    variance = np.average((y - mean) ** 2, weights=sums["weight"])
    least = MIN_VARIATION**2 * mean ** (2 - power)
    rough = Tweedie(power, max(variance / mean**power, least))
    curve = fit_global_curve(score_histogram(source, partial(_fenced, limits), rough))

    (sums,) = source.sum(partial(_by_excess, curve, power))
    limits = Limits.of(sums, power)
    excess = limits.of_excess(sums["excess"] / sums["weight"], limits.cap)
    dispersion = max(sums["weight"] @ excess**2 / sums["hessian"].sum(), least)
    source.advance(partial(_cap_by_curve, curve, limits))
    family = Tweedie(power, float(dispersion))
    if sums["n_clustered"].any():
        allow_for_clusters(source, family)
    return family, limits


def restore_values(fit: Backfit, tables: Sequence[int], limits: Limits) -> None:
    """Move the cap with the fitted prediction, then give back what it took off.

    The rows are left with capped values, scaled up to the total of the fenced ones.
    """
    source = fit.source
    for _ in range(MAX_RECAPS if tables else 0):
        (sums,) = source.sum(partial(_capped_totals, limits))
        if sums["raised"].item() <= RECAP_TOLERANCE * sums["capped"].item():
            break
        source.advance(partial(_limit_rows, limits, limits.cap, 1.0))
        fit.settle(tables)
    source.advance(partial(_limit_rows, limits, limits.fence, 1.0))
    refit_curve(fit)
    (sums,) = source.sum(partial(_capped_totals, limits))
    factor = (sums["y"] / sums["capped"]).item()
    source.advance(partial(_limit_rows, limits, limits.cap, factor))


def _fenced(limits: Limits, rows: Rows) -> Rows:
    return replace(rows, y=limits.of_excess(rows.y, limits.fence))


def _by_excess(curve: Knots | None, power: float, rows: Rows) -> list[Keyed]:
    """Sum the rows in fine ascending bins of their excess, or else of ``y``."""
    family, ones = Tweedie(power), np.ones(len(rows.y))
    excess, mean = rows.y, ones
    if curve is not None:
        mean = family.mean(interpolate(curve, rows.score))
        excess = family.in_events(rows.y - mean, mean)
    terms = {
        "weight": rows.weight,
        "excess": rows.weighted(excess),
        "hessian": rows.weighted(family.hessian(mean)),
        "n_positive": rows.observations() * (rows.y > 0),
        "n_clustered": ones * (rows.cluster is not None),
    }
    # The bins are narrow in relative terms, whatever the values' unit.
    bins = Axis(zoom=2.0**60).bin_of(excess.clip(-(2.0**60), 2.0**60))
    return [Keyed(bins, 2 * MIDDLE_BIN, terms)]


def _cap_by_curve(curve: Knots, limits: Limits, rows: Rows) -> Rows:
    mean = Tweedie(limits.power).mean(interpolate(curve, rows.score))
    capped = limits.of_values(rows.y, mean, limits.cap)
    return replace(rows.with_state(**{VALUE: rows.y}), y=capped)


def _limit_rows(limits: Limits, limit: float, factor: float, rows: Rows) -> Rows:
    mean = Tweedie(limits.power).mean(rows.state["current"])
    return replace(rows, y=factor * limits.of_values(rows.state[VALUE], mean, limit))


def _capped_totals(limits: Limits, rows: Rows) -> list[Keyed]:
    capped = _limit_rows(limits, limits.cap, 1.0, rows).y
    terms = {"y": rows.y, "capped": capped, "raised": (capped - rows.y).clip(0)}
    return [Keyed.totals(**{k: rows.weighted(v).sum() for k, v in terms.items()})]
