"""Lookup tables that nest: a cell is a parent table's cell and one field's code."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from skcalib._data.fields import CachesLookups

#: The ``parent`` of a table that has none. Its cells all have parent cell 0.
ROOT = -1
#: Up to this many pairs of a parent cell and a code, lookups use a dense array.
DENSE_PAIRS = 2**21
_ZERO = np.zeros(1, dtype=np.int64)


@dataclass(frozen=True)
class Grid:
    """Numbers the pairs of some parent cells and some codes. Others get ``size``."""

    parents: np.ndarray
    codes: np.ndarray

    @cached_property
    def size(self) -> int:
        """The number of pairs."""
        return len(self.parents) * len(self.codes)

    @cached_property
    def _ranks(self) -> tuple[np.ndarray, np.ndarray]:
        def ranks(kept: np.ndarray, stride: int) -> np.ndarray:
            rank = np.full(kept.max(initial=0) + 2, self.size, dtype=np.int64)
            rank[kept] = np.arange(len(kept)) * stride
            return rank

        return ranks(self.parents, 1), ranks(self.codes, len(self.parents))

    def number(self, parent: np.ndarray | None, code: np.ndarray) -> np.ndarray:
        """Return each row's pair. ``parent`` is None at the root."""
        of_parent, of_code = self._ranks
        number = of_code.take(code, mode="clip")
        if parent is not None:
            number += of_parent.take(parent, mode="clip")
            np.minimum(number, self.size, out=number)
        return number

    def pairs(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the parent cell and the code of each number."""
        code, parent = np.divmod(numbers, max(1, len(self.parents)))
        return self.parents[parent], self.codes[code]


@dataclass(frozen=True, eq=False)
class Cells(CachesLookups):
    """The cells of one table, sorted by code and then by parent cell.

    Cell ``i`` holds the rows that are in cell ``parents[i]`` of table ``parent`` and
    whose field number ``field`` has the code ``codes[i]``.
    """

    parent: int
    field: int
    parents: np.ndarray
    codes: np.ndarray

    @classmethod
    def of_codes(cls, field: int, codes: np.ndarray) -> Self:
        """Return a root table of ascending codes."""
        return cls(ROOT, field, np.zeros(len(codes), dtype=np.int64), codes)

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def _index(self) -> tuple[Grid, np.ndarray, np.ndarray]:
        """A grid, its number of each cell, and a cell for each number or each code."""
        used = (np.flatnonzero(np.bincount(a)) for a in (self.parents, self.codes))
        grid = Grid(*used)
        numbers = grid.number(self.parents, self.codes)
        slots = numbers if grid.size <= DENSE_PAIRS else self.codes
        size = grid.size + 1 if grid.size <= DENSE_PAIRS else self.codes[-1] + 1
        cell = np.full(size, len(self), dtype=np.int32)
        cell[slots] = np.arange(len(self))
        return grid, np.append(numbers, -1), cell

    @cached_property
    def _cell_of_code(self) -> np.ndarray:
        """The cell of each code in a root table. The last entry is for all beyond."""
        cell = np.full(int(self.codes.max(initial=0)) + 2, len(self), dtype=np.intp)
        cell[self.codes] = np.arange(len(self))
        return cell

    def find(self, parent: np.ndarray | None, code: np.ndarray) -> np.ndarray:
        """Return each row's cell, or ``len(self)`` where it has none."""
        if parent is None:
            return self._cell_of_code.take(code, mode="clip")
        grid, numbers, cells = self._index
        number = grid.number(parent, code)
        if grid.size <= DENSE_PAIRS:
            return cells.take(number)
        # In a hierarchy most codes have one parent, so few rows need a search.
        cell = cells.take(code, mode="clip")
        rest = np.flatnonzero(numbers.take(cell) != number)
        at = np.searchsorted(numbers[:-1], number[rest])
        cell[rest] = np.where(numbers[at] == number[rest], at, len(self))
        return cell


@dataclass(frozen=True, eq=False)
class LookupTable(CachesLookups):
    """A correction for each cell: ``shift + slope * base``.

    ``curve``, where present, says which curve gives the cell's ``base``.
    """

    cells: Cells
    shift: np.ndarray
    slope: np.ndarray
    curve: np.ndarray | None = None

    @classmethod
    def neutral(cls, cells: Cells, curve: np.ndarray | None = None) -> Self:
        """Return a table that corrects nothing."""
        return cls(cells, np.zeros(len(cells)), np.zeros(len(cells)), curve)

    def change(self, cell: np.ndarray, base: np.ndarray) -> np.ndarray:
        """Return each row's correction, which is 0 where it has no cell."""
        shift, slope = self._padded
        change = shift.take(cell)
        if slope is not None:
            change += slope.take(cell) * base
        return change

    @cached_property
    def _padded(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The shifts, and the slopes unless all are 0, each with a 0 for no cell."""
        slope = np.append(self.slope, 0.0) if self.slope.any() else None
        return np.append(self.shift, 0.0), slope


def locate_nested(
    nested: Sequence[Cells], codes: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Return the rows' cells in each table: its length where they have none."""
    found: list[np.ndarray] = []
    for cells in nested:
        parent = None if cells.parent == ROOT else found[cells.parent]
        found.append(cells.find(parent, codes[cells.field]))
    return found


def path_of(nested: Sequence[Cells], table: int) -> list[tuple[int, np.ndarray]]:
    """Spell out a table's cells as (field, codes) pairs, from the root down."""
    cells = nested[table]
    above = [] if cells.parent == ROOT else path_of(nested, cells.parent)
    return [(f, c[cells.parents]) for f, c in above] + [(cells.field, cells.codes)]


def gather(values: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """Return each row's value, or 0 where its cell is ``len(values)``."""
    if len(values) <= len(cell):
        return np.concatenate((values, _ZERO)).take(cell)
    return values.take(cell, mode="clip") * (cell < len(values))
