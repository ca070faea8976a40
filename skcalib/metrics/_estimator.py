"""Get a metric's arguments from a fitted classifier and its input."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skcalib._base.classifier import class_positions
from skcalib._base.inner import unfreeze, walk
from skcalib._data.columns import get_column
from skcalib._data.frames import MatrixLike, as_column_list, as_matrix_like
from skcalib._data.vectors import encode_labels, positive_index


def click_index(estimator: Any, pos_label: Any) -> int:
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


def read_clicks(estimator: Any, y: Any, click: int) -> np.ndarray:
    """Return 1 where the label is ``estimator.classes_[click]``, and 0 elsewhere."""
    target = class_positions(estimator.classes_, *encode_labels(y))
    return (target == click).astype(np.int64)


def predict_clicks(
    estimator: Any, X: MatrixLike, y: Any, pos_label: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels as 0 and 1, and the predicted probability of a 1."""
    click = click_index(estimator, pos_label)
    return read_clicks(estimator, y, click), estimator.predict_proba(X)[:, click]


def read_named(X: MatrixLike, keys: Any, parameter: str) -> dict[str, Any]:
    """Return the columns of ``X`` that a parameter names."""
    table = as_matrix_like(X)
    return {str(key): get_column(table, key) for key in as_column_list(keys, parameter)}
