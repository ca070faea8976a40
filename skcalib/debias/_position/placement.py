"""Model where the ranker puts each row, to keep its choices out of the effects.

Let ``t`` be the height of a row's slot, as a normal score, and ``r`` its residual from
boosted trees on the features. That residual is the luck in the placement, and serves as
an instrument for the slot. The control

    t - r * cov(t, r) / var(r)

is the part of the height that luck does not explain, and a click model that holds it
fixed learns the effects from luck alone (Wooldridge, "Control function methods in
applied econometrics", 2015).

The trees predict the very rows that they were fitted on, and overfit on purpose. Out of
fold, their error would stay in the residual, and pass for an effect of the slot. In
sample, as with least squares, the residual is nearly orthogonal to anything that they
can express. They are given no click, nor any score that was learned from clicks, since
in sample they would bring a row's own click into its control.
"""

import numpy as np
from scipy.special import ndtri

from skcalib.debias._position.impressions import Impressions
from skcalib.debias._trees import Matrix, Trees, TreeSettings

#: More or larger trees leave less of the ranker in the residual, and less luck too.
MAX_TREES, MIN_LEAVES, LEARNING_RATE = 80, 31, 0.7
#: All those trees would learn a tiny log by heart, and leave no luck to learn from. It
#: gets one for so many impressions, and at least this many.
IMPRESSIONS_PER_TREE, MIN_TREES = 25, 10
#: A large log has luck to spare. It gets a leaf for so many rows, up to this many.
ROWS_PER_EXTRA_LEAF, MAX_LEAVES = 2000, 127


def slot_height(log: Impressions) -> np.ndarray:
    """Return the normal score of each row's slot, which is highest at the top."""
    return -ndtri(log.share_above.clip(1e-3, 1 - 1e-3))[log.slot]


def predict_height(trees: Trees, matrix: Matrix, log: Impressions) -> np.ndarray:
    """Return each row's height as the trees predict it, in sample."""
    n_leaves = np.clip(len(log.click) // ROWS_PER_EXTRA_LEAF, MIN_LEAVES, MAX_LEAVES)
    n_trees = np.clip(log.count.sum() / IMPRESSIONS_PER_TREE, MIN_TREES, MAX_TREES)
    size = TreeSettings(int(n_trees), int(n_leaves), LEARNING_RATE)
    # Weights that undo sampling depend on the click. The trees would fit the heavy rows
    # more closely, and so give the click away.
    placed = np.flatnonzero(log.placed)
    height, count = slot_height(log)[placed], log.count[placed]
    return trees.regress(matrix[placed], height, count, count, size)(matrix)


def placement_control(
    predicted: np.ndarray, scores: list[np.ndarray], log: Impressions
) -> np.ndarray:
    """Return each row's height without its luck, as the module describes.

    ``scores`` are the other controls. What they explain of the residual is no luck.
    """
    height, root = slot_height(log), np.sqrt(log.placed * log.count / log.count.mean())
    known = np.column_stack([np.ones(len(root)), *scores]) * root[:, None]
    residual = root * (height - predicted)
    residual -= known @ np.linalg.lstsq(known, residual, rcond=None)[0]
    slope = (residual @ (root * height)) / max(residual @ residual, 1e-300)
    # A row with no place has no luck to remove, and only the trees know its height.
    luck = slope * residual / np.where(log.placed, root, 1)
    return np.where(log.placed, height - luck, predicted)
