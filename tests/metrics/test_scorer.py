import pickle
from inspect import signature

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import brier_score_loss
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB

from skcalib import ScoreColumn, metrics
from skcalib.metrics import ecpm_group_auc, field_ece, make_column_scorer, pcoc
from skcalib.metrics._scorer import GREATER_IS_BETTER

BY_GROUP = {"groups": "group"}


@pytest.mark.parametrize(
    ("name", "params"),
    {
        "pcoc": {},
        "normalized_entropy": {},
        "mdce": {},
        "expected_calibration_error": {"n_bins": 5},
        "cal_n": {},
        "gc_n": BY_GROUP,
        "field_ece": BY_GROUP,
        "field_rce": BY_GROUP,
        "multicalibration_error": {"groups": ["group", "bid"]},
        "group_auc": BY_GROUP,
        "ecpm_group_auc": {"groups": "group", "bids": "bid"},
    }.items(),
)
def test_a_search_prefers_the_true_rate(name, params, routing, make_frame):
    rng, n = np.random.default_rng(0), 4000
    true = rng.beta(4, 12, n)
    wrong = {"high": rng.permutation(true) ** 0.3, "low": rng.permutation(true) / 3}
    context = {"group": rng.integers(0, 3, n), "bid": rng.integers(2, 4, n)}
    X = make_frame({**wrong, "true": true, **context})
    scorer = pickle.loads(
        pickle.dumps(make_column_scorer(getattr(metrics, name), **params))
    )
    grid = {"column": ["high", "low", "true"]}
    search = GridSearchCV(ScoreColumn("low"), grid, scoring=scorer, cv=2)
    assert search.fit(X, rng.random(n) < true).best_params_ == {"column": "true"}


@pytest.mark.parametrize("several", [False, True])
def test_weights_reach_the_metric(log, routing, several):
    X, test = np.c_[log.p, log.group], np.arange(300, 600)
    scorer = make_column_scorer(field_ece, groups=1)
    scoring = {"score": scorer, "pcoc": make_column_scorer(pcoc)} if several else scorer
    cv = [(test - 300, test)]
    search = GridSearchCV(ScoreColumn(0), {}, scoring=scoring, cv=cv, refit=False)
    search.fit(X, log.y, sample_weight=log.weight)
    given = {"groups": log.group[test], "sample_weight": log.weight[test]}
    expected = -field_ece(log.y[test], log.p[test], **given)
    assert search.cv_results_["mean_test_score"] == pytest.approx([expected])


def test_string_labels_follow_pos_label(log):
    X, words = log.p[:, None], np.where(log.y, "click", "no_click")
    model = ScoreColumn(0, pos_label="click").fit(X, words)
    expected = -abs(np.log(pcoc(log.y, log.p)))
    assert make_column_scorer(pcoc)(model, X, words) == pytest.approx(expected)
    prior = DummyClassifier().fit(X, words)
    scorer = make_column_scorer(pcoc, pos_label="click")
    assert scorer(prior, X, words) == pytest.approx(0)
    with pytest.raises(ValueError, match="pos_label"):
        make_column_scorer(pcoc)(prior, X, words)


def test_multiclass_ece_is_scored_on_a_fold_that_lacks_a_class():
    X, y = load_iris(return_X_y=True)
    model, ece = GaussianNB().fit(X, y + 1), metrics.expected_calibration_error
    expected = -ece(y[:100], model.predict_proba(X[:100]))
    assert make_column_scorer(ece)(model, X[:100], y[:100] + 1) == expected


def test_a_metric_from_elsewhere_needs_a_direction(log):
    with pytest.raises(ValueError, match="greater_is_better"):
        make_column_scorer(brier_score_loss)
    scorer = make_column_scorer(brier_score_loss, greater_is_better=False)
    found = scorer(ScoreColumn(0), log.p[:, None], log.y)
    assert found == pytest.approx(-np.mean((log.y - log.p) ** 2))


@pytest.mark.parametrize(
    ("metric", "params", "message"),
    [
        ("field_ece", {}, "must be a function"),
        (ecpm_group_auc, BY_GROUP, "'bids'"),
        (pcoc, BY_GROUP, "'groups'"),
        (field_ece, {"groups": [0.5, 1.5]}, "column names"),
    ],
)
def test_a_mistake_shows_before_any_search_runs(metric, params, message):
    with pytest.raises(TypeError, match=message):
        make_column_scorer(metric, **params)


def test_every_metric_has_a_direction_and_a_new_one_is_not_guessed():
    for name in metrics.__all__:
        metric = getattr(metrics, name)
        if signature(metric).return_annotation is float:
            assert metric in GREATER_IS_BETTER

    def lift(y_true, y_prob):
        return 1.0

    lift.__module__ = "skcalib.metrics._ranking"
    with pytest.raises(ValueError, match="greater_is_better"):
        make_column_scorer(lift)


def test_a_regressor_is_scored_by_its_values():
    X, y = np.zeros((4, 1)), [0, 0, 0, 2]
    model = DummyRegressor(strategy="constant", constant=0.25).fit(X, y)
    assert make_column_scorer(pcoc)(model, X, y) == pytest.approx(-np.log(2))
