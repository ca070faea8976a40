"""Read bids and prices, and refuse those that no auction could have produced."""

import numpy as np

from skcalib._data.columns import as_numbers, as_vector, get_column
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    as_narwhals,
    has_column,
    is_frame,
    resolve_column,
)
from skcalib._data.vectors import refuse_rows


def read_money(X: MatrixLike, key: ColumnKey) -> np.ndarray:
    """Read amounts as float64, with NaN where they are missing.

    A float32 amount becomes the decimal that it stands for, so that 0.1 ties with 0.1
    whichever way each was stored.
    """
    stored = as_vector(get_column(X, key), key)
    amount = as_numbers(stored, key)
    if stored.dtype != np.float32:
        return amount
    with np.errstate(all="ignore"):
        exponent = np.floor(np.log10(amount))
        for digits in (7, 6):
            scale = 10 ** (digits - 1 - exponent).clip(0)
            decimal = np.rint(amount * scale) / scale
            amount = np.where(decimal.astype(np.float32) == stored, decimal, amount)
    return amount


def check_money(
    amount: np.ndarray, key: ColumnKey, if_missing: str, rows: np.ndarray | bool = True
) -> np.ndarray:
    """Require finite amounts that are not negative, in the marked rows."""
    invalid = rows & ~((amount >= 0) & (amount < np.inf))
    if invalid.any():
        refuse_rows(invalid & np.isnan(amount), amount, key, if_missing)
        remedy = "Bids and prices must be finite and not negative."
        refuse_rows(invalid, amount, key, remedy)
    return amount


def read_bids(
    X: MatrixLike, key: ColumnKey, rows: np.ndarray | bool = True
) -> np.ndarray:
    """Read a column of bids, which the marked rows must all have."""
    return check_money(read_money(X, key), key, "Drop the rows that have no bid.", rows)


def read_paid_prices(
    X: MatrixLike, key: ColumnKey, rows: np.ndarray | bool = True
) -> np.ndarray:
    """Read the prices of impressions, which are won auctions."""
    remedy = (
        "A row with no price is a lost auction, which was never shown. Keep the won "
        "rows only: lost ones go to the propensity model's fit, and nowhere else."
    )
    return check_money(read_money(X, key), key, remedy, rows)


def refuse_overpaid(
    bid: np.ndarray, price: np.ndarray, won: np.ndarray | bool, key: ColumnKey
) -> None:
    """Refuse a win whose price is above its bid."""
    remedy = (
        "That price is above the row's bid, so the auction cannot have been won. Give "
        "bids and prices in one unit, without fees, and do not count lost rows as won."
    )
    refuse_rows(won & (price > bid), price, key, remedy)


def check_won_prices(
    bid: np.ndarray, price: np.ndarray, won: np.ndarray, key: ColumnKey, ties_win: bool
) -> None:
    """Require of the won rows a market price that their bid has beaten."""
    remedy = (
        "A won auction needs its market price. Check that y says won and not clicked, "
        "or use KaplanMeierWinRate(price_column=None) if the log records no prices."
    )
    check_money(price, key, remedy, won)
    refuse_overpaid(bid, price, won, key)
    tied = won & (price == bid)
    if tied.any() and (tied == won).all():
        raise ValueError(
            f"{key!r} equals the bid in every won auction, as in a first-price log, so "
            "it is not the market price. Use KaplanMeierWinRate(price_column=None)."
        )
    if not ties_win:
        remedy = (
            "That auction was won at a price equal to its bid, which ties='lose' rules "
            "out. Pass ties='win' if a bid that meets the price wins."
        )
        refuse_rows(tied, price, key, remedy)


def refuse_mislabelled(
    bid: np.ndarray, price: np.ndarray, won: np.ndarray, lost: np.ndarray
) -> None:
    """Refuse a log that calls most winning bids lost, as clicks in ``y`` would.

    A placeholder price on lost rows, such as 0, is no sign of that.
    """
    beaten = price[lost & (price > 0) & (price < bid)]
    if len(beaten) > 3 * won.sum() + 10 and np.ptp(beaten):
        raise ValueError(
            f"y marks {len(beaten)} rows as lost although their price is below their "
            f"bid, and only {won.sum()} as won. y must say whether each auction was "
            "won, not clicked. If it does, set the price of lost auctions to null."
        )


def copies_of_bid(X: MatrixLike, key: ColumnKey) -> list[ColumnKey]:
    """Find the columns of a frame that repeat the bid, as a first-price payment does.

    Only one named "price" may have gaps, which then mark lost auctions.
    """
    if not is_frame(X) or not has_column(X, key):
        return []
    bid, own = read_money(X, key), resolve_column(X, key)
    copies: list[ColumnKey] = []
    for name, dtype in as_narwhals(X).schema.items():
        if name != own and dtype.is_numeric():
            amount = read_money(X, name)
            same = amount == bid
            if same.any() and (same | (np.isnan(amount) & (name == "price"))).all():
                copies.append(name)
    return copies
