"""Fit any classifier to rows that hold both labels, each with a weight."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone

from skcalib._base.inner import fit_clone, is_fixed, walk
from skcalib._base.inner.fit_params import (
    declines,
    replace_validation,
    validation_tables,
)
from skcalib._base.inner.nesting import end_step
from skcalib._base.inner.rows import TrainingRows
from skcalib._base.wrapper import WrapperMixin
from skcalib._data.frames import MatrixLike
from skcalib._math.resample import draw_labels

#: One row in this many is held out for early stopping. More would judge the stop
#: better, and leave fewer rows to learn from.
HOLD_OUT_EVERY = 5


def fit_soft(
    estimator: BaseEstimator,
    X: MatrixLike,
    y: np.ndarray,
    label_weight: np.ndarray,
    sample_weight: np.ndarray | None = None,
    importance: np.ndarray | None = None,
    *,
    keep_validation: bool = False,
    classes: np.ndarray | None = None,
    **params: Any,
) -> Any:
    """Fit a clone, giving row ``i`` label ``c`` with weight ``label_weight[i, c]``.

    Target encoders see each row once, with its observed label ``y``. A validation set
    among ``params`` has the user's labels, which are seldom this fit's target. So
    held-out rows take its place, unless ``keep_validation`` says that they are.
    The clone learns the labels 0 and 1, or, if no row holds both, their ``classes``.
    """
    factor = label_weight.sum(axis=1)
    target = np.divide(
        label_weight[:, 1], factor, out=np.zeros(len(y)), where=factor > 0
    )
    labels = draw_labels(target)
    if not np.allclose(factor, 1, rtol=0, atol=1e-12):
        _check_takes_correction(estimator)
        sample_weight = factor if sample_weight is None else factor * sample_weight
    if sample_weight is not None:
        importance = factor if importance is None else factor * importance
    named = labels if classes is None else classes[labels]
    rows = TrainingRows(X, named, params, sample_weight, importance)
    if (labels != target).any():
        rows = replace(rows, soft_target=target)
    if (labels != y).any():
        rows = replace(rows, observed_label=y)
    del target  # A large log's arrays would otherwise all live through the fit.
    if not factor.all():
        rows = rows.take(np.flatnonzero(factor))
    if validation_tables(params) and not keep_validation:
        rows = _hold_out(rows)
    model = _for_indices(estimator) if classes is None else estimator
    return fit_clone(model, rows.X, rows.y, **rows.per_row(), **rows.params)


def _hold_out(rows: TrainingRows) -> TrainingRows:
    """Move a stratified share of the rows into the validation set."""
    order = np.random.default_rng(0).permutation(len(rows.y))
    order = order[np.argsort(rows.y[order], kind="stable")]
    held = np.zeros(len(order), dtype=bool)
    held[order[HOLD_OUT_EVERY // 2 :: HOLD_OUT_EVERY]] = True
    # Each library has its own name for a validation set's weights. Drawing the rows by
    # weight suits them all.
    validation = rows.take(np.flatnonzero(held)).resampled()
    params = replace_validation(rows.params, validation.X, validation.y)
    return replace(rows, params=params).take(np.flatnonzero(~held))


def _check_takes_correction(estimator: BaseEstimator) -> None:
    if declines(model := end_step(estimator, -1), "sample_weight"):
        raise ValueError(
            f"This method works through sample weights, but {model!r} declines them. "
            "Remove its set_fit_request(sample_weight=...)."
        )


def _for_indices(estimator: BaseEstimator) -> Any:
    """Clear each ``pos_label``, which names one of the user's labels, not 0 or 1."""
    keys = [key for key in estimator.get_params() if key.split("__")[-1] == "pos_label"]
    return clone(estimator).set_params(**dict.fromkeys(keys)) if keys else estimator


def check_trainable(estimator: object, purpose: str) -> None:
    """Refuse a frozen model or a logged score where one has to be trained."""
    if is_fixed(estimator):
        raise ValueError(
            f"{purpose} has to train its estimator, but got a "
            f"{type(estimator).__name__}. Pass an unfitted classifier."
        )


def check_keeps_weights(wrapper: WrapperMixin) -> None:
    """Refuse a reweighting model inside a wrapper that matches the logged clicks."""
    for part in walk(wrapper):
        if getattr(type(part), "_reweights_rows", False):
            name, inner = type(wrapper).__name__, type(part).__name__
            raise ValueError(
                f"{name} around {inner} would undo its correction. Nest them as "
                f"{inner}({name}(classifier))."
            )
