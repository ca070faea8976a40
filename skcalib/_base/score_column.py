"""A logged score, presented as a classifier."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from skcalib._base.classifier import atomic
from skcalib._base.external_score import ExternalScore
from skcalib._base.parameters import check_choice
from skcalib._base.protocols import Label
from skcalib._data.columns import read_number_block
from skcalib._data.frames import ColumnKey, MatrixLike, VectorLike, as_column_list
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

    @atomic
    def fit(
        self, X: MatrixLike, y: VectorLike, sample_weight: VectorLike | None = None
    ) -> Self:
        """Check the scores and record the classes.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            Rows that hold the score.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Checked, and otherwise unused.

        Returns
        -------
        self
        """
        if self.kind == "value":
            self._read(self._record_input(X, y))
            return self
        X, _, _ = self._start_fit(X, y, sample_weight, min_classes=1)
        self._read(X)
        if len(self._columns()) == 1:
            self._positive_index()
        return self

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
