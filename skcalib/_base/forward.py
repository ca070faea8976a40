"""Predict rows in time order, each from earlier labels only."""

from itertools import pairwise

import numpy as np

from skcalib._base.folds import Splits

#: The first block is halved so many times. Each costs a fit, and halves the number of
#: rows that get only a running rate.
MAX_HALVINGS = 3
#: With fewer rows of some class, a classifier does no better than the running rate.
MIN_ROWS_PER_CLASS = 25


def looks_back(splits: Splits, n_rows: int) -> bool:
    """Tell whether no fold trains on rows that it, or a later fold, predicts."""
    still_to_come = np.zeros(n_rows, dtype=bool)
    for train, test in reversed(splits):
        still_to_come[test] = True
        if still_to_come[train].any():
            return False
    return True


def row_order(splits: Splits, n_rows: int) -> np.ndarray:
    """Return the rows' positions as their times, or one time if the folds disagree."""
    in_order = all(train.max(initial=-1) < test.min() for train, test in splits)
    return np.arange(n_rows) * in_order


def splits_by_time(time: np.ndarray, weight: np.ndarray, n_folds: int) -> Splits:
    """Cut the log into blocks of time, and predict each from those before it."""
    rows = np.flatnonzero(weight)
    shares = np.arange(1, n_folds + 1) / (n_folds + 1)
    starts = np.unique(np.quantile(time[rows], shares, method="higher"))
    block = np.searchsorted(starts, time[rows], side="right")
    return [(rows[block < k], rows[block == k]) for k in np.unique(block)[1:]]


def opening_splits(
    rows: np.ndarray, time: np.ndarray, target: np.ndarray, weight: np.ndarray
) -> Splits:
    """Return folds that predict the later of the first ``rows`` from the earlier."""
    shares = 0.5 ** np.arange(1, MAX_HALVINGS + 1)
    starts = [np.inf, *np.quantile(time[rows], shares, method="higher")]
    splits, classes = [], np.unique(target[weight > 0])
    for end, start in pairwise(starts):
        train = rows[(time[rows] < start) & (weight[rows] > 0)]
        test = rows[(time[rows] >= start) & (time[rows] < end)]
        counts = np.bincount(target[train], minlength=classes.max() + 1)[classes]
        if len(test) and counts.min() >= MIN_ROWS_PER_CLASS:
            splits.append((train, test))
    return splits


def running_rate(
    time: np.ndarray, target: np.ndarray, weight: np.ndarray, n_classes: int
) -> np.ndarray:
    """Return each class's share of the earlier rows, with half a row of each added."""
    order = np.argsort(time, kind="stable")
    counts = np.zeros((len(time) + 1, n_classes))
    counts[np.arange(1, len(time) + 1), target[order]] = weight[order] / weight.mean()
    earlier = counts.cumsum(axis=0)[np.searchsorted(time[order], time)] + 0.5
    return np.asarray(earlier / earlier.sum(axis=1, keepdims=True))
