"""Tell whether a log can identify the position effect, and warn if it cannot."""

import warnings

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from skcalib._data.frames import ColumnKey, MatrixLike, is_frame, take_rows
from skcalib._data.identity import column_keys, row_keys
from skcalib._math.ranks import centred_ranks
from skcalib.debias._position.impressions import Impressions, sample_rows
from skcalib.debias._position.placement import slot_height
from skcalib.debias._trees import Matrix, Trees, TreeSettings

#: Less overlap than this gets a warning, in a log of at least that many impressions.
MIN_OVERLAP, MIN_IMPRESSIONS = 0.02, 200
#: So does an overlap below this, unless overlap times clicks reaches that many.
LOW_OVERLAP, MIN_EVIDENCE = 0.2, 150
#: Overlap is measured on this many rows, half of which train these trees.
OVERLAP_ROWS = 40_000
HELD_OUT = TreeSettings(n_trees=40, n_leaves=24, learning_rate=0.3)
#: Values that keep to their own slots are looked for in this many rows.
PINNING_ROWS = 100_000


def measure_overlap(score: np.ndarray, log: Impressions) -> float:
    """Return 1 - |Gini|: 0 where a score tells the upper slots' rows from the rest."""
    rows = sample_rows(log.placed, OVERLAP_ROWS)
    upper, weight = log.share_above[log.slot[rows]] < 0.5, log.weight[rows]
    if upper.all() or not upper.any():
        return 1.0
    pairs = weight[upper].sum() * weight[~upper].sum()
    ranks = centred_ranks(score[rows], weight, np.zeros(len(rows), dtype=np.intp))
    return max(0.0, float(1 - abs(weight[upper] @ ranks[upper]) / pairs))


def placement_overlap(trees: Trees, matrix: Matrix, log: Impressions) -> float:
    """Return the overlap of a prediction of the height, on rows that it never saw."""
    rows = np.random.default_rng(0).permutation(sample_rows(log.placed, OVERLAP_ROWS))
    if len(rows) < 4:
        return 1.0
    train, test = np.array_split(rows, 2)
    height, weight, count = slot_height(log)[train], log.weight[train], log.count[train]
    predict = trees.regress(matrix[train], height, weight, count, HELD_OUT)
    return measure_overlap(predict(matrix[test]), log.take(test))


def check_overlap(
    overlap: float,
    X: MatrixLike,
    names: list[ColumnKey],
    log: Impressions,
    item: np.ndarray | None,
) -> float:
    """Warn if items never move. Returns the overlap, or 0 if values pin the slots.

    ``names`` are what the user calls the columns of ``X``.
    """
    count = log.count * log.placed
    if count.sum() < MIN_IMPRESSIONS:
        return overlap
    clicks = count @ log.click
    if pinned := _find_pinning(X, names, item, log.slot, count):
        overlap, cause = 0.0, f"each {pinned} keeps to its own positions"
    elif overlap < MIN_OVERLAP:
        cause = "the features all but fix the position"
    elif overlap < LOW_OVERLAP and overlap * clicks < MIN_EVIDENCE:
        cause = f"items move too little for {clicks:.0f} clicks to show it"
    else:
        return overlap
    warnings.warn(
        f"The position effect cannot be identified: {cause} (overlap {overlap:.3f}). "
        "position_effect_ and predict_relevance are unreliable, though predict_proba "
        "holds in the logged positions. Add traffic in which the ranking is shuffled "
        "or items are swapped.",
        stacklevel=4,
    )
    return overlap


def _find_pinning(
    X: MatrixLike,
    names: list[ColumnKey],
    item: np.ndarray | None,
    slot: np.ndarray,
    count: np.ndarray,
) -> str | None:
    """Say what keeps rows to their own slots: the item, a column or the whole row."""
    rows = sample_rows(count > 0, PINNING_ROWS)
    X, slot, count = take_rows(X, rows), slot[rows], count[rows]
    if item is not None and _pins_slots(item[rows] + 1, slot, count):
        return "item"
    for name, keys in column_keys(X):
        if _pins_slots(keys, slot, count):
            return f"value of column {name if is_frame(X) else names[int(name)]!r}"
    return "distinct row of X" if _pins_slots(row_keys(X), slot, count) else None


def _pins_slots(key: np.ndarray, slot: np.ndarray, count: np.ndarray) -> bool:
    """Tell whether recurring keys part the slots into sets that no key links.

    The effects of such sets cannot be compared (Chen et al., ICML 2024). Keys that
    seldom recur, and sets with little traffic, prove nothing.
    """
    recurring = ((np.bincount(key, count) >= 10) & (np.bincount(key) >= 2))[key]
    if count[recurring].sum() < count.sum() / 2:
        return False
    key, slot, count = key[recurring], slot[recurring], count[recurring]
    shown = sparse.csr_matrix((count, (key, slot)))
    component = connected_components(shown.T @ shown, directed=False)[1]
    return bool(np.bincount(component[slot], count).max() < 0.95 * count.sum())
