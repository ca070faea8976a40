"""Encode a column's values as dense integer codes."""

import datetime as dt
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, repeat
from typing import Any, Self

import numpy as np

from skcalib._data.columns import (
    TEMPORAL,
    Column,
    Kind,
    as_column,
    as_time,
    plain_value,
    read_column,
    spell_time,
    whole_floats_as_ids,
)
from skcalib._data.frames import ColumnKey, MatrixLike, VectorLike
from skcalib._data.spelling import TextSpelling, refuse_other_sign
from skcalib._data.unseen import (
    LARGE_BATCH,
    continues_a_quantity,
    ids_recur,
    is_nearly_all,
    warn_unseen,
)

#: The code of a missing value, in every field.
MISSING = 0
#: How many quantile bins a quantity gets where they serve as unordered groups.
N_BINS = 10
#: Up to this share of a column's distinct values may be stray fractions among ids.
STRAY_SHARE = 0.1
#: Fractions below this size are compared in single precision, so that 9.99 is one
#: value in float32 and float64. Above it, that would merge prices a cent apart.
SINGLE_PRECISION_LIMIT = 2.0**16
#: What a column of each kind holds, in an error. Other kinds hold numbers.
HOLDS = {
    "string": "strings",
    "time": "dates without a time zone",
    "instant": "dates with a time zone",
    "duration": "durations",
}


