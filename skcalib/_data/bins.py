"""Cut numbers into bins of about equal weight, and find each number's bin."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

#: More buckets leave fewer numbers to search, and take longer to set up.
N_BUCKETS = 2**14


def search_edges(
    edges: np.ndarray, values: np.ndarray, side: Literal["left", "right"] = "left"
) -> np.ndarray:
    """Do as ``np.searchsorted`` does, for many numbers among a few edges.

    A binary search mispredicts a branch at every step. So the range of the edges is cut
    into equal buckets, and only the numbers that share a bucket with an edge are
    searched. The others all have their bucket's answer. A larger number never has a
    lower bucket, so the result is exactly that of ``np.searchsorted``.
    """
    pays = (
        values.ndim == 1
        and len(values) >= N_BUCKETS
        and 4 <= len(edges) <= N_BUCKETS // 8
    )
    if not pays or not 1e-300 < (span := edges.item(-1) - edges.item(0)) < np.inf:
        return edges.searchsorted(values, side)

    def bucket_of(x: np.ndarray) -> np.ndarray:
        # Unlike minimum, fmin sends NaN to the last edge, where a search puts it too.
        inside = np.maximum(np.fmin(x, edges[-1], dtype=np.float64), edges[0])
        return ((inside - edges[0]) * (N_BUCKETS / span)).astype(np.intp)

    n_edges = np.bincount(bucket_of(edges))
    found = np.where(n_edges, -1, n_edges.cumsum()).take(bucket_of(values))
    (open_rows,) = (found < 0).nonzero()
    found[open_rows] = edges.searchsorted(values.take(open_rows), side)
    return found


@dataclass(frozen=True)
class Quantiles:
    """Distinct numbers in ascending order, and the share of weight below each's middle.

    Edges lie halfway between two values and depend only on their order, so the same
    rows share a bin at any offset and scale.
    """

    values: np.ndarray
    rank: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weight: np.ndarray) -> Self:
        """Take values in any order, perhaps with repeats, and their weights."""
        largest = np.finfo(np.float64).max
        numbers = values.astype(np.float64).clip(-largest, largest)
        numbers, index = np.unique(numbers, return_inverse=True)
        total = np.bincount(index, weight)
        return cls(numbers, (np.cumsum(total) - total / 2) / total.sum())

    def edges(self, n_bins: int, *, fine_tails: bool = False) -> np.ndarray:
        """Return the edges. With ``fine_tails``, bins get lighter towards both ends."""
        last = np.arange(len(self.values) - 1)
        if len(self.values) > n_bins:
            rank = self.rank.clip(0, 1)
            rank = np.arcsin(np.sqrt(rank)) * 2 / np.pi if fine_tails else rank
            # The offset keeps rounding from moving a value that sits on a quantile.
            bins = np.floor(rank * n_bins + 1e-9).clip(max=n_bins - 1)
            last = last[np.diff(bins) > 0]
        below, above = self.values[last], self.values[last + 1]
        middle = below / 2 + above / 2
        return np.where(middle > below, middle, above)


def quantile_edges(values: np.ndarray, weight: np.ndarray, n_bins: int) -> np.ndarray:
    """Return edges between at most ``n_bins`` bins of about equal weight."""
    return Quantiles.of(values, weight).edges(n_bins)


def snap_to_grid(values: np.ndarray) -> np.ndarray:
    """Round to 16 significant bits: a fixed histogram that suits every scale."""
    largest = float(np.finfo(np.float32).max)
    mantissa, exponent = np.frexp(values.astype(np.float64).clip(-largest, largest))
    return np.ldexp(np.rint(mantissa * 2**16), exponent - 16)
