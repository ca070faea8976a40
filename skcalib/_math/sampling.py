"""Tell whether importance weights follow the label, as down-sampling makes them.

The test compares the two labels' mean log importance, as a two-sample z-test does.
"""

import numpy as np

#: Importance follows the label if one class has this many times more, on average,
#: and by this many standard errors.
SAMPLED, SURE = 1.5, 5.0


def is_class_weight(weight: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether all clicks have one weight, and all other rows another."""
    on, off = weight[y > 0], weight[y == 0]
    if not (len(on) and len(off)):
        return False
    return bool(np.ptp(on) == np.ptp(off) == 0 and on[0] != off[0])


def class_importance(
    y: np.ndarray, weight: np.ndarray, importance: np.ndarray | None
) -> np.ndarray | None:
    """Return the typical importance of each label, if down-sampling set them apart."""
    if importance is None or not np.ptp(y):
        return None
    label = y.astype(np.intp)
    n_observations, total, total_importance = (
        np.bincount(label, weight * importance**k) for k in (-1, 0, 1)
    )
    logs, count = np.log(importance), weight / importance
    gap = np.ptp(np.bincount(label, count * logs) / n_observations)
    variance = np.average((logs - np.average(logs, weights=count)) ** 2, weights=count)
    apart = gap > max(
        np.log(SAMPLED), SURE * np.sqrt(variance * (1 / n_observations).sum())
    )
    return total_importance / total if apart or is_class_weight(importance, y) else None
