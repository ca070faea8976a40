"""A fit on Spark is the fit in memory."""

import datetime as dt
import shutil
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from pyspark.sql import functions as F
from scipy.special import softmax
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

import skcalib.spark
from skcalib import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    ScoreColumn,
    TemperatureScaler,
)
from skcalib.datasets import make_ctr_log
from skcalib.metrics import calibration_report
from skcalib.spark._source import SparkSource

SCORE = ScoreColumn("pctr")


@pytest.fixture(scope="module")
def log():
    made = make_ctr_log(
        8000,
        n_items=60,
        n_categories=6,
        ctr=0.2,
        miscalibration=2,
        as_frame=True,
        random_state=0,
    )
    frame = made.data[["pctr", "item", "category", "device"]].assign(click=made.target)
    return pa.Table.from_pandas(frame, preserve_index=False)


def assert_same_fit(fitted, model, table, weight_column=None):
    X = table.drop_columns(["click", *([weight_column] if weight_column else [])])
    weight = table[weight_column] if weight_column else None
    expected = clone(model).fit(X, table["click"], weight)
    assert vars(fitted).keys() == vars(expected).keys()
    assert_array_equal(fitted.classes_, expected.classes_, strict=True)
    assert_array_equal(fitted.feature_names_in_, expected.feature_names_in_)
    for field, other in zip(fitted.fields_, expected.fields_, strict=True):
        assert (field.name, field.kind) == (other.name, other.kind)
        assert_array_equal(field.values, other.values, strict=True)
    assert_allclose(
        fitted.predict_proba(X), expected.predict_proba(X), atol=1e-9, rtol=0
    )


@pytest.mark.parametrize(
    "model",
    [
        TemperatureScaler(SCORE, fit_intercept=True),
        IsotonicGroupCalibrator(SCORE, group_by=["item", "category"]),
        IsotonicGroupCalibrator(
            SCORE, group_by=["category"], shrinkage=None, bin_size=200
        ),
        MBCTCalibrator(
            SCORE, split_by=["device"], shrinkage=None, n_estimators=2, max_depth=1
        ),
    ],
    ids=["platt", "isotonic", "plain isotonic", "plain trees"],
)
def test_partitions_of_one_label_give_the_fit_in_memory(spark, log, model):
    frame = spark.createDataFrame(log).repartitionByRange(2, "click")
    assert_same_fit(skcalib.spark.fit(model, frame, "click"), model, log)
    assert not hasattr(model, "map_")


def test_trees_match_where_executors_lose_their_files(spark, log, monkeypatch, cached):
    model = MBCTCalibrator(
        SCORE, split_by=["category", "device"], max_depth=1, second_stage=None
    )
    frame = spark.createDataFrame(log).repartition(5)
    local = Path(spark.conf.get("spark.local.dir"))
    reduce, lost = SparkSource.reduce, []

    def lose_some(source, *arguments):
        lost.append(
            sorted(local.rglob("skcalib-*/*"))[: {2: 1, 6: 5}.get(len(lost), 0)]
        )
        for folder in lost[-1]:
            shutil.rmtree(folder)
        return reduce(source, *arguments)

    monkeypatch.setattr(SparkSource, "reduce", lose_some)
    assert_same_fit(skcalib.spark.fit(model, frame, "click"), model, log)
    assert sum(map(len, lost)) == 6
    assert cached() == 0
    assert not list(local.rglob("skcalib-*"))


def test_the_report_is_that_in_memory(spark, log, cached):
    frame = spark.createDataFrame(log).repartition(2)
    report = skcalib.spark.calibration_report(frame, "click", "pctr", groups=["device"])
    pandas = log.to_pandas()
    expected = calibration_report(pandas.click, pandas.pctr, groups=pandas[["device"]])
    assert_frame_equal(report.segments, expected.segments)
    assert_frame_equal(report.summary, expected.summary)
    assert cached() == 0


