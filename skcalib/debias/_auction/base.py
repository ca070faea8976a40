"""What the propensities that learn from bids and prices share."""

from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from skcalib._base.parameters import check_choice
from skcalib._data.auctions import (
    check_won_prices,
    read_bids,
    read_money,
    read_paid_prices,
    refuse_mislabelled,
)
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    VectorLike,
    as_column_list,
    as_matrix_like,
    drop_columns,
    has_column,
    replace_column,
    resolve_column,
    take_rows,
)
from skcalib._data.weights import Weights
from skcalib.debias._auction.price_effect import MarketPosition
from skcalib.debias._propensity import BasePropensity

#: A bid this far from a price, in relative terms, is on one side of it by any tie rule.
PRICE_NUDGE = 1e-9
#: The share of unwinnable auctions only decides on a warning, so these rows suffice.
UNWINNABLE_ROWS = 10_000


class Auctions(NamedTuple):
    """The rows of positive weight, checked.

    ``amount`` is the price of a won auction and the bid of a lost one. In a log
    without prices it is always the bid.
    """

    X: MatrixLike
    bid: np.ndarray
    amount: np.ndarray
    won: np.ndarray
    weight: np.ndarray

    def take(self, rows: np.ndarray) -> Self:
        """Return some of the auctions."""
        return type(self)(*(take_rows(part, rows) for part in self))


# A type checker needs to know the class that a mixin will be mixed into.
if TYPE_CHECKING:
    _Propensity = BasePropensity
else:
    _Propensity = object


class AuctionMixin(_Propensity):
    """For a propensity that is learned from the bids and prices of all auctions."""

    bid_column: ColumnKey
    price_column: Any
    ties: str

    def _read_auctions(
        self, X: MatrixLike, y: VectorLike | None, sample_weight: VectorLike | None
    ) -> Auctions:
        check_choice(self.ties, "ties", ["lose", "win"])
        priced = self.price_column is not None
        if y is None and priced and has_column(as_matrix_like(X), self.price_column):
            y = self._has_price(as_matrix_like(X))
        X, won, weight = self._start_observed(X, y, sample_weight)
        counted = weight > 0
        amount = bid = read_bids(X, self.bid_column, counted)
        if priced:
            price = read_money(X, self.price_column)
            ties_win = self.ties == "win"
            check_won_prices(bid, price, won & counted, self.price_column, ties_win)
            refuse_mislabelled(bid, price, won & counted, ~won & counted)
            amount = np.where(won, price, bid)
        auctions = Auctions(X, bid, amount, won, weight)
        return auctions if counted.all() else auctions.take(np.flatnonzero(counted))

    def _weight_of_one(self, auctions: Auctions) -> float:
        """Return the mean weight of one observed auction, copies and counts aside."""
        X, _, _, won, weight = auctions
        # The price tells a won row from a lost one, so it cannot help to match them.
        if self.price_column is not None:
            X = drop_columns(X, [self.price_column])
        return float(weight.sum() / Weights(weight).read_table(X, won).count.sum())

    def _read_counted_auctions(
        self, X: MatrixLike, y: VectorLike | None, sample_weight: VectorLike | None
    ) -> Auctions:
        """Scale the weights so that they add up to the number of auctions observed."""
        auctions = self._read_auctions(X, y, sample_weight)
        return auctions._replace(weight=auctions.weight / self._weight_of_one(auctions))

    def _has_price(self, X: MatrixLike) -> np.ndarray:
        """Mark the won auctions of a log that has no other record of them."""
        won = ~np.isnan(read_money(X, self.price_column))
        if won.all():
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is "
                f"None, and no null in {self.price_column!r} marks a lost auction. Fit "
                "it on all auctions, and say in y which were won."
            )
        return won

    def _win_rate(self, X: MatrixLike, bids: np.ndarray) -> np.ndarray:
        """Return the chance of winning each row's auction with another bid."""
        offers = replace_column(X, self.bid_column, bids)
        return self.predict_proba(offers)[:, self._positive_index()]

    def _price_quantiles(self, X: MatrixLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the shares of prices below each row's own, and at or below it."""
        price = read_paid_prices(X, self.price_column)
        below, above = price * (1 - PRICE_NUDGE), np.nextafter(price, np.inf)
        low = np.where(price > 0, self._win_rate(X, below), 0)
        return low, self._win_rate(X, above * (1 + PRICE_NUDGE))

    def _market_position(
        self, X: MatrixLike, propensity: np.ndarray
    ) -> MarketPosition | None:
        """Place won auctions in their markets. None says that it cannot be done."""
        if self.price_column is None or not has_column(X, self.price_column):
            low, high = np.zeros(len(propensity)), propensity
        else:
            low, high = self._price_quantiles(X)
        return MarketPosition(low, high, propensity, propensity, propensity)

    def _unwinnable_share(self, X: MatrixLike, weight: np.ndarray) -> float:
        """Return the share of such auctions that the highest of their bids loses."""
        rows = np.arange(0, len(weight), len(weight) // UNWINNABLE_ROWS + 1)
        highest = np.full(len(rows), read_bids(X, self.bid_column).max())
        won = self._win_rate(take_rows(X, rows), highest)
        return float(1 - np.average(won, weights=weight[rows]))

    def _context_columns(self, X: MatrixLike, parameter: str) -> list[ColumnKey]:
        """Return the columns that a parameter lists, which must not be the price."""
        keys = as_column_list(getattr(self, parameter), parameter)
        names = [resolve_column(X, key) for key in keys]
        price = self.price_column
        if price is not None and resolve_column(X, price) in names:
            raise ValueError(
                f"{parameter} holds the price, {price!r}, which gives away whether an "
                "auction was won. Remove it."
            )
        return keys

    def _require_prices(self) -> None:
        if self.price_column is None:
            raise ValueError(
                f"{type(self).__name__} needs market prices, but price_column=None. "
                "For a first-price log, use KaplanMeierWinRate(price_column=None)."
            )
