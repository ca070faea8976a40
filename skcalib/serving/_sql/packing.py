"""Write lookup tables into a query's text, the large ones packed into strings.

An engine spends far more time and memory on parsing a literal than on cutting up a
string. So a large table is written as one row of VALUES for each block of rows, and a
cross join with the positions 0, 1, ... in a block unpacks it.

Numbers are written as their distance from the block's smallest, in a fixed number of
digits in base 83. Sorted codes lose their position first, so that a run of them takes
no digit at all. A double is first rounded to a multiple of a power of two, if its
column has a tolerance. Any other column is a list of its values as text.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sqlglot import exp

from skcalib.serving._sql.dialects import Dialect
from skcalib.serving._sql.lookups import Columns
from skcalib.serving._sql.query import ROWS, Lookup, lookup_column, sql_type
from skcalib.serving._sql.syntax import (
    Sql,
    call,
    cast,
    literal,
    restore,
    spare_characters,
    stand_ins_for,
    total,
)

#: Rows in a block. More make the text shorter, and each row slower to cut out.
BLOCK = 128
#: Up to this many rows, a table is shorter as plain VALUES than packed.
MAX_PLAIN_ROWS = 24
#: Digits are the characters from "(" to "z", which leaves out quotes, "%" and braces.
ZERO, BASE = ord("("), 83
#: Five of them are special to some engine or client, and are written as five others.
SPECIAL, STAND_INS = "\\:;?`", "!#&|~"
#: The most digits whose value fits in 64 bits.
MAX_DIGITS = 9
#: The table of the positions in a block.
POSITIONS = f"{ROWS}p"


class _Digits(NamedTuple):
    """A column as ``unit * (start of the block + stride * position + digits)``."""

    unit: float | None
    starts: np.ndarray
    stride: int
    digits: np.ndarray


def count_rows(columns: Columns) -> int:
    """Return the length of a table."""
    return len(next(iter(columns.values())))


def fenced(dialect: Dialect, select: Sql) -> Sql:
    """Keep an engine from copying a subquery's expressions into each of their uses."""
    return select.offset(0, copy=False) if dialect.needs_fence else select


def inline(dialect: Dialect, lookups: Sequence[Lookup]) -> dict[str, Sql]:
    """Return the SELECT of each table by its alias, after any that they read."""
    tables = {}
    if any(count_rows(lookup.columns) > MAX_PLAIN_ROWS for lookup in lookups):
        tables[POSITIONS] = exp.select("i").from_(
            _values(dialect, {"i": np.arange(BLOCK)})
        )
    for lookup in lookups:
        columns = _without_impossible_text(dialect, lookup.columns)
        if count_rows(columns) > MAX_PLAIN_ROWS:
            values, rows = _packed(dialect, lookup._replace(columns=columns))
        else:
            names = [f"v{i}" for i in range(len(columns))]
            values = list(map(exp.column, names))
            rows = _values(dialect, dict(zip(names, columns.values(), strict=True)))
        named = [
            exp.alias_(cast(value, sql_type(column)), lookup_column(i))
            for i, (value, column) in enumerate(
                zip(values, columns.values(), strict=True)
            )
        ]
        tables[lookup.alias] = exp.Select(expressions=named).from_(rows, copy=False)
    return tables


def _without_impossible_text(dialect: Dialect, columns: Columns) -> Columns:
    """Drop the levels that the engine cannot hold, which no row can therefore have."""
    possible = np.ones(count_rows(columns), dtype=bool)
    for values in columns.values():
        for text in dialect.not_in_strings if values.dtype == object else ():
            possible &= [text not in value for value in values]
    return {name: values[possible] for name, values in columns.items()}


def _values(dialect: Dialect, columns: Columns) -> Sql:
    """Write a table out as plain literals, which is all that some engines take there.

    Doubles come out as text, since a column of literals may be given a decimal type.
    """
    cells, selected, types = [], [], []
    for name, column in columns.items():
        is_text, values = column.dtype.kind != "i", column.tolist()
        stand_ins = stand_ins_for("".join(values)) if column.dtype == object else {}
        if is_text:
            values = [str(value).translate(stand_ins) for value in values]
        cells.append(map(literal, values))
        selected.append(exp.alias_(restore(exp.column(f"{name}_"), stand_ins), name))
        types.append(f"{name}_ {'String' if is_text else 'Nullable(Int64)'}")
    # VALUES needs a row, and one of NULLs matches nothing.
    rows = list(zip(*cells, strict=True)) or [tuple(exp.null() for _ in columns)]
    tuples = [exp.Tuple(expressions=list(row)) for row in rows]
    table: Sql
    if dialect.values_is_function:
        arguments = [literal(", ".join(types)), *tuples]
        table = exp.Table(this=exp.Anonymous(this="values", expressions=arguments))
    else:
        header = [exp.to_identifier(f"{name}_") for name in columns]
        alias = exp.TableAlias(this=exp.to_identifier("v"), columns=header)
        table = exp.Values(expressions=tuples, alias=alias)
    select = exp.Select(expressions=selected).from_(table, copy=False)
    return fenced(dialect, select).subquery("w", copy=False)


