"""The base of every calibrator: get honest scores, then learn a map of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skcalib._base.classifier import atomic, class_positions
from skcalib._base.crossfit import out_of_fold_logits, take_params
from skcalib._base.external_score import ExternalScore
from skcalib._base.folds import make_folds
from skcalib._base.inner import fit_clone, is_fixed, predict_logits, unfreeze, walk
from skcalib._base.parameters import check_number
from skcalib._base.score_column import ScoreColumn
from skcalib._base.slot_predictions import SlotPredictionsMixin
from skcalib._base.transformer import TransformingWrapper
from skcalib._data.columns import get_column, read_column
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    as_column_list,
    is_frame,
    resolve_column,
    select_columns,
    take_rows,
)
from skcalib._data.identity import same_partition
from skcalib._data.vectors import encode_labels, positive_index
from skcalib._data.weights import Weights
from skcalib._fit.evidence import discount_clusters


class BaseCalibrator(SlotPredictionsMixin, TransformingWrapper):
    """A wrapper that corrects its inner estimator's scores.

    Subclasses implement ``_check_parameters``, ``_fit_scores`` and ``_calibrate``.
    """

    __metadata_request__fit = {  # noqa: RUF012
        "sample_weight": True,
        "importance": True,
        "groups": True,
    }

    _hands_down_soft_target = True

    estimator_: Any
    cv: Any
    negative_rate: float = 1.0
    pos_label: Any

    @atomic
    def fit(
        self,
        X: MatrixLike,
        y: Any,
        sample_weight: Any = None,
        *,
        importance: Any = None,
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
        X, target, _ = self._start_fit(X, y, sample_weight)
        self._check_columns(X)
        self._score_columns_ = self._find_score_columns(X)
        params, groups = self._route(params)
        weights = self._check_weights(X, sample_weight, importance, groups)
        if is_fixed(self.estimator):
            if params:
                raise TypeError(
                    f"fit got the unknown parameters {list(params)}. The estimator is "
                    "not fitted here, so it takes none."
                )
            self.estimator_ = self._fixed_estimator()
            logit = self._logits(X)
            if not weights.weight.all():
                rows = np.flatnonzero(weights.weight)
                X, logit, target = take_rows(X, rows), logit[rows], target[rows]
                weights = weights[rows]
        else:
            weights = weights.read_table(self._columns_read(X), target)
            if sample_weight is not None:
                natural = weights.in_natural_unit(target)
                params["sample_weight"] = natural.weight
                params["importance"] = (
                    None if importance is None else natural.importance
                )
            logit, rows, share = self._cross_fit(X, target, weights, groups, params)
            X, target, weights = take_rows(X, rows), target[rows], weights[rows]
            weights = replace(weights, weight=weights.weight * share)
            if target.min() == target.max():
                raise ValueError(
                    "The test folds of cv hold one class. Use larger ones."
                )
        if logit.ndim == 1:
            target = (target == self._positive_index(strict=False)).astype(np.float64)
        self._fit_scores(X, logit, target, weights)
        return self

    def score(self, X: MatrixLike, y: Any, sample_weight: Any = None) -> float:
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
        raise NotImplementedError

    def _field_columns(self) -> Sequence[Any]:
        """Return the columns of ``X`` that the map reads beside the score."""
        return ()

    def _fit_scores(
        self, X: MatrixLike, logit: np.ndarray, y: np.ndarray, weights: Weights
    ) -> None:
        """Learn from rows of positive weight.

        With two classes ``logit`` is 1-D and ``y`` is 1.0 for the positive class.
        With more, ``logit`` has a column for each and ``y`` is the column's position.
        The weights still have to go through :meth:`_read_weights`.
        """
        raise NotImplementedError

    def _calibrate(self, X: MatrixLike, logit: np.ndarray) -> np.ndarray:
        """Return probabilities in the shape of ``logit``."""
        raise NotImplementedError

    def _check_weights(
        self, X: MatrixLike, sample_weight: Any, importance: Any, groups: Any
    ) -> Weights:
        """Check the weights of a fit, and find its clusters."""
        name: Any = "groups"
        for name in self._cluster_columns():
            groups = get_column(X, name)
        return Weights.check(X.shape[0], sample_weight, importance, groups, name)

    def _cluster_columns(self) -> list[ColumnKey]:
        """Return ``cluster_column`` as a list, which is empty if there is none."""
        keys = as_column_list(getattr(self, "cluster_column", None), "cluster_column")
        if len(keys) > 1:
            raise TypeError(f"cluster_column={keys!r} must name one column.")
        return keys

    def _hidden_columns(self) -> list[ColumnKey]:
        """Hide the clusters too, so that predictions do not need them."""
        hidden, inner = super()._hidden_columns(), unfreeze(self.estimator)
        if isinstance(inner, ScoreColumn) or not self._cluster_columns():
            return hidden
        known = (
            getattr(inner, "feature_names_in_", []) if is_fixed(self.estimator) else []
        )
        named = getattr(self, "split_by", getattr(self, "group_by", ()))
        needed = [*hidden, *known, *as_column_list(named, "the fields")]
        return hidden + [key for key in self._cluster_columns() if key not in needed]

    def _read_weights(
        self,
        weights: Weights,
        codes: Sequence[np.ndarray],
        logit: np.ndarray,
        y: np.ndarray,
    ) -> Weights:
        """Settle the evidence in each row, given its values in the fields.

        A field that is itself the cluster gives each cluster its own effect, which
        leaves the rows independent.
        """
        cluster = weights.cluster
        if cluster is not None and any(same_partition(cluster, c) for c in codes):
            weights = replace(weights, cluster=None)
        return self._undo_sampling(weights.read(codes, y, logit), y > 0)

    def _independent_rows(
        self, X: MatrixLike, logit: np.ndarray, y: np.ndarray, weights: Weights
    ) -> Weights:
        """Read the weights for a fit that cannot tell clusters apart itself."""
        names = [] if is_frame(X) else list(getattr(self, "feature_names_in_", []))
        keys = [names.index(k) if k in names else k for k in self._field_columns()]
        codes = [read_column(X, key).index for key in keys]
        weights = self._read_weights(weights, codes, logit, y)
        if weights.cluster is None:
            return weights
        importance = discount_clusters(
            logit, y, weights.weight, weights.per_observation, weights.cluster
        )
        return Weights(weights.weight, importance)

    def _undo_sampling(self, weights: Weights, clicked: np.ndarray) -> Weights:
        check_number(self.negative_rate, "negative_rate", 0, 1, above=True)
        if self.negative_rate != 1:
            if len(self.classes_) > 2:
                raise ValueError(
                    f"negative_rate={self.negative_rate} needs two classes, but y has "
                    f"{len(self.classes_)}. Undo the sampling with sample_weight."
                )
            self._positive_index()
        return weights.undo_sampling(clicked, self.negative_rate)

    def _check_columns(self, X: MatrixLike) -> None:
        """Name a missing column before any time goes into cross-fitting."""
        for key in self._field_columns():
            resolve_column(X, key)

    def _find_score_columns(self, X: MatrixLike) -> list[Any]:
        """Return the columns of ``X`` that hold a logged score, if that is read."""
        inner = unfreeze(self.estimator)
        if not isinstance(inner, ScoreColumn):
            return []
        visible = self._inner_input(X)
        if hidden := [
            key
            for key in inner._columns()
            if key in self._hidden_columns() and isinstance(key, str)
        ]:
            raise ValueError(
                f"hide_columns hides the score, {hidden}. Take it off the list."
            )
        names = [resolve_column(visible, key) for key in inner._columns()]
        if is_frame(X) or self._inner_columns_ is None:
            return names
        return [self._inner_columns_[int(position)] for position in names]

    def _columns_read(self, X: MatrixLike) -> MatrixLike:
        if not self._score_columns_:
            return X
        fields = [resolve_column(X, key) for key in self._field_columns()]
        return select_columns(X, list(dict.fromkeys(self._score_columns_ + fields)))

    def _check_nesting(self, sample_weight: Any) -> None:
        for part in walk(self.estimator):
            name, inner = type(self).__name__, type(part).__name__
            if getattr(type(part), "_corrects_labels", False):
                raise ValueError(
                    f"{name} around {inner} would undo its correction. Nest them as "
                    f"{inner}({name}(classifier)), or, if these labels are final, pass "
                    f"the fitted {inner} in a FrozenEstimator."
                )
            if getattr(type(part), "_reweights_rows", False) and sample_weight is None:
                raise ValueError(
                    f"An unweighted {name} around {inner} would undo its correction. "
                    f"Nest them as {inner}({name}(classifier)), or, if these rows are "
                    f"an unbiased sample, pass the fitted {inner} in a FrozenEstimator."
                )

    def _logits(self, X: MatrixLike) -> np.ndarray:
        positive = self._positive_index(strict=False) if len(self.classes_) == 2 else 1
        inner = self._inner_input(X)
        return predict_logits(self.estimator_, inner, positive, any_scale=True)

    def _positive_index(self, *, strict: bool = True) -> int:
        for part in walk(self):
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

    def _cross_fit(
        self,
        X: MatrixLike,
        target: np.ndarray,
        weights: Weights,
        groups: Any,
        params: dict[str, Any],
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Refit the estimator, and return out-of-fold logits.

        Also returns the row that each belongs to, and its share of that row's weight.
        """
        inner, labels, n_rows = self._inner_input(X), self.classes_[target], len(target)
        weight = params.get("sample_weight", weights.weight)
        if not (total := np.bincount(target, weight)).all():
            raise ValueError(
                f"Class {self.classes_.tolist()[total.argmin()]!r} has no weight, so "
                "the estimator cannot learn it. Drop its rows."
            )
        rows, share, splits = make_folds(self.cv, inner, target, weights, groups)
        folded = inner, labels, splits, params
        if not np.array_equal(rows, np.arange(n_rows)) or (share < 1).any():
            parts = take_params(params, rows, n_rows)
            parts["sample_weight"] = weight[rows] * share
            folded = take_rows(inner, rows), labels[rows], splits, parts
        positive = self._positive_index(strict=False) if len(self.classes_) == 2 else 1
        logit, used = out_of_fold_logits(
            self.estimator,
            *folded,
            positive=positive,
            n_jobs=getattr(self, "n_jobs", None),
        )
        if not weight.all():
            kept = np.flatnonzero(weight)
            params = take_params(params, kept, n_rows)
            inner, labels = take_rows(inner, kept), labels[kept]
        self.estimator_ = fit_clone(self.estimator, inner, labels, **params)
        return logit[used], rows[used], share[used]
