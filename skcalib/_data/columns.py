"""Read one column at a time, so that no dtype is bent to fit its neighbours."""

import datetime as dt
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from numbers import Integral, Real
from typing import Any, Literal, cast
from uuid import UUID

import narwhals.stable.v2 as nw
import numpy as np

from skcalib._data.frames import (
    EXACT_FLOAT_LIMIT,
    ColumnKey,
    MatrixLike,
    VectorLike,
    as_array,
    column_getter,
    column_names,
    is_frame,
    is_pandas,
    is_series,
    is_sparse,
    resolve_column,
    select_columns,
)

#: A "time" is a date or a time on the clock, and an "instant" is one with a zone.
Kind = Literal[
    "empty", "boolean", "integer", "float", "string", "time", "instant", "duration"
]
#: The kinds whose values are microseconds: since 1970, in UTC if they have a zone.
TEMPORAL = ("time", "instant", "duration")
NUMERIC = ("boolean", "integer", "float")
#: Below this many rows, looking each up is quicker than finding the distinct values.
SHORT_COLUMN = 1000
EPOCH = dt.datetime(1970, 1, 1)


@dataclass(frozen=True)
class Column:
    """A column as its distinct values, in any order, and an index into them.

    ``values`` holds no missing value: such rows have index ``len(values)``.
    Integers are int64, or Python objects where that cannot hold them. Dates and
    durations are int64 microseconds. ``index`` may be the user's own array: never
    write to it.
    """

    name: ColumnKey
    kind: Kind
    values: np.ndarray
    index: np.ndarray
    #: Whether the dtype declares the values to be categories, and so not quantities.
    categorical: bool = False

    def as_text(self) -> "Column":
        """Spell dates and durations as text, and leave other columns as they are."""
        if self.kind not in TEMPORAL:
            return self
        texts = [spell_time(self.kind, value) for value in self.values.tolist()]
        return Column(self.name, "string", np.array(texts, dtype=object), self.index)


def get_columns(
    X: MatrixLike, keys: Sequence[ColumnKey], object_keys: Collection[ColumnKey] = ()
) -> list[Any]:
    """Return each column as a series of the frame's library or as a 1-D array.

    Those of the keys that are in ``object_keys`` may come as arrays of objects.
    """
    present = column_names(X)
    names = [key if key in present else resolve_column(X, key) for key in keys]
    if not is_frame(X):
        dense = not is_sparse(X)
        return [X[:, n] if dense else X[:, [n]].toarray().ravel() for n in names]
    get = column_getter(X)
    is_request = X.shape[0] < SHORT_COLUMN
    if 2 * len(object_keys) > len(present) and is_pandas(X) and is_request:
        # pandas converts a whole request in the time that it takes to build one series.
        objects = dict(zip(present, cast(Any, X).to_numpy(object).T, strict=True))
        return [objects[name] if name in object_keys else get(name) for name in names]
    return list(map(get, names))


def get_column(X: MatrixLike, key: ColumnKey) -> Any:
    """Do as :func:`get_columns` does, for one column."""
    return get_columns(X, [key])[0]


def as_vector(values: VectorLike, name: ColumnKey) -> np.ndarray:
    """Convert a series, a list or a one-column table to a 1-D array, by position."""
    vector = as_array(values)
    if vector.ndim == 2 and vector.shape[1] == 1:
        return vector[:, 0]
    if vector.ndim != 1:
        raise ValueError(
            f"{name!r} must hold one value per row, but its shape is {vector.shape}."
        )
    return vector


