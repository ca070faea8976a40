"""Gather the sample of cells from which a log's weights are read.

:mod:`skcalib._data.observations` says what a cell is, and how the sample is used.
"""

from collections.abc import Iterable

import numpy as np

from skcalib._data.observations import CellSample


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
