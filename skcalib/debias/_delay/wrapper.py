"""Fit any classifier to conversions of which some have not arrived yet."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.base import clone

from skcalib._base.classifier import atomic, class_positions
from skcalib._base.inner.fit_params import base_name, take_params
from skcalib._base.inner.nesting import end_step, is_fixed, unfreeze, walk
from skcalib._base.inner.scores import predict_logits
from skcalib._base.parameters import Estimator, Label
from skcalib._base.slot_predictions import SlotPredictionsMixin
from skcalib._base.soft_fit import fit_soft
from skcalib._base.transformer import TransformingWrapper
from skcalib._data.columns import read_column
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    VectorLike,
    as_column_list,
    has_column,
    is_frame,
    replace_column,
    resolve_column,
    take_rows,
)
from skcalib._data.identity import blank_leaking_weights
from skcalib._data.vectors import check_length, encode_labels, positive_index
from skcalib._data.views import encode_fields
from skcalib._data.weights import Weights
from skcalib._math.label_weights import product_labels
from skcalib._math.link import to_probability
from skcalib.calibration import TemperatureScaler
from skcalib.debias._delay.curve import DelayCurve
from skcalib.debias._delay.times import Times, read_age
from skcalib.debias._served import ServedByInnerMixin

#: Refitting stops once it would move the unconverted rows' weights by less than this
#: share, and so the odds by about as much. Less costs more fits.
TOLERANCE, MAX_FITS = 0.005, 5
#: A row too young to convert keeps this weight, so a list of folds still finds it.
MIN_SHARE = 1e-6


class DelayedFeedbackWrapper(
    ServedByInnerMixin, SlotPredictionsMixin, TransformingWrapper
):
    r"""Predict the chance of ever converting, from a log whose labels are not final.

    A row of age :math:`a` has converted so far with probability :math:`F(a) \, p`,
    where :math:`F` is the share of conversions that arrive within :math:`a`. The
    wrapper estimates :math:`F` from the delays seen, allowing for the long ones that
    young rows cannot show. It then fits the estimator with the weight

    .. math:: F (1 - p) / (1 - F p)

    on each unconverted row, and refits until :math:`p` settles: one to five fits.

    Calibrators belong inside it, since one around it would fit the early labels again.
    Read more in the :ref:`guide <guide-delay>`.

    Parameters
    ----------
    estimator : classifier
        Any classifier, Pipeline or calibrator. One that is frozen, a logged score, or
        without ``predict_proba`` is Platt-scaled by a :class:`TemperatureScaler`.
    age_column : str or int
        The time from each row until the labels were read, as a number or a duration.
    delay_column : str or int
        The time from each row to its conversion, in the same unit, and missing if
        there is none so far. The estimator sees neither column.
    group_by : list of str or int, default=()
        The ids and quantities on which the delay depends. Their effects add up, and a
        thin group is shrunk towards the others.
    hide_columns : list of str or int, default=()
        Further columns that the estimator must not see.
    pos_label : label, default=None
        The label of a conversion: the greater one by default. String labels need it.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels.
    estimator_ : classifier
        The fitted estimator. It holds the whole correction, and can be served alone.
    longest_delay_ : float
        The longest delay seen, in days if delays are durations. Predictions are of a
        conversion within it. ``fit`` warns if the log seems to cut the delays short.
    n_iter_ : int
        How many times the estimator was fitted.

    References
    ----------
    Chapelle, "Modeling Delayed Feedback in Display Advertising", KDD, 2014.

    Examples
    --------
    >>> from skcalib import DelayedFeedbackWrapper, MBCTCalibrator, ScoreColumn
    >>> from skcalib.datasets import make_delayed_log
    >>> log = make_delayed_log(as_frame=True, random_state=0)
    >>> model = DelayedFeedbackWrapper(
    ...     MBCTCalibrator(ScoreColumn("pcvr")),
    ...     age_column="age",
    ...     delay_column="delay",
    ...     group_by=["campaign"],
    ... ).fit(log.data, log.target)
    >>> p = model.predict_proba(log.data)[:, 1]
    >>> print(f"so far {log.target.mean():.2f}, in the end {p.mean():.2f}")
    so far 0.09, in the end 0.10
    """

    __metadata_request__fit = {"sample_weight": True, "importance": True}  # noqa: RUF012

    _reweights_rows = True
    _corrects_labels = True

    def __init__(
        self,
        estimator: Estimator,
        *,
        age_column: ColumnKey,
        delay_column: ColumnKey,
        group_by: Sequence[ColumnKey] = (),
        hide_columns: Sequence[ColumnKey] = (),
        pos_label: Label = None,
    ) -> None:
        self.estimator = estimator
        self.age_column = age_column
        self.delay_column = delay_column
        self.group_by = group_by
        self.hide_columns = hide_columns
        self.pos_label = pos_label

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
        """Learn the delays, and fit a clone of the estimator.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows, young ones included, with their age and delay.
        y : array-like of shape (n_samples,)
            Whether each has converted so far.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters, in any unit. See :ref:`guide-weights`.
        importance : array-like of shape (n_samples,), default=None
            The weight of one independent observation in each row. By default it is
            inferred from the rows and their weights.
        **params : dict
            Passed to the estimator's ``fit``. The labels of a validation set may not
            be final either, so held-out rows take its place.

        Returns
        -------
        self
        """
        X, target, _ = self._start_fit(X, y, sample_weight)
        weights = Weights.check(len(target), sample_weight, importance)
        converted, params = target == self._positive_index(), self._route(params)[0]
        X, times = self._take_times(X, converted, weights.weight)
        age, delay, self._reads_durations_ = times
        if not weights.weight.all():
            rows = np.flatnonzero(weights.weight)
            X, params = take_rows(X, rows), take_params(params, rows, len(target))
            converted, weights = converted[rows], weights[rows]
            age, delay = age[rows], delay[rows]
        weights = weights.read_table(X, converted).in_natural_unit(converted)
        rows = np.flatnonzero(converted)
        self._fit_curve(take_rows(X, rows), delay[rows], age[rows], weights[rows])
        share = self._share_by(age, X).clip(MIN_SHARE)
        self._fit_estimator(self._inner_input(X), converted, share, weights, params)
        return self

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return the chance of ever converting.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to predict. A frame may leave out the age and the delay. An array
            keeps its width, but they are not read.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            One column for each of ``classes_``.
        """
        inner = self._inner_input(self._start_predict(X))
        logit = predict_logits(self.estimator_, inner, self._positive_index())
        return self._two_columns(to_probability(logit))

    def arrived_share(self, X: MatrixLike) -> np.ndarray:
        """Return the share of each row's conversions that has come in by its age.

        Times the prediction, it is the chance that the row has converted so far.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            Rows with the age and the ``group_by`` columns.

        Returns
        -------
        ndarray of shape (n_samples,)
            Between 0 and 1.
        """
        X = self._start_predict(X)
        return self._share_by(self._read_age(X), X)

    def score(
        self, X: MatrixLike, y: VectorLike, sample_weight: VectorLike | None = None
    ) -> float:
        """Return the negative log loss of the labels so far, given the rows' ages.

        So a search does not reward a model for predicting too few conversions.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            Rows like those given to ``fit``. A frame without the age is taken to have
            final labels.
        y : array-like of shape (n_samples,)
            Whether each has converted so far.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters.

        Returns
        -------
        float
            Higher is better, and 0 is perfect.
        """
        return self._score_predictions(self.predict_proba(X), X, y, sample_weight)

    def _score_predictions(
        self,
        proba: np.ndarray,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike | None,
    ) -> float:
        """Do as :meth:`score` does, for a wrapper around this one too."""
        X, positive = self._start_predict(X), self._positive_index()
        p = proba[:, positive]
        if not is_frame(X) or has_column(X, self.age_column):
            p = p * self.arrived_share(X)
        converted = class_positions(self.classes_, *encode_labels(y)) == positive
        check_length(converted, len(p), "y")
        weight = self._unsampled(Weights.check(len(p), sample_weight), converted)
        likelihood = np.where(converted, p, 1 - p).clip(np.finfo(float).eps)
        return float(np.average(np.log(likelihood), weights=weight))

    def _hidden_columns(self) -> list[ColumnKey]:
        return [*super()._hidden_columns(), self.age_column, self.delay_column]

    def _positive_index(self, *, strict: bool = True) -> int:
        labels = (getattr(unfreeze(part), "pos_label", None) for part in walk(self))
        label = next((label for label in labels if label is not None), None)
        return positive_index(self.classes_, label)

    def _take_times(
        self, X: MatrixLike, converted: np.ndarray, weight: np.ndarray
    ) -> tuple[MatrixLike, Times]:
        """Read the ages and the delays, and blank the delays in ``X``."""
        keys = self.age_column, self.delay_column
        names = {resolve_column(X, key) for key in keys}
        if len(names) == 1:
            raise ValueError(
                f"age_column and delay_column are both {self.age_column!r}. Give the "
                "time since each row in one column, and its delay in another."
            )
        for key in as_column_list(self.group_by, "group_by"):
            if resolve_column(X, key) in names:
                raise ValueError(
                    f"group_by holds {key!r}, which is the age or the delay. List only "
                    "columns that are known when a row is logged."
                )
        times = Times.read(X, *keys, converted, weight > 0)
        # The delay parts a grouped log's converted rows from their unconverted twins,
        # and so would hide that the weights are counts.
        X = replace_column(X, self.delay_column, np.zeros(len(weight)))
        return blank_leaking_weights(X, weight, converted, names), times

    def _read_age(self, X: MatrixLike) -> np.ndarray:
        key = self._positions(X).get(self.age_column, self.age_column)
        age, are_durations = read_age(X, key)
        if len(age) and are_durations != self._reads_durations_:
            held = "durations" if self._reads_durations_ else "numbers"
            raise TypeError(
                f"{self.age_column!r} held {held} at fit, so its unit is now unclear. "
                f"Pass {held}."
            )
        return age

    def _positions(self, X: MatrixLike) -> dict[ColumnKey, int]:
        """Return where an array holds the columns that the fit knew by name."""
        names = [] if is_frame(X) else getattr(self, "feature_names_in_", [])
        return {name: position for position, name in enumerate(names)}

    def _share_by(self, age: np.ndarray, X: MatrixLike) -> np.ndarray:
        codes = encode_fields(self._curve_.fields, X, self._positions(X))
        return self._curve_.share(age, codes)

    def _fit_curve(
        self, X: MatrixLike, delay: np.ndarray, age: np.ndarray, weights: Weights
    ) -> None:
        """Learn the delays from the converted rows."""
        # Scaled so, the weights add up to the effective number of conversions.
        weight = weights.weight
        count = weight * (weight.sum() / (weight @ weights.per_observation))
        keys = as_column_list(self.group_by, "group_by")
        columns = [read_column(X, resolve_column(X, key)) for key in keys]
        self._curve_ = DelayCurve.fit(delay, age, count, columns)
        self.longest_delay_ = float(delay.max())
        if self._curve_.is_cut_short(delay, age, count):
            longest = f"{delay.max():.3g}{' days' if self._reads_durations_ else ''}"
            warnings.warn(
                "The log is shorter than the delays: conversions were still arriving "
                f"at the longest delay that it shows, {longest}. Predictions leave out "
                "any that take longer. Add older rows, unless later ones do not count.",
                stacklevel=4,
            )

    def _fit_estimator(
        self,
        X: MatrixLike,
        converted: np.ndarray,
        share: np.ndarray,
        weights: Weights,
        params: dict[str, Any],
    ) -> None:
        """Alternate between weighting the unconverted rows and fitting, as in EM."""
        estimator, positive = self._learner(), self._positive_index()
        y, classes = converted.astype(np.int64), self.classes_[[1 - positive, positive]]
        if (weights.weight != 1).any() or weights.stated_importance is not None:
            stated = {"sample_weight": weights.weight, "importance": weights.importance}
            params = params | stated
        weight = self._unsampled(weights, converted)

        def label_weights(logit: np.ndarray) -> np.ndarray:
            return product_labels(y, share, _at_level(logit, share, y, weight))

        labels = label_weights(np.zeros(len(y)))
        for n_fits in range(1, MAX_FITS + 1):
            self.n_iter_ = n_fits
            model = fit_soft(estimator, X, y, labels, classes=classes, **params)
            used, labels = labels, label_weights(predict_logits(model, X, positive))
            change = weight @ np.abs(labels - used)[:, 0]
            if change <= TOLERANCE * (weight @ used[:, 0]):
                break
        self.estimator_ = model

    def _learner(self) -> Estimator:
        """Return an estimator that weights can move, and that gives probabilities."""
        model = self.estimator
        if is_fixed(end_step(model, -1)) or not hasattr(model, "predict_proba"):
            model = TemperatureScaler(model, fit_intercept=True)
        params = model.get_params()
        unset = {
            key: self.pos_label
            for key, value in params.items()
            if base_name(key) == "pos_label" and value is None
        }
        # Rows that have ages are followed by later ones. Without their time, a second
        # stage would be judged on random folds, which flatter it.
        unset |= {
            key: None
            for key, value in params.items()
            if base_name(key) == "second_stage"
            and value == "auto"
            and params[key.replace("second_stage", "time_column")] is None
        }
        return clone(model).set_params(**unset) if unset else model

    def _unsampled(self, weights: Weights, converted: np.ndarray) -> np.ndarray:
        """Return the weights, with the ``negative_rate`` of a calibrator undone."""
        rates = (getattr(part, "negative_rate", 1) for part in walk(self.estimator))
        return weights.undo_sampling(
            converted, next((r for r in rates if r != 1), 1)
        ).weight


def _at_level(
    logit: np.ndarray, share: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Return probabilities, shifted so that they predict the conversions so far.

    That saves refits, and mends the guess of a classifier that has class weights.
    """

    def excess(shift: float) -> float:
        return float(weight @ (share * expit(logit + shift) - y))

    reach = np.abs(logit).max() + 50
    return expit(
        logit + (brentq(excess, -reach, reach) if excess(reach) > 0 else reach)
    )
