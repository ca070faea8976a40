"""Let a wrapper stand in the middle of a Pipeline, and leak no label to later steps.

``fit_transform`` predicts each row by a clone that never saw it. Where the rows are in
time order, that clone has seen only earlier labels.
"""

from itertools import pairwise
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn import get_config
from sklearn.base import clone
from sklearn.utils import Tags, TransformerTags
from sklearn.utils.validation import check_is_fitted

from skcalib._base.classifier import BaseClassifier, atomic, class_positions
from skcalib._base.external_score import ExternalScore
from skcalib._base.folds import (
    N_FOLDS,
    Splits,
    cover,
    make_folds,
    out_of_fold,
    restrict_splits,
)
from skcalib._base.inner.fit_params import take_params
from skcalib._base.inner.nesting import (
    check_no_step_undoes,
    enclosing_pipelines,
    is_fixed,
)
from skcalib._base.inner.scores import predict_logits
from skcalib._base.parameters import check_choice
from skcalib._base.wrapper import ClassifierWrapperMixin, WrapperMixin
from skcalib._data.columns import get_column
from skcalib._data.frames import (
    MatrixLike,
    VectorLike,
    append_columns,
    as_matrix_like,
    column_names,
    is_frame,
    select_columns,
    take_rows,
    to_library,
)
from skcalib._data.vectors import as_instants, encode_labels
from skcalib._math.link import to_probability

PROBA = "proba"
#: The first block is halved so many times. Each costs a fit, and halves the number of
#: rows that get only a running rate.
MAX_HALVINGS = 3
#: With fewer rows of some class, a classifier does no better than the running rate.
MIN_ROWS_PER_CLASS = 25


class TransformMixin(ClassifierWrapperMixin):
    """For a wrapper whose ``transform`` adds its prediction to ``X``."""

    def transform(self, X: MatrixLike) -> MatrixLike:
        """Return ``X`` with the positive class's probability as a last column.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        dataframe, array or sparse matrix
            ``X`` plus ``"proba"``, which in a frame replaces an earlier column of
            that name. More than two classes give one ``"proba_<class>"`` each.
        """
        return self._with_proba(as_matrix_like(X), self.predict_proba(X))

    @atomic
    def fit_transform(
        self,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike | None = None,
        **params: Any,
    ) -> MatrixLike:
        """Fit, and add to ``X`` predictions from models that never saw the row.

        Each fold is predicted by a clone fitted on the other rows, so a later step
        cannot learn from leaked labels. The result differs from ``fit().transform()``.

        With a ``cv`` in time order, or a ``time_column``, no row gets a later label.
        The first block has no past, so it keeps the uncorrected score if that is fixed.
        Otherwise its later rows are predicted from its earlier ones, and the very first
        get the running click rate.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The impressions.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        **params : dict
            As in ``fit``.

        Returns
        -------
        dataframe, array or sparse matrix
            As from :meth:`transform`.
        """
        if self._reweights_rows:
            for pipeline in enclosing_pipelines():
                check_no_step_undoes(pipeline)
        X = as_matrix_like(X)
        self.fit(X, y, sample_weight=sample_weight, **params)
        target = class_positions(self.classes_, *encode_labels(y))
        n_rows, has_cv = len(target), hasattr(self, "cv")
        groups = params.pop("groups", None) if has_cv else None
        weights = self._check_weights(
            X, sample_weight, params.get("importance"), groups
        )
        cv, weight = getattr(self, "cv", N_FOLDS), weights.weight
        time = self._times(X, target)
        if time is not None and time.any() and isinstance(cv, Integral):
            splits = splits_by_time(time, weight, int(cv))
        else:
            read = self._columns_read(X)
            weights = weights.read_table(read, target)
            folds = make_folds(cv, read, target, weights, groups, whole_rows=True)
            splits = folds.splits
        if sample_weight is not None:
            params["sample_weight"] = weight

        def fit_predict(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            model, labels = clone(self), self.classes_[target[train]]
            sliced = take_params(params, train, n_rows)
            if not isinstance(cv, Integral):
                model.set_params(cv=restrict_splits(splits, train, target) or N_FOLDS)
            if groups is not None:
                sliced["groups"] = take_rows(groups, train)
            model.fit(take_rows(X, train), labels, **sliced)
            return np.asarray(model.predict_proba(take_rows(X, test)))

        n_jobs = getattr(self, "n_jobs", None)
        forward = looks_back(splits, n_rows)
        covered = splits if forward else cover(splits, n_rows)
        proba, done = out_of_fold(fit_predict, covered, n_rows, n_jobs)
        if len(first := np.flatnonzero(~done)):
            raw = self._uncorrected(take_rows(X, first))
            time = row_order(splits, n_rows) if time is None else time
            if raw is not None:
                proba[first] = raw
            else:
                rate = running_rate(time, target, weight, len(self.classes_))
                proba[first] = rate[first]
                for train, test in opening_splits(first, time, target, weight):
                    proba[test] = fit_predict(train, test)
        return self._with_proba(X, proba)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of :meth:`transform`.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The input's names. They must match those seen at fit, if any were.

        Returns
        -------
        ndarray of str objects
            The input's names, then ``"proba"``.
        """
        check_is_fitted(self)
        fitted = getattr(self, "feature_names_in_", None)
        names = [f"x{i}" for i in range(self.n_features_in_)]
        if input_features is not None:
            names = list(input_features)
            if fitted is not None and names != list(fitted):
                raise ValueError("input_features is not equal to feature_names_in_.")
            if len(names) != self.n_features_in_:
                raise ValueError(
                    "input_features should have length equal to number of features "
                    f"({self.n_features_in_}), got {len(names)}."
                )
        added = self._proba_names()
        if fitted is not None:
            names = [name for name in fitted if name not in added]
        return np.array([*names, *added], dtype=object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the container that ``transform`` and ``fit_transform`` return.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, default=None
            ``"default"`` keeps the input's container. None changes nothing.

        Returns
        -------
        self
        """
        # scikit-learn's mixin renames columns by position, which would mislabel a
        # frame whose columns differ from those at fit. clone() copies this attribute.
        check_choice(transform, "transform", ["default", "pandas", "polars", None])
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}
        return self

    def _times(self, X: MatrixLike, y: np.ndarray) -> np.ndarray | None:
        """Return each row's rank in time, if there is a ``time_column``."""
        if (key := getattr(self, "time_column", None)) is None:
            return None
        return np.unique(as_instants(get_column(X, key), key), return_inverse=True)[1]

    def _uncorrected(self, X: MatrixLike) -> np.ndarray | None:
        """Return the probabilities of the fixed score at the bottom, if any."""
        model: Any = self
        while isinstance(model, WrapperMixin) and hasattr(model, "estimator_"):
            model, X = model.estimator_, model._inner_input(X)
        if not is_fixed(model):
            return None
        positive = self._scored_class()
        if isinstance(model, ExternalScore) and "classes_" not in vars(model):
            positive = 1  # It has not been given our labels, and scores the click.
        logit = predict_logits(model, X, positive)
        if logit.ndim == 1:
            return self._two_columns(to_probability(logit))
        return np.asarray(softmax(logit, axis=1))

    def _proba_names(self) -> list[str]:
        if len(self.classes_) == 2:
            return [PROBA]
        return [f"{PROBA}_{label}" for label in self.classes_]

    def _with_proba(self, X: MatrixLike, proba: np.ndarray) -> MatrixLike:
        if len(self.classes_) == 2:
            proba = proba[:, [self._positive_index()]]
        names = column_names(X)
        if is_frame(X):
            rank = {n: i for i, n in enumerate(getattr(self, "feature_names_in_", []))}
            X = select_columns(X, sorted(names, key=lambda n: rank.get(n, len(rank))))
        out = append_columns(X, dict(zip(self._proba_names(), proba.T, strict=True)))
        config = getattr(self, "_sklearn_output_config", {})
        library = config.get("transform", get_config()["transform_output"])
        if library == "default":
            return out
        return to_library(out, library, list(self.get_feature_names_out()))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags()
        return tags


