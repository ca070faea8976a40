"""Write a query's steps as one SELECT that returns none of its working columns.

Most engines get a chain of common table expressions. The last SELECT then drops the
working columns by name ("except") or by a pattern ("pattern"), or unpacks a struct in
which the table's own columns made the trip ("struct"). Engines that can do none of
these get each step as a lateral subquery beside the table ("lateral").
"""

from collections.abc import Mapping, Sequence

from sqlglot import exp

from skcalib.serving._sql import packing
from skcalib.serving._sql.dialects import Dialect
from skcalib.serving._sql.query import ROWS, Lookup, Query, Step, lookup_column
from skcalib.serving._sql.syntax import Sql, call, cast, literal, matches

#: The most rows of lookup tables that a query may hold in its own text.
MAX_INLINE_ROWS = 500_000
#: The working column that holds the table's own columns, in the layout "struct".
WHOLE_ROW = f"{ROWS}row"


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
    kept = _own_columns(query, list(outputs)) if keep is None else None
    for i, step in enumerate(query.steps):
        name, values = f"{ROWS}s{i}", _named(step)
        if dialect.layout == "lateral":
            select = packing.fenced(dialect, exp.Select(expressions=values))
            lateral = exp.Lateral(this=exp.Subquery(this=select), alias=_alias(name))
            joins += [*step.joins, exp.Join(this=lateral, kind="CROSS")]
            continue
        if i == 0 and kept is not None and kept.args.get("table") == _name(WHOLE_ROW):
            values.append(exp.alias_(call("STRUCT", _all_of(ROWS)), WHOLE_ROW))
        select = exp.Select(expressions=[_all_of(ROWS), *values], joins=step.joins)
        tables[name] = select.from_(rows, copy=False)
        rows = exp.table_(name, alias=ROWS)
    columns = [kept] if keep is None else [query.column(name) for name in keep]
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
    if dialect.layout == "lateral":
        return _all_of(ROWS)
    if dialect.layout == "pattern":
        name = _name("c")
        is_output = call("LOWER", name).isin(*(literal(n.lower()) for n in outputs))
        keep = ~is_output & ~matches(name, f"{ROWS}[0-9]+")
        return call("COLUMNS", exp.Lambda(this=keep, expressions=[name], colon=True))
    # Only ClickHouse can drop a column that may not be there.
    replaced = [
        dialect.identifier(name)
        for name in outputs
        if name in query.columns_read or dialect.name == "clickhouse"
    ]
    if dialect.layout == "struct" and not replaced:
        return _all_of(WHOLE_ROW)
    working = [_name(name) for step in query.steps for name in step.values]
    return exp.Star(except_=[exp.column(name) for name in [*working, *replaced]])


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
        cast(exp.column(dialect.identifier(column)), packing.sql_type(values))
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
