"""What every classifier of the package has in common."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from skcalib._data.frames import (
    MatrixLike,
    VectorLike,
    as_array,
    as_matrix_like,
    column_names,
    is_frame,
)
from skcalib._data.unseen import expect_unseen
from skcalib._data.vectors import (
    check_length,
    check_weights,
    encode_labels,
    positive_index,
)

Method = TypeVar("Method", bound=Callable[..., Any])


def atomic(fit: Method) -> Method:
    """Restore the estimator's attributes if ``fit`` raises.

    The method must rebind attributes, not change the objects that they hold. It may
    predict rows that it held out, without a warning about their unseen ids.
    """

    @wraps(fit)
    def wrapped(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        try:
            with expect_unseen():
                return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, wrapped)


class InputMixin:
    """Record the width and names of ``X`` at fit, and check them at predict time."""

    n_features_in_: int

    def _record_input(self, X: MatrixLike, y: object) -> MatrixLike:
        """Refuse an empty ``X`` or a missing ``y``, and record the columns."""
        name = type(self).__name__
        X = as_matrix_like(X)
        if y is None:
            raise ValueError(
                f"{name} requires y to be passed, but the target y is None."
            )
        if not X.shape[0]:
            raise ValueError(f"X has 0 samples (shape={X.shape}). {name} needs rows.")
        if 0 in X.shape:
            raise ValueError(
                f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is "
                "required."
            )
        validate_data(self, X, skip_check_array=True)
        return X

    def _start_predict(self, X: MatrixLike) -> MatrixLike:
        """Check that the model is fitted, and that it can find its columns in ``X``."""
        if not hasattr(self, "n_features_in_"):
            check_is_fitted(self)
            return as_matrix_like(X)
        self._check_width(X := as_matrix_like(X))
        return X

    def _check_width(self, X: MatrixLike, name: str = "X") -> None:
        """Require the fitted width, unless the columns are found by their labels.

        After a fit without names, a frame of named columns is read by position.
        """
        if is_frame(X) and (
            hasattr(self, "feature_names_in_")
            or not all(isinstance(column, str) for column in column_names(X))
        ):
            return
        if len(X.shape) == 1:
            raise ValueError(
                f"{name} must be 2-dimensional, but its shape is {X.shape}. Reshape "
                f"your data with {name}.reshape(-1, 1) or {name}.reshape(1, -1)."
            )
        if X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"{name} has {X.shape[1]} features, but {type(self).__name__} is "
                f"expecting {self.n_features_in_} features as input. Its columns are "
                "matched by position with those given to fit."
            )


class BaseClassifier(InputMixin, ClassifierMixin, BaseEstimator):
    """A probabilistic classifier that reads the columns it needs from ``X``.

    Subclasses start ``fit`` with ``_start_fit`` and ``predict_proba`` with
    ``_start_predict``. They are binary unless their tags say otherwise.
    """

    __metadata_request__fit = {"sample_weight": True}  # noqa: RUF012
    __metadata_request__score = {"sample_weight": True}  # noqa: RUF012

    classes_: np.ndarray

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return one column of probabilities for each of ``classes_``."""
        raise NotImplementedError

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return the most probable class of each row.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def score(
        self, X: MatrixLike, y: VectorLike, sample_weight: VectorLike | None = None
    ) -> float:
        """Return the negative log loss, since accuracy says nothing of rare clicks.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to score.
        y : array-like of shape (n_samples,)
            Their labels, which may all be of one class.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        float
            Higher is better, and 0 is perfect.
        """
        proba = self.predict_proba(X)
        target = class_positions(self.classes_, *encode_labels(y))
        check_length(target, len(proba), "y")
        likelihood = proba[np.arange(len(proba)), target].clip(np.finfo(float).eps)
        weight = check_weights(sample_weight, len(proba))
        return float(np.average(np.log(likelihood), weights=weight))

    def _known_classes(self, seen: np.ndarray) -> np.ndarray:
        """Return ``classes_``, given the sorted labels that ``y`` holds."""
        return seen

    def _start_fit(
        self,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike | None,
        *,
        min_classes: int = 2,
    ) -> tuple[MatrixLike, np.ndarray, np.ndarray]:
        """Check the inputs and set ``classes_`` and the input's width and names.

        Returns ``X``, each row's position in ``classes_``, and float64 weights.
        """
        name, X = type(self).__name__, self._record_input(X, y)
        seen, index = encode_labels(column_or_1d(as_array(y), warn=True))
        check_length(index, X.shape[0], "y")
        weight = check_weights(sample_weight, X.shape[0])
        self.classes_ = self._known_classes(seen)
        if len(self.classes_) > 2 and not self._is_multiclass():
            raise ValueError(
                f"Only binary classification is supported. y has {len(self.classes_)} "
                f"classes; give {name} a label that says clicked or not."
            )
        present = (
            seen if sample_weight is None else seen[np.bincount(index, weight) > 0]
        )
        if len(present) < min_classes:
            raise ValueError(
                f"y has only one class with any weight, {present.tolist()[0]!r}. "
                f"{name} needs at least two, so fit it on more rows."
            )
        return X, class_positions(self.classes_, seen, index), weight

    def _is_multiclass(self) -> bool:
        return bool(self.__sklearn_tags__().classifier_tags.multi_class)

    def _positive_index(self, *, strict: bool = True) -> int:
        """Return where the click stands in ``classes_``.

        With ``strict=False``, for uses where either class would do, string labels
        need no ``pos_label``.
        """
        pos_label = getattr(self, "pos_label", None)
        if pos_label is None and not strict:
            return 1
        return positive_index(self.classes_, pos_label)

    def _scored_class(self) -> int:
        """Return the position of the class that a lone score or logit is for."""
        return self._positive_index(strict=False) if len(self.classes_) == 2 else 1

    def _two_columns(self, p: np.ndarray) -> np.ndarray:
        """Lay out the positive class's probability in the order of ``classes_``."""
        pair = (1 - p, p) if self._positive_index(strict=False) else (p, 1 - p)
        return np.column_stack(pair)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def class_positions(
    classes: np.ndarray, seen: np.ndarray, index: np.ndarray
) -> np.ndarray:
    """Turn positions among the ``seen`` labels into positions among ``classes``."""
    known, labels = classes.tolist(), seen.tolist()
    if labels == known:
        return index
    if unknown := [label for label in labels if label not in known]:
        raise ValueError(
            f"y holds {unknown[0]!r}, but the model's classes are {known}. Use the "
            "labels that the model was fitted with."
        )
    return np.array([known.index(label) for label in labels]).take(index)
