"""Read a user's own classifier of winning as an auction propensity.

Inverse win rates alone favour low bids, which win only cheap auctions. Where the price
predicts the click, they do more harm than good, whichever model gave them. So any
classifier that was fitted on a column named "bid" is asked for its win curve too.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Self

import numpy as np

from skcalib._data.auctions import copies_of_bid, read_bids, read_money
from skcalib._data.frames import ColumnKey, MatrixLike, has_column, replace_column
from skcalib.debias._auction.base import AuctionMixin
from skcalib.debias._propensity import BasePropensity


class OwnWinRate(AuctionMixin, BasePropensity):
    """A function from auctions to their win rates, with the default column names."""

    bid_column = "bid"

    def __init__(
        self, win_rate: Callable[[MatrixLike], np.ndarray], price_column: str | None
    ) -> None:
        self.win_rate = win_rate
        self.price_column = price_column

    @classmethod
    def find(
        cls,
        win_rate: Callable[[MatrixLike], np.ndarray],
        inputs: Collection[ColumnKey],
        X: MatrixLike,
    ) -> Self | None:
        """Return None unless the bid is among the classifier's ``inputs``."""
        if cls.bid_column not in inputs or not has_column(X, cls.bid_column):
            return None
        try:
            bids = read_bids(X, cls.bid_column)
        except (TypeError, ValueError):  # Such as bids in named tiers.
            return None
        # A "price" that is no amount, or exceeds a winning bid, is the product's.
        with suppress(TypeError, ValueError):
            if (
                has_column(X, "price")
                and "price" not in copies_of_bid(X, cls.bid_column)
                and (read_money(X, "price") <= bids).all()
            ):
                return cls(win_rate, "price")
        return cls(win_rate, None)

    def _win_rate(self, X: MatrixLike, bids: np.ndarray) -> np.ndarray:
        return self.win_rate(replace_column(X, self.bid_column, bids))
