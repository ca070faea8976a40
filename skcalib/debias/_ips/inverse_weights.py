"""Ask a fitted propensity model for the weights of a log of impressions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.pipeline import Pipeline

from skcalib._base.classifier import BaseClassifier
from skcalib._base.inner.nesting import (
    check_input_is_safe,
    fitted_names,
    last_step,
    unfreeze,
    walk,
)
from skcalib._base.parameters import check_number
from skcalib._base.scores import ScoreColumn
from skcalib._data.auctions import (
    copies_of_bid,
    read_money,
    read_paid_prices,
    refuse_overpaid,
)
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    VectorLike,
    as_column_list,
    column_names,
    has_column,
    is_frame,
    resolve_column,
    select_columns,
)
from skcalib._data.vectors import (
    check_length,
    check_probabilities,
    encode_labels,
    refuse_rows,
)
from skcalib._data.weights import Weights
from skcalib.debias._auction.base import AuctionPropensity
from skcalib.debias._auction.outbid import OutbidRate
from skcalib.debias._auction.own_win_rate import OwnWinRate
from skcalib.debias._auction.price_effect import MarketPosition, PriceEffect
from skcalib.debias._ips.overlap import MOST_ROWS
from skcalib.debias._propensity import BasePropensity

#: The default floor of a propensity. A higher one trades variance for bias.
MIN_PROPENSITY = 0.01


@dataclass(frozen=True)
class InverseWeights:
    """A fixed propensity model and its floor."""

    propensity: Any
    min_propensity: float

    def __post_init__(self) -> None:
        check_number(self.min_propensity, "min_propensity", 0, 1)

    def private_columns(self, X: MatrixLike) -> set[Any]:
        """Return the bids, prices and logged propensities among the columns."""
        keys = []
        for part in (*all_parts(self.propensity), self._own_win_rate(X)):
            if isinstance(part, AuctionPropensity):
                keys += [part.bid_column, *_price_columns(part, X)]
            elif isinstance(part, ScoreColumn):
                keys += part._columns()
        return {resolve_column(X, key) for key in keys if has_column(X, key)}

    def compute(
        self, X: MatrixLike, count: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return weights whose mean by ``count`` is 1, and a mask of the clipped."""
        self._check_all_won(X)
        p = self._predict(X)
        if not self.min_propensity:
            remedy = "Its weight would be infinite. Set min_propensity above 0."
            refuse_rows(p == 0, p, "The propensity", remedy)
        floored = p.clip(self.min_propensity)
        weight = floored.min() / floored
        return weight / np.average(weight, weights=count), p < self.min_propensity

    def can_weight(self, X: MatrixLike) -> bool:
        """Tell whether ``X`` has the column that the propensity is a function of."""
        parts = list(all_parts(self.propensity))
        for part in parts:
            if isinstance(part, OutbidRate):
                return has_column(X, part.price_column)
            for role in ("bid_column", "item_column", "column"):
                if isinstance(part, BaseClassifier) and hasattr(part, role):
                    keys = as_column_list(getattr(part, role), role)
                    return all(has_column(X, key) for key in keys)
        names = fitted_names(parts[0], column_names(X)) if is_frame(X) else []
        return all(has_column(X, name) for name in names)

    def with_useful_floor(self, X: MatrixLike, weight: np.ndarray) -> Self:
        """Make the floor a share of the largest propensity, if it clips nearly all."""
        p = self._predict(X)
        if p.any() and np.average(p < self.min_propensity, weights=weight) > MOST_ROWS:
            return replace(self, min_propensity=self.min_propensity * p.max())
        return self

    def for_scoring(
        self, X: MatrixLike, y: VectorLike, weight: np.ndarray
    ) -> np.ndarray:
        """Return weights for held-out rows, which depend on no candidate.

        Inverse win rates miss the dear auctions, so they would reward a model that is
        too low. The labels are therefore reweighted for the price too.
        """
        weighted = weight * self.compute(X, weight)[0]
        model, known = self._market_model(X)
        if not isinstance(model, AuctionPropensity) or isinstance(model, OutbidRate):
            return weighted
        label = encode_labels(y)[1]
        check_length(label, len(weight), "y")
        position = model._market_position(known)
        if position is None or np.unique(label[weight > 0]).tolist() != [0, 1]:
            return weighted
        # Given the share of prices that a bid beats, the price's quantile is unrelated
        # to the features. So that share can take the place of a candidate's logit.
        count = Weights(weight).read_table(X, label).count
        effect = PriceEffect.fit(position.beaten, position, label, count)
        return np.asarray(weighted * effect.label_weight(label, position.restored))

    def market_position(self, X: MatrixLike) -> MarketPosition | None:
        """Place each impression in its market, if the propensity knows of one."""
        model, X = self._market_model(X)
        if not isinstance(model, AuctionPropensity):
            return None
        return model._market_position(X)

    def unwinnable_share(self, X: MatrixLike, weight: np.ndarray) -> float:
        """Estimate the share of auctions that no logged bid would have won."""
        model, X = self._market_model(X)
        if not isinstance(model, AuctionPropensity):
            return 0.0
        return model._unwinnable_share(X, weight)

    def _market_model(self, X: MatrixLike) -> tuple[Any, MatrixLike]:
        """Return the model that may know the win curves, and the input that it gets."""
        own = self._own_win_rate(X)
        return last_step(self.propensity, X) if own is None else (own, X)

    def _own_win_rate(self, X: MatrixLike) -> OwnWinRate | None:
        parts = list(all_parts(self.propensity))
        if not is_frame(X) or any(
            isinstance(part, BasePropensity | ScoreColumn) for part in parts
        ):
            return None
        inputs = fitted_names(parts[0], column_names(X))
        return OwnWinRate.find(self._predict, inputs or (), X)

    def _check_all_won(self, X: MatrixLike) -> None:
        for part in all_parts(self.propensity):
            if not isinstance(part, AuctionPropensity):
                continue
            for key in _price_columns(part, X):
                price = read_paid_prices(X, key)
                if has_column(X, part.bid_column):
                    refuse_overpaid(read_money(X, part.bid_column), price, True, key)

    def _predict(self, X: MatrixLike) -> np.ndarray:
        model = unfreeze(self.propensity)
        if isinstance(model, BaseClassifier):
            return model.predict_proba(X)[:, model._positive_index()]
        labels = np.asarray(getattr(model, "classes_", [0, 1])).tolist()
        if len(labels) != 2 or isinstance(labels[0], str):
            raise ValueError(
                f"The propensity's classes are {labels}, so it is unclear which means "
                "observed. Fit it on booleans, with some rows of each."
            )
        X = _fitted_columns(model, X)
        check_input_is_safe(model, X)
        return check_probabilities(model.predict_proba(X)[:, 1], "The propensity")


def _price_columns(model: AuctionPropensity, X: MatrixLike) -> list[ColumnKey]:
    """Return the columns that hold what was paid, which a first-price model ignores."""
    if model.price_column is None:
        return copies_of_bid(X, model.bid_column)
    return [model.price_column] if has_column(X, model.price_column) else []


def all_parts(estimator: Any) -> Iterator[Any]:
    """Yield an estimator and those nested in it, frozen or not."""
    for part in walk(unfreeze(estimator)):
        yield from [part] if unfreeze(part) is part else all_parts(part)


def _fitted_columns(model: Any, X: MatrixLike) -> MatrixLike:
    """Give a model the columns that it was fitted on, in its own order."""
    if not is_frame(X) or not (wanted := fitted_names(model, column_names(X))):
        return X
    if isinstance(model, Pipeline) or any(
        isinstance(part, BaseClassifier) for part in all_parts(model)
    ):
        wanted = [name for name in wanted if name in column_names(X)]
    return select_columns(X, [resolve_column(X, name) for name in wanted])
