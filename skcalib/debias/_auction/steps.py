"""Fit a step function for each of some nested groups of auctions."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from skcalib._math.sums import sum_by, unique_inverse
from skcalib._model.steps import Groups, StepCurves


class Cells(NamedTuple):
    """Sums by group and amount, sorted by both.

    Group ``g`` has the cells ``offsets[g]:offsets[g + 1]``. ``total`` is the weight
    of a cell's rows, and ``won`` that of its won rows.
    """

    offsets: np.ndarray
    amount: np.ndarray
    total: np.ndarray
    won: np.ndarray

    def accumulate(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Run a sum or product along each group, so that none rounds another's."""
        lengths = np.diff(self.offsets)
        order = np.argsort(lengths)
        result = np.empty(len(values))
        for same in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
            at = self.offsets[same, None] + np.arange(lengths[same[0]])
            result[at] = operation.accumulate(values[at], axis=1)
        return result

    def spread(self, per_group: np.ndarray) -> np.ndarray:
        """Repeat each group's value for all of its cells."""
        return np.repeat(per_group, np.diff(self.offsets))

    def total_above(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the group's weight above each cell, and each group's whole weight."""
        running = self.accumulate(np.add, self.total)
        whole = running[self.offsets[1:] - 1]
        return self.spread(whole) - running, whole


#: Maps cells to each group's value before its first cell, and the value after each.
Estimate = Callable[[Cells], tuple[np.ndarray, np.ndarray]]


def product_limit(cells: Cells, *, ties_win: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the market price's distribution function, by Kaplan and Meier.

    A won auction stands at its price, and a lost one at its bid. Where ties lose, a
    lost bid of ``t`` does not tell whether the price passed ``t``, so it is not at
    risk there.
    """
    passed, whole = cells.total_above()
    if ties_win:
        passed += cells.total - cells.won
    factor = np.ones(len(passed))
    np.divide(passed, passed + cells.won, out=factor, where=cells.won > 0)
    return np.zeros(len(whole)), 1 - cells.accumulate(np.multiply, factor)


def share_above(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Return the share of a group's auctions that stand above each amount."""
    above, whole = cells.total_above()
    return np.ones(len(whole)), above / cells.spread(whole)


def monotone_rate(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Return the isotonic regression of won on the amount."""
    # Lifting each group clear of the one before lets a single pass fit them all.
    lift = cells.spread(2.0 * np.arange(len(cells.offsets) - 1))
    blocks = isotonic_regression(
        lift + cells.won / cells.total, weights=cells.total
    ).blocks
    won, total = np.add.reduceat([cells.won, cells.total], blocks[:-1], axis=1)
    rate = cells.accumulate(np.maximum, np.repeat(won / total, np.diff(blocks)))
    return rate[cells.offsets[:-1]], rate


def fit_groups(
    codes: Sequence[np.ndarray],
    width: int,
    weight: np.ndarray,
    min_size: float,
) -> tuple[Groups, list[np.ndarray]]:
    """Keep the groups that weigh ``min_size`` or more. ``codes`` is finest first.

    Also returns each row's group at each level, coarsest first, or -1 for none.
    """
    keys = np.empty(0, dtype=np.int64)
    levels = [np.zeros(len(weight), dtype=np.int64)]
    for code in reversed(codes):
        # The shift puts rows that have no parent in the keys below ``width``.
        shifted = (levels[-1] + 1) * width + code
        seen, index = unique_inverse(shifted, (len(keys) + 2) * width)
        kept = (seen >= width) & (np.bincount(index, weight) >= min_size - 1e-9)
        if not kept.any():
            break
        levels.append(np.where(kept, len(keys) + np.cumsum(kept), -1).take(index))
        keys = np.append(keys, seen[kept] - width)
    return Groups(keys, width), levels


def fit_step_curves(
    groups: Groups,
    levels: Sequence[np.ndarray],
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    estimate: Estimate,
    *,
    inclusive: bool,
) -> StepCurves:
    """Estimate every group's curve from its rows' amounts, wins and weights."""
    parts = []
    for cells in _cells_by_level(levels, *rows):
        start, y = estimate(cells)
        before, first = np.roll(y, 1), cells.offsets[:-1]
        before[first] = start
        moves = y != before
        counts = np.add.reduceat(moves, first, dtype=np.int64)
        parts.append((start, counts, cells.amount[moves], y[moves]))
    start, counts, x, y = map(np.concatenate, zip(*parts, strict=True))
    return StepCurves(groups, start, np.append(0, np.cumsum(counts)), x, y, inclusive)


def _cells_by_level(
    levels: Sequence[np.ndarray],
    amount: np.ndarray,
    won: np.ndarray,
    weight: np.ndarray,
) -> Iterator[Cells]:
    grid, rank = _rank(amount)
    won = weight * won
    for group in levels:
        rows = slice(None) if group.min() >= 0 else np.flatnonzero(group >= 0)
        sums = sum_by(group[rows] * len(grid) + rank[rows], [weight[rows], won[rows]])
        owner, position = np.divmod(sums.keys, len(grid))
        offsets = np.flatnonzero(np.diff(owner, prepend=-1, append=-1))
        yield Cells(offsets, grid.take(position), *sums.values)


def _rank(amount: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct amounts and an index. Whole ticks need no sort."""
    if amount.max() < 2**53 and ((ticks := amount.astype(np.int64)) == amount).all():
        grid, index = unique_inverse(ticks, int(ticks.max()) + 1)
        return grid.astype(np.float64), index
    return np.unique(amount, return_inverse=True)
