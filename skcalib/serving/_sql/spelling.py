"""Match or refuse respelt ids in SQL, as ``skcalib._data.spelling`` does."""

from sqlglot import exp

from skcalib._data import spelling
from skcalib._data.fields import Field
from skcalib.serving._sql.query import Query
from skcalib.serving._sql.syntax import Sql, call, case, cast, has_type, literal

_BYTES = "b['\"].*['\"]"
_ENDS_IN_ZONE = ".*[0-9]:[0-9]{2}[0-9:.]* ?(Z|[-+][0-9:]+)"


def _matches(text: Sql, pattern: str) -> Sql:
    return exp.RegexpLike(this=text.copy(), expression=literal(f"^({pattern})$"))


def respell(field: Field, text: Sql) -> Sql:
    """Return text as the fit would have spelt it."""
    rewritten = {
        spelling.DROP_POINT_ZERO: call("LEFT", text, call("LENGTH", text) - 2),
        spelling.ADD_POINT_ZERO: call("CONCAT", text, ".0"),
        spelling.TO_LOWER: call("LOWER", text),
        spelling.TO_UPPER: call("UPPER", text),
    }
    branches = [
        (_matches(text, rewrite.foreign.pattern), result)
        for rewrite, result in rewritten.items()
        if field.spelling.applies(rewrite)
    ]
    return case(*branches, otherwise=text) if branches else text


def refusals_of_text(query: Query, field: Field, column: Sql) -> list[tuple[Sql, Sql]]:
    """Return the conditions on which to stop, each with its error."""
    if times := field.spelling.level_at:
        zoned = next(iter(times)).tzinfo is not None
        return [refusal_of_zone(query, field, column, zoned=zoned)]
    is_bytes = _matches(cast(column, "TEXT"), _BYTES)
    error = query.fail(
        f"Column {field.name!r} held bytes at fit or holds their Python spelling now, "
        "which SQL cannot match. Decode them to strings, both here and at fit."
    )
    if field.spelling.applies(spelling.TO_BYTES):
        return [(~is_bytes, error)]
    return [(is_bytes, error)] if field.spelling.applies(spelling.FROM_BYTES) else []


def refusal_of_zone(
    query: Query, field: Field, column: Sql, *, zoned: bool
) -> tuple[Sql, Sql]:
    """Stop at dates that have a time zone where the fit's had none, or the reverse."""
    in_text = _matches(cast(column, "TEXT"), _ENDS_IN_ZONE)
    is_text = has_type(column, "varchar|string")
    is_date = _matches(cast(column, "TEXT"), "[0-9]{4}-.*")
    # Spark's usual timestamp stands for both: an instant, and the session's local time.
    if query.dialect == "duckdb":
        typed_zone = either = has_type(column, "timestamp(tz| with)")
    else:
        typed_zone, either = exp.false(), has_type(column, "timestamp$")
    if zoned:
        wrong = case((is_text, is_date & ~in_text), otherwise=~either)
    else:
        wrong = case((is_text, in_text), otherwise=typed_zone)
    return wrong, query.fail(
        f"Column {field.name!r} held dates {'with' if zoned else 'without'} a time "
        "zone at fit. Cast it to the type that it had."
    )


def read_as_fitted_sign(field: Field, number: Sql, wide: Sql) -> list[tuple[Sql, Sql]]:
    """Return tests for an integer of the other sign, each with the id that it would be.

    ``number`` is the column as doubles, and ``wide`` is the column as exact decimals.
    """
    moved = []
    for low, high, shift, _ in spelling.other_signs(field.values):
        first, last, step = (
            cast(literal(str(bound)), "DECIMAL(20, 0)") for bound in (low, high, shift)
        )
        # The rough test spares nearly every row the slow cast to a decimal.
        rough = number.between(literal(float(low)), literal(float(high)))
        is_moved = case((rough, wide.between(first, last)), otherwise=exp.false())
        moved.append((is_moved, wide + step))
    return moved
