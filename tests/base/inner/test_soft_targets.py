"""Soft targets leave target statistics their sight, and early stopping its meaning."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.utils.validation import has_fit_parameter

from skcalib import (
    ESMMClassifier,
    PositionDebiasWrapper,
    PrivilegedDistiller,
    ScoreColumn,
    TemperatureScaler,
)
from skcalib._base.soft_fit import fit_soft
from skcalib._math.label_weights import soft_labels
from skcalib._math.resample import draw_labels

NESTINGS = {
    "alone": lambda model: model,
    "search": lambda model: GridSearchCV(model, {}, cv=2, scoring="neg_log_loss"),
    "calibrator": lambda model: TemperatureScaler(make_pipeline(model), cv=2),
    "voting": lambda model: VotingClassifier([("one", model)], voting="soft"),
    "calibrated": lambda model: CalibratedClassifierCV(model, cv=3),
}


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize("learner", ["encoder", "catboost"])
def test_target_statistics_see_each_row_once(learner, nesting, request):
    rng = np.random.default_rng(0)
    item = rng.integers(100, size=4000)
    X, truth = (
        pd.DataFrame({"item": item.astype(str)}),
        expit(rng.normal(size=100))[item],
    )
    y = (rng.random(4000) < truth).astype(int)
    model = make_pipeline(TargetEncoder(), LogisticRegression())
    if learner == "catboost":
        model = request.getfixturevalue("catboost")(cat_features=("item",))
    model = fit_soft(NESTINGS[nesting](model), X, y, soft_labels((y + truth) / 2))
    # A constant is off by 0.17.
    assert np.abs(model.predict_proba(X)[:, 1] - truth).mean() < 0.08
    assert model.classes_.tolist() == [0, 1]


@pytest.mark.parametrize("nesting", ["alone", "search", "voting"])
def test_the_loss_gets_the_soft_target_and_not_a_draw(nesting, log):
    model = NESTINGS[nesting](make_pipeline(StandardScaler(), LogisticRegression()))
    model = fit_soft(model, log.X, log.y, soft_labels(log.truth))
    assert_allclose(model.predict_proba(log.X)[:, 1], log.truth, atol=3e-3)


def test_catboost_with_class_weights_gets_drawn_labels(catboost, log):
    model = fit_soft(catboost(scale_pos_weight=1), log.X, log.y, soft_labels(log.truth))
    assert np.abs(model.predict_proba(log.X)[:, 1] - log.truth).mean() < 0.05


def test_drawn_labels_keep_the_total_and_the_certain_rows():
    target = np.random.default_rng(0).choice([0, 0.1, 0.7, 1], 5000)
    labels = draw_labels(target)
    assert abs(labels.sum() - target.sum()) <= 1
    means = pd.Series(labels).groupby(target).mean()
    assert_allclose(means, means.index, rtol=0.2)


def stopping_early():
    return HistGradientBoostingClassifier(
        max_iter=60,
        max_depth=2,
        learning_rate=0.3,
        early_stopping=True,
        n_iter_no_change=2,
    )


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("as_array", [False, True])
def test_a_validation_set_loses_the_hidden_columns(piped, as_array, log, routing):
    # It has as many rows as the training set, and must not be cut into folds with it.
    X = (1000 + log.X).to_numpy() if as_array else 1000 + log.X
    inner = (
        make_pipeline(StandardScaler(), stopping_early()) if piped else stopping_early()
    )
    model = TemperatureScaler(inner, hide_columns=[2], cv=2)
    model.fit(X[:1500], log.y[:1500], X_val=X[1500:], y_val=log.y[1500:])
    assert 5 < (model.estimator_[-1] if piped else model.estimator_).n_iter_ < 60


def test_catboost_and_xgboost_take_an_eval_set(catboost, xgboost, log, routing):
    held = log.X[2000:], log.y[2000:]
    boosters = catboost(), xgboost.XGBClassifier(early_stopping_rounds=2, max_depth=2)
    for booster, eval_set in zip(boosters, [held, [held]], strict=True):
        model = TemperatureScaler(make_pipeline(booster), hide_columns=["c"], cv=2)
        model.fit(log.X[:2000], log.y[:2000], eval_set=eval_set)
        assert np.abs(model.predict_proba(log.X)[:, 1] - log.truth).mean() < 0.05


def test_teacher_and_student_each_get_their_own_validation_columns(log):
    y, options = np.array(["no", "yes"])[log.y], {"privileged_columns": ["c"], "cv": 2}
    model = PrivilegedDistiller(stopping_early(), **options)
    model.fit(log.X[:2000], y[:2000], X_val=log.X[2000:], y_val=y[2000:])
    assert np.abs(model.predict_proba(log.X)[:, 1] - log.truth).mean() < 0.05
    with pytest.raises(ValueError, match="lacks columns that the teacher reads"):
        model.fit(log.X, y, X_val=log.X[["a", "b"]], y_val=y)


def test_each_model_of_esmm_stops_on_its_own_target(log):
    rng = np.random.default_rng(1)
    ctr = expit(1 + 1.5 * log.X["c"])
    clicked = rng.random(len(ctr)) < ctr
    y = log.y * clicked.to_numpy()
    model = ESMMClassifier(stopping_early(), cv=2)
    model.fit(log.X, y, clicked=clicked, X_val=log.X[:500], y_val=y[:500])
    assert model.ctr_estimator_.n_iter_ > 5
    assert np.abs(model.predict_ctr(log.X) - ctr).mean() < 0.05
    assert np.abs(model.predict_cvr(log.X) - log.truth).mean() < 0.06


def test_the_position_wrapper_stops_on_relevance(log):
    rng = np.random.default_rng(1)
    X = log.X.assign(position=rng.integers(1, 3, len(log.y)))
    y = log.y * (rng.random(len(X)) < 1 / X["position"].to_numpy() ** 2)
    booster = LGBMClassifier(num_leaves=4, early_stopping_round=5, verbose=-1, n_jobs=1)
    held = {"eval_X": X[:300], "eval_y": y[:300]}
    if not has_fit_parameter(booster, "eval_X"):
        held = {"eval_set": [(X[:300], y[:300])]}
    model = PositionDebiasWrapper(booster, cv=2).fit(X, y, **held)
    assert np.abs(model.predict_relevance(X) - log.truth).mean() < 0.07


@pytest.mark.parametrize("alpha", [0.5, 0.9])
def test_catboost_counts_the_logged_clicks_of_a_distilled_label(alpha, catboost):
    rng = np.random.default_rng(0)
    item = rng.integers(600, size=8000)
    truth = expit(rng.normal(-3, 1.5, 600))[item]
    X = pd.DataFrame({"item": item.astype(str)})
    X["teacher"], y = truth.mean(), (rng.random(8000) < truth).astype(int)
    X["teacher"] *= rng.uniform(0.9, 1.1, 8000)
    # The teacher knows nothing, so the order of the items must come from the clicks.
    model = PrivilegedDistiller(
        catboost(cat_features=("item",)),
        teacher=ScoreColumn("teacher"),
        privileged_columns=["teacher"],
        alpha=alpha,
    )
    p = model.fit(X, y).predict_proba(X)[:, 1]
    assert np.corrcoef(p, truth)[0, 1] > 0.75
    assert p.mean() == pytest.approx(y.mean(), rel=0.15)
