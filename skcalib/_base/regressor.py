"""The base of a calibrator of values: get honest predictions, then learn a map."""

from inspect import isclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import d2_tweedie_score
from sklearn.utils import Tags
from sklearn.utils.validation import column_or_1d

from skcalib._base.classifier import InputMixin, atomic
from skcalib._base.external_score import ExternalScore
from skcalib._base.folds import N_FOLDS, Splits, out_of_fold
from skcalib._base.inner.fit_params import take_params
from skcalib._base.inner.fitting import fit_clone
from skcalib._base.inner.nesting import check_input_is_safe, unfreeze
from skcalib._base.mapped import MapMixin
from skcalib._data.columns import as_numbers
from skcalib._data.frames import MatrixLike, VectorLike, as_array, take_rows
from skcalib._data.vectors import check_length, check_weights, refuse_rows
from skcalib._engine.rows import RowSource
from skcalib._fit.evidence import weigh_evidence
from skcalib._model.plan import Plan, Stage
from skcalib._model.sources import LiveScore, log_of_values

#: The column that SQL, Spark and DuckDB add.
PREDICTION = "prediction"


class BaseValueCalibrator(MapMixin, InputMixin, RegressorMixin, BaseEstimator):
    """A regressor that corrects its inner regressor's predictions, on their logarithm.

    Subclasses implement ``_check_parameters`` and ``_fit_source``.
    """

    __metadata_request__fit = {  # noqa: RUF012
        "sample_weight": True,
        "importance": True,
        "groups": True,
    }
    __metadata_request__score = {"sample_weight": True}  # noqa: RUF012

    power: float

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
        """Learn the correction, from out-of-fold predictions unless they are fixed.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their values, which are 0 or more.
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
        X, values, weight = self._start_fit(X, y, sample_weight)
        # Folds share out the zeros and the other values, if each has enough rows.
        strata = (values > 0).astype(np.intp)
        if np.bincount(strata[weight > 0], minlength=2).min() < N_FOLDS:
            strata = np.zeros_like(strata)
        X, rows, score, weights = self._score_rows(
            X, values, strata, sample_weight, importance, params
        )
        self._fit_scores(X, score, values[rows], weights)
        return self

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return each row's expected value, which is finite and above 0.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to predict. A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_samples,)
            The corrected predictions.
        """
        X = self._start_predict(X)
        return self._calibrate(X, self._logits(X))

    def score(
        self, X: MatrixLike, y: VectorLike, sample_weight: VectorLike | None = None
    ) -> float:
        """Return D², the share of the Tweedie deviance that the model explains.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to score.
        y : array-like of shape (n_samples,)
            Their values.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters.

        Returns
        -------
        float
            Higher is better: 1 is perfect, and 0 is as good as the mean of ``y``.
        """
        predicted, values = self.predict(X), self._read_target(y)
        check_length(values, len(predicted), "y")
        weight = check_weights(sample_weight, len(values))
        return float(
            d2_tweedie_score(values, predicted, sample_weight=weight, power=self.power)
        )

    def _check_parameters(self) -> None:
        """Raise on a bad constructor parameter."""

    def _start_fit(
        self, X: MatrixLike, y: VectorLike, sample_weight: VectorLike | None
    ) -> tuple[MatrixLike, np.ndarray, np.ndarray]:
        """Check the inputs, and return ``X``, the values and the weights."""
        _check_regressor(self.estimator)
        self._check_estimator_state()
        if isinstance(self.estimator, FrozenEstimator):
            self.estimator.fit(None, None)  # Raises if what it holds is not fitted.
        X = self._record_input(X, y)
        values = self._read_target(y)
        check_length(values, X.shape[0], "y")
        weight = check_weights(sample_weight, X.shape[0])
        if not values @ weight:
            raise ValueError(
                "y is 0 in every row that has any weight, so it shows no scale. Fit "
                "on more rows."
            )
        return self._start_wrapping(X, values, weight), values, weight

    def _read_target(self, y: VectorLike) -> np.ndarray:
        """Return some rows' values as floats."""
        values = as_numbers(column_or_1d(as_array(y), warn=True), "y")
        remedy = "Drop the rows that have no finite value, or fill in 0."
        refuse_rows(~np.isfinite(values), values, "y", remedy)
        remedy = (
            "Values must not be negative. Clip refunds at 0, or predict them with a "
            "model of their own."
        )
        refuse_rows(values < 0, values, "y", remedy)
        return values

    def _logits(self, X: MatrixLike) -> np.ndarray:
        return _predict_logs(self.estimator_, self._inner_input(X))

    def _out_of_fold(
        self, X: MatrixLike, y: np.ndarray, splits: Splits, params: dict[str, Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        def fit_predict(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            sliced = take_params(params, train, len(y))
            model = fit_clone(self.estimator, take_rows(X, train), y[train], **sliced)
            return _predict_logs(model, take_rows(X, test))

        return out_of_fold(fit_predict, splits, len(y), getattr(self, "n_jobs", None))

    def _weigh_evidence(self, source: RowSource, clustered: bool) -> float:
        return weigh_evidence(source, binary=False, clustered=clustered)

    def _stage(self, below: Plan | LiveScore | None) -> Stage:
        # Plans hand probabilities to one another, so an inner regressor stays live.
        inner = type(unfreeze(self.estimator_)).__name__
        return super()._stage(None if below is None else LiveScore(inner))

    def _proba_names(self) -> list[str]:
        return [PREDICTION]

    def _scored_class(self) -> int:
        return 1

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


def _check_regressor(estimator: object) -> None:
    inner = unfreeze(estimator)
    if isinstance(inner, ExternalScore) and inner.kind != "value":
        raise TypeError(
            f"{inner!r} has kind={inner.kind!r}, but a predicted value is needed. Pass "
            "kind='value'."
        )
    if isclass(inner) or not hasattr(inner, "__sklearn_tags__"):
        is_usable = (
            hasattr(inner, "predict") and hasattr(inner, "fit") and not isclass(inner)
        )
    else:
        # A stack of regressors has no predict until it is fitted.
        predicts = hasattr(inner, "predict") or is_regressor(inner)
        is_usable = predicts and not is_classifier(inner)
    if not is_usable:
        raise TypeError(
            f"estimator must be a regressor, got {estimator!r}. For a logged "
            "prediction, pass ScoreColumn(column, kind='value'), and for a native "
            "Booster, ScoreFunction(booster.predict, kind='value')."
        )


def _predict_logs(model: BaseEstimator, X: MatrixLike) -> np.ndarray:
    """Return the finite logarithms of a fitted regressor's predictions."""
    check_input_is_safe(model, X)
    if isinstance(source := unfreeze(model), ExternalScore):
        return log_of_values(source._read(X)[:, 0])
    predicted = column_or_1d(np.asarray(model.predict(X), dtype=np.float64))
    name, remedy = "The estimator's prediction", "Check its input."
    refuse_rows(~np.isfinite(predicted), predicted, name, remedy)
    return log_of_values(predicted)
