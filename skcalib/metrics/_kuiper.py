"""The Kuiper statistic: how far the running sum of residuals wanders.

With a segment's rows sorted by score, and ``C_k`` the sum of ``w (y - p)`` over the
first ``k`` of them, it is ``max C_k - min C_k``, where ``C_0 = 0`` counts too. That is
the largest total error over any interval of scores ("Measuring multi-calibration",
arXiv:2506.11251).
"""

import numpy as np


def kuiper_ranges(
    residual: np.ndarray, tie: np.ndarray | None, segment: np.ndarray
) -> np.ndarray:
    """Return the range of the running sum of ``residual`` in each segment.

    Rows come sorted by score, and segments are numbered from 0. ``tie`` numbers the
    distinct scores, or is None if all are: a run of equal scores is one step.
    """
    counts = np.bincount(segment)
    # NumPy's stable sort is a radix sort on one or two bytes.
    order = np.argsort(segment.astype(np.min_scalar_type(len(counts))), kind="stable")
    path = np.cumsum(residual.take(order))
    ends = np.cumsum(counts[counts > 0]) - 1
    if tie is not None:
        tie = tie.take(order)
        last = np.append(tie[1:] != tie[:-1], True)
        last[ends] = True
        steps = np.flatnonzero(last)
        path, ends = path.take(steps), np.searchsorted(steps, ends)
    starts, origin = np.append(0, ends[:-1] + 1), np.append(0, path[ends[:-1]])
    high = np.maximum(np.maximum.reduceat(path, starts), origin)
    low = np.minimum(np.minimum.reduceat(path, starts), origin)
    ranges = np.zeros(len(counts))
    ranges[counts > 0] = high - low
    return ranges
