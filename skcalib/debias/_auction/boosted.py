"""A win rate that depends on features, by boosted trees that rise with the bid."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from joblib import effective_n_jobs

from skcalib._base.classifier import atomic
from skcalib._base.parameters import Label
from skcalib._data.auctions import read_bids
from skcalib._data.features import Features
from skcalib._data.frames import ColumnKey, MatrixLike, VectorLike, resolve_column
from skcalib._data.observations import hash_rows
from skcalib._fit.boosted_logit import SAFE_PARAMETERS
from skcalib.debias._auction.base import PRICE_NUDGE, AuctionMixin, Auctions
from skcalib.debias._propensity import BasePropensity

#: Auctions are replayed with lower bids until there are about this many replays, but
#: at least once and at most ``MAX_REPLAYS`` times each. More are smoother, and slower.
N_REPLAYED_ROWS, MAX_REPLAYS = 200_000, 10
#: Boosting stops when the loss on this share of the auctions has ceased to fall.
HELD_OUT_SHARE = 0.125
#: Not a seed that people pick, or a simulated log could share the replays' draws.
SEED = 2_718_281_828
MAX_TREES, PATIENCE = 300, 10
PARAMETERS = SAFE_PARAMETERS | {
    "objective": "binary",
    "learning_rate": 0.15,
    "num_leaves": 12,
    "lambda_l2": 10,
    "min_sum_hessian_in_leaf": 1,
    "min_data_in_leaf": 1,
    "monotone_constraints_method": "intermediate",
}


class BoostedWinRate(AuctionMixin, BasePropensity):
    """Estimate P(market price < bid | features) with LightGBM.

    It is a classifier of winning, constrained to rise with the bid, so it assumes no
    shape for the prices. A log with prices also shows how any lower bid would have
    fared: it loses where we lost, and wins where it still beats the price. Such replays
    join the training rows, which gives a whole curve even where the bid never varied.

    This assumes that bid and price are independent given the features. The log says
    nothing of bids above those made in similar auctions, where a curve flattens.

    Read more in the :ref:`guide <guide-auctions>`.

    Parameters
    ----------
    feature_columns : list of str or int
        The columns that the price depends on, and those that set the bid. They may
        hold numbers, text, categoricals and missing values.
    bid_column : str or int, default="bid"
        The column of our bids.
    price_column : str, int or None, default="price"
        The column of market prices. None is for first-price logs, which record none.
    ties : {"lose", "win"}, default="lose"
        What happens to a bid that equals the market price.
    n_jobs : int, default=None
        The number of threads. None means one, and -1 all.
    pos_label : label, default=None
        The label of a won auction: the greater by default. String labels need it.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels of lost and won auctions.
    booster_ : lightgbm.Booster
        The trees. Their inputs are the features, and then the bid.

    Examples
    --------
    >>> from skcalib import BoostedWinRate
    >>> from skcalib.datasets import make_auction_log
    >>> log = make_auction_log(5000, as_frame=True, random_state=0)
    >>> win_rate = BoostedWinRate(feature_columns=["pctr", "x2"])
    >>> proba = win_rate.fit(log.data, log.target).predict_proba(log.data)
    >>> bool(abs(proba[:, 1] - log.true_win_rate).mean() < 0.04)
    True
    """

    def __init__(
        self,
        *,
        feature_columns: Sequence[ColumnKey],
        bid_column: ColumnKey = "bid",
        price_column: ColumnKey | None = "price",
        ties: str = "lose",
        n_jobs: int | None = None,
        pos_label: Label = None,
    ) -> None:
        self.feature_columns = feature_columns
        self.bid_column = bid_column
        self.price_column = price_column
        self.ties = ties
        self.n_jobs = n_jobs
        self.pos_label = pos_label

    @atomic
    def fit(
        self,
        X: MatrixLike,
        y: VectorLike | None = None,
        sample_weight: VectorLike | None = None,
    ) -> Self:
        """Learn how winning depends on the bid and the features.

        Parameters
        ----------
        X : dataframe or array of shape (n_auctions, n_features)
            Every auction, won or lost. The price of a lost one is not read.
        y : array-like of shape (n_auctions,), default=None
            Whether each was won. By default, those that have a price.
        sample_weight : array-like of shape (n_auctions,), default=None
            How much each row matters.

        Returns
        -------
        self
        """
        import lightgbm

        auctions = self._read_counted_auctions(X, y, sample_weight)
        keys = self._context_columns(auctions.X, "feature_columns")
        bid_name = resolve_column(auctions.X, self.bid_column)
        # A second copy of the bid would escape the constraint and the replays.
        keys = [key for key in keys if resolve_column(auctions.X, key) != bid_name]
        self._features_ = Features.fit(auctions.X, keys, auctions.weight)
        auctions = _merge(auctions._replace(X=self._features_.read(auctions.X)))
        rng = np.random.default_rng(SEED)
        bids, won = self._replay(auctions, rng)
        parameters = PARAMETERS | {
            "monotone_constraints": [0] * len(keys) + [1],
            "num_threads": effective_n_jobs(self.n_jobs),
        }

        def dataset(share: np.ndarray) -> lightgbm.Dataset:
            rows, copies = share > 0, len(bids)
            matrix = np.tile(auctions.X[rows], (copies, 1))
            return lightgbm.Dataset(
                np.column_stack([matrix, bids[:, rows].ravel()]),
                won[:, rows].ravel(),
                weight=np.tile((auctions.weight * share)[rows] / copies, copies),
                categorical_feature=self._features_.categorical,
            )

        whole = np.rint(auctions.weight).clip(1).astype(np.int64)
        held_out = rng.binomial(whole, HELD_OUT_SHARE) / whole
        if not 0 < held_out.mean() < 1:  # A few rows cannot be split, so both get all.
            held_out = np.full(len(whole), HELD_OUT_SHARE)
        self.booster_ = lightgbm.train(
            parameters,
            dataset(1 - held_out),
            MAX_TREES,
            [dataset(held_out)],
            callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
        )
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
        bids = read_bids(X, self.bid_column)
        if not len(bids):
            return self._two_columns(bids)
        matrix = np.column_stack([self._features_.read(X), bids])
        rate = self.booster_.predict(matrix, num_threads=effective_n_jobs(self.n_jobs))
        return self._two_columns(np.asarray(rate))

    def _replay(
        self, auctions: Auctions, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return bids and whether they win, with a column for each auction.

        The first row is what happened. A replayed bid depends on the real bid alone,
        never on the auction's own outcome, so the replays are not biased.
        """
        _, bid, amount, won, weight = auctions
        if self.price_column is None:
            return bid[None], won[None]
        ties_win = self.ties == "win"
        # A win curve steps at the prices, so the trees need bids on both sides of them.
        across = amount[won] * (1 - PRICE_NUDGE if ties_win else 1 + PRICE_NUDGE)
        offers = np.sort(np.concatenate([bid, amount[won], across]))
        n_rows = min(N_REPLAYED_ROWS, round(MAX_REPLAYS * weight.sum()))
        n_replays = max(1, n_rows // len(bid))
        n_lower = np.searchsorted(offers, bid, side="right")
        lower = offers[rng.integers(n_lower, size=(n_replays, len(bid)))]
        beats = lower >= amount if ties_win else lower > amount
        return np.vstack([bid, lower]), np.vstack([won, won & beats])


def _merge(auctions: Auctions) -> Auctions:
    """Add up equal rows and sort them by hash, so that draws follow values."""
    *columns, weight = map(np.asarray, auctions)
    _, first, index = np.unique(
        hash_rows(columns), return_index=True, return_inverse=True
    )
    X, bid, amount, won = (column[first] for column in columns)
    return Auctions(X, bid, amount, won, np.bincount(index, weight))
