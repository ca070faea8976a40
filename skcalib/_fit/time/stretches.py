"""Cut a log into stretches of time that hold about equal weight.

The cuts are exact quantiles of the time, so they depend only on its order: not on its
unit, its zone or a stray date from 1970. Rows of one time stay together. The quantiles
are found by radix selection, which needs only sums by key. Each pass counts the next
bits of the times that share their leading bits with a quantile.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from skcalib._engine.rows import Rows, RowSource
from skcalib._math.sums import Keyed

#: The entries of ``Rows.state``: a row's time as a float, which its stretch replaces.
TIME, STRETCH = "time", "stretch"
#: More stretches tell a shorter shock from its surroundings. Fewer are closer to being
#: independent of one another.
N_STRETCHES = 48
#: A model is taken to serve for as long as this share of its log took to gather.
HORIZON = 1 / 8
#: The bits of a time that one pass counts.
DIGIT_BITS = 16


def cut_into_stretches(source: RowSource) -> None:
    """Replace each row's ``TIME`` by its ``STRETCH``, counted from 0 with no gaps."""
    # The offset keeps rounding from moving a time that ends right on a quantile.
    shares = np.arange(1, N_STRETCHES) / N_STRETCHES - 1e-9
    quantiles = np.zeros(len(shares), dtype=np.uint64)
    for n_left in range(64 - DIGIT_BITS, -1, -DIGIT_BITS):
        prefixes = np.unique(quantiles)
        (sums,) = source.sum(partial(_digit_sums, prefixes, n_left))
        cumulative = np.cumsum(sums["weight"]) / sums["weight"].sum()
        key = sums.keys[np.searchsorted(cumulative, shares)] - 2**DIGIT_BITS
        key = key.astype(np.uint64)
        quantiles = prefixes[key >> DIGIT_BITS + 1] | key % 2**DIGIT_BITS << n_left
    source.advance(partial(_assign, np.unique(quantiles)))


def stretch_shares(source: RowSource) -> np.ndarray:
    """Return each stretch's share of the weight. Tied times make them unequal."""
    (sums,) = source.sum(_stretch_sums)
    return np.asarray(sums["weight"] / sums["weight"].sum())


def recency(shares: np.ndarray, half_life: float) -> np.ndarray:
    """Return weights that halve with each ``half_life``, a share of the log."""
    return np.asarray(0.5 ** ((shares.sum() - np.cumsum(shares)) / half_life))


def _ordered_bits(rows: Rows) -> np.ndarray:
    """Return whole numbers that are in the order of the rows' times."""
    time = rows.state[TIME] + 0.0  # This turns -0.0 into 0.0.
    bits = time.view(np.uint64)
    return np.where(time < 0, ~bits, bits | 1 << 63)


def _digit_sums(prefixes: np.ndarray, n_left: int, rows: Rows) -> list[Keyed]:
    """Sum the weight by prefix and next digit, under keys that are in time order."""
    bits = _ordered_bits(rows)
    leading = bits & (2**64 - 2 ** (n_left + DIGIT_BITS))
    below = np.searchsorted(prefixes, leading, side="right") - 1
    digit = (bits >> n_left).astype(np.uint16)
    # Times between two prefixes share one key, after all the digits of the lower.
    between = leading != prefixes.take(below, mode="clip")
    keys = (below << DIGIT_BITS + 1) + np.where(between, np.int64(2**DIGIT_BITS), digit)
    size = len(prefixes) + 1 << DIGIT_BITS + 1
    return [Keyed(keys + 2**DIGIT_BITS, size, {"weight": rows.weight})]


def _assign(ends: np.ndarray, rows: Rows) -> Rows:
    stretch = np.searchsorted(ends, _ordered_bits(rows)).astype(np.uint8)
    state = {name: values for name, values in rows.state.items() if name != TIME}
    return replace(rows, state=state | {STRETCH: stretch})


def _stretch_sums(rows: Rows) -> list[Keyed]:
    return [Keyed(rows.state[STRETCH], N_STRETCHES, {"weight": rows.weight})]
