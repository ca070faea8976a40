"""The SQL suite on a Trino server of its own, on loopback.

It needs the ``trino`` client, and conda-forge's ``trino-server`` on the PATH.
"""

import shutil
import socket
import subprocess
import time
from pathlib import Path

import pyarrow as pa
import pytest

from tests.serving.sql_suite import SqlSuite, from_rows, sql_type

trino = pytest.importorskip("trino")


def quote(name):
    return '"' + name.replace('"', '""') + '"'


def spell(value, kind):
    if value is None:
        return f"CAST(NULL AS {kind})"
    if pa.types.is_duration(pa.scalar(value).type):
        return f"INTERVAL '0.001' SECOND * {value // value.resolution // 1000}"
    if isinstance(value, bytes):
        return f"FROM_HEX('{value.hex()}')"
    text = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}.get(
        repr(value), value
    )
    return f"CAST(FROM_UTF8(FROM_HEX('{str(text).encode().hex()}')) AS {kind})"


class Trino:
    def __init__(self, connection):
        self.cursor = connection.cursor()

    def add(self, name, table):
        kinds = [sql_type(field.type) for field in table.schema]
        rows = ", ".join(
            f"ROW({', '.join(map(spell, row.values(), kinds))})"
            for row in table.to_pylist()
        )
        self.cursor.execute(f"DROP TABLE IF EXISTS {quote(name)}").fetchall()
        columns = ", ".join(map(quote, table.column_names))
        self.cursor.execute(f"CREATE TABLE {quote(name)} ({columns}) AS VALUES {rows}")
        self.cursor.fetchall()

    def run(self, sql):
        rows = self.cursor.execute(sql).fetchall()
        return from_rows([column.name for column in self.cursor.description], rows)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    if not (launcher := shutil.which("trino-server")):
        pytest.skip("trino-server is not on the PATH")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    folder = tmp_path_factory.mktemp("trino")
    (folder / "catalog").mkdir()
    (folder / "plugin").mkdir()
    # Loading every plugin would take most of a minute.
    home = Path(launcher).parents[1] / "opt" / "trino-server"
    (folder / "plugin" / "memory").symlink_to(home / "plugin" / "memory")
    files = {
        "catalog/memory.properties": "connector.name=memory",
        "jvm.config": "-Xmx2G -XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "node.properties": "node.environment=test node.bind-ip=127.0.0.1 "
        "node.internal-address=127.0.0.1",
        "config.properties": f"http-server.http.port={port} plugin.dir={folder}/plugin "
        f"discovery.uri=http://127.0.0.1:{port} catalog.config-dir={folder}/catalog",
    }
    for name, lines in files.items():
        (folder / name).write_text(lines.replace(" ", "\n"))
    command = [
        home / "bin" / "launcher",
        "run",
        "--etc-dir",
        folder,
        "--data-dir",
        folder / "data",
    ]
    log = folder / "log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as server,
    ):
        try:
            while "SERVER STARTED" not in log.read_text():
                assert server.poll() is None, log.read_text()[-2000:]
                time.sleep(0.2)
            with trino.dbapi.connect(
                "127.0.0.1", port, "test", catalog="memory", schema="default"
            ) as connection:
                yield Trino(connection)
        finally:
            server.kill()


class TestTrino(SqlSuite):
    dialect, error = "trino", trino.exceptions.TrinoQueryError
    replaces_columns = False
    n_requests = 60