@dataclass(frozen=True, eq=False)
class Field:
    """The vocabulary of one column.

    Code 0 is for a missing value, the next codes are the known ids in ascending
    order, and the last code, ``size - 1``, is any value that was not seen.

    ``values`` holds the known ids, with dates and durations as microseconds. If
    the field is ``binned``, it holds the float64 edges between bins instead, and an
    edge belongs to the bin above it. ``recurs`` says that the fit saw its ids again
    and again, so that a batch of unseen ones calls for a warning.
    """

    name: ColumnKey
    kind: Kind
    values: np.ndarray
    binned: bool = False
    recurs: bool = False

    @classmethod
    def fit(
        cls, column: Column, weight: np.ndarray | None = None, n_bins: int = N_BINS
    ) -> Self:
        """Learn a column's ids, or quantile bins if it holds fractions.

        Rows of weight zero add no id.
        """
        values, total = value_totals(column, weight)
        if is_fractional(values):
            edges = quantile_edges(values, total, n_bins)
            return cls(column.name, "float", edges, binned=True)
        field = cls.of_values(column.name, column.kind, values)
        return field.seen_in(count_rows(column, weight))

    @classmethod
    def of_values(cls, name: ColumnKey, kind: Kind, values: np.ndarray) -> Self:
        """Return a field with a code for each of some distinct values."""
        if kind == "float" and is_whole(values).all():
            kind, values = "integer", whole_floats_as_ids(values, name)
        elif kind == "float":
            return cls.of_floats(name, values)
        if not len(values):
            return cls(name, "empty", np.empty(0, dtype=np.int64))
        if values.dtype == object:
            known = sorted(dict.fromkeys(values.tolist()))
            return cls(name, kind, np.array(known, dtype=object))
        ordered = np.sort(values)
        return cls(name, kind, ordered[np.append(True, ordered[1:] != ordered[:-1])])

    @classmethod
    def of_floats(cls, name: ColumnKey, values: np.ndarray) -> Self:
        """Return a field with a code for each finite number, whole or not."""
        keys = np.unique(_float_keys(values[np.isfinite(values)]))
        return (
            cls(name, "float", keys)
            if len(keys)
            else cls.of_values(name, "empty", keys)
        )

    @property
    def size(self) -> int:
        """The number of codes, those for missing and unseen values included."""
        return len(self.values) + 2 + self.binned

    @cached_property
    def unseen(self) -> int:
        """The code of a value that was not seen."""
        return self.size - 1

    @cached_property
    def _code_of(self) -> dict[Any, int]:
        return dict(zip(self.values.tolist(), range(1, self.size), strict=False))

    @cached_property
    def _edges(self) -> list[float]:
        return list(self.values.tolist())

    @cached_property
    def spelling(self) -> TextSpelling:
        """How the ids of a field of strings are spelt."""
        return TextSpelling(self.name, self.values)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def seen_in(self, n_rows: float) -> Self:
        """Return the field with ``recurs`` set from how many rows held its ids."""
        return replace(self, recurs=ids_recur(len(self.values), n_rows))

    def encode(self, column: Column) -> np.ndarray:
        """Return the int32 code of each row."""
        # The last entry is for the missing rows, whose code is 0.
        codes = np.zeros(len(column.values) + 1, dtype=np.int32)
        values = self.comparable(column).values
        if len(values):
            codes[:-1] = self._encode_distinct(values)
        (missed,) = (codes == self.unseen).nonzero()
        if len(missed):
            respelt = self.respell(new := values[missed])
            if respelt is not new and (changed := respelt != new).any():
                codes[missed[changed]] = self._encode_distinct(respelt[changed])
        by_row = codes.take(column.index)
        if self.recurs and len(missed) > 1 and len(by_row) >= LARGE_BATCH:
            self._check_mostly_known(values[codes[:-1] == self.unseen], by_row)
        return by_row

    def read(self, X: MatrixLike, position: int | None = None) -> np.ndarray:
        """Encode this field's column of ``X``, or the one at ``position``."""
        return self.encode(read_column(X, self.name if position is None else position))

    def encode_one(self, value: Any) -> int:
        """Return the code of a single value."""
        plain = value if type(value) in (int, str) else plain_value(value, self.name)
        if plain is None:
            return MISSING
        if self.kind in TEMPORAL:
            plain = self._microseconds(value)
        elif self.kind != "empty" and isinstance(plain, str) != (self.kind == "string"):
            raise self._mistyped(plain)
        if self.binned:
            return 1 + bisect_right(self._edges, float(plain))
        if self.kind == "float":
            single = abs(plain) < SINGLE_PRECISION_LIMIT  # type: ignore[arg-type]
            plain = float(np.float32(plain) if single else plain)
        elif isinstance(plain, float) and plain.is_integer():
            whole_floats_as_ids(np.array([value]), self.name)
        if (code := self._code_of.get(plain)) is not None:
            return code
        if self.kind == "string":
            (plain,) = self.spelling.respell([str(plain)])
        elif isinstance(plain, int) and self.kind == "integer":
            refuse_other_sign(self.name, self.values, np.array([plain]))
        return self._code_of.get(plain, self.unseen)

    def respell(self, values: np.ndarray) -> np.ndarray:
        """Return comparable values as the fit spelt its ids, or refuse them."""
        if self.kind == "string":
            return np.array(self.spelling.respell(values.tolist()), dtype=object)
        if self.kind == "integer":
            whole = values[is_whole(values)] if values.dtype.kind == "f" else values
            refuse_other_sign(self.name, self.values, whole)
        return values

    def comparable(self, column: Column) -> Column:
        """Return a column in terms of this field's values, or refuse its type.

        Dates match their text in ISO 8601, whichever of the two the fit saw.
        """
        if "empty" in (self.kind, column.kind):
            return column
        if self.kind == "string":
            column = column.as_text()
        elif self.kind in TEMPORAL and column.kind == "string":
            micros = np.array([self._microseconds(text) for text in column.values])
            return Column(column.name, self.kind, micros, column.index)
        elif column.kind == "duration" and self._may_hold_nanoseconds():
            return replace(column, kind="integer", values=column.values * 1000)
        if HOLDS.get(self.kind) != HOLDS.get(column.kind):
            first = Column(column.name, column.kind, column.values[:1], column.index)
            raise self._mistyped(first.as_text().values.tolist()[0])
        return column

    def labels(self) -> np.ndarray:
        """Return what each code stands for: None, a value, or a bin as text."""
        known: list[Any] = self.values.tolist()
        if self.binned:
            edges = ["-inf", *_spell_edges(self.kind, known), "inf"]
            known = [f"[{low}, {high})" for low, high in pairwise(edges)]
        elif self.kind in TEMPORAL:
            known = [spell_time(self.kind, value) for value in known]
        elif self.kind == "float":
            known = [
                float(str(np.float32(v))) if abs(v) < SINGLE_PRECISION_LIMIT else v
                for v in known
            ]
        elif self.kind == "boolean":
            known = [bool(value) for value in known]
        return np.array([None, *known, "<unseen>"], dtype=object)

    def _may_hold_nanoseconds(self) -> bool:
        """Files of version 1 hold durations as integers, and never set ``recurs``."""
        unmarked = self.kind == "integer" and not self.recurs
        return unmarked and not (self.values % 1000).any()

    def _check_mostly_known(self, new: np.ndarray, codes: np.ndarray) -> None:
        n_unseen = int(np.count_nonzero(codes == self.unseen))
        n_present = int(np.count_nonzero(codes != MISSING))
        # One new id on every row is what the candidates of a new user's request have.
        if len(new) < 2 or not is_nearly_all(n_unseen, n_present):
            return
        if (self.kind == "string" and not self.spelling.id_at) or (
            self.kind == "integer" and not continues_a_quantity(self.values, new)
        ):
            warn_unseen(self.name, self.values, new)

    def _microseconds(self, value: Any) -> int:
        if isinstance(value, str):
            with suppress(ValueError):
                value = dt.datetime.fromisoformat(value)
        time = as_time(value)
        if time is None or time[0] != self.kind:
            raise self._mistyped(plain_value(value, self.name))
        return time[1]

    def _mistyped(self, value: Any) -> TypeError:
        return TypeError(
            f"Column {self.name!r} held {HOLDS.get(self.kind, 'numbers')} at fit, but "
            f"now holds {value!r} ({type(value).__name__}). Cast it to the type that "
            "it had at fit."
        )

    def _encode_distinct(self, values: np.ndarray) -> np.ndarray | int:
        if self.binned:
            return 1 + self.values.searchsorted(values.astype(float), "right")
        if not len(self.values):
            return self.unseen
        if self.kind == "float":
            values = _float_keys(values)
        elif values.dtype.kind == "f":
            whole = is_whole(values)
            codes = np.full(len(values), self.unseen)
            ids = whole_floats_as_ids(values[whole], self.name)
            codes[whole] = self._encode_distinct(ids)
            return codes
        if values.dtype.hasobject or self.values.dtype.hasobject:
            found = map(self._code_of.get, values.tolist(), repeat(self.unseen))
            return np.fromiter(found, np.int32, len(values))
        at = self.values.searchsorted(values)
        at[self.values.take(at, mode="clip") != values] = len(self.values)
        return at + 1


