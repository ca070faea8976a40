"""Logs in which the ranker knew more than the features."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skcalib import ScoreColumn
from skcalib.datasets import make_position_log
from skcalib.debias._position.impressions import Impressions
from skcalib.debias._position.items import compare_within_items


def simulate(n_samples=30_000, **options):
    defaults = {"n_positions": 4, "ctr": 0.3, "hidden_quality": 1.5}
    return make_position_log(
        n_samples, as_frame=True, random_state=0, **defaults | options
    )


def warns():
    return pytest.warns(UserWarning, match="X misses something that the ranker knew")


def assert_recovers(model, log):
    assert_allclose(model.position_effect_, log.true_position_effect, rtol=0.2)
    relevance = model.predict_relevance(log.data)
    assert relevance.mean() == pytest.approx(log.true_relevance.mean(), rel=0.1)


@pytest.mark.parametrize("method", ["pal", "tower"])
def test_items_correct_the_curve_though_no_two_rows_are_equal(fit, method):
    log = simulate(n_queries=1500)
    log.data["x4"] = np.random.default_rng(0).normal(size=len(log.data))
    fooled = fit(log.data, log.target, method=method).position_effect_
    assert fooled[-1] < 0.7 * log.true_position_effect[-1]
    item = pd.Series(log.item.astype(str)).mask(log.session % 10 == 0)
    with warns():
        X = log.data.assign(item=item)
        model = fit(X, log.target, item_column="item", method=method)
    assert_recovers(model, log)


def test_equal_rows_count_as_one_item_by_default(fit):
    log = simulate(n_queries=1500)
    with warns():
        assert_recovers(fit(log.data, log.target), log)


def test_a_rankers_score_on_any_scale_corrects_lists_that_never_change(fit):
    log = simulate(n_queries=2000, ranker_noise=0)
    score = np.where(log.session % 100 == 0, np.nan, log.ranker_score)
    with warns():
        model, rescaled = (
            fit(log.data.assign(s=s), log.target, ranker_score_column="s")
            for s in (score, 1000 * np.exp(score))
        )
    assert_recovers(model, log)
    assert_allclose(model.position_effect_, rescaled.position_effect_)


@pytest.mark.parametrize("role", ["item_column", "ranker_score_column"])
def test_a_logged_score_gets_the_corrected_curve_too(fit, role):
    log = simulate(n_queries=1500)
    extra = log.item if role == "item_column" else log.ranker_score
    log.data["p"] = log.expected_relevance
    with warns():
        X = log.data.assign(extra=extra)
        model = fit(X, log.target, estimator=ScoreColumn("p"), **{role: "extra"})
    assert_allclose(model.position_effect_, log.true_position_effect, rtol=0.2)


def test_complete_features_get_no_warning(fit):
    log = simulate(n_queries=500, hidden_quality=0)
    X = log.data.assign(item=log.item, s=log.ranker_score)
    assert_recovers(
        fit(X, log.target, item_column="item", ranker_score_column="s"), log
    )


def test_items_that_never_move_get_a_warning_and_a_wide_interval(fit):
    log = simulate(8000, n_queries=50, ranker_noise=0)
    with pytest.warns(UserWarning, match="each item keeps to its own positions"):
        model = fit(log.data.assign(item=log.item), log.target, item_column="item")
    low, high = model.position_effect_interval_[-1]
    assert high > 5 * low


def test_an_estimator_that_names_the_item_gets_it(fit):
    log = simulate(8000, n_queries=10)
    encoder = make_column_transformer((OneHotEncoder(), ["item"]))
    X, estimator = (
        log.data.assign(item=log.item),
        make_pipeline(encoder, LogisticRegression()),
    )
    model = fit(X, log.target, estimator=estimator, item_column="item")
    assert np.abs(model.predict_relevance(X) - log.true_relevance).mean() < 0.05


def test_the_comparison_of_items_is_a_poisson_regression_with_a_dummy_for_each():
    rng, n_rows = np.random.default_rng(0), 40_000
    item = rng.integers(20, size=n_rows)
    slot = rng.binomial(2, (item + 5) / 30)
    click = rng.random(n_rows) < (0.6 - item / 50) * np.array([1, 0.6, 0.5])[slot]
    ones, context = np.ones(n_rows), np.zeros(n_rows, dtype=int)
    log = Impressions(click.astype(int), ones, ones, slot, context, 3, 1, 0, True)
    change, _ = compare_within_items(log, item, np.zeros((1, 4)), None)
    dummies = np.column_stack([np.eye(3)[slot, 1:], np.eye(20)[item]])
    reference = PoissonRegressor(alpha=0, fit_intercept=False, solver="newton-cholesky")
    assert_allclose(change[1:3], reference.fit(dummies, click).coef_[:2], atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"item_column": "id"}, "no column 'id'"),
        ({"item_column": "position"}, "is the position"),
        ({"item_column": "empty"}, "Every value of item_column='empty' is missing"),
        ({"ranker_score_column": "empty"}, "Every value of ranker_score_column"),
    ],
)
def test_bad_columns_are_named(fit, log, options, message):
    with pytest.raises(ValueError, match=message):
        fit(log.data.assign(empty=np.nan), **options)
