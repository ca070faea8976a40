"""A fine fixed histogram of the score, which replaces the rows in the global fits.

A score's bin is the leading bits of the float ``1 + |score|``. Such bins do not depend
on the data, so blocks of rows can be summed in any order, and they suit any scale. With
importance weights ``w``, the sums are scaled to Kish's effective sample size,
``sum(w)**2 / sum(w**2)`` (Kish, "Survey Sampling", 1965).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeAlias

import numpy as np

from skcalib._engine.rows import Rows, RowSource
from skcalib._math.families import BINOMIAL, Family
from skcalib._math.sums import Keyed, sum_by

#: The bits of a float64 that a bin drops, which leaves 4096 bins to each doubling.
DROPPED_BITS = 40
#: The bin of a score of 0. Scores up to 2**128 lie within as many bins of it.
MIDDLE_BIN = 2**19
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
        """Return each score's bin, between 0 and ``2 * MIDDLE_BIN``."""
        x = (score - self.centre) * self.zoom
        size = (np.abs(x) + 1).view(np.int64) - (_ONE - _HALF) >> DROPPED_BITS
        return MIDDLE_BIN + np.where(x < 0, -size, size)

    def upper_edge(self, bins: np.ndarray) -> np.ndarray:
        """Return the score that parts each bin from the next."""
        offset = (bins.astype(np.int64) - MIDDLE_BIN << DROPPED_BITS) + _HALF
        size = (np.abs(offset) + _ONE).view(np.float64) - 1
        return self.centre + np.copysign(size, offset) / self.zoom


@dataclass(frozen=True)
class Histogram:
    """The occupied bins in ascending order, with each one's mean score and sums.

    ``observed`` is the weighted sum of ``y``: the clicks. Where the rows carry
    importance weights, it and ``weight`` are scaled to the effective sample size.
    ``count`` is ``weight``, capped at the bin's own effective size, so that one row of
    great importance is one observation. Down-sampling is not undone in these sums, so
    the logits that they show are too high by ``offset``.
    """

    axis: Axis
    bins: np.ndarray
    score: np.ndarray
    weight: np.ndarray
    observed: np.ndarray
    count: np.ndarray
    offset: float = 0.0
    family: Family = BINOMIAL

    def __getitem__(self, kept: np.ndarray) -> Self:
        names = "bins", "score", "weight", "observed", "count"
        return replace(self, **{name: getattr(self, name)[kept] for name in names})

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """Return the distinct scores below which these shares of the weight lie."""
        return self.score[self._positions(shares)]

    def edges(self, n_bins: int) -> np.ndarray:
        """Return the logits that part about ``n_bins`` bins of about equal weight."""
        last = self._positions(np.arange(1, n_bins) / n_bins)
        # Cut on both sides of a tied score that holds more than one bin's share.
        heavy = last[self.weight[last] > self.weight.sum() / n_bins * (1 + 1e-9)]
        last = np.union1d(last, heavy - 1)
        last = last[(last >= 0) & (last < len(self.bins) - 1)]
        return self.axis.upper_edge((self.bins[last] + self.bins[last + 1]) // 2)

    def _positions(self, shares: np.ndarray) -> np.ndarray:
        # The offset keeps rounding from moving a bin that ends right on a quantile.
        at = np.searchsorted(np.cumsum(self.weight) / self.weight.sum(), shares - 1e-9)
        return np.unique(at.clip(max=len(self.weight) - 1))

    def pooled(self, n_bins: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the mean score, weight and sum of ``y`` of coarser quantile bins."""
        run = np.searchsorted(self.edges(n_bins), self.score)
        parts = [self.weight, self.weight * self.score, self.observed]
        weight, moment, observed = sum_by(run, parts).values
        return moment / weight, weight, observed


def _bin_sums(axis: Axis, view: View | None, rows: Rows) -> list[Keyed]:
    rows = (rows if view is None else view(rows)).as_drawn()
    observed = rows.weighted(rows.y)
    terms = {
        "weight": rows.weight,
        "score": rows.weighted(rows.score),
        "observed": observed,
    }
    if rows.importance is not None:
        terms["weight_importance"] = rows.weighted(rows.importance)
        terms["observed_importance"] = observed * rows.importance
    by_bin = Keyed(axis.bin_of(rows.score), 2 * MIDDLE_BIN, terms)
    return [by_bin, Keyed.totals(offset=np.log(rows.sampling))]


def score_histogram(
    source: RowSource, view: View | None = None, family: Family = BINOMIAL
) -> Histogram:
    """Summarise the scores and labels: in one pass, unless the scores are close."""
    axis = Axis()
    sums, totals = source.sum(partial(_bin_sums, axis, view))
    while np.ptp(sums.keys) < ZOOM // 4 and axis.zoom < ZOOM**2:
        axis = Axis(float(axis.upper_edge(sums.keys[:1])[0]), axis.zoom * ZOOM)
        sums, totals = source.sum(partial(_bin_sums, axis, view))
    weight, observed = sums["weight"], sums["observed"]
    share, own_share = 1.0, np.full(len(weight), np.inf)
    if "weight_importance" in sums.names:
        # Kish's effective size, for all rows or for the clicks, whichever is smaller.
        own_share = weight / sums["weight_importance"]
        share = min(
            weight.sum() / sums["weight_importance"].sum(),
            observed.sum() / (sums["observed_importance"].sum() or 1),
        )
    # However small the weights are, the rows hold at least one event.
    share = max(share, 1 / max(family.n_events(weight.sum(), observed.sum()), 1e-250))
    return Histogram(
        axis,
        sums.keys,
        sums["score"] / weight,
        weight * share,
        observed * share,
        weight * np.minimum(own_share, share),
        (totals["offset"] / totals["n_blocks"]).item(),
        family,
    )
