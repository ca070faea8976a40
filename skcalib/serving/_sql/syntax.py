"""Expressions that every engine reads alike, once sqlglot has written them."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from sqlglot import exp

#: A sqlglot expression. Its operators copy their operands and add parentheses.
Sql: TypeAlias = Any

#: What these mean between quotes depends on the engine and on its settings, such as
#: Spark's ``escapedStringLiterals``. Spark also expands ``${...}`` there.
_UNSAFE = re.compile(r"['\\\x00-\x1f]|\$(?=\{)")


def spare_characters(text: str) -> Iterator[str]:
    """Yield characters that are safe between quotes and do not occur in a text."""
    used = set(text)
    candidates = itertools.chain("|~^!#&*+=", map(chr, itertools.count(0xE000)))
    return (character for character in candidates if character not in used)


def literal(value: float | str) -> Sql:
    """Write an integer, a double with every bit, or text that stays text."""
    if isinstance(value, str):
        stand_ins = stand_ins_for(value)
        return restore(exp.Literal.string(value.translate(stand_ins)), stand_ins)
    text = repr(float(value) if isinstance(value, float) else int(value))
    # Without an exponent, most engines would read a decimal.
    suffix = "e0" if "." in text and "e" not in text else ""
    return exp.Literal(this=text + suffix, is_string=False)


def stand_ins_for(text: str) -> dict[int, int]:
    """Return a table for ``str.translate`` that makes a text safe between quotes."""
    unsafe = sorted(set(_UNSAFE.findall(text)))
    return dict(zip(map(ord, unsafe), map(ord, spare_characters(text)), strict=False))


def restore(text: Sql, stand_ins: Mapping[int, int]) -> Sql:
    """Have the engine put back the characters that others stood in for."""
    for code, stand_in in stand_ins.items():
        original = exp.Chr(expressions=[literal(code)])
        text = call("REPLACE", text, chr(stand_in), original)
    return text


def operand(value: Any) -> Sql:
    """Return a constant as a literal, and an expression as a copy."""
    if value is None:
        return exp.null()
    return literal(value) if isinstance(value, int | float | str) else value.copy()


def call(function: str, *arguments: Any) -> Sql:
    """Call a function that has the same name and meaning in every engine."""
    # ClickHouse knows some only in lower case. For the others, sqlglot writes capitals.
    name = function.lower()
    return exp.Anonymous(this=name, expressions=list(map(operand, arguments)))


def case(*branches: tuple[Sql, Any], otherwise: Any = None) -> Sql:
    """Return the value of the first branch whose condition holds."""
    if not branches:
        return operand(otherwise)
    ifs = [exp.If(this=when.copy(), true=operand(then)) for when, then in branches]
    return exp.Case(ifs=ifs, default=None if otherwise is None else operand(otherwise))


def cast(value: Sql, to: str) -> Sql:
    """Cast to a type, named as DuckDB names it."""
    return exp.Cast(this=value.copy(), to=exp.DataType.build(to, dialect="duckdb"))


def is_null(value: Sql) -> Sql:
    """Test for NULL."""
    return exp.Paren(this=value.is_(exp.null()))


def matches(text: Sql, pattern: str) -> Sql:
    """Test whether a regular expression matches the whole of a text."""
    return exp.RegexpLike(this=text.copy(), expression=literal(f"^({pattern})$"))


def clip(value: Sql, low: Sql | float, high: Sql | float) -> Sql:
    """Bound a value. Engines differ on NULL: some keep it, and others give ``low``."""
    return call("LEAST", call("GREATEST", value, low), high)


def exponential(value: Sql) -> Sql:
    """Return ``exp``, short of the overflow and underflow at which engines raise."""
    return call("EXP", clip(value, -709.0, 700.0))


def total(terms: Sequence[Sql]) -> Sql:
    """Add terms pairwise, since engines limit the depth of an expression."""
    half = len(terms) // 2
    return total(terms[:half]) + total(terms[half:]) if half else terms[0]
