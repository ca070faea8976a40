"""The wrapper against the truth of simulated logs."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, TargetEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from skcalib import ScoreColumn
from skcalib.datasets import make_position_log

METHODS = ["pal", "tower", "interaction"]


def simulate(n_samples=40_000, **options):
    options = {"n_positions": 4, "ctr": 0.25, "random_state": 0} | options
    return make_position_log(n_samples, as_frame=True, **options)


def error(predicted, truth):
    return np.abs(predicted - truth).mean()


def fixed_ranking(shuffled_share):
    """Five items, the best always on top, but for a share of shuffled lists."""
    rng = np.random.default_rng(0)
    item = np.tile(np.arange(5), (12_000, 1))
    shuffled = rng.uniform(size=len(item)) < shuffled_share
    item[shuffled] = rng.permuted(item[shuffled], axis=1)
    X = pd.DataFrame({"item": item.ravel(), "position": np.arange(item.size) % 5})
    effect = np.array([1, 0.7, 0.5, 0.4, 0.3])
    ctr = effect[X["position"]] * (0.5 - 0.1 * X["item"])
    return X, rng.uniform(size=len(X)) < ctr, effect, ctr


@pytest.mark.parametrize("method", METHODS)
def test_order_bias_is_taken_out_of_the_effect(fit, method):
    log = simulate()
    raw = np.bincount(log.data["position"] - 1, log.target)
    assert raw[-1] / raw[0] < 0.6 * log.true_position_effect[-1]
    model = fit(log.data, log.target, method=method)
    assert_allclose(model.position_effect_, log.true_position_effect, rtol=0.12)
    assert error(model.predict_relevance(log.data), log.true_relevance) < 0.025
    assert error(model.predict_proba(log.data)[:, 1], log.true_proba) < 0.015


def test_no_effect_is_found_where_only_the_ranking_differs(fit):
    log = simulate(position_bias=0)
    assert_allclose(fit(log.data, log.target).position_effect_, 1, rtol=0.06)


def test_the_tower_is_a_logistic_regression_with_a_dummy_for_each_slot(fit):
    X = simulate().data
    truth = expit(X["x0"] - 0.5 * X["x1"] - 0.6 * X["position"])
    y = np.random.default_rng(0).uniform(size=len(X)) < truth
    dummies = pd.get_dummies(X, columns=["position"])
    expected = LogisticRegression().fit(dummies, y).predict_proba(dummies)
    assert error(fit(X, y, method="tower").predict_proba(X), expected) < 0.003


def test_lightgbm_halves_the_error_of_ignoring_position(fit):
    log = simulate(nonlinear=True, n_positions=10)
    trees = LGBMClassifier(n_estimators=80, num_leaves=8, n_jobs=1, verbose=-1)
    relevance = fit(log.data, log.target, estimator=trees).predict_relevance(log.data)
    X = log.data.drop(columns="position")
    ignoring = trees.fit(X, log.target).predict_proba(X)[:, 1]
    truth = log.true_relevance
    assert error(relevance, truth) < error(ignoring, truth) / 2


@pytest.mark.parametrize(
    "estimator",
    [
        LinearDiscriminantAnalysis(),
        LinearSVC(),
        LogisticRegression(class_weight="balanced"),
        RandomForestClassifier(10, random_state=0),
    ],
    ids=["no weights", "margins", "balanced", "pure leaves"],
)
def test_any_classifier_gives_the_right_click_rate(fit, log, estimator):
    new = make_position_log(6000, n_positions=4, as_frame=True, random_state=1).data
    proba = fit(estimator=estimator).predict_proba(new)[:, 1]
    assert proba.mean() == pytest.approx(log.target.mean(), rel=0.1)


def test_interaction_lets_the_effect_differ_by_item(fit):
    log = simulate(item_interaction=0.8)
    crossed = make_pipeline(PolynomialFeatures(), LogisticRegression(max_iter=500))
    pal, interaction = (
        fit(log.data, log.target, estimator=crossed, method=m).predict_slots(log.data)
        for m in ("pal", "interaction")
    )
    truth = log.true_slot_proba
    assert error(interaction, truth) < 0.8 * error(pal, truth)


def test_interaction_does_not_take_a_good_rankers_slot_for_relevance(fit):
    log = simulate(20_000, n_positions=10, ranker_noise=0.3, nonlinear=True)
    trees = LGBMClassifier(n_estimators=60, num_leaves=12, n_jobs=1, verbose=-1)
    model = fit(log.data, log.target, estimator=trees, method="interaction")
    on_top = trees.fit(log.data, log.target).predict_proba(log.data.assign(position=1))
    ours, plain = model.predict_relevance(log.data), on_top[:, 1]
    assert error(ours, log.true_relevance) < 0.7 * error(plain, log.true_relevance)


def test_interaction_fits_a_log_of_counts_as_well_as_its_rows(fit):
    log = simulate(60_000, n_queries=150, item_interaction=0.8)
    rows = log.data.assign(y=log.target)
    cells = rows.value_counts().reset_index()
    trees = LGBMClassifier(n_estimators=40, num_leaves=12, n_jobs=1, verbose=-1)
    model = fit(log.data, log.target, estimator=trees, method="interaction")
    of_rows = error(model.predict_slots(log.data), log.true_slot_proba)
    model.fit(cells[log.feature_names], cells["y"], cells["count"])
    assert error(model.predict_slots(log.data), log.true_slot_proba) < 1.25 * of_rows


def test_each_context_gets_its_own_effect_and_an_unseen_one_lies_between(fit):
    log = simulate(device_interaction=0.8)
    X = log.data.assign(device=log.data["device"].map({0: "desk", 1: "phone"}))
    model = fit(X, log.target, context_by=["device"], hide_columns=["device"])
    assert model.contexts_.tolist() == [["desk"], ["phone"]]
    truth = np.arange(1, 5) ** (-0.7 * np.exp([[0], [0.8]]))
    assert_allclose(model.context_effect_, truth, rtol=0.2)
    slots = model.predict_slots(X.head(1).assign(device="watch"))[0]
    assert truth[1, -1] < slots[-1] / slots[0] < truth[0, -1]


def test_dropout_weakens_the_effect_and_keeps_each_slot_calibrated(fit, log):
    models = [fit(method="tower", position_dropout=rate) for rate in (0, 0.5, 1)]
    none, half, full = (model.position_effect_[-1] for model in models)
    assert none < half < full
    slot, proba = log.data["position"] - 1, models[1].predict_proba(log.data)[:, 1]
    assert_allclose(np.bincount(slot, proba), np.bincount(slot, log.target), rtol=0.1)


def test_a_logged_score_is_rescaled_and_not_refitted(fit):
    log = simulate()
    X = log.data.assign(pctr=expit(0.5 * logit(log.true_relevance) - 2))
    model = fit(X, log.target, estimator=ScoreColumn("pctr"))
    assert_allclose(model.position_effect_, log.true_position_effect, rtol=0.08)
    assert error(model.predict_relevance(X), log.true_relevance) < 0.01


@pytest.mark.parametrize("encoder", [OneHotEncoder(), TargetEncoder()])
def test_a_little_shuffled_traffic_identifies_the_effect(fit, encoder):
    X, y, effect, _ = fixed_ranking(0.1)
    model = fit(X, y, estimator=make_pipeline(encoder, LogisticRegression()))
    assert_allclose(model.position_effect_, effect, rtol=0.15)


def test_items_that_never_move_get_a_warning_and_right_click_rates(fit):
    X, y, _, ctr = fixed_ranking(0)
    with pytest.warns(UserWarning, match="cannot be identified.*column 'item'"):
        model = fit(
            X, y, estimator=make_pipeline(OneHotEncoder(), LogisticRegression())
        )
    assert model.overlap_ == 0
    assert error(model.predict_proba(X)[:, 1], ctr) < 0.01


def test_a_position_that_the_features_fix_gets_a_warning(fit, log):
    position = pd.qcut(-log.true_relevance, 4, labels=False)
    with pytest.warns(UserWarning, match="features all but fix the position"):
        fit(log.data.assign(position=position))


def test_little_overlap_in_a_small_log_gets_a_warning(fit):
    log = simulate(3000, n_positions=10, ranker_noise=0)
    with pytest.warns(UserWarning, match="items move too little for .* clicks"):
        fit(log.data, log.target)


def test_an_overfitted_classifier_leaves_no_order_bias_in_small_logs(fit):
    tree = DecisionTreeClassifier(min_samples_leaf=20, random_state=0)
    logs = [simulate(7000, random_state=seed) for seed in range(6)]
    found = [fit(log.data, log.target, estimator=tree).position_effect_ for log in logs]
    assert_allclose(np.mean(found, axis=0), logs[0].true_position_effect, rtol=0.12)


def test_overlap_grows_with_the_noise_of_the_ranker(fit):
    logs = [simulate(16_000, ranker_noise=noise) for noise in (0, 1, 100)]
    low, middle, high = (fit(log.data, log.target).overlap_ for log in logs)
    assert low < middle < 0.9 < high


def test_an_aggregated_log_gives_the_effects_of_its_rows(fit):
    X, y, _, _ = fixed_ranking(0.3)
    cells = X.assign(click=y).value_counts().reset_index()
    estimator = make_pipeline(OneHotEncoder(), LogisticRegression())
    counted = fit(cells[list(X)], cells["click"], cells["count"], estimator)
    expected = fit(X, y, estimator=estimator)
    assert_allclose(counted.predict_slots(X), expected.predict_slots(X), rtol=0.04)


def test_a_sample_of_a_log_under_a_perfect_ranker_gives_its_curve(fit, monkeypatch):
    monkeypatch.setattr("skcalib.debias._position.relevance.CURVE_ROWS", 40_000)
    log = simulate(120_000, ranker_noise=0, nonlinear=True)
    trees = LGBMClassifier(n_estimators=60, num_leaves=12, n_jobs=1, verbose=-1)
    model = fit(log.data, log.target, estimator=trees)
    assert_allclose(model.position_effect_, log.true_position_effect, rtol=0.15)
    level = model.predict_relevance(log.data).mean()
    assert level == pytest.approx(log.true_relevance.mean(), rel=0.06)


def test_intervals_match_the_spread_of_the_estimates(fit):
    errors, margins = [], []
    for seed in range(30):
        log = simulate(2000, n_positions=2, random_state=seed)
        X = log.data.assign(p=log.true_relevance)
        model = fit(X, log.target, estimator=ScoreColumn("p"))
        errors.append(np.log(model.position_effect_ / log.true_position_effect)[1])
        margins.append(
            np.log(model.position_effect_interval_[1, 1] / model.position_effect_[1])
        )
    assert np.mean(margins) == pytest.approx(1.96 * np.std(errors), rel=0.3)
    assert np.mean(np.abs(errors) < margins) > 0.85
    assert model.position_effect_interval_[0].tolist() == [1, 1]


def test_text_that_only_the_estimator_can_read_is_held_fixed(fit):
    log = simulate(16_000)
    word = pd.qcut(log.true_relevance, 30, labels=False)
    title = [f"grade{w} number{i}" for i, w in enumerate(word)]
    X = pd.DataFrame({"title": title, "position": log.data["position"]})
    words = make_column_transformer((CountVectorizer(min_df=2), "title"))
    model = fit(X, log.target, estimator=make_pipeline(words, LogisticRegression()))
    assert_allclose(model.position_effect_, log.true_position_effect, rtol=0.2)
    assert model.overlap_ < 0.6
