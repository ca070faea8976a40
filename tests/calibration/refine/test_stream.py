"""How RefineCalibrator takes the batches that a real stream brings."""

import datetime as dt
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from skcalib import RefineCalibrator, ScoreColumn, load, save, to_sql

SCORE = ScoreColumn("pctr")


@pytest.fixture
def log(make_stream):
    return make_stream(2000, lambda X: 1 + 1.0 * (X["site"] == "a"))[:2]


def test_it_starts_as_the_identity(log):
    X, y = log
    model = RefineCalibrator(SCORE, group_by=["site"])
    assert_allclose(model.predict_proba(X)[:, 1], X["pctr"])
    assert model.calibrate_one({"pctr": 0.2}) == pytest.approx(0.2)
    assert_allclose(model.transform(X)["proba"], X["pctr"])
    assert_allclose(
        model.set_output(transform="polars").transform(X)["proba"], X["pctr"]
    )
    inner = LogisticRegression().fit(X[["bid", "pctr"]], np.where(y, "yes", "no"))
    model = RefineCalibrator(FrozenEstimator(inner), group_by=["site"])
    assert_allclose(model.predict_proba(X), inner.predict_proba(X[["bid", "pctr"]]))
    assert model.partial_fit(X[:1], ["no"]).classes_.tolist() == ["no", "yes"]


def test_an_unfitted_classifier_is_fitted_once(log):
    X, y = log
    model = RefineCalibrator(LogisticRegression(), group_by="site", hide_columns="site")
    X = X[["pctr", "site"]]
    with pytest.raises(NotFittedError):
        model.predict_proba(X)
    inner = model.partial_fit(X, y).estimator_
    assert model.partial_fit(X[:1], y[:1]).estimator_ is inner


def test_fit_starts_again(log):
    used = RefineCalibrator(SCORE, group_by=["site"]).partial_fit(log[0], 1 - log[1])
    fresh = RefineCalibrator(SCORE, group_by=["site"]).partial_fit(*log)
    assert_array_equal(
        used.fit(*log).predict_proba(log[0]), fresh.predict_proba(log[0])
    )


def test_string_labels_with_a_first_batch_of_one_class(log):
    X, y = log
    labels, first = np.where(y, "click", "skip"), np.flatnonzero(y == 0)[:5]
    named = RefineCalibrator(SCORE, pos_label="click")
    with pytest.raises(NotFittedError):
        named.predict_proba(X)
    with pytest.raises(ValueError, match="classes="):
        named.partial_fit(X.iloc[first], labels[first])
    named.partial_fit(X.iloc[first], labels[first], classes=["skip", "click"])
    plain = RefineCalibrator(SCORE).partial_fit(X.iloc[first], y[first])
    assert_allclose(
        named.partial_fit(X, labels).predict_proba(X)[:, 0],
        plain.partial_fit(X, y).predict_proba(X)[:, 1],
    )


def test_every_container_gives_the_same_model(log, make_frame, replay):
    X, y = log
    params = {"group_by": ["item", "site", "bid"], "time_column": "time"}
    expected = replay(RefineCalibrator(SCORE, **params), X, y, 500)
    frame = make_frame({name: X[name].tolist() for name in X.columns[::-1]})
    model = RefineCalibrator(SCORE, **params)
    assert_allclose(replay(model, frame, y, 500), expected)
    rows = X[:20].assign(item=np.arange(190, 210))
    ones = [model.calibrate_one(row) for row in rows.to_dict("records")]
    assert_allclose(ones, model.predict_proba(rows)[:, 1])


def test_an_array_may_follow_a_frame(log):
    X, y = log
    a, b = (
        RefineCalibrator(ScoreColumn(0), group_by=["site"], time_column="time").fit(
            X, y
        )
        for _ in range(2)
    )
    a.partial_fit(X, y)
    b.partial_fit(X.to_numpy(), y)
    assert_array_equal(a.predict_proba(X), b.predict_proba(X))


