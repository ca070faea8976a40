"""What an online calibrator remembers of a stream, and what it may forget."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from skcalib._fit.online.horizon import FADING_TIMES, HORIZONS, served_shares
from skcalib._fit.online.memories import LARGEST_VARIANCE, remaining, smooth

#: The terms. The first four have one cell each. The stand-ins have an unused cell for
#: real scores and one for each stand-in score. A field has one for each code.
LEVEL, SLOPE, PLAIN_LEVEL, PLAIN_SLOPE, STAND_IN, FIRST_FIELD = range(6)
#: The two rows of ``sums``.
GRADIENT, HESSIAN = range(2)
#: A cell has decayed when less than this much of a row is left.
LEAST_COUNT = 1 / 32
#: This many cells are refreshed at a time, and so few are refreshed at every update.
BLOCK = 4096
#: The prior variance of every coefficient before any data.
FIRST_VARIANCE = 0.1
#: A term's prior variances, mean and backtest rest on this many of its busiest cells,
#: the panel. More is a little more exact, and slower.
PANEL_CELLS = 1024
#: Logits this close are one score, whatever the precision in which it was stored.
SAME_SCORE = 1e-5
_CELL_ARRAYS = ("sums", "counts", "stamps", "values")


@dataclass(frozen=True, eq=False)
class StreamState:
    """Finite floats and arrays. Term ``t`` has the cells ``offsets[t]:offsets[t + 1]``.

    Two models are learned side by side, and a mixture of their logits is served::

        plain = score + plain_level + plain_slope * (score - centre)
        full = score + level + slope * (score - centre) + fields - mean(fields)

    ``fields`` is the sum of the row's cell in each field. Without its mean over the
    rows, a shift of all rows could sit in any term, and fade at the wrong rate. A
    cell's sums decay when they are next read.
    """

    #: (memories,) Halvings in each unit of the clock, the slowest last.
    rates: np.ndarray
    offsets: np.ndarray
    #: (memories, terms) The prior variances. See ``memories``.
    variances: np.ndarray
    #: (terms,) How fast each term has lately drifted. See ``memories``.
    volatility: np.ndarray
    #: (terms, horizons, fading times) The backtests' losses. See ``horizon``.
    losses: np.ndarray
    #: (horizons, 2) The backtests' gradient and Hessian for the full model's weight.
    mixture_sums: np.ndarray
    #: (cells, 2, memories) The decaying gradients and Hessians.
    sums: np.ndarray
    #: (cells,) Rows, decaying at the slowest rate.
    counts: np.ndarray
    #: (cells,) The clock when each cell last had a row.
    stamps: np.ndarray
    #: (cells,) The corrections being served.
    values: np.ndarray
    #: The logits that are stand-ins, and the logit that is used in place of each.
    stand_ins: np.ndarray
    substitutes: np.ndarray
    #: (3, labels) The recent rows' count, weight, and weight times importance.
    label_sums: np.ndarray
    #: (2, labels) The latest weight, and its run of rows. See ``weights``.
    weight_runs: np.ndarray
    centre: float = 0.0
    clock: float = 0.0
    #: The rows that are expected before the next update.
    horizon: float = 0.0
    #: The count of all rows, and the first and the latest of their times.
    count: float = 0.0
    first_time: float = 0.0
    last_time: float = 0.0
    #: The longest recent stretch of time without rows.
    gap_start: float = 0.0
    gap_end: float = 0.0
    #: The count and the clock when every cell was last refreshed.
    swept_count: float = 0.0
    swept_clock: float = 0.0

    @classmethod
    def blank(cls, rates: np.ndarray, n_fields: int) -> Self:
        """Return the identity, for fields that have only the missing value's cell."""
        n_terms = FIRST_FIELD + n_fields
        variances = np.zeros((len(rates), n_terms))
        variances[-1] = FIRST_VARIANCE
        return cls(
            rates=rates,
            offsets=np.arange(n_terms + 1),
            variances=variances,
            volatility=np.zeros(n_terms),
            losses=np.zeros((n_terms, len(HORIZONS), len(FADING_TIMES))),
            mixture_sums=np.zeros((len(HORIZONS), 2)),
            sums=np.zeros((n_terms, 2, len(rates))),
            counts=np.zeros(n_terms),
            stamps=np.zeros(n_terms),
            values=np.zeros(n_terms),
            stand_ins=np.empty(0),
            substitutes=np.empty(0),
            label_sums=np.zeros((3, 2)),
            weight_runs=np.zeros((2, 2)),
        )

    @property
    def reach(self) -> float:
        """The horizon as a share of the rows of all whole batches, at most 1."""
        return min(self.horizon / self.count, 1) if self.count else 0

    def recode(self, sources: Sequence[np.ndarray]) -> Self:
        """Return a copy with other codes, given the old code of each, or -1 if none.

        There is one source for each field. New stand-ins get their cells too.
        """
        own = np.arange(len(self.stand_ins) + 1)
        own[self.offsets[FIRST_FIELD] - STAND_IN :] = -1
        moved = [
            np.where(source < 0, -1, source + start)
            for source, start in zip(
                [own, *sources], self.offsets[STAND_IN:-1], strict=True
            )
        ]
        cells = np.concatenate([np.arange(STAND_IN), *moved])
        arrays = {}
        for name in _CELL_ARRAYS:
            arrays[name] = getattr(self, name).take(cells, axis=0)
            arrays[name][np.flatnonzero(cells < 0)] = 0
        offsets = np.cumsum([0, *[1] * STAND_IN, *map(len, moved)])
        return replace(self, offsets=offsets, **arrays)

    def with_field(self) -> Self:
        """Return the state with one more field, as :meth:`blank` would start it."""
        blank = self.blank(self.rates, 0)
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(blank, name)[:1]])
            for name in ("volatility", "losses", *_CELL_ARRAYS)
        }
        arrays["offsets"] = np.append(self.offsets, self.offsets[-1] + 1)
        arrays["variances"] = np.hstack([self.variances, blank.variances[:, :1]])
        return replace(self, **arrays)

    def term_of(self, cells: np.ndarray) -> np.ndarray:
        """Return the term that each cell belongs to."""
        return np.searchsorted(self.offsets, cells, side="right") - 1

    def read(self, cells: np.ndarray, clock: float) -> np.ndarray:
        """Return some cells' sums at ``clock``, in the shape (2, memories, cells)."""
        sums = np.ascontiguousarray(self.sums.take(cells, axis=0).transpose(1, 2, 0))
        sums *= remaining(clock - self.stamps[cells], self.rates)
        return sums

    def read_counts(self, cells: np.ndarray | slice, clock: float) -> np.ndarray:
        """Return some cells' counts at ``clock``."""
        left = remaining(clock - self.stamps[cells], self.rates[-1:])[0]
        return np.asarray(self.counts[cells] * left)

    def components(self, cells: np.ndarray) -> np.ndarray:
        """Return the components of some cells now."""
        variances = self.variances.take(self.term_of(cells), axis=1)
        return smooth(self.read(cells, self.clock), variances).components

    def panel(self, added: np.ndarray | float = 0) -> np.ndarray:
        """Return each term's busiest cells, once each cell has ``added`` more rows."""
        # Single precision keeps rounding in the sums from choosing between equals.
        counts = (self.read_counts(slice(None), self.clock) + added).astype(np.float32)
        cells = []
        for start, stop in pairwise(self.offsets):
            order = np.argpartition(
                -counts[start:stop], min(PANEL_CELLS, stop - start - 1)
            )
            cells.append(start + np.sort(order[:PANEL_CELLS]))
        return np.concatenate(cells)

    def field_mean(self, cells: np.ndarray, values: np.ndarray, clock: float) -> float:
        """Return what some cells of the fields add to the average row."""
        counts = self.read_counts(cells, clock)
        in_field = cells >= self.offsets[FIRST_FIELD]
        return float((counts * values)[in_field].sum() / (counts[LEVEL] or 1))

    def forecast(self, cells: np.ndarray) -> np.ndarray:
        """Return the values that some cells are expected to have over the horizon."""
        shares = served_shares(self.rates, self.losses, self.horizon, self.reach)
        values = np.empty(len(cells))
        for start in range(0, len(cells), BLOCK):
            part = slice(start, start + BLOCK)
            share = shares.take(self.term_of(cells[part]), axis=1)
            values[part] = (self.components(cells[part]) * share).sum(axis=0)
        return values

    def rows_remembered(self) -> float:
        """Return about how many rows the level rests on."""
        sums = self.read(np.array([LEVEL]), self.clock)
        variances = self.variances[:, LEVEL].copy()
        variances[-1] = LARGEST_VARIANCE  # Only the rows count, and not the prior.
        precision = 1 / smooth(sums, variances).variance[0]
        total = sums[HESSIAN, -1, 0] + 1 / LARGEST_VARIANCE
        return float(self.counts[LEVEL] * precision / total)


