"""The chance that a bid wins, from a log that hides the price of lost auctions."""

from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np

from skcalib._base.classifier import atomic
from skcalib._base.parameters import Label
from skcalib._data.auctions import read_bids
from skcalib._data.fields import N_BINS
from skcalib._data.frames import ColumnKey, MatrixLike, VectorLike
from skcalib.debias._auction.grouped import GroupedMixin
from skcalib.debias._auction.steps import monotone_rate, product_limit
from skcalib.debias._propensity import BasePropensity


class KaplanMeierWinRate(GroupedMixin, BasePropensity):
    r"""Estimate P(market price < bid) with the Kaplan-Meier product limit.

    A won auction shows its price, and a lost one only that the price was at least the
    bid. With :math:`d_t` wins at price :math:`t`, and :math:`r_t` the wins at prices
    from :math:`t` up plus the losses with bids above :math:`t`,

    .. math:: w(b) = 1 - \prod_{t < b} (1 - d_t / r_t).

    This assumes that bid and price are independent within a group. As a propensity it
    also assumes that the price says nothing about the click: see :class:`OutbidRate`.
    A curve is 0 up to its lowest price, and flat past its highest.

    Read more in the :ref:`guide <guide-auctions>`.

    Parameters
    ----------
    bid_column : str or int, default="bid"
        The column of our bids.
    price_column : str, int or None, default="price"
        The column of market prices. None is for first-price logs, which record none:
        each curve is then the isotonic regression of winning on the bid.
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
        The groups and their win curves.

    References
    ----------
    Zhang, Zhou, Wang and Xu, "Bid-aware Gradient Descent for Unbiased Learning with
    Censored Data in Display Advertising", KDD 2016.

    Examples
    --------
    >>> import pandas as pd
    >>> from skcalib import KaplanMeierWinRate
    >>> auctions = pd.DataFrame(
    ...     {"bid": [2, 3, 2, 3, 3, 4, 4, 1],
    ...      "price": [1, 2, None, 1, None, None, 3, None]}
    ... )
    >>> win_rate = KaplanMeierWinRate().fit(auctions, auctions["price"].notna())
    >>> win_rate.predict_proba(pd.DataFrame({"bid": [1, 2, 3, 4]}))[:, 1].round(3)
    array([0.   , 0.286, 0.464, 0.732])
    """

    def __init__(
        self,
        *,
        bid_column: ColumnKey = "bid",
        price_column: ColumnKey | None = "price",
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
        """Learn each group's win curve.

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
        auctions = self._read_auctions(X, y, sample_weight)
        first_price, ties_win = self.price_column is None, self.ties == "win"
        grouping, _, sums = self._fit_groups(auctions)
        self.curves_ = grouping.fit_curves(
            sums,
            monotone_rate if first_price else partial(product_limit, ties_win=ties_win),
            inclusive=first_price or ties_win,
        )
        return self

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return the chances that each row's bid loses and wins.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            Rows with the bid and the ``group_by`` columns.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            One column for each of ``classes_``.
        """
        X = self._start_predict(X)
        bids = read_bids(X, self.bid_column)
        return self._two_columns(self._stage().apply(bids, X))
