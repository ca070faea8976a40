"""Tally each value of a column with its total weight: all that a vocabulary needs.

A request id or a timestamp has about as many values as the log has rows, so a first
survey is bounded. Past ``MAX_VALUES`` a tally keeps two summaries of fixed size:

- numbers rounded to a grid, from which the quantiles are taken;
- the k lowest hashes of the values. If the highest of them is the fraction u of all
  hashes, there are about ``(k - 1) / u`` distinct values, with a relative error of
  ``1 / sqrt(k)`` (the k minimum values estimate of Bar-Yossef et al., 2002).

Neither depends on the order of the rows, or on how they were cut into blocks.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from skcalib._data.columns import TEMPORAL, Column, Kind, as_column
from skcalib._data.fields import count_rows, is_whole, value_totals
from skcalib._data.frames import ColumnKey
from skcalib._data.observations import HASH_BITS
from skcalib._data.views import (
    ROW_NUMBER_GAP,
    SINGLE_PRECISION,
    Seen,
    Views,
    merge_fractions,
)
from skcalib._engine.shards import by_shard, hash_values
from skcalib._math.sums import PENDING_CELLS

#: A bounded tally lists this many values. Ids that are more cost one more pass.
MAX_VALUES = 2**18
#: This many hashes give the number of distinct values to within 0.4%.
N_HASHES = 2**16
#: With an estimate above this share of the rows, every row has a value of its own.
ALL_DISTINCT = 0.98


@dataclass(frozen=True)
class Tally:
    """The values of a column that are not missing, and the weight of each.

    ``n_rows`` is how many rows held them, and ``dropped_bits`` is as in
    :func:`merge_fractions`. ``hashes`` is None unless the values were too many to
    list. Then ``values`` holds the grid of a quantity, and nothing of other columns.
    """

    name: ColumnKey
    kind: Kind
    values: np.ndarray
    weight: np.ndarray
    n_rows: int
    categorical: bool = False
    dropped_bits: int = 0
    hashes: np.ndarray | None = None

    @classmethod
    def of(
        cls, column: Column, weight: np.ndarray | None, dropped_bits: int = 0
    ) -> Self:
        """Tally rows, merging fractions that are too many to hold."""
        values, total = value_totals(column, weight)
        if column.kind == "float" and not column.categorical:
            values, total, dropped_bits = merge_fractions(values, total, dropped_bits)
        n_rows = count_rows(column, weight)
        name, kind, categorical = column.name, column.kind, column.categorical
        return cls(name, kind, values, total, n_rows, categorical, dropped_bits)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Add up tallies of one column."""
        parts = [part for part in parts if part.kind != "empty"] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        if summarized := any(part.hashes is not None for part in parts):
            parts = [part._summarized() for part in parts]
        first = parts[0]
        values = np.concatenate([part.values for part in parts])
        weight = np.concatenate([part.weight for part in parts])
        dropped_bits = max(part.dropped_bits for part in parts)
        if summarized:
            hashes = [part.hashes for part in parts if part.hashes is not None]
            joined = first._summary(values, weight, dropped_bits, np.hstack(hashes))
        else:
            # Decimals may be whole in one block only, so numbers are read afresh.
            column = as_column(values, first.name)
            kind = column.kind if first.kind in ("integer", "float") else first.kind
            column = replace(column, kind=kind, categorical=first.categorical)
            joined = cls.of(column, weight, dropped_bits)
        return replace(joined, n_rows=sum(part.n_rows for part in parts))

    @property
    def is_quantity(self) -> bool:
        """Whether the values have an order that may matter."""
        return not self.categorical and self.kind != "string"

    @property
    def n_distinct(self) -> float:
        """The number of values, or an estimate of it if they were too many to list."""
        if self.hashes is None:
            return len(self.values)
        return (len(self.hashes) - 1) * 2.0**HASH_BITS / float(self.hashes[-1])

    def bounded(self) -> Self:
        """Return the tally, or its summaries if it lists too many values."""
        many = len(self.values) > MAX_VALUES and len(self._exact_values()) > MAX_VALUES
        return self._summarized() if many else self

    def to_views(self, strict: bool = True) -> Views:
        """Return the views that the rows would give. A summary gives only bins."""
        if self.hashes is not None:
            counts_rows = (
                self.kind not in TEMPORAL
                and self.n_distinct > ALL_DISTINCT * self.n_rows
                and np.ptp(self.values) < ROW_NUMBER_GAP * self.n_rows
            )
            bins = Views.of_quantity(self.name, self.kind, self.values, self.weight)
            return bins._replace(names_rows=bool(counts_rows))
        index = np.arange(len(self.values))
        column = Column(self.name, self.kind, self.values, index, self.categorical)
        merged = self.dropped_bits > 0
        return Views.fit(
            column, self.weight, n_rows=self.n_rows, merged=merged, strict=strict
        )

    def to_seen(self, n_rows: float) -> Seen:
        """Return what the column held, given how many rows the log has."""
        missing = bool(self.n_rows < n_rows)
        if not (self.is_quantity and len(self.values)):
            return Seen(self.name, missing)
        precision = 2.0 ** (self.dropped_bits - 52) if self.dropped_bits else 0.0
        precision += SINGLE_PRECISION * (self.kind == "float")
        return Seen.of_quantity(self.name, missing, self.values, precision)

    def part(self, at: np.ndarray | slice, *, first: bool) -> Self:
        """Return some of the values. The first part carries all else that adds up."""
        part = replace(self, values=self.values[at], weight=self.weight[at])
        if first:
            return part
        kind = self.kind if len(part.values) else "empty"
        return replace(part, kind=kind, n_rows=0, hashes=None)

    def _exact_values(self) -> np.ndarray:
        """Leave out fractions, which :func:`merge_fractions` bounds already."""
        has_fractions = self.kind == "float" and self.is_quantity
        return self.values[is_whole(self.values)] if has_fractions else self.values

    def _summarized(self) -> Self:
        if self.hashes is not None:
            return self
        hashes = hash_values(self._exact_values())
        return self._summary(self.values, self.weight, self.dropped_bits, hashes)

    def _summary(
        self, values: np.ndarray, weight: np.ndarray, bits: int, hashes: np.ndarray
    ) -> Self:
        if self.is_quantity:
            numbers = values.astype(np.float64)
            values, weight, bits = merge_fractions(numbers, weight, bits, whole=True)
        else:
            values, weight = np.empty(0), np.empty(0)
        hashes = np.sort(hashes)
        lowest = hashes[np.diff(hashes, prepend=-1) > 0][:N_HASHES]
        return replace(
            self, values=values, weight=weight, dropped_bits=bits, hashes=lowest
        )


