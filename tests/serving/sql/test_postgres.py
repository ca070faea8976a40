"""The SQL suite on a PostgreSQL server of its own, which has no TCP port."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from skcalib import to_sql
from tests.serving.sql_suite import SqlSuite, fit_on_levels, from_rows, sql_type

psycopg = pytest.importorskip("psycopg")

TYPES = {"TINYINT": "SMALLINT", "VARCHAR": "TEXT", "VARBINARY": "BYTEA"}


class Postgres:
    def __init__(self, connection):
        self.connection = connection

    def add(self, name, table):
        quoted = psycopg.sql.Identifier(name).as_string()
        columns = ", ".join(
            f"{psycopg.sql.Identifier(field.name).as_string()} {TYPES.get(kind, kind)}"
            for field in table.schema
            for kind in [sql_type(field.type)]
        )
        self.connection.execute(f"CREATE TEMP TABLE {quoted} ({columns})")
        with self.connection.cursor().copy(f"COPY {quoted} FROM STDIN") as copy:
            for row in table.to_pylist():
                if not any("\0" in str(value) for value in row.values()):
                    copy.write_row(list(row.values()))

    def run(self, sql):
        cursor = self.connection.execute(sql)
        return from_rows([c.name for c in cursor.description], cursor.fetchall())


@pytest.fixture(scope="module")
def socket_folder():
    if not (server := shutil.which("postgres")):
        pytest.skip("PostgreSQL is not on the PATH")
    programs = Path(server).resolve().parent
    # PostgreSQL refuses to run as root, and a socket's path must be short.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, *arguments, "-D", f"{folder}/data"]
            subprocess.run(command, check=True, user=user, cwd=folder)

        run("initdb", "--no-sync", "-U", "test", "-A", "trust", "-E", "UTF8")
        options = f"-c listen_addresses='' -k {folder} -c fsync=off -c jit=off"
        run("pg_ctl", "start", "-o", options, "-l", f"{folder}/log")
        yield folder
        run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture
def engine(socket_folder):
    with psycopg.connect(host=socket_folder, user="test", dbname="postgres") as link:
        link.execute("SET TIME ZONE 'America/New_York'")
        yield Postgres(link)


class TestPostgres(SqlSuite):
    dialect, error = "postgres", psycopg.Error
    holds_nul = replaces_columns = False

    def test_text_stays_text_where_backslashes_escape(self, engine):
        engine.connection.execute("SET standard_conforming_strings = off")
        self.test_query_equals_predict_proba(engine, "mbct")

    def test_enums_and_padded_text_are_read(self, engine):
        engine.connection.execute(
            "CREATE TYPE pg_temp.letter AS ENUM ('a', 'b');"
            "CREATE TEMP TABLE one AS SELECT 0.3 AS pctr, 'b'::pg_temp.letter AS id;"
            "CREATE TEMP TABLE two AS SELECT 0.3 AS pctr, 'b'::char(4) AS id"
        )
        model = fit_on_levels(["a", "b"])
        expected = model.predict_proba(pa.table({"pctr": [0.3], "id": ["b"]}))[:, 1]
        for table in ["one", "two"]:
            result = engine.run(to_sql(model, table, dialect="postgres"))
            assert_allclose(result["proba"], expected, rtol=1e-9)
