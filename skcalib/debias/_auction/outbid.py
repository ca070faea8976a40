"""The chance that our bidder would beat a given price."""

from collections.abc import Sequence
from functools import partial
from typing import Self, cast

import numpy as np

from skcalib._base.classifier import atomic
from skcalib._base.parameters import Label
from skcalib._data.auctions import read_bids, read_paid_prices
from skcalib._data.fields import N_BINS
from skcalib._data.frames import ColumnKey, MatrixLike, VectorLike, has_column
from skcalib.debias._auction.grouped import GroupedMixin
from skcalib.debias._auction.price_effect import MarketPosition
from skcalib.debias._auction.steps import product_limit, share_above
from skcalib.debias._propensity import BasePropensity


class OutbidRate(GroupedMixin, BasePropensity):
    r"""Estimate P(our bid > this row's price) from the bids of all auctions.

    For an impression bought at price :math:`z`, in a group of :math:`n` auctions,

    .. math:: o(z) = \frac{1}{n} \sum_i 1(b_i > z).

    Weights of :math:`1 / o(z)` restore the expensive impressions that were mostly
    lost, so they hold even where the price predicts the click. They assume that within
    a group the bid varies, and says nothing about the price or the click. Group by
    whatever sets the bid, and check ``unwinnable_share_``.

    Read more in the :ref:`guide <guide-auctions>`.

    Parameters
    ----------
    bid_column : str or int, default="bid"
        The column of our bids.
    price_column : str or int, default="price"
        The column of market prices.
    group_by : list of str or int, default=()
        Columns that give each group its own curve, finest first. A column of
        non-whole numbers, such as the score, is cut at quantiles.
    ties : {"lose", "win"}, default="lose"
        What happens to a bid that equals the market price.
    min_group_size : float, default=50
        A group with fewer auctions, or one that was not seen, uses its parent's curve.
    n_bins : int, default=10
        The number of quantile bins of a ``group_by`` column of non-whole numbers.
    pos_label : label, default=None
        The label of a won auction: the greater by default. String labels need it.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels of lost and won auctions.
    fields_ : list of Field
        The levels of each ``group_by`` column.
    curves_ : StepCurves
        The groups and their shares of bids above each price.
    win_curves_ : StepCurves or None
        The groups' Kaplan-Meier curves, which tell :class:`IPSWeighter` how dear each
        price is. A model from a file of version 1 has None.
    unwinnable_share_ : float
        The share of auctions that no bid in their group could have won, by the
        Kaplan-Meier estimate at its highest bid. No weight can stand in for them.

    References
    ----------
    Robins and Rotnitzky, "Recovery of Information and Adjustment for Dependent
    Censoring Using Surrogate Markers", 1992.

    Examples
    --------
    >>> import pandas as pd
    >>> from skcalib import OutbidRate
    >>> auctions = pd.DataFrame({"bid": [2, 4, 6, 8], "price": [1, None, 5, None]})
    >>> won = auctions["price"].notna()
    >>> outbid = OutbidRate().fit(auctions, won)
    >>> outbid.predict_proba(auctions[won])[:, 1]
    array([1. , 0.5])
    >>> outbid.unwinnable_share_
    0.375
    """

    def __init__(
        self,
        *,
        bid_column: ColumnKey = "bid",
        price_column: ColumnKey = "price",
        group_by: Sequence[ColumnKey] = (),
        ties: str = "lose",
        min_group_size: float = 50,
        n_bins: int = N_BINS,
        pos_label: Label = None,
    ) -> None:
        self.bid_column = bid_column
        self.price_column = price_column
        self.group_by = group_by
        self.ties = ties
        self.min_group_size = min_group_size
        self.n_bins = n_bins
        self.pos_label = pos_label

    @atomic
    def fit(
        self,
        X: MatrixLike,
        y: VectorLike | None = None,
        sample_weight: VectorLike | None = None,
    ) -> Self:
        """Learn each group's distribution of bids.

        Parameters
        ----------
        X : dataframe or array of shape (n_auctions, n_features)
            Every auction, won or lost. The price of a lost one is not read.
        y : array-like of shape (n_auctions,), default=None
            Whether each was won. By default, those that have a price.
        sample_weight : array-like of shape (n_auctions,), default=None
            How much each row matters, in any unit.

        Returns
        -------
        self
        """
        self._require_prices()
        auctions = self._read_auctions(X, y, sample_weight)
        grouping, rows, by_price = self._fit_groups(auctions)
        by_bid = rows.sum_by_amount(auctions.bid, auctions.won, auctions.weight)
        ties_win = self.ties == "win"
        self.curves_ = grouping.fit_curves(by_bid, share_above, inclusive=not ties_win)
        estimate = partial(product_limit, ties_win=ties_win)
        self.win_curves_ = grouping.fit_curves(by_price, estimate, inclusive=ties_win)
        share = grouping.shares(by_price)
        group = np.arange(len(share))
        winnable = self.win_curves_.evaluate(np.full(len(share), np.inf), group)
        self.unwinnable_share_ = float(share @ (1 - winnable))
        return self

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return the chances that our bidder fails and manages to beat each price.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            Won auctions, with the price and the ``group_by`` columns.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            One column for each of ``classes_``.
        """
        X = self._start_predict(X)
        price = read_paid_prices(X, self.price_column)
        return self._two_columns(self._stage().apply(price, X))

    def _amount_column(self) -> ColumnKey:
        return cast(ColumnKey, self.price_column)

    def _win_rate(self, X: MatrixLike, bids: np.ndarray) -> np.ndarray:
        return self.win_curves_.apply(bids, self._stage().encode(X))

    def _market_position(
        self, X: MatrixLike, propensity: np.ndarray
    ) -> MarketPosition | None:
        if self.win_curves_ is None or not has_column(X, self.bid_column):
            return None
        beaten = self._win_rate(X, read_bids(X, self.bid_column))
        winnable = self._win_rate(X, np.full(len(beaten), np.inf))
        return MarketPosition(*self._price_quantiles(X), beaten, winnable, beaten)

    def _unwinnable_share(self, X: MatrixLike, weight: np.ndarray) -> float:
        return self.unwinnable_share_
