"""Read scores, amounts and fields in SQL as ``skcalib._data`` reads them."""

import datetime as dt
import re

import numpy as np

from skcalib._data.columns import TEMPORAL, Kind
from skcalib._data.fields import HOLDS, MISSING, SINGLE_PRECISION_LIMIT, Field
from skcalib._data.frames import EXACT_FLOAT_LIMIT
from skcalib.serving._sql.query import Query
from skcalib.serving._sql.spelling import (
    read_as_fitted_sign,
    refusal_of_zone,
    refusals_of_text,
    respell,
)
from skcalib.serving._sql.syntax import (
    Sql,
    call,
    case,
    cast,
    count_edges,
    has_type,
    is_null,
    literal,
)

NUMERIC = "u?(tiny|small|big|huge)?int(eger)?$|float|double|decimal|boolean"
NOT_TEXT = "blob|binary|struct|map|array|.*]$"
#: The most digits of an integer that both engines hold exactly.
MAX_DIGITS = 38


def read_number(column: Sql) -> Sql:
    """Return a column as doubles, with NULL for NaN."""
    number = cast(column, "DOUBLE")
    return case((~call("ISNAN", number), number))


def read_bounded(query: Query, column: Sql, high: float, problem: str) -> Sql:
    """Do as :func:`read_number` does, and stop at a value outside [0, high]."""
    number = read_number(column)
    outside = (number < 0) | (number > literal(high))
    return case((outside, query.fail(problem)), otherwise=number)


def read_money(query: Query, column: Sql, name: str) -> Sql:
    """Return bids or prices. A float32 becomes the decimal that it stands for."""
    problem = f"Column {name!r} holds a negative or infinite amount."
    (amount,) = query.let(read_bounded(query, column, 1e300, problem))
    exponent = call("FLOOR", call("LOG10", amount))
    decimals = []
    for digits in (6, 7):
        scale = call("POWER", 10.0, call("GREATEST", digits - 1 - exponent, 0))
        decimal = call("ROUND", amount * scale) / scale
        decimals.append((cast(decimal, "FLOAT").eq(cast(amount, "FLOAT")), decimal))
    exact = ~has_type(column, "float") | amount.eq(0)
    return case((exact, amount), *decimals, otherwise=amount)


def encode(query: Query, field: Field, column: Sql) -> Sql:
    """Return a field's code, joining the table of its levels if it has one."""
    text, numeric = field.kind == "string", has_type(column, NUMERIC)
    # ISNAN would not compile for a column of dates.
    spelt_nan = cast(column, "TEXT").isin("nan", "-nan", "NaN")
    missing = is_null(column) | (has_type(column, "float|double") & spelt_nan)
    if field.kind == "empty":
        return case((missing, MISSING), otherwise=field.unseen)
    held = HOLDS.get(field.kind, "numbers")
    mistyped = query.fail(
        f"Column {field.name!r} held {held} at fit. Cast it to the type that it had."
    )
    if field.kind in TEMPORAL:
        number = _microseconds(query, field.kind, column)
        branches = [(missing, MISSING), (numeric | is_null(number), mistyped)]
        if field.kind != "duration":
            zoned = field.kind == "instant"
            branches.append(refusal_of_zone(query, field, column, zoned=zoned))
    else:
        number = cast(column, "DOUBLE", or_null=True)
        branches = [(missing, MISSING), (numeric if text else ~numeric, mistyped)]
    if field.binned:
        bins = count_edges(cast(number, "DOUBLE"), field.values.tolist(), 1)
        return case(*branches, otherwise=bins)
    moved: list[tuple[Sql, Sql]] = []
    if text:
        levels, key = _text_key(query, field, column)
        unreadable = query.fail(
            f"Column {field.name!r} holds bytes or nested values, which SQL spells "
            "in its own way. Cast it to strings, both here and at fit."
        )
        branches.append((has_type(column, NOT_TEXT), unreadable))
        branches += refusals_of_text(query, field, column)
    elif field.kind in TEMPORAL:
        levels, key = field.values, number
    elif field.kind == "float":
        small = call("ABS", number) < literal(SINGLE_PRECISION_LIMIT)
        single = cast(cast(number, "FLOAT"), "DOUBLE")
        levels, key = field.values, case((small, single), otherwise=number)
    else:
        wide = cast(column, f"DECIMAL({MAX_DIGITS}, 0)", or_null=True)
        moved = read_as_fitted_sign(field, number, wide)
        levels, key = _integer_key(field, column, wide, moved)
        key = case(((number % 1).eq(0), key))
        branches.append(_inexact_id(query, field, column))
    codes = np.arange(1, len(levels) + 1)
    found = query.join("levels", {"level": levels, "code": codes}, {"level": key})
    for is_moved, _ in moved:
        problem = (
            f"Column {field.name!r} holds an id of the fit with its sign read the "
            "other way. Cast it to the type that it had."
        )
        branches.append((is_moved & ~is_null(found["code"]), query.fail(problem)))
    return case(*branches, otherwise=call("COALESCE", found["code"], field.unseen))


