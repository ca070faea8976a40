"""Spend less on the rows and folds of a large log, where they add little.

Rows are drawn with probability proportional to size, and weighted by its inverse, so
every weighted sum stays unbiased (Horvitz and Thompson, JASA 1952).
"""

from dataclasses import replace

import numpy as np

from skcalib._base.soft_fit import FoldedRows
from skcalib._math.resample import draw_labels

#: No sample aims at fewer rows. Below it a fit costs little, and sampling adds noise.
MIN_SAMPLE = 20_000


def thin(among: np.ndarray, size: np.ndarray, n_rows: float) -> np.ndarray:
    """Draw about ``n_rows`` of the rows in the mask ``among``, and keep all others.

    Returns how many rows each stands for, which is 0 if it was not drawn.
    """
    n_rows, size = max(n_rows, MIN_SAMPLE), size * among
    # Leaving out less than half would save too little time to be worth the noise.
    if np.count_nonzero(size) <= 2 * n_rows:
        return np.ones(len(size))
    chance = np.where(among, (size * (n_rows / size.sum())).clip(max=1), 1)
    drawn = draw_labels(chance) > 0
    return np.divide(1, chance, out=np.zeros(len(size)), where=drawn)


def predicting_only(folds: FoldedRows, needed: np.ndarray) -> FoldedRows:
    """Return folds that train as before, but skip the rows where ``needed`` is 0."""
    splits = [(train, test[needed[test] > 0]) for train, test in folds.splits]
    return replace(folds, splits=[split for split in splits if len(split[1])])


def halved(folds: FoldedRows, event: np.ndarray, min_events: float) -> FoldedRows:
    """Merge the folds into two, if both then hold ``min_events`` of each label."""
    half = np.zeros(len(event), dtype=np.intp)
    for _, test in folds.splits[::2]:
        half[test] = 1
    if np.bincount(2 * event + half, folds.count, 4).min() < min_events:
        return folds
    first, second = np.flatnonzero(half), np.flatnonzero(1 - half)
    return replace(folds, splits=[(first, second), (second, first)])
