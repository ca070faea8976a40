"""Ask a fitted propensity model for the weights and the markets of some rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from sklearn.base import BaseEstimator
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
    drop_columns,
    has_column,
    is_frame,
    resolve_column,
    select_columns,
    take_rows,
)
from skcalib._data.identity import column_keys, row_hashes
from skcalib._data.vectors import (
    check_length,
    check_probabilities,
    encode_labels,
    refuse_rows,
)
from skcalib._data.weights import Weights
from skcalib.debias._auction.base import AuctionMixin
from skcalib.debias._auction.outbid import OutbidRate
from skcalib.debias._auction.own_win_rate import OwnWinRate
from skcalib.debias._auction.price_effect import MarketPosition, PriceEffect
from skcalib.debias._ips.overlap import MOST_ROWS
from skcalib.debias._propensity import BasePropensity
from skcalib.debias._trees import Trees, TreeSettings

#: The default floor of a propensity. A higher one trades variance for bias.
MIN_PROPENSITY = 0.01
#: These trees predict a first-price log's win rates from its features. Larger ones
#: leave less of the bidder's score in what counts as luck, and less of the luck too.
USUAL_WIN_RATE = TreeSettings(n_trees=40, n_leaves=16, learning_rate=0.3)


@dataclass(frozen=True, eq=False)
class Selection:
    """What a fixed propensity model says of how the rows of ``X`` came to be logged."""

    model: BaseEstimator
    X: MatrixLike

    @cached_property
    def propensity(self) -> np.ndarray:
        """Each row's chance of being logged."""
        self._check_all_won()
        return _predict(self.model, self.X)

    @cached_property
    def private_columns(self) -> set[ColumnKey]:
        """The bids, prices and logged propensities among the columns."""
        X, keys = self.X, []
        for part in (*all_parts(self.model), self._own_win_rate):
            if isinstance(part, AuctionMixin):
                keys += [part.bid_column, *_price_columns(part, X)]
            elif isinstance(part, ScoreColumn):
                keys += part._columns()
        return {resolve_column(X, key) for key in keys if has_column(X, key)}

    def is_known(self) -> bool:
        """Tell whether ``X`` has the column that the propensity is a function of."""
        X, parts = self.X, list(all_parts(self.model))
        for part in parts:
            if isinstance(part, OutbidRate):
                return has_column(X, part.price_column)
            for role in ("bid_column", "item_column", "column"):
                if isinstance(part, BaseClassifier) and hasattr(part, role):
                    keys = as_column_list(getattr(part, role), role)
                    return all(has_column(X, key) for key in keys)
        names = fitted_names(parts[0], column_names(X)) if is_frame(X) else []
        return all(has_column(X, name) for name in names)

    def inverse_weights(self, floor: float, weight: np.ndarray) -> np.ndarray:
        """Return one over the floored propensities, with a mean by ``weight`` of 1."""
        check_number(floor, "min_propensity", 0, 1)
        if not floor:
            remedy = "Its weight would be infinite. Set min_propensity above 0."
            refuse_rows(self.propensity == 0, self.propensity, "The propensity", remedy)
        floored = self.propensity.clip(floor)
        inverse = floored.min() / floored
        return np.asarray(inverse / np.average(inverse, weights=weight))

    def clipped_share(self, floor: float, weight: np.ndarray) -> float:
        """Return the share of the weight whose propensity is below ``floor``."""
        return float(np.average(self.propensity < floor, weights=weight))

    def default_floor(self, weight: np.ndarray) -> float:
        """Return the default, relative to the top propensity if it clips nearly all."""
        if self.clipped_share(MIN_PROPENSITY, weight) > MOST_ROWS:
            return MIN_PROPENSITY * (self.propensity.max() or 1)
        return MIN_PROPENSITY

    def scoring_weights(
        self, floor: float, y: VectorLike, weight: np.ndarray
    ) -> np.ndarray:
        """Return weights for held-out rows, which depend on no candidate.

        Inverse win rates miss the dear auctions, so they would reward a model that is
        too low. The labels are therefore reweighted for the price too.
        """
        weighted = weight * self.inverse_weights(floor, weight)
        if self._market is None or isinstance(self._market[0], OutbidRate):
            return np.asarray(weighted)
        label = encode_labels(y)[1]
        check_length(label, len(weight), "y")
        position = self._position()
        has_both = np.unique(label[weight > 0]).tolist() == [0, 1]
        if position is None or not position.is_priced or not has_both:
            return np.asarray(weighted)
        # Given the share of prices that a bid beats, the price's quantile is unrelated
        # to the features. So that share can take the place of a candidate's logit.
        count = Weights(weight).read_table(self.X, label).count
        effect = PriceEffect.fit(position.beaten, position, label, count)
        return np.asarray(weighted * effect.label_weight(label, position.restored))

    def market_position(
        self, clicked: np.ndarray, count: np.ndarray
    ) -> MarketPosition | None:
        """Place each impression in its market, if the propensity knows of one."""
        position = self._position()
        if position is None or position.is_priced:
            return position
        # A column that is filled in only after a click would give the label away.
        unclicked = take_rows(self.X, np.flatnonzero(clicked == 0))
        constant = {name for name, keys in column_keys(unclicked) if not np.ptp(keys)}
        if len(unused := self.private_columns | constant) == self.X.shape[1]:
            return position._replace(usual=np.zeros(len(count)))
        features = drop_columns(self.X, list(unused))
        trees = Trees.for_table(features, n_threads=1)
        matrix = trees.read(features)
        # Trees count rows, so equal ones are merged: a weight then acts as copies do.
        hashes = row_hashes(matrix)
        _, first, cell = np.unique(hashes, return_index=True, return_inverse=True)
        matrix, total = matrix[first], np.bincount(cell, count)
        beaten = np.bincount(cell, count * position.beaten) / total
        predict = trees.regress(matrix, beaten, total, total, USUAL_WIN_RATE)
        return position._replace(usual=predict(matrix)[cell])

    def unwinnable_share(self, weight: np.ndarray) -> float:
        """Estimate the share of auctions that no logged bid would have won."""
        if self._market is None:
            return 0.0
        model, X = self._market
        return model._unwinnable_share(X, weight)

    def _position(self) -> MarketPosition | None:
        if self._market is None:
            return None
        model, X = self._market
        return model._market_position(X, self.propensity)

    @cached_property
    def _market(self) -> tuple[AuctionMixin, MatrixLike] | None:
        """The model that knows the win curves, if any, and the input that it gets."""
        if self._own_win_rate is not None:
            return self._own_win_rate, self.X
        model, X = last_step(self.model, self.X)
        return (model, X) if isinstance(model, AuctionMixin) else None

    @cached_property
    def _own_win_rate(self) -> OwnWinRate | None:
        parts = list(all_parts(self.model))
        if not is_frame(self.X) or any(
            isinstance(part, BasePropensity | ScoreColumn) for part in parts
        ):
            return None
        inputs = fitted_names(parts[0], column_names(self.X))
        return OwnWinRate.find(partial(_predict, self.model), inputs, self.X)

    def _check_all_won(self) -> None:
        X = self.X
        for part in all_parts(self.model):
            if not isinstance(part, AuctionMixin):
                continue
            for key in _price_columns(part, X):
                price = read_paid_prices(X, key)
                if has_column(X, part.bid_column):
                    refuse_overpaid(read_money(X, part.bid_column), price, True, key)


def _predict(propensity: BaseEstimator, X: MatrixLike) -> np.ndarray:
    """Return each row's chance of being observed, by our classifier or any other."""
    model = unfreeze(propensity)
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


def _price_columns(model: AuctionMixin, X: MatrixLike) -> list[ColumnKey]:
    """Return the columns that hold what was paid, which a first-price model ignores."""
    if model.price_column is None:
        return copies_of_bid(X, model.bid_column)
    return [model.price_column] if has_column(X, model.price_column) else []


def all_parts(estimator: BaseEstimator) -> Iterator[BaseEstimator]:
    """Yield an estimator and those nested in it, frozen or not."""
    for part in walk(unfreeze(estimator)):
        yield from [part] if unfreeze(part) is part else all_parts(part)


def _fitted_columns(model: BaseEstimator, X: MatrixLike) -> MatrixLike:
    """Give a model the columns that it was fitted on, in its own order."""
    if not is_frame(X) or not (wanted := fitted_names(model, column_names(X))):
        return X
    if isinstance(model, Pipeline) or any(
        isinstance(part, BaseClassifier) for part in all_parts(model)
    ):
        wanted = [name for name in wanted if name in column_names(X)]
    return select_columns(X, [resolve_column(X, name) for name in wanted])