#: The tally of each column that could be read.
Survey: TypeAlias = dict[ColumnKey, Tally]


@dataclass(frozen=True)
class SurveyAlgebra:
    """Merges surveys. A column that one block could not read is left out."""

    bounded: bool

    def merge(self, totals: Iterable[Survey]) -> Survey:
        held: list[Survey] = []
        room = PENDING_CELLS
        for total in totals:
            held.append(total)
            room -= _size(total)
            if room < 0:
                held = [self._join(held)]
                room = _size(held[0]) + PENDING_CELLS
        return self._join(held)

    def split(self, total: Survey, n_shards: int) -> list[Survey]:
        shards: list[Survey] = [{} for _ in range(n_shards)]
        for position, (name, tally) in enumerate(total.items()):
            # A bound holds only where one task sees all the values of a column.
            parts: Sequence[np.ndarray | slice] = (
                [slice(None), *[slice(0)] * (n_shards - 1)]
                if self.bounded
                else by_shard(tally.values, n_shards)
            )
            for i, at in enumerate(parts):
                shards[(position + i) % n_shards][name] = tally.part(at, first=not i)
        return shards

    def _join(self, surveys: list[Survey]) -> Survey:
        names = [name for name in surveys[0] if all(name in s for s in surveys)]
        joined = {name: Tally.join([s[name] for s in surveys]) for name in names}
        return {k: t.bounded() for k, t in joined.items()} if self.bounded else joined


def _size(survey: Survey) -> int:
    return sum(
        len(tally.values) + (0 if tally.hashes is None else len(tally.hashes))
        for tally in survey.values()
    )