def is_sweep_due(state: StreamState, max_levels: int) -> bool:
    """Tell whether to visit every cell, which the rows since the last visit pay for."""
    n_cells = len(state.values)
    return bool(
        n_cells <= BLOCK + 2 * (state.count - state.swept_count)
        or (state.clock - state.swept_clock) * state.rates[-1] > 1
        or np.diff(state.offsets).max() > max_levels + 1
    )


def live_codes(state: StreamState, field: int, max_levels: int) -> np.ndarray:
    """Return the ascending codes that are worth keeping. Code 0 always is.

    The others go when they have decayed, or have been idle for ``max_levels / 2``
    rows for each row of their own. If too many are left, the thinnest go.
    """
    start, stop = state.offsets[FIRST_FIELD + field :][:2]
    age = state.clock - state.stamps[start + 1 : stop]
    count = state.read_counts(slice(start + 1, stop), state.clock)
    # A chosen half-life decays on its own. The slowest of "auto" hardly does.
    idle = age / (max_levels / 2) if len(state.rates) > 1 else 0
    live = np.flatnonzero(count >= np.maximum(idle, LEAST_COUNT))
    if len(count) and not len(live):
        live = np.array([count.argmax()])  # It keeps the field's type known.
    if len(live) > max_levels:
        order = np.lexsort((age[live], -(count / (1 + idle))[live]))
        live = np.sort(live[order[: max_levels - max_levels // 8]])
    return np.append(0, live + 1)


def sweep(state: StreamState, kept: Sequence[np.ndarray]) -> StreamState:
    """Keep only these codes of each field, and bring their values up to date."""
    state = state.recode(kept)
    values = state.forecast(np.arange(len(state.values)))
    return replace(
        state, values=values, swept_count=state.count, swept_clock=state.clock
    )
