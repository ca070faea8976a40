"""A logged score, and a function that scores rows, presented as estimators."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from skcalib._base.external_score import ExternalScore
from skcalib._base.inner.nesting import check_input_is_safe, comes_from, fitted_names
from skcalib._base.parameters import Label, check_choice
from skcalib._data.columns import read_number_block
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    as_column_list,
    column_names,
    is_frame,
    resolve_column,
    select_columns,
)
from skcalib._model.sources import check_scores


class ScoreColumn(ExternalScore):
    """Read the logged score of a model that is served elsewhere.

    It learns nothing, so a wrapper uses it as it is, with no cross-fitting.

    Parameters
    ----------
    column : str, int or list of them
        The column of ``X`` that holds the positive class's score. A list gives one
        column for each class, in the sorted order of the labels.
    kind : {"probability", "logit", "value"}, default="probability"
        The scale of the score. A row's multiclass probabilities are normalised.
        "value" is a predicted amount, such as revenue, for :class:`MBCTRegressor`. The
        column is then a regressor, and ``predict`` returns it.
    pos_label : label, default=None
        The class that a single column scores: the greater label by default. String
        labels need it, here or on the wrapper.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels. Before ``fit`` they are taken to be 0, 1, ...

    Examples
    --------
    >>> import pandas as pd
    >>> from skcalib import ScoreColumn
    >>> ScoreColumn("pctr").predict_proba(pd.DataFrame({"pctr": [0.1, 0.25]}))
    array([[0.9 , 0.1 ],
           [0.75, 0.25]])
    """

    def __init__(
        self,
        column: ColumnKey | Sequence[ColumnKey],
        *,
        kind: str = "probability",
        pos_label: Label = None,
    ) -> None:
        self.column = column
        self.kind = kind
        self.pos_label = pos_label

    def _columns(self) -> list[ColumnKey]:
        check_choice(self.kind, "kind", ["probability", "logit", "value"])
        if not (columns := as_column_list(self.column, "column")):
            raise ValueError(f"column={self.column!r} names no column. Name the score.")
        if self.kind == "value" and (len(columns) > 1 or self.pos_label is not None):
            raise ValueError(
                f"{self!r} predicts a value, so it takes one column and no pos_label."
            )
        return columns

    def _read(self, X: MatrixLike) -> np.ndarray:
        columns = self._columns()
        return check_scores(read_number_block(X, columns), self.kind, columns)

    def _known_classes(self, seen: np.ndarray) -> np.ndarray:
        n_classes = max(2, len(self._columns()))
        if len(seen) == n_classes:
            return seen
        if set(seen.tolist()) <= set(range(n_classes)):
            return np.arange(n_classes).astype(seen.dtype)
        if len(seen) > n_classes == 2:
            raise ValueError(
                f"Only binary classification is supported by column={self.column!r}, "
                f"but y has {len(seen)} classes. List one column for each class."
            )
        found = "one class" if len(seen) == 1 else f"{len(seen)} classes"
        raise ValueError(
            f"column={self.column!r} scores {n_classes} classes, but y has {found}. "
            f"Give rows of every class, or number the labels 0 to {n_classes - 1}."
        )

    def __getattr__(self, name: str) -> Any:
        if name == "classes_" and "column" in vars(self) and self.kind != "value":
            return np.arange(max(2, len(self._columns())))
        raise AttributeError(
            f"{type(self).__name__!r} object has no attribute {name!r}"
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if tags.classifier_tags:
            tags.classifier_tags.multi_class = np.size(self.column) > 2
        return tags


class ScoreFunction(ExternalScore):
    """Score rows with a function, such as the ``predict`` of a native Booster.

    It learns nothing, so a wrapper uses it as it is, with no cross-fitting. The model
    behind it should not have been trained on the rows that the wrapper is fitted on.

    Read more in the :ref:`guide <guide-classifiers>`.

    Parameters
    ----------
    function : callable
        Takes ``X`` and returns the positive class's score for each row, or one column
        for each class in the sorted order of the labels. A method of a model that
        knows its columns by name gets just those. The ``predict`` of an XGBoost
        Booster gets them as a ``DMatrix``. Clones share the function.
    kind : {"probability", "logit", "value"}, default="probability"
        The scale of the score. A row's multiclass probabilities are normalised.
        "value" is a predicted amount, such as revenue, for :class:`MBCTRegressor`.
    pos_label : label, default=None
        The class that a single column scores: the greater label by default. String
        labels need it, here or on the wrapper.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels. Before ``fit`` they are taken to be 0 and 1.

    Examples
    --------
    >>> import pandas as pd
    >>> from skcalib import ScoreFunction
    >>> score = ScoreFunction(lambda X: X["clicks"] / X["views"])
    >>> score.predict_proba(pd.DataFrame({"clicks": [1, 5], "views": [10, 20]}))
    array([[0.9 , 0.1 ],
           [0.75, 0.25]])
    """

    def __init__(
        self,
        function: Callable[[MatrixLike], ArrayLike],
        *,
        kind: str = "probability",
        pos_label: Label = None,
    ) -> None:
        self.function = function
        self.kind = kind
        self.pos_label = pos_label

    def _read(self, X: MatrixLike) -> np.ndarray:
        check_choice(self.kind, "kind", ["probability", "logit", "value"])
        if not callable(self.function):
            raise TypeError(
                f"function must be callable, got {self.function!r}. For a Booster, "
                "pass booster.predict."
            )
        score = np.asarray(self.function(self._argument(X)), dtype=np.float64)
        score = score[:, None] if score.ndim == 1 else score
        n_rows = X.shape[0]
        if self.kind == "value":
            if score.shape != (n_rows, 1):
                raise ValueError(
                    f"function returned shape {score.shape} for {n_rows} rows. With "
                    "kind='value' it must return one number for each row."
                )
            return check_scores(score, self.kind, ["The function's value"])
        n_classes = len(self.classes_)
        if n_classes > 2 and score.shape == (n_rows, 1):
            raise ValueError(
                "Only binary classification is supported by a function that gives one "
                f"score, but y has {n_classes} classes. Return a column for each."
            )
        widths = (1, 2) if n_classes == 2 else (n_classes,)
        if score.shape not in [(n_rows, width) for width in widths]:
            raise ValueError(
                f"function returned shape {score.shape} for {n_rows} rows and "
                f"{n_classes} classes. It must return one column for each class, or "
                "for two classes just the positive one's."
            )
        columns = range(score.shape[1])
        return check_scores(
            score, self.kind, [f"The function's score {i}" for i in columns]
        )

    def _argument(self, X: MatrixLike) -> Any:
        """Return ``X`` as the model behind a bound method needs it."""
        model = getattr(self.function, "__self__", None)
        if is_frame(X):
            # A Booster reads columns by position, so another order would go unnoticed.
            available = column_names(X)
            if set(names := fitted_names(model, available)) & set(available):
                X = select_columns(X, [resolve_column(X, name) for name in names])
        check_input_is_safe(model, X)
        is_booster = comes_from(model, "xgboost") and not hasattr(model, "fit")
        if is_booster and self.function.__name__ == "predict":
            import xgboost

            return xgboost.DMatrix(X, enable_categorical=True)
        return X

    def _known_classes(self, seen: np.ndarray) -> np.ndarray:
        if len(seen) == 1 and seen.tolist()[0] in (0, 1):
            return np.arange(2).astype(seen.dtype)
        return seen

    def _is_multiclass(self) -> bool:
        # The tags cannot promise this, since it shows only when the function is called.
        return True

    def __getattr__(self, name: str) -> Any:
        if name == "classes_" and vars(self).get("kind") != "value":
            return np.arange(2)
        raise AttributeError(
            f"{type(self).__name__!r} object has no attribute {name!r}"
        )

    def __sklearn_clone__(self) -> Self:
        # The default would copy the whole model behind a bound method.
        return type(self)(**self.get_params(deep=False))
