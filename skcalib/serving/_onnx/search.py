"""Hash lookups, binary searches and sums of trees. ONNX has no ``searchsorted``."""

from collections.abc import Sequence

import numpy as np
from onnx import numpy_helper

from skcalib._model.binary_trees import LEAF, BinaryTrees
from skcalib.serving._onnx.graph import ML, Tensor, take, where

#: Up to this many edges are searched by one tree, which is a single quick node. More
#: are bisected, which takes five nodes for each step but a tenth of the bytes.
MAX_TREE_EDGES = 2**12


def look_up(
    key: Tensor,
    keys: Sequence[int] | Sequence[str],
    values: Sequence[int],
    default: int,
) -> Tensor:
    """Return the value of each row's int64 or string, or else ``default``."""
    is_text = key.dtype == object
    if not keys:
        # The operator needs a key, so it gets one that changes nothing.
        keys, values = [""] if is_text else [0], [default]
    attributes = {
        "keys_strings" if is_text else "keys_int64s": keys,
        "values_int64s": values,
        "default_int64": default,
    }
    return key.graph.add("LabelEncoder", [key], np.int64, ML, None, **attributes)


def bisect(
    knots: np.ndarray, at: Tensor, first: Tensor, last: Tensor, span: int
) -> Tensor:
    """Return each row's last position up to ``last`` whose knot is at most ``at``.

    It is ``first`` if no later one is. No row's range is longer than ``span``.
    """
    stored = at.graph.constant(knots, np.float64)
    for bit in reversed(range(int(span).bit_length())):
        trial = (first + (1 << bit)).apply("Min", last)
        first = where(stored.apply("Gather", trial) <= at, trial, first)
    return first


def count_edges(at: Tensor, edges: np.ndarray) -> Tensor:
    """Return how many of some ascending edges lie at or below each number."""
    if len(edges) > MAX_TREE_EDGES:
        first, last = (at.graph.constant(n, np.int64) for n in (0, len(edges)))
        return bisect(np.append(-np.inf, edges), at, first, last, len(edges))
    nodes: list[tuple[int, float, float]] = []

    def grow(low: int, high: int) -> None:
        """Add the subtree for the counts from ``low`` to ``high``."""
        if low == high:
            nodes.append((LEAF, 0.0, low))
        else:
            middle = (low + high) // 2
            nodes.append((0, edges[middle], 0.0))
            grow(low, middle)
            grow(middle + 1, high)

    grow(0, len(edges))
    tree = BinaryTrees(*map(np.array, zip(*nodes, strict=True)))
    count = _tree_ensemble(at.reshape(-1, 1), tree, [tree.value], "BRANCH_LT")
    return count.reshape(-1).cast(np.int64)


def sum_trees(features: Tensor, trees: BinaryTrees) -> Tensor:
    """Return the sum of the trees' leaves, for a matrix of features.

    The operator rounds its result to single precision, which could move a row across a
    threshold of the next calibrator in a chain. So each leaf is split into a coarse
    part, whose sums fit in 24 bits, and a remainder too small for rounding to matter.
    """
    largest = np.maximum.reduceat(np.abs(trees.value), trees.links.roots).sum()
    step = 2.0 ** (np.frexp(largest)[1] - 23)
    coarse = np.rint(trees.value / step) * step
    parts = _tree_ensemble(
        features, trees, [coarse, trees.value - coarse], "BRANCH_LEQ"
    )
    parts = parts.cast(np.float64)
    return parts.column(0) + parts.column(1)


def _tree_ensemble(
    features: Tensor, trees: BinaryTrees, targets: Sequence[np.ndarray], goes_left: str
) -> Tensor:
    """Return a float32 column for each target, which has a value for each node."""
    roots, left, right = trees.links
    nodes, is_leaf = np.arange(len(left)), trees.feature == LEAF
    tree = np.searchsorted(roots, nodes, side="right") - 1
    root = roots[tree]
    leaves = np.repeat(nodes[is_leaf], len(targets))
    weights = np.column_stack(targets)[is_leaf].ravel().astype(np.float64)
    thresholds = np.where(is_leaf, 0.0, trees.threshold).astype(np.float64)
    return features.graph.add(
        "TreeEnsembleRegressor",
        [features],
        np.float32,
        ML,
        n_targets=len(targets),
        nodes_treeids=tree.tolist(),
        nodes_nodeids=(nodes - root).tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", goes_left).tolist(),
        nodes_featureids=np.where(is_leaf, 0, trees.feature).tolist(),
        nodes_values_as_tensor=numpy_helper.from_array(thresholds),
        nodes_truenodeids=np.where(is_leaf, 0, left - root).tolist(),
        nodes_falsenodeids=np.where(is_leaf, 0, right - root).tolist(),
        target_treeids=tree[leaves].tolist(),
        target_nodeids=(nodes - root)[leaves].tolist(),
        target_ids=list(range(len(targets))) * int(is_leaf.sum()),
        target_weights_as_tensor=numpy_helper.from_array(weights),
    )


def position_among(at: Tensor, values: np.ndarray, default: int) -> Tensor:
    """Return each number's position in ascending floats, from 1, or ``default``."""
    position = count_edges(at, values)
    found = take(np.append(np.nan, values), position).equals(at)
    return where(found, position, default)
