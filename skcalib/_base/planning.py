"""Prepare a fitted model for serving: get its plan, or detach it from its classifier.

An estimator that can be served has a method ``_plan()``, which is found through
Pipelines, frozen estimators and the wrappers that add nothing at predict time.
"""

from copy import copy

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skcalib._base.external_score import ExternalScore
from skcalib._base.inner.nesting import real_steps, unfreeze
from skcalib._base.inner.scores import reads_margins
from skcalib._base.scores import ScoreColumn
from skcalib._data.frames import ColumnKey, as_column_list
from skcalib._model.plan import Plan, Stage
from skcalib._model.sources import LiveScore


def plan_of(model: object) -> Plan:
    """Return the plan of a model that can be served without its Python objects."""
    plan = find_plan(model)
    if isinstance(plan, LiveScore):
        raise TypeError(
            f"{plan.name} cannot be exported. Pass a temperature, group isotonic, MBCT "
            "or refine calibrator over ScoreColumn, a Pipeline of them, a "
            "KaplanMeierWinRate or an OutbidRate. A search holds its model in "
            "best_estimator_. Store any other object with skops or pickle."
        )
    for stage in plan.walk():
        if isinstance(stage.source, LiveScore):
            raise TypeError(
                f"This {stage.name} wraps a live {stage.source.name}, which cannot be "
                "exported. Take its map alone with detach(), which reads the score "
                "from a ScoreColumn, or store it whole with skops."
            )
    return plan


def find_plan(model: object) -> Plan | LiveScore:
    """Return a model's plan, or else name the part of it that has none."""
    model = unfreeze(model)
    if hasattr(model, "_plan"):
        plan: Plan | LiveScore = model._plan()
        return plan
    if isinstance(model, Pipeline) and (steps := real_steps(model)):
        stages: list[Stage] = []
        for step in steps:
            if isinstance(plan := find_plan(step), LiveScore):
                return plan
            stages += plan.stages
        return Plan(tuple(stages))
    return LiveScore(type(model).__name__)


def served_model(model: object) -> object:
    """Return the model to store: the one inside wrappers that add nothing to it."""
    inner = unfreeze(model)
    if not hasattr(inner, "_served_model"):
        return model
    check_is_fitted(inner)
    served = inner._served_model()
    if inner._renumbering():
        raise ValueError(
            f"This {type(inner).__name__} hides columns of an array from the model "
            "inside it, which would then read the wrong ones. Fit it on a dataframe, "
            "or take its estimator_ and leave those columns out."
        )
    return served_model(served)


def detach(
    model: BaseEstimator, column: ColumnKey | list[ColumnKey] | None
) -> BaseEstimator:
    """Return a calibrator with a ``ScoreColumn`` in the place of its classifier."""
    check_is_fitted(model)
    # A shallow copy is safe, since fitting only rebinds attributes.
    inner, result = unfreeze(model.estimator_), copy(model)
    if column is None and not _has_classifier(model):
        return result
    if "n_features_in_" not in vars(model):
        raise ValueError(
            f"This {type(model).__name__} has learned nothing, so it has no map to "
            "detach. Fit it, or build a new one over ScoreColumn."
        )
    keys = _score_keys(model, column)
    if _is_calibrator(inner):
        result.estimator_ = detach(inner, keys if isinstance(keys[0], str) else None)
        frozen = isinstance(model.estimator, FrozenEstimator)
        result.estimator = (FrozenEstimator if frozen else clone)(result.estimator_)
        if frozen:
            result.estimator_ = result.estimator
        if model._inner_columns_ is not None:
            result._inner_columns_ = _extend(model._inner_columns_, keys)
    else:
        result.estimator = _score_column(model, keys)
        result.estimator_ = result._fixed_estimator()
        result.hide_columns, result._inner_columns_ = (), None
        result._score_columns_ = keys
    if hasattr(model, "feature_names_in_"):
        names = _extend(list(model.feature_names_in_), keys)
        result.feature_names_in_ = np.array(names, dtype=object)
        result.n_features_in_ = len(names)
    else:
        result.n_features_in_ += len(keys)
    return result


def _is_calibrator(model: BaseEstimator) -> bool:
    return hasattr(model, "map_") and is_classifier(model)


def _has_classifier(model: BaseEstimator) -> bool:
    inner = unfreeze(model.estimator_)
    if _is_calibrator(inner):
        return _has_classifier(inner)
    return not isinstance(inner, ScoreColumn)


def _extend(names: list[ColumnKey], keys: list[ColumnKey]) -> list[ColumnKey]:
    return list(dict.fromkeys([*names, *keys]))


def _score_keys(model: BaseEstimator, column: object) -> list[ColumnKey]:
    """Return the columns that will hold the score."""
    n_classes = len(getattr(model, "classes_", ()))
    n_scores = n_classes if n_classes > 2 else 1
    if not hasattr(model, "feature_names_in_"):
        last = list(range(model.n_features_in_, model.n_features_in_ + n_scores))
        if as_column_list(column, "column") not in ([], last):
            raise ValueError(
                f"column={column!r} cannot be used: the model was fitted without "
                f"names, so it reads the score at {last}. Leave column at None."
            )
        return list(last)
    keys = as_column_list("score" if column is None else column, "column")
    if len(keys) == 1 < n_scores:
        keys = [f"{keys[0]}_{label}" for label in model.classes_]
    if len(keys) != n_scores or not all(isinstance(key, str) for key in keys):
        raise ValueError(f"column={column!r} must give {n_scores} name(s) as strings.")
    if taken := [field.name for field in model.fields_ if field.name in keys]:
        raise ValueError(
            f"The calibrator reads a field from column {taken[0]!r}, so the score "
            "cannot go there. Pass another name to detach()."
        )
    return keys


def _score_column(model: BaseEstimator, keys: list[ColumnKey]) -> ScoreColumn:
    if not is_classifier(model):
        return ScoreColumn(keys[0], kind="value")
    inner = unfreeze(model.estimator_)
    kind = "logit" if reads_margins(inner, any_scale=True) else "probability"
    if isinstance(inner, ExternalScore):
        kind = inner.kind
    if len(keys) > 1:
        return ScoreColumn(keys, kind=kind)
    # A decision function scores the second class, and a logged score keeps its own.
    scored = 1 if kind == "logit" else model._positive_index(strict=False)
    if isinstance(inner, ExternalScore):
        scored = inner._positive_index(strict=False)
    label = model.classes_.tolist()[scored]
    plain = scored == 1 and model.pos_label is None and not isinstance(label, str)
    return ScoreColumn(keys[0], kind=kind, pos_label=None if plain else label)