def test_spark_connect(connect, log):
    frame = connect.createDataFrame(log).repartition(2)
    model = IsotonicGroupCalibrator(SCORE, group_by=["category"], cluster_column="item")
    fitted = skcalib.spark.fit(model, frame, "click")
    assert_same_fit(fitted, model, log)
    scored = skcalib.spark.transform(fitted, frame)
    table = scored.toArrow()
    assert_allclose(table["proba"], fitted.predict_proba(table)[:, 1])
    report = skcalib.spark.calibration_report(scored, "click", "proba", pairs=False)
    expected = calibration_report(table["click"], table["proba"], pairs=False)
    assert report.p_value == pytest.approx(expected.p_value)


@pytest.mark.parametrize(
    "model",
    [
        IsotonicGroupCalibrator(SCORE, group_by=["item"]),
        MBCTCalibrator(SCORE, split_by=["item"], pos_label=0),
    ],
)
def test_weights_that_undo_sampling_add_no_evidence(spark, log, model):
    click = log["click"].to_numpy()
    weight = np.where(click, 1.0, 5.0 * (np.arange(len(log)) % 5 == 0))
    frame = spark.createDataFrame(log.append_column("w", pa.array(weight)))
    fitted = skcalib.spark.fit(
        model, frame.repartition(2), "click", weight_column="w", importance_column="w"
    )
    X = log.drop_columns("click")
    expected, as_counts = (
        clone(model).fit(X, click, weight, importance=importance).predict_proba(X)
        for importance in (weight, 1)
    )
    assert_allclose(fitted.predict_proba(X), expected, atol=1e-9, rtol=0)
    assert np.abs(expected - as_counts).max() > 1e-3
    with pytest.raises(ValueError, match="as weight_column too"):
        skcalib.spark.fit(model, frame, "click", importance_column="w")


@pytest.mark.parametrize("held", ["bids", "uneven copies", "sampled", "clustered"])
def test_weights_and_clusters_are_read_as_in_memory(spark, log, held):
    rng, model = np.random.default_rng(0), MBCTCalibrator(SCORE, max_depth=1)
    weight_column = None
    if held == "bids":
        log, weight_column = (
            log.append_column("w", [rng.integers(9, 99, len(log))]),
            "w",
        )
    elif held == "uneven copies":
        log = log.take(np.repeat(np.arange(len(log)), rng.integers(1, 5, len(log))))
    elif held == "sampled":
        model.set_params(negative_rate=0.1)
    else:
        user = log["item"].to_numpy() * 3 + rng.integers(3, size=len(log))
        log = log.append_column("user", [pa.array(user, mask=user % 7 == 0)])
        model.set_params(cluster_column="user")
    frame = spark.createDataFrame(log).repartition(2)
    fitted = skcalib.spark.fit(model, frame, "click", weight_column=weight_column)
    assert_same_fit(fitted, model, log, weight_column)


def test_counts_from_group_by_equal_the_rows(spark, log):
    rows = spark.createDataFrame(log).withColumn("pctr", F.round("pctr", 2))
    counts = rows.groupBy("pctr", "category", "click").count()
    model = IsotonicGroupCalibrator(SCORE, group_by=["category"])
    fitted = skcalib.spark.fit(model, counts, "click", weight_column="count")
    table = rows.select("pctr", "category", "click").toArrow()
    assert counts.count() < len(table) / 5
    assert_same_fit(fitted, model, table)


