"""Read any fitted classifier's score as logits, in the sorted order of its classes."""

from inspect import isclass

import numpy as np
from sklearn.base import BaseEstimator

from skcalib._base.external_score import ExternalScore
from skcalib._base.inner.nesting import (
    check_input_is_safe,
    comes_from,
    last_step,
    thawed_step,
    unfreeze,
)
from skcalib._data.frames import MatrixLike
from skcalib._data.vectors import refuse_rows
from skcalib._math.link import to_log, to_logit
from skcalib._model.sources import LARGEST_LOGIT

#: Rounding may take a probability this far outside [0, 1].
ROUNDING = 1e-6
#: In float64, the probability of any larger logit is exactly 1.
SATURATED_LOGIT = 37.0
#: With these objectives, XGBoost's ``predict_proba`` holds no probabilities.
XGBOOST_MARGINS = ("binary:logitraw", "binary:hinge")


def check_scorer(estimator: object) -> None:
    """Require an estimator that can give scores."""
    if (
        isclass(estimator)
        or not hasattr(estimator, "fit")
        or not (
            hasattr(estimator, "predict_proba")
            or hasattr(estimator, "decision_function")
        )
    ):
        raise TypeError(
            "estimator must be a classifier with predict_proba or decision_function, "
            f"got {estimator!r}. For a logged score, pass ScoreColumn(column), and for "
            "a native Booster, ScoreFunction(booster.predict). For values such as "
            "revenue, use MBCTRegressor."
        )


def predict_logits(
    model: BaseEstimator, X: MatrixLike, positive: int = 1, *, any_scale: bool = False
) -> np.ndarray:
    """Return a fitted classifier's finite logits.

    Two classes give shape (n,), for the class at ``positive`` among the sorted ones.
    More give (n, n_classes). A caller that learns the scale of the score passes
    ``any_scale``, and then gets margins in place of probabilities that are clipped.
    """
    if isinstance(source := unfreeze(model), ExternalScore):
        z, scored = source._logits(X), source._positive_index(strict=False)
        if z.shape[1] == 1:
            return z[:, 0] if scored == positive else -z[:, 0]
    else:
        check_input_is_safe(model, X)
        classes = getattr(model, "classes_", None)
        order = np.argsort(classes) if classes is not None and len(classes) else None
        if order is not None and len(order) == 2:
            positive, order = order[positive], None
        if reads_margins(model, any_scale=any_scale):
            z = _margins(model, X)
            z = z if z.shape[1] > 1 or positive == 1 else -z
        else:
            z = _logits_of_probabilities(model, X, positive)
        total = z.sum(axis=1)
        refuse_rows(np.isnan(total), total, "The estimator's score", "Check its input.")
        if order is not None and len(order) > 2:
            _check_one_column_for_each_class(model, z, len(order))
            return z[:, order]
        if classes is not None and len(classes) == 2 and z.shape[1] > 1:
            _check_one_column_for_each_class(model, z, 2)
    if z.shape[1] == 2:
        return z[:, positive] - z[:, 1 - positive]
    return z if z.shape[1] > 2 else z[:, 0]


def reads_margins(model: BaseEstimator, *, any_scale: bool) -> bool:
    """Tell whether a classifier's score is its margin, and not its probability.

    This depends on the model alone, so that a row's score is the same in any batch.
    """
    final = thawed_step(model, -1)
    if comes_from(final, "xgboost"):
        return final.objective in XGBOOST_MARGINS
    if comes_from(final, "lightgbm"):
        return callable(final.objective)
    is_clipped = getattr(final, "loss", None) == "modified_huber"
    return not hasattr(model, "predict_proba") or (any_scale and is_clipped)


def _has_margins(model: BaseEstimator) -> bool:
    final = thawed_step(model, -1)
    boosters = ("xgboost", "lightgbm", "catboost")
    return hasattr(final, "decision_function") or any(
        comes_from(final, library) for library in boosters
    )


def _margins(model: BaseEstimator, X: MatrixLike) -> np.ndarray:
    """Return one column for the second of two classes, or one for each class."""
    final, X = last_step(model, X)
    if comes_from(final, "xgboost"):
        z = final.predict(X, output_margin=True)
    elif comes_from(final, "lightgbm"):
        z = final.predict_proba(X, raw_score=True)
    elif comes_from(final, "catboost"):
        z = final.predict(X, prediction_type="RawFormulaVal")
    else:
        z = final.decision_function(X)
    z = np.asarray(z, dtype=np.float64)
    z = z[:, None] if z.ndim == 1 else z
    if z.shape[1] > 2 and getattr(final, "decision_function_shape", None) == "ovo":
        raise ValueError(
            f"The decision function of {final!r} scores pairs of classes, not "
            "classes. Set decision_function_shape='ovr'."
        )
    return z.clip(-LARGEST_LOGIT, LARGEST_LOGIT)


def _logits_of_probabilities(
    model: BaseEstimator, X: MatrixLike, positive: int
) -> np.ndarray:
    """Return one column for the positive of two classes, or one for each class."""
    proba = np.asarray(model.predict_proba(X), dtype=np.float64)
    if proba.ndim != 2 or proba.shape[1] < 2:
        raise ValueError(
            f"predict_proba of {unfreeze(model)!r} returned shape {proba.shape}, and "
            "not one column for each of two or more classes. For a model that gives "
            "one score, pass ScoreFunction(model.predict_proba)."
        )
    if (outside := np.abs(proba - 0.5) > 0.5 + ROUNDING).any():
        raise ValueError(
            f"predict_proba of {unfreeze(model)!r} returned {proba[outside][0]:g}, "
            "which is no probability. Train it on log loss, or pass its margin as "
            "ScoreFunction(function, kind='logit')."
        )
    if proba.shape[1] > 2:
        return to_log(proba.clip(0, 1))
    p = proba[:, positive].clip(0, 1)
    z = to_logit(p)
    if (saturated := (p == 0) | (p == 1)).any() and _has_margins(model):
        # These rows tie. Their margins order them, beyond all the other rows.
        margin = _margins(model, X)[saturated, -1] * (1 if positive else -1)
        side = np.sign(z[saturated])
        z[saturated] = side * (SATURATED_LOGIT + np.log1p((side * margin).clip(0)))
    return z[:, None]


def _check_one_column_for_each_class(
    model: BaseEstimator, z: np.ndarray, n_classes: int
) -> None:
    if z.shape[1] != n_classes:
        raise ValueError(
            f"{unfreeze(model)!r} has {n_classes} classes, but its score has "
            f"{z.shape[1]} columns. Pass a ScoreFunction that gives one for each class."
        )
