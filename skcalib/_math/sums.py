"""Sum statistics by key, over one array or over a stream of blocks.

This is a GROUP BY with sums. Sums can be added in any order, which is why a fit that
reads only sums gives the same model in memory and on a cluster.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csc_array

#: Up to this many possible keys, running totals are kept in a dense array.
DENSE_KEYS = 2**22
#: Sparse sums are merged once this many more cells wait than are already merged.
PENDING_CELLS = 2**21
#: From this many rows, a sparse product is worth the time that it takes to set up.
MIN_COMBINED_ROWS = 2**13


@dataclass(frozen=True)
class Sums:
    """``values[s, c]`` is the sum of statistic ``s`` over the rows of ``keys[c]``.

    The keys ascend. The first statistic is positive in every row, so that it tells
    an empty cell from one that is not. ``sums[name]`` is the statistic of that name.
    """

    keys: np.ndarray
    values: np.ndarray
    names: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self.values[self.names.index(name)])

    def select(self, kept: np.ndarray | slice) -> Self:
        """Return the sums of some of the keys."""
        return replace(self, keys=self.keys[kept], values=self.values[:, kept])

    def dense(self, size: int) -> Self:
        """Return the sums of every key below ``size``: zero where it has no rows."""
        values = np.zeros((len(self.values), size))
        kept = np.searchsorted(self.keys, size)
        values[:, self.keys[:kept]] = self.values[:, :kept]
        return replace(self, keys=np.arange(size), values=values)

    def to_keyed(self, size: int) -> "Keyed":
        """Return these sums as a block, to be added to others."""
        return Keyed(self.keys, size, dict(zip(self.names, self.values, strict=True)))


def sum_by(keys: np.ndarray, statistics: Sequence[np.ndarray | None]) -> Sums:
    """Sum each statistic by a non-negative integer key. None counts the rows."""
    size = int(keys.max()) + 1 if len(keys) else 0
    keys = keys.astype(np.intp, copy=False)
    if size <= len(keys):
        values = _dense_sums(keys, size, statistics)
        cells = np.flatnonzero(values[0] != 0)
        return Sums(cells, values[:, cells])
    cells, index = unique_inverse(keys, size)
    return Sums(cells, _dense_sums(index, len(cells), statistics))


def _dense_sums(
    keys: np.ndarray, size: int, statistics: Sequence[np.ndarray | None]
) -> np.ndarray:
    totals = np.zeros((len(statistics), size))
    _add_rows(totals, keys, statistics)
    return totals


def _add_rows(
    totals: np.ndarray, keys: np.ndarray, statistics: Sequence[np.ndarray | None]
) -> None:
    """Add in place. Unlike bincount, add.at does not first scan the keys' range."""
    keys = keys.astype(np.intp, copy=False)
    for total, values in zip(totals, statistics, strict=True):
        # np.add.at is 30 times slower unless both have the very same dtype
        # object. An array that was unpickled has a copy of it.
        terms = 1.0 if values is None else np.asarray(values, dtype=np.float64)
        np.add.at(total, keys, terms)


