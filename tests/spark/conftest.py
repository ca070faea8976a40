"""One real local Spark for the tests of this folder."""

import socket
import sys
from pathlib import Path

import pyspark
import pytest
from pyspark.sql import SparkSession

import skcalib


@pytest.fixture(scope="session")
def port():
    """A free port on loopback, for the Spark Connect server."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="session")
def spark(tmp_path_factory, port):
    """Start Spark on loopback, with workers that run this Python and this skcalib."""
    folder = tmp_path_factory.mktemp("spark")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.local.dir": str(folder / "local"),
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "UTC",
        "spark.executorEnv.PYTHONPATH": str(Path(skcalib.__file__).parents[1]),
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(port),
        # Short jobs never earn back the optimising compiler's time.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    }
    if pyspark.__version__ < "4":
        # Spark 3.5, on which only the SQL tests run, comes without Spark Connect.
        del settings["spark.plugins"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = SparkSession.builder.master("local[2]").config(map=settings)
        with session.getOrCreate() as started:
            yield started


@pytest.fixture
def connect(spark, port, monkeypatch):
    """A Spark Connect client of the same Spark."""
    pytest.importorskip("grpc")
    from pyspark.sql.connect.session import SparkSession as Client

    monkeypatch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")
    client = Client.builder.remote(f"sc://127.0.0.1:{port}").create()
    yield client
    client.stop()


@pytest.fixture
def cached(spark):
    """Count what was cached since the test began and still is."""
    context = spark.sparkContext._jsc
    before = set(context.getPersistentRDDs())
    return lambda: len(set(context.getPersistentRDDs()) - before)
