"""Fit a step function of the amount for each of some nested groups of auctions.

The rows are summed once, by their combination of codes and their amount. Every group's
curve, at every level, then comes from those sums, with no loop over the groups.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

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

    def repeat(self, per_group: np.ndarray) -> np.ndarray:
        """Repeat each group's value for all of its cells."""
        return np.repeat(per_group, np.diff(self.offsets))

    def total_above(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the group's weight above each cell, and each group's whole weight."""
        running = self.accumulate(np.add, self.total)
        whole = running[self.offsets[1:] - 1]
        return self.repeat(whole) - running, whole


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
    with np.errstate(invalid="ignore"):  # With none at risk, fmin turns 0 / 0 into 1.
        factor = np.fmin(passed / (passed + cells.won), 1)
    return np.zeros(len(whole)), 1 - cells.accumulate(np.multiply, factor)


def share_above(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Return the share of a group's auctions that stand above each amount."""
    above, whole = cells.total_above()
    return np.ones(len(whole)), above / cells.repeat(whole)


def monotone_rate(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Return the isotonic regression of won on the amount."""
    # Lifting each group clear of the one before lets a single pass fit them all.
    lift = cells.repeat(2.0 * np.arange(len(cells.offsets) - 1))
    blocks = isotonic_regression(
        lift + cells.won / cells.total, weights=cells.total
    ).blocks
    won, total = np.add.reduceat([cells.won, cells.total], blocks[:-1], axis=1)
    rate = cells.accumulate(np.maximum, np.repeat(won / total, np.diff(blocks)))
    return rate[cells.offsets[:-1]], rate


class Combinations(NamedTuple):
    """Rows numbered by their codes. ``codes[f, number[i]]`` is field f of row i."""

    number: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, codes: Sequence[np.ndarray], width: int, n_rows: int) -> Self:
        """Take each field's codes, coarsest first, which are below ``width``."""
        if not codes:
            return cls(np.zeros(n_rows, dtype=np.int8), np.empty((0, 1), dtype=np.intp))
        index, table = codes[0], np.arange(width)[None]
        for code in codes[1:]:
            key = np.multiply(index, width, dtype=np.int64) + code
            seen, index = unique_inverse(key, table.shape[1] * width)
            table = np.vstack([table[:, seen // width], seen % width])
        return cls(index, table)

    def sum_by_amount(
        self, amount: np.ndarray, won: np.ndarray, weight: np.ndarray
    ) -> "AmountSums":
        """Add up the rows of each combination and amount."""
        grid, rank = _rank(amount)
        key = np.multiply(self.number, len(grid), dtype=np.int64)
        key += rank
        sums = sum_by(key, [weight, weight * won])
        return AmountSums(grid, *_split_keys(sums.keys, len(grid)), *sums.values)


class AmountSums(NamedTuple):
    """The weight, and the won weight, of each combination at ``grid[position]``."""

    grid: np.ndarray
    combination: np.ndarray
    position: np.ndarray
    total: np.ndarray
    won: np.ndarray

    def by_group(self, group: np.ndarray) -> Cells:
        """Merge the combinations of each ``group``, and drop those of group -1."""
        owner, position = group.take(self.combination), self.position
        total, won = self.total, self.won
        if owner.min() < 0:
            kept = np.flatnonzero(owner >= 0)
            owner, position, total, won = (
                part.take(kept) for part in (owner, position, total, won)
            )
        key = owner * len(self.grid) + position
        if not (key[1:] > key[:-1]).all():
            sums = sum_by(key, [total, won])
            owner, position = _split_keys(sums.keys, len(self.grid))
            total, won = sums.values
        offsets = np.flatnonzero(np.r_[True, owner[1:] != owner[:-1], True])
        return Cells(offsets, self.grid.take(position), total, won)


@dataclass(frozen=True, eq=False)
class Grouping:
    """A tree of groups, and where each combination of codes stands in it.

    ``levels`` holds its group at each depth, coarsest first, or -1 where it has none.
    """

    groups: Groups
    levels: list[np.ndarray]

    @classmethod
    def fit(
        cls, codes: np.ndarray, width: int, size: np.ndarray, min_size: float
    ) -> Self:
        """Keep the groups that have a ``size`` of ``min_size`` or more."""
        keys = np.empty(0, dtype=np.int64)
        levels = [np.zeros(len(size), dtype=np.int64)]
        for code in codes:
            # The shift puts those that have no parent in the keys below ``width``.
            shifted = (levels[-1] + 1) * width + code
            seen, index = unique_inverse(shifted, (len(keys) + 2) * width)
            total = np.bincount(index, size)
            kept = (seen >= width) & (total > 0) & (total >= min_size - 1e-9)
            if not kept.any():
                break
            levels.append(np.where(kept, len(keys) + np.cumsum(kept), -1).take(index))
            keys = np.append(keys, seen[kept] - width)
        return cls(Groups(keys, width), levels)

    def shares(self, sums: AmountSums) -> np.ndarray:
        """Return the share of the weight for which each group is the finest."""
        finest = np.max(self.levels, axis=0).take(sums.combination)
        return np.bincount(finest, sums.total) / sums.total.sum()

    def fit_curves(
        self, sums: AmountSums, estimate: Estimate, *, inclusive: bool
    ) -> StepCurves:
        """Estimate every group's curve, and keep the steps at which it moves."""
        parts = []
        for cells in map(sums.by_group, self.levels):
            start, y = estimate(cells)
            before, first = np.roll(y, 1), cells.offsets[:-1]
            before[first] = start
            moves = np.flatnonzero(y != before)
            counts = np.diff(np.searchsorted(moves, cells.offsets))
            parts.append((start, counts, cells.amount.take(moves), y.take(moves)))
        start, counts, x, y = map(np.concatenate, zip(*parts, strict=True))
        offsets = np.append(0, np.cumsum(counts))
        return StepCurves(self.groups, start, offsets, x, y, inclusive)


def _rank(amount: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ascending amounts, and each row's among them. Whole ticks need no sort."""
    if (top := amount.max()) < min(len(amount), 2**31):
        ticks = amount.astype(np.int32)
        if (ticks == amount).all():
            return np.arange(top + 1), ticks
    return np.unique(amount, return_inverse=True)


def _split_keys(keys: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Do as ``np.divmod``, which is several times slower than a division."""
    quotient = keys // size
    return quotient, keys - quotient * size
