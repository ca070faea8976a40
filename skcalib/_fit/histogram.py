"""A fine fixed histogram of the logit, which replaces the rows in the global fits.

Its bins do not depend on the data, so blocks of rows can be summed in any order. With
importance weights ``w``, the sums are scaled to Kish's effective sample size,
``sum(w)**2 / sum(w**2)`` (Kish, "Survey Sampling", 1965).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeAlias

import numpy as np

from skcalib._engine.rows import Rows, RowSource
from skcalib._math.sums import Keyed, sum_by

#: The bits of a float64 that a bin drops, which leaves 4096 bins to each doubling.
DROPPED_BITS = 40
#: Bin numbers lie within this of the middle one, for logits up to 2**128.
REACH = 2**19
#: Scores that span fewer bins than this are magnified by as much, and binned again.
ZOOM = 1024
_ONE = np.float64(1).view(np.int64)
_HALF = 1 << DROPPED_BITS - 1

#: Gives a block of rows another score and label to summarise.
View: TypeAlias = Callable[[Rows], Rows]


@dataclass(frozen=True)
class Axis:
    """Bins on the leading bits of ``1 + |logit|``, to suit margins of any size."""

    centre: float = 0.0
    zoom: float = 1.0

    def bin_of(self, score: np.ndarray) -> np.ndarray:
        """Return each score's bin, between 0 and ``2 * REACH``."""
        x = (score - self.centre) * self.zoom
        size = (np.abs(x) + 1).view(np.int64) - (_ONE - _HALF) >> DROPPED_BITS
        return REACH + np.where(x < 0, -size, size)

    def upper_edge(self, bins: np.ndarray) -> np.ndarray:
        """Return the score that parts each bin from the next."""
        offset = (bins.astype(np.int64) - REACH << DROPPED_BITS) + _HALF
        size = (np.abs(offset) + _ONE).view(np.float64) - 1
        return self.centre + np.copysign(size, offset) / self.zoom


@dataclass(frozen=True)
class Histogram:
    """The occupied bins in ascending order, with the mean logit and weights of each.

    Where the rows carry importance weights, ``weight`` and ``clicks`` are scaled to
    the effective sample size. ``count`` is ``weight``, capped at the bin's own
    effective size, so that one row of great importance is one observation. The rows
    are counted as drawn, so their logits are too high by ``offset``.
    """

    axis: Axis
    bins: np.ndarray
    score: np.ndarray
    weight: np.ndarray
    clicks: np.ndarray
    count: np.ndarray
    offset: float = 0.0

    def __getitem__(self, kept: np.ndarray) -> Self:
        columns = self.bins, self.score, self.weight, self.clicks, self.count
        return type(self)(self.axis, *(column[kept] for column in columns), self.offset)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return the distinct logits at these quantile levels."""
        return self.score[self._positions(levels)]

    def edges(self, n_bins: int) -> np.ndarray:
        """Return the logits that part about ``n_bins`` bins of about equal weight."""
        last = self._positions(np.arange(1, n_bins) / n_bins)
        # Cut on both sides of a tied score that holds more than one bin's share.
        heavy = last[self.weight[last] > self.weight.sum() / n_bins * (1 + 1e-9)]
        last = np.union1d(last, heavy - 1)
        last = last[(last >= 0) & (last < len(self.bins) - 1)]
        return self.axis.upper_edge((self.bins[last] + self.bins[last + 1]) // 2)

    def _positions(self, levels: np.ndarray) -> np.ndarray:
        # The offset keeps rounding from moving a bin that ends right on a quantile.
        at = np.searchsorted(np.cumsum(self.weight) / self.weight.sum(), levels - 1e-9)
        return np.unique(at.clip(max=len(self.weight) - 1))

    def pooled(self, n_bins: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the mean logit, weight and clicks of coarser quantile bins."""
        run = np.searchsorted(self.edges(n_bins), self.score)
        parts = [self.weight, self.weight * self.score, self.clicks]
        weight, moment, clicks = sum_by(run, parts).values
        return moment / weight, weight, clicks


def _statistics(axis: Axis, view: View | None, rows: Rows) -> list[Keyed]:
    rows = (rows if view is None else view(rows)).as_drawn()
    clicks = rows.weighted(rows.y)
    statistics = [rows.weight, rows.weighted(rows.score), clicks]
    if rows.importance is not None:
        statistics += [rows.weighted(rows.importance), clicks * rows.importance]
    offset = Keyed(np.zeros(1, dtype=np.intp), 1, [None, np.log([rows.sampling])])
    return [Keyed(axis.bin_of(rows.score), 2 * REACH, statistics), offset]


def score_histogram(source: RowSource, view: View | None = None) -> Histogram:
    """Summarise a log's scores and labels: in one pass, unless the scores are close."""
    axis = Axis()
    sums, offsets = source.sum(partial(_statistics, axis, view))
    while np.ptp(sums.keys) < ZOOM // 4 and axis.zoom < ZOOM**2:
        axis = Axis(float(axis.upper_edge(sums.keys[:1])[0]), axis.zoom * ZOOM)
        sums, offsets = source.sum(partial(_statistics, axis, view))
    weight, moment, clicks, *squares = sums.values
    share = 1.0
    if squares:
        # Kish's effective size, for all rows or for the clicks, whichever is smaller.
        share = min(
            weight.sum() / squares[0].sum(), clicks.sum() / (squares[1].sum() or 1)
        )
    # Weights that were normalised still hold one row of each label.
    share = max(share, 1 / max(min(clicks.sum(), (weight - clicks).sum()), 1e-250))
    count = weight * (np.minimum(weight / squares[0], share) if squares else share)
    return Histogram(
        axis,
        sums.keys,
        moment / weight,
        weight * share,
        clicks * share,
        count,
        float(offsets.values[1, 0] / offsets.values[0, 0]),
    )
