"""The schema keeps up with the code. Each failure says which line is missing."""

import dataclasses
from inspect import signature

import pytest

from skcalib import load
from skcalib._base.inner.nesting import real_steps, unfreeze
from skcalib.serving._file import version_1
from skcalib.serving._file.objects import NAMES
from skcalib.serving._file.schema import ESTIMATORS, RECORDS
from tests.serving import cases
from tests.serving.test_version_1 import FILES


@pytest.mark.parametrize("name", version_1.ESTIMATOR_KEYS)
def test_version_1_has_a_value_for_every_parameter(name):
    old = dict.fromkeys(version_1.ESTIMATOR_KEYS[name][0].split())
    stored = {"type": name, "params": old, "output": None, "fitted": None}
    known = set(version_1.migrate(stored)["params"])
    today = set(signature(ESTIMATORS[name].cls).parameters)
    table = f"CHANGES[{name!r}] in serving/_file/version_1.py"
    assert not today - known, f"Add 'params.NAME': <its old behaviour> to {table}."
    assert not known - today, f"Add 'params.NAME': REMOVED to {table}."


@pytest.mark.parametrize("name", cases.MODELS)
def test_every_fitted_attribute_is_stored(name):
    fitted = cases.fitted(name)
    for model in real_steps(fitted) if hasattr(fitted, "steps") else [fitted]:
        model = unfreeze(model)
        stored = NAMES[type(model)]
        listed = {part.attribute for part in ESTIMATORS[stored].parts.values()}
        fitted = {attribute for attribute in vars(model) if attribute.endswith("_")}
        assert not fitted - listed, f"Add a Part to {stored!r} in _file/schema.py."


@pytest.mark.parametrize("name", RECORDS)
def test_every_field_of_a_record_is_stored(name):
    layout = RECORDS[name]
    listed = {part.attribute for part in layout.parts.values()}
    assert listed <= set(signature(layout.cls).parameters)
    if dataclasses.is_dataclass(layout.cls):
        fields = {field.name for field in dataclasses.fields(layout.cls) if field.init}
        assert not fields - listed, f"Add a Part to {name!r} in _file/schema.py."


def test_changes_fill_compute_and_remove_keys(monkeypatch):
    changes = {
        "params.n_jobs": 3,
        "fitted.temperature": lambda old: 2 * old["fitted.intercept"],
        "fitted.n_features_in": version_1.REMOVED,
        "fitted.feature_names_in": None,
    }
    changes = version_1.CHANGES["TemperatureScaler"] | changes
    monkeypatch.setitem(version_1.CHANGES, "TemperatureScaler", changes)
    model = load(FILES / "temperature.json")
    assert (model.n_jobs, model.temperature_) == (3, 2 * model.intercept_)
    assert not hasattr(model, "n_features_in_")
