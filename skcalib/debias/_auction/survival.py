"""A win rate that depends on features, by survival regression of the market price."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self, SupportsIndex

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from skcalib._base.classifier import atomic
from skcalib._base.parameters import Label
from skcalib._data.auctions import read_bids
from skcalib._data.features import Features
from skcalib._data.frames import ColumnKey, MatrixLike, VectorLike
from skcalib._data.vectors import refuse_rows
from skcalib.debias._auction.base import AuctionMixin
from skcalib.debias._auction.design import Design
from skcalib.debias._auction.price_curves import (
    fit_prices,
    new_fitter,
    read_curves,
    survival,
)
from skcalib.debias._propensity import BasePropensity

if TYPE_CHECKING:
    from lifelines.fitters import RegressionFitter

#: Rows for each call to lifelines, which returns every row's curve at every price.
BATCH_SIZE = 2048


class SurvivalWinRate(AuctionMixin, BasePropensity):
    r"""Estimate P(market price < bid | features) with a lifelines regression.

    The price plays the part of a lifetime, which a lost auction censors at the bid.
    Survival models have no room for a price of zero, so a logistic regression gives
    its chance :math:`\pi(x)`, and the fitter gives the survival function :math:`S`
    of the other prices:

    .. math:: w(b, x) = 1 - (1 - \pi(x)) \, S(b \mid x).

    This assumes that bid and price are independent given the features, and that the
    fitter's distribution suits the prices. It needs the ``survival`` extra.

    Read more in the :ref:`guide <guide-auctions>`.

    Parameters
    ----------
    fitter : lifelines regression fitter, default=None
        Such as ``WeibullAFTFitter()`` or ``CoxPHFitter()``. A copy is fitted. None
        means ``LogNormalAFTFitter(penalizer=1e-4)``.
    feature_columns : list of str or int
        The columns that the price depends on. Numbers are standardised. Text and
        categoricals get an indicator for each of their 30 commonest levels. A missing
        number and a rare or unseen level count as average.
    bid_column : str or int, default="bid"
        The column of our bids.
    price_column : str or int, default="price"
        The column of market prices.
    ties : {"lose", "win"}, default="lose"
        What happens to a bid that equals the market price.
    pos_label : label, default=None
        The label of a won auction: the greater by default. String labels need it.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels of lost and won auctions.
    fitter_ : lifelines regression fitter
        The model of the prices above zero, on the standardised features. skops
        stores the log-normal, Weibull, log-logistic and Cox models without it.
    zero_price_model_ : classifier
        The model of whether the price is zero.
    tick_ : float
        The smallest gap between two prices, to which prices are taken to be rounded.

    References
    ----------
    Wu, Yeh and Chen, "Predicting Winning Price in Real Time Bidding with Censored
    Data", KDD 2015.

    Examples
    --------
    >>> from skcalib import SurvivalWinRate
    >>> from skcalib.datasets import make_auction_log
    >>> log = make_auction_log(5000, as_frame=True, random_state=0)
    >>> win_rate = SurvivalWinRate(feature_columns=["x0", "x1", "x2"])
    >>> proba = win_rate.fit(log.data, log.target).predict_proba(log.data)
    >>> proba[:3, 1].round(2), log.true_win_rate[:3].round(2)
    (array([0.93, 0.82, 0.87]), array([0.94, 0.83, 0.88]))
    """

    def __init__(
        self,
        fitter: "RegressionFitter | None" = None,
        *,
        feature_columns: Sequence[ColumnKey],
        bid_column: ColumnKey = "bid",
        price_column: ColumnKey = "price",
        ties: str = "lose",
        pos_label: Label = None,
    ) -> None:
        self.fitter = fitter
        self.feature_columns = feature_columns
        self.bid_column = bid_column
        self.price_column = price_column
        self.ties = ties
        self.pos_label = pos_label

    @atomic
    def fit(
        self, X: MatrixLike, y: VectorLike, sample_weight: VectorLike | None = None
    ) -> Self:
        """Learn how the market price depends on the features.

        Parameters
        ----------
        X : dataframe or array of shape (n_auctions, n_features)
            Every auction, won or lost. The price of a lost one is not read.
        y : array-like of shape (n_auctions,)
            Whether each was won.
        sample_weight : array-like of shape (n_auctions,), default=None
            How much each row matters, in any unit.

        Returns
        -------
        self
        """
        self._require_prices()
        fitter = new_fitter(self.fitter)
        X, bid, amount, won, weight = self._read_counted_auctions(X, y, sample_weight)
        prices = np.unique(amount[won])
        if np.count_nonzero(prices) < 2:
            raise ValueError(
                "A survival regression needs wins at two or more prices above zero, "
                f"but {self.price_column!r} has {prices.tolist()} in {len(won)} "
                "samples. Use KaplanMeierWinRate."
            )
        self.tick_ = float(np.diff(prices).min())
        keys = self._context_columns(X, "feature_columns")
        self._features_ = Features.fit(X, keys, weight)
        matrix = self._read_features(X)
        self._design_ = Design.fit(matrix, self._features_.categorical, weight)
        design = self._design_.apply(matrix)
        if not design.shape[1]:
            raise ValueError(
                f"No column of feature_columns={self.feature_columns!r} varies, or has "
                "levels of 20 rows. Name others, or use KaplanMeierWinRate."
            )

        # A bid that could not even beat a price of zero tells nothing.
        limit = self._price_limit(bid)
        informative, is_zero = won | (limit > 0), won & (amount == 0)
        zero_model = LogisticRegression() if is_zero.any() else DummyClassifier()
        self.zero_price_model_ = zero_model.fit(
            *(part[informative] for part in (design, ~is_zero, weight))
        )
        rows = informative & ~is_zero
        price = np.where(won, amount, limit)
        self.fitter_ = fit_prices(
            fitter, *(a[rows] for a in (design, price, won, weight))
        )
        self._curves_ = read_curves(self.fitter_, design.shape[1])
        return self

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return the chances that each row's bid loses and wins.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            Rows with the bid and the ``feature_columns``.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            One column for each of ``classes_``.
        """
        X = self._start_predict(X)
        limit = self._price_limit(read_bids(X, self.bid_column))
        design = self._design_.apply(self._read_features(X))
        lose = np.ones(len(limit))
        rows = np.flatnonzero(limit > 0)
        rows = rows[np.argsort(limit[rows])]
        for start in range(0, len(rows), BATCH_SIZE):
            batch = rows[start : start + BATCH_SIZE]
            above_zero = self.zero_price_model_.predict_proba(design[batch])[:, -1]
            lose[batch] = above_zero * self._survival(design[batch], limit[batch])
        return self._two_columns(1 - lose)

    def _survival(self, design: np.ndarray, price: np.ndarray) -> np.ndarray:
        if self._curves_ is None:
            return survival(self.fitter_, design, price)
        return self._curves_.survival(design, price)

    def _read_features(self, X: MatrixLike) -> np.ndarray:
        matrix = self._features_.read(X)
        for name, values in zip(self._features_.names, matrix.T, strict=True):
            refuse_rows(np.isinf(values), values, name, "Features must be finite.")
        return matrix

    def _price_limit(self, bid: np.ndarray) -> np.ndarray:
        """Return the midpoint of the dearest price that a bid beats and the next."""
        ticks, slack = bid / self.tick_, 1e-4
        if self.ties == "win":
            return (np.floor(ticks + slack) + 0.5) * self.tick_
        return (np.ceil(ticks - slack) - 0.5) * self.tick_

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the lifelines model, which skops cannot store, if it is unused."""
        state = dict(super().__getstate__())
        if state.get("_curves_") is not None:
            state.pop("fitter_", None)
        return state

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        """Keep it for pickle and copy, which look here first."""
        return object.__new__, (type(self),), super().__getstate__()
