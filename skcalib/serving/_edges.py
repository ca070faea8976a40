"""Find a score's bin without taking its logarithm, for SQL and ONNX."""

import numpy as np

from skcalib._math.link import to_logit


def probability_edges(edges: np.ndarray, sign: int) -> np.ndarray:
    """Move edges on ``sign * logit(p)`` to ``sign * p``, to the last bit.

    Engines round logarithms differently, which would move a score that sits on an edge.
    """
    low = np.full(len(edges), -1)
    high = np.full(len(edges), np.float64(1).view(np.int64) + 1)
    while (open_ := high - low > 1).any():
        middle = (low + high).clip(0) // 2
        reached = sign * to_logit(middle.view(np.float64)) >= edges
        lower = reached == (sign > 0)
        high = np.where(open_ & lower, middle, high)
        low = np.where(open_ & ~lower, middle, low)
    if sign > 0:
        return high.view(np.float64)
    return np.where(low < 0, 1.0, -low.clip(0).view(np.float64))
