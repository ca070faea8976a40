"""The base of the classifiers that stand for a model which lives elsewhere."""

from typing import Self

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.utils import RegressorTags, Tags
from sklearn.utils.metaestimators import available_if

from skcalib._base.classifier import BaseClassifier, atomic
from skcalib._base.parameters import Label
from skcalib._data.frames import MatrixLike, VectorLike
from skcalib._math.link import to_log, to_logit


class ExternalScore(BaseClassifier):
    """A score that needs no training. Subclasses implement ``_read``."""

    kind: str
    pos_label: Label

    @atomic
    def fit(
        self, X: MatrixLike, y: VectorLike, sample_weight: VectorLike | None = None
    ) -> Self:
        """Check the scores and record the classes.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to score.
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
        if self._read(X).shape[1] == 1:
            self._positive_index()
        return self

    @available_if(lambda self: self.kind != "value")
    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return the score as probabilities.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            One column for each of ``classes_``.
        """
        score = self._read(self._start_predict(X))
        if score.shape[1] > 1 and self.kind == "logit":
            return softmax(score, axis=1)
        if score.shape[1] > 1:
            return score / score.sum(axis=1, keepdims=True)
        return self._two_columns(expit(score) if self.kind == "logit" else score)

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return the most probable class of each row, or with kind="value" the score.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``, or values.
        """
        if self.kind == "value":
            return self._read(self._start_predict(X))[:, 0].copy()
        return super().predict(X)

    def score(
        self, X: MatrixLike, y: VectorLike, sample_weight: VectorLike | None = None
    ) -> float:
        """Return the negative log loss, or with kind="value" the R² of the score.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to score.
        y : array-like of shape (n_samples,)
            Their labels or values.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        float
            Higher is better.
        """
        if self.kind == "value":
            return float(r2_score(y, self.predict(X), sample_weight=sample_weight))
        return super().score(X, y, sample_weight)

    def _logits(self, X: MatrixLike) -> np.ndarray:
        """Return finite logits, with one column for each column of the score."""
        score = self._read(X)
        if self.kind == "logit":
            return score
        return to_logit(score) if score.shape[1] == 1 else to_log(score)

    def _read(self, X: MatrixLike) -> np.ndarray:
        """Return the checked score: one column, or one for each class."""
        raise NotImplementedError

    def _scored_class(self) -> int:
        return 1 if self.kind == "value" else super()._scored_class()

    def _unlabelled(self) -> Self:
        """Return a copy that scores class 1 of 0 and 1, whatever the user's labels."""
        score: Self = clone(self).set_params(pos_label=None)
        return score

    def _for_labels(self, classes: np.ndarray, pos_label: Label) -> Self:
        """Return a copy that has a wrapper's classes and, by default, its click."""
        score: Self = clone(self)
        score.classes_ = classes
        if score.pos_label is None and len(classes) == 2:
            score.pos_label = pos_label
        return score

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.sparse = True
        tags.classifier_tags.poor_score = True
        if self.kind == "value":
            tags.estimator_type, tags.classifier_tags = "regressor", None
            tags.regressor_tags = RegressorTags(poor_score=True)
        return tags
