"""Read columns, scores and amounts in SQL as ``skcalib._data`` reads them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from sqlglot import exp

from skcalib._data.columns import Kind
from skcalib._math import link
from skcalib._model.sources import LARGEST_LOGIT
from skcalib.serving._sql.dialects import Family
from skcalib.serving._sql.query import Query
from skcalib.serving._sql.syntax import (
    Sql,
    call,
    case,
    cast,
    clip,
    is_null,
    literal,
    matches,
    total,
)

FLOATS = Family.DOUBLE, Family.SINGLE
NUMBERS = Family.EXACT, *FLOATS, Family.BOOLEAN
LARGEST_DOUBLE = float(np.finfo(np.float64).max)


class Input:
    """A column whose type only the engine knows, and the ways to read it."""

    def __init__(self, query: Query, column: Sql, name: str) -> None:
        self.query, self.column, self.name = query, column, name
        self.dialect = query.dialect

    def read(self, template: str) -> Sql:
        """Apply one of the dialect's templates."""
        return self.dialect.fill(template, self.column)

    def has_type(self, *families: Family) -> Sql:
        """Test the column's type."""
        known = [int(family) for family in families if family in self.dialect.types]
        return exp.Paren(this=self._family.isin(*known)) if known else exp.false()

    @cached_property
    def _family(self) -> Sql:
        name = self.query.let(self.read(self.dialect.type_name))
        tests = [(matches(name, p), int(f)) for f, p in self.dialect.types.items()]
        return self.query.let(case(*tests, otherwise=0))

    @cached_property
    def text(self) -> Sql:
        """The values as the engine spells them."""
        return self.query.let(self.read(self.dialect.text))

    def number(self, kind: Kind) -> Sql:
        """Return doubles. NaN is NULL, and so is a column of another type."""
        template = (kind == "boolean" and self.dialect.boolean) or self.dialect.number
        number = case((self.has_type(*NUMBERS), self.read(template)))
        return _without_nan(self.query, number)

    def missing(self, kind: Kind) -> Sql:
        """Test for NULL or NaN. Not every type compiles as a number."""
        if kind in ("boolean", "integer", "float"):
            is_nan = is_null(self.number(kind))
        else:
            is_nan = call("LOWER", self.text).isin("nan", "-nan")
        return self.query.let(is_null(self.column) | (self.has_type(*FLOATS) & is_nan))


def _without_nan(query: Query, number: Sql) -> Sql:
    number = query.let(number)
    return query.let(case((~query.dialect.fill(query.dialect.is_nan, number), number)))


def _read_between(column: Input, low: float, high: float, problem: str) -> Sql:
    number = _without_nan(column.query, cast(column.column, "DOUBLE"))
    outside = (number < literal(low)) | (number > literal(high))
    return column.query.checked(
        number, [(outside, f"Column {column.name!r} {problem}")]
    )


def read_probabilities(query: Query, columns: Sequence[Input]) -> list[Sql]:
    """Return scores, and stop at one outside [0, 1], or where every class has 0."""
    problem = (
        "holds a value outside [0, 1]. For logits, fit on ScoreColumn(kind='logit')."
    )
    first, *others = (_read_between(each, 0, 1, problem) for each in columns)
    if others:
        problem = "Some class must have a probability above zero."
        first = query.checked(first, [(total([first, *others]).eq(0), problem)])
    return [first, *others]


def read_value(column: Input) -> Sql:
    """Return a predicted amount, and stop at an infinite one."""
    problem = "holds an infinite value. Drop or fill the rows with no finite score."
    return _read_between(column, -LARGEST_DOUBLE, LARGEST_DOUBLE, problem)


def read_logits(query: Query, columns: Sequence[Input]) -> list[Sql]:
    """Return finite logits, as ``skcalib._model.sources.check_scores`` does."""
    zs = [_without_nan(query, cast(each.column, "DOUBLE")) for each in columns]
    largest, certain = literal(LARGEST_DOUBLE), literal(link.CERTAIN_LOGIT)
    finite = [
        query.let(
            case((call("ABS", z) <= largest, clip(z, -LARGEST_LOGIT, LARGEST_LOGIT)))
        )
        for z in zs
    ]
    known = [call("COALESCE", z, 0.0) for z in finite]
    high = query.let(call("GREATEST", 0.0, *known) + certain)
    low = query.let(call("LEAST", 0.0, *known) - certain)
    return [
        query.let(case((z > largest, high), (z < -largest, low), otherwise=cut))
        for z, cut in zip(zs, finite, strict=True)
    ]


def read_money(column: Input) -> Sql:
    """Return bids or prices. A float32 becomes the decimal that it stands for."""
    query = column.query
    amount = _read_between(column, 0, 1e300, "holds a negative or infinite amount.")
    if Family.SINGLE not in query.dialect.types:
        return amount
    single = query.let(case((column.has_type(Family.SINGLE) & (amount > 0), amount)))
    exponent = query.let(call("FLOOR", call("LOG10", single)))
    decimals = []
    for digits in (6, 7):
        places = call("GREATEST", digits - 1 - exponent, 0)
        scale = query.let(call("POWER", 10.0, places))
        decimal = query.let(call("ROUND", single * scale) / scale)
        decimals.append((cast(decimal, "FLOAT").eq(cast(single, "FLOAT")), decimal))
    return query.let(case(*decimals, otherwise=amount))
