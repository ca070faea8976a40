"""Fit any classifier as if every row had been as likely to be logged."""

import warnings
from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skcalib._base.calibrator import BaseCalibrator
from skcalib._base.classifier import BaseClassifier, atomic
from skcalib._base.inner.fit_params import take_params
from skcalib._base.inner.nesting import is_fixed, unfreeze, walk
from skcalib._base.inner.scores import predict_logits
from skcalib._base.parameters import Label, check_choice
from skcalib._base.slot_predictions import SlotPredictionsMixin
from skcalib._base.transformer import TransformingWrapper
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    VectorLike,
    as_column_list,
    as_matrix_like,
    column_names,
    take_rows,
)
from skcalib._data.vectors import check_weights
from skcalib._data.weights import Weights
from skcalib._math.link import to_probability
from skcalib.debias._delay import DelayedFeedbackWrapper
from skcalib.debias._ips.correction import Choice, Training
from skcalib.debias._ips.given_propensity import (
    check_propensity,
    fit_propensity,
    is_fitted,
    keep_shown,
    shown_rows,
)
from skcalib.debias._ips.inverse_weights import (
    MIN_PROPENSITY,
    Selection,
    all_parts,
)
from skcalib.debias._ips.overlap import effective_size, warn_of_poor_overlap
from skcalib.debias._popularity import PopularityPropensity
from skcalib.debias._served import ServedByInnerMixin


