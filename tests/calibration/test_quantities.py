"""Numbers and dates are both ids and ordered quantities."""

import datetime as dt
import tracemalloc

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, logit
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from skcalib import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    ScoreColumn,
    calibration_report,
    load,
    save,
    to_sql,
)
from skcalib.metrics import field_ece, multicalibration_error

SCORE = ScoreColumn("p")
START = pd.Timestamp("2026-01-01")
each_calibrator = pytest.mark.parametrize(
    "make",
    [
        lambda: MBCTCalibrator(SCORE),
        lambda: IsotonicGroupCalibrator(SCORE, group_by=["x"]),
    ],
    ids=["MBCT", "isotonic"],
)
SPELLINGS = {
    "dollars": lambda cents: cents / 100,
    "float32": lambda cents: (cents / 100).astype(np.float32),
    "offset": lambda cents: cents + 1_700_000_000_000,
    "tiny": lambda cents: cents * 1e-12,
    "times": lambda cents: START + pd.to_timedelta(cents, "min"),
    "zoned": lambda cents: START.tz_localize("CET") + pd.to_timedelta(cents, "min"),
    "date objects": lambda cents: [START.date() + dt.timedelta(int(c)) for c in cents],
    "durations": lambda cents: pd.to_timedelta(cents, "s"),
}


def priced(n=20_000, seed=0):
    """Return a log whose score ignores a price, with its labels and its truth."""
    rng = np.random.default_rng(seed)
    cents = np.ceil(rng.lognormal(6, 0.8, n)).astype(np.int64)
    z = rng.normal(-2, 0.7, n)
    truth = expit(z - 0.6 * (np.log(cents) - 6))
    return pd.DataFrame({"x": cents, "p": expit(z)}), rng.random(n) < truth, truth


def proba(model, X):
    return model.predict_proba(X)[:, 1]


def error(truth, p):
    return np.mean((logit(truth) - logit(np.asarray(p))) ** 2)


@each_calibrator
def test_a_smooth_effect_serves_unseen_values(make):
    (X, y, _), (new, _, truth) = priced(), priced(seed=1)
    model = make().fit(X.assign(x=2 * X["x"]), y)
    p = proba(model, new.assign(x=2 * new["x"] + 1))
    assert error(truth, p) < 0.05 * error(truth, new["p"])