def test_every_type_of_field_over_many_uneven_partitions(spark):
    rng, n = np.random.default_rng(0), 1200
    part = np.arange(n) // 200

    def draw(levels, kind=None):
        return pa.array([levels[i] for i in rng.integers(len(levels), size=n)], kind)

    def by_part(*columns, kind=None):
        items = [column.to_pylist() for column in columns]
        return pa.array([items[p % len(items)][i] for i, p in enumerate(part)], kind)

    money = pa.decimal128(9, 2)
    fields = {
        "id.64": draw([2**62, 2**62 + 1, -5, None]),
        "te`xt": draw(["a", "", "é'", None]),
        "flag": by_part(draw([True, False]), draw([None]), draw([True, None])),
        "whole": draw([1.0, 2.0**40 + 1, np.nan, None]),
        "bid": pa.array(
            np.where(part == 0, np.inf, rng.lognormal(size=n)), pa.float32()
        ),
        "large": pa.array(1e9 + np.arange(n) * 1e5 + (np.arange(n) // 5 == 170) / 2),
        "price": by_part(
            draw([Decimal(3), None], money), draw([Decimal("0.25")], money), kind=money
        ),
        "hash": by_part(
            draw([Decimal(2**64 - 1), Decimal(2**64 - 2)]), draw([Decimal(7)])
        ),
        "day": draw([dt.date(2024, 1, 1), dt.date(2024, 1, 2), None]),
        "hour": draw([dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 1, 5)]),
        "void": draw([None], pa.string()),
        "part": pa.array(part),
    }
    table = pa.table(
        fields
        | {"pctr": rng.uniform(size=n), "click": draw(["no", "yes"])}
        | {"n": np.where(part == 3, 0, rng.integers(4, size=n) / 2)}
    )
    frame = spark.createDataFrame(table).repartitionByRange(7, "part")
    model = MBCTCalibrator(SCORE, split_by=list(fields), max_depth=0, pos_label="no")
    fitted = skcalib.spark.fit(model, frame, "click", weight_column="n")
    assert_same_fit(fitted, model, table, "n")
    kinds = {field.name: field.kind for field in fitted.fields_}
    assert (kinds["whole"], kinds["large"], kinds["void"]) == (
        "integer",
        "float",
        "empty",
    )


def test_multiclass_temperature_by_position(spark):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(900, 3))
    y = (logits / 2 + rng.gumbel(size=logits.shape)).argmax(axis=1).astype(np.int32)
    proba = dict(zip("abc", softmax(logits, axis=1).T, strict=True))
    table = pa.table({"click": y, "other": y * 0, **proba})
    model = TemperatureScaler(ScoreColumn([1, 2, 3]), fit_intercept=True)
    frame = spark.createDataFrame(table).repartition(2, "click")
    assert_same_fit(skcalib.spark.fit(model, frame, "click"), model, table)


def test_a_frozen_calibrator_is_a_score(spark, log):
    log = log.set_column(4, "click", log["click"].cast(pa.bool_()))
    first = IsotonicGroupCalibrator(SCORE, group_by=["category"])
    first.fit(log.drop_columns("click")[:500], log["click"][:500])
    model = TemperatureScaler(FrozenEstimator(first))
    fitted = skcalib.spark.fit(model, spark.createDataFrame(log), "click")
    assert_same_fit(fitted, model, log)


def test_the_source_is_read_once_and_its_cache_is_kept(spark, log, cached):
    seen = spark.sparkContext.accumulator(0)

    def count(batches):
        for batch in batches:
            seen.add(len(batch))
            yield batch

    mine = spark.createDataFrame(log).select("pctr", "click").cache()
    skcalib.spark.fit(
        TemperatureScaler(SCORE), mine.mapInArrow(count, mine.schema), "click"
    )
    assert seen.value == len(log)
    assert cached() == 1
    mine.unpersist(blocking=True)


def test_quantities_and_automatic_fields_give_the_fit_in_memory(spark):
    rng, n = np.random.default_rng(0), 6000
    price, day, wait = rng.lognormal(size=n), *rng.integers(200, size=(2, n))
    rate = 1 / (1 + price**0.7 * np.exp((day + wait) / 150))
    table = pa.table(
        {
            "pctr": np.full(n, 0.2),
            "price": price,
            "day": np.datetime64("2026-01-01") + day.astype("timedelta64[D]"),
            "wait": wait.astype("timedelta64[s]").astype("timedelta64[us]"),
            "row": np.arange(n),
            "tags": [["a"]] * n,
            "click": rng.random(n) < rate,
        }
    )
    frame, model = spark.createDataFrame(table), MBCTCalibrator(SCORE, max_depth=1)
    fitted = skcalib.spark.fit(model, frame, "click")
    assert fitted.split_by_ == ["price", "day", "wait"]
    assert all(fitted.feature_importances_ > 0)
    assert_same_fit(fitted, model, table)
    frame.createOrReplaceTempView("quantities")
    query = skcalib.to_sql(fitted, "quantities", dialect="spark")
    for served in skcalib.spark.transform(fitted, frame), spark.sql(query):
        proba = served.orderBy("row").select("proba").toArrow()["proba"]
        assert_allclose(proba, fitted.predict_proba(table)[:, 1])
