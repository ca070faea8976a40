"""Deal a log's impressions into folds, however its rows are ordered or grouped.

The rows that agree on every column and the label are merged, and their impressions are
dealt at random in the order of a hash. So a row of weight 3 lands where three copies of
it would, and a row that counts many impressions is shared among the folds. The
shuffled folds of ``make_folds`` would not do: the correction of a logged score must not
depend on the order of the rows.
"""

from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from skcalib._base.folds import Splits
from skcalib._data.features import Features
from skcalib._data.frames import MatrixLike, column_names
from skcalib._data.identity import row_hashes
from skcalib._data.observations import hash_rows


class HashedFolds(NamedTuple):
    """Parts of rows: the row that each is from, its share of that row, and its fold."""

    row: np.ndarray
    share: np.ndarray
    fold: np.ndarray

    @classmethod
    def deal(cls, key: np.ndarray, count: np.ndarray, n_folds: int) -> Self:
        """Deal rows of ``count`` impressions, merging those that have one ``key``."""
        _, merged = np.unique(key, return_inverse=True)
        total = np.bincount(merged, count)
        whole = np.rint(total).clip(1).astype(np.int64)
        chances = np.full(n_folds, 1 / n_folds)
        dealt = np.random.default_rng(0).multinomial(whole, chances)

        # Lay a merged row's members end to end, and cut where each fold is full.
        size, order = count * (whole / total)[merged], np.argsort(merged, kind="stable")
        end = np.empty(len(size))
        end[order] = np.cumsum(size[order])
        end -= (np.cumsum(whole) - whole)[merged]
        cuts = np.cumsum(dealt, axis=1)[merged]
        first = np.maximum((end - size)[:, None], cuts - dealt[merged])
        share = (np.minimum(end[:, None], cuts) - first) / size[:, None]
        # Rounding in the running sum leaves slivers, and shares that just miss 1.
        share[share < 1e-3 * share.max(axis=1, keepdims=True)] = 0
        row, fold = np.nonzero(share)
        return cls(row, share[row, fold] / share.sum(axis=1)[row], fold)

    def splits(self) -> Splits:
        """Return, for each fold, the parts to fit on and the parts to predict."""
        return [
            (np.flatnonzero(self.fold != fold), np.flatnonzero(self.fold == fold))
            for fold in np.unique(self.fold)
        ]

    def hold_both_labels(self, y: np.ndarray) -> bool:
        """Tell whether every fit would see rows of both labels."""
        return all(
            len(np.unique(self.fold[y[self.row] == label])) > 1 for label in (0, 1)
        )


def hash_values(X: MatrixLike, weight: np.ndarray) -> np.ndarray:
    """Hash rows by value, so that the order and the frame library do not matter."""
    if sparse.issparse(X) or len(X.shape) != 2:
        return row_hashes(X)
    hashes = np.zeros(len(weight), dtype=np.int64)
    for name in column_names(X):
        # Only the user's estimator has to understand a column of lists or objects.
        with suppress(TypeError):
            values = Features.fit(X, [name], weight).read(X)
            hashes = hash_rows([hashes, np.nan_to_num(values, nan=np.inf)])
    return hashes
