"""Calibrators around live classifiers, and inside scikit-learn's own tools."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from skcalib import IsotonicGroupCalibrator, ScoreColumn, TemperatureScaler

FEATURES = ["x0", "x1", "x2"]


class Spy(ClassifierMixin, BaseEstimator):
    """Passes the first column at fit and at predict to a callback."""

    def __init__(self, report):
        self.report = report

    def fit(self, X, y):
        self.classes_, self.seen_ = np.unique(y), X[:, 0]
        return self

    def decision_function(self, X):
        self.report(self.seen_, X[:, 0])
        return np.zeros(len(X))


def test_a_memorising_classifier_is_cross_fitted(make, log):
    X, y = log.data[FEATURES], log.target
    model = make(DecisionTreeClassifier(random_state=0)).fit(X[:3000], y[:3000])
    assert model.estimator_.score(X[:3000], y[:3000]) == 1
    assert -model.score(X[3000:], y[3000:]) < log_loss(y, np.full(len(y), y.mean()))


def test_a_decision_function_on_sparse_input(make, log):
    X = sparse.coo_matrix(log.data[[*FEATURES, "category"]].to_numpy())
    model = make(LinearSVC(), [3], hide_columns=[3]).fit(X, log.target)
    assert model.estimator_.n_features_in_ == 3
    out = model.transform(X)
    assert sparse.issparse(out)
    assert out[:, -1].mean() == pytest.approx(log.target.mean(), rel=0.02)


def test_a_frozen_model_survives_clone_and_gets_its_own_columns(make, log):
    inner = LogisticRegression().fit(log.data[FEATURES[::-1]], log.target)
    coef = inner.coef_.copy()
    model = clone(make(FrozenEstimator(inner), ["item"])).fit(log.data, log.target)
    assert_array_equal(model.estimator_.coef_, coef)
    X = log.data.assign(p=inner.predict_proba(log.data[FEATURES[::-1]])[:, 1])
    logged = make(ScoreColumn("p"), ["item"]).fit(X, log.target)
    assert_allclose(model.predict_proba(log.data), logged.predict_proba(X))


def test_weights_reach_a_pipeline_and_the_score(make, routing):
    X, y, weight = np.zeros((40, 1)), [1, 0] * 20, [1, 9] * 20
    model = make(make_pipeline(StandardScaler(), DummyClassifier())).fit(X, y, weight)
    assert_allclose(model.estimator_[-1].class_prior_, [0.9, 0.1])
    assert model.score(X, y, weight) == pytest.approx(-0.3251, abs=1e-3)


def test_weights_are_not_dropped_quietly(make, log):
    with pytest.raises(TypeError, match="takes none"):
        make(KNeighborsClassifier()).fit(log.data, log.target, log.data["bid"])


def test_groups_reach_the_splitter(make, routing):
    users, pairs = np.repeat([0, 1, 2], 4), []
    model = make(Spy(lambda *pair: pairs.append(pair)), cv=GroupKFold(3))
    model.fit(users[:, None], [0, 1] * 6, groups=users)
    assert [set(a) & set(b) for a, b in pairs] == [set()] * 3


def test_groups_reach_the_splitter_in_a_search_or_the_error_says_how(make):
    users, cv = np.repeat(np.arange(8), 4), GroupKFold(2)
    search = GridSearchCV(
        make(DummyClassifier(), cv=cv), {}, cv=cv, error_score="raise"
    )
    with pytest.raises(ValueError, match=r"needs groups.*enable_metadata_routing"):
        search.fit(users[:, None], [0, 1] * 16, groups=users)
    with config_context(enable_metadata_routing=True):
        search.fit(users[:, None], [0, 1] * 16, groups=users)


def test_time_series_folds_only_look_back(make):
    time, pairs = np.arange(40.0)[:, None], []
    model = make(Spy(lambda *pair: pairs.append(pair)), cv=TimeSeriesSplit(3))
    model.fit(time, [0, 1] * 20)
    assert [a.max() < b.min() for a, b in pairs] == [True] * 3
    assert np.isfinite(model.fit_transform(time, [0, 1] * 20)).all()


def test_fit_transform_leaks_no_labels():
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame({"pctr": 0.5, "id": range(3000)}), rng.random(3000) < 0.5
    X["id"] = X["id"].astype(str)
    overfit = IsotonicGroupCalibrator(
        ScoreColumn("pctr"), group_by="id", shrinkage=None
    )
    for model in overfit, IsotonicGroupCalibrator(DecisionTreeClassifier()):
        out = model.fit_transform(X.assign(pctr=rng.uniform(0.4, 0.6, 3000)), y)
        assert roc_auc_score(y, out["proba"]) == pytest.approx(0.5, abs=0.04)
    assert roc_auc_score(y, overfit.fit(X, y).transform(X)["proba"]) == 1


def test_calibrators_chain_in_a_searched_pipeline(make_grouped, log):
    first = TemperatureScaler(LogisticRegression(), hide_columns=["item"], cv=2)
    chain = make_pipeline(first, make_grouped(ScoreColumn("proba"), ["item"]))
    X, grid = (
        log.data[[*FEATURES, "item"]],
        {"temperaturescaler__estimator__tol": [1e-4, 1e-5]},
    )
    search = GridSearchCV(chain, grid, cv=2, error_score="raise").fit(X, log.target)
    assert search.score(X, log.target) > first.fit(X, log.target).score(X, log.target)
    out = search.transform(X)
    assert list(out) == [*X, "proba"]
    assert list(out) == list(search.best_estimator_.get_feature_names_out())
    assert_array_equal(out["proba"], search.predict_proba(X)[:, 1])


def test_parallel_folds_and_searches_change_nothing(log):
    X, y = log.data[FEATURES], log.target
    scores = [
        GridSearchCV(
            TemperatureScaler(LogisticRegression(), n_jobs=inner),
            {"estimator__fit_intercept": [False, True]},
            cv=2,
            n_jobs=outer,
        )
        .fit(X, y)
        .cv_results_["mean_test_score"]
        for inner, outer in [(1, 1), (2, 1), (1, 2)]
    ]
    assert_allclose(scores, [scores[0]] * 3, rtol=1e-12)


def test_set_output(make, log):
    X = log.data[["pctr", "item"]].to_numpy()
    model = clone(make(ScoreColumn(0), [1]).set_output(transform="polars"))
    assert model.fit(X, log.target).transform(X).columns == ["x0", "x1", "proba"]


def test_text_columns_that_would_abort_lightgbm_are_refused(make):
    X = pl.DataFrame({"site": ["a", "b"] * 10, "x": range(20)})
    with pytest.raises(TypeError, match=r"LightGBM cannot read.*'site'"):
        make(LGBMClassifier()).fit(X, [0, 1] * 10)


def test_weights_reach_the_members_of_an_ensemble(routing):
    X, y, weight = np.zeros((40, 1)), [1, 0] * 20, [1, 9] * 20
    vote = VotingClassifier([("prior", DummyClassifier())], voting="soft")
    model = TemperatureScaler(vote).fit(X, y, weight)
    assert_allclose(model.estimator_.predict_proba(X[:1]), [[0.9, 0.1]])


@pytest.mark.parametrize("piped", [False, True])
def test_an_inner_search_scores_with_the_weights(routing, piped):
    X, y, weight = np.zeros((40, 1)), [1, 0] * 20, np.array([1, 9] * 20)
    inner = make_pipeline(DummyClassifier()) if piped else DummyClassifier()
    search = GridSearchCV(inner, {}, scoring="neg_log_loss", cv=2)
    model = TemperatureScaler(search, cv=2).fit(X, y, weight)
    assert model.estimator_.best_score_ == pytest.approx(-0.3251, abs=1e-3)


def test_groups_reach_a_nested_splitter(routing):
    users, pairs = np.repeat(np.arange(8), 4), []
    inner = TemperatureScaler(Spy(lambda *pair: pairs.append(pair)), cv=GroupKFold(2))
    model = TemperatureScaler(inner, cv=GroupKFold(3))
    model.fit_transform(users[:, None], [0, 1] * 16, groups=users)
    assert {len(set(a) & set(b)) for a, b in pairs} == {0}


def test_reports_need_to_know_the_click(log):
    X, y = log.data[["x0", "category"]], np.array(["no", "click"])[log.target]
    model = IsotonicGroupCalibrator(LogisticRegression(), group_by=["category"])
    with pytest.raises(ValueError, match="pos_label"):
        _ = model.fit(X, y).groups_
    clicks = model.set_params(pos_label="click").fit(X, y).groups_["clicks"]
    assert clicks.sum() == log.target.sum()
    outer = TemperatureScaler(clone(model), cv=2).fit(X, y)
    assert outer.transform(X)["proba"].mean() < 0.3
