"""Encode a column's values as dense integer codes."""

import datetime as dt
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, repeat
from operator import itemgetter
from typing import Any, ClassVar, Self

import numpy as np

from skcalib._data.bins import quantile_edges, search_edges
from skcalib._data.columns import (
    NUMERIC,
    SHORT_COLUMN,
    TEMPORAL,
    Column,
    Kind,
    as_column,
    as_exact_numbers,
    as_objects,
    as_time,
    exact_limit,
    get_column,
    plain_value,
    spell_time,
    whole_floats_as_ids,
)
from skcalib._data.frames import ColumnKey, MatrixLike, VectorLike
from skcalib._data.spelling import TextSpelling, other_signs, refuse_other_sign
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
#: Integer ids are found by position if their range is at most this many times their
#: number. That is several times quicker than a search, at 4 bytes for each position.
DENSE_SPAN = 8
#: What a column of each kind holds, in an error. Other kinds hold numbers.
HOLDS = {
    "string": "strings",
    "time": "dates without a time zone",
    "instant": "dates with a time zone",
    "duration": "durations",
}


class CachesLookups:
    """For a frozen dataclass with cached properties, which copies and pickles omit."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


@dataclass(frozen=True, eq=False)
class Field(CachesLookups):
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
        if not len(keys := np.unique(_float_keys(values[np.isfinite(values)]))):
            return cls.of_values(name, "empty", keys)
        return cls(name, "float", keys)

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
    def _dense_codes(self) -> tuple[np.int64, np.ndarray] | None:
        """An origin and the code of each integer from there, if the ids lie close.

        Both ends hold the unseen code, which a clipped index gives all other integers.
        """
        if self.values.dtype.kind != "i" or not len(self.values):
            return None
        low, high = self.values.item(0) - 1, self.values.item(-1) + 1
        if high - low > DENSE_SPAN * self.size or low < -(2**63):
            return None
        codes = np.full(high - low + 1, self.unseen, dtype=np.int32)
        codes[self.values - low] = np.arange(1, self.unseen)
        return np.int64(low), codes

    @cached_property
    def _may_be_respelt(self) -> bool:
        if self.kind == "integer" and len(self.values):
            return any(other_signs(self.values))
        return self.kind == "string"

    @cached_property
    def _edges(self) -> list[float]:
        return list(self.values.tolist())

    @cached_property
    def spelling(self) -> TextSpelling:
        """How the ids of a field of strings are spelt."""
        return TextSpelling(self.name, self.values)

    def seen_in(self, n_rows: float) -> Self:
        """Return the field with ``recurs`` set from how many rows held its ids."""
        return replace(self, recurs=ids_recur(len(self.values), n_rows))

    def encode(self, column: Column) -> np.ndarray:
        """Return the int32 code of each row, looking each distinct value up once."""
        # The last entry is for the missing rows, whose code is 0.
        codes = np.zeros(len(column.values) + 1, dtype=np.int32)
        values = self.comparable(column).values
        if len(values):
            codes[:-1] = self._look_up(values)
        by_row = codes.take(column.index)
        self._check_mostly_known(values, codes[:-1], by_row)
        return by_row

    def encode_rows(self, values: Any) -> np.ndarray:
        """Return the int32 code of each entry of a series or an array.

        Finding the distinct values first pays only where they must be converted, or
        where many rows would each need a search.
        """
        rows, is_short = None, len(values) < SHORT_COLUMN
        if self.kind == "string" and is_short:
            rows = as_objects(values)
        elif self.kind in NUMERIC and (is_short or self.binned or self._dense_codes):
            rows = as_exact_numbers(values)
        if rows is None or not len(rows):
            return self.encode(as_column(values, self.name))
        codes = self._look_up(rows)
        self._check_mostly_known(rows, codes, codes)
        return codes

    def read(self, X: MatrixLike, position: int | None = None) -> np.ndarray:
        """Encode this field's column of ``X``, or the one at ``position``."""
        key = self.name if position is None else position
        return self.encode_rows(get_column(X, key))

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
            respelt = self.spelling.respell(texts := values.tolist())
            return values if respelt is texts else np.array(respelt, dtype=object)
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

    def _check_mostly_known(
        self, values: np.ndarray, codes: np.ndarray, by_row: np.ndarray
    ) -> None:
        """Warn if a large batch is nearly all unseen. ``codes`` are of ``values``."""
        if not self.recurs or len(by_row) < LARGE_BATCH:
            return
        n_unseen = int(np.count_nonzero(by_row == self.unseen))
        if not is_nearly_all(n_unseen, int(np.count_nonzero(by_row != MISSING))):
            return
        # One new id on every row is what the candidates of a new user's request have.
        if len(new := np.unique(values[codes == self.unseen])) < 2:
            return
        if (self.kind == "string" and not self.spelling.id_at) or (
            self.kind == "integer" and not continues_a_quantity(self.values, new)
        ):
            warn_unseen(self.name, self.values, new)

    def _microseconds(self, value: object) -> int:
        if isinstance(value, str):
            with suppress(ValueError):
                value = dt.datetime.fromisoformat(value)
        time = as_time(value)
        if time is None or time[0] != self.kind:
            raise self._mistyped(plain_value(value, self.name))
        return time[1]

    def _mistyped(self, value: object) -> TypeError:
        return TypeError(
            f"Column {self.name!r} held {HOLDS.get(self.kind, 'numbers')} at fit, but "
            f"now holds {value!r} ({type(value).__name__}). Cast it to the type that "
            "it had at fit."
        )

    def _look_up(self, values: np.ndarray) -> np.ndarray:
        """Return the codes of some values, trying another spelling of unseen ones."""
        codes = self._find(values)
        # Unseen is the highest code, and argmax is NumPy's quickest pass over few rows.
        if not self._may_be_respelt or codes.item(codes.argmax()) != self.unseen:
            return codes
        (missed,) = (codes == self.unseen).nonzero()
        new = values[missed]
        types = set(map(type, new.tolist())) if self.kind == "string" else {str}
        if types == {type(None)}:
            codes[missed] = MISSING
        elif types != {str}:
            # These may be missing, of another type, or written as text, as dates are.
            codes[missed] = self.encode(as_column(new, self.name))
        elif (respelt := self.respell(new)) is not new:
            codes[missed] = self._find(respelt)
        return codes

    def _find(self, values: np.ndarray) -> np.ndarray:
        """Return the codes of values as they are spelt."""
        if self.kind in ("string", "empty"):
            return _get_each(self._code_of, values.tolist(), self.unseen)
        is_float = values.dtype.kind == "f"
        if self.binned:
            at = search_edges(self.values, values.astype(float, copy=False), "right")
            codes = (at + 1).astype(np.int32)
        elif self.kind == "float":
            codes = self._find_exact(_float_keys(values))
        elif is_float:
            return self._find_whole(values)
        else:
            return self._find_exact(values)
        if is_float:
            codes[np.isnan(values)] = MISSING
        return codes

    def _find_whole(self, values: np.ndarray) -> np.ndarray:
        """Find floats among integer ids. A fraction is unseen."""
        exact = np.abs(values) < exact_limit(values.dtype)
        ids = np.where(exact, values, 0).astype(np.int64)
        codes = self._find_exact(ids)
        (others,) = (ids != values).nonzero()
        if len(others):
            rest = values[others]
            whole_floats_as_ids(rest[is_whole(rest)], self.name)  # Raises on any.
            codes[others] = np.where(np.isnan(rest), MISSING, self.unseen)
        return codes

    def _find_exact(self, values: np.ndarray) -> np.ndarray:
        if not len(self.values):
            return np.full(len(values), self.unseen, dtype=np.int32)
        if values.dtype.hasobject or self.values.dtype.hasobject:
            return _get_each(self._code_of, values.tolist(), self.unseen)
        if self._dense_codes is not None:
            origin, codes = self._dense_codes
            return codes.take(values - origin, mode="clip")
        at = self.values.searchsorted(values)
        at[self.values.take(at, mode="clip") != values] = len(self.values)
        return (at + 1).astype(np.int32)


def _get_each(code_of: dict[Any, int], keys: list[Any], default: int) -> np.ndarray:
    """Look up each key. Most columns hold no new one, and then one call does it."""
    try:
        # With a second key it returns a tuple even for one row. fromiter leaves it out.
        found = itemgetter(*keys, keys[0])(code_of)
    except LookupError:
        found = map(code_of.get, keys, repeat(default))
    return np.fromiter(found, np.int32, len(keys))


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


def fit_field(
    X: MatrixLike,
    key: ColumnKey,
    weight: np.ndarray | None = None,
    n_bins: int = N_BINS,
) -> tuple[Field, np.ndarray]:
    """Learn a field from a column of ``X``, and return it with the rows' codes."""
    return encode_values(get_column(X, key), key, weight, n_bins)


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
