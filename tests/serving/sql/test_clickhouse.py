"""The SQL suite on ClickHouse, inside this process."""

import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from skcalib import to_sql
from tests.serving.sql_suite import (
    COLUMN_TYPES,
    TIMES,
    SqlSuite,
    fit_on_levels,
    rows_of,
)

session = pytest.importorskip("chdb.session")


class ClickHouse:
    def __init__(self, connection, folder):
        self.connection, self.folder = connection, folder

    def add(self, name, table):
        quoted = "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"
        path = self.folder / "table.arrow"
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write(table)
        self.connection.query(
            f"CREATE OR REPLACE TABLE {quoted} ENGINE = Memory "
            f"AS SELECT * FROM file('{path}', Arrow)"
        )

    def run(self, sql):
        return pa.ipc.open_file(self.connection.query(sql, "Arrow").bytes()).read_all()


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with session.Session() as connection:
        connection.query("SET session_timezone = 'UTC', max_query_size = 10000000")
        yield ClickHouse(connection, tmp_path_factory.mktemp("clickhouse"))


class TestClickHouse(SqlSuite):
    dialect, error = "clickhouse", RuntimeError

    def test_a_column_in_a_zone_holds_instants(self, engine):
        levels, column = COLUMN_TYPES["zoned times"]
        table = rows_of(column.cast(pa.timestamp("us", "Asia/Tokyo")))
        model = fit_on_levels(levels)
        expected = model.predict_proba(table)[:, 1]
        assert_allclose(self.score(engine, model, table)["proba"], expected, rtol=1e-9)
        with pytest.raises(self.error, match="without a time zone"):
            self.score(engine, fit_on_levels(TIMES), table)

    @pytest.mark.parametrize(
        ("levels", "kind"),
        [
            ([2**64 - 1, 3], "UInt64"),
            ([7, 3], "Int16"),
            (["a", "b"], "LowCardinality(String)"),
            (["a", "b"], "Enum8(''a'' = 1, ''b'' = 2)"),
        ],
    )
    def test_columns_that_are_not_nullable(self, engine, levels, kind):
        engine.connection.query(
            "CREATE OR REPLACE TABLE own ENGINE = Memory AS "
            f"SELECT 0.3 AS pctr, CAST('{levels[0]}', '{kind}') AS id, 0 AS proba"
        )
        model = fit_on_levels(levels)
        result = engine.run(to_sql(model, "own", dialect="clickhouse"))
        assert result.column_names == ["pctr", "id", "proba"]
        row = rows_of(pa.array(levels[:1], pa.uint64() if kind == "UInt64" else None))
        assert_allclose(result["proba"], model.predict_proba(row)[:, 1], rtol=1e-9)
