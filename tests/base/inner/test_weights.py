"""Weights reach the final classifier, or the fit is refused."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer, log_loss
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

from skcalib import IPSWeighter, ScoreColumn, TemperatureScaler
from skcalib._base.inner.fitting import fit_clone


def scaled(classifier=None):
    classifier = LogisticRegression() if classifier is None else classifier
    return Pipeline([("scale", StandardScaler()), ("model", classifier)])


def search(estimator, grid=None, **options):
    options = {"scoring": "neg_log_loss", "cv": 2, "error_score": "raise"} | options
    return GridSearchCV(estimator, grid or {}, **options)


def assert_weighted(estimator, log):
    weight = np.where(log.y, 4.0, 1.0)
    model = pickle.loads(pickle.dumps(fit_clone(estimator, log.X, log.y, weight)))
    mean = np.average(model.predict_proba(log.X)[:, 1], weights=weight)
    # An unweighted fit gives 0.30, where this is 0.55.
    assert mean == pytest.approx(np.average(log.y, weights=weight), abs=0.06)
    return model


NESTINGS = {
    "pipelines": make_pipeline(make_pipeline(StandardScaler()), scaled()),
    "adaboost": search(scaled(AdaBoostClassifier(n_estimators=5))),
    "two scorers": search(scaled(), scoring=["roc_auc", "accuracy"], refit="roc_auc"),
    "swapped": search(scaled("passthrough"), {"model": [LogisticRegression()]}),
    "own score": search(scaled(), scoring=None),
    "search in pipeline": scaled(search(LogisticRegression())),
    "halving": HalvingGridSearchCV(scaled(), {"scale__with_std": [True, False]}, cv=2),
    "voting": VotingClassifier([("one", scaled())], voting="soft"),
    "stacking": StackingClassifier([("one", scaled())], cv=2),
    "bagging": BaggingClassifier(scaled(), n_estimators=3, random_state=0),
    "calibrated": CalibratedClassifierCV(scaled(), cv=2),
    "one against the rest": OneVsRestClassifier(scaled()),
}


@pytest.mark.parametrize("name", NESTINGS)
def test_weights_pass_through(name, log, routing):
    assert_weighted(NESTINGS[name], log)


def test_weights_pass_a_target_encoder_in_a_search(log, routing):
    encoded = make_pipeline(TargetEncoder(), LogisticRegression())
    assert_weighted(search(encoded), type(log)(X=log.X.round(), y=log.y))


def test_weights_reach_catboost_in_an_ensemble_and_its_own_score(
    catboost, log, routing
):
    vote = VotingClassifier([("cat", scaled(catboost()))], voting="soft")
    assert isinstance(assert_weighted(vote, log).estimators_[0], Pipeline)
    assert assert_weighted(search(catboost(), scoring=None), log).best_score_ < 0.77


def test_a_search_equals_scikit_learns_own(log):
    weight = np.where(log.y, 4.0, 1.0)
    plain = search(LogisticRegression(), {"fit_intercept": [False, True]})
    ours = fit_clone(plain, log.X, log.y, weight)
    plain.fit(log.X, log.y, sample_weight=weight)
    assert_allclose(*(s.cv_results_["mean_test_score"] for s in (ours, plain)))
    assert type(ours.estimator) is type(ours.best_estimator_) is LogisticRegression


def test_requests_are_honoured(log):
    X, y, weight = log.X, log.y, np.where(log.y, 4.0, 1.0)
    with config_context(enable_metadata_routing=True):
        declined = DummyClassifier().set_fit_request(sample_weight=False)
        model = TemperatureScaler(scaled(declined), cv=2).fit(X, y, weight)
        assert model.estimator_[-1].class_prior_[1] == pytest.approx(y.mean())

        renamed = DummyClassifier().set_fit_request(sample_weight="mine")
        model = TemperatureScaler(scaled(renamed), cv=2)
        model.fit(X, y, weight, mine=1 / np.bincount(y)[y])
        assert model.estimator_[-1].class_prior_[1] == pytest.approx(0.5)

        scorer = get_scorer("neg_log_loss").set_score_request(sample_weight=False)
        model = fit_clone(search(DummyClassifier(), scoring=scorer), X, y, weight)
    expected = log_loss(y, np.full(len(y), np.average(y, weights=weight)))
    assert model.best_score_ == pytest.approx(-expected, abs=1e-3)


def test_a_nested_classifier_without_weights_is_named(log):
    with pytest.raises(TypeError, match=r"KNeighborsClassifier.*takes none"):
        fit_clone(search(scaled(KNeighborsClassifier())), log.X, log.y, log.truth)


@pytest.mark.parametrize("name", ["RandomUnderSampler", "RandomOverSampler", "SMOTE"])
def test_weights_follow_their_rows_through_a_sampler(name, log, routing):
    imblearn = pytest.importorskip("imblearn")
    module = imblearn.under_sampling if "Under" in name else imblearn.over_sampling
    steps = getattr(module, name)(random_state=0), StandardScaler(), DummyClassifier()
    weight = np.where(log.X["c"] > 0, 9.0, 1.0)
    model = fit_clone(imblearn.pipeline.make_pipeline(*steps), log.X, log.y, weight)
    assert model[1].mean_[2] == pytest.approx(0.8 * np.sqrt(2 / np.pi), abs=0.07)


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize(
    "later", [TemperatureScaler(ScoreColumn("proba")), LogisticRegression()]
)
def test_a_step_that_would_undo_the_weighter_is_refused(later, cached, log, tmp_path):
    X, memory = log.X.assign(chance=0.5), str(tmp_path) if cached else None
    weighter = IPSWeighter(LogisticRegression(), propensity=ScoreColumn("chance"))
    with pytest.raises(ValueError, match="comes after IPSWeighter"):
        make_pipeline(weighter, later, memory=memory).fit(X, log.y)
    with pytest.raises(ValueError, match="comes after IPSWeighter"):
        fit_clone(make_pipeline(weighter, later), X, log.y, log.truth)


def test_a_frozen_step_may_follow_the_weighter(log):
    X = log.X.assign(chance=0.5)
    weighter = IPSWeighter(LogisticRegression(), propensity=ScoreColumn("chance"))
    later = TemperatureScaler(ScoreColumn("proba"))
    later.fit(weighter.fit_transform(X, log.y), log.y)
    chain = make_pipeline(weighter, FrozenEstimator(later)).fit(X, log.y)
    assert np.abs(chain.predict_proba(X)[:, 1] - log.truth).mean() < 0.02


def test_a_search_around_a_wrapper_of_adaboost(log, routing):
    model = TemperatureScaler(AdaBoostClassifier(n_estimators=3), cv=2)
    weight = np.where(log.y, 4.0, 1.0)
    p = search(model, scoring=None).fit(log.X, log.y, sample_weight=weight)
    mean = np.average(p.predict_proba(log.X)[:, 1], weights=weight)
    assert mean == pytest.approx(np.average(log.y, weights=weight), abs=0.06)
