"""Gather the sample of cells from which a log's weights are read.

:mod:`skcalib._data.observations` says what a cell is, and how the sample is used.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from skcalib._data.observations import (
    SAMPLE_CELLS,
    Census,
    cells_and_labels,
    rows_of_lowest_cells,
    weight_bins,
)


class CellSample(NamedTuple):
    """The arguments of ``Census.of``, for the cells with the lowest hashes.

    The lowest of a log are among the lowest of each block, so one pass will do.
    """

    cell: np.ndarray
    label: np.ndarray
    weight: np.ndarray
    score: np.ndarray
    n_rows: np.ndarray

    @classmethod
    def of(
        cls,
        codes: Sequence[np.ndarray],
        y: np.ndarray,
        weight: np.ndarray,
        score: np.ndarray,
    ) -> Self:
        """Sample one block, whose cells are the rows with equal score and codes."""
        cell, label, score = cells_and_labels(codes, y, score)
        at = rows_of_lowest_cells(cell)
        return cls(cell[at], label[at], weight[at], score[at], np.ones(len(at)))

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


class CensusAlgebra:
    """Merges samples of cells."""

    def merge(self, totals: Iterable[CellSample]) -> CellSample:
        parts = iter(totals)
        merged = next(parts)
        for part in parts:
            joined = map(np.concatenate, zip(merged, part, strict=True))
            merged = CellSample(*joined).compact()
        return merged

    def split(self, total: CellSample, n_shards: int) -> list[CellSample]:
        # One task merges the samples, so that the driver gets only one.
        nothing = CellSample(*(part[:0] for part in total))
        return [total.compact(), *[nothing] * (n_shards - 1)]
