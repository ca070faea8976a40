"""Get scores that have not seen their rows' targets, from any kind of estimator.

A fixed estimator, such as a logged score or a frozen model, is used as it is. Any other
is cross-fitted, and then refitted on all rows. Nothing here knows about classes, so a
calibrator of values can use it as a calibrator of clicks does.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from skcalib._base.folds import Splits, make_folds
from skcalib._base.inner.fit_params import take_params
from skcalib._base.inner.fitting import fit_clone
from skcalib._base.inner.nesting import is_fixed, unfreeze, walk
from skcalib._base.parameters import CrossValidation
from skcalib._base.scores import ScoreColumn
from skcalib._base.wrapper import WrapperMixin
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    VectorLike,
    as_column_list,
    is_frame,
    resolve_column,
    select_columns,
    take_rows,
)
from skcalib._data.weights import Weights


class ScoredRows(NamedTuple):
    """Rows of positive weight, where each stood in the input, and their scores."""

    X: MatrixLike
    rows: np.ndarray | slice
    score: np.ndarray
    weights: Weights


class ScoreSourceMixin(WrapperMixin):
    """For a wrapper that learns a correction of its estimator's scores.

    Its ``fit`` calls ``_score_rows``, and it implements ``_logits`` and
    ``_out_of_fold``.
    """

    estimator_: Any
    cv: CrossValidation

    #: Whether a ``time_column`` makes the fit a forecast, which is served without it.
    _forecasts = False

    def _score_rows(
        self,
        X: MatrixLike,
        y: np.ndarray,
        target: np.ndarray,
        sample_weight: VectorLike | None,
        importance: VectorLike | None,
        params: dict[str, Any],
    ) -> ScoredRows:
        """Set ``estimator_``, and score the rows that have any weight.

        ``y`` is what the estimator learns. ``target`` numbers the kinds of outcome from
        0, such as the classes. It stratifies the folds and the reading of weights.
        """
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
            score = self._logits(X)
            if weights.weight.all():
                return ScoredRows(X, slice(None), score, weights)
            rows = np.flatnonzero(weights.weight)
            return ScoredRows(take_rows(X, rows), rows, score[rows], weights[rows])
        weights = weights.read_table(self._columns_read(X), target)
        if sample_weight is not None:
            natural = weights.in_natural_unit(target)
            params["sample_weight"] = natural.weight
            params["importance"] = None if importance is None else natural.importance
        return self._cross_fit(X, y, target, weights, groups, params)

    def _use_fixed_score(self, X: MatrixLike) -> None:
        """Set what ``_score_rows`` would, for a fit that scores its rows in blocks."""
        self._score_columns_ = self._find_score_columns(X)
        self.estimator_ = self._fixed_estimator()

    def _negative_rate(self) -> float:
        """Return the share of the rows with a target of zero that the table kept."""
        return 1.0

    def _fixed_estimator(self) -> Any:
        """Return the ``estimator_`` for an estimator that is not fitted here."""
        return self.estimator

    def _logits(self, X: MatrixLike) -> np.ndarray:
        """Return the scores of ``estimator_``, on the scale that the map takes."""
        raise NotImplementedError

    def _out_of_fold(
        self, X: MatrixLike, y: np.ndarray, splits: Splits, params: dict[str, Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return out-of-fold scores on that scale, and a mask of the rows with one."""
        raise NotImplementedError

    def _cross_fit(
        self,
        X: MatrixLike,
        y: np.ndarray,
        target: np.ndarray,
        weights: Weights,
        groups: VectorLike | None,
        params: dict[str, Any],
    ) -> ScoredRows:
        """Score each fold with a clone fitted on the others, then refit on all rows."""
        inner, n_rows = self._inner_input(X), len(target)
        weight = params.get("sample_weight", weights.weight)
        rows, share, splits = make_folds(self.cv, inner, target, weights, groups)
        if np.array_equal(rows, np.arange(n_rows)) and not (share < 1).any():
            score, used = self._out_of_fold(inner, y, splits, params)
        else:
            # A row that counts many impressions has a part in each of several folds.
            parts = take_params(params, rows, n_rows)
            parts["sample_weight"] = weight[rows] * share
            score, used = self._out_of_fold(
                take_rows(inner, rows), y[rows], splits, parts
            )
        if not weight.all():
            kept = np.flatnonzero(weight)
            params = take_params(params, kept, n_rows)
            inner, y = take_rows(inner, kept), y[kept]
        self.estimator_ = fit_clone(self.estimator, inner, y, **params)
        rows, weights = rows[used], weights[rows[used]]
        weights = replace(weights, weight=weights.weight * share[used])
        return ScoredRows(take_rows(X, rows), rows, score[used], weights)

    def _field_columns(self) -> Sequence[ColumnKey]:
        """Return the columns of ``X`` that the map reads beside the score."""
        return ()

    def _time_columns(self) -> list[ColumnKey]:
        """Return the ``time_column`` of a forecast as a list of one or none."""
        return self._lone_column("time_column") if self._forecasts else []

    def _hidden_columns(self) -> list[ColumnKey]:
        """Hide the clusters and the time too, so that predictions do not need them."""
        hidden, inner = super()._hidden_columns(), unfreeze(self.estimator)
        fit_only = dict.fromkeys(self._cluster_columns() + self._time_columns())
        if isinstance(inner, ScoreColumn) or not fit_only:
            return hidden
        known = (
            getattr(inner, "feature_names_in_", []) if is_fixed(self.estimator) else []
        )
        named = getattr(self, "split_by", getattr(self, "group_by", ()))
        needed = [*hidden, *known, *as_column_list(named, "the fields")]
        return hidden + [key for key in fit_only if key not in needed]

    def _check_columns(self, X: MatrixLike) -> None:
        """Name a missing column before any time goes into cross-fitting."""
        for key in *self._field_columns(), *self._time_columns():
            resolve_column(X, key)

    def _find_score_columns(self, X: MatrixLike) -> list[ColumnKey]:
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

    def _check_nesting(self, sample_weight: VectorLike | None) -> None:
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
