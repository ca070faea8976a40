"""What the propensity models share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import Tags

from skcalib._base.classifier import BaseClassifier
from skcalib._base.parameters import check_choice, check_number
from skcalib._frames.auctions import (
    check_won_prices,
    read_bids,
    read_money,
    refuse_mislabelled,
)
from skcalib._frames.fields import Field, fit_field
from skcalib._frames.tables import (
    ColumnKey,
    Table,
    as_column_list,
    replace_column,
    resolve_column,
    take_rows,
)
from skcalib.debias._auction.steps import Groups, StepCurves


class Auctions(NamedTuple):
    """The rows of positive weight, checked.

    ``amount`` is the price of a won auction and the bid of a lost one. In a log
    without prices it is always the bid.
    """

    X: Table
    bid: np.ndarray
    amount: np.ndarray
    won: np.ndarray
    weight: np.ndarray


class BasePropensity(BaseClassifier):
    """A classifier of whether a row was observed. Its log may hold just one class."""

    def _known_classes(self, seen: np.ndarray) -> np.ndarray:
        if len(seen) > 1:
            return seen
        if seen.tolist()[0] not in (0, 1):
            raise ValueError(
                f"y has only one class, {seen.tolist()[0]!r}, so it is unclear whether "
                "those rows were observed. Pass y as booleans."
            )
        return np.arange(2).astype(seen.dtype)

    def _start_observed(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Table, np.ndarray, np.ndarray]:
        """Return ``X``, a mask of the observed rows, and the weights."""
        X, target, weight = self._start_fit(X, y, sample_weight, min_classes=1)
        return X, target == self._positive_index(), weight

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.poor_score = True
        return tags


class AuctionPropensity(BasePropensity):
    """A propensity that is learned from the bids and prices of all auctions."""

    bid_column: ColumnKey
    price_column: Any
    ties: str

    def _read_auctions(self, X: Any, y: Any, sample_weight: Any) -> Auctions:
        check_choice(self.ties, "ties", ["lose", "win"])
        X, won, weight = self._start_observed(X, y, sample_weight)
        counted = weight > 0
        amount = bid = read_bids(X, self.bid_column, counted)
        if self.price_column is not None:
            price = read_money(X, self.price_column)
            ties_win = self.ties == "win"
            check_won_prices(bid, price, won & counted, self.price_column, ties_win)
            refuse_mislabelled(bid, price, won & counted, ~won & counted)
            amount = np.where(won, price, bid)
        parts = (X, bid, amount, won, weight)
        if counted.all():
            return Auctions(*parts)
        return Auctions(*(take_rows(part, np.flatnonzero(counted)) for part in parts))

    def _win_rate(self, X: Table, bids: np.ndarray) -> np.ndarray:
        """Return the chance of winning each row's auction with another bid."""
        offers = replace_column(X, self.bid_column, bids)
        return self.predict_proba(offers)[:, self._positive_index()]

    def _context_columns(self, X: Table, parameter: str) -> list[ColumnKey]:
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


class GroupedPropensity(AuctionPropensity):
    """An auction propensity that is one step function for each group of rows."""

    group_by: Sequence[ColumnKey]
    min_group_size: float
    n_bins: int
    fields_: list[Field]
    curves_: StepCurves

    def _fit_groups(self, auctions: Auctions) -> tuple[Groups, list[np.ndarray]]:
        """Set ``fields_``, and return the groups with the rows' own at each level."""
        check_number(self.min_group_size, "min_group_size", 0)
        check_number(self.n_bins, "n_bins", 1, integer=True)
        fitted = [
            fit_field(auctions.X, key, auctions.weight, self.n_bins)
            for key in self._context_columns(auctions.X, "group_by")
        ]
        self.fields_ = [field for field, _ in fitted]
        width = max((field.size for field in self.fields_), default=1)
        codes = [code for _, code in fitted]
        return Groups.fit(codes, width, auctions.weight, self.min_group_size)

    def _evaluate(self, curves: StepCurves, X: Table, amount: np.ndarray) -> np.ndarray:
        """Return the value of each row's curve at its amount."""
        codes = [field.read(X) for field in self.fields_]
        return curves.apply(amount, curves.groups.find(codes, len(amount)))