BAD_BATCHES = {
    "held strings": lambda X, y: (X.assign(site=1), y),
    "held numbers": lambda X, y: (X.assign(item=X["item"].astype(str)), y),
    "now holds dates": lambda X, y: (X.assign(time=pd.Timestamp("2024")), y),
    "no time": lambda X, y: (X.assign(time=np.nan), y),
    "no score": lambda X, y: (X.assign(pctr=np.nan), y),
    "no column 'site'": lambda X, y: (X.drop(columns="site"), y),
    "y holds 2": lambda X, y: (X, y + 1),
    "inconsistent": lambda X, y: (X, y[1:]),
    "0 samples": lambda X, y: (X[:0], y[:0]),
    "differs from": lambda X, y: (X.assign(item=-1), y, [0, 2]),
    "not negative": lambda X, y: (X, y, None, -1),
}


@pytest.mark.parametrize("message", BAD_BATCHES)
def test_a_rejected_batch_changes_nothing(log, message):
    model = RefineCalibrator(SCORE, group_by=["item", "site"], time_column="time")
    before = pickle.dumps(model.fit(*log))
    with pytest.raises((TypeError, ValueError), match=message):
        model.partial_fit(*BAD_BATCHES[message](*log))
    assert pickle.dumps(model) == before


def test_an_update_replaces_the_state_and_a_copy_learns_alike(log):
    model = RefineCalibrator(SCORE, group_by=["item", "site"]).fit(*log)
    copy, held = pickle.loads(pickle.dumps(model)), (model.state_, model.map_)
    before = pickle.dumps(held)
    assert_array_equal(
        model.partial_fit(*log).predict_proba(log[0]),
        copy.partial_fit(*log).predict_proba(log[0]),
    )
    assert pickle.dumps(held) == before


@pytest.mark.parametrize(
    "params",
    [
        {"half_life": 0},
        {"half_life": "1h"},
        {"half_life": None},
        {"half_life": np.nan},
        {"half_life": dt.timedelta(hours=1)},
        {"half_life": np.timedelta64(1, "M")},
        {"max_levels": 0},
        {"time_column": ["time", "bid"]},
    ],
)
def test_bad_parameters_are_named(log, params):
    model = RefineCalibrator(SCORE, **params)
    with pytest.raises((TypeError, ValueError), match=next(iter(params))):
        model.partial_fit(*log)
    assert not hasattr(model, "state_")


@pytest.mark.parametrize(
    "change", [{"half_life": 9}, {"group_by": ["site"]}, {"time_column": "time"}]
)
def test_parameters_cannot_change_in_a_stream(log, change):
    model = RefineCalibrator(SCORE).fit(*log).set_params(**change)
    with pytest.raises(ValueError, match="call fit"):
        model.partial_fit(*log)


