"""Draw a bounded sample of rows that depends on their values, and not on their order.

The sample is the rows with the lowest hashes of score and codes. The lowest of a whole
log are among the lowest of each block, so one pass finds them. Equal rows are merged
first, so that weight 3 equals three copies.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skcalib._data.observations import hash_rows
from skcalib._engine.rows import Rows


@dataclass(frozen=True)
class SampleAlgebra:
    """Merges blocks of rows into a sample of at most ``max_rows``."""

    max_rows: int

    def merge(self, totals: Iterable[Rows]) -> Rows:
        held: list[Rows] = []
        n_held, limit = 0, np.iinfo(np.int64).max
        for rows in totals:
            held.append(_with_weights(rows[np.flatnonzero(_cells(rows) <= limit)]))
            n_held += len(held[-1].y)
            if n_held > 2 * self.max_rows:
                held = [self._lowest(concatenate(held))]
                if (n_held := len(held[0].y)) == self.max_rows:
                    limit = _cells(held[0][-1:])[0]
        return self._lowest(concatenate(held))

    def split(self, total: Rows, n_shards: int) -> list[Rows]:
        # One task merges the samples, so that the driver gets only one.
        return [total, *[total[:0]] * (n_shards - 1)]

    def _lowest(self, rows: Rows) -> Rows:
        keys = np.array([hash_rows([rows.y, *rows.state.values()]), _cells(rows)])
        order = np.lexsort(keys)
        is_first = np.diff(keys[:, order], prepend=-1).any(axis=0)
        merged = np.cumsum(is_first) - 1
        weight = np.bincount(merged, rows.weights()[order])[: self.max_rows]
        count = np.bincount(merged, (rows.weights() / rows.importances())[order])
        sample = rows[order[is_first][: self.max_rows]]
        return replace(sample, weight=weight, importance=weight / count[: len(weight)])


def _cells(rows: Rows) -> np.ndarray:
    return hash_rows([rows.score, *rows.codes])


def concatenate(blocks: Sequence[Rows]) -> Rows:
    """Join the blocks of one source. No cluster goes on from one to the next."""
    first = blocks[0]

    def joined(name: str) -> Any:
        arrays = [getattr(rows, name) for rows in blocks]
        return None if arrays[0] is None else np.concatenate(arrays)

    cluster = joined("cluster")
    if cluster is not None:
        block = np.repeat(np.arange(len(blocks)), [len(rows.y) for rows in blocks])
        cluster = np.unique(cluster * len(blocks) + block, return_inverse=True)[1]
    return replace(
        first,
        **{name: joined(name) for name in ("score", "y", "weight", "importance")},
        codes=list(map(np.concatenate, zip(*(b.codes for b in blocks), strict=True))),
        state={k: np.concatenate([b.state[k] for b in blocks]) for k in first.state},
        cluster=cluster,
    )


def _with_weights(rows: Rows) -> Rows:
    weight, importance = rows.weights(), rows.importances()
    return replace(rows, weight=weight, importance=importance, cluster=None)