def _integer_key(
    field: Field, column: Sql, wide: Sql, moved: list[tuple[Sql, Sql]]
) -> tuple[np.ndarray, Sql]:
    """Return levels and a key of one exact type, so that no row matches twice."""
    if field.values.dtype != object:
        narrow = cast(column, "BIGINT", or_null=True)
        twins = [(is_moved, cast(twin, "BIGINT")) for is_moved, twin in moved]
        return field.values, case(*twins, otherwise=narrow) if moved else narrow
    if np.abs(field.values).max() >= 10**MAX_DIGITS:
        raise ValueError(
            f"Column {field.name!r} holds ids of more than {MAX_DIGITS} digits, which "
            "SQL cannot hold as numbers. Fit on them as strings."
        )
    key = case(*moved, otherwise=wide) if moved else wide
    return field.values.astype(str).astype(object), cast(key, "TEXT")


def _inexact_id(query: Query, field: Field, column: Sql) -> tuple[Sql, Sql]:
    size = call("ABS", cast(column, "DOUBLE", or_null=True))
    single = has_type(column, "float") & (size >= 2**24)
    double = has_type(column, "double") & (size >= EXACT_FLOAT_LIMIT)
    return (single | double) & (size < literal(1e308)), query.fail(
        f"Column {field.name!r} holds floats that are too large to tell ids apart. "
        "Store the ids as integers."
    )


def _text_key(query: Query, field: Field, column: Sql) -> tuple[np.ndarray, Sql]:
    """Compare dates and times by value, since each engine spells them its own way."""
    text = cast(column, "TEXT")
    if any(re.fullmatch(r"\d\d:\d\d:\d\d\.\d{6}", level) for level in field.values):
        # An engine drops the last zeros of a fraction of a second.
        cut = has_type(column, "time") & (call("LENGTH", text) > 8)
        return field.values, case((cut, call("RPAD", text, 15, "0")), otherwise=text)
    if not (times := list(field.spelling.level_at)):
        return field.values, respell(field, text)
    epoch = dt.datetime(1970, 1, 1, tzinfo=times[0].tzinfo and dt.UTC)
    micros = np.array([(time - epoch) // dt.timedelta.resolution for time in times])
    return micros, _microseconds(query, "instant" if epoch.tzinfo else "time", column)


def _microseconds(query: Query, kind: Kind, column: Sql) -> Sql:
    """Return dates or durations as a field holds them, and NULL for other values."""
    if kind == "duration":
        if query.dialect == "duckdb":
            return call("EPOCH_US", cast(column, "INTERVAL", or_null=True))
        # Adding to a time reads an interval of any unit.
        return call("UNIX_MICROS", call("TIMESTAMP_MICROS", 0) + column)
    if query.dialect == "duckdb":
        to = "TIMESTAMPTZ" if kind == "instant" else "TIMESTAMP"
        return call("EPOCH_US", cast(column, to, or_null=True))
    if kind == "time":
        clock = cast(cast(column, "TIMESTAMP", or_null=True), "TEXT")
        column = call("CONCAT", clock, "Z")
    return call("UNIX_MICROS", cast(column, "TIMESTAMPTZ", or_null=True))
