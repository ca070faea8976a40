"""A fit with a ``time_column`` is a forecast."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit, logit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from skcalib import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    MBCTRegressor,
    ScoreColumn,
    load,
    save,
)

N_DAYS = 28
MODELS = {
    "mbct": MBCTCalibrator(ScoreColumn("p"), split_by=["site"], time_column="day"),
    "isotonic": IsotonicGroupCalibrator(
        ScoreColumn("p"), group_by=["site"], time_column="day"
    ),
}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
SITES = pd.DataFrame({"p": 0.2, "site": list("abcdef")})
EFFECTS = np.array([-0.6, -0.4, -0.2, 0.2, 0.4, 0.6])


def make_log(error, n_rows=40_000, seed=0):
    """Return a log whose score is off by ``error(day, site)`` on the logit."""
    rng = np.random.default_rng(seed)
    day, site = rng.uniform(0, N_DAYS, n_rows), rng.integers(0, 6, n_rows)
    z = rng.normal(-1.4, 0.6, n_rows)
    X = pd.DataFrame(
        {"p": expit(z), "site": SITES["site"].to_numpy()[site], "day": day}
    )
    return X, (rng.random(n_rows) < expit(z + error(day, site))).astype(int)


def flipped(day, site):
    return np.where(day < N_DAYS / 2, -1, 1) * EFFECTS[site]


def corrections(model):
    return logit(model.predict_proba(SITES)[:, 1]) - logit(0.2)


def with_and_without_time(model, X, y):
    untimed = clone(model).set_params(time_column=None)
    return corrections(clone(model).fit(X, y)), corrections(untimed.fit(X, y))


def rms(errors):
    return np.sqrt(np.mean(errors**2))


@each_model
@pytest.mark.parametrize(
    ("error", "future"),
    [
        (flipped, EFFECTS),
        (lambda day, site: 0.7 * (day > 18), 0.7),
        (lambda day, site: day / N_DAYS * (site == 0), np.eye(6)[0]),
    ],
    ids=["effects that cancel", "a step in the level", "a trend in one site"],
)
def test_lasting_drift_is_followed(model, error, future):
    timed, untimed = with_and_without_time(model, *make_log(error))
    assert rms(timed - future) < 0.5 * rms(untimed - future)


@each_model
@pytest.mark.parametrize("day_of_shock", [9, N_DAYS - 1])
@pytest.mark.parametrize("sites", [[0], range(6)], ids=["one site", "all"])
def test_one_days_shock_is_no_effect(model, day_of_shock, sites):
    def shock(day, site):
        return 4.0 * (day.astype(int) == day_of_shock) * np.isin(site, sites)

    timed, untimed = with_and_without_time(model, *make_log(shock, 100_000))
    assert timed[0] < 0.05
    assert untimed[0] > 0.1


@each_model
def test_a_site_seen_on_one_bad_day_is_not_blamed_for_it(model):
    X, y = make_log(lambda day, site: 1.5 * (day.astype(int) == 9), 100_000)
    kept = (X["site"] != "a") | (X["day"].astype(int) == 9)
    timed, untimed = with_and_without_time(model, X[kept], y[kept])
    assert abs(timed[0]) < 0.4
    assert untimed[0] > 1


@each_model
def test_a_recent_shock_is_not_followed_while_drift_is(model):
    def error(day, site):
        return day / N_DAYS * (site == 0) + 3.0 * (site == 1) * (day.astype(int) == 26)

    timed, untimed = with_and_without_time(model, *make_log(error, 100_000))
    assert timed[0] > untimed[0] + 0.2
    assert abs(timed[1]) < 0.15


@each_model
def test_shocks_that_recur_are_part_of_the_level(model):
    log = make_log(lambda day, site: 2.0 * np.isin(day.astype(int), [3, 12, 20]))
    timed, untimed = with_and_without_time(model, *log)
    assert untimed.mean() > 0.2
    assert timed.mean() == pytest.approx(untimed.mean(), abs=0.05)


@each_model
def test_a_shock_on_the_last_day_does_not_hide_behind_its_weekday(model):
    X, y = make_log(lambda day, site: 1.5 * (day > N_DAYS - 1))
    X["site"] = np.array(list("abcdefg"))[X["day"].astype(int) % 7]
    assert np.abs(corrections(clone(model).fit(X, y))).max() < 0.15


@each_model
@pytest.mark.parametrize("size", [0, 1])
def test_without_drift_the_time_changes_little(model, size):
    log = make_log(lambda day, site: size * EFFECTS[site])
    timed, untimed = with_and_without_time(model, *log)
    np.testing.assert_allclose(timed, untimed, atol=0.03)


@each_model
def test_only_the_order_of_the_times_matters(model):
    X, y = make_log(flipped, 6000)
    X["day"] = (X["day"] * 24).round()
    expected = corrections(clone(model).fit(X, y))
    dates = pd.Timestamp("2024-03-20", tz="Europe/Paris") + X["day"] * pd.Timedelta(
        "1h"
    )
    for day in (dates, dates.astype("int64"), X["day"] / 7 - 40, X["day"] ** 3):
        found = corrections(clone(model).fit(X.assign(day=day), y))
        np.testing.assert_allclose(found, expected, atol=1e-9)
    order = np.random.default_rng(0).permutation(len(X))
    shuffled = pl.from_pandas(X.assign(day=dates).iloc[order])
    found = corrections(clone(model).fit(shuffled, y[order]))
    np.testing.assert_allclose(found, expected, atol=1e-6)


@each_model
def test_weights_are_copies_in_any_unit(model):
    X, y = make_log(flipped, 6000)
    weight = np.random.default_rng(0).integers(0, 4, len(X))
    rows = np.repeat(np.arange(len(X)), weight)
    expected = corrections(clone(model).fit(X.iloc[rows], y[rows]))
    for unit in (1, 1e-3):
        found = corrections(clone(model).fit(X, y, unit * weight))
        np.testing.assert_allclose(found, expected, atol=1e-6)


@each_model
def test_drift_is_followed_in_a_sampled_log_with_clusters(model):
    X, y = make_log(flipped, 80_000)
    X["user"] = np.arange(len(X)) // 4
    kept = (y == 1) | (np.arange(len(y)) % 3 == 0)
    model = clone(model).set_params(negative_rate=1 / 3, cluster_column="user")
    assert rms(corrections(model.fit(X[kept], y[kept])) - EFFECTS) < 0.2


@each_model
@pytest.mark.parametrize("n_times", [1, 2, 3, 9])
@pytest.mark.parametrize("n_rows", [12, 3000])
def test_few_times_or_rows_are_enough(model, n_times, n_rows):
    X, y = make_log(lambda day, site: EFFECTS[site], n_rows)
    X["day"] = (X["day"] / N_DAYS) ** 2 * n_times // 1
    timed, untimed = with_and_without_time(model, X, y)
    np.testing.assert_allclose(timed, untimed, atol=0.25 if n_times > 1 else 1e-12)


@each_model
def test_duckdb_and_a_file_give_the_same_model(model, tmp_path):
    pytest.importorskip("duckdb")
    from skcalib.duckdb import fit

    X, y = make_log(flipped, 6000)
    X["day"] = pd.Timestamp("2024-03-20", tz="UTC") + pd.to_timedelta(X["day"], "D")
    X.assign(y=y).to_parquet(tmp_path / "log.parquet", row_group_size=1000)
    save(fit(model, str(tmp_path / "log.parquet"), "y"), tmp_path / "model.json")
    expected = corrections(clone(model).fit(X, y))
    found = corrections(load(tmp_path / "model.json"))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_groups_keep_increasing_curves():
    X, y = make_log(flipped)
    y = np.where(X["site"] == "a", X["p"] < 0.15, y)
    model = clone(MODELS["isotonic"]).fit(X, y)
    grid = SITES[["site"]].merge(
        pd.DataFrame({"p": np.linspace(0.01, 0.9, 50)}), "cross"
    )
    assert (np.diff(model.predict_proba(grid)[:, 1].reshape(6, -1)) > 0).all()


def test_the_time_reaches_neither_the_estimator_nor_the_trees():
    X, y = make_log(lambda day, site: day / N_DAYS, 4000)
    X = X[["p", "day"]]
    model = MBCTCalibrator(LogisticRegression(), time_column="day").fit(X, y)
    assert model.estimator_.feature_names_in_.tolist() == model.split_by_ == ["p"]
    np.testing.assert_array_equal(model.predict_proba(X), model.predict_proba(X[["p"]]))


@each_model
def test_fit_transform_uses_no_later_label(model):
    X, y = make_log(flipped, 3000)
    late = (X["day"] > 20).to_numpy()
    before, after = (
        clone(model).fit_transform(X, labels)["proba"] for labels in (y, y ^ late)
    )
    np.testing.assert_array_equal(before[~late], after[~late])
    assert (before[late] != after[late]).any()


def test_values_follow_drift():
    X, bought = make_log(flipped)
    y = bought * np.random.default_rng(1).exponential(1, len(X))
    model = MBCTRegressor(ScoreColumn("p", kind="value"), time_column="day").fit(X, y)
    truth = expit(logit(0.2) + EFFECTS)
    assert rms(np.log(model.predict(SITES) / truth)) < 0.5 * rms(np.log(0.2 / truth))


def test_many_classes_follow_drift():
    X, y = make_log(flipped)
    y = y * np.random.default_rng(1).integers(1, 3, len(X))

    def with_scores(X):
        return X.assign(p0=1 - X["p"], p1=X["p"] / 2, p2=X["p"] / 2)

    model = clone(MODELS["mbct"]).set_params(estimator=ScoreColumn(["p0", "p1", "p2"]))
    proba = model.fit(with_scores(X), y).predict_proba(with_scores(SITES))
    assert rms(logit(1 - proba[:, 0]) - logit(0.2) - EFFECTS) < 0.5 * rms(EFFECTS)


@each_model
def test_bad_times_are_refused(model):
    X, y = make_log(flipped, 100)
    with pytest.raises(ValueError, match=r"'day'.*no time"):
        clone(model).fit(X.assign(day=X["day"].where(X.index != 3)), y)
    with pytest.raises((TypeError, ValueError), match="'day'"):
        clone(model).fit(X.assign(day="Monday"), y)
    with pytest.raises(ValueError, match="'day'"):
        clone(model).fit(X.drop(columns="day"), y)
    with pytest.raises(ValueError, match="cannot take effect with shrinkage=None"):
        clone(model).set_params(shrinkage=None).fit(X, y)


def test_dates_as_strings_are_refused_with_a_remedy():
    X = pd.DataFrame({"p": [0.2, 0.4], "day": ["2024-01-01", "2024-01-02"]})
    with pytest.raises(TypeError, match=r"'day' holds strings.*to_datetime"):
        MBCTCalibrator(ScoreColumn("p"), time_column="day").fit(X, [0, 1])
