"""Collect a query's working columns and joins, each in the earliest step that it can.

A step joins some lookup tables and then adds working columns, which later steps read.
Fields, tables and classes that do not depend on each other share their steps, so the
depth of a query does not grow with their number. :mod:`.layout` writes the steps out.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from sqlglot import exp

from skcalib.serving._sql.dialects import Dialect
from skcalib.serving._sql.lookups import Columns
from skcalib.serving._sql.syntax import Sql, case, cast, literal

#: The alias of the rows that a step reads. All the query's own names start with it.
ROWS = "_sk"


class Lookup(NamedTuple):
    """A table, its name in the query, and how far packing may move each column."""

    columns: Columns
    alias: str
    tolerances: Mapping[str, float]


@dataclass
class Step:
    """Left joins, and the working columns that are computed after them."""

    joins: list[Sql] = field(default_factory=list)
    values: dict[str, Sql] = field(default_factory=dict)


def lookup_column(position: int) -> str:
    """Name a column of a lookup table so that it cannot clash with the user's."""
    return f"{ROWS}c{position}"


def sql_type(values: np.ndarray) -> str:
    """Return the type of a lookup table's column."""
    return {"i": "BIGINT", "f": "DOUBLE", "O": "TEXT"}[values.dtype.kind]


class Query:
    """The steps of a query, and its lookup tables by kind and digest."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.lookups: dict[str, Lookup] = {}
        self.steps: list[Step] = []
        self.columns_read: set[str] = set()
        self._step_of: dict[str, int] = {}
        self._name_of: dict[str, str] = {}

    def column(self, name: str) -> Sql:
        """Refer to a column of the user's table."""
        self.columns_read.add(name)
        return exp.column(self.dialect.identifier(name), ROWS)

    def let(self, value: Sql) -> Sql:
        """Return a working column that holds a value. Equal values share one."""
        if isinstance(value, exp.Column | exp.Literal):
            return value
        text = value.sql(self.dialect.name)
        if text not in self._name_of:
            self._name_of[text] = self._add(value, self._first_step([value])).name
        return exp.column(self._name_of[text])

    def checked(self, value: Sql, refusals: Sequence[tuple[Sql, str]]) -> Sql:
        """Return a number, but stop with a message at a row that meets a condition."""
        fail = self.dialect.fail
        stops = [(when, self.dialect.fill(fail, when, why)) for when, why in refusals]
        return self.let(case(*stops, otherwise=value))

    def count_edges(self, value: Sql, edges: Sequence[float], first: int = 0) -> Sql:
        """Return ``first`` plus the number of edges at or below a value."""
        if not len(edges):
            return literal(first)
        value, half = self.let(value), len(edges) // 2
        return self.dialect.either(
            value < literal(edges[half]),
            self.count_edges(value, edges[:half], first),
            self.count_edges(value, edges[half + 1 :], first + half + 1),
        )

    def join(
        self,
        kind: str,
        columns: Columns,
        keys: Mapping[str, Sql],
        *,
        within: Sql | None = None,
        closed: str = "low",
        tolerances: Mapping[str, float] | None = None,
    ) -> dict[str, Sql]:
        """Look a row up by ``keys``. Return the other columns, NULL if it has no match.

        ``within`` must also lie between the columns "low" and "high". It may equal the
        one that ``closed`` names.
        """
        new = Lookup(columns, f"{ROWS}t{len(self.lookups)}", tolerances or {})
        name = f"{kind}_{_digest(columns)}"
        lookup = self.lookups.setdefault(name, new)
        if not tolerances:
            self.lookups[name] = lookup._replace(tolerances={})
        alias = f"{ROWS}j{len(self._step_of)}"
        found = {c: exp.column(lookup_column(i), alias) for i, c in enumerate(columns)}
        # Spark's analyzer spends one of its 100 passes on each join that needs a cast.
        conditions = [
            self.dialect.fill(
                self.dialect.same_key,
                found.pop(c),
                cast(self.let(key), sql_type(columns[c])),
            )
            for c, key in keys.items()
        ]
        if within is not None:
            low, at, high = found.pop("low"), self.let(within), found.pop("high")
            conditions += (
                [low <= at, at < high] if closed == "low" else [low < at, at <= high]
            )
        step = self._first_step(conditions)
        result = {c: self._add(value, step) for c, value in found.items()}
        table = exp.table_(lookup.alias, alias=alias)
        join = exp.Join(this=table, on=exp.and_(*conditions), side="LEFT")
        self.steps[step].joins.append(join)
        return result

    def _first_step(self, values: Sequence[Sql]) -> int:
        read = (c for value in values for c in value.find_all(exp.Column))
        return 1 + max((self._step_of[c.name] for c in read if not c.table), default=-1)

    def _add(self, value: Sql, step: int) -> Sql:
        if step == len(self.steps):
            self.steps.append(Step())
        name = f"{ROWS}{len(self._step_of)}"
        self._step_of[name], self.steps[step].values[name] = step, value
        return exp.column(name)


def _digest(columns: Columns) -> str:
    digest = hashlib.sha256()
    for name, values in columns.items():
        text = values.dtype == object
        digest.update(name.encode())
        digest.update(ascii(values.tolist()).encode() if text else values.tobytes())
    return digest.hexdigest()[:12]
