"""Fit any classifier to rows that hold both labels, each with a weight.

:func:`fit_soft` makes one such fit. :class:`FoldedRows` keeps the folds and the fit
parameters for a wrapper that makes several.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, clone

from skcalib._base.folds import Splits, cover, make_folds, out_of_fold
from skcalib._base.inner.fit_params import (
    declines,
    replace_validation,
    take_params,
    validation_tables,
)
from skcalib._base.inner.fitting import fit_clone
from skcalib._base.inner.nesting import end_step, is_fixed, walk
from skcalib._base.inner.rows import TrainingRows
from skcalib._base.inner.scores import predict_logits
from skcalib._base.wrapper import WrapperMixin
from skcalib._data.frames import MatrixLike, VectorLike, take_rows
from skcalib._data.weights import Weights
from skcalib._engine.memory import MemorySource
from skcalib._engine.rows import Rows
from skcalib._fit.histogram import Histogram, score_histogram
from skcalib._fit.platt import fit_platt
from skcalib._fit.stand_ins import find_stand_ins
from skcalib._math.resample import draw_labels
from skcalib._model.curves import Knots, interpolate, straight_line

#: One row in this many is held out for early stopping. More would judge the stop
#: better, and leave fewer rows to learn from.
HOLD_OUT_EVERY = 5


def fit_soft(
    estimator: BaseEstimator,
    X: MatrixLike,
    y: np.ndarray,
    label_weight: np.ndarray,
    sample_weight: np.ndarray | None = None,
    importance: np.ndarray | None = None,
    *,
    keep_validation: bool = False,
    classes: np.ndarray | None = None,
    **params: Any,
) -> Any:
    """Fit a clone, giving row ``i`` label ``c`` with weight ``label_weight[i, c]``.

    Target encoders see each row once, with its observed label ``y``. A validation set
    among ``params`` has the user's labels, which are seldom this fit's target. So
    held-out rows take its place, unless ``keep_validation`` says that they are.
    The clone learns the labels 0 and 1, or, if no row holds both, their ``classes``.
    """
    factor = label_weight.sum(axis=1)
    target = np.divide(
        label_weight[:, 1], factor, out=np.zeros(len(y)), where=factor > 0
    )
    labels = draw_labels(target)
    if not np.allclose(factor, 1, rtol=0, atol=1e-12):
        _check_takes_correction(estimator)
        sample_weight = factor if sample_weight is None else factor * sample_weight
    if sample_weight is not None:
        importance = factor if importance is None else factor * importance
    named = labels if classes is None else classes[labels]
    rows = TrainingRows(X, named, params, sample_weight, importance)
    if (labels != target).any():
        rows = replace(rows, soft_target=target)
    if (labels != y).any():
        rows = replace(rows, observed_label=y)
    del target  # A large log's arrays would otherwise all live through the fit.
    if not factor.all():
        rows = rows.take(np.flatnonzero(factor))
    if validation_tables(params) and not keep_validation:
        rows = _hold_out(rows)
    model = _for_indices(estimator) if classes is None else estimator
    return fit_clone(model, rows.X, rows.y, **rows.per_row(), **rows.params)


def _hold_out(rows: TrainingRows) -> TrainingRows:
    """Move a stratified share of the rows into the validation set."""
    order = np.random.default_rng(0).permutation(len(rows.y))
    order = order[np.argsort(rows.y[order], kind="stable")]
    held = np.zeros(len(order), dtype=bool)
    held[order[HOLD_OUT_EVERY // 2 :: HOLD_OUT_EVERY]] = True
    # Each library has its own name for a validation set's weights. Drawing the rows by
    # weight suits them all.
    validation = rows.take(np.flatnonzero(held)).resampled()
    params = replace_validation(rows.params, validation.X, validation.y)
    return replace(rows, params=params).take(np.flatnonzero(~held))


def _check_takes_correction(estimator: BaseEstimator) -> None:
    if declines(model := end_step(estimator, -1), "sample_weight"):
        raise ValueError(
            f"This method works through sample weights, but {model!r} declines them. "
            "Remove its set_fit_request(sample_weight=...)."
        )


def _for_indices(estimator: BaseEstimator) -> Any:
    """Clear each ``pos_label``, which names one of the user's labels, not 0 or 1."""
    keys = [key for key in estimator.get_params() if key.split("__")[-1] == "pos_label"]
    return clone(estimator).set_params(**dict.fromkeys(keys)) if keys else estimator


def check_trainable(estimator: object, purpose: str) -> None:
    """Refuse a frozen model or a logged score where one has to be trained."""
    if is_fixed(estimator):
        raise ValueError(
            f"{purpose} has to train its estimator, but got a "
            f"{type(estimator).__name__}. Pass an unfitted classifier."
        )


