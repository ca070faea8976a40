"""Get a metric's arguments from a fitted model and its input."""

from collections.abc import Sequence

import numpy as np
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils.validation import check_is_fitted

from skcalib._base.classifier import class_positions
from skcalib._base.inner.nesting import thawed_step, unfreeze, walk
from skcalib._data.columns import get_column
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    VectorLike,
    as_column_list,
    as_matrix_like,
)
from skcalib._data.vectors import encode_labels, positive_index
from skcalib.metrics._types import Label


def predicts_values(estimator: BaseEstimator) -> bool:
    """Tell a regressor, or a logged score of values, from a classifier."""
    model = thawed_step(estimator, -1)
    if getattr(model, "kind", None) == "value":
        return True
    return not hasattr(model, "predict_proba") and is_regressor(model)


def click_index(estimator: BaseEstimator, pos_label: Label | None) -> int:
    """Return where the click stands in ``classes_``, by default as the model says."""
    check_is_fitted(estimator)
    if len(estimator.classes_) != 2:
        raise ValueError(
            "Only binary classification is supported, but the estimator has "
            f"{len(estimator.classes_)} classes."
        )
    for part in walk(unfreeze(estimator)):
        if pos_label is None:
            pos_label = getattr(part, "pos_label", None)
    return positive_index(estimator.classes_, pos_label)


def read_clicks(estimator: BaseEstimator, y: VectorLike, click: int) -> np.ndarray:
    """Return 1 where the label is ``estimator.classes_[click]``, and 0 elsewhere."""
    target = class_positions(estimator.classes_, *encode_labels(y))
    return (target == click).astype(np.int64)


def predict_clicks(
    estimator: BaseEstimator, X: MatrixLike, y: VectorLike, pos_label: Label | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels as 0 and 1, and the predicted probability of a 1."""
    click = click_index(estimator, pos_label)
    return read_clicks(estimator, y, click), estimator.predict_proba(X)[:, click]


def read_named(
    X: MatrixLike, keys: ColumnKey | Sequence[ColumnKey] | None, parameter: str
) -> dict[str, VectorLike]:
    """Return the columns of ``X`` that a parameter names."""
    table = as_matrix_like(X)
    return {str(key): get_column(table, key) for key in as_column_list(keys, parameter)}