@each_calibrator
@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_the_unit_does_not_matter_however_the_model_is_served(make, spell, tmp_path):
    X, y, _ = priced(4000)
    expected = proba(make().fit(X, y), X)
    X = X.assign(x=spell(X["x"].to_numpy()))
    save(make().fit(X, y), tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    assert any(field.binned for field in model.fields_)
    for table in X, pl.from_pandas(X), pa.Table.from_pandas(X):
        assert_allclose(proba(model, table), expected, rtol=1e-9)
    rows = [{"x": x, "p": p} for x, p in zip(X["x"][:50], X["p"], strict=False)]
    assert_allclose([model.calibrate_one(row) for row in rows], expected[:50])
    database = duckdb.connect()
    database.register("log", pa.Table.from_pandas(X.assign(i=X.index)))
    served = database.sql(to_sql(model, "log", dialect="duckdb")).order("i")
    assert_allclose(served.fetchnumpy()["proba"], expected)


@each_calibrator
def test_a_value_keeps_its_own_effect_on_top_of_a_trend(make):
    rng = np.random.default_rng(0)
    x = np.where(rng.random(60_000) < 0.005, 500, rng.integers(1000, size=60_000))
    truth = expit(-1.5 + x / 1000 - 0.5 + 2 * (x == 500))
    X = pd.DataFrame({"x": x, "p": expit(-1.5)})
    model = make().fit(X, rng.random(len(x)) < truth)
    rows = pd.DataFrame({"x": [100, 480, 500, 900], "p": expit(-1.5)})
    assert_allclose(logit(proba(model, rows)) + 1.5, [-0.4, 0, 2, 0.4], atol=0.35)


@each_calibrator
@pytest.mark.parametrize("seed", range(3))
def test_hashed_ids_and_a_stray_fraction_gain_no_order(make, seed):
    rng = np.random.default_rng(seed)
    item = rng.zipf(1.3, 20_000) % 500
    hashed = rng.choice(2**40, 500)[item].astype(float)
    hashed[0] = 0.5
    X = pd.DataFrame({"x": hashed, "p": expit(rng.normal(-2, 0.7, len(item)))})
    y = rng.random(len(X)) < expit(logit(X["p"]) + rng.normal(0, 0.5, 500)[item])
    text = X.assign(x=X["x"].astype(str))
    expected = proba(make().fit(text, y), text)
    assert_allclose(proba(make().fit(X, y), X), expected, rtol=1e-6)


@each_calibrator
def test_missing_amounts_have_their_own_level(make):
    X, y, _ = priced()
    gone = np.arange(len(X)) % 5 == 0
    X["x"] = np.where(gone, np.nan, X["x"] + np.random.default_rng(1).random(len(X)))
    y = np.where(gone, np.arange(len(X)) % 2, y)
    assert proba(make().fit(X, y), X[gone]).mean() == pytest.approx(0.5, abs=0.02)


@each_calibrator
def test_measurements_have_no_ids_in_any_unit_of_weight(make):
    X, y, _ = priced(4000)
    X["x"] += np.random.default_rng(1).random(len(X))
    plain, heavy = (make().fit(X, y, np.full(len(y), w)) for w in (1, 10))
    assert all(field.binned for field in heavy.fields_)
    assert_allclose(proba(heavy, X), proba(plain, X), rtol=1e-4)


def test_a_quantity_that_only_interacts_is_found():
    X, _, _ = priced(40_000)
    rng = np.random.default_rng(1)
    X["device"] = rng.choice(["phone", "desktop"], len(X))
    effect = np.where(X["device"] == "phone", 0.6, -0.6) * (np.log(X["x"]) - 6)
    truth = expit(logit(X["p"]) + effect)
    model = MBCTCalibrator(SCORE).fit(X, rng.random(len(X)) < truth)
    assert error(truth, proba(model, X)) < 0.2 * error(truth, X["p"])


def test_bins_of_dates_are_described_as_dates():
    X, y, _ = priced(4000)
    model = MBCTCalibrator(SCORE).fit(X.assign(x=SPELLINGS["times"](X["x"])), y)
    assert "x in [2026-01-01 " in model.export_text(max_leaves=None)


CLOCKS = {
    "dates": SPELLINGS["times"],
    "seconds": lambda minute: 1_767_225_600 + 60 * np.array(minute),
    "fractions": lambda minute: 1_767_225_600.25 + 60 * np.array(minute),
    "nanoseconds": lambda minute: (1_767_225_600 + 60 * np.array(minute)) * 10**9,
}


@each_calibrator
@pytest.mark.parametrize("clock", CLOCKS.values(), ids=CLOCKS)
def test_later_times_do_not_inherit_the_last_hours_of_the_log(make, clock):
    rng, minute = np.random.default_rng(0), np.arange(20_000)
    y = rng.random(len(minute)) < np.where(minute > 19_000, 0.5, 0.1)
    X = pd.DataFrame({"x": clock(minute), "p": 0.1})
    asked = pd.DataFrame({"x": clock([19_900, 25_000]), "p": 0.1})
    last_hours, later = proba(make().fit(X, y), asked)
    assert last_hours > 0.4
    assert later == pytest.approx(y.mean(), abs=0.03)


def test_a_date_that_stands_for_never_is_described():
    X, y, _ = priced(4000)
    dates = SPELLINGS["date objects"](X["x"])
    dates[:50] = [dt.date.max] * 50
    model = MBCTCalibrator(SCORE).fit(X.assign(x=dates), y)
    assert "x in [2026-" in model.export_text(max_leaves=None)


def test_auto_takes_the_columns_that_have_no_role():
    X, y, _ = priced(3000)
    order = np.argsort(y)
    X, y = X.iloc[order].reset_index(drop=True), y[order]
    weight = np.where(y, 1.0, 4.0)
    X = X.assign(
        row=X.index,
        key=[f"request {i}" for i in X.index],
        tags=[["a", "b"]] * len(X),
        label=y,
        weight=weight,
        user=np.random.default_rng(0).integers(500, size=len(X)),
        unused="same",
    )
    for table in X, pl.from_pandas(X), pa.Table.from_pandas(X):
        model = MBCTCalibrator(SCORE, cluster_column="user").fit(table, y, weight)
        assert model.split_by_ == ["x", "unused"]
        assert_allclose(model.feature_importances_, [1, 0])
    assert_allclose(proba(model, X[["p", "x"]]), proba(model, X))


def test_auto_reads_hidden_columns_but_no_inner_score():
    X, y, _ = priced(3000)
    hiding = MBCTCalibrator(LogisticRegression(), hide_columns=["x"]).fit(X, y)
    assert hiding.split_by_ == ["x", "p"]
    inner = FrozenEstimator(IsotonicGroupCalibrator(SCORE).fit(X, y))
    assert MBCTCalibrator(inner).fit(X, y).split_by_ == ["x"]
    shifted = MBCTCalibrator(ScoreColumn(0), hide_columns=[0])
    assert shifted.fit(X.to_numpy(), y).split_by_ == [0]
    one_hot = sparse.csr_array(X[["p"]].to_numpy())
    assert MBCTCalibrator(LogisticRegression()).fit(one_hot, y).split_by_ == []
    assert MBCTCalibrator(SCORE, split_by=()).fit(X, y).fields_ == []


def test_auto_takes_amounts_too_large_for_exact_ids():
    X, y, truth = priced()
    X["x"] = (X["x"] * 1e5).astype(np.float32)
    p = proba(MBCTCalibrator(SCORE).fit(X, y), X)
    assert error(truth, p) < 0.05 * error(truth, X["p"])


def test_memory_does_not_follow_the_pairs_of_fields():
    X, y, _ = priced(5000)
    rng = np.random.default_rng(0)
    X = X.assign(**{f"f{i}": rng.integers(400, size=len(X)) for i in range(20)})
    tracemalloc.start()
    MBCTCalibrator(SCORE, second_stage=None).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


@pytest.mark.parametrize("name", ["offset", "times", "date objects", "durations"])
def test_the_metrics_see_drift_along_a_time(name):
    rng, n = np.random.default_rng(0), 20_000
    p = expit(rng.normal(-2, 0.5, n))
    drifting = rng.random(n) < p * np.linspace(0.6, 1.4, n)
    when = {"when": SPELLINGS[name](np.arange(n))}
    gap = np.abs((drifting - p).reshape(10, -1).sum(axis=1)).sum() / n
    assert field_ece(drifting, p, groups=when) == pytest.approx(gap)
    # Each time now occurs four times, so that it could also be an id.
    when = {"when": SPELLINGS[name](np.arange(n) // 4)}
    report = calibration_report(drifting, p, groups=when)
    assert report.p_value < 1e-6
    assert report.segments["field"][0] == "when"
    assert multicalibration_error(drifting, p, groups=when, scale="sigma") > 6
    assert calibration_report(rng.random(n) < p, p, groups=when).p_value > 0.05


def test_a_categorical_of_numbers_has_no_order():
    X, y, _ = priced(4000)
    model = MBCTCalibrator(SCORE, split_by=["x"]).fit(X.astype({"x": "category"}), y)
    assert not any(field.binned for field in model.fields_)


def test_idle_columns_add_little_noise():
    X, y, _ = priced(4000)
    idle = np.random.default_rng(1).normal(size=(len(X), 200))
    X = pd.concat([X, pd.DataFrame(idle).add_prefix("idle")], axis=1)
    model = MBCTCalibrator(SCORE, max_depth=1).fit(X, y)
    assert model.feature_importances_[0] > 0.95
    assert len(model.fields_) < 6
