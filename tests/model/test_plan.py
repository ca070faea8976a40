import pickle
from copy import copy
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skcalib import (
    IPSWeighter,
    IsotonicGroupCalibrator,
    RefineCalibrator,
    ScoreColumn,
    TemperatureScaler,
    load,
    save,
    to_sql,
)
from skcalib._base.planning import plan_of
from skcalib.datasets import make_ctr_log


@pytest.fixture(scope="module")
def log():
    data = make_ctr_log(4000, as_frame=True, random_state=0)
    shown = np.random.default_rng(0).uniform(0.2, 1, 4000)
    return data.data.assign(shown=shown)[["shown", "pctr", "category"]], data.target


def grouped(score="pctr", field="category"):
    return IsotonicGroupCalibrator(ScoreColumn(score), group_by=[field])


def weighted(inner, shown="shown", **options):
    return IPSWeighter(inner, propensity=ScoreColumn(shown), **options)


def assert_rows_match_batch(model, X):
    rows = X[:20].to_dict("records") if hasattr(X, "columns") else X[:20]
    rows = [row if isinstance(row, dict) else dict(enumerate(row)) for row in rows]
    one_by_one = [model.calibrate_one(row) for row in rows]
    np.testing.assert_allclose(one_by_one, model.predict_proba(X[:20])[:, 1], 1e-12)


def test_a_plan_lists_the_stages_and_the_columns_of_the_table(log):
    steps = make_pipeline(TemperatureScaler(ScoreColumn("pctr")), grouped("proba"))
    model = RefineCalibrator(FrozenEstimator(steps.fit(*log))).fit(*log)
    plan = plan_of(model)
    names = [stage.name for stage in plan.walk()]
    assert names == ["TemperatureScaler", "IsotonicGroupCalibrator", "RefineCalibrator"]
    assert (plan.columns, plan.outputs) == (("pctr", "category"), ("proba",))
    assert_rows_match_batch(model, log[0])


def test_the_plan_follows_a_later_fit_of_the_model_or_of_one_inside(log):
    X, y = log
    inner = RefineCalibrator(ScoreColumn("pctr")).fit(X, y)
    model = TemperatureScaler(FrozenEstimator(inner)).fit(X, y)
    stored = pickle.dumps(model)
    assert_rows_match_batch(model, X)
    assert len(pickle.dumps(model)) == len(stored)
    inner.partial_fit(X, np.ones_like(y))
    assert_rows_match_batch(model, X)
    assert_rows_match_batch(model.fit(X[:2000], y[:2000]), X)


def test_a_wrapper_is_served_through_its_calibrator(log, tmp_path):
    X, y = log
    model = weighted(grouped())
    with pytest.raises(NotFittedError):
        model.calibrate_one({})
    assert_rows_match_batch(model.fit(X, y), X)
    save(model, tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    pytest.importorskip("sqlglot")
    assert to_sql(model, "log") == to_sql(model.estimator_, "log")


def test_a_wrapper_that_hides_columns_of_an_array_renumbers_the_rest(log, tmp_path):
    X, y = log[0].assign(category=log[0]["category"].factorize()[0]).to_numpy(), log[1]
    model = weighted(grouped(0, 1), 0, hide_columns=[0]).fit(X, y)
    assert plan_of(model).columns == (1, 2)
    assert_rows_match_batch(model, X)
    with pytest.raises(ValueError, match="hides columns of an array"):
        save(model, tmp_path / "model.json")


@pytest.mark.parametrize("inner_hides", [[], [3]])
def test_integer_labels_of_a_frame_are_not_renumbered(inner_hides):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(0.1, 0.9, (2000, 4)))
    y = rng.random(2000) < X[2]
    inner = TemperatureScaler(ScoreColumn(2), hide_columns=inner_hides)
    assert_rows_match_batch(TemperatureScaler(inner, hide_columns=[1]).fit(X, y), X)
    assert_rows_match_batch(weighted(inner, 0, hide_columns=[1]).fit(X, y), X)


def test_a_wrapper_around_a_classifier_needs_a_calibrator_to_detach(log):
    X, y = log[0][["shown", "pctr"]], log[1]
    plain = weighted(LogisticRegression()).fit(X, y)
    assert not hasattr(plain, "calibrate_one")
    with pytest.raises(TypeError, match="IPSWeighter cannot be exported"):
        plan_of(plain)
    model = weighted(TemperatureScaler(LogisticRegression())).fit(X, y)
    score = model.estimator_.estimator_.predict_proba(X[["pctr"]])[0, 1]
    found = model.detach().calibrate_one({"score": score})
    assert found == pytest.approx(model.predict_proba(X)[0, 1])


def test_a_wrapper_with_another_click_than_its_calibrator_is_refused(log):
    model = weighted(grouped(), pos_label=0).fit(*log)
    with pytest.raises(TypeError, match="another pos_label"):
        plan_of(model)


@dataclass(frozen=True)
class Halving:
    def apply(self, score, codes):
        return expit(score) / 2


def test_a_new_kind_of_map_predicts_and_is_refused_where_it_has_no_form(log, tmp_path):
    X, y = log
    model = copy(TemperatureScaler(ScoreColumn("pctr")).fit(X, y))
    model.map_ = Halving()
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], X["pctr"] / 2)
    with pytest.raises(TypeError, match=r"Halving .* one row"):
        model.calibrate_one({"pctr": 0.1})
    with pytest.raises(ValueError, match="'map'"):
        save(model, tmp_path / "model.json")
    pytest.importorskip("sqlglot")
    with pytest.raises(TypeError, match=r"Halving .* no form in SQL"):
        to_sql(model, "log")
