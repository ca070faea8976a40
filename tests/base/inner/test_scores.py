"""A score is read for what it is, or refused."""

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit, softmax
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from skcalib import (
    IsotonicGroupCalibrator,
    RefineCalibrator,
    ScoreColumn,
    ScoreFunction,
    TemperatureScaler,
)
from skcalib._base.inner.scores import predict_logits

SMALL = {"n_estimators": 20, "max_depth": 2, "n_jobs": 1}


def log_loss_objective(y, margin):
    p = expit(margin)
    return p - y, p * (1 - p)


def test_xgboost_margins_are_logits_in_any_batch(xgboost, log):
    booster = xgboost.XGBClassifier(objective="binary:logitraw", **SMALL)
    model = make_pipeline(StandardScaler(), booster).fit(log.X, log.y)
    margin = model.predict(log.X, output_margin=True)
    assert_allclose(predict_logits(FrozenEstimator(model), log.X), margin)
    looks_like_a_probability = (margin > 0) & (margin < 1)
    z = predict_logits(model, log.X[looks_like_a_probability], positive=0)
    assert_allclose(z, -margin[looks_like_a_probability])


def test_lightgbm_with_its_own_objective_is_calibrated_and_detached(log):
    booster = lightgbm.LGBMClassifier(objective=log_loss_objective, verbose=-1, **SMALL)
    model = IsotonicGroupCalibrator(booster, cv=2).fit(log.X, log.y)
    proba = model.predict_proba(log.X)
    assert np.abs(proba[:, 1] - log.truth).mean() < 0.06
    X = log.X.assign(score=model.estimator_.predict(log.X, raw_score=True))
    assert_allclose(model.detach().predict_proba(X), proba)


def test_a_regression_objective_is_refused(log):
    booster = lightgbm.LGBMClassifier(objective="regression", verbose=-1, max_depth=1)
    with pytest.raises(ValueError, match="which is no probability"):
        TemperatureScaler(booster, cv=2).fit(log.X, log.y)


@pytest.mark.parametrize("positive", [0, 1])
def test_probabilities_of_exactly_one_keep_the_order_of_their_margins(positive, log):
    model, far = LogisticRegression().fit(log.X, log.y), 500 * log.X
    beyond = np.abs(margin := model.decision_function(far)) > 800
    z = predict_logits(model, far[beyond], positive) * (1 if positive else -1)
    assert (np.diff(z[np.argsort(margin[beyond])]) > 0).all()


def test_a_calibrator_reads_the_margin_behind_clipped_probabilities(log):
    sgd = SGDClassifier(loss="modified_huber", random_state=0).fit(log.X, log.y)
    model = TemperatureScaler(FrozenEstimator(sgd)).fit(log.X, log.y)
    z = logit(model.predict_proba(log.X)[:, 1])
    assert np.corrcoef(z, sgd.decision_function(log.X))[0, 1] > 0.9999


def test_scores_for_pairs_of_classes_are_refused(log):
    with pytest.raises(ValueError, match="pairs of classes"):
        TemperatureScaler(SVC(decision_function_shape="ovo"), cv=2).fit(
            log.X[:90], np.arange(90) % 3
        )


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("names", [("y", "x"), ("y", "z", "x")])
def test_classes_in_another_order(names, frozen, catboost, log):
    y = np.array(names)[
        (log.X["a"] > 0).astype(int) + (log.X["a"] > 1) * len(names[2:])
    ]
    inner = catboost(class_names=names)
    inner = FrozenEstimator(inner.fit(log.X, y)) if frozen else inner
    assert (
        TemperatureScaler(inner, cv=2).fit(log.X, y).predict(log.X) == y
    ).mean() > 0.95


@pytest.mark.parametrize("name", ["init_score", "lgbmclassifier__init_score"])
def test_an_offset_is_refused(name, log):
    model = TemperatureScaler(make_pipeline(lightgbm.LGBMClassifier()))
    with pytest.raises(ValueError, match="init_score is an offset"):
        model.fit(log.X, log.y, **{name: log.X["a"]})


def test_a_frozen_catboost_gets_its_own_columns(catboost, log):
    inner = catboost().fit(log.X[["b", "a"]], log.y)
    model = TemperatureScaler(FrozenEstimator(inner))
    proba = model.fit(log.X.assign(site="s"), log.y).predict_proba(log.X)
    assert np.abs(proba[:, 1] - log.truth).mean() < 0.05
    with pytest.raises(ValueError, match=r"fitted on the columns \['b'\]"):
        model.fit(log.X[["a", "c"]], log.y)


def test_a_fitted_model_that_is_not_frozen_is_reported(log):
    fitted = make_pipeline(StandardScaler(), LogisticRegression()).fit(log.X, log.y)
    with pytest.warns(UserWarning, match="FrozenEstimator") as caught:
        TemperatureScaler(fitted, cv=2).fit(log.X, log.y)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("cls", [IsotonicGroupCalibrator, RefineCalibrator])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_a_native_booster_equals_its_logged_score(library, cls, log):
    module, own = pytest.importorskip(library), log.X[["b", "a"]]
    if library == "lightgbm":
        settings = {"objective": "binary", "verbose": -1, "num_threads": 1}
        booster = module.train(settings, module.Dataset(own, log.y), 5)
        score = booster.predict(own)
    else:
        data = module.DMatrix(own, log.y)
        booster = module.train({"objective": "binary:logistic", "nthread": 1}, data, 5)
        score = booster.predict(data)
    X = log.X.assign(score=score)
    model = clone(cls(ScoreFunction(booster.predict))).fit(log.X, log.y)
    expected = cls(ScoreColumn("score")).fit(X, log.y).predict_proba(X)
    assert model.estimator_.function.__self__ is booster
    assert_allclose(model.predict_proba(log.X), expected)
    assert_allclose(model.detach().predict_proba(X), expected)


def test_a_function_scores_the_wrappers_positive_label(log):
    y = np.array(["skip", "click"])[log.y]
    score = ScoreFunction(lambda X: X["a"] - 0.7 * X["b"], kind="logit")
    with pytest.raises(ValueError, match="pos_label"):
        IsotonicGroupCalibrator(score).fit(log.X, y)
    model = IsotonicGroupCalibrator(score, pos_label="click").fit(log.X, y)
    assert np.abs(model.predict_proba(log.X)[:, 0] - log.truth).mean() < 0.02


def test_a_function_of_many_classes(log):
    y = (log.X + np.random.default_rng(0).gumbel(size=(3000, 3))).to_numpy().argmax(1)
    model = TemperatureScaler(ScoreFunction(lambda X: 3 * X, kind="logit"))
    proba = model.fit(log.X, y).predict_proba(log.X)
    assert_allclose(proba, softmax(log.X, axis=1), atol=0.04)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda X: X["a"], "function's score"),
        (lambda X: np.full(len(X), np.nan), "function's score"),
        (lambda X: [0.5], r"shape \(1, 1\) for 3000 rows"),
        (np.abs, r"shape \(3000, 3\)"),
        ("a", "must be callable"),
    ],
)
def test_a_bad_function_is_refused(function, message, log):
    with pytest.raises((ValueError, TypeError), match=message):
        TemperatureScaler(ScoreFunction(function)).fit(log.X, log.y)
