"""An exported model gives what ``predict_proba`` does, or NaN where that raises."""

from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skcalib import MBCTCalibrator, ScoreColumn, TemperatureScaler, load, save, to_onnx
from skcalib._base.planning import plan_of
from skcalib._model.curves import Curves
from skcalib._model.maps import Cap
from skcalib._model.plan import Plan
from skcalib.serving._onnx.models import translate
from tests.serving import cases
from tests.serving import test_version_1 as version_1
from tests.serving.onnx_export.models import NAMES, fitted, make_log, requests_for
from tests.serving.onnx_export.runtime import (
    assert_agrees,
    expected,
    feeds_of,
    run,
    session_of,
)


@pytest.mark.parametrize("name", NAMES)
def test_graph_equals_predict_proba(name):
    assert_agrees(fitted(name), requests_for(name))


@pytest.mark.parametrize(
    "name", ["second stage", "mbct_plain", "isotonic_plain", "values", "classes"]
)
def test_a_cap_on_the_correction_holds_on_every_scale(name):
    model, X = copy(fitted(name)), requests_for(name)
    capped = partial(replace, cap=Cap(Curves.line(0.9, -0.2), 0.3))
    if name == "classes":
        model.map_ = replace(model.map_, maps=list(map(capped, model.map_.maps)))
    else:
        model.map_ = capped(model.map_)
    assert not np.allclose(expected(model, X), expected(fitted(name), X))
    assert_agrees(model, X)


@pytest.mark.parametrize("name", ["second stage", "values"])
def test_the_models_that_should_have_a_second_stage_do(name):
    assert fitted(name).map_.second_stage is not None


@pytest.mark.parametrize("name", NAMES)
def test_graph_is_standard_and_takes_any_number_of_rows(name):
    exported, X = to_onnx(fitted(name)), requests_for(name)
    assert {node.domain for node in exported.graph.node} <= {"", "ai.onnx.ml"}
    session, feeds = session_of(exported), feeds_of(exported, X)
    assert list(feeds) == list(plan_of(fitted(name)).columns)
    assert all(each.shape == ["rows"] for each in session.get_inputs())
    (whole,) = session.run(["proba"], feeds)
    for n_rows in (0, 1):
        (part,) = session.run(None, {k: v[:n_rows] for k, v in feeds.items()})
        assert_allclose(part, whole[:n_rows], rtol=1e-12)


@pytest.mark.parametrize("name", ["tables only", "mbct_plain", "mbct_of_other_class"])
def test_scores_on_the_edge_of_a_bin_fall_on_the_same_side(name):
    model = fitted(name)
    on = expit(np.r_[model.map_.score_edges, -model.map_.score_edges])
    scores = np.r_[on, np.nextafter(on, 0), np.nextafter(on, 1)]
    X = requests_for(name).sample(len(scores), replace=True, random_state=0)
    assert_agrees(model, X.assign(score=scores, pctr=scores))


@pytest.mark.parametrize(
    ("name", "columns", "bad"),
    [
        ("second stage", ["score"], [np.nan, -0.1, 1.5, np.inf]),
        ("pipeline", ["pctr"], [np.nan, 30]),
        ("frozen", ["pctr"], [np.nan]),
        ("logit", ["z"], [np.nan]),
        ("values", ["worth"], [np.nan, np.inf, -np.inf]),
        ("classes", ["b"], [np.nan, 2]),
        ("classes", ["a", "b", "c"], [0]),
        ("kaplan_meier", ["bid"], [np.nan, -1, np.inf]),
    ],
)
def test_only_the_rows_that_python_refuses_get_nan(name, columns, bad):
    exported, X = to_onnx(fitted(name)), requests_for(name)[20:30].copy()
    before = run(exported, X)
    for column in columns:
        X[column] = np.r_[bad, X[column][len(bad) :]]
    after = run(exported, X)
    assert np.isnan(after[: len(bad)]).all()
    assert_array_equal(after[len(bad) :], before[len(bad) :])


def test_a_loaded_model_exports_the_same_graph(tmp_path):
    model = fitted("second stage")
    save(model, tmp_path / "model.json")
    assert to_onnx(load(tmp_path / "model.json")) == to_onnx(model)


def test_the_columns_of_an_array_are_numbered():
    X, targets = make_log()
    array, y = X[["price", "z", "score"]].to_numpy(), targets["click"]
    model = MBCTCalibrator(ScoreColumn(2), split_by=[0], second_stage=None).fit(
        array, y
    )
    frame = pd.DataFrame({"x2": array[:, 2], "x0": array[:, 0]})
    assert_allclose(run(to_onnx(model), frame), model.predict_proba(array)[:, 1])
    steps = TemperatureScaler(ScoreColumn(2)), TemperatureScaler(ScoreColumn(3))
    with pytest.raises(ValueError, match="Fit the Pipeline on a dataframe"):
        to_onnx(make_pipeline(*steps).fit(array, y))


def test_a_score_named_proba_needs_another_name_for_the_output():
    model = cases.fitted("pipeline")[-1]
    with pytest.raises(ValueError, match="Pass another output_name"):
        to_onnx(model)
    X = cases.make_requests().rename(columns={"pctr": "proba"})
    assert_agrees(model, X, output_name="calibrated")


def test_a_column_named_like_a_node_stays_a_column():
    model = fitted("temperature")
    name = to_onnx(model).graph.node[0].output[0]
    X = cases.make_requests().assign(**{name: 1.0})
    exported = to_onnx(model, input_types={name: "float64"})
    assert_allclose(run(exported, X), model.predict_proba(X)[:, 1])


def test_a_saved_graph_opens(tmp_path):
    onnx.save(to_onnx(fitted("mbct")), tmp_path / "model.onnx")
    X = cases.make_requests()
    proba = run(onnx.load(tmp_path / "model.onnx"), X)
    assert_allclose(proba, fitted("mbct").predict_proba(X)[:, 1])


def test_what_cannot_be_exported_is_refused():
    X, targets = make_log()
    live = TemperatureScaler(LogisticRegression()).fit(X[["z"]], targets["click"])
    with pytest.raises(TypeError, match="register_onnx_converters"):
        to_onnx(live)
    with pytest.raises(NotFittedError):
        to_onnx(TemperatureScaler(ScoreColumn("pctr")))
    stage = replace(plan_of(fitted("temperature")).stages[0], map=object())
    with pytest.raises(TypeError, match="has no form in ONNX"):
        translate(Plan((stage,)), {}, "proba")


@pytest.mark.parametrize("name", version_1.NAMES)
def test_a_file_of_version_1_exports_what_it_predicted(name):
    X, stored = version_1.read_answers()
    proba = run(to_onnx(model := load(version_1.FILES / f"{name}.json")), X)
    proba = proba[:, 1] if proba.ndim == 2 else proba
    second = 1 - proba if getattr(model, "pos_label", None) == 0 else proba
    assert_allclose(second, stored[name], rtol=1e-9, atol=1e-15)