def _packed(dialect: Dialect, lookup: Lookup) -> tuple[list[Sql], Sql]:
    """Return an expression for each column, and the subquery that they read."""
    n_rows = count_rows(lookup.columns)
    size = math.ceil(n_rows / math.ceil(n_rows / BLOCK))
    # The last block ends at the last row. The rows that it repeats are then dropped.
    firsts = np.arange(0, n_rows, size)
    starts = firsts.clip(max=n_rows - size)
    index = starts[:, None] + np.arange(size)
    blocks: Columns = {"n": firsts - starts}
    position, record = exp.column("i"), exp.column("r")
    values: list[Sql] = []
    selected: list[Sql] = [position]
    digits: list[np.ndarray] = []
    for i, (name, column) in enumerate(lookup.columns.items()):
        cells, field = column[index], exp.column(f"v{i}")
        packed = _as_digits(cells, lookup.tolerances.get(name))
        if packed is None:
            texts = [list(map(str, block)) for block in cells.tolist()]
            separator = next(spare_characters("".join(map("".join, texts))))
            blocks[field.name] = np.array(list(map(separator.join, texts)), object)
            # An engine may read a position before the filter has dropped it.
            number = call("LEAST", position + 1, size)
            piece = dialect.fill(dialect.piece, field, number, separator)
            selected.append(exp.alias_(piece, f"w{i}"))
            values.append(exp.column(f"w{i}"))
            continue
        blocks[field.name] = packed.starts
        selected.append(field)
        first = sum(each.shape[-1] for each in digits)
        value = cast(field, "BIGINT") + position if packed.stride else field
        if width := packed.digits.shape[-1]:
            value = value + _read_digits(dialect, record, first, width)
        if packed.unit is not None:
            value = cast(value, "DOUBLE") * literal(packed.unit)
        values.append(value)
        digits.append(packed.digits)
    if width := sum(each.shape[-1] for each in digits):
        rename = bytes.maketrans(SPECIAL.encode(), STAND_INS.encode())
        records = np.concatenate(digits, axis=-1) + np.uint8(ZERO)
        texts = [block.tobytes().translate(rename).decode() for block in records]
        blocks["b"] = np.array(texts, dtype=object)
        cut = call("SUBSTR", exp.column("b"), position * width + 1, width)
        selected.append(exp.alias_(call("TRANSLATE", cut, STAND_INS, SPECIAL), "r"))
    select = exp.Select(expressions=selected).from_(
        _values(dialect, blocks), copy=False
    )
    select.join(POSITIONS, join_type="CROSS", copy=False)
    select.where((position >= exp.column("n")) & (position < size), copy=False)
    return values, fenced(dialect, select).subquery("u", copy=False)


def _as_digits(cells: np.ndarray, tolerance: float | None) -> _Digits | None:
    """Pack a column that has a row for each block, or return None if it cannot be."""
    unit = None
    if cells.dtype.kind == "f" and tolerance is not None:
        unit = 2.0 ** math.floor(math.log2(2 * tolerance))
        if np.abs(cells).max() > unit * 2**53:
            return None
        cells = np.rint(cells / unit).astype(np.int64)
    if cells.dtype.kind != "i":
        return None
    if max(np.ptp(cells.astype(float), axis=1)) > BASE**MAX_DIGITS / 2:
        return None
    rests = [cells]
    if cells.min() >= BLOCK - 2**63:
        rests.append(cells - np.arange(cells.shape[1]))
    widths = [_count_digits(int(np.ptp(rest, axis=1).max())) for rest in rests]
    stride = int(np.argmin(widths))
    starts = rests[stride].min(axis=1)
    offsets = (rests[stride] - starts[:, None])[..., None]
    digits = offsets // BASE ** np.arange(widths[stride], dtype=np.int64) % BASE
    return _Digits(unit, starts, stride, digits.astype(np.uint8))


def _count_digits(number: int) -> int:
    return next(n for n in range(MAX_DIGITS + 1) if number < BASE**n)


def _read_digits(dialect: Dialect, record: Sql, first: int, width: int) -> Sql:
    """Read a number whose lowest digit follows the ``first`` characters of a record."""
    terms = []
    for place in range(width):
        digit = dialect.fill(
            dialect.ascii, call("SUBSTR", record, first + place + 1, 1)
        )
        # ASCII gives 32 bits, which the fifth digit passes. Later factors are 64-bit.
        digit = cast(digit, "BIGINT") if place == 4 else digit
        terms.append(digit * BASE**place if place else digit)
    zeros = ZERO * sum(BASE**place for place in range(width))
    return cast(total(terms) - zeros, "BIGINT")
