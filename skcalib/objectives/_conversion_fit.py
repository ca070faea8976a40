"""Fit a conversion model for all impressions, given their out-of-fold CTR.

With ``a`` the CTR and ``v`` the conversion model, the methods minimise::

    esmm:  sum over impressions of  logloss(converted, a * v)
    ips:   sum over clicks of       logloss(converted, v) / a
    dr:    ips + (imputed loss over impressions - imputed loss over clicks / a)

See Ma et al., SIGIR 2018, and Wang et al., SIGIR 2022. Each is stated as label weights,
so any classifier can minimise it. The weights sum to about the number of clicks, so
that the classifier's regularisation means what it would on the clicks alone.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from skcalib._base.inner.scores import predict_logits
from skcalib._base.parameters import Estimator
from skcalib._base.soft_fit import FoldedRows
from skcalib._data.frames import MatrixLike, take_rows
from skcalib._math.label_weights import product_labels, soft_labels
from skcalib._model.curves import Knots, interpolate
from skcalib.objectives._thinning import predicting_only, thin

#: The rows that a large log's sample holds for each conversion. Sampling adds about the
#: inverse of this to the fit's variance, and the time grows in proportion to it.
ROWS_PER_CONVERSION = 10


@dataclass(frozen=True)
class ConversionFit:
    """The rows of one fit. Each method returns the fitted model and its Platt map.

    ``ctr`` is known for the rows whose ``expansion`` is positive, which include the
    clicks. Each of those stands for that many rows of the log.
    """

    estimator: Estimator
    X: MatrixLike
    click: np.ndarray
    converted: np.ndarray
    ctr: np.ndarray
    expansion: np.ndarray
    folds: FoldedRows

    def product(self, guess_folds: FoldedRows) -> tuple[Estimator, Knots]:
        """Take one step of EM on the product's likelihood, from a fit to the clicks."""
        # A row without a conversion counts by about its CTR. Drawing by the root of
        # that keeps the weights even enough, and still covers where clicks are rare.
        expansion = self._sample(self.converted == 0, np.sqrt(self.ctr))
        clicks = soft_labels(self.converted, self.click)
        rough = replace(self, folds=guess_folds)
        guess = rough._cross_fit(self.estimator, clicks, expansion + self.click)
        labels = product_labels(self.converted, self.ctr, expit(guess))
        return self._fit(labels * expansion[:, None])

    def inverse_propensity(self, max_weight: float) -> tuple[Estimator, Knots]:
        """Fit the clicks, each weighted by its inverse CTR."""
        return self._fit(soft_labels(self.converted, self._inverse_ctr(max_weight)))

    def doubly_robust(
        self, max_weight: float, imputer: Estimator | None
    ) -> tuple[Estimator, Knots]:
        """Correct the fit to the weighted clicks by its error on imputed labels.

        The textbook adds three losses, one with negative weights, which classifiers do
        not take. This adds their three fits instead. The two fits to the imputed labels
        cancel if the weights are right, and the two on the clicks if those labels are.
        """
        inverse = self._inverse_ctr(max_weight)
        weight = self._click_rate * self._sample(self.click == 0, 1.0)

        def cross_fit(model: Estimator, labels: np.ndarray) -> np.ndarray:
            return self._cross_fit(model, labels, weight)

        observed = soft_labels(self.converted, inverse)
        logit = cross_fit(self.estimator, observed)
        imputed = expit(logit if imputer is None else cross_fit(imputer, observed))
        on_clicks = cross_fit(self.estimator, soft_labels(imputed, inverse))
        on_all = cross_fit(self.estimator, soft_labels(imputed, weight))
        labels = soft_labels(expit(logit + on_all - on_clicks), weight)
        model = self.folds.fit(self.estimator, self.X, self.converted, labels)
        # These labels are out-of-fold predictions already, so the map needs no folds.
        rows = np.flatnonzero(weight)
        logit[rows] = predict_logits(model, take_rows(self.X, rows))
        return model, self.folds.platt_curve(logit, labels)

    @property
    def _click_rate(self) -> float:
        return float(np.average(self.click, weights=self.folds.weight))

    def _inverse_ctr(self, max_weight: float) -> np.ndarray:
        inverse = self.click / self.ctr.clip(self._click_rate / max_weight)
        total = np.average(inverse, weights=self.folds.weight)
        return np.asarray(inverse * self._click_rate / total)

    def _sample(self, among: np.ndarray, size: np.ndarray | float) -> np.ndarray:
        """Return ``expansion`` after thinning some rows, in proportion to ``size``."""
        size = size * self.expansion * self.folds.weight
        n_rows = ROWS_PER_CONVERSION * (self.folds.count @ self.converted)
        return np.asarray(self.expansion * thin(among, size, n_rows))

    def _cross_fit(
        self, model: Estimator, labels: np.ndarray, needed: np.ndarray
    ) -> np.ndarray:
        """Return Platt-scaled out-of-fold logits, valid where ``needed`` is not 0."""
        folds = predicting_only(self.folds, needed)
        logit = folds.out_of_fold(model, self.X, self.converted, labels)
        return interpolate(folds.platt_curve(logit, labels), logit)

    def _fit(self, labels: np.ndarray) -> tuple[Estimator, Knots]:
        folds = predicting_only(self.folds, labels[:, 0] + labels[:, 1])
        task = self.estimator, self.X, self.converted, labels
        return folds.fit(*task), folds.platt_curve(folds.out_of_fold(*task), labels)
