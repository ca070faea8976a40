"""Write a query's steps as one SELECT that returns none of its working columns.

Steps take one of two forms. As a chain of common table expressions, each passes on all
the columns before it, and the last SELECT drops the working ones::

    WITH s0 AS (SELECT t.*, ... FROM log AS t), s1 AS (SELECT t.*, ... FROM s0 AS t)
    SELECT * EXCEPT (...), ... AS proba FROM s1

As lateral subqueries, they need no way to drop a column, which some engines lack::

    SELECT t.*, ... AS proba
    FROM log AS t CROSS JOIN LATERAL (SELECT ...) CROSS JOIN LATERAL (SELECT ...)
"""

from collections.abc import Mapping, Sequence

from sqlglot import exp

from skcalib.serving._sql import packing
from skcalib.serving._sql.dialects import Dialect
from skcalib.serving._sql.query import (
    ROWS,
    Lookup,
    Query,
    Step,
    lookup_column,
    sql_type,
)
from skcalib.serving._sql.syntax import Sql, call, cast, literal, matches

#: The most rows of lookup tables that a query may hold in its own text.
MAX_INLINE_ROWS = 500_000


def write(
    query: Query,
    outputs: Mapping[str, Sql],
    source: Sequence[str],
    prefix: Sequence[str] | None,
    keep: Sequence[str] | None,
) -> str:
    """Return the text of a query that adds ``outputs`` to the columns in ``keep``."""
    dialect = query.dialect
    tables = _lookup_tables(query, prefix)
    rows, joins = _table(dialect, source).as_(ROWS), []
    for i, step in enumerate(query.steps):
        name, values = f"{ROWS}s{i}", _named(step)
        if dialect.lateral:
            select = packing.fenced(dialect, exp.Select(expressions=values))
            lateral = exp.Lateral(this=exp.Subquery(this=select), alias=_alias(name))
            joins += [*step.joins, exp.Join(this=lateral, kind="CROSS")]
            continue
        select = exp.Select(expressions=[_all_of(ROWS), *values], joins=step.joins)
        tables[name] = select.from_(rows, copy=False)
        rows = exp.table_(name, alias=ROWS)
    if keep is None:
        columns = [_own_columns(query, list(outputs))]
    else:
        columns = [query.column(name) for name in keep]
    for name, value in outputs.items():
        columns.append(exp.alias_(value, dialect.identifier(name)))
    select = exp.Select(expressions=columns, joins=joins).from_(rows, copy=False)
    if tables:
        ctes = [exp.CTE(this=body, alias=_alias(name)) for name, body in tables.items()]
        select.set("with_", exp.With(expressions=ctes))
    settings = [exp.var(name).eq(value) for name, value in dialect.settings.items()]
    select.set("settings", settings or None)
    return str(select.sql(dialect.name, copy=False))


def _own_columns(query: Query, outputs: Sequence[str]) -> Sql:
    """Select the table's columns, less those named as an output where that can be."""
    dialect = query.dialect
    if dialect.drops == "none":
        return _all_of(ROWS)
    if dialect.drops == "matching":
        name = _name("c")
        is_output = call("LOWER", name).isin(*(literal(n.lower()) for n in outputs))
        keep = ~is_output & ~matches(name, f"{ROWS}[0-9]+")
        return call("COLUMNS", exp.Lambda(this=keep, expressions=[name], colon=True))
    dropped = [
        dialect.identifier(name)
        for name in outputs
        if name in query.columns_read or dialect.drops == "any"
    ]
    if not dialect.lateral:
        dropped += [_name(name) for step in query.steps for name in step.values]
    star = exp.Star(except_=list(map(exp.column, dropped)))
    return exp.Column(this=star, table=_name(ROWS))


def _lookup_tables(query: Query, prefix: Sequence[str] | None) -> dict[str, Sql]:
    """Return the SELECT of each lookup table, by its alias."""
    dialect, lookups = query.dialect, query.lookups
    if prefix is not None:
        *schema, start = prefix
        return {
            lookup.alias: _stored(dialect, lookup, [*schema, f"{start}_{name}"])
            for name, lookup in lookups.items()
        }
    n_rows = sum(packing.count_rows(lookup.columns) for lookup in lookups.values())
    if n_rows > MAX_INLINE_ROWS:
        raise ValueError(
            f"The model's lookup tables have {n_rows:,} rows, and a query holds at "
            f"most {MAX_INLINE_ROWS:,}. Load sql_lookup_tables(model, 'ctr') into "
            "the database, and pass lookup_prefix='ctr'."
        )
    return packing.inline(dialect, list(lookups.values()))


def _stored(dialect: Dialect, lookup: Lookup, name: Sequence[str]) -> Sql:
    columns = [
        cast(exp.column(dialect.identifier(column)), sql_type(values))
        for column, values in lookup.columns.items()
    ]
    named = [exp.alias_(c, lookup_column(i)) for i, c in enumerate(columns)]
    return exp.Select(expressions=named).from_(_table(dialect, name))


def _named(step: Step) -> list[Sql]:
    return [exp.alias_(value, name, copy=False) for name, value in step.values.items()]


def _table(dialect: Dialect, parts: Sequence[str]) -> Sql:
    name, *above = map(dialect.identifier, reversed(parts))
    return exp.Table(this=name, **dict(zip(["db", "catalog"], above, strict=False)))


def _all_of(table: str) -> Sql:
    return exp.Column(this=exp.Star(), table=_name(table))


def _name(name: str) -> Sql:
    return exp.to_identifier(name)


def _alias(name: str) -> Sql:
    return exp.TableAlias(this=_name(name))
