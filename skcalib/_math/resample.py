"""Stand in for weights and soft targets where a classifier takes none."""

import numpy as np


def weighted_resample(weight: np.ndarray) -> np.ndarray:
    """Draw one row number for each row of positive weight, in proportion to weight.

    Sampling is systematic over a shuffle with a fixed seed, so each row appears its
    expected number of times, rounded up or down. The numbers ascend.
    """
    rng = np.random.default_rng(0)
    order = rng.permutation(np.flatnonzero(weight))
    reach = np.cumsum(weight[order])
    points = (np.arange(len(order)) + rng.uniform()) * (reach[-1] / len(order))
    return np.sort(order[np.searchsorted(reach, points)])


def draw_labels(target: np.ndarray) -> np.ndarray:
    """Draw a label of 0 or 1 for each row, which is 1 with probability ``target``.

    Sampling is systematic over a shuffle with a fixed seed, so the labels add up to
    the targets' sum, rounded up or down.
    """
    rng, labels = np.random.default_rng(0), (target == 1).astype(np.int64)
    order = rng.permutation(np.flatnonzero((target > 0) & (target < 1)))
    reach = np.floor(np.cumsum(target[order]) + rng.uniform())
    labels[order] = np.diff(reach, prepend=0).clip(0, 1)
    return labels
