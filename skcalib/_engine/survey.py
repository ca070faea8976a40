"""Each value of a column with its total weight: all that a vocabulary needs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skcalib._data.columns import TEMPORAL, Column, Kind, as_column
from skcalib._data.frames import ColumnKey
from skcalib._data.views import Views, merge_fractions
from skcalib._engine.shards import by_shard
from skcalib._math.sums import PENDING_CELLS


@dataclass(frozen=True)
class Tally:
    """Values that are not missing, perhaps with repeats, and the weight of each.

    ``n_rows`` is how many rows held them, and ``dropped_bits`` is as in
    :func:`merge_fractions`. ``kind`` is needed only to tell dates from integers.
    """

    name: ColumnKey
    values: np.ndarray
    weight: np.ndarray
    kind: Kind = "empty"
    n_rows: int = 0
    dropped_bits: int = 0

    @classmethod
    def of(cls, column: Column, weight: np.ndarray, dropped_bits: int = 0) -> Self:
        """Tally rows, merging fractions that are too many to hold."""
        values = column.values
        total = np.bincount(column.index, weight, len(values) + 1)[:-1]
        n_rows = int(np.count_nonzero(column.index < len(values)))
        if column.kind == "boolean":
            values = values.astype(bool)
        elif column.kind == "float":
            values, total, dropped_bits = merge_fractions(values, total, dropped_bits)
        return cls(column.name, values, total, column.kind, n_rows, dropped_bits)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Add up tallies of one column."""
        n_rows = sum(part.n_rows for part in parts)
        dropped_bits = max(part.dropped_bits for part in parts)
        parts = [part for part in parts if len(part.values)] or parts[:1]
        values = np.concatenate([part.values for part in parts])
        weight = np.concatenate([part.weight for part in parts])
        column = replace(parts[0], values=values).to_column()
        joined = replace(cls.of(column, weight, dropped_bits), n_rows=n_rows)
        if values.dtype.kind == "i":  # Classes keep the width of their integers.
            return replace(joined, values=joined.values.astype(values.dtype))
        return joined

    def to_column(self) -> Column:
        """Return a column with one row for each entry."""
        column = as_column(self.values, self.name)
        dated = self.kind in TEMPORAL and len(self.values)
        return replace(column, kind=self.kind) if dated else column

    def to_views(self, strict: bool = True) -> Views:
        """Return the views that the rows themselves would give."""
        merged = self.dropped_bits > 0
        return Views.fit(
            self.to_column(),
            self.weight,
            n_rows=self.n_rows,
            merged=merged,
            strict=strict,
        )

    def split(self, n_shards: int) -> list[Self]:
        """Divide the values among shards. The first carries the number of rows."""
        return [
            replace(
                self,
                values=self.values[at],
                weight=self.weight[at],
                n_rows=0 if shard else self.n_rows,
            )
            for shard, at in enumerate(by_shard(self.values, n_shards))
        ]


class TallyAlgebra:
    """Merges lists that hold one tally for each column."""

    def merge(self, totals: Iterable[list[Tally]]) -> list[Tally]:
        held: list[list[Tally]] = []
        room = PENDING_CELLS
        for total in totals:
            held.append(total)
            room -= _size(total)
            if room < 0:
                held = [_join(held)]
                room = _size(held[0]) + PENDING_CELLS
        return _join(held)

    def split(self, total: list[Tally], n_shards: int) -> list[list[Tally]]:
        columns = [tally.split(n_shards) for tally in total]
        return [list(shard) for shard in zip(*columns, strict=True)]


def _size(total: list[Tally]) -> int:
    return sum(len(tally.values) for tally in total)


def _join(totals: list[list[Tally]]) -> list[Tally]:
    return [Tally.join(parts) for parts in zip(*totals, strict=True)]
