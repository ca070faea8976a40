"""Learn the conversion rate of every impression, not only of the clicked ones."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from skcalib._base.classifier import atomic
from skcalib._base.inner.nesting import is_fixed
from skcalib._base.inner.scores import check_scorer, predict_logits
from skcalib._base.parameters import (
    CrossValidation,
    Estimator,
    Label,
    check_choice,
    check_number,
)
from skcalib._base.soft_fit import FoldedRows, check_keeps_weights, check_trainable
from skcalib._base.transformer import TransformingWrapper
from skcalib._data.frames import ColumnKey, MatrixLike, VectorLike
from skcalib._math.label_weights import soft_labels
from skcalib._math.link import to_probability
from skcalib._model.curves import interpolate
from skcalib.objectives._conversion_fit import ConversionFit
from skcalib.objectives._fixed_scores import fixed_logits
from skcalib.objectives._funnel import check_clicked
from skcalib.objectives._thinning import halved, predicting_only, thin

#: The share of a large log's unclicked rows that get an out-of-fold CTR. Predicting
#: them all costs half a fit of boosted trees, and fewer would add sampling noise.
PREDICTED_SHARE = 0.2
#: By default, a model gets two folds if each holds this many events. A fit to half of
#: a smaller log overfits more than the final one, and its Platt map is too flat.
EVENTS_FOR_TWO_FOLDS = 2000
#: The first guess at the CVR only fine-tunes the weights, so it needs far fewer.
EVENTS_FOR_TWO_FOLDS_OF_GUESS = 100


class ESMMClassifier(TransformingWrapper):
    """Model P(click and conversion) as CTR x CVR, over all impressions.

    A conversion model trained on clicks alone is served on every impression, and it
    is wrong where clicks are rare. With ``a`` the out-of-fold CTR, the conversion
    model ``v`` is instead fitted

    - ``"esmm"``: on all impressions, through the likelihood of the product ``a * v``
      (Ma et al., SIGIR 2018);
    - ``"ips"``: on the clicks, weighted by ``1 / a`` (Wang et al., SIGIR 2022);
    - ``"dr"``: as ``"ips"``, plus the difference between two fits to imputed
      conversions: on all impressions, and on the weighted clicks. This is doubly
      robust: it has the limit of a fit to every impression's conversion if either
      the CTR or the imputation is right.

    Both models are Platt-scaled out of fold. All methods assume that ``X`` holds
    whatever drives both click and conversion. In a log of over 40,000 rows, a weighted
    sample of the rows without a conversion stands for all of them in the fit of ``v``.

    Parameters
    ----------
    estimator : classifier
        The conversion model. One that takes no weights is fitted on a resample.
    method : {"esmm", "ips", "dr"}, default="esmm"
        How the conversion model is fitted.
    ctr_estimator : classifier, default=None
        The click model: by default a clone of ``estimator``. A ``FrozenEstimator``
        is used as it is, and so is a ``ScoreColumn``. Both may read hidden columns.
    imputation_estimator : classifier, default=None
        For ``"dr"``, the model that imputes conversions. The default, a clone of
        ``estimator``, shares its blind spots: pass a more flexible one to guard
        against a wrong CTR.
    max_weight : float, default=20.0
        Caps the weight of a click under ``"ips"`` and ``"dr"``, as a multiple of the
        weight of a click whose CTR is the average.
    cv : int or splitter, default=None
        The folds for out-of-fold predictions. An integer gives shuffled folds,
        stratified by click and conversion. None gives five such folds, and only two to
        a model that has about 5,000 events or more to learn from.
    n_jobs : int, default=None
        How many folds to fit at once.
    hide_columns : list of str or int, default=()
        Columns that the estimators must not see.
    pos_label : label, default=None
        The label of a conversion. String labels need it.

    Attributes
    ----------
    ctr_estimator_, cvr_estimator_ : classifier
        The fitted click and conversion models, before their Platt maps.
    classes_ : ndarray of shape (2,)
        The labels.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skcalib import ESMMClassifier
    >>> from skcalib.datasets import make_conversion_log
    >>> log = make_conversion_log(20_000, as_frame=True, random_state=0)
    >>> X = log.data[["x0", "x1", "x2"]]
    >>> model = ESMMClassifier(LogisticRegression(), method="ips")
    >>> model = model.fit(X, log.target, clicked=log.clicked)
    >>> print(f"CTR {model.predict_ctr(X).mean():.1f}")
    CTR 0.1
    >>> print(f"CVR {model.predict_cvr(X).mean():.1f}")
    CVR 0.1
    """

    __metadata_request__fit = {"sample_weight": True, "clicked": True}  # noqa: RUF012

    def __init__(
        self,
        estimator: Estimator,
        *,
        method: str = "esmm",
        ctr_estimator: Estimator | None = None,
        imputation_estimator: Estimator | None = None,
        max_weight: float = 20.0,
        cv: CrossValidation = None,
        n_jobs: int | None = None,
        hide_columns: Sequence[ColumnKey] = (),
        pos_label: Label = None,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.ctr_estimator = ctr_estimator
        self.imputation_estimator = imputation_estimator
        self.max_weight = max_weight
        self.cv = cv
        self.n_jobs = n_jobs
        self.hide_columns = hide_columns
        self.pos_label = pos_label

    @atomic
    def fit(
        self,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike | None = None,
        *,
        clicked: VectorLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit the click model, then the conversion model.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            All impressions, clicked or not.
        y : array-like of shape (n_samples,)
            Whether each led to a conversion. One without a click is an error.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        clicked : array-like of shape (n_samples,)
            Required: 1 or True for a click, and 0 or False otherwise.
        **params : dict
            ``groups`` goes to the splitter, and the rest to the estimators' ``fit``.
            A validation set only turns on early stopping: since the two models have
            other targets than ``y``, each holds out a fifth of its own rows instead.

        Returns
        -------
        self
        """
        check_choice(self.method, "method", ["esmm", "ips", "dr"])
        check_number(self.max_weight, "max_weight", 1)
        check_trainable(self.estimator, "ESMMClassifier")
        if self.imputation_estimator is not None:
            check_scorer(self.imputation_estimator)
            check_trainable(self.imputation_estimator, "The imputation")
        check_keeps_weights(self)
        X, target, weight = self._start_fit(X, y, sample_weight)
        converted = (target == self._positive_index()).astype(np.intp)
        click = check_clicked(clicked, converted, weight).astype(np.intp)
        if (click == converted)[weight > 0].all():
            raise ValueError(
                "Every click has a conversion, so there is no conversion rate to "
                "learn. Check that y is the conversion and clicked the click."
            )
        params, groups = self._route(params)
        if sample_weight is not None:
            params["sample_weight"] = weight
        inner, stage = self._inner_input(X), click + converted
        folds = FoldedRows.split(self.cv, inner, stage, params, groups, self.n_jobs)
        click, converted = click[folds.rows], converted[folds.rows]
        ctr, expansion = self._fit_ctr(folds.take(X), click, self._folds(folds, click))
        inner, folds = folds.take(inner), self._folds(folds, converted)
        task = ConversionFit(
            self.estimator, inner, click, converted, ctr, expansion, folds
        )
        if self.method == "esmm":
            guess_folds = self._folds(folds, converted, EVENTS_FOR_TWO_FOLDS_OF_GUESS)
            fitted = task.product(guess_folds)
        elif self.method == "ips":
            fitted = task.inverse_propensity(self.max_weight)
        else:
            fitted = task.doubly_robust(self.max_weight, self.imputation_estimator)
        self.cvr_estimator_, self._platt_ = fitted
        return self

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return the chance that an impression is clicked and then converts.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The impressions.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            One column for each of ``classes_``.
        """
        return self._two_columns(self.predict_ctr(X) * self.predict_cvr(X))

    def predict_ctr(self, X: MatrixLike) -> np.ndarray:
        """Return the chance of a click.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The impressions.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._ctr(self._start_predict(X))

    def predict_cvr(self, X: MatrixLike) -> np.ndarray:
        """Return the chance of a conversion, were the impression to be clicked.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The impressions.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        inner = self._inner_input(self._start_predict(X))
        logit = predict_logits(self.cvr_estimator_, inner)
        return to_probability(interpolate(self._platt_, logit))

    def _ctr(self, X: MatrixLike) -> np.ndarray:
        model, inner = self.ctr_estimator_, self._inner_input(X)
        if is_fixed(model):
            return to_probability(fixed_logits(model, X, inner))
        logit = predict_logits(model, inner)
        return to_probability(interpolate(self._ctr_platt_, logit))

    def _fit_ctr(
        self, X: MatrixLike, click: np.ndarray, folds: FoldedRows
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fit the click model, and predict rows that it has not seen.

        Returns the CTR, and how many rows of the log each prediction stands for.
        """
        model = self.estimator if self.ctr_estimator is None else self.ctr_estimator
        check_scorer(model)
        if is_fixed(model):
            if (classes := list(getattr(model, "classes_", [0, 1]))) != [0, 1]:
                raise ValueError(
                    f"The classes of ctr_estimator are {np.array(classes)}, so it is "
                    "unclear which is the click. Fit it on labels 0 and 1."
                )
            self.ctr_estimator_ = model
            return self._ctr(X), np.ones(len(click))
        task = model, self._inner_input(X), click, soft_labels(click)
        self.ctr_estimator_ = folds.fit(*task)
        expansion = thin(click == 0, folds.weight, PREDICTED_SHARE * folds.count.sum())
        logit = predicting_only(folds, expansion).out_of_fold(*task)
        self._ctr_platt_ = folds.platt_curve(logit, soft_labels(click, expansion))
        return to_probability(interpolate(self._ctr_platt_, logit)), expansion

    def _folds(
        self, folds: FoldedRows, event: np.ndarray, needed: int = EVENTS_FOR_TWO_FOLDS
    ) -> FoldedRows:
        """Return the folds for a model of ``event``: fewer, if ``cv`` allows it."""
        return halved(folds, event, needed) if self.cv is None else folds