@pytest.mark.parametrize("half_life", ["auto", 5])
def test_times_make_the_order_of_rows_irrelevant(log, half_life):
    X, y = log[0].assign(time=log[0]["time"] // 100), log[1]
    model = RefineCalibrator(
        SCORE, group_by=["site"], half_life=half_life, time_column="time"
    )
    order = np.random.default_rng(0).permutation(len(y))
    expected = model.fit(X, y).predict_proba(X)
    shuffled = model.fit(X.iloc[order], y[order])
    assert_allclose(shuffled.predict_proba(X.drop(columns="time")), expected)


@pytest.mark.parametrize(
    "half_life", [dt.timedelta(hours=5), pd.Timedelta("5h"), np.timedelta64(5, "h")]
)
def test_dates_equal_numbers(log, make_frame, half_life):
    X, y = log
    start = dt.datetime(2024, 3, 30, tzinfo=dt.UTC)
    dates = [start + dt.timedelta(minutes=minute) for minute in X["time"]]
    frame = make_frame({"pctr": X["pctr"].tolist(), "time": dates})
    dated = RefineCalibrator(SCORE, half_life=half_life, time_column="time")
    plain = RefineCalibrator(SCORE, half_life=300, time_column="time")
    assert_allclose(
        dated.fit(frame, y).predict_proba(X), plain.fit(X, y).predict_proba(X)
    )
    with pytest.raises(TypeError, match="timedelta"):
        plain.fit(frame, y)


@pytest.mark.parametrize("half_life", ["auto", 1000])
def test_late_rows_count_as_old(make_stream, half_life):
    X, y, truth = make_stream(30_000, lambda X: 2.0 * (X["time"] > 20_000) - 1)
    late = X["time"].between(2000, 8000).to_numpy()
    model = RefineCalibrator(SCORE, half_life=half_life, time_column="time")
    model.fit(X[~late], y[~late]).partial_fit(X[late], y[late])
    p = model.predict_proba(X[-5000:])[:, 1]
    assert p.mean() == pytest.approx(truth[-5000:].mean(), rel=0.1)


@pytest.mark.parametrize("half_life", ["auto", 1000])
@pytest.mark.parametrize("stray", [-1e12, 1e12])
def test_a_wrong_timestamp_does_not_stop_the_learning(
    make_stream, replay, half_life, stray
):
    X, y, truth = make_stream(20_000, lambda X: 2.0 * (X["time"] > 10_000) - 1)
    X.loc[[7, 5007], "time"] = stray
    model = RefineCalibrator(SCORE, half_life=half_life, time_column="time")
    p = replay(model, X, y, 1000)
    assert p[-3000:].mean() == pytest.approx(truth[-3000:].mean(), rel=0.1)


def test_a_long_silence_returns_to_the_identity(log):
    X, y = log
    model = RefineCalibrator(
        SCORE, group_by=["site"], half_life=500, time_column="time"
    )
    model.fit(X, y).partial_fit(X[:1].assign(time=1e6), [0], sample_weight=1e-4)
    assert_allclose(model.predict_proba(X)[:, 1], X["pctr"], rtol=1e-3)
    assert len(model.fields_[0].values) == 1


@pytest.mark.parametrize("half_life", ["auto", 1000])
@pytest.mark.parametrize(
    "wrong",
    [slice(0, 99), slice(5000, 5099), slice(5000, 6999), slice(None, None, 20)],
    ids=["in the first batch", "a tenth", "two batches", "all along"],
)
def test_many_wrong_timestamps_do_not_stop_the_learning(
    make_stream, replay, half_life, wrong
):
    X, y, truth = make_stream(20_000, lambda X: 2.0 * (X["time"] > 10_000) - 1)
    X.loc[wrong, "time"] += 1e12
    model = RefineCalibrator(SCORE, half_life=half_life, time_column="time")
    p = replay(model, X, y, 1000)
    assert p[-3000:].mean() == pytest.approx(truth[-3000:].mean(), rel=0.1)


def test_filling_in_an_old_gap_does_not_set_the_clock_back(make_stream):
    X, y, truth = make_stream(30_000, lambda X: 2.0 * (X["time"] > 20_000) - 1)
    kept = ~X["time"].between(2000, 8000).to_numpy()
    model = RefineCalibrator(SCORE, half_life=1000, time_column="time")
    model.fit(X[kept], y[kept]).partial_fit(X[2000:3000], y[2000:3000])
    p = model.predict_proba(X[-5000:])[:, 1]
    assert p.mean() == pytest.approx(truth[-5000:].mean(), rel=0.1)


def test_stand_ins_and_deciles_are_served_alike_everywhere(log, tmp_path):
    duckdb = pytest.importorskip("duckdb")
    X, y = log[0].assign(bid=(1000 * log[0]["bid"]).round()), log[1]
    for start, value in enumerate([0, 1, 1e-9]):
        X.loc[start::20, "pctr"] = value
    model = RefineCalibrator(SCORE, group_by=["bid", "site"]).fit(X, y)
    assert (len(model.state_.stand_ins), len(model.fields_)) == (3, 3)
    expected = model.predict_proba(X)[:, 1]
    served = duckdb.sql(to_sql(model, "X")).df().sort_values("time")
    assert_allclose(served["proba"], expected)
    ones = [model.calibrate_one(row) for row in X[:40].to_dict("records")]
    assert_allclose(ones, expected[:40])
    save(model, tmp_path / "model.json")
    resumed = load(tmp_path / "model.json").partial_fit(X, y)
    assert_array_equal(
        resumed.predict_proba(X), model.partial_fit(X, y).predict_proba(X)
    )
