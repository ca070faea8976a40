"""A fit through DuckDB is the fit in memory."""

import datetime as dt
import errno
import subprocess
import sys
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

import skcalib.duckdb
from skcalib import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    MBCTRegressor,
    ScoreColumn,
    TemperatureScaler,
)

SCORE = ScoreColumn("pctr")
BY_ITEM = IsotonicGroupCalibrator(SCORE, group_by=["item", "category"])


def assert_same_fit(model, table, source, weight_column=None, **options):
    fitted = skcalib.duckdb.fit(
        model, source, "click", weight_column=weight_column, **options
    )
    X = table.drop_columns(["click", *([weight_column] if weight_column else [])])
    weight = table[weight_column] if weight_column else None
    expected = clone(model).fit(X, table["click"], weight)
    assert vars(fitted).keys() == vars(expected).keys()
    for field, other in zip(fitted.fields_, expected.fields_, strict=True):
        assert (field.name, field.kind) == (other.name, other.kind)
        assert_array_equal(field.values, other.values, strict=True)
    predict = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    assert_allclose(getattr(fitted, predict)(X), getattr(expected, predict)(X), 1e-8)
    return fitted


@pytest.mark.parametrize(
    "model", [TemperatureScaler(SCORE), BY_ITEM, MBCTCalibrator(SCORE, n_jobs=2)]
)
def test_parts_sorted_by_label_give_the_fit_in_memory(log, write, scratch, model):
    source = write(log.sort_by("click"))
    assert_same_fit(model, log, source, scratch_dir=scratch)
    assert not hasattr(model, "map_")


def test_every_way_to_name_the_rows(log, write):
    folder = write(log)
    parts = sorted(folder.iterdir())
    one_shot = duckdb.connect().from_arrow(log.to_reader())
    for source in f"{folder}/*.parquet", parts, one_shot:
        assert_same_fit(TemperatureScaler(SCORE), log, source)
    assert_same_fit(TemperatureScaler(SCORE), pq.read_table(parts[0]), parts[0])


@pytest.mark.parametrize(
    "held", ["bids", "copies", "counts", "sampled", "clustered", "cluster as field"]
)
def test_weights_and_clusters_are_read_as_in_memory(log, write, held):
    rng, model, weight = np.random.default_rng(0), clone(BY_ITEM), None
    if held == "bids":
        bids = rng.integers(9, 99, len(log)) * (np.arange(len(log)) > 2500)
        log, weight = log.append_column("w", [bids]), "w"
    elif held == "copies":
        copies = np.repeat(np.arange(len(log)), rng.integers(1, 5, len(log)))
        log = log.take(rng.permutation(copies))
    elif held == "counts":
        log = log.set_column(0, "pctr", [log["pctr"].to_numpy().round(1) * 0.9 + 0.01])
        log = log.group_by(log.column_names).aggregate([([], "count_all")])
        weight = "count_all"
    elif held == "sampled":
        model.set_params(negative_rate=0.1)
    elif held == "clustered":
        user = log["item"].to_numpy() * 3 + rng.integers(3, size=len(log))
        log = log.append_column("user", [pa.array(user, mask=user % 7 == 0)])
        model.set_params(cluster_column="user")
    else:
        model.set_params(cluster_column="item")
    assert_same_fit(model, log, write(log), weight)


def test_a_time_column(log, write):
    hours = np.random.default_rng(0).integers(500, size=len(log)).astype("m8[h]")
    table = log.append_column("at", [np.datetime64("2026-01-01", "us") + hours])
    model = MBCTCalibrator(SCORE, time_column="at", max_depth=1)
    assert_same_fit(model, table, write(table))


def test_values_and_many_classes(log, write):
    rng = np.random.default_rng(0)
    revenue = log["click"].to_numpy() * rng.gamma(2, size=len(log))
    values = log.set_column(4, "click", [revenue])
    model = MBCTRegressor(ScoreColumn("pctr", kind="value"), split_by=["category"])
    assert_same_fit(model, values, write(values))
    logits = rng.normal(size=(len(log), 3))
    y = (logits / 2 + rng.gumbel(size=logits.shape)).argmax(axis=1)
    proba = dict(zip("abc", softmax(logits, axis=1).T, strict=True))
    table = pa.table({"click": np.array(list("xyz"))[y], "g": y % 2, **proba})
    model = IsotonicGroupCalibrator(ScoreColumn(list("abc")), group_by=["g"])
    assert_same_fit(model, table, duckdb.from_arrow(table))


