"""Read the weights of a stream, whose batches may be too small to be read alone."""

from dataclasses import replace

import numpy as np

from skcalib._data.observations import MIN_SINGLES
from skcalib._data.weights import Weights
from skcalib._engine.rows import Rows
from skcalib._fit.online.state import StreamState

#: The half-life, in rows, of the record of how each label is weighted.
LABEL_HALF_LIFE = 1000.0


def read_runs(
    runs: np.ndarray, score: np.ndarray, y: np.ndarray, weights: Weights
) -> tuple[np.ndarray, Weights]:
    """Extend the runs of equal weights, and state the importance if they show it.

    One row of weight 50 may be 50 impressions. But counts vary, so if row after row of
    a label has the same weight, each of them is one impression that was kept from 50.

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


def as_sampled(
    state: StreamState, rows: Rows, count: np.ndarray
) -> tuple[StreamState, Rows, float]:
    """Trade each label's mean importance for a shift of the logit, and return it too.

    The corrections are the same either way (King and Zeng, 2001), but heavy rows
    make them noisy. The new weights add up to the effective number of rows.
    """
    label, weight = rows.y.astype(np.intp), rows.weights()
    added = [np.bincount(label, w, 2) for w in (count, weight, weight**2 / count)]
    left = 2 ** -min(count.sum() / LABEL_HALF_LIFE, 200)
    counts, weights, squares = label_sums = state.label_sums * left + np.array(added)
    seen = counts > 0
    mean = np.where(seen, weights, weights.sum()) / np.where(seen, counts, counts.sum())
    design_effect = (squares / mean**2).sum() / counts.sum()
    rows = replace(rows, weight=weight / (mean * design_effect)[label], importance=None)
    return replace(state, label_sums=label_sums), rows, float(np.log(mean[0] / mean[1]))