class IPSWeighter(ServedByInnerMixin, SlotPredictionsMixin, TransformingWrapper):
    r"""Fit a classifier for all rows, from a log that favours some of them.

    A row that had the chance :math:`p_i` of being logged gets the weight

    .. math:: v_i \propto 1 / \max(p_i, \text{min\_propensity}),

    scaled to a mean of 1 so that the classifier's regularisation keeps its meaning.
    Such weights remove bias, but add variance. So by default they set only the level
    of the predictions, unless weighting the whole fit is clearly better out of fold.
    With an auction propensity, the default also learns how the click rate changes with
    the market price, and allows for the dear auctions that were lost.

    Calibrators belong inside it. An unweighted one around it would fit the biased
    click rate again.

    Read more in the guides to :ref:`auctions <guide-auctions>` and
    :ref:`popularity <guide-popularity>`.

    Parameters
    ----------
    estimator : classifier
        An unfitted classifier, Pipeline or calibrator with ``predict_proba``. One that
        takes no weights is fitted on a weighted resample, drawn with a fixed seed. Of
        a frozen classifier or a :class:`ScoreColumn`, only the level is corrected.
    propensity : classifier, str or int
        A fitted classifier, frozen or not, whose ``predict_proba(X)[:, 1]`` is the
        chance that a row was logged, or the column that holds that chance. An unfitted
        :class:`PopularityPropensity` is fitted on ``X``. So is an unfitted auction
        propensity, if ``X`` has the lost auctions too, with null prices. Any other
        classifier that was fitted on a column ``"bid"`` is read as a win rate, with the
        market prices in ``"price"``.
    correction : {"auto", "level", "full"}, default="auto"
        ``"level"`` fits without weights, and shifts the logits by as much as the
        weights and the price move the level of out-of-fold predictions. ``"auto"``
        does that too, unless weighting the whole fit lowers the weighted out-of-fold
        log loss by two standard errors. They cost three to five fits.
        ``"full"`` is one fit with the weights :math:`v_i`, and no model of the price.
    min_propensity : float, default=0.01
        Smaller propensities are raised to this, which trades variance for bias.
    hide_columns : list of str or int, default=()
        Columns that ``estimator`` must not see. The bid, the price and a logged
        propensity are hidden anyway, unless a skcalib estimator inside names one, as
        in ``group_by=["bid"]``.
    pos_label : label, default=None
        The class whose probability ``transform`` adds. String labels need it there.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels.
    estimator_ : classifier
        The fitted clone of ``estimator``.
    propensity_ : classifier
        The fitted propensity.
    correction_ : {"level", "full"}
        The correction that was made. ``"auto"`` gives ``"full"`` where the weights are
        all equal, or the log cannot be cross-fitted.
    logit_shift_ : float
        What is added to the logits of ``estimator_``. It is 0 around a calibrator,
        which takes the level into its own map, so that it can be served alone.
    effective_sample_size_ : float
        Kish's :math:`(\sum v_i)^2 / \sum v_i^2`: how many unweighted rows the log is
        now worth.
    effective_clicks_ : float
        The same over the clicked rows. The weighted click rate has a relative standard
        error of about one over its square root. ``fit`` warns if the weights leave
        under a third of the clicks, and fewer than 30.
    clipped_share_ : float
        The share of rows whose propensity was below ``min_propensity``. Above 90%,
        ``fit`` warns.

    References
    ----------
    Horvitz and Thompson, "A Generalization of Sampling Without Replacement from a
    Finite Universe", Journal of the American Statistical Association, 1952.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.dummy import DummyClassifier
    >>> from skcalib import IPSWeighter, ScoreColumn
    >>> shown = pd.DataFrame({"x": [0, 0], "propensity": [0.25, 0.5]})
    >>> model = IPSWeighter(DummyClassifier(), propensity=ScoreColumn("propensity"))
    >>> model.fit(shown, [1, 0]).predict_proba(pd.DataFrame({"x": [0]})).round(3)
    array([[0.333, 0.667]])
    >>> round(model.effective_sample_size_, 1)
    1.8
    """

    __metadata_request__fit = {"sample_weight": True, "importance": True}  # noqa: RUF012

    _reweights_rows = True

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        propensity: BaseEstimator | ColumnKey,
        correction: str = "auto",
        min_propensity: float = MIN_PROPENSITY,
        hide_columns: Sequence[ColumnKey] = (),
        pos_label: Label = None,
    ) -> None:
        self.estimator = estimator
        self.propensity = propensity
        self.correction = correction
        self.min_propensity = min_propensity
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
        """Weight the impressions and fit a clone of the estimator.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The impressions, with the columns that the propensity reads. Lost auctions
            belong here only if their labels are missing, or the
            propensity is unfitted.
        y : array-like of shape (n_samples,)
            Their clicks. Those of lost auctions are not read.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters. It multiplies the inverse propensity.
        importance : array-like of shape (n_samples,), default=None
            The factor of each ``sample_weight`` that comes from reweighting and not
            from repeated rows. An ``IPSWeighter`` around this one passes it.
        **params : dict
            Passed to the estimator's ``fit``.

        Returns
        -------
        self
        """
        self._check_estimator()
        X = as_matrix_like(X)
        given = Weights.check(X.shape[0], sample_weight, importance)
        self.propensity_ = fit_propensity(self.propensity, X, given.weight)
        shown = shown_rows(self.propensity, X, y)
        X, y, weight = keep_shown(self.propensity, X, y, given.weight)
        X, target, _ = self._start_fit(X, y, weight)
        params = self._route(params)[0]
        if not (used := shown & (given.weight > 0)).all():
            params = take_params(params, np.flatnonzero(used), len(used))
            given = given[used]
        if not weight.all():
            X, target = take_rows(X, np.flatnonzero(weight)), target[weight > 0]
        selection = Selection(self.propensity_, X)
        self._hide(X, private := selection.private_columns)
        weights = given.read_table(X, target)
        ips = selection.inverse_weights(self.min_propensity, weights.weight)
        positive = self._positive_index(strict=False)
        clicked = (target == positive).astype(np.float64)
        inner, labels = self._inner_input(X), self.classes_[target]
        training = Training(
            self.estimator, inner, labels, clicked, positive, weights, params
        )
        try:
            self._fit_corrected(training, ips, selection)
        except (KeyError, ValueError) as error:
            if private:
                error.add_note(
                    f"IPSWeighter hides {sorted(private, key=str)} from the estimator, "
                    "which must fit on the other columns."
                )
            raise
        weight, count = weights.weight * ips, weights.count
        self.effective_sample_size_ = effective_size(weight, count)
        self.effective_clicks_ = effective_size(weight * clicked, count)
        self.clipped_share_ = selection.clipped_share(self.min_propensity, count)
        warn_of_poor_overlap(
            clipped_share=self.clipped_share_,
            min_propensity=self.min_propensity,
            unwinnable=selection.unwinnable_share(weight),
            effective_clicks=self.effective_clicks_,
            clicks=effective_size(weights.weight * clicked, count),
        )
        return self

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return the fitted estimator's probabilities.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to predict. A frame may leave out the hidden columns. An array
            keeps its width, but they are not read.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            One column for each of ``classes_``.
        """
        inner = self._inner_input(self._start_predict(X))
        if isinstance(self._served_model(), BaseCalibrator):
            # Going through logits would lose the last bit, which a saved copy keeps.
            return np.asarray(self.estimator_.predict_proba(inner))
        logit = predict_logits(
            self.estimator_, inner, self._positive_index(strict=False)
        )
        return self._two_columns(to_probability(logit + self.logit_shift_))

    def score(
        self, X: MatrixLike, y: VectorLike, sample_weight: VectorLike | None = None
    ) -> float:
        """Return the negative log loss, with rows weighted by inverse propensity.

        As with :func:`make_ips_scorer`, the candidates of a search are all weighted
        alike: ``min_propensity`` and the ``power`` of an unfitted
        :class:`PopularityPropensity` count as their defaults. The ``negative_rate`` of
        a calibrator and the ages of a :class:`DelayedFeedbackWrapper` apply here too.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            Rows like those given to ``fit``. A frame without the column that the
            propensity reads is taken for an unbiased sample, and is not weighted.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters. It multiplies the inverse propensity.

        Returns
        -------
        float
            Higher is better, and 0 is perfect.
        """
        X = self._start_predict(X)
        weight, propensity = check_weights(sample_weight, X.shape[0]), self.propensity_
        if not Selection(propensity, X).is_known():
            return self._score_weighted(X, y, weight)
        given = check_propensity(self.propensity)
        if isinstance(given, PopularityPropensity):
            propensity = fit_propensity(
                PopularityPropensity(given.item_column), X, weight
            )
        X, y, weight = keep_shown(given, X, y, weight)
        selection = Selection(propensity, X)
        weight = selection.scoring_weights(selection.default_floor(weight), y, weight)
        return self._score_weighted(X, y, weight)

    def _score_weighted(
        self, X: MatrixLike, y: VectorLike, weight: np.ndarray
    ) -> float:
        """Score as the estimator does, if it knows of delays or of down-sampling."""
        model = self.estimator_
        if isinstance(model, DelayedFeedbackWrapper):
            proba = self.predict_proba(X)
            return model._score_predictions(proba, self._inner_input(X), y, weight)
        if isinstance(model, BaseCalibrator):
            return model.score(self._inner_input(X), y, weight)
        return super().score(X, y, weight)

    def compute_sample_weight(self, X: MatrixLike) -> np.ndarray:
        """Return the clipped inverse propensities, scaled to a mean of 1 over ``X``.

        It needs no earlier ``fit``, unless the propensity is yet to be fitted.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            Impressions, with the columns that the propensity reads.

        Returns
        -------
        ndarray of shape (n_samples,)
            The weights that ``correction="full"`` would give to these rows.
        """
        X, propensity = as_matrix_like(X), check_propensity(self.propensity)
        if not is_fixed(propensity):
            propensity = getattr(self, "propensity_", propensity)
        selection = Selection(fit_propensity(propensity, X), X)
        return selection.inverse_weights(self.min_propensity, np.ones(X.shape[0]))

    def _served_model(self) -> BaseEstimator | None:
        return None if self.logit_shift_ else self.estimator_

    def _fit_corrected(
        self, training: Training, ips: np.ndarray, selection: Selection
    ) -> None:
        """Choose the correction, and fit ``estimator_`` on all rows."""
        self.correction_, factor, shift = self._choose(training, ips, selection)
        if shift and _has_calibrator(self.estimator):
            # Multiplying the clicks' weights by exp(shift) adds shift to the log odds,
            # so the calibrator's own map holds the correction wherever it is served.
            factor, shift = np.exp(shift * training.clicked), 0.0
        self.estimator_, self.logit_shift_ = training.fit(factor), shift

    def _choose(
        self, training: Training, ips: np.ndarray, selection: Selection
    ) -> Choice:
        if self.correction == "full":
            return Choice("full", ips)
        market = selection.market_position(training.clicked, training.weights.count)
        if _is_all_fixed(self.estimator):
            return training.correct_fixed(ips, market)
        folds = training.deal_folds(selection.X)
        can_split = folds.train_on_every_class(training.clicked)
        if self.correction == "level":
            if not can_split:
                raise ValueError(
                    "correction='level' cross-fits the estimator, but y has too few "
                    "rows of one class for that. Pass correction='full'."
                )
            return training.choose(folds, ips, market, try_full=False)
        if not can_split or (market is None and not np.ptp(ips)):
            return Choice("full", ips)
        try:
            return training.choose(folds, ips, market, try_full=True)
        except (ValueError, IndexError) as error:
            # An encoder that refuses unseen levels, or a list of folds, needs all rows.
            training.fit()  # Raises if the folds are not to blame.
            warnings.warn(
                "The estimator cannot be cross-fitted, so IPSWeighter weights the "
                "whole fit and does not use the price. Remove the cause, or pass "
                f"correction='full'. The cause: {error}",
                stacklevel=5,
            )
            return Choice("full", ips)

    def _check_estimator(self) -> None:
        check_choice(self.correction, "correction", ["auto", "level", "full"])
        # A frozen calibrator could be exported from estimator_ without its shift.
        if _is_all_fixed(self.estimator) and (
            self.correction == "full" or _has_calibrator(self.estimator)
        ):
            raise ValueError(
                f"estimator={self.estimator!r} is frozen or logged, so weights cannot "
                "change it. Pass an unfitted classifier, or put a calibrator around "
                "it: IPSWeighter(IsotonicGroupCalibrator(estimator), ...)."
            )
        if not hasattr(self.estimator, "predict_proba"):
            raise TypeError(
                "estimator must be a classifier with predict_proba, got "
                f"{self.estimator!r}. A calibrator around a classifier gives it one."
            )

    def _hide(self, X: MatrixLike, private: set[ColumnKey]) -> None:
        """Take the propensity's columns from the estimator, unless it names them."""
        if hidden := private - _named_columns(self.estimator):
            visible = self._inner_columns_
            visible = column_names(X) if visible is None else visible
            self._inner_columns_ = [name for name in visible if name not in hidden]

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if is_fitted(self.propensity) and not is_fixed(self.propensity):
            # The lost auctions that it learned from will not be there to refit it.
            twin.propensity = FrozenEstimator(self.propensity)
        return cast(Self, twin)


def _is_all_fixed(estimator: BaseEstimator) -> bool:
    """Tell whether no classifier in the estimator learns from ``fit``."""
    classifiers = [
        part
        for part in walk(estimator)
        if hasattr(part, "predict_proba") and not isinstance(part, Pipeline)
    ]
    return bool(classifiers) and all(map(is_fixed, classifiers))


def _has_calibrator(estimator: BaseEstimator) -> bool:
    """Tell whether there is a calibrator inside, or will be after a fit."""
    return any(
        isinstance(part, BaseCalibrator)
        or (isinstance(part, DelayedFeedbackWrapper) and is_fixed(part.estimator))
        for part in all_parts(estimator)
    )


def _named_columns(estimator: BaseEstimator) -> set[str]:
    """Return the names in the column parameters of the package's own estimators."""
    return {
        key
        for part in map(unfreeze, walk(estimator))
        if isinstance(part, BaseClassifier)
        for name, value in part.get_params(deep=False).items()
        if name.endswith(("column", "_columns", "_by"))
        for key in as_column_list(value, name)
        if isinstance(key, str)
    }