def test_every_type_of_field_at_fit_and_transform():
    rng, n = np.random.default_rng(0), 4500

    def draw(*values):
        return pa.array([values[i] for i in rng.integers(len(values), size=n)])

    fields = {
        "id.64": draw(2**62, 2**62 + 1, -5, None),
        'te"xt': draw("a", "", "é'", None),
        "enum": draw("a", "b", None).dictionary_encode(),
        "flag": draw(True, False, None),
        "hash": draw(Decimal(2**64 - 1), Decimal(2**64 - 2)),
        "price": pa.array([Decimal(3)] * 3000 + [Decimal("0.25")] * 1500),
        "late": pa.array([None] * 3000 + ["x"] * 1500),
        "day": draw(dt.date(2024, 1, 1), dt.date(2024, 1, 2), None),
        "zoned": draw(*(dt.datetime(2024, 1, 1, h, tzinfo=dt.UTC) for h in (1, 2))),
        "wait": draw(dt.timedelta(days=40), dt.timedelta(seconds=1.5), None),
    }
    rate = np.where(fields["wait"].is_null().to_numpy(False), 0.7, 0.3)
    table = pa.table(fields | {"pctr": rng.random(n), "click": rng.random(n) < rate})
    relation = duckdb.connect().from_arrow(table)
    relation = relation.project("* REPLACE (enum::ENUM('a', 'b', 'c') AS enum)")
    model = IsotonicGroupCalibrator(SCORE, group_by=list(fields))
    fitted = assert_same_fit(model, table, relation)
    scored = skcalib.duckdb.transform(fitted, relation)
    assert scored.types[:-1] == relation.types
    assert_allclose(scored.fetchnumpy()["proba"], fitted.predict_proba(table)[:, 1])


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_durations_that_parquet_holds_as_integers(log, tmp_path, library, unit):
    wait = pd.to_timedelta(log["item"].to_numpy() - 5, "min").as_unit(unit)
    frame = log.to_pandas().assign(wait=wait.where(wait != wait[0]))
    path = tmp_path / "log.parquet"
    if library == "pandas":
        frame.to_parquet(path)
    else:
        pl.from_pandas(frame).write_parquet(path)
    model = IsotonicGroupCalibrator(SCORE, group_by=["wait"])
    fitted = assert_same_fit(model, pa.Table.from_pandas(frame), path)
    assert fitted.fields_[0].kind == "duration"
    scored = skcalib.duckdb.transform(fitted, path).fetchnumpy()
    assert_allclose(scored["proba"], fitted.predict_proba(frame)[:, 1])


def test_durations_of_two_units_are_refused_only_if_read(log, tmp_path):
    for unit in "s", "us":
        wait = log["item"].cast(pa.int64()).cast(pa.duration(unit))
        pq.write_table(log.append_column("wait", wait), tmp_path / f"{unit}.parquet")
    assert skcalib.duckdb.fit(BY_ITEM, tmp_path, "click").fields_
    model = IsotonicGroupCalibrator(SCORE, group_by=["wait"])
    with pytest.raises(TypeError, match=r"'wait' has the types .* of one unit"):
        skcalib.duckdb.fit(model, tmp_path, "click")


def test_an_inner_calibrator_is_frozen_to_fit_but_not_to_transform(log, write):
    folder, X = write(log), log.drop_columns("click")
    chain = IsotonicGroupCalibrator(BY_ITEM, group_by=["device"], cv=2)
    with pytest.raises(TypeError, match=r"Fit it first.*FrozenEstimator\(fitted\)"):
        skcalib.duckdb.fit(chain, folder, "click")
    scored = skcalib.duckdb.transform(chain.fit(X, log["click"]), folder)
    assert_allclose(scored.fetchnumpy()["proba"], chain.predict_proba(X)[:, 1])
    frozen = clone(chain).set_params(estimator=FrozenEstimator(chain.estimator_))
    assert_same_fit(frozen, log, folder)