def is_missing(value: object) -> bool:
    """Recognise None, NaN, NaT and pandas' NA."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def as_numbers(values: VectorLike, name: ColumnKey) -> np.ndarray:
    """Convert a column to float64, with NaN for every spelling of missing."""
    vector = as_vector(values, name)
    if vector.dtype.kind in "biuf":
        return vector.astype(np.float64, copy=False)
    if vector.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name!r} must be real.")
    items = vector.tolist() if vector.dtype.kind == "O" else list(vector)
    if set(map(type, items)) <= {float, int}:
        return np.array(items, dtype=np.float64)
    numbers = np.full(len(items), np.nan)
    for row, item in enumerate(items):
        if is_missing(item):
            continue
        if not isinstance(item, Real | Decimal | np.bool_):
            raise TypeError(
                f"{name!r} holds {item!r} in row {row}, but this argument must be a "
                "number and not a string or other object. Cast it to a number."
            )
        numbers[row] = item
    return numbers


def read_numbers(X: MatrixLike, key: ColumnKey) -> np.ndarray:
    """Read a column of ``X`` as float64, with NaN where it is missing."""
    return as_numbers(get_column(X, key), key)


def read_quantity(X: MatrixLike, key: ColumnKey) -> np.ndarray:
    """Do as :func:`read_numbers` does, with dates and durations as seconds."""
    values = get_column(X, key)
    if as_vector(values, key).dtype.kind in "OMm":
        # Objects that are no dates are left to as_numbers, which names the row.
        with suppress(TypeError):
            column = as_column(values, key)
            if column.kind in TEMPORAL:
                return np.append(column.values / 1e6, np.nan).take(column.index)
    return as_numbers(values, key)


def read_number_block(X: MatrixLike, keys: Sequence[ColumnKey]) -> np.ndarray:
    """Read several columns as one float64 array. Never write to the result."""
    if len(keys) == 1:
        return read_numbers(X, keys[0])[:, None]
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        names = [resolve_column(X, key) for key in keys]
        return np.asarray(select_columns(X, names), dtype=np.float64)
    columns = [read_numbers(X, key) for key in keys]
    return np.array(columns).reshape(len(keys), X.shape[0]).T


def read_column(X: MatrixLike, key: ColumnKey) -> Column:
    """Read a column of ``X`` by value."""
    return as_column(get_column(X, key), key)


def as_exact_numbers(values: VectorLike) -> np.ndarray | None:
    """Return a column as int64, or as floats with NaN, if that loses nothing."""
    if (vector := as_array(values)).ndim != 1:
        return None
    if vector.dtype.kind == "O":
        items = vector.tolist()
        if (types := set(map(type, items))) <= {int, float, type(None)}:
            vector = np.array(items, None if types == {int} else np.float64)
    if (kind := vector.dtype.kind) == "f":
        # Integers with gaps have turned into floats.
        rounded = vector is not values and (np.abs(vector) >= EXACT_FLOAT_LIMIT).any()
        return None if rounded else vector
    if kind in "ib" or (kind == "u" and vector.itemsize < 8):
        return vector.astype(np.int64, copy=False)
    return None


def as_objects(values: VectorLike) -> np.ndarray | None:
    """Return a column as an array, if it holds text or other Python objects."""
    vector = as_array(values)
    return vector if vector.ndim == 1 and vector.dtype.kind in "OU" else None


def as_column(values: VectorLike, name: ColumnKey) -> Column:
    """Read a series, an array or a list by value."""
    distinct, index = _factorize(values, name)
    kind: Kind | None = None
    if distinct.dtype.kind in "Mm":
        missing = np.isnat(distinct)
        micros = distinct[~missing].astype(f"{distinct.dtype.kind}8[us]")
        kind = "duration" if distinct.dtype.kind == "m" else "time"
        kind, distinct = "instant" if _has_zone(values) else kind, micros.view(np.int64)
    elif distinct.dtype.kind in "biuf":
        missing = distinct != distinct
        distinct = distinct[~missing]
    else:
        kind, distinct, missing = _from_objects(distinct.tolist(), name)
    if missing.any():
        moved = np.where(missing, len(distinct), np.cumsum(~missing) - 1)
        index = np.append(moved, len(distinct))[index]
    if kind is None or not len(distinct):
        kind, distinct = _narrow(distinct)
    return Column(name, kind, distinct, index, _is_categorical(values))


def _is_categorical(values: VectorLike) -> bool:
    if (dtype := _extension_dtype(values)) is not None:
        return dtype in (nw.Categorical, nw.Enum)
    return str(getattr(values, "dtype", "")) == "category"


def _has_zone(values: VectorLike) -> bool:
    return bool(getattr(_extension_dtype(values), "time_zone", None))


def without_zone(values: Any) -> Any:
    """Return a series that has a time zone as times in UTC, and others as they are."""
    if not _has_zone(values):
        return values
    utc = nw.from_native(values, series_only=True).dt.convert_time_zone("UTC")
    return utc.dt.replace_time_zone(None).to_native()


def _extension_dtype(values: Any) -> nw.dtypes.DType | None:
    """Return the dtype of a series, unless it is one of NumPy's."""
    if not is_series(values) or isinstance(getattr(values, "dtype", None), np.dtype):
        return None
    return nw.from_native(values, series_only=True).dtype


