"""Files and one-row calls of the models that predict values, or many classes."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from skcalib import MBCTRegressor, ScoreColumn, TemperatureScaler, load, save
from tests.calibration.test_many_classes import each_model, make_classes
from tests.calibration.test_regressor import SCORE, make_values


@pytest.fixture(scope="module")
def values():
    X, y, _ = make_values(4000, buyers=1)
    model = MBCTRegressor(SCORE).fit(X, y)
    requests = X[:40].copy()
    requests.loc[:4, "score"] = [0, -1, 1e-300, 1e300, 1e-16]
    requests.loc[3:7, "shop"] = 99
    return model, requests


def test_a_regressor_is_the_same_from_a_file_and_row_by_row(values, tmp_path):
    model, X = values
    save(model, tmp_path / "model.json")
    loaded, expected = load(tmp_path / "model.json"), model.predict(X)
    assert (np.isfinite(expected) & (expected > 0)).all()
    assert_array_equal(loaded.predict(X), expected)
    assert vars(loaded).keys() == vars(model).keys()
    assert loaded.export_text() == model.export_text()
    rows = X.to_dict("records")
    assert_allclose([loaded.calibrate_one(row) for row in rows], expected, rtol=1e-12)


def test_a_fitted_column_of_values_is_stored(tmp_path):
    X, y, _ = make_values(30)
    inner = ScoreColumn("score", kind="value").fit(X, y)
    model = MBCTRegressor(inner).fit(X, y)
    save(model, tmp_path / "model.json")
    assert_array_equal(load(tmp_path / "model.json").predict(X), model.predict(X))


@pytest.mark.parametrize("key", ["scale", "kind"])
def test_a_file_that_mixes_values_and_logits_is_refused(values, key, tmp_path):
    save(values[0], path := tmp_path / "model.json")
    text = json.dumps(json.loads(path.read_text()))
    path.write_text(text.replace(f'"{key}": "value"', f'"{key}": "logit"'))
    with pytest.raises(ValueError, match="inconsistent"):
        load(path)


@each_model
def test_many_classes_are_the_same_row_by_row(model):
    X, y, _ = make_classes(3000)
    model = clone(model).fit(X, y)
    rescaled = TemperatureScaler(ScoreColumn(list(model.transform(X))[-4:]))
    chain = make_pipeline(model, rescaled.fit(model.transform(X), y))
    rows = X[:30].to_dict("records")
    for each in model, TemperatureScaler(FrozenEstimator(chain)).fit(X, y):
        found = [each.calibrate_one(row) for row in rows]
        assert_array_equal(found, each.predict_proba(X[:30]))
    name = model.estimator.column[1]
    with pytest.raises(ValueError, match=f"'{name}' holds NaN"):
        model.calibrate_one(rows[0] | {name: None})


@each_model
def test_many_classes_are_the_same_from_a_file(model, tmp_path):
    X, y, _ = make_classes(3000)
    model = clone(model).fit(X, y)
    save(model, path := tmp_path / "model.json")
    assert_array_equal(load(path).predict_proba(X), model.predict_proba(X))

    document = json.loads(path.read_text())
    del document["model"]["fitted"]["map"]["maps"][0]
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match="differ in number"):
        load(path)