def unique_inverse(keys: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Do as ``np.unique(keys, return_inverse=True)`` for keys below ``size``."""
    n, bits = len(keys), len(keys).bit_length()
    if size <= 8 * n:
        seen = np.zeros(size, dtype=bool)
        seen[keys] = True
        cells = np.flatnonzero(seen)
        rank = np.empty(size, dtype=np.int32)
        rank[cells] = np.arange(len(cells), dtype=np.int32)
        return cells, rank.take(keys).astype(np.intp)
    if size.bit_length() + bits > 63:
        return np.unique(keys, return_inverse=True)
    # Sorting keys with the row number in their low bits is far faster than argsort.
    packed = np.sort(keys.astype(np.int64) << bits | np.arange(n))
    ordered = packed >> bits
    first = np.append(True, ordered[1:] != ordered[:-1])
    index = np.empty(n, dtype=np.intp)
    index[packed & (1 << bits) - 1] = np.cumsum(first) - 1
    return ordered[first], index


@dataclass(frozen=True)
class Keyed:
    """One block's statistics, each row with a key below ``size``. None counts rows."""

    keys: np.ndarray
    size: int
    statistics: Mapping[str, np.ndarray | None]

    def sum(self) -> Sums:
        """Return the sums of this block alone."""
        sums = sum_by(self.keys, list(self.statistics.values()))
        return replace(sums, names=tuple(self.statistics))

    @classmethod
    def totals(cls, **totals: np.ndarray | float) -> Self:
        """Return a block's own totals: numbers, or vectors of one length."""
        vectors = {name: np.atleast_1d(total) for name, total in totals.items()}
        size = len(next(iter(vectors.values())))
        return cls(np.arange(size), size, {"n_blocks": None, **vectors})


def combine(block: Iterable[Keyed]) -> Iterator[Keyed | Sums]:
    """Sum a block's statistics at once where it has more rows than possible keys.

    The sums are the product of a sparse matrix, with a 1 for each key and row, and the
    statistics. Unlike ``np.add.at``, that takes them all in one sweep over the keys,
    and lets other threads run meanwhile.
    """
    stacked = None
    for keyed in block:
        n_rows = len(keyed.keys)
        if n_rows < max(keyed.size, MIN_COMBINED_ROWS):
            yield keyed
            continue
        if keyed.statistics is not stacked:
            stacked = keyed.statistics
            ones, rows = np.ones(n_rows), np.arange(n_rows + 1)
            columns = [ones if v is None else v for v in stacked.values()]
            matrix = np.column_stack(columns)
        keys = keyed.keys.astype(np.int64, copy=False)
        # SciPy would write out of bounds, and negative keys are huge when unsigned.
        assert keys.view(np.uint64).max() < keyed.size
        by_key = csc_array((ones, keys, rows), (keyed.size, n_rows)) @ matrix
        yield Sums(rows[: keyed.size], by_key.T, tuple(stacked))


class RunningSums:
    """Sums by key that grow block by block, in memory that follows the cells."""

    def __init__(self, first: Keyed | Sums) -> None:
        self.parts: list[Sums] = []
        self.dense = None
        if isinstance(first, Sums):
            self.names, self.dense = first.names, first.values
            return
        self.names = tuple(first.statistics)
        if first.size <= min(DENSE_KEYS, 32 * len(first.keys)):
            # A key's totals lie side by side, so that they share a cache line.
            self.dense = np.zeros((first.size, len(first.statistics))).T
        self.add(first)

    def add(self, block: Keyed | Sums) -> None:
        """Add a block's statistics, or the sums that :func:`combine` made of them."""
        if isinstance(block, Sums):
            if self.dense is not None:
                self.dense += block.values
                return
            block = block.select(block.values[0] != 0).to_keyed(len(block.keys))
        statistics = [block.statistics[name] for name in self.names]
        if self.dense is not None:
            _add_rows(self.dense, block.keys, statistics)
            return
        self.parts.append(sum_by(block.keys, statistics))
        merged, *pending = (len(part.keys) for part in self.parts)
        if sum(pending) > merged + PENDING_CELLS:
            self.parts = [self.result()]

    def result(self) -> Sums:
        """Return the sums so far."""
        if self.dense is not None:
            cells = np.flatnonzero(self.dense[0] != 0)
            # Along the other axis, take would first copy all the empty keys too.
            by_key = self.dense.T.take(cells, axis=0)
            return Sums(cells, np.ascontiguousarray(by_key.T), self.names)
        sums = self.parts[0]
        if len(self.parts) > 1:
            keys = np.concatenate([part.keys for part in self.parts])
            sums = sum_by(keys, list(np.hstack([part.values for part in self.parts])))
        return replace(sums, names=self.names)
