"""BigQuery and Snowflake cannot run here. This checks what can be checked without them.

sqlglot reads the query in its dialect and rewrites it for DuckDB, and macros stand in
for the functions that name a type. That tests the query's logic and syntax, but not how
the engine itself behaves.
"""

import duckdb
import pyarrow as pa
import pytest
import sqlglot
from numpy.testing import assert_allclose
from sqlglot import exp

from skcalib import to_sql
from tests.serving.sql_suite import SPANS, fit_large, fit_on_levels

#: What each engine's manual calls DuckDB's types.
TYPE_NAMES = {
    "bigquery": {"BIGINT": "INT64", "DOUBLE": "FLOAT64", "VARCHAR": "STRING"},
    "snowflake": {
        "BIGINT": "NUMBER(38,0)[SB16]",
        "DOUBLE": "FLOAT[DOUBLE]",
        "VARCHAR": "VARCHAR(16777216)[LOB]",
    },
}


def with_stand_ins(node):
    name = node.name.upper() if isinstance(node, exp.Anonymous) else None
    if isinstance(node, exp.Typeof) or name == "SYSTEM$TYPEOF":
        return exp.func("type_name", node.find(exp.Column))
    if isinstance(node, exp.ToVariant):
        return node.this
    if isinstance(node, exp.DataType) and node.is_type("bigdecimal"):
        return exp.DataType.build("DECIMAL(38, 0)")
    return node


@pytest.mark.parametrize("dialect", TYPE_NAMES)
@pytest.mark.parametrize("name", ["second stage", "values"])
def test_the_query_equals_python_once_rewritten_for_duckdb(dialect, name):
    model, X = fit_large(name)
    tree = sqlglot.parse_one(to_sql(model, "log", dialect=dialect), dialect)
    with duckdb.connect(config={"threads": 1}) as database:
        names = f"MAP {TYPE_NAMES[dialect]}"
        database.execute(f"CREATE MACRO type_name(x) AS {names}[typeof(x)]")
        database.register("log", pa.table(X))
        query = tree.transform(with_stand_ins).sql("duckdb")
        result = database.sql(query).order("row").to_arrow_table()
    expected = model.predict(X) if name == "values" else model.predict_proba(X)[:, 1]
    assert result.column_names[:-1] == list(X)
    assert_allclose(result.columns[-1], expected, rtol=1e-9)


@pytest.mark.parametrize("dialect", TYPE_NAMES)
def test_durations_are_refused(dialect):
    with pytest.raises(ValueError, match=r"'id' holds durations.*number of seconds"):
        to_sql(fit_on_levels(SPANS), "log", dialect=dialect)