def test_automatic_fields_leave_out_what_they_do_in_memory(log, write):
    weight = np.where(log["click"].to_numpy(), 1.0, 4.0)
    extra = {"leak": log["click"], "rate": 1 / weight, "tags": [["a"]] * len(log)}
    table = pa.table(dict(zip(log.column_names, log.columns, strict=True)) | extra)
    table = table.append_column("w", [weight])
    model = MBCTCalibrator(SCORE, max_depth=1, second_stage=None)
    fitted = assert_same_fit(model, table, write(table), "w")
    assert fitted.split_by_ == ["item", "category", "device"]


def test_the_progress_bar(log, write, capsys):
    folder = write(log)
    skcalib.duckdb.fit(TemperatureScaler(SCORE), folder, "click")
    assert capsys.readouterr().err == ""
    skcalib.duckdb.fit(TemperatureScaler(SCORE), folder, "click", verbose=True)
    assert "6.00k/6.00k" in (bar := capsys.readouterr().err)
    assert "Pass 3" in bar


@pytest.mark.parametrize(
    ("columns", "error", "message"),
    [
        ("* EXCLUDE (item)", ValueError, "no column 'item'"),
        ("* EXCLUDE (click)", ValueError, "label_column='click' is not a column"),
        ("* REPLACE (pctr + (item = 7)::INT AS pctr)", ValueError, r"holds 1.\d+\. Pr"),
        ("* REPLACE (NULLIF(click, 1) AS click)", ValueError, "have no label"),
        ("* REPLACE ([item] AS item)", TypeError, r"'item' has the type \w+\[\]"),
        ("* REPLACE (('x' || item)::INT AS item)", ValueError, "could not read source"),
        ("*, item AS ITEM", ValueError, "repeats a name"),
    ],
)
def test_bad_columns(log, scratch, columns, error, message):
    source = duckdb.connect().from_arrow(log).project(columns)
    with pytest.raises(error, match=message):
        skcalib.duckdb.fit(BY_ITEM, source, "click", scratch_dir=scratch)


def test_bad_sources(log, scratch):
    for source, error, message in [
        (scratch / "*.parquet", FileNotFoundError, "No file matches"),
        (log, TypeError, "not pyarrow.lib.Table"),
        (duckdb.from_arrow(log).limit(0), ValueError, "has no rows"),
    ]:
        with pytest.raises(error, match=message):
            skcalib.duckdb.fit(BY_ITEM, source, "click", scratch_dir=scratch)


@pytest.mark.parametrize("number", [0, 2])
@pytest.mark.parametrize("damage", ["cut short", "bad pages", "lost column"])
def test_a_bad_part_is_named(log, write, scratch, damage, number):
    part = write(log) / f"part-{number}.parquet"
    data, message = part.read_bytes(), part.name
    if damage == "lost column":
        pq.write_table(log.drop_columns("item"), part)
        message = part.name if number else "no column 'item'"
    else:
        garbled = data[:4] + b"\xff" * 2000 + data[2004:]
        part.write_bytes(data[:999] if damage == "cut short" else garbled)
    with pytest.raises(ValueError, match=message):
        skcalib.duckdb.fit(BY_ITEM, part.parent, "click", scratch_dir=scratch)


@pytest.mark.parametrize("n_writes", [1, 8])
def test_a_full_disk(log, write, scratch, monkeypatch, n_writes):
    write_block, room = skcalib._engine.scratch._Writer.write, iter(range(n_writes))

    def until_full(*arguments):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_block(*arguments)

    monkeypatch.setattr("skcalib._engine.scratch._Writer.write", until_full)
    with pytest.raises(OSError, match=r"disk is full: .*scratch .* as scratch_dir"):
        skcalib.duckdb.fit(BY_ITEM, write(log), "click", scratch_dir=scratch)


def test_duckdb_is_optional():
    code = (
        "import sys, skcalib; assert 'duckdb' not in sys.modules;"
        "sys.modules['duckdb'] = None; import skcalib.duckdb"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert b"skcalib.duckdb needs DuckDB" in result.stderr
