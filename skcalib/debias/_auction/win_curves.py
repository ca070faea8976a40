"""Estimate win curves from auctions summed by group and amount.

Each function returns the value of every group's curve before its first cell, and the
value after each cell.
"""

import numpy as np
from scipy.optimize import isotonic_regression

from skcalib.debias._auction.steps import Cells


def product_limit(cells: Cells, *, ties_win: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the market price's distribution function, by Kaplan and Meier.

    A won auction stands at its price, and a lost one at its bid. Where ties lose, a
    lost bid of ``t`` does not tell whether the price passed ``t``, so it is not at
    risk there.
    """
    passed, whole = cells.total_above()
    if ties_win:
        passed += cells.total - cells.won
    factor = np.ones(len(passed))
    np.divide(passed, passed + cells.won, out=factor, where=cells.won > 0)
    return np.zeros(len(whole)), 1 - cells.accumulate(np.multiply, factor)


def share_above(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Return the share of a group's auctions that stand above each amount."""
    above, whole = cells.total_above()
    return np.ones(len(whole)), above / cells.spread(whole)


def monotone_rate(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Return the isotonic regression of won on the amount."""
    # Lifting each group clear of the one before lets a single pass fit them all.
    lift = cells.spread(2.0 * np.arange(len(cells.offsets) - 1))
    blocks = isotonic_regression(
        lift + cells.won / cells.total, weights=cells.total
    ).blocks
    won, total = np.add.reduceat([cells.won, cells.total], blocks[:-1], axis=1)
    rate = cells.accumulate(np.maximum, np.repeat(won / total, np.diff(blocks)))
    return rate[cells.offsets[:-1]], rate
