"""The base of every calibrator: get honest scores, then learn a map of them."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skcalib._base.classifier import BaseClassifier, atomic, class_positions
from skcalib._base.external_score import ExternalScore
from skcalib._base.folds import Splits, out_of_fold_logits
from skcalib._base.inner.nesting import is_fixed, steps_before, unfreeze, walk
from skcalib._base.inner.scores import predict_logits
from skcalib._base.parameters import Label, check_number
from skcalib._base.score_source import ScoreSourceMixin
from skcalib._base.scores import ScoreColumn
from skcalib._base.slot_predictions import SlotPredictionsMixin
from skcalib._base.transformer import TransformMixin
from skcalib._data.columns import read_column
from skcalib._data.frames import (
    MatrixLike,
    VectorLike,
    is_frame,
)
from skcalib._data.vectors import encode_labels, positive_index
from skcalib._data.weights import Weights
from skcalib._engine.memory import MemorySource
from skcalib._engine.rows import Rows
from skcalib._fit.evidence import cluster_is_a_field, discount_clusters


class BaseCalibrator(
    ScoreSourceMixin, SlotPredictionsMixin, TransformMixin, BaseClassifier
):
    """A wrapper that corrects its inner estimator's scores.

    Subclasses implement ``_fit_scores`` and ``_calibrate``, or get both from
    :class:`~skcalib._base.mapped.MapMixin`.
    """

    __metadata_request__fit = {  # noqa: RUF012
        "sample_weight": True,
        "importance": True,
        "groups": True,
    }

    _hands_down_soft_target = True

    negative_rate: float = 1.0
    pos_label: Label

    @atomic
    def fit(
        self,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike | None = None,
        *,
        importance: VectorLike | None = None,
        **params: Any,
    ) -> Self:
        """Learn the calibration, from out-of-fold scores unless the score is fixed.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The impressions.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters, in any unit. Weight 3 equals three copies of
            the row. See :ref:`guide-weights`.
        importance : array-like of shape (n_samples,), default=None
            The weight of one independent observation in each row. By default it is
            inferred from the rows and their weights.
        **params : dict
            ``groups`` names each row's cluster, and goes to a splitter that takes
            it. The rest go to the estimator's ``fit``.

        Returns
        -------
        self
        """
        self._check_parameters()
        check_number(self.negative_rate, "negative_rate", 0, 1, above=True)
        self._check_nesting(sample_weight)
        if self.negative_rate == 1 and sample_weight is None:
            self._check_not_sampled()
        X, target, weight = self._start_fit(X, y, sample_weight)
        if not is_fixed(self.estimator):
            self._require_every_class(target, weight)
        X, rows, logit, weights = self._score_rows(
            X, self.classes_[target], target, sample_weight, importance, params
        )
        target = target[rows]
        if not is_fixed(self.estimator) and target.min() == target.max():
            raise ValueError("The test folds of cv hold one class. Use larger ones.")
        self._fit_scores(X, logit, self._as_target(target), weights)
        return self

    def score(
        self, X: MatrixLike, y: VectorLike, sample_weight: VectorLike | None = None
    ) -> float:
        """Return the negative log loss, since accuracy says nothing of rare clicks.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to score. ``negative_rate`` holds for them as for those of ``fit``.
        y : array-like of shape (n_samples,)
            Their labels, which may all be of one class.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters.

        Returns
        -------
        float
            Higher is better, and 0 is perfect.
        """
        if self.negative_rate != 1:
            check_is_fitted(self)
            target = class_positions(self.classes_, *encode_labels(y))
            weights = Weights.check(len(target), sample_weight)
            clicked = target == self._positive_index()
            sample_weight = self._undo_sampling(weights, clicked).weight
        return super().score(X, y, sample_weight)

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return calibrated probabilities, strictly inside (0, 1).

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to predict. A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            One column for each of ``classes_``.
        """
        X = self._start_predict(X)
        proba = self._calibrate(X, self._logits(X))
        return self._two_columns(proba) if proba.ndim == 1 else proba

    def _check_parameters(self) -> None:
        """Raise on a bad constructor parameter."""

    def _check_not_sampled(self) -> None:
        """Refuse to fit the sampled level again, after a calibrator has undone it."""
        for earlier in self.estimator, *steps_before(self):
            for part in walk(earlier):
                if isinstance(part, BaseCalibrator) and part.negative_rate != 1:
                    name, rate = type(self).__name__, part.negative_rate
                    raise ValueError(
                        f"{name} follows a {type(part).__name__} with negative_rate="
                        f"{rate}, and would undo its correction by fitting the same "
                        f"sampled log. Give {name} negative_rate={rate} too."
                    )

    def _fit_scores(
        self, X: MatrixLike, logit: np.ndarray, y: np.ndarray, weights: Weights
    ) -> None:
        """Learn from rows of positive weight.

        With two classes ``logit`` is 1-D and ``y`` is 1.0 for the positive class.
        With more, ``logit`` has a column for each and ``y`` is the column's position.
        The weights are checked, but not yet read: see :meth:`_independent_rows`.
        """
        raise NotImplementedError

    def _calibrate(self, X: MatrixLike, logit: np.ndarray) -> np.ndarray:
        """Return probabilities in the shape of ``logit``."""
        raise NotImplementedError

    def _read_target(self, y: VectorLike) -> np.ndarray:
        """Return some rows' labels as the ``y`` that :meth:`_fit_scores` takes."""
        return self._as_target(class_positions(self.classes_, *encode_labels(y)))

    def _as_target(self, position: np.ndarray) -> np.ndarray:
        if len(self.classes_) > 2:
            return position
        return (position == self._positive_index(strict=False)).astype(np.float64)

    def _independent_rows(
        self, X: MatrixLike, logit: np.ndarray, y: np.ndarray, weights: Weights
    ) -> Weights:
        """Read the weights for a fit that cannot tell clusters apart itself."""
        names = [] if is_frame(X) else list(getattr(self, "feature_names_in_", []))
        keys = [names.index(k) if k in names else k for k in self._field_columns()]
        # Text is slow to read, and most scores tell the rows apart without it.
        unread = (read_column(X, key).index for key in keys)
        if weights.cluster is None:
            return self._undo_sampling(weights.read(unread, y, logit), y > 0)
        codes = list(unread)
        weights = self._undo_sampling(weights.read(codes, y, logit), y > 0)
        assert weights.cluster is not None
        source = MemorySource(Rows(logit, y, codes=codes, cluster=weights.cluster))
        if cluster_is_a_field(source, {i: c.max() + 1 for i, c in enumerate(codes)}):
            return replace(weights, cluster=None)
        importance = discount_clusters(
            logit, y, weights.weight, weights.per_observation, weights.cluster
        )
        return Weights(weights.weight, importance)

    def _undo_sampling(self, weights: Weights, clicked: np.ndarray) -> Weights:
        return weights.undo_sampling(clicked, self._negative_rate())

    def _negative_rate(self) -> float:
        check_number(self.negative_rate, "negative_rate", 0, 1, above=True)
        if self.negative_rate != 1:
            if len(self.classes_) > 2:
                raise ValueError(
                    f"negative_rate={self.negative_rate} needs two classes, but y has "
                    f"{len(self.classes_)}. Undo the sampling with sample_weight."
                )
            self._positive_index()
        return self.negative_rate

    def _logits(self, X: MatrixLike) -> np.ndarray:
        # A named score is found in any frame, and choosing columns may copy them.
        named = isinstance(score := self.estimator_, ScoreColumn) and is_frame(X)
        inner = X if named and isinstance(score.column, str) else self._inner_input(X)
        return predict_logits(score, inner, self._scored_class(), any_scale=True)

    def _out_of_fold(
        self, X: MatrixLike, y: np.ndarray, splits: Splits, params: dict[str, Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        positive, n_jobs = self._scored_class(), getattr(self, "n_jobs", None)
        return out_of_fold_logits(
            self.estimator, X, y, splits, params, positive=positive, n_jobs=n_jobs
        )

    def _require_every_class(self, target: np.ndarray, weight: np.ndarray) -> None:
        if not (total := np.bincount(target, weight)).all():
            raise ValueError(
                f"Class {self.classes_.tolist()[total.argmin()]!r} has no weight, so "
                "the estimator cannot learn it. Drop its rows."
            )

    def _positive_index(self, *, strict: bool = True) -> int:
        for part in (self, *walk(self.estimator)):
            if (label := getattr(unfreeze(part), "pos_label", None)) is not None:
                return positive_index(self.classes_, label)
        return super()._positive_index(strict=strict)

    def _fixed_estimator(self) -> Any:
        """Return a frozen model as it is, and an external score with our classes."""
        score = unfreeze(self.estimator)
        if not isinstance(score, ExternalScore):
            return self.estimator
        if len(self.classes_) == 2 and np.size(getattr(score, "column", 0)) == 1:
            self._positive_index()  # Raises if it is unclear which class is scored.
        return score._for_labels(self.classes_, self.pos_label)
