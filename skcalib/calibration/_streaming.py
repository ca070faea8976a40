"""Let a calibrator start as the identity, and learn batch by batch."""

from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import column_or_1d, validate_data

from skcalib._base.classifier import atomic, class_positions
from skcalib._base.inner.nesting import is_fixed, unfreeze
from skcalib._base.mapped import MapMixin
from skcalib._base.scores import ScoreColumn
from skcalib._data.frames import (
    MatrixLike,
    VectorLike,
    as_array,
    as_matrix_like,
    column_names,
    drop_columns,
    is_frame,
    select_columns,
    take_rows,
)
from skcalib._data.vectors import (
    check_length,
    encode_labels,
)
from skcalib._data.weights import Weights
from skcalib._model.curves import Curves
from skcalib._model.maps import CalibrationMap


class StreamingMixin(MapMixin):
    """Gives a calibrator ``partial_fit``.

    Subclasses implement ``_start_stream``, which sets ``fields_`` and ``state_``, and
    ``_learn``, which rebinds them and ``map_`` so that a failure changes nothing.
    """

    __metadata_request__partial_fit = {"sample_weight": True, "importance": True}  # noqa: RUF012

    @atomic
    def partial_fit(
        self,
        X: MatrixLike,
        y: VectorLike,
        classes: VectorLike | None = None,
        sample_weight: VectorLike | None = None,
        *,
        importance: VectorLike | None = None,
    ) -> Self:
        """Learn from the next batch. One that is rejected changes nothing.

        The estimator is never updated. If it needs fitting, the first call is ``fit``.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The impressions. One row will do.
        y : array-like of shape (n_samples,)
            Their labels, which may all be of one class.
        classes : array-like of shape (2,), default=None
            Both labels. Needed only if a first batch lacks one, and they are neither
            0 and 1 nor known to a frozen estimator.
        sample_weight : array-like of shape (n_samples,), default=None
            As in ``fit``. Their unit may differ from batch to batch.
        importance : array-like of shape (n_samples,), default=None
            As in ``fit``.

        Returns
        -------
        self
        """
        self._check_parameters()
        labels = None if classes is None else encode_labels(classes, "classes")[0]
        if not self._has_learned() and not is_fixed(self.estimator):
            self.fit(X, y, sample_weight, importance=importance)
        else:
            if not self._has_learned():
                self._open(X, y, labels)
            self._take_batch(X, y, sample_weight, importance)
        if labels is not None and labels.tolist() != self.classes_.tolist():
            raise ValueError(
                f"classes={labels.tolist()} differs from the model's classes, "
                f"{self.classes_.tolist()}. Pass those, or call fit to start again."
            )
        return self

    def _start_stream(self, X: MatrixLike) -> None:
        raise NotImplementedError

    def _learn(
        self, X: MatrixLike, logit: np.ndarray, y: np.ndarray, weights: Weights
    ) -> None:
        raise NotImplementedError

    def _fit_scores(
        self, X: MatrixLike, logit: np.ndarray, y: np.ndarray, weights: Weights
    ) -> None:
        self._start_stream(X)
        self._learn(X, logit, y, weights)

    def _has_learned(self) -> bool:
        return "state_" in vars(self)

    def _open(self, X: MatrixLike, y: VectorLike, labels: np.ndarray | None) -> None:
        """Set up all that ``fit`` does before it learns, around a fixed estimator."""
        if labels is not None and len(labels) and y is not None:
            # A row of each class stands in for the batch, which may lack one.
            X = as_matrix_like(X)
            X = take_rows(X, np.zeros(len(labels) if X.shape[0] else 0, dtype=int))
            y = labels
        elif y is not None and isinstance(unfreeze(self.estimator), ScoreColumn):
            seen = encode_labels(y)[0].tolist()
            if len(seen) == 1 and seen[0] not in (0, 1):
                raise ValueError(
                    f"The first batch holds only one class, {seen[0]!r}. Name both "
                    "with partial_fit(X, y, classes=...)."
                )
        X, _, _ = self._start_fit(X, y, None, min_classes=1)
        self._check_columns(X)
        self._score_columns_ = self._find_score_columns(X)
        self.estimator_ = self._fixed_estimator()
        self._start_stream(X)

    def _take_batch(
        self,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike | None,
        importance: VectorLike | None,
    ) -> None:
        X = self._start_predict(X)
        if not (n_rows := X.shape[0]):
            raise ValueError(f"X has 0 samples (shape={X.shape}). Skip empty batches.")
        seen, index = encode_labels(column_or_1d(as_array(y), warn=True))
        check_length(index, n_rows, "y")
        target = class_positions(self.classes_, seen, index)
        clicked = (target == self._positive_index(strict=False)).astype(np.float64)
        weights = Weights.check(n_rows, sample_weight, importance)
        logit = self._logits(X)
        if not weights.weight.all():
            rows = np.flatnonzero(weights.weight)
            X, logit, clicked = (take_rows(part, rows) for part in (X, logit, clicked))
            weights = weights[rows]
        self._learn(X, logit, clicked, weights)

    def _inner_input(self, X: MatrixLike) -> MatrixLike:
        if "_inner_columns_" in vars(self):
            return super()._inner_input(X)
        X = drop_columns(X, self._hidden_columns())
        if not is_frame(X):
            return X
        return select_columns(X, self._choose_inner_columns(column_names(X)))

    def _with_proba(self, X: MatrixLike, proba: np.ndarray) -> MatrixLike:
        if self._has_learned():
            return super()._with_proba(X, proba)
        named = copy(self)
        validate_data(named, X, skip_check_array=True)
        return super(StreamingMixin, named)._with_proba(X, proba)

    def __getattr__(self, name: str) -> Any:
        """Stand in for the fitted attributes, before any data, as the identity."""
        served = ("estimator_", "classes_", "fields_", "map_", "_score_columns_")
        if name not in served or not is_fixed(vars(self).get("estimator")):
            raise AttributeError(
                f"{type(self).__name__!r} object has no attribute {name!r}"
            )
        inner = unfreeze(self.estimator)
        logged = isinstance(inner, ScoreColumn)
        if name == "estimator_":
            if logged and inner.pos_label is None:
                return clone(inner).set_params(pos_label=self.pos_label)
            return self.estimator
        if name == "classes_":
            return inner.classes_
        if name == "_score_columns_":
            return inner._columns() if logged else []
        return [] if name == "fields_" else CalibrationMap(Curves.line())

    def __sklearn_is_fitted__(self) -> bool:
        # Before any data, other labels than the estimator's have no known order.
        classes = list(getattr(self, "classes_", ()))
        return len(classes) == 2 and (
            self._has_learned() or self.pos_label in (None, *classes)
        )
