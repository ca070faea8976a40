"""The SQL suite on Spark. It also runs on Spark 3.5, which skcalib.spark does not."""

import pyarrow as pa
import pyarrow.parquet as pq
import pyspark
import pytest
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from tests.serving.sql_suite import SqlSuite, from_rows

# PySpark 3.5 leaves a socket open after each collect().
pytestmark = pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning")


class SparkSQL:
    def __init__(self, spark, folder):
        self.spark, self.folder = spark, folder

    def add(self, name, table):
        """Go through Parquet, which every version reads alike, but for durations."""
        path = self.folder / f"{len(list(self.folder.iterdir()))}.parquet"
        pq.write_table(table, path)
        frame = self.spark.read.parquet(str(path))
        for field in table.schema:
            if pa.types.is_duration(field.type):
                span = f"{field.name} * INTERVAL '0 00:00:00.000001' DAY TO SECOND"
                frame = frame.withColumn(field.name, pyspark.sql.functions.expr(span))
        frame.createOrReplaceTempView("`" + name.replace("`", "``") + "`")

    def run(self, sql):
        frame = self.spark.sql(sql)
        return from_rows(frame.columns, frame.collect())


@pytest.fixture
def engine(spark, tmp_path):
    # Planning again after each join takes longer than a query on so few rows.
    settings = {
        "spark.sql.session.timeZone": "America/New_York",
        "spark.sql.adaptive.enabled": "false",
    }
    before = {name: spark.conf.get(name) for name in settings}
    for name, value in settings.items():
        spark.conf.set(name, value)
    yield SparkSQL(spark, tmp_path)
    for name, value in before.items():
        spark.conf.set(name, value)


class TestSparkSQL(SqlSuite):
    dialect, error = "spark", (PySparkException, Py4JJavaError)
    replaces_columns = pyspark.__version__ >= "4"

    def test_text_stays_text_where_backslashes_do_not_escape(self, engine):
        setting = "spark.sql.parser.escapedStringLiterals"
        engine.spark.conf.set(setting, "true")
        try:
            self.test_query_equals_predict_proba(engine, "mbct")
        finally:
            engine.spark.conf.unset(setting)
