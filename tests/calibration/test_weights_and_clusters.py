"""Calibrators and the audit on logs that were weighted, copied or clustered."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, rel_entr
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold

from skcalib import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    RefineCalibrator,
    ScoreColumn,
    TemperatureScaler,
    calibration_report,
    gc_n,
    mdce,
    multicalibration_error,
)
from skcalib._base.folds import make_folds
from skcalib._data.weights import Weights
from skcalib._math.clusters import clustered_importance, variance_of_clusters

SCORE = ScoreColumn("p")
BATCH = [
    IsotonicGroupCalibrator(SCORE, group_by=["item", "city"]),
    MBCTCalibrator(SCORE, split_by=["item", "city"]),
]
ALL = [*BATCH, TemperatureScaler(SCORE), RefineCalibrator(SCORE, group_by=["item"])]


def name(model):
    return type(model).__name__


def simulate(seed=0, n_users=20_000, item_error=0.5, user_spread=0.0):
    """Users of unlike activity, each of whom lives in one city and sees many items."""
    rng = np.random.default_rng(seed)
    size = rng.zipf(1.9, n_users).clip(max=200) if user_spread else 1
    user = np.repeat(np.arange(n_users), size)
    X = pd.DataFrame(
        {
            "p": expit(rng.normal(-2.7, 0.6, len(user))),
            "item": rng.integers(60, size=len(user)),
            "city": rng.integers(40, size=n_users)[user],
            "user": user,
        }
    )
    truth = (X["p"] * np.exp(rng.uniform(-1, 1, 60) * item_error)[X["item"]]).to_numpy()
    habit = 1 + user_spread * rng.choice([-1, 1], n_users)[user]
    return X, rng.random(len(X)) < truth * habit, truth


def predict(model, X):
    return model.predict_proba(X)[:, 1]


def divergence(truth, p):
    return np.mean(rel_entr(truth, p) + rel_entr(1 - truth, 1 - p))


@pytest.mark.parametrize("model", ALL, ids=name)
@pytest.mark.parametrize("unit", [1e-12, 1e-4, 10, 1e9])
def test_the_unit_of_the_weights_changes_nothing(model, unit):
    X, y, _ = simulate(n_users=6000)
    scaled = clone(model).fit(X, y, np.full(len(y), unit))
    assert_allclose(predict(scaled, X), predict(clone(model).fit(X, y), X), rtol=1e-5)


@pytest.mark.parametrize("model", BATCH, ids=name)
def test_copies_from_a_join_change_nothing(model):
    X, y, _ = simulate(n_users=6000)
    copied = clone(model).fit(pd.concat([X] * 4), np.tile(y, 4))
    assert_allclose(predict(copied, X), predict(clone(model).fit(X, y), X), rtol=1e-5)


@pytest.mark.parametrize("model", ALL, ids=name)
def test_negative_rate_equals_weights_in_fit_and_score(model):
    X, y, truth = simulate(n_users=60_000)
    kept = y | (np.arange(len(y)) % 20 == 0)
    log, weight = (X[kept], y[kept]), np.where(y[kept], 1, 20)
    stated = clone(model).set_params(negative_rate=0.05).fit(*log)
    weighted = clone(model).fit(*log, weight)
    assert_allclose(predict(stated, X), predict(weighted, X), rtol=1e-6)
    assert predict(stated, X).mean() == pytest.approx(truth.mean(), rel=0.08)
    loss = log_loss(log[1], predict(stated, log[0]), sample_weight=weight)
    assert stated.score(*log) == pytest.approx(-loss)


@pytest.mark.parametrize("model", BATCH, ids=name)
@pytest.mark.parametrize("common", [False, True], ids=["non-clicks", "clicks"])
def test_a_few_heavy_rows_do_not_bend_the_curve(model, common):
    errors = []
    for seed in range(4):
        X, y, truth = simulate(seed, 20_000, item_error=0)
        kept = y | (np.arange(len(y)) % 200 == 0)
        if common:
            X, y, truth = X.assign(p=1 - X["p"]), ~y, 1 - truth
        log = X[kept], y[kept], np.where(y[kept] == common, 200, 1)
        fits = clone(model), TemperatureScaler(SCORE, fit_intercept=True)
        errors.append([divergence(truth, predict(m.fit(*log), X)) for m in fits])
    own, platt = np.mean(errors, axis=0)
    assert own < platt + 5e-4


def test_a_classifier_inside_learns_from_weights_that_sum_to_one():
    X, y, _ = simulate(n_users=3000)
    model, X = TemperatureScaler(LogisticRegression()), X[["p"]]
    scaled = clone(model).fit(X, y, np.full(len(y), 1 / len(y)))
    assert_allclose(
        scaled.estimator_.coef_, model.fit(X, y).estimator_.coef_, rtol=1e-6
    )


@pytest.mark.parametrize("rate", [0, 1.5, "0.1"])
def test_a_bad_negative_rate_is_refused(rate):
    X, y, _ = simulate(n_users=200)
    with pytest.raises((TypeError, ValueError), match="negative_rate"):
        TemperatureScaler(SCORE, negative_rate=rate).fit(X, y)
    with pytest.raises((TypeError, ValueError), match="negative_rate"):
        calibration_report(y, X["p"], negative_rate=rate)


def test_metrics_read_weights_as_the_calibrators_do():
    X, y, _ = simulate(n_users=8000)
    weight, groups = np.where(y, 1, 8.0), X[["item"]]
    for metric, options in (multicalibration_error, {"groups": groups}), (mdce, {}):
        small = metric(y, X["p"], sample_weight=weight / weight.sum(), **options)
        assert small == pytest.approx(
            metric(y, X["p"], sample_weight=weight, **options)
        )
    stated = calibration_report(y, X["p"], groups=groups, negative_rate=1 / 8)
    weighted = calibration_report(y, X["p"], groups=groups, sample_weight=weight)
    assert str(stated) == str(weighted)


def test_a_forest_does_not_see_copies_of_the_rows_that_it_predicts():
    X, y, truth = simulate(n_users=1500)
    forest = RandomForestClassifier(10, random_state=0)
    model = TemperatureScaler(forest, fit_intercept=True, cv=2)
    model.fit(pd.concat([X[["p"]]] * 3), np.tile(y, 3))
    assert divergence(truth, predict(model, X[["p"]] * 1.01)) < 0.03


@pytest.mark.parametrize("cv", [3, KFold(3), KFold(3, shuffle=True, random_state=0)])
def test_counts_are_dealt_among_the_folds_of_any_row_splitter(cv):
    X, y, _ = simulate()
    counts = X[["item"]].assign(y=y).value_counts().reset_index()
    label, weight = counts.pop("y").to_numpy(int), counts["count"].to_numpy(float)
    folds = make_folds(cv, counts, label, Weights(weight).read_table(counts, label))
    for _, test in folds.splits:
        held = np.bincount(
            label[folds.rows[test]], (weight[folds.rows] * folds.share)[test]
        )
        assert_allclose(held, np.bincount(y) / 3, rtol=0.15)
        assert counts["item"].iloc[folds.rows[test]].nunique() == 60


def test_the_design_effect_matches_the_variance_of_simulated_sums():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(300), rng.integers(1, 60, 300))
    p, ones = np.full(len(cluster), 0.1), np.ones(len(cluster))
    segment = rng.integers(3, size=len(p))
    habit = 1 + 0.6 * rng.choice([-1, 1], (400, 300))[:, cluster]
    labels = rng.random(habit.shape) < p * habit
    variance = np.mean(
        [variance_of_clusters(y, p, ones, 1, cluster) for y in labels[:20]]
    )
    importance = clustered_importance(p * (1 - p), ones, 1, variance, cluster, segment)
    predicted = (importance * p * (1 - p))[segment == 0].sum()
    assert predicted == pytest.approx(
        labels[:, segment == 0].sum(axis=1).var(), rel=0.2
    )


@pytest.mark.parametrize("model", BATCH, ids=name)
def test_clusters_remove_false_effects_and_keep_true_ones(model):
    X, y, truth = simulate(n_users=10_000, user_spread=0.8)
    named = clone(model).set_params(cluster_column="user").fit(X, y)
    naive, new = clone(model).fit(X, y), X.drop(columns="user")
    error = divergence(truth, predict(named, new))
    assert error < 0.8 * divergence(truth, predict(naive, new))
    assert_allclose(
        predict(clone(model).fit(X, y, groups=X["user"]), new), predict(named, new)
    )
    if isinstance(model, MBCTCalibrator):
        assert error < 0.4 * divergence(truth, X["p"])


def test_clusters_that_are_a_field_keep_their_effects():
    X, y, _ = simulate()
    model = MBCTCalibrator(SCORE, split_by=["item"])
    named = clone(model).set_params(cluster_column="item").fit(X, y)
    assert_allclose(predict(named, X), predict(model.fit(X, y), X))


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_a_classifier_gets_whole_clusters_and_not_their_column(cv):
    X, y, _ = simulate(n_users=1000, user_spread=0.5)
    model = MBCTCalibrator(
        LogisticRegression(), split_by=(), cluster_column="user", cv=cv
    )
    model.fit_transform(X[["p", "user"]], y)
    assert model.estimator_.feature_names_in_.tolist() == ["p"]
    assert model.predict_proba(X[["p"]]).shape == (len(X), 2)
    weights = Weights.check(len(y), clusters=X["user"])
    for train, test in make_folds(cv, X, y.astype(int), weights).splits:
        assert not set(X["user"].iloc[train]) & set(X["user"].iloc[test])


def test_a_search_routes_groups_to_the_calibrator():
    X, y, _ = simulate(n_users=2000, user_spread=0.8)
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(BATCH[1], {}, cv=GroupKFold(2)).fit(
            X, y, groups=X["user"]
        )
    named = clone(BATCH[1]).set_params(cluster_column="user").fit(X, y)
    assert_allclose(predict(search, X), predict(named, X))


def test_the_audit_of_clusters_keeps_its_level_and_its_power():
    def p_value(seed, clusters, item_error=0.0):
        X, y, _ = simulate(seed, 3000, item_error, user_spread=0.8)
        groups, users = X[["city", "item"]], X["user"] if clusters else None
        return calibration_report(
            y, X["p"], groups=groups, clusters=users, pairs=False
        ).p_value

    assert sum(p_value(seed, clusters=False) < 0.05 for seed in range(12)) >= 6
    assert sum(p_value(seed, clusters=True) < 0.05 for seed in range(12)) <= 1
    assert p_value(0, clusters=True, item_error=1.0) < 0.001


def mean_divergence(model, X):
    p, q = X["p"], model.predict_proba(X)[:, 1]
    return np.mean(rel_entr(p, q) + rel_entr(1 - p, 1 - q))


def perfect_log(n_rows, n_items):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "p": expit(rng.normal(-3, 0.8, n_rows)),
            "item": rng.integers(n_items, size=n_rows).astype(str),
            "site": rng.choice(list("abcd"), n_rows),
        }
    )
    return X, (rng.random(n_rows) < X["p"]).to_numpy(), rng


@pytest.mark.parametrize("keeps_rate", [False, True])
def test_sampling_rates_that_differ_by_site_are_no_effect(keeps_rate):
    X, y, rng = perfect_log(30_000, 300)
    rate = np.where(y, 1, X["site"].map({"a": 0.013, "b": 0.04, "c": 0.3, "d": 1}))
    kept = rng.random(len(y)) < rate
    log = X.assign(rate=rate) if keeps_rate else X
    model = MBCTCalibrator(SCORE).fit(log[kept], y[kept], 1 / rate[kept])
    assert model.split_by_ == ["item", "site"]
    assert mean_divergence(model, log) < 1e-3


def test_the_count_of_a_sampled_and_grouped_log_is_no_field():
    X, y, rng = perfect_log(100_000, 10)
    X["p"] = X["p"].round(2).clip(0.01)
    kept = X.assign(y=y)[y | (rng.random(len(y)) < 0.3)]
    log = kept.value_counts().reset_index(name="n")
    clicked = log.pop("y")
    model = MBCTCalibrator(SCORE)
    model.fit(log, clicked, log["n"] / np.where(clicked, 1, 0.3))
    assert mean_divergence(model, X.assign(n=1)) < 1e-3


@pytest.mark.parametrize("unit", [1e-5, 1e4])
def test_half_a_click_follows_the_unit_of_weight(unit):
    X, y, _ = perfect_log(3000, 30)
    weighted = gc_n(y, X["p"], groups=X["item"], sample_weight=np.full(len(y), unit))
    assert weighted == pytest.approx(gc_n(y, X["p"], groups=X["item"]))


@pytest.mark.parametrize("wrapper", [TemperatureScaler, MBCTCalibrator])
@pytest.mark.parametrize("grouped", [False, True])
def test_an_inner_classifier_reads_no_label_from_the_weights(wrapper, grouped):
    X, y, rng = perfect_log(20_000, 1)
    X = np.log(X[["p"]]).round(1)
    if grouped:
        log = X.assign(y=y).value_counts().reset_index(name="n")
    else:
        log = X.assign(y=y, n=np.where(y, 1, 10))[y | (rng.random(len(y)) < 0.1)]
    clicked = log.pop("y")
    model = wrapper(LogisticRegression()).fit(log, clicked, log["n"])
    proba = model.predict_proba(X.assign(n=1))[:, 1]
    assert proba.mean() == pytest.approx(y.mean(), rel=0.1)
    assert_allclose(model.predict_proba(X.assign(n=500))[:, 1], proba)


def test_an_inner_classifier_keeps_a_bid_that_is_also_the_weight():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"bid": rng.uniform(1, 3, 5000)})
    y = rng.random(5000) < expit(X["bid"] - 4)
    model = TemperatureScaler(LogisticRegression()).fit(X, y, X["bid"])
    assert model.estimator_.coef_[0, 0] == pytest.approx(1, abs=0.25)
