"""Gather the sample of cells from which a log's weights are read."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from skcalib._data.observations import SAMPLE_CELLS, Census, weight_bins


class CellSample(NamedTuple):
    """The arguments of ``Census.of``, for the cells with the lowest hashes.

    The lowest of a whole log are among the lowest of each block, so one pass will do.
    """

    cell: np.ndarray
    label: np.ndarray
    weight: np.ndarray
    score: np.ndarray
    n_rows: np.ndarray

    def compact(self) -> Self:
        """Drop the cells beyond the sample, and add up rows of about equal weight."""
        cells, rank = np.unique(self.cell, return_inverse=True)
        kept = np.flatnonzero(rank < SAMPLE_CELLS)
        cell, label, weight, score, n_rows = (part[kept] for part in self)
        keys = weight_bins(weight / n_rows) * 2 * len(cells) + 2 * rank[kept] + label
        _, first, index = np.unique(keys, return_index=True, return_inverse=True)
        weight, n_rows = np.bincount(index, weight), np.bincount(index, n_rows)
        return type(self)(cell[first], label[first], weight, score[first], n_rows)

    def to_census(self) -> Census:
        """Return the census that the rows themselves would give."""
        return Census.of(*self)


class SampleAlgebra:
    """Merges samples of cells."""

    def merge(self, totals: Iterable[CellSample]) -> CellSample:
        parts = iter(totals)
        merged = next(parts).compact()
        for part in parts:
            merged = CellSample(
                *map(np.concatenate, zip(merged, part, strict=True))
            ).compact()
        return merged

    def split(self, total: CellSample, n_shards: int) -> list[CellSample]:
        shard = total.cell % n_shards
        return [
            CellSample(*(part[shard == i] for part in total)) for i in range(n_shards)
        ]
