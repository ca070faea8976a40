"""Version 2 of the file: every type that it may name, and what each one holds.

The strings on the left are the file's names. They stay as they are when a class or an
attribute on the right is renamed.

To store a new attribute, add a ``Part`` here. Files of version 1 give it null, unless
``CHANGES`` in ``version_1.py`` has a value for it. A new constructor parameter is
stored without being listed here, and needs only its line in ``CHANGES``.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, get_args

from sklearn import model_selection
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skcalib._base.scores import ScoreColumn
from skcalib._data.columns import Kind
from skcalib._data.fields import Field
from skcalib._data.views import Seen
from skcalib._fit.online.state import StreamState
from skcalib._model.binary_trees import BinaryTrees
from skcalib._model.curves import Curves
from skcalib._model.maps import CalibrationMap, Cap, ClassMaps, SoftmaxMap
from skcalib._model.second_stage import Lookup, SecondStage, Statistic
from skcalib._model.steps import Groups, StepCurves
from skcalib._model.tables import Cells, LookupTable
from skcalib.calibration import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    MBCTRegressor,
    RefineCalibrator,
    TemperatureScaler,
)
from skcalib.debias import KaplanMeierWinRate, OutbidRate
from skcalib.serving._file import consistency as check
from skcalib.serving._file.rules import (
    ANYTHING,
    COLUMN,
    INTEGER,
    INTEGERS,
    NUMBER,
    Rule,
    array,
    either,
    floats,
    instance,
    list_of,
    one_of,
    optional,
)


class Part(NamedTuple):
    """The Python attribute that a key of the file holds, and what it may be."""

    attribute: str
    rule: Rule


class Layout(NamedTuple):
    """A class, its stored parts by key, and a check of how they fit together."""

    cls: type
    parts: dict[str, Part]
    check: Callable[[Any], None] = lambda _: None

    @property
    def rules(self) -> dict[str, Rule]:
        """The rule for each key."""
        return {key: part.rule for key, part in self.parts.items()}


def _is_step(step: Any) -> bool:
    pair = type(step) in (tuple, list) and len(step) == 2 and type(step[0]) is str
    return pair and (_MODEL.accepts(step[1]) or _SKIPPED.accepts(step[1]))


_MODEL = Rule("an estimator", lambda v: hasattr(v, "fit"))
_SKIPPED = optional(one_of("passthrough"))
_SPLITTERS = {
    "n_splits shuffle random_state": (
        "KFold StratifiedKFold GroupKFold StratifiedGroupKFold"
    ),
    "n_splits max_train_size test_size gap": "TimeSeriesSplit",
}

#: Objects that are built by passing their attributes to the class.
RECORDS: dict[str, Layout] = {
    "Field": Layout(
        Field,
        {
            "name": Part("name", COLUMN),
            "kind": Part("kind", one_of(*get_args(Kind))),
            "values": Part("values", array("levels", ("int64", "float64", "object"))),
            "binned": Part("binned", instance(bool)),
            "recurs": Part("recurs", instance(bool)),
        },
        check.field,
    ),
    "Seen": Layout(
        Seen,
        {
            "name": Part("name", COLUMN),
            "missing": Part("missing", instance(bool)),
            "low": Part("low", NUMBER),
            "high": Part("high", NUMBER),
            "n_ids": Part("n_ids", INTEGER),
        },
    ),
    "Curves": Layout(
        Curves,
        {
            "offsets": Part("offsets", INTEGERS),
            "x": Part("x", floats()),
            "y": Part("y", floats()),
        },
        check.curves,
    ),
    "Cells": Layout(
        Cells,
        {
            "parent": Part("parent", INTEGER),
            "field": Part("field", INTEGER),
            "parents": Part("parents", INTEGERS),
            "codes": Part("codes", INTEGERS),
        },
        check.cells,
    ),
    "Table": Layout(
        LookupTable,
        {
            "cells": Part("cells", instance(Cells)),
            "shift": Part("shift", floats()),
            "slope": Part("slope", floats()),
            "curve": Part("curve", optional(INTEGERS)),
        },
        check.table,
    ),
    "BinaryTrees": Layout(
        BinaryTrees,
        {
            "feature": Part("feature", INTEGERS),
            "threshold": Part("threshold", floats()),
            "value": Part("value", floats()),
        },
        check.binary_trees,
    ),
    "Lookup": Layout(
        Lookup,
        {
            "grouping": Part("grouping", INTEGER),
            "statistic": Part("statistic", one_of(*get_args(Statistic))),
            "values": Part("values", INTEGERS),
        },
    ),
    "SecondStage": Layout(
        SecondStage,
        {
            "groupings": Part("groupings", list_of(instance(Cells))),
            "lookups": Part("lookups", list_of(instance(Lookup))),
            "trees": Part("trees", instance(BinaryTrees)),
            "gains": Part("gains", floats()),
            "limit": Part("limit", NUMBER),
        },
        check.second_stage,
    ),
    "Cap": Layout(
        Cap,
        {"curve": Part("curve", instance(Curves)), "limit": Part("limit", NUMBER)},
        check.cap,
    ),
    "CalibrationMap": Layout(
        CalibrationMap,
        {
            "scale": Part("scale", one_of("logit", "log", "identity", "value")),
            "score_edges": Part("score_edges", floats()),
            "curves": Part("curves", instance(Curves)),
            "tables": Part("tables", list_of(instance(LookupTable))),
            "second_stage": Part("second_stage", optional(instance(SecondStage))),
            "cap": Part("cap", optional(instance(Cap))),
        },
        check.calibration_map,
    ),
    "SoftmaxMap": Layout(
        SoftmaxMap,
        {
            "slope": Part("slope", NUMBER),
            "shift": Part("shift", floats()),
            "smoothing": Part("smoothing", NUMBER),
        },
        check.softmax_map,
    ),
    "ClassMaps": Layout(
        ClassMaps,
        {
            "softmax": Part("softmax", instance(SoftmaxMap)),
            "maps": Part("maps", list_of(instance(CalibrationMap))),
        },
        check.class_maps,
    ),
    "Groups": Layout(
        Groups,
        {
            "keys": Part("keys", INTEGERS),
            "width": Part("width", INTEGER),
        },
        check.groups,
    ),
    "StepCurves": Layout(
        StepCurves,
        {
            "groups": Part("groups", instance(Groups)),
            "inclusive": Part("inclusive", instance(bool)),
            "offsets": Part("offsets", INTEGERS),
            "start": Part("start", floats()),
            "x": Part("x", floats()),
            "y": Part("y", floats()),
        },
        check.step_curves,
    ),
    "StreamState": Layout(
        StreamState,
        {
            "centre": Part("centre", NUMBER),
            "clock": Part("clock", NUMBER),
            "count": Part("count", NUMBER),
            "first_time": Part("first_time", NUMBER),
            "last_time": Part("last_time", NUMBER),
            "gap_start": Part("gap_start", NUMBER),
            "gap_end": Part("gap_end", NUMBER),
            "swept_count": Part("swept_count", NUMBER),
            "swept_clock": Part("swept_clock", NUMBER),
            "rates": Part("rates", floats()),
            "stamps": Part("stamps", floats()),
            "values": Part("values", floats()),
            "horizon": Part("horizon", NUMBER),
            "counts": Part("counts", floats()),
            "stand_ins": Part("stand_ins", floats()),
            "substitutes": Part("substitutes", floats()),
            "variances": Part("variances", floats(2)),
            "volatility": Part("volatility", floats()),
            "mixture_sums": Part("mixture_sums", floats(2)),
            "label_sums": Part("label_sums", floats(2)),
            "weight_runs": Part("weight_runs", floats(2)),
            "losses": Part("losses", floats(3)),
            "offsets": Part("offsets", INTEGERS),
            "sums": Part("sums", floats(3)),
        },
        check.stream_state,
    ),
    "Pipeline": Layout(
        Pipeline,
        {"steps": Part("steps", list_of(Rule("a name and an estimator", _is_step)))},
    ),
    "FrozenEstimator": Layout(
        FrozenEstimator, {"estimator": Part("estimator", _MODEL)}
    ),
    **{
        name: Layout(
            getattr(model_selection, name),
            {key: Part(key, ANYTHING) for key in keys.split()},
        )
        for keys, names in _SPLITTERS.items()
        for name in names.split()
    },
}

_CLASSIFIER = {
    "classes": Part("classes_", array("labels")),
    "n_features_in": Part("n_features_in_", optional(INTEGER)),
    "feature_names_in": Part(
        "feature_names_in_", optional(array("names", ("object",)))
    ),
}
_CALIBRATOR = {
    **_CLASSIFIER,
    "estimator": Part("estimator_", optional(_MODEL)),
    "score_columns": Part("_score_columns_", list_of(COLUMN)),
    "inner_columns": Part("_inner_columns_", optional(list_of(COLUMN))),
    "fields": Part("fields_", list_of(instance(Field))),
    "seen": Part("seen_", optional(list_of(instance(Seen)))),
    "map": Part("map_", instance(CalibrationMap)),
}
_ANY_CLASSES = {"map": Part("map_", instance(CalibrationMap, ClassMaps))}
_TREES = {
    "split_by": Part("split_by_", list_of(COLUMN)),
    "leaves": Part("leaves_", list_of(floats(2))),
    "feature_importances": Part("feature_importances_", floats()),
}
#: A predicted value has no classes.
_NO_CLASSES = {"classes": Part("classes_", Rule("null", lambda value: value is None))}
_PROPENSITY = {
    **_CLASSIFIER,
    "fields": Part("fields_", list_of(instance(Field))),
    "curves": Part("curves_", instance(StepCurves)),
}

#: Estimators, stored as their parameters and these fitted attributes.
ESTIMATORS: dict[str, Layout] = {
    "ScoreColumn": Layout(
        ScoreColumn,
        _CLASSIFIER | {"classes": Part("classes_", optional(array("labels")))},
        check.score_column,
    ),
    "TemperatureScaler": Layout(
        TemperatureScaler,
        {
            **_CALIBRATOR,
            "map": Part("map_", instance(CalibrationMap, SoftmaxMap)),
            "temperature": Part("temperature_", NUMBER),
            "intercept": Part("intercept_", either(NUMBER, floats())),
        },
        check.calibrator,
    ),
    "IsotonicGroupCalibrator": Layout(
        IsotonicGroupCalibrator,
        {
            **_CALIBRATOR,
            **_ANY_CLASSES,
            "group_sums": Part("group_sums_", list_of(floats(2))),
        },
        check.hierarchy,
    ),
    "MBCTCalibrator": Layout(
        MBCTCalibrator, _CALIBRATOR | _ANY_CLASSES | _TREES, check.forest
    ),
    "MBCTRegressor": Layout(
        MBCTRegressor, _CALIBRATOR | _NO_CLASSES | _TREES, check.forest
    ),
    "RefineCalibrator": Layout(
        RefineCalibrator,
        {
            **_CALIBRATOR,
            "state": Part("state_", instance(StreamState)),
            "stream_columns": Part("_stream_columns_", list_of(COLUMN)),
            "time_kind": Part(
                "_time_kind_", optional(one_of("rows", "numbers", "dates"))
            ),
        },
        check.stream,
    ),
    "KaplanMeierWinRate": Layout(KaplanMeierWinRate, _PROPENSITY, check.propensity),
    "OutbidRate": Layout(
        OutbidRate,
        {
            **_PROPENSITY,
            "win_curves": Part("win_curves_", optional(instance(StepCurves))),
            "unwinnable_share": Part("unwinnable_share_", NUMBER),
        },
        check.propensity,
    ),
}