def _factorize(values: Any, name: ColumnKey) -> tuple[np.ndarray, np.ndarray]:
    """Split into distinct values and an index, which is one past them for nulls."""
    if not is_series(values):
        return _factorize_array(as_vector(values, name))
    values = nw.to_native(without_zone(values), pass_through=True)
    if nw.dependencies.is_pandas_like_series(values):
        return _factorize_pandas(values)
    series = nw.from_native(values, series_only=True)
    if (n_nulls := series.null_count()) == len(series):
        return np.empty(0), np.zeros(len(series), dtype=np.intp)
    if series.dtype.is_integer():
        # With its nulls, the column would come as floats, which merge large ids.
        present = series.drop_nulls() if n_nulls else series
        distinct, index = _factorize_array(present.to_numpy())
        if n_nulls:
            found, index = index, np.full(len(series), len(distinct))
            index[~series.is_null().to_numpy()] = found
        return distinct, index
    if nw.dependencies.is_pyarrow_chunked_array(values):
        return _factorize_arrow(values)
    return _factorize_polars(values)


def _factorize_pandas(series: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biu":
        return _factorize_array(series.to_numpy())
    if _hides_text_after_nul(series):
        return _factorize_array(series.to_numpy(object))
    index, distinct = series.factorize()
    index[index < 0] = len(distinct)
    return np.asarray(distinct), index


def _factorize_polars(series: Any) -> tuple[np.ndarray, np.ndarray]:
    pl, dtype = nw.dependencies.get_polars(), series.dtype
    if dtype in (pl.Categorical, pl.Enum):
        unique = series.unique().drop_nulls()
        own = unique.to_physical().to_numpy()
        place = np.full(int(own.max()) + 2, len(own))
        place[own] = np.arange(len(own))
        codes = series.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        return unique.cast(pl.String).to_numpy(), place.take(codes)
    if dtype in (pl.String, pl.Decimal):
        texts = series.cast(pl.String)
        unique = texts.unique().drop_nulls()
        codes = texts.cast(pl.Enum(unique)).to_physical().cast(pl.Int64)
        distinct = unique.to_numpy()
        if dtype == pl.Decimal:
            distinct = np.array(list(map(Decimal, distinct)), dtype=object)
        return distinct, codes.fill_null(len(unique)).to_numpy()
    if dtype.is_nested():
        return _factorize_array(np.fromiter(series.to_list(), object, len(series)))
    return _factorize_array(series.to_numpy())


def _hides_text_after_nul(series: Any) -> bool:
    """Tell whether pandas would merge strings that differ only after a NUL.

    It hashes Python strings as C strings, where a column holds nothing else.
    """
    if series.dtype != object and getattr(series.dtype, "storage", None) != "python":
        return False
    try:
        return "\0" in "".join(np.asarray(series).tolist())
    except TypeError:
        return False


def _factorize_arrow(values: Any) -> tuple[np.ndarray, np.ndarray]:
    encoded = values.combine_chunks().dictionary_encode()
    distinct = encoded.dictionary
    index = encoded.indices.cast("int64").fill_null(len(distinct)).to_numpy()
    if distinct.null_count or getattr(distinct.type, "tz", None):
        return np.array(distinct.to_pylist(), dtype=object), index
    return distinct.to_numpy(zero_copy_only=False), index


def _factorize_array(vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if vector.dtype.kind in "bi" and len(vector):
        low, high = int(vector.min()), int(vector.max())
        if high - low < 4 * len(vector):
            offset = vector.astype(np.int64, copy=False)
            offset = offset - low if low else offset
            seen = np.zeros(high - low + 1, dtype=bool)
            seen[offset] = True
            index = offset if seen.all() else (np.cumsum(seen) - 1).take(offset)
            return (np.flatnonzero(seen) + low).astype(vector.dtype), index
    if vector.dtype.kind in "biufMm":
        return np.unique(vector, return_inverse=True)
    items = vector.tolist()
    position = {item: i for i, item in enumerate(dict.fromkeys(items))}
    index = np.fromiter(map(position.__getitem__, items), np.intp, len(items))
    return np.fromiter(position, object, len(position)), index


def as_time(value: object) -> tuple[Kind, int] | None:
    """Return the kind and the microseconds of a date or a duration, or else None."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]").item()
    if not isinstance(value, dt.date | dt.timedelta) or is_missing(value):
        return None
    if isinstance(value, dt.timedelta):
        return "duration", value // dt.timedelta.resolution
    if not isinstance(value, dt.datetime):
        value = dt.datetime.combine(value, dt.time())
    since = value - EPOCH.replace(tzinfo=value.tzinfo and dt.UTC)
    return "instant" if value.tzinfo else "time", since // dt.timedelta.resolution


def spell_time(kind: Kind, microseconds: float) -> str:
    """Write a date in ISO 8601, or a duration as days and a time."""
    since = dt.timedelta(microseconds=microseconds)
    if kind == "duration":
        return str(since)
    start = EPOCH.replace(tzinfo=dt.UTC if kind == "instant" else None)
    return str(start + since).removesuffix(" 00:00:00")


def plain_value(value: object, name: ColumnKey) -> bool | int | float | str | None:
    """Reduce one value to None, a bool, an int, a non-whole float or a string.

    Dates, times, intervals and the like become text, in UTC if they have a zone.
    """
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if is_missing(value):
        return None
    if time := as_time(value):
        return spell_time(*time)
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Decimal) and value.is_finite() and value == int(value):
        return int(value)
    if isinstance(value, Real | Decimal):
        number = float(value)
        exact = 2**24 if isinstance(value, np.float32) else EXACT_FLOAT_LIMIT
        return int(number) if number.is_integer() and abs(number) < exact else number
    if isinstance(value, dt.time | bytes | UUID) or _is_pandas_label(value):
        return str(value).removesuffix(" 00:00:00")
    raise TypeError(
        f"Column {name!r} holds {value!r}, but this argument must be a string, a "
        "number, a boolean or a date. Cast the column to one of those."
    )


def _is_pandas_label(value: object) -> bool:
    pandas = nw.dependencies.get_pandas()
    return pandas is not None and isinstance(value, pandas.Interval | pandas.Period)


def _from_objects(
    items: list[Any], name: ColumnKey
) -> tuple[Kind | None, np.ndarray, np.ndarray]:
    """Return the values that are not missing in one dtype, and a mask of the rest.

    The kind comes first, where the dtype does not tell it.
    """
    types = set(map(type, items))
    if types == {str}:
        return None, np.array(items, dtype=object), np.zeros(len(items), dtype=bool)
    temporal = dt.date | dt.timedelta | np.datetime64 | np.timedelta64
    if any(issubclass(each, temporal) for each in types):
        missing = np.array([is_missing(item) for item in items])
        times = [time for time in map(as_time, items) if time]
        if len(times) == (~missing).sum() and len({kind for kind, _ in times}) == 1:
            return times[0][0], np.array([micros for _, micros in times]), missing
    plain = [plain_value(item, name) for item in items]
    kept = [item for item in plain if item is not None]
    example = {type(item): item for item in kept}
    if str in example and len(example) > 1:
        raise TypeError(
            f"Column {name!r} mixes strings and numbers, such as "
            f"{list(example.values())}. Cast it to one type."
        )
    dtype = float if float in example else bool if set(example) == {bool} else object
    return None, np.array(kept, dtype), np.array([v is None for v in plain], bool)


def _narrow(values: np.ndarray) -> tuple[Kind, np.ndarray]:
    """Return the kind of some values, and the values in that kind's dtype."""
    if not len(values):
        return "empty", np.empty(0, dtype=np.int64)
    if values.dtype.kind == "b":
        return "boolean", values.astype(np.int64)
    if isinstance(values[0], str):
        return "string", values
    if values.dtype.kind == "f":
        return "float", values
    if int(values.min()) >= -(2**63) and int(values.max()) < 2**63:
        return "integer", values.astype(np.int64, copy=False)
    return "integer", values.astype(object)


@cache
def exact_limit(dtype: np.dtype[np.floating]) -> float:
    """Return the size from which a type of float merges whole numbers."""
    return float(2 ** (np.finfo(dtype).nmant + 1))


def whole_floats_as_ids(values: np.ndarray, name: ColumnKey) -> np.ndarray:
    """Cast whole floats to int64, refusing those that may have lost digits."""
    limit = exact_limit(values.dtype)
    if (inexact := np.abs(values) >= limit).any():
        raise ValueError(
            f"Column {name!r} holds the id {values[inexact][0]:.0f} as {values.dtype}, "
            f"which merges ids of {limit:.0f} and above. Load the column as integers "
            "(a nullable dtype if it has gaps) or as strings."
        )
    return values.astype(np.int64)
