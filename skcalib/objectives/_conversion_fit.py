"""Fit a conversion model for all impressions, given their out-of-fold CTR."""

from typing import Any

import numpy as np
from scipy.special import expit

from skcalib._base.inner.scores import predict_logits
from skcalib._base.soft_fit import FoldedRows
from skcalib._data.frames import MatrixLike
from skcalib._math.label_weights import product_labels, soft_labels
from skcalib._model.curves import Knots, interpolate


def fit_conversion(
    estimator: Any,
    imputer: Any,
    X: MatrixLike,
    click: np.ndarray,
    converted: np.ndarray,
    ctr: np.ndarray,
    folds: FoldedRows,
    method: str,
    max_weight: float,
) -> tuple[Any, Knots]:
    """Return the fitted model, and the knots of its Platt map.

    Every method's label weights sum to about the number of clicks, so that the
    estimator's regularisation means what it would on the clicks alone.
    """
    rate = float(np.average(click, weights=folds.weight))
    if method == "esmm":
        clicks = soft_labels(converted, click)
        guess = folds.out_of_fold(estimator, X, converted, clicks)
        observed = product_labels(converted, ctr, folds.calibrate(guess, clicks))
    else:
        inverse = click / ctr.clip(rate / max_weight)
        inverse *= rate / np.average(inverse, weights=folds.weight)
        observed = soft_labels(converted, inverse)
    logit = folds.out_of_fold(estimator, X, converted, observed)
    if method == "dr":
        return _fit_doubly_robust(
            estimator, imputer, X, converted, observed, logit, rate, folds
        )
    return folds.fit(estimator, X, converted, observed), folds.platt_curve(
        logit, observed
    )


def _fit_doubly_robust(
    estimator: Any,
    imputer: Any,
    X: MatrixLike,
    converted: np.ndarray,
    observed: np.ndarray,
    logit: np.ndarray,
    rate: float,
    folds: FoldedRows,
) -> tuple[Any, Knots]:
    """Correct the ``logit`` of the weighted clicks by its error on imputed labels.

    The textbook adds three losses, one with negative weights, which classifiers do
    not take. This adds their three fits instead. The two fits to the imputed labels
    cancel if the weights are right, and the two on the clicks if those labels are.
    """

    def scaled(logit: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return interpolate(folds.platt_curve(logit, labels), logit)

    def cross_fit(model: Any, labels: np.ndarray) -> np.ndarray:
        return scaled(folds.out_of_fold(model, X, converted, labels), labels)

    logit = scaled(logit, observed)
    imputed = expit(logit if imputer is None else cross_fit(imputer, observed))
    on_clicks = cross_fit(estimator, soft_labels(imputed, observed.sum(axis=1)))
    on_all = cross_fit(estimator, soft_labels(imputed, rate))
    labels = soft_labels(expit(logit + on_all - on_clicks), rate)
    model = folds.fit(estimator, X, converted, labels)
    # These labels are out-of-fold predictions already, so the map needs no folds.
    return model, folds.platt_curve(predict_logits(model, X), labels)
