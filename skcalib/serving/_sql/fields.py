"""Encode a column in SQL as ``skcalib._data.fields`` does, or stop where it would."""

import datetime as dt
import re
from functools import cached_property

import numpy as np

from skcalib._data import spelling
from skcalib._data.columns import TEMPORAL, Kind
from skcalib._data.fields import HOLDS, MISSING, SINGLE_PRECISION_LIMIT, Field
from skcalib._data.frames import EXACT_FLOAT_LIMIT
from skcalib.serving._sql.dialects import Family
from skcalib.serving._sql.inputs import FLOATS, LARGEST_DOUBLE, NUMBERS, Input
from skcalib.serving._sql.syntax import (
    Sql,
    call,
    case,
    cast,
    is_null,
    literal,
    matches,
)

#: The most digits of an integer that every engine holds exactly.
MAX_DIGITS = 38
TIMESTAMPS = Family.LOCAL, Family.INSTANT, Family.TIMESTAMP
SAME_TYPE = "Cast it to the type that it had."

_BYTES = "b['\"].*['\"]"
_ISO_TIME = "[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9]{2}:.*)?"
_ENDS_IN_ZONE = ".*[0-9]:[0-9]{2}[0-9:.]* ?(Z|[-+][0-9:]+)"
_TIME_OF_DAY = re.compile(r"\d\d:\d\d:\d\d(\.\d{6})?")


def encode(field: Field, column: Input) -> Sql:
    """Return the rows' codes in a field."""
    return _Encoder(field, column).codes()


