"""Find many numbers among a few sorted edges.

A binary search mispredicts a branch at every step. So the range of the edges is cut
into equal buckets, and only the numbers that share a bucket with an edge are searched.
The others all have their bucket's answer. A larger number never has a lower bucket,
so the result is exactly that of ``np.searchsorted``.
"""

from typing import Literal

import numpy as np

#: More buckets leave fewer numbers to search, and take longer to set up.
N_BUCKETS = 2**14


def search_edges(
    edges: np.ndarray, values: np.ndarray, side: Literal["left", "right"] = "left"
) -> np.ndarray:
    """Do as ``np.searchsorted`` does."""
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
