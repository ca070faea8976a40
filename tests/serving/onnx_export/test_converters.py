"""skl2onnx exports a calibrator and the live model inside it as one graph."""

import numpy as np
import pytest
import skl2onnx
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from skcalib import (
    DelayedFeedbackWrapper,
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    MBCTRegressor,
    RefineCalibrator,
    ScoreColumn,
    ScoreFunction,
    TemperatureScaler,
    register_onnx_converters,
)
from tests.serving.onnx_export.models import make_log
from tests.serving.onnx_export.runtime import session_of

LOG, TARGETS = make_log(3000)
ITEM = (LOG["item"] % 50).astype("int64")
X = LOG[["z", "a"]].assign(item=ITEM, site=ITEM.astype(str).astype(object))
NUMBERS, CLICK = X[["z", "a", "item"]], TARGETS["click"]
# skl2onnx converts a support vector machine only in single precision.
SINGLE = X.astype({"z": "float32", "a": "float32"})
LINEAR = LogisticRegression()
FOREST = RandomForestClassifier(10, max_depth=3, random_state=0)
BY_SITE = {"group_by": ["site"], "hide_columns": ["site", "item"], "cv": 2}
ENCODER = make_column_transformer(
    (OneHotEncoder(), ["site"]), (StandardScaler(), ["z"])
)

MODELS = {
    "temperature": (TemperatureScaler(LINEAR), NUMBERS),
    "hidden strings": (IsotonicGroupCalibrator(LINEAR, **BY_SITE), X),
    "matrix": (
        MBCTCalibrator(LINEAR, split_by=[2], hide_columns=[2]),
        NUMBERS.to_numpy(),
    ),
    "frozen": (
        RefineCalibrator(
            FrozenEstimator(LogisticRegression().fit(NUMBERS, CLICK)), group_by=["item"]
        ),
        NUMBERS,
    ),
    "margins": (IsotonicGroupCalibrator(LinearSVC(), **BY_SITE), SINGLE),
    "clipped": (
        TemperatureScaler(SGDClassifier("modified_huber", random_state=0)),
        X[["z"]],
    ),
    "search": (
        TemperatureScaler(GridSearchCV(LINEAR, {"C": [1]}, cv=2), cv=2),
        NUMBERS,
    ),
    "columns by name": (TemperatureScaler(make_pipeline(ENCODER, LINEAR), cv=2), X),
    "after a scaler": (
        make_pipeline(StandardScaler(), TemperatureScaler(LINEAR)),
        NUMBERS.to_numpy(),
    ),
    "chain": (TemperatureScaler(IsotonicGroupCalibrator(LINEAR, **BY_SITE), cv=2), X),
    "logged": (IsotonicGroupCalibrator(ScoreColumn("a"), group_by=["site"]), X),
    "forest on doubles": (TemperatureScaler(FOREST, cv=2), NUMBERS),
    "forest": (
        TemperatureScaler(
            RandomForestClassifier(10, max_depth=3, random_state=0), cv=2
        ),
        NUMBERS.to_numpy(np.float32),
    ),
}


@pytest.fixture(autouse=True)
def converters():
    register_onnx_converters()


def outputs_of(model, X, **options):
    session = session_of(skl2onnx.to_onnx(model, X[:1], **options))
    if isinstance(X, np.ndarray):
        return session.run(None, {"X": X})
    return session.run(None, {name: X[[name]].to_numpy() for name in X})


def assert_agrees(model, X):
    label, proba = outputs_of(model, X, options={"zipmap": False})
    assert_allclose(proba, model.predict_proba(X), rtol=0, atol=1e-6)
    assert_array_equal(label, model.predict(X))


@pytest.mark.parametrize("name", MODELS)
def test_graph_equals_predict_proba(name):
    model, X = MODELS[name]
    assert_agrees(model.fit(X, CLICK), X)


@pytest.mark.parametrize("inner", [LINEAR, LinearSVC()], ids=["proba", "margins"])
@pytest.mark.parametrize("target", ["click", "class"])
def test_labels_may_be_strings_and_many(inner, target):
    y = np.array(["view", "buy", "skip"])[TARGETS[target]]
    pos_label = "buy" if target == "click" else None
    model = IsotonicGroupCalibrator(inner, pos_label=pos_label, **BY_SITE)
    assert_agrees(model.fit(SINGLE, y), SINGLE)


def test_the_default_output_is_a_dictionary_for_each_row():
    model = TemperatureScaler(LINEAR).fit(NUMBERS, CLICK)
    _, rows = outputs_of(model, NUMBERS)
    assert_allclose([row[1] for row in rows], model.predict_proba(NUMBERS)[:, 1], 1e-6)


def test_values():
    model = MBCTRegressor(Ridge(), split_by=["site"], hide_columns=["site"], cv=2)
    (value,) = outputs_of(model.fit(X, TARGETS["revenue"]), X)
    assert_allclose(value[:, 0], model.predict(X), rtol=1e-6)


def test_a_wrapper_needs_no_column_that_only_its_fit_reads():
    log = X.assign(age=10.0, delay=np.where(CLICK, X["a"], np.nan))
    inner = IsotonicGroupCalibrator(LINEAR, **BY_SITE)
    model = DelayedFeedbackWrapper(inner, age_column="age", delay_column="delay")
    assert_agrees(model.fit(log, CLICK), X)


def test_what_cannot_be_converted_is_refused():
    model = IsotonicGroupCalibrator(LINEAR, **BY_SITE).fit(X, CLICK)
    with pytest.raises(ValueError, match="column 'site', but there is no such input"):
        outputs_of(model, NUMBERS)
    with pytest.raises(ValueError, match="fitted on 4 columns"):
        outputs_of(model, NUMBERS.to_numpy())
    with pytest.raises(TypeError, match="held strings at fit"):
        outputs_of(model, X.to_numpy(float))
    with pytest.raises(ValueError, match="target_opset"):
        outputs_of(model, X, target_opset={"": 15, "ai.onnx.ml": 2})
    function = TemperatureScaler(ScoreFunction(lambda X: X["a"])).fit(X, CLICK)
    with pytest.raises(TypeError, match="ScoreFunction calls Python"):
        outputs_of(function, X)


@pytest.mark.parametrize("zipmap", [False, True])
def test_a_calibrator_that_hands_its_columns_on_is_refused(zipmap):
    first, second = TemperatureScaler(LINEAR), TemperatureScaler(ScoreColumn("proba"))
    model = make_pipeline(first, second).fit(X[["z", "a"]], CLICK)
    with pytest.raises(TypeError, match="follows a classifier in a Pipeline"):
        outputs_of(model, X[["z", "a"]], options={"zipmap": zipmap})
