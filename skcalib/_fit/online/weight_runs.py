"""Recognise sampling weights in batches that are too small to be read on their own.

One row of weight 50 may be 50 impressions. But counts vary, so if row after row of a
label has the same weight, each of them is one impression that was kept from 50.
"""

from dataclasses import replace

import numpy as np

from skcalib._data.observations import MIN_SINGLES
from skcalib._data.weights import Weights


def read_runs(
    runs: np.ndarray, score: np.ndarray, y: np.ndarray, weights: Weights
) -> tuple[np.ndarray, Weights]:
    """Extend the runs of equal weights, and state the importance if they show it.

    ``runs`` holds each label's latest weight, and below it how many rows have had it.
    """
    if weights.importance is not None:
        return runs, weights
    runs, labels = runs.copy(), np.unique(y).astype(np.intp)
    for label in labels:
        own = weights.weight[y == label]
        before = runs[1, label] * (runs[0, label] == own[0])
        runs[:, label] = own[0], (before + len(own)) * (own == own[0]).all()
    weight, length = runs[:, labels]
    is_single = length >= np.where(weight == 1, 1, MIN_SINGLES)
    # Rows that share a score may be copies or counts, which the usual reading weighs.
    if not is_single.all() or len(np.unique(score)) < len(score):
        return runs, weights
    return runs, replace(weights, importance=weights.weight)
