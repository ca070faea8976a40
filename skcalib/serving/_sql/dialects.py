"""All that differs between engines and that sqlglot does not translate.

A query is written without sight of the table, so it must compile whatever the type of
a column. It asks the engine for the name of that type, sorts it into a :class:`Family`,
and reads the column with a template that suits the family. Where no template compiles
for a type, the engine's own error refuses it.

A template is an expression in the engine's dialect. ``X`` stands for the first argument
and ``Y`` for the second. It need only give the right value for the families that its
comment names: it is not evaluated for others.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import cache
from typing import Any, Literal

import sqlglot
from sqlglot import exp

from skcalib.serving._sql.syntax import Sql, operand


class Family(IntEnum):
    """Column types that are read alike. Any other type is read as its text."""

    EXACT = auto()  # integers and decimals
    DOUBLE = auto()
    SINGLE = auto()
    BOOLEAN = auto()
    TEXT = auto()
    DATE = auto()
    LOCAL = auto()  # a timestamp without a time zone
    INSTANT = auto()  # a timestamp with one
    TIMESTAMP = auto()  # the engine's one type for both
    CLOCK = auto()  # a time of day
    DURATION = auto()
    NESTED = auto()  # bytes too


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """One engine's templates and habits. ``name`` is also sqlglot's name for it."""

    name: str
    #: The name of a column's type, in lower case, and a pattern for each family.
    type_name: str = "LOWER(TYPEOF(X))"
    types: Mapping[Family, str]
    #: Stop with the message Y, in a branch of CASE whose condition is X.
    fail: str
    is_nan: str
    #: Any column, as text.
    text: str
    #: Numbers or booleans, as doubles.
    number: str
    #: The same for a field of booleans, if ``number`` does not compile for them.
    boolean: str | None = None
    #: Integers or decimals, in 64 bits or else NULL, and in 38 digits.
    integer: str = "TRY_CAST(X AS BIGINT)"
    wide_integer: str = "TRY_CAST(X AS DECIMAL(38, 0))"
    #: Dates, timestamps or their ISO 8601 text, as microseconds since 1970. The first
    #: reads the time on the clock, and the second the time in UTC.
    local_time: str
    instant: str
    #: Durations as microseconds, or None if the engine has no exact way.
    duration: str | None
    #: Piece number Y, counted from 1, of the text X between separators Z.
    piece: str = "SPLIT_PART(X, Z, Y)"
    #: A lookup table's key X, which is never NULL, equals the row's key Y.
    same_key: str = "X = Y"
    #: The code of an ASCII character.
    ascii: str = "ASCII(X)"
    #: The function that chooses between two values, which is shorter than CASE.
    choose: str | None = "IF"
    #: Whether VALUES is ClickHouse's function, which is told its columns' types.
    values_is_function: bool = False
    #: Whether steps are lateral subqueries: see :mod:`.layout`.
    lateral: bool = False
    #: Which columns SELECT can leave out: those that a pattern matches, any that it
    #: names, named ones that are sure to be there, or none.
    drops: Literal["matching", "any", "existing", "none"] = "existing"
    #: Whether a subquery needs OFFSET 0, lest its expressions be copied into each use.
    needs_fence: bool = False
    #: Text that no quoted name can hold, and text that no string can.
    not_in_names: tuple[str, ...] = ()
    not_in_strings: tuple[str, ...] = ()
    settings: Mapping[str, int] = field(default_factory=dict)

    def fill(self, template: str, *arguments: Any) -> Sql:
        """Put arguments in the place of X, Y and Z."""
        given = dict(zip("XYZ", map(operand, arguments), strict=False))

        def substitute(node: Sql) -> Sql:
            if not (isinstance(node, exp.Column) and node.name in given):
                return node
            value = given[node.name].copy()
            return exp.Paren(this=value) if isinstance(value, exp.Binary) else value

        filled = _parse(template, self.name).transform(substitute)
        return exp.Paren(this=filled) if isinstance(filled, exp.Binary) else filled

    def either(self, condition: Sql, then: Sql, otherwise: Sql) -> Sql:
        """Choose between two values. It takes its arguments over, without a copy."""
        if self.choose is None:
            return exp.Case(ifs=[exp.If(this=condition, true=then)], default=otherwise)
        return exp.Anonymous(this=self.choose, expressions=[condition, then, otherwise])

    def identifier(self, name: str) -> Sql:
        """Quote a name that the user chose."""
        if not name or any(text in name for text in ("\0", *self.not_in_names)):
            raise ValueError(
                f"The name {name!r} cannot be quoted in {self.name}. Rename it."
            )
        return exp.Identifier(this=name, quoted=True)


@cache
def _parse(template: str, dialect: str) -> Sql:
    return sqlglot.parse_one(template, dialect)


DUCKDB = Dialect(
    name="duckdb",
    types={
        Family.EXACT: "u?(tiny|small|big|huge)?int(eger)?|decimal[^[]*",
        Family.DOUBLE: "double",
        Family.SINGLE: "float",
        Family.BOOLEAN: "boolean",
        Family.TEXT: "varchar|enum.*[)]",
        Family.DATE: "date",
        Family.LOCAL: "timestamp(_.?s)?",
        Family.INSTANT: "timestamp(tz| with).*[^]]",
        Family.CLOCK: "time(_ns)?",
        Family.DURATION: "interval",
        Family.NESTED: "(blob|struct|map|union).*|.*]",
    },
    fail="ERROR(Y)",
    is_nan="ISNAN(X)",
    text="CAST(X AS TEXT)",
    number="TRY_CAST(X AS DOUBLE)",
    # A cast would round nanoseconds, which Python cuts off. Reading text cuts them too.
    local_time=(
        "EPOCH_US(IF(TYPEOF(X) = 'TIMESTAMP_NS', "
        "TRY_CAST(LEFT(CAST(X AS TEXT), 26) AS TIMESTAMP), TRY_CAST(X AS TIMESTAMP)))"
    ),
    instant="EPOCH_US(TRY_CAST(X AS TIMESTAMPTZ))",
    duration="EPOCH_US(TRY_CAST(X AS INTERVAL))",
    drops="matching",
)

SPARK = Dialect(
    name="spark",
    types={
        Family.EXACT: "(tiny|small|big)?int|decimal.*",
        Family.DOUBLE: "double",
        Family.SINGLE: "float",
        Family.BOOLEAN: "boolean",
        Family.TEXT: "(string|varchar|char).*",
        Family.DATE: "date",
        Family.LOCAL: "timestamp_ntz",
        Family.TIMESTAMP: "timestamp",
        Family.CLOCK: "time[(].*",
        Family.DURATION: "interval (day|hour|minute|second).*",
        Family.NESTED: "(binary|struct|map|array|variant|interval).*",
    },
    fail="RAISE_ERROR(Y)",
    is_nan="ISNAN(X)",
    text="CAST(X AS STRING)",
    number="TRY_CAST(X AS DOUBLE)",
    local_time=(
        "UNIX_MICROS(TRY_CAST("
        "CONCAT(CAST(TRY_CAST(X AS TIMESTAMP_NTZ) AS STRING), 'Z') AS TIMESTAMP))"
    ),
    instant="UNIX_MICROS(TRY_CAST(X AS TIMESTAMP))",
    # Adding to a timestamp would move by calendar days, which a change of the clocks
    # makes longer or shorter. A timestamp without a zone has no such days.
    duration=(
        "UNIX_MICROS(CAST("
        "CONCAT(CAST(CAST('1970-01-01' AS TIMESTAMP_NTZ) + X AS STRING), 'Z') "
        "AS TIMESTAMP))"
    ),
    # With "=", the optimizer would expand the key into every step that led to it, in
    # search of partitions to skip. That takes exponential time.
    same_key="X <=> Y",
    lateral=True,
    not_in_names=("${",),
)

# PostgreSQL casts few types to each other, but every type to and from text.
POSTGRES = Dialect(
    name="postgres",
    type_name="CAST(PG_TYPEOF(X) AS TEXT)",
    types={
        Family.EXACT: "smallint|integer|bigint|numeric",
        Family.DOUBLE: "double precision",
        Family.SINGLE: "real",
        Family.BOOLEAN: "boolean",
        Family.TEXT: "text|character( varying)?",
        Family.DATE: "date",
        Family.LOCAL: "timestamp without time zone",
        Family.INSTANT: "timestamp with time zone",
        Family.CLOCK: "time without time zone",
        Family.DURATION: "interval",
        Family.NESTED: "bytea|jsonb?|record|.*]",
    },
    # No function raises an error, but a failed cast quotes its text.
    fail="CAST(CASE WHEN X THEN Y END AS INT)",
    is_nan="X = CAST('NaN' AS FLOAT8)",
    text="CAST(X AS TEXT)",
    number=(
        "CASE PG_TYPEOF(X) "
        "WHEN PG_TYPEOF(TRUE) THEN CAST(CAST(CAST(X AS TEXT) AS BOOLEAN) AS INT) "
        "WHEN PG_TYPEOF(CAST(0 AS REAL)) THEN CAST(CAST(X AS TEXT) AS REAL) "
        "ELSE CAST(CAST(X AS TEXT) AS FLOAT8) END"
    ),
    integer=(
        "CASE WHEN CAST(CAST(X AS TEXT) AS NUMERIC) "
        "BETWEEN -9223372036854775808 AND 9223372036854775807 "
        "THEN CAST(CAST(CAST(X AS TEXT) AS NUMERIC) AS BIGINT) END"
    ),
    wide_integer="CAST(CAST(X AS TEXT) AS NUMERIC(38, 0))",
    local_time=(
        "CAST(EXTRACT(EPOCH FROM CAST(CAST(X AS TEXT) AS TIMESTAMP)) * 1000000 "
        "AS BIGINT)"
    ),
    instant=(
        "CAST(EXTRACT(EPOCH FROM CAST(CAST(X AS TEXT) AS TIMESTAMPTZ)) * 1000000 "
        "AS BIGINT)"
    ),
    duration=(
        "CAST(EXTRACT(EPOCH FROM CAST(CAST(X AS TEXT) AS INTERVAL)) * 1000000 "
        "AS BIGINT)"
    ),
    choose=None,
    lateral=True,
    drops="none",
    needs_fence=True,
    not_in_strings=("\0",),
)

CLICKHOUSE = Dialect(
    name="clickhouse",
    type_name=(
        "LOWER(replaceRegexpOne(toTypeName(X), "
        "'^(LowCardinality[(])?(Nullable[(])?', ''))"
    ),
    types={
        Family.EXACT: "(u?int[0-9]|decimal).*",
        Family.DOUBLE: "float64.*",
        Family.SINGLE: "float32.*",
        Family.BOOLEAN: "bool.*",
        Family.TEXT: "(string|fixedstring|enum).*",
        Family.DATE: "date(32)?[)]*",
        # Every timestamp has a zone, and those that came without one are given UTC.
        Family.INSTANT: "datetime.*/.*",
        Family.TIMESTAMP: "datetime.*",
        Family.CLOCK: "time.*",
        Family.DURATION: "interval(.*second|minute|hour|day|week).*",
        Family.NESTED: "(array|tuple|map|json|variant|dynamic|interval).*",
    },
    fail="throwIf(ifNull(X, 0), Y)",
    is_nan="isNaN(X)",
    text="toString(X)",
    number="CAST(X AS Nullable(Float64))",
    integer="accurateCastOrNull(toString(X), 'Int64')",
    wide_integer="accurateCastOrNull(toString(X), 'Decimal(38, 0)')",
    local_time=(
        "toUnixTimestamp64Micro(parseDateTime64BestEffortOrNull(toString(X), 6, 'UTC'))"
    ),
    instant=(
        "toUnixTimestamp64Micro(if(toTypeName(X) LIKE '%DateTime%', "
        "accurateCastOrNull(X, 'DateTime64(6)'), "
        "parseDateTime64BestEffortOrNull(toString(X), 6)))"
    ),
    duration="toUnixTimestamp64Micro(toDateTime64(toDateTime64(0, 6, 'UTC') + X, 6))",
    piece="arrayElement(splitByString(Z, X), Y)",
    choose="if",
    drops="any",
    values_is_function=True,
    # The first has text read as the nearest double.
    # The others lift limits that the trees and joins of a large model pass.
    settings={
        "precise_float_parsing": 1,
        "query_plan_max_optimizations_to_apply": 10**7,
        "max_ast_elements": 10**7,
        "max_expanded_ast_elements": 10**8,
        "max_subquery_depth": 1000,
    },
)

_TRINO_TIME = "REGEXP_REPLACE(CAST(X AS VARCHAR), '([0-9])T', '$1 ')"
TRINO = Dialect(
    name="trino",
    types={
        Family.EXACT: "tinyint|smallint|integer|bigint|decimal.*",
        Family.DOUBLE: "double",
        Family.SINGLE: "real",
        Family.BOOLEAN: "boolean",
        Family.TEXT: "(var)?char.*",
        Family.DATE: "date",
        Family.LOCAL: "timestamp[(0-9)]*",
        Family.INSTANT: "timestamp.* with time zone",
        Family.CLOCK: "time[(0-9)]*",
        Family.DURATION: "interval day to second",
        Family.NESTED: "(varbinary|array|map|row|json|interval).*",
    },
    fail="FAIL(Y)",
    is_nan="IS_NAN(X)",
    text="CAST(X AS VARCHAR)",
    number="TRY_CAST(X AS DOUBLE)",
    local_time=(
        "CAST(1000000 * TO_UNIXTIME(WITH_TIMEZONE("
        f"TRY_CAST({_TRINO_TIME} AS TIMESTAMP(6)), 'UTC')) AS BIGINT)"
    ),
    instant=(
        "CAST(1000000 * TO_UNIXTIME("
        f"TRY_CAST({_TRINO_TIME} AS TIMESTAMP(6) WITH TIME ZONE)) AS BIGINT)"
    ),
    duration="1000 * TO_MILLISECONDS(X)",
    ascii="CODEPOINT(CAST(X AS VARCHAR(1)))",
    lateral=True,
    drops="none",
)

BIGQUERY = Dialect(
    name="bigquery",
    types={
        Family.EXACT: "int64|(big)?numeric.*",
        Family.DOUBLE: "float64",
        Family.BOOLEAN: "bool",
        Family.TEXT: "string.*",
        Family.DATE: "date",
        Family.LOCAL: "datetime",
        Family.INSTANT: "timestamp",
        Family.CLOCK: "time",
        Family.DURATION: "interval",
        Family.NESTED: "(bytes|array|struct|json|range).*",
    },
    fail="ERROR(Y)",
    is_nan="IS_NAN(X)",
    text="CAST(X AS STRING)",
    number="SAFE_CAST(X AS FLOAT64)",
    boolean=(
        "IF(TYPEOF(X) = 'BOOL', SAFE_CAST(X AS INT64), "
        "SAFE_CAST(CAST(X AS STRING) AS FLOAT64))"
    ),
    integer="SAFE_CAST(X AS INT64)",
    wide_integer="SAFE_CAST(CAST(X AS STRING) AS BIGNUMERIC)",
    local_time="UNIX_MICROS(SAFE_CAST(X AS TIMESTAMP))",
    instant="UNIX_MICROS(SAFE_CAST(X AS TIMESTAMP))",
    duration=None,
    piece="SPLIT(X, Z)[ORDINAL(Y)]",
    not_in_names=("`", "\\", "\n"),
)

# Snowflake's text of a double drops digits, so numbers pass through a VARIANT.
SNOWFLAKE = Dialect(
    name="snowflake",
    type_name="LOWER(SYSTEM$TYPEOF(X))",
    types={
        Family.EXACT: "number.*",
        Family.DOUBLE: "float.*",
        Family.BOOLEAN: "boolean.*",
        Family.TEXT: "varchar.*",
        Family.DATE: "date.*",
        Family.LOCAL: "timestamp_ntz.*",
        Family.INSTANT: "timestamp_l?tz.*",
        Family.CLOCK: "time[(].*",
        Family.DURATION: "interval.*",
        Family.NESTED: "(binary|variant|object|array|map|vector).*",
    },
    fail="CAST(CASE WHEN X THEN Y END AS INT)",
    is_nan="X = CAST('NaN' AS DOUBLE)",
    text="CAST(X AS VARCHAR)",
    number="CAST(TO_VARIANT(X) AS DOUBLE)",
    integer="TRY_CAST(CAST(X AS VARCHAR) AS BIGINT)",
    wide_integer="TRY_CAST(CAST(X AS VARCHAR) AS NUMBER(38, 0))",
    local_time="DATE_PART(EPOCH_MICROSECOND, CAST(X AS TIMESTAMP_NTZ))",
    instant="DATE_PART(EPOCH_MICROSECOND, CAST(X AS TIMESTAMP_TZ))",
    duration=None,
    choose="IFF",
)

DIALECTS = {
    dialect.name: dialect
    for dialect in (DUCKDB, SPARK, POSTGRES, CLICKHOUSE, TRINO, BIGQUERY, SNOWFLAKE)
}