def check_keeps_weights(wrapper: WrapperMixin) -> None:
    """Refuse a reweighting model inside a wrapper that matches the logged clicks."""
    for part in walk(wrapper):
        if getattr(type(part), "_reweights_rows", False):
            name, inner = type(wrapper).__name__, type(part).__name__
            raise ValueError(
                f"{name} around {inner} would undo its correction. Nest them as "
                f"{inner}({name}(classifier))."
            )


@dataclass(frozen=True)
class FoldedRows:
    """The rows of positive weight, and the fit parameters that go with them.

    ``rows`` are their positions in the user's log. Every other array, and every
    argument of the methods, has one entry for each of ``rows``.
    """

    rows: np.ndarray
    weight: np.ndarray
    splits: Splits
    params: dict[str, Any]
    n_jobs: int | None

    @classmethod
    def split(
        cls,
        cv: Any,
        X: MatrixLike,
        strata: np.ndarray,
        params: Mapping[str, Any],
        groups: VectorLike | None,
        n_jobs: int | None,
    ) -> Self:
        """Make the folds. ``params`` hold the checked weights, if there are any."""
        n_rows, params = len(strata), dict(params)
        stated = params.get("sample_weight"), params.get("importance")
        weights = Weights.check(n_rows, *stated, groups, "groups").read_table(X, strata)
        if weights.stated_importance is not None:
            # A classifier takes weights for counts when it regularises, so they are
            # given the unit in which they add up to the number of observations.
            unit = weights.weight.sum() / weights.count.sum()
            weight, importance = weights.weight / unit, weights.per_observation / unit
            weights = replace(weights, weight=weight, importance=importance)
            params |= {"sample_weight": weight, "importance": importance}
        folds = make_folds(cv, X, strata, weights, groups)
        used = weights.weight[folds.rows] > 0
        # These indices live through every fit, so they get the smallest type that fits.
        index = np.min_scalar_type(-max(len(used), n_rows, 2**31))
        position = np.cumsum(used, dtype=index) - 1
        rows = folds.rows[used].astype(index)
        splits = [(position[train], position[test]) for train, test in folds.splits]
        weight = weights.weight[rows] * folds.share[used]
        params = take_params(params, rows, n_rows)
        if "sample_weight" in params:
            params["sample_weight"] = weight
        return cls(rows, weight, cover(splits, len(rows)), params, n_jobs)

    @property
    def count(self) -> np.ndarray:
        """The number of independent observations in each row."""
        importance = self.params.get("importance")
        return self.weight if importance is None else self.weight / importance

    def take(self, X: MatrixLike) -> Any:
        """Return this log's rows of one of the user's tables."""
        return _take(X, self.rows)

    def fit(
        self,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: np.ndarray,
        label_weight: np.ndarray,
        among: np.ndarray | None = None,
    ) -> Any:
        """Fit a clone as :func:`fit_soft` does, on all rows or on those ``among``."""
        params, used = self.params, np.asarray(label_weight.any(axis=1))
        if among is not None or not used.all():
            rows = np.flatnonzero(used) if among is None else among[used[among]]
            params = take_params(params, rows, len(y))
            X, y, label_weight = _take(X, rows), y[rows], label_weight[rows]
        if not label_weight.any(axis=0).all():
            raise ValueError(
                "A training fold of cv has rows of only one class. Fit on more rows, "
                "or use stratified or larger folds."
            )
        return fit_soft(estimator, X, y.astype(np.int64), label_weight, **params)

    def out_of_fold(
        self,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: np.ndarray,
        label_weight: np.ndarray,
    ) -> np.ndarray:
        """Return each row's logit from a clone that was not fitted on it."""

        def fit_predict(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            model = self.fit(estimator, X, y, label_weight, train)
            return predict_logits(model, take_rows(X, test))

        return out_of_fold(fit_predict, self.splits, len(y), self.n_jobs)[0]

    def platt_curve(self, logit: np.ndarray, label_weight: np.ndarray) -> Knots:
        """Return Platt's line for the real scores, levelled off at any stand-ins."""
        stand_ins = find_stand_ins(self._histogram(logit, label_weight))
        return stand_ins.level_off(straight_line(*fit_platt(stand_ins.real)[:2]))

    def calibrate(self, logit: np.ndarray, label_weight: np.ndarray) -> np.ndarray:
        """Return the logits as probabilities, through :meth:`platt_curve`."""
        return expit(interpolate(self.platt_curve(logit, label_weight), logit))

    def _histogram(self, logit: np.ndarray, label_weight: np.ndarray) -> Histogram:
        rows, labels = np.nonzero(label_weight)
        weight = label_weight[rows, labels] * self.weight[rows]
        # The size of a row's label weights, such as an inverse propensity, is no count.
        importance = (label_weight.sum(axis=1) * self.weight / self.count)[rows]
        cases = Rows(logit[rows], labels.astype(np.float64), weight, importance)
        return score_histogram(MemorySource(cases))


def _take(X: MatrixLike, rows: np.ndarray) -> MatrixLike:
    return X if np.array_equal(rows, np.arange(X.shape[0])) else take_rows(X, rows)
