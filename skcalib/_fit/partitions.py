"""Tell whether a field puts the rows in the same groups as their clusters do.

Such a field gives each cluster its own effect, which leaves the rows independent.
"""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from skcalib._engine.rows import Rows, RowSource
from skcalib._math.sums import Keyed, Sums

#: In a field with more codes than this, one code may hold several clusters: a field
#: gives all missing values one code, and clusters do not.
MANY_CODES = 10


def cluster_is_a_field(source: RowSource, sizes: Mapping[int, int]) -> bool:
    """Compare the clusters with the fields at these positions, of these sizes."""
    return bool(sizes) and any(map(_matches, source.sum(partial(_by_code, sizes))))


def _by_code(sizes: Mapping[int, int], rows: Rows) -> Iterator[Keyed]:
    """Count the clusters of each code, by taking one row to stand for each cluster."""
    assert rows.cluster is not None
    position = np.arange(len(rows.y))
    example = np.empty(rows.cluster.max() + 1, dtype=np.intp)
    example[rows.cluster] = position
    example = example.take(rows.cluster)
    for field, size in sizes.items():
        codes = rows.codes[field]
        counts = {
            "n_clusters": example == position,
            "n_strays": codes[example] != codes,
        }
        yield Keyed(codes, size, {"n_rows": None, **counts})


def _matches(sums: Sums) -> bool:
    n_shared = int(np.count_nonzero(sums["n_clusters"] > 1))
    return not sums["n_strays"].any() and n_shared <= int(sums.keys[-1] > MANY_CODES)
