"""A sum of small binary trees, as plain arrays, and a fast way to evaluate it.

Walking each tree takes a NumPy call for every level of every tree. Instead, give each
leaf of a tree one bit, from left to right. A split that sends a row to the right rules
out the leaves on its left, and the row's leaf is the first that no split rules out.
What one feature rules out depends only on how many of its thresholds lie below the
row's value, so it is looked up for all trees at once::

    possible = masks[0][bin_0] & masks[1][bin_1] & ...

This is QuickScorer (Lucchese et al., 2015), with the masks of a feature combined ahead
of time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from skcalib._data.bins import search_edges
from skcalib._data.fields import CachesLookups

#: The ``feature`` of a node that does not split.
LEAF = -1
#: A tree has one bit of a 16-bit mask for each leaf.
MAX_LEAVES = 16
#: Rows are evaluated this many at a time, so that their masks stay in the cache.
CHUNK = 2**9


class Links(NamedTuple):
    """Each tree's first node, and each node's children. A leaf is its own child."""

    roots: np.ndarray
    left: np.ndarray
    right: np.ndarray


class _Masks(NamedTuple):
    """``possible[first_row[f] + bin]`` has the leaves that feature ``f`` allows."""

    thresholds: list[np.ndarray]
    first_row: list[int]
    possible: np.ndarray
    leaf_values: np.ndarray
    first_leaf: np.ndarray


@dataclass(frozen=True, eq=False)
class BinaryTrees(CachesLookups):
    """The nodes of all trees, depth first: a node, its left subtree, then its right.

    A row goes left where its ``feature`` is at most ``threshold``. The prediction is
    the sum of ``value`` over the row's leaves. At any other node, ``value`` is the
    mean over the fitted rows that passed through it.
    """

    feature: np.ndarray
    threshold: np.ndarray
    value: np.ndarray

    def __len__(self) -> int:
        return len(self.links.roots)

    @cached_property
    def links(self) -> Links:
        """The shape of the trees, which follows from the order of their nodes."""
        nodes, is_split = np.arange(len(self.feature)), self.feature != LEAF
        roots, right = [], nodes.copy()
        waiting: list[int] = []
        for node in nodes.tolist():
            if not waiting:
                roots.append(node)
            elif not is_split[node - 1]:
                right[waiting.pop()] = node
            if is_split[node]:
                waiting.append(node)
        return Links(np.array(roots, dtype=np.intp), nodes + is_split, right)

    def thresholds(self, feature: int) -> np.ndarray:
        """Return the distinct thresholds at which a feature is split, ascending."""
        return np.unique(self.threshold[self.feature == feature])

    def mask_rows(self, feature: int, values: np.ndarray) -> np.ndarray:
        """Reduce values of a feature to all that :meth:`add_leaves` needs of them."""
        masks = self._masks
        # Features after the last that is split on share one row, which allows all.
        feature = min(feature, len(masks.thresholds) - 1)
        below = search_edges(masks.thresholds[feature], values)
        return np.asarray(masks.first_row[feature] + below)

    def add_leaves(self, mask_rows: np.ndarray | Sequence[int]) -> np.ndarray:
        """Predict from :meth:`mask_rows` of each feature, for one row or a few."""
        leaves = self.find_leaves(mask_rows)
        return np.asarray(self._masks.leaf_values.take(leaves).sum(axis=-1))

    def find_leaves(self, mask_rows: np.ndarray | Sequence[int]) -> np.ndarray:
        """Return each row's leaf in each tree, numbered among the leaves of all."""
        masks = self._masks
        possible = np.bitwise_and.reduce(masks.possible.take(mask_rows, axis=0))
        return np.asarray(_first_set_bit().take(possible) + masks.first_leaf)

    def predict(self, mask_rows: np.ndarray) -> np.ndarray:
        """Do as :meth:`add_leaves` does, for shape (n_features, n_rows)."""
        total = np.empty(mask_rows.shape[1])
        for start in range(0, len(total), CHUNK):
            part = slice(start, start + CHUNK)
            total[part] = self.add_leaves(mask_rows[:, part])
        return total

    @cached_property
    def _masks(self) -> _Masks:
        roots, _, right = self.links
        is_leaf = self.feature == LEAF
        tree = np.searchsorted(roots, np.arange(len(is_leaf)), side="right") - 1
        leaves_before = np.cumsum(is_leaf) - is_leaf
        first_leaf = leaves_before[roots]
        bit = 1 << (leaves_before - first_leaf[tree])
        # The leaves from a node's first up to its right child's first are on its left.
        allowed = (~(bit[right] - bit)).astype(np.uint16)

        thresholds = [self.thresholds(f) for f in range(self.feature.max() + 2)]
        tables = []
        for feature, edges in enumerate(thresholds):
            nodes = np.flatnonzero(self.feature == feature)
            passed = np.searchsorted(edges, self.threshold[nodes]) + 1
            table = np.full((len(edges) + 1, len(roots)), 0xFFFF, dtype=np.uint16)
            np.bitwise_and.at(table, (passed, tree[nodes]), allowed[nodes])
            tables.append(np.bitwise_and.accumulate(table))
        first_row = np.cumsum([0, *map(len, tables)]).tolist()
        values = self.value[is_leaf]
        return _Masks(thresholds, first_row, np.vstack(tables), values, first_leaf)


@cache
def _first_set_bit() -> np.ndarray:
    """Return the position of the lowest set bit of every 16-bit number."""
    numbers = np.arange(2**MAX_LEAVES)
    return np.log2((numbers & -numbers).clip(1)).astype(np.uint8)