def _float_keys(values: np.ndarray) -> np.ndarray:
    """Return the float64 by which each number is compared with others."""
    keys = values.astype(np.float64)
    small = np.abs(keys) < SINGLE_PRECISION_LIMIT
    keys[small] = keys[small].astype(np.float32)
    return keys


def _spell_edges(kind: Kind, edges: Sequence[float]) -> list[str]:
    """Write edges with as few digits as tell them apart."""
    if kind in TEMPORAL:
        seconds = [spell_time(kind, round(edge, -6)) for edge in edges]
        distinct = len(set(seconds)) == len(edges)
        return seconds if distinct else [spell_time(kind, edge) for edge in edges]
    for digits in range(5, 18):
        texts = [f"{edge:.{digits}g}" for edge in edges]
        if len(set(texts)) == len(edges):
            break
    return texts


def value_totals(
    column: Column, weight: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values that have weight, and the weight of each."""
    n_values = len(column.values)
    total = np.bincount(column.index, weight, n_values + 1)[:n_values]
    return column.values[total > 0], total[total > 0]


def count_rows(column: Column, weight: np.ndarray | None) -> int:
    """Count the rows that have a value and any weight."""
    present = column.index < len(column.values)
    return int(np.count_nonzero(present if weight is None else present & (weight > 0)))


def is_fractional(values: np.ndarray) -> bool:
    """Tell whether distinct values hold more fractions than a few strays."""
    if values.dtype.kind != "f":
        return False
    return bool((~is_whole(values)).sum() > STRAY_SHARE * len(values))


def is_whole(values: np.ndarray) -> np.ndarray:
    """Mark the floats that are finite whole numbers."""
    return np.isfinite(values) & (values == np.rint(values))


def snap_to_grid(values: np.ndarray) -> np.ndarray:
    """Round to 16 significant bits: a fixed histogram that suits every scale."""
    largest = float(np.finfo(np.float32).max)
    mantissa, exponent = np.frexp(values.astype(np.float64).clip(-largest, largest))
    return np.ldexp(np.rint(mantissa * 2**16), exponent - 16)


def quantile_edges(values: np.ndarray, weight: np.ndarray, n_bins: int) -> np.ndarray:
    """Return edges between at most ``n_bins`` bins of about equal weight."""
    return Quantiles.of(values, weight).edges(n_bins)


@dataclass(frozen=True)
class Quantiles:
    """Distinct numbers in ascending order, and the share of weight below each's middle.

    Edges lie halfway between two values and depend only on their order, so the same
    rows share a bin at any offset and scale.
    """

    values: np.ndarray
    rank: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weight: np.ndarray) -> Self:
        """Take values in any order, perhaps with repeats, and their weights."""
        largest = np.finfo(np.float64).max
        numbers = values.astype(np.float64).clip(-largest, largest)
        numbers, index = np.unique(numbers, return_inverse=True)
        total = np.bincount(index, weight)
        return cls(numbers, (np.cumsum(total) - total / 2) / total.sum())

    def edges(self, n_bins: int, *, fine_tails: bool = False) -> np.ndarray:
        """Return the edges. With ``fine_tails``, bins get lighter towards both ends."""
        last = np.arange(len(self.values) - 1)
        if len(self.values) > n_bins:
            rank = self.rank.clip(0, 1)
            rank = np.arcsin(np.sqrt(rank)) * 2 / np.pi if fine_tails else rank
            # The offset keeps rounding from moving a value that sits on a quantile.
            bins = np.floor(rank * n_bins + 1e-9).clip(max=n_bins - 1)
            last = last[np.diff(bins) > 0]
        below, above = self.values[last], self.values[last + 1]
        middle = below / 2 + above / 2
        return np.where(middle > below, middle, above)


def fit_field(
    X: MatrixLike,
    key: ColumnKey,
    weight: np.ndarray | None = None,
    n_bins: int = N_BINS,
) -> tuple[Field, np.ndarray]:
    """Learn a field from a column of ``X``, and return it with the rows' codes."""
    column = read_column(X, key)
    field = Field.fit(column, weight, n_bins)
    return field, field.encode(column)


def encode_values(
    values: VectorLike,
    name: ColumnKey,
    weight: np.ndarray | None = None,
    n_bins: int = N_BINS,
) -> tuple[Field, np.ndarray]:
    """Do as :func:`fit_field` does, for a series, an array or a list."""
    column = as_column(values, name)
    field = Field.fit(column, weight, n_bins)
    return field, field.encode(column)
