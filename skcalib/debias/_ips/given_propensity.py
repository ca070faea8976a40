"""Turn whatever a user passes as ``propensity`` into a fitted, fixed model."""

from inspect import isclass
from numbers import Integral
from typing import Any, cast

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from skcalib._base.inner.nesting import is_fixed, unfreeze
from skcalib._base.scores import ScoreColumn
from skcalib._data.auctions import (
    read_money,
)
from skcalib._data.columns import as_column
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    VectorLike,
    as_array,
    has_column,
    take_rows,
)
from skcalib._data.vectors import check_length
from skcalib.debias._auction.base import AuctionMixin
from skcalib.debias._propensity import BasePropensity


def check_propensity(propensity: Any) -> Any:
    """Return a fixed model, or an unfitted one that can be learned from ``X`` alone."""
    if isinstance(propensity, str | Integral):
        return ScoreColumn(cast(ColumnKey, propensity))
    model = unfreeze(propensity)
    if isclass(model) or not hasattr(model, "predict_proba"):
        got = "one value for each row" if np.ndim(model) else repr(model)
        raise TypeError(
            f"propensity must be a classifier with predict_proba, got {got}. Put a "
            "logged propensity in a column of X, so that it follows its row through "
            "splits, and pass the column's name or a ScoreColumn."
        )
    if is_fitted(model):
        return propensity if is_fixed(propensity) else FrozenEstimator(model)
    if not isinstance(propensity, BasePropensity):
        raise _not_fitted(model)
    return propensity


def is_fitted(model: BaseEstimator) -> bool:
    """Tell whether ``model`` is an estimator that has been fitted."""
    try:
        check_is_fitted(model)
    except (NotFittedError, TypeError):
        return False
    return True


def shown_rows(
    propensity: Any, X: MatrixLike, y: VectorLike | None = None
) -> np.ndarray:
    """Mark the impressions, and leave out what is plainly a lost auction.

    A row without a price is one if ``X`` is to teach the propensity, or if its label is
    missing too. Any other may be an impression whose price was dropped by mistake.
    """
    model, everything = unfreeze(propensity), np.ones(X.shape[0], dtype=bool)
    if not isinstance(model, AuctionMixin):
        return everything
    if model.price_column is None or not has_column(X, model.price_column):
        if not is_fitted(model):
            raise _not_fitted(model)
        return everything
    priced = ~np.isnan(read_money(X, model.price_column))
    if priced.all() or y is None or not is_fitted(model):
        return priced
    labels = as_column(as_array(y).ravel(), "y")
    check_length(labels.index, len(priced), "y")
    return priced | (labels.index < len(labels.values))


def keep_shown(
    propensity: Any, X: MatrixLike, y: VectorLike, weight: np.ndarray
) -> tuple[MatrixLike, Any, np.ndarray]:
    """Drop the lost auctions, whose labels are not read."""
    shown = shown_rows(propensity, X, y)
    if shown.all():
        return X, y, weight
    y, rows = as_array(y), np.flatnonzero(shown)
    check_length(y, len(shown), "y")
    return take_rows(X, rows), np.array(y[rows].tolist()), weight[rows]


def fit_propensity(
    propensity: Any, X: MatrixLike, weight: np.ndarray | None = None
) -> Any:
    """Return the propensity as a fixed model, learning an unfitted one from ``X``."""
    propensity = check_propensity(propensity)
    if is_fixed(propensity):
        return propensity
    shown = shown_rows(propensity, X)
    if isinstance(propensity, AuctionMixin) and shown.all():
        raise _not_fitted(propensity)
    model = clone(propensity).set_params(pos_label=None)
    return FrozenEstimator(model.fit(X, shown, weight))


def _not_fitted(model: BaseEstimator) -> NotFittedError:
    return NotFittedError(
        f"propensity={model!r} is not fitted. Fit it on all auctions or candidates, "
        "shown or not, and pass it as it is or in a FrozenEstimator. An auction model "
        "can also be learned from X, if that has the lost auctions, with null prices."
    )
