"""Weighted ranks within groups, for all groups in one pass.

A row's centred rank is the weight of its group's rows with a lower score, less that of
those with a higher one. That is the mid-rank of Mann and Whitney's test, centred on 0
and doubled, so the AUC and quantile bins both follow from it.
"""

import numpy as np


def sort_within_groups(
    score: np.ndarray, group: np.ndarray | int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return ``np.lexsort((score, group))``, and both columns in that order.

    Sorting integers is far faster than any argsort. So each row becomes one integer
    of its group, its score's leading bits and its number, and the few rows that
    those bits leave out of order are sorted again.
    """
    row_bits = len(score).bit_length()
    score_bits = 63 - row_bits - int(np.max(group)).bit_length()
    packed = _leading_bits(score, score_bits)
    packed |= np.left_shift(group, score_bits, dtype=np.int64)
    packed <<= row_bits
    packed |= np.arange(len(score))
    packed.sort()
    order = packed & (1 << row_bits) - 1
    packed >>= row_bits
    score = score.take(order)
    unsorted = (packed[1:] == packed[:-1]) & (score[1:] < score[:-1])
    if len(runs := np.unique(packed[1:][unsorted])):
        start, end = (np.searchsorted(packed, runs, side) for side in ("left", "right"))
        size = end - start
        rows = np.repeat(end - np.cumsum(size), size) + np.arange(size.sum())
        moved = rows[np.lexsort((score[rows], packed[rows]))]
        order[rows], score[rows] = order[moved], score[moved]
    packed >>= score_bits
    return order, score, packed


def _leading_bits(score: np.ndarray, n_bits: int) -> np.ndarray:
    """Map scores to integers of ``n_bits`` bits, and never reverse two of them."""
    # Floats that are not negative sort as their bit patterns do.
    with np.errstate(over="ignore"):
        pattern = np.subtract(score, score.min(), dtype=np.float64)
    pattern = np.abs(pattern, out=pattern).view(np.int64)
    pattern >>= 63 - n_bits
    return pattern


def centred_ranks(
    score: np.ndarray, weight: np.ndarray, group: np.ndarray
) -> np.ndarray:
    """Return the weight that a row's group has below its score, less that above it."""
    order, score, group = sort_within_groups(score, group)
    mass = np.zeros(len(score) + 1)
    np.cumsum(weight.take(order) if np.ptp(weight) else weight, out=mass[1:])
    new_group = group[1:] != group[:-1]
    centre = _twice_centre(mass, new_group | (score[1:] != score[:-1]))
    centre -= _twice_centre(mass, new_group)
    ranks = np.empty(len(score))
    ranks[order] = centre
    return ranks


def _twice_centre(mass: np.ndarray, breaks: np.ndarray) -> np.ndarray:
    """Give each row the sum of the cumulative weights at the two ends of its run."""
    if breaks.all():
        return mass[:-1] + mass[1:]
    bounds = np.flatnonzero(np.concatenate([[True], breaks, [True]]))
    ends = mass.take(bounds)
    return np.repeat(ends[:-1] + ends[1:], np.diff(bounds))


def quantile_bins(
    score: np.ndarray, weight: np.ndarray, n_bins: int, group: np.ndarray | None = None
) -> np.ndarray:
    """Cut each group into bins of about equal weight. Tied scores share a bin."""
    if group is None:
        return np.searchsorted(quantile_cuts(score, weight, n_bins), score, "right")
    total = np.bincount(group, weight).take(group)
    level = (1 + centred_ranks(score, weight, group) / total) / 2
    # The offset keeps rounding in the sums from moving a score that sits on a cut.
    return (level * n_bins + 1e-9).astype(np.intp).clip(0, n_bins - 1)


def quantile_cuts(score: np.ndarray, weight: np.ndarray, n_bins: int) -> np.ndarray:
    """Return the least score of each bin but the first, with no rank for each row."""
    shares = (np.arange(1, n_bins) - 1e-9) / n_bins
    if np.ptp(weight):
        order, score, _ = sort_within_groups(score)
        mass = np.append(0, np.cumsum(weight.take(order)))
        cuts = shares * mass[-1]
        spanning = score[np.searchsorted(mass, cuts) - 1]
    else:
        score, cuts, mass = np.sort(score), shares * len(score), None
        spanning = score[np.ceil(cuts).astype(np.intp) - 1]
    # The tied scores that span a cut go to the side that has their middle.
    start, end = (np.searchsorted(score, spanning, side) for side in ("left", "right"))
    # With equal weights, the mass below a row is its position.
    twice_middle = start + end if mass is None else mass[start] + mass[end]
    first = np.where(twice_middle >= 2 * cuts, start, end)
    return score[first[first < len(score)]]


def score_bins(
    p: np.ndarray, weight: np.ndarray, n_bins: int, strategy: str
) -> np.ndarray:
    """Cut probabilities at quantiles, or into equal widths closed on the right."""
    if strategy == "quantile":
        return quantile_bins(p, weight, n_bins)
    return np.searchsorted(np.arange(1, n_bins) / n_bins, p)