class _Encoder:
    """Finds the key by which a row is looked up, and the reasons to refuse a row."""

    def __init__(self, field: Field, column: Input) -> None:
        self.field, self.column = field, column
        self.query, self.dialect = column.query, column.dialect
        self.missing = column.missing(field.kind)
        self.refusals: list[tuple[Sql, str]] = []

    @cached_property
    def number(self) -> Sql:
        return self.column.number(self.field.kind)

    def codes(self) -> Sql:
        field, query = self.field, self.query
        code = literal(field.unseen) if field.kind == "empty" else self._known_code()
        code = case((self.missing, MISSING), otherwise=code)
        return query.checked(code, self.refusals)

    def _known_code(self) -> Sql:
        field, column = self.field, self.column
        if field.kind == "string":
            return self._look_up(*self._text_key())
        if field.kind in TEMPORAL:
            number = self._microseconds(field.kind)
            self._refuse_type(is_null(number))
        else:
            number = self.number
            self._refuse_type(~column.has_type(*NUMBERS))
        if field.binned:
            edges = field.values.tolist()
            return self.query.count_edges(cast(number, "DOUBLE"), edges, 1)
        if field.kind in TEMPORAL:
            return self._look_up(field.values, number)
        if field.kind == "float":
            return self._look_up(field.values, self._float_key())
        return self._integer_code()

    def _look_up(self, levels: np.ndarray, key: Sql) -> Sql:
        table = {"level": levels, "code": np.arange(1, len(levels) + 1)}
        found = self.query.join("levels", table, {"level": key})["code"]
        return call("COALESCE", found, self.field.unseen)

    def _refuse(self, condition: Sql, problem: str) -> None:
        message = f"Column {self.field.name!r} {problem}"
        self.refusals.append((~self.missing & condition, message))

    def _refuse_type(self, condition: Sql) -> None:
        held = HOLDS.get(self.field.kind, "numbers")
        self._refuse(condition, f"held {held} at fit. {SAME_TYPE}")

    def _float_key(self) -> Sql:
        """Round small numbers to single precision, which not every engine has.

        This is Veltkamp's split: with ``c = (2**29 + 1) x``, ``c - (c - x)`` is ``x``
        to 24 bits. Below ``2**-126``, single precision has a fixed step instead.
        """
        number = self.number
        size = call("ABS", number)
        split = number * literal(2.0**29 + 1)
        steps = call("ROUND", number * literal(2.0**149))
        return case(
            (size < literal(2.0**-126), steps * literal(2.0**-149)),
            (size < literal(SINGLE_PRECISION_LIMIT), split - (split - number)),
            otherwise=number,
        )

    def _integer_code(self) -> Sql:
        """Look up by one exact type, so that no row matches twice."""
        column, dialect, levels = self.column, self.dialect, self.field.values
        number, size = self.number, call("ABS", self.number)
        merged = (column.has_type(Family.SINGLE) & (size >= 2**24)) | (
            column.has_type(*FLOATS) & (size >= EXACT_FLOAT_LIMIT)
        )
        self._refuse(
            merged & (size <= literal(LARGEST_DOUBLE)),
            "holds floats that are too large to tell ids apart. Store the ids as "
            "integers.",
        )
        is_small = size < EXACT_FLOAT_LIMIT
        is_large = column.has_type(Family.EXACT) & (size < literal(10.0**MAX_DIGITS))
        small = case((call("FLOOR", number).eq(number), cast(number, "BIGINT")))
        key = case((is_small, small), (is_large, column.read(dialect.integer)))
        wide = case(
            (is_small, dialect.fill(dialect.wide_integer, small)),
            (is_large, column.read(dialect.wide_integer)),
        )
        twins = self._twins_of_other_sign(wide)
        if levels.dtype != object:
            narrowed = [dialect.fill(dialect.integer, twin) for twin in twins]
            key = call("COALESCE", *narrowed, key) if twins else key
        elif np.abs(levels).max() < 10**MAX_DIGITS:
            levels = levels.astype(str).astype(object)
            wide = call("COALESCE", *twins, wide) if twins else wide
            key = dialect.fill(dialect.text, wide)
        else:
            raise ValueError(
                f"Column {self.field.name!r} holds ids of more than {MAX_DIGITS} "
                "digits, which SQL cannot hold as numbers. Fit on them as strings."
            )
        code = self._look_up(levels, key)
        for twin in twins:
            self._refuse(
                ~is_null(twin) & code.neq(self.field.unseen),
                f"holds an id of the fit with its sign read the other way. {SAME_TYPE}",
            )
        return code

    def _twins_of_other_sign(self, wide: Sql) -> list[Sql]:
        """Return the ids that an integer of the other sign would be, or else NULL."""
        twins, number = [], self.number
        for low, high, shift, _ in spelling.other_signs(self.field.values):
            first, last, step = (
                self.dialect.fill(self.dialect.wide_integer, str(bound))
                for bound in (low, high, shift)
            )
            # The rough test spares nearly every row the slow cast to a decimal.
            rough = number.between(literal(float(low)), literal(float(high)))
            near = self.query.let(case((rough, wide)))
            twins.append(self.query.let(case((near.between(first, last), near + step))))
        return twins

    def _text_key(self) -> tuple[np.ndarray, Sql]:
        """Return levels and a key. Times compare by value, since engines spell them."""
        field, column, text = self.field, self.column, self.column.text
        self._refuse_type(column.has_type(*NUMBERS, Family.DURATION))
        self._refuse(
            column.has_type(Family.NESTED),
            "holds bytes or nested values, which SQL spells in its own way. Cast it "
            "to strings, both here and at fit.",
        )
        if times := list(field.spelling.id_at):
            epoch = dt.datetime(1970, 1, 1, tzinfo=times[0].tzinfo and dt.UTC)
            micros = [(time - epoch) // dt.timedelta.resolution for time in times]
            key = self._microseconds("instant" if epoch.tzinfo else "time")
            return np.array(micros, dtype=np.int64), key
        self._refuse_type(column.has_type(*TIMESTAMPS))
        self._refuse_bytes()
        rewritten = {
            spelling.DROP_POINT_ZERO: call("SUBSTR", text, 1, call("LENGTH", text) - 2),
            spelling.ADD_POINT_ZERO: call("CONCAT", text, ".0"),
            spelling.TO_LOWER: call("LOWER", text),
            spelling.TO_UPPER: call("UPPER", text),
        }
        branches = [
            (matches(text, rewrite.foreign.pattern), result)
            for rewrite, result in rewritten.items()
            if field.spelling.applies(rewrite)
        ]
        if any(map(_TIME_OF_DAY.fullmatch, field.values)):
            # Python writes six digits of a fraction of a second, or none.
            padded = call("SUBSTR", call("CONCAT", text, "00000"), 1, 15)
            is_whole = matches(text, "[0-9:]{8}([.]0*)?")
            spelt = case((is_whole, call("SUBSTR", text, 1, 8)), otherwise=padded)
            branches.append((column.has_type(Family.CLOCK), spelt))
        return field.values, case(*branches, otherwise=text)

    def _refuse_bytes(self) -> None:
        is_bytes = matches(self.column.text, _BYTES)
        problem = (
            "held bytes at fit or holds their Python spelling now, which SQL cannot "
            "match. Decode them to strings, both here and at fit."
        )
        if self.field.spelling.applies(spelling.TO_BYTES):
            self._refuse(~is_bytes, problem)
        elif self.field.spelling.applies(spelling.FROM_BYTES):
            self._refuse(is_bytes, problem)

    def _microseconds(self, kind: Kind) -> Sql:
        """Return dates or durations as a field holds them, and NULL for the rest."""
        column, dialect = self.column, self.dialect
        if kind == "duration":
            if dialect.duration is None:
                raise ValueError(
                    f"Column {self.field.name!r} holds durations, which cannot be read "
                    f"exactly in {dialect.name}. Fit on them as a number of seconds."
                )
            is_time, template = column.has_type(Family.DURATION), dialect.duration
            return self.query.let(case((is_time, column.read(template))))
        in_text = column.has_type(Family.TEXT) & matches(column.text, _ISO_TIME)
        zone_in_text = matches(column.text, _ENDS_IN_ZONE)
        if kind == "instant":
            local = column.has_type(Family.DATE, Family.LOCAL)
            wrong, held = local | (in_text & ~zone_in_text), "with"
        else:
            zoned = column.has_type(Family.INSTANT)
            wrong, held = zoned | (in_text & zone_in_text), "without"
        self._refuse(wrong, f"held dates {held} a time zone at fit. {SAME_TYPE}")
        is_time = column.has_type(Family.DATE, *TIMESTAMPS) | in_text
        template = dialect.instant if kind == "instant" else dialect.local_time
        return self.query.let(case((is_time, column.read(template))))
