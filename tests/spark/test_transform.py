"""A transform on Spark is the prediction in memory."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyspark.errors import PythonException
from pyspark.sql import functions as F
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import skcalib.spark
from skcalib import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    RefineCalibrator,
    ScoreColumn,
    TemperatureScaler,
)

IDS = [2**62, 2**62 + 1, None, 5]


@pytest.fixture(scope="module")
def log():
    rng, n = np.random.default_rng(0), 2000
    group, score = rng.integers(4, size=n), rng.uniform(0.05, 0.5, n)
    X = pa.table(
        {
            "row": np.arange(n),
            "p.ctr": score,
            "ad`id": pa.array([IDS[g] for g in group]),
            "hour": pa.array([dt.datetime(2024, 1, 1, g) for g in group]),
        }
    )
    return X, (rng.uniform(size=n) < score * (group + 1) / 2).astype(int)


def grouped(column, **parameters):
    return IsotonicGroupCalibrator(
        ScoreColumn("p.ctr"), group_by=[column], **parameters
    )


def predicted(model, frame, column="proba"):
    out = skcalib.spark.transform(model, frame)
    return out.select("row", column).toArrow().sort_by("row")[column]


def test_ids_stay_exact_and_other_columns_are_untouched(spark, log):
    X, y = log
    model = grouped("ad`id", pos_label="a")
    model.fit(X, np.where(y, "a", "b"))
    frame = spark.createDataFrame(X).select(
        F.lit("old").alias("proba"), F.expr("MAP(1, 2)").alias("extra"), "*"
    )
    out = skcalib.spark.transform(model, frame)
    assert out.schema.fields[:-1] == frame.schema.fields[1:]
    assert out.dtypes[-1] == ("proba", "double")
    assert_allclose(predicted(model, frame), model.predict_proba(X)[:, 0], rtol=1e-12)
    assert not skcalib.spark.transform(model, frame.where("row < 0")).collect()


def test_a_pipeline_of_calibrators(spark, log):
    X, y = log
    model = make_pipeline(
        TemperatureScaler(ScoreColumn("p.ctr")),
        "passthrough",
        MBCTCalibrator(ScoreColumn("proba"), split_by=["ad`id"]),
    ).fit(X, y)
    proba = predicted(model, spark.createDataFrame(X))
    assert_allclose(proba, model.predict_proba(X)[:, 1], rtol=1e-12)


def test_a_saved_streaming_calibrator(spark, log, tmp_path):
    X, y = log
    model = RefineCalibrator(
        ScoreColumn("p.ctr"), group_by=["ad`id"], time_column="row"
    )
    skcalib.save(model.fit(X, y), tmp_path / "model.json")
    proba = predicted(skcalib.load(tmp_path / "model.json"), spark.createDataFrame(X))
    assert_allclose(proba, model.predict_proba(X)[:, 1], rtol=1e-12)


def test_times_are_those_of_the_session_zone(spark, log):
    X, y = log
    model = grouped("hour").fit(X, y)
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        frame = spark.createDataFrame(X)
        assert dict(frame.dtypes)["hour"] == "timestamp"
        proba = predicted(model, frame)
    finally:
        spark.conf.set("spark.sql.session.timeZone", "UTC")
    assert_allclose(proba, model.predict_proba(X)[:, 1], rtol=1e-12)


def test_a_stream(spark, log, tmp_path):
    X, y = log
    X = X.drop_columns("hour")
    model, frame = grouped("ad`id").fit(X, y), spark.createDataFrame(X)
    frame.write.parquet(str(tmp_path / "in"))
    stream = spark.readStream.schema(frame.schema).parquet(str(tmp_path / "in"))
    out = skcalib.spark.transform(model, stream).select("row", "proba").writeStream
    out = out.trigger(availableNow=True).option("path", str(tmp_path / "out"))
    out.start(checkpointLocation=str(tmp_path / "state")).awaitTermination()
    proba = spark.read.parquet(str(tmp_path / "out")).toArrow().sort_by("row")["proba"]
    assert_allclose(proba, model.predict_proba(X)[:, 1], rtol=1e-12)


def test_each_class_gets_a_column(spark):
    X = pa.table({"row": [0, 1, 2], "a": [2.0, 0, 1], "b": [0, 1.0, 2], "c": [0, 2, 3]})
    model = TemperatureScaler(ScoreColumn(["a", "b", "c"], kind="logit"))
    model.fit(X, ["x", "y.1", "z"])
    out = skcalib.spark.transform(model, spark.createDataFrame(X)).toArrow()
    assert out.sort_by("row").to_pydict() == model.transform(X).to_pydict()


def test_refusals_come_before_any_action(spark, log):
    X, y = log
    frame, model = spark.createDataFrame(X), grouped("ad`id")
    with pytest.raises(NotFittedError):
        skcalib.spark.transform(model, frame)
    model.fit(X, y)
    with pytest.raises(ValueError, match="no column 'ad`id'"):
        skcalib.spark.transform(model, frame.select("`p.ctr`"))
    with pytest.raises(
        TypeError, match="held numbers at fit, but now has the type str"
    ):
        skcalib.spark.transform(model, frame.withColumn("ad`id", F.lit("5")))
    live = TemperatureScaler(LogisticRegression()).fit(X.select(["p.ctr"]), y)
    with pytest.raises(TypeError, match="only on rows in memory"):
        skcalib.spark.transform(live, frame)
    zoned = X.set_column(3, "hour", X["hour"].cast(pa.timestamp("us", "UTC")))
    with pytest.raises(TypeError, match="times with a zone"):
        skcalib.spark.transform(grouped("hour").fit(zoned, y), frame)


def test_a_bad_score_fails_the_action(spark, log):
    X, y = log
    frame = spark.createDataFrame(X).withColumn("p.ctr", F.lit(2.0)).coalesce(1)
    out = skcalib.spark.transform(grouped("ad`id").fit(X, y), frame)
    with pytest.raises(PythonException, match="Probabilities must lie in"):
        out.collect()


def test_filters_do_not_repeat_the_prediction_or_wait_for_it(
    spark, log, tmp_path, capsys
):
    X, y = log
    spark.createDataFrame(X).write.parquet(path := str(tmp_path / "log"))
    scored = skcalib.spark.transform(
        grouped("ad`id").fit(X, y), spark.read.parquet(path)
    )
    scored.where("proba > 0.2 AND row < 100").explain("formatted")
    plan = capsys.readouterr().out
    assert plan.count(") ArrowEvalPython") == 1
    assert "LessThan(row,100)" in plan
