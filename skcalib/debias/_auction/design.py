"""A well-conditioned design matrix, for solvers that need one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import qr

#: A column of codes gets an indicator for at most this many of its commonest levels.
MAX_LEVELS = 30
#: A level with less weight than this gets none.
MIN_LEVEL_SIZE = 20


@dataclass(frozen=True, eq=False)
class Design:
    """Expands codes into indicators, standardises, and drops redundant columns.

    A missing number and an unseen or rare level stand at the mean.
    """

    levels: Mapping[int, np.ndarray]
    mean: np.ndarray
    scale: np.ndarray
    kept: np.ndarray

    @classmethod
    def fit(
        cls, matrix: np.ndarray, categorical: Sequence[int], weight: np.ndarray
    ) -> Self:
        """Learn from a matrix whose ``categorical`` columns hold codes."""
        levels = {}
        for i in categorical:
            total = np.bincount(matrix[:, i].astype(np.intp), weight)
            commonest = np.argsort(-total, kind="stable")[:MAX_LEVELS]
            levels[i] = commonest[total[commonest] >= MIN_LEVEL_SIZE]
        wide = _expand(matrix, levels)
        known = (weight @ ~np.isnan(wide)).clip(np.finfo(float).tiny)
        mean = weight @ np.nan_to_num(wide) / known
        centred = np.nan_to_num(wide - mean)
        scale = np.sqrt(weight @ centred**2 / known)
        kept = np.flatnonzero(scale > 1e-10 * np.abs(mean))
        if len(kept):
            r, order = qr(centred[:, kept] / scale[kept], mode="raw", pivoting=True)[1:]
            rank = np.count_nonzero(np.abs(r.diagonal()) > 1e-6 * abs(r[0, 0]))
            kept = np.sort(kept[order[:rank]])
        return cls(levels, mean[kept], scale[kept], kept)

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Return the design, which has no intercept and may have no column at all."""
        wide = _expand(matrix, self.levels)[:, self.kept]
        return np.asarray(np.nan_to_num((wide - self.mean) / self.scale))


def _expand(matrix: np.ndarray, levels: Mapping[int, np.ndarray]) -> np.ndarray:
    blocks = [np.delete(matrix, list(levels), axis=1)]
    for i, codes in levels.items():
        indicators = matrix[:, [i]] == codes
        blocks.append(np.where(indicators.any(axis=1)[:, None], indicators, np.nan))
    return np.hstack(blocks)
