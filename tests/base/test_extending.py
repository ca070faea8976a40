"""The classes stay shallow, and new estimators can be built from their parts."""

import importlib
import importlib.util

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor

import skcalib
from skcalib import ScoreColumn, load, save, to_sql
from skcalib._base.classifier import InputMixin
from skcalib._base.folds import out_of_fold
from skcalib._base.inner.fitting import fit_clone
from skcalib._base.score_source import ScoreSourceMixin
from skcalib.serving._file import objects, schema
from tests.base.beta import BetaCalibrator


def ours(cls):
    return [base for base in cls.__mro__ if base.__module__.startswith("skcalib.")]


def test_estimators_are_at_most_three_classes_deep():
    modules = [skcalib]
    if importlib.util.find_spec("torch"):
        modules.append(importlib.import_module("skcalib.neural"))
    public = [getattr(module, name) for module in modules for name in module.__all__]
    estimators = [c for c in public if isinstance(c, type) and hasattr(c, "fit")]
    assert len(estimators) > 10
    for cls in estimators:
        mixins = [base for base in ours(cls) if base.__name__.endswith("Mixin")]
        assert len(ours(cls)) - len(mixins) <= 3, ours(cls)
        # A base class does not become a mixin by its name.
        assert not any(issubclass(mixin, BaseEstimator) for mixin in mixins)


@pytest.fixture(scope="module")
def beta():
    rng = np.random.default_rng(0)
    p = rng.uniform(0.01, 0.99, 40_000)
    truth = expit(0.4 * np.log(p) - 1.8 * np.log1p(-p) - 1)
    X, y = pd.DataFrame({"pctr": p}), rng.random(len(p)) < truth
    return BetaCalibrator(ScoreColumn("pctr")).fit(X, y), X, y, truth


def test_a_new_calibrator_predicts_in_batches_and_on_one_row(beta):
    model, X, _, truth = beta
    proba = model.predict_proba(X)[:, 1]
    assert np.abs(proba - truth).max() < 0.025
    assert model.calibrate_one(X.iloc[0].to_dict()) == proba[0]


def test_a_new_calibrator_cross_fits_and_detaches(beta):
    _, X, y, _ = beta
    X = logit(X)
    live = BetaCalibrator(LogisticRegression()).fit(X, y)
    row = {"score": live.estimator_.predict_proba(X)[0, 1]}
    expected = live.predict_proba(X)[0, 1]
    assert live.detach().calibrate_one(row) == pytest.approx(expected)


def test_a_new_calibrator_is_exported_as_sql(beta):
    duckdb = pytest.importorskip("duckdb")
    pytest.importorskip("sqlglot")
    model, X, _, _ = beta
    found = duckdb.connect().register("log", X).sql(to_sql(model, "log")).df()
    np.testing.assert_allclose(found["proba"], model.predict_proba(found)[:, 1], 1e-9)


def test_a_new_calibrator_needs_one_line_for_files(beta, tmp_path, monkeypatch):
    (model, X, _, _), path = beta, tmp_path / "beta.json"
    with pytest.raises(TypeError, match=r"BetaCalibrator.*no entry for that class"):
        save(model, path)
    layout = schema.Layout(BetaCalibrator, schema._CALIBRATOR, schema.check.calibrator)
    monkeypatch.setitem(schema.ESTIMATORS, "BetaCalibrator", layout)
    monkeypatch.setitem(objects.NAMES, BetaCalibrator, "BetaCalibrator")
    save(model, path)
    np.testing.assert_array_equal(load(path).predict_proba(X), model.predict_proba(X))


class ScoreKeeper(ScoreSourceMixin, InputMixin, RegressorMixin, BaseEstimator):
    """A regressor that keeps the scores from which it would learn a correction."""

    def __init__(self, estimator, *, cv=5, hide_columns=()):
        self.estimator = estimator
        self.cv = cv
        self.hide_columns = hide_columns

    def fit(self, X, y):
        kinds = np.zeros(len(y), dtype=int)
        X = self._start_wrapping(self._record_input(X, y), kinds, np.ones(len(y)))
        self.scores_ = self._score_rows(X, y, kinds, None, None, {}).score
        return self

    def _logits(self, X):
        return self.estimator_.predict(self._inner_input(X))

    def _out_of_fold(self, X, y, splits, params):
        def fit_predict(train, test):
            return fit_clone(self.estimator, X[train], y[train]).predict(X[test])

        return out_of_fold(fit_predict, splits, len(y))


def test_a_regressor_gets_its_scores_from_the_same_machinery():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 2)), rng.gamma(2, size=200)
    inner, seen = KNeighborsRegressor(1), X[:, :1]
    model = ScoreKeeper(inner, cv=KFold(4), hide_columns=[1]).fit(X, y)
    expected = cross_val_predict(inner, seen, y, cv=KFold(4))
    np.testing.assert_allclose(model.scores_, expected)
    frozen = ScoreKeeper(FrozenEstimator(inner.fit(seen, y)), hide_columns=[1])
    np.testing.assert_allclose(frozen.fit(X, y).scores_, y)
