"""Read files of version 1, by rewriting the parsed document as one of version 2.

``KEYS`` and ``ESTIMATOR_KEYS`` describe what skcalib 0.1 wrote, and are never edited.
``CHANGES`` says what version 2 holds in addition or instead. All use the file's names,
so Python's classes and attributes may be renamed freely.
"""

from copy import deepcopy
from typing import Any

from skcalib.serving._file.places import rebuild
from skcalib.serving._file.rules import check_keys
from skcalib.serving._file.schema import ESTIMATORS, RECORDS
from skcalib.serving._file.stream_version_1 import convert_stream

#: In ``CHANGES``, marks a key that version 2 no longer has.
REMOVED = object()

#: For each type, the keys that are new or changed in version 2, each with the value
#: that gives the behaviour of version 1. An estimator's keys begin with ``params.`` or
#: ``fitted.``. A value may be a function of the old object's keys, such as
#: ``lambda old: old["fitted.leaves"]``, in which nested objects are still dicts. A new
#: attribute that is not listed here is null. A new parameter must be listed.
CHANGES: dict[str, dict[str, Any]] = {
    "Field": {"binned": lambda old: old["kind"] == "float", "recurs": False},
    "SoftmaxMap": {"smoothing": 0.0},
    "TemperatureScaler": {"params.negative_rate": 1.0},
    "IsotonicGroupCalibrator": {
        "params.max_correction": None,
        "params.time_column": None,
        "params.cluster_column": None,
        "params.negative_rate": 1.0,
    },
    "MBCTCalibrator": {
        "params.second_stage": None,
        "params.max_correction": None,
        "params.time_column": None,
        "params.cluster_column": None,
        "params.negative_rate": 1.0,
        # A lone name was a list of one, and "auto" had no other meaning.
        "params.split_by": lambda old: (
            ["auto"] if old["params.split_by"] == "auto" else old["params.split_by"]
        ),
        "fitted.split_by": lambda old: [f["name"] for f in old["fitted.fields"]],
    },
    "RefineCalibrator": {"params.negative_rate": 1.0},
}

_SHUFFLED = "n_splits shuffle random_state"
_WRAPPER = "estimator cv n_jobs hide_columns pos_label"
_AUCTION = "bid_column price_column group_by ties min_group_size n_bins pos_label"
_CLASSIFIER = "classes n_features_in feature_names_in"
_CALIBRATOR = f"{_CLASSIFIER} estimator score_columns inner_columns fields map"

#: The keys of each plain object of version 1.
KEYS = {
    "tuple": "value",
    "float": "value",
    "timedelta": "value",
    "RandomState": "value",
    "Field": "name kind values",
    "Curves": "offsets x y",
    "Cells": "parent field parents codes",
    "Table": "cells shift slope curve",
    "CalibrationMap": "scale score_edges curves tables",
    "SoftmaxMap": "slope shift",
    "Groups": "keys width",
    "StepCurves": "groups inclusive offsets start x y",
    "StreamState": (
        "centre clock count first_time last_time gap_start gap_end swept_count "
        "swept_clock rates stamps values trust totals offsets sums"
    ),
    "Pipeline": "steps",
    "FrozenEstimator": "estimator",
    "KFold": _SHUFFLED,
    "StratifiedKFold": _SHUFFLED,
    "GroupKFold": _SHUFFLED,
    "StratifiedGroupKFold": _SHUFFLED,
    "TimeSeriesSplit": "n_splits max_train_size test_size gap",
}
#: The keys under ``params`` and under ``fitted`` of each estimator of version 1.
ESTIMATOR_KEYS = {
    "ScoreColumn": ("column kind pos_label", _CLASSIFIER),
    "TemperatureScaler": (
        f"{_WRAPPER} fit_intercept",
        f"{_CALIBRATOR} temperature intercept",
    ),
    "IsotonicGroupCalibrator": (
        f"{_WRAPPER} group_by min_group_size shrinkage bin_size",
        f"{_CALIBRATOR} group_sums",
    ),
    "MBCTCalibrator": (
        f"{_WRAPPER} split_by criterion n_views n_estimators max_depth min_leaf_size "
        "shrinkage random_state verbose",
        f"{_CALIBRATOR} leaves feature_importances",
    ),
    "RefineCalibrator": (
        f"{_WRAPPER} group_by half_life time_column max_levels",
        f"{_CALIBRATOR} state stream_columns time_kind",
    ),
    "KaplanMeierWinRate": (_AUCTION, f"{_CLASSIFIER} fields curves"),
    "OutbidRate": (_AUCTION, f"{_CLASSIFIER} fields curves unwinnable_share"),
}


def migrate(model: object) -> Any:
    """Check a parsed model against version 1, and return it as one of version 2."""
    return rebuild(model, lambda name, parts: {"type": name} | _migrate(name, parts))


def _migrate(name: str, parts: dict[str, Any]) -> dict[str, Any]:
    if name in ESTIMATOR_KEYS:
        return _migrate_estimator(name, parts)
    if name not in KEYS:
        raise ValueError(
            f"The type {name[:80]!r} is not one that a file may hold in version 1."
        )
    check_keys(parts, KEYS[name].split(), name)
    if name == "StreamState":
        return dict(_apply({"state": convert_stream}, parts)["state"])
    nulls = dict.fromkeys(RECORDS[name].parts if name in RECORDS else ())
    return nulls | _apply(CHANGES.get(name, {}), parts)


def _migrate_estimator(name: str, parts: dict[str, Any]) -> dict[str, Any]:
    check_keys(parts, ["params", "output", "fitted"], name)
    params, fitted = ESTIMATOR_KEYS[name]
    sections = {"params": params}
    if parts["fitted"] is not None:
        sections["fitted"] = fitted
    old: dict[str, Any] = {}
    for section, keys in sections.items():
        check_keys(parts[section], keys.split(), f"{section!r} of {name}")
        old |= {f"{section}.{key}": item for key, item in parts[section].items()}
    listed = CHANGES.get(name, {})
    changes = {k: v for k, v in listed.items() if k.split(".")[0] in sections}
    new: dict[str, Any] = {"params": {}}
    if "fitted" in sections:
        new["fitted"] = dict.fromkeys(ESTIMATORS[name].parts)
    for path, item in _apply(changes, old).items():
        section, key = path.split(".")
        new[section][key] = item
    return parts | new


def _apply(changes: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
    new = dict(old)
    for key, change in changes.items():
        if change is REMOVED:
            del new[key]
            continue
        try:
            new[key] = change(old) if callable(change) else deepcopy(change)
        except (LookupError, AttributeError) as error:
            # The old values are not checked yet, so a damaged one can be anything.
            raise ValueError(f"The parts that give {key!r} are malformed.") from error
    return new