class TransformingWrapper(TransformMixin, BaseClassifier):
    """The base of the wrappers that change how their classifier is fitted."""


def looks_back(splits: Splits, n_rows: int) -> bool:
    """Tell whether no fold trains on rows that it, or a later fold, predicts."""
    still_to_come = np.zeros(n_rows, dtype=bool)
    for train, test in reversed(splits):
        still_to_come[test] = True
        if still_to_come[train].any():
            return False
    return True


def row_order(splits: Splits, n_rows: int) -> np.ndarray:
    """Return the rows' positions as their times, or one time if the folds disagree."""
    in_order = all(train.max(initial=-1) < test.min() for train, test in splits)
    return np.arange(n_rows) * in_order


def splits_by_time(time: np.ndarray, weight: np.ndarray, n_folds: int) -> Splits:
    """Cut the log into blocks of time, and predict each from those before it."""
    rows = np.flatnonzero(weight)
    shares = np.arange(1, n_folds + 1) / (n_folds + 1)
    starts = np.unique(np.quantile(time[rows], shares, method="higher"))
    block = np.searchsorted(starts, time[rows], side="right")
    return [(rows[block < k], rows[block == k]) for k in np.unique(block)[1:]]


def opening_splits(
    rows: np.ndarray, time: np.ndarray, target: np.ndarray, weight: np.ndarray
) -> Splits:
    """Return folds that predict the later of the first ``rows`` from the earlier."""
    shares = 0.5 ** np.arange(1, MAX_HALVINGS + 1)
    starts = [np.inf, *np.quantile(time[rows], shares, method="higher")]
    splits, classes = [], np.unique(target[weight > 0])
    for end, start in pairwise(starts):
        train = rows[(time[rows] < start) & (weight[rows] > 0)]
        test = rows[(time[rows] >= start) & (time[rows] < end)]
        counts = np.bincount(target[train], minlength=classes.max() + 1)[classes]
        if len(test) and counts.min() >= MIN_ROWS_PER_CLASS:
            splits.append((train, test))
    return splits


def running_rate(
    time: np.ndarray, target: np.ndarray, weight: np.ndarray, n_classes: int
) -> np.ndarray:
    """Return each class's share of the earlier rows, with half a row of each added."""
    order = np.argsort(time, kind="stable")
    counts = np.zeros((len(time) + 1, n_classes))
    counts[np.arange(1, len(time) + 1), target[order]] = weight[order] / weight.mean()
    earlier = counts.cumsum(axis=0)[np.searchsorted(time[order], time)] + 0.5
    return np.asarray(earlier / earlier.sum(axis=1, keepdims=True))
