"""Turn a model into a tree of plain values and arrays, and back.

Both directions run the same checks, so that a file that was saved can be loaded. An
estimator's fitted attributes are read and set as pickle does it, as its state.
"""

import datetime as dt
from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from skcalib._base.mapped import MapMixin
from skcalib._base.scores import ScoreColumn
from skcalib._data.frames import EXACT_FLOAT_LIMIT
from skcalib.serving._file.places import Place, at, check_depth, rebuild, spell
from skcalib.serving._file.rules import (
    INTEGER,
    Rule,
    check_keys,
    check_values,
    instance,
)
from skcalib.serving._file.schema import ESTIMATORS, RECORDS

#: The name under which each class is stored.
NAMES = {layout.cls: name for name, layout in (RECORDS | ESTIMATORS).items()}


def _random_state(value: list[Any]) -> np.random.RandomState:
    generator = np.random.RandomState()
    name, key, position, *gaussian = value
    if np.shape(key) != (624,) or not 0 <= position <= 624:
        raise ValueError("The RandomState needs 624 words, and a position among them.")
    generator.set_state((name, key, position, *gaussian))
    return generator


#: Parameters that JSON has no word for: a rule for the value, and how to build them.
WRAPPED: dict[str, tuple[Rule, Callable[[Any], Any]]] = {
    "tuple": (instance(list), tuple),
    "float": (instance(str), float),
    "integer": (instance(str), int),
    "timedelta": (INTEGER, lambda value: dt.timedelta(microseconds=value)),
    "RandomState": (instance(list), _random_state),
}


def encode(value: object, place: Place = ("model",)) -> object:
    """Return dicts, lists, arrays and JSON's scalars."""
    check_depth(place)
    value = _plain(value)
    if value is None or type(value) in (bool, int, float, str, np.ndarray):
        return value
    if isinstance(value, list):
        return [encode(item, (*place, i)) for i, item in enumerate(value)]
    if isinstance(value, dict):
        return {key: encode(item, (*place, key)) for key, item in value.items()}
    if type(value) not in NAMES:
        remedy = "Replace it with a plain value, as in set_params(cv=5), or use skops."
        if hasattr(value, "predict_proba"):
            remedy = "The format has no entry for that class. Use skops or pickle."
        raise TypeError(
            f"{spell(place)} is a {type(value).__name__}, which a file cannot hold. "
            + remedy
        )
    name = NAMES[type(value)]
    with at(place):
        parts = _record(name, value) if name in RECORDS else _estimator(name, value)
    return encode({"type": name} | parts, place)


def _plain(value: Any) -> Any:
    """Reduce the many spellings of a parameter to those that a file has."""
    if isinstance(value, dt.timedelta | np.timedelta64):
        length = np.timedelta64(value, "us").astype(np.int64)
        return {"type": "timedelta", "value": length}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int | float) and not abs(value) < EXACT_FLOAT_LIMIT:
        # JSON has no NaN or infinity, and other languages respell numbers this large.
        name = "float" if isinstance(value, float) else "integer"
        return {"type": name, "value": str(value)}
    if isinstance(value, tuple | range):
        return {"type": "tuple", "value": list(value)}
    if isinstance(value, np.random.RandomState):
        return {"type": "RandomState", "value": list(value.get_state())}
    if hasattr(type(value), "tolist") and not isinstance(value, np.ndarray):
        return value.tolist()
    return value


def _scalar(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value


def _record(name: str, record: object) -> dict[str, Any]:
    layout = RECORDS[name]
    parts = {}
    for key, part in layout.parts.items():
        value = _scalar(getattr(record, part.attribute))
        parts[key] = list(value) if isinstance(value, tuple) else value
    check_values(parts, layout.rules, name)
    layout.check(record)
    return parts


def _estimator(name: str, model: BaseEstimator) -> dict[str, Any]:
    layout, state, fitted = ESTIMATORS[name], model.__getstate__(), None
    _check_parameters(model)
    if state.keys() & {"classes_", "n_features_in_"}:
        fitted = {
            key: _scalar(state.get(part.attribute))
            for key, part in layout.parts.items()
        }
        check_values(fitted, layout.rules, name)
        layout.check(model)
        if "estimator" in fitted and model.estimator_ is model.estimator:
            fitted["estimator"] = None
    output = state.get("_sklearn_output_config", {}).get("transform")
    return {"params": model.get_params(deep=False), "output": output, "fitted": fitted}


def _check_parameters(model: BaseEstimator) -> None:
    if isinstance(model, MapMixin):
        model._check_parameters()
        model._field_columns()
        model._hidden_columns()
        if not hasattr(model.estimator, "fit"):
            raise ValueError("The parameter 'estimator' must be an estimator.")
    elif isinstance(model, ScoreColumn):
        model._columns()


def decode(value: object) -> Any:
    """Build the objects that a parsed file describes, from the known classes only."""
    return rebuild(value, _build)


def _build(name: str, parts: dict[str, Any]) -> object:
    if name in WRAPPED:
        rule, build = WRAPPED[name]
        check_values(parts, {"value": rule}, name)
        return build(parts["value"])
    if name in ESTIMATORS:
        return _build_estimator(name, parts)
    if name == "array":
        raise ValueError("An array must have the keys type, dtype, shape and values.")
    if name not in RECORDS:
        raise ValueError(f"The type {name[:80]!r} is not one that a file may hold.")
    layout = RECORDS[name]
    check_values(parts, layout.rules, name)
    record = layout.cls(**{p.attribute: parts[key] for key, p in layout.parts.items()})
    layout.check(record)
    return record


def _build_estimator(name: str, parts: dict[str, Any]) -> BaseEstimator:
    layout = ESTIMATORS[name]
    check_keys(parts, ["params", "output", "fitted"], name)
    check_keys(parts["params"], signature(layout.cls).parameters, f"'params' of {name}")
    model = layout.cls(**parts["params"])
    _check_parameters(model)
    if parts["output"] is not None:
        if not isinstance(model, MapMixin):
            raise ValueError(f"'output' of {name} must be null.")
        model.set_output(transform=parts["output"])
    if (fitted := parts["fitted"]) is None:
        return model
    check_values(fitted, layout.rules, f"'fitted' of {name}")
    if "estimator" in fitted and fitted["estimator"] is None:
        fitted["estimator"] = model.estimator
    state = {part.attribute: fitted[key] for key, part in layout.parts.items()}
    # A public attribute that is null is one that the model did not have.
    model.__setstate__({k: v for k, v in state.items() if v is not None or k[0] == "_"})
    layout.check(model)
    return model
