"""The fitted second stage: binary trees over what the lookup tables found.

With ``base`` the score after the global curve and ``total`` the score after the tables,
both on the map's scale, the stage adds ``clip(trees(features), -limit, limit)`` to
``total``. The features are, by number::

    0   base
    1   total
    2   total - base
    3+  one for each lookup: a whole number stored for the row's cell

Sums of floats differ in their last digits between batch prediction, SQL and ONNX. No
threshold is a number that such a sum is likely to hit, such as 0.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self, TypeAlias

import numpy as np

from skcalib._data.fields import CachesLookups
from skcalib._model.binary_trees import BinaryTrees
from skcalib._model.tables import ROOT, Cells, locate_nested, path_of

#: What :func:`score_features` returns, in the words that users see.
SCORE_FEATURES = ("score", "corrected score", "correction")

Statistic: TypeAlias = Literal["bin", "count", "mean label"]


def score_features(base: np.ndarray | float, total: np.ndarray | float) -> np.ndarray:
    """Return the features that come before the lookups, one in each row."""
    return np.array([base, total, total - base])


@dataclass(frozen=True, eq=False)
class Lookup:
    """A feature that has a value for each cell of one of the stage's groupings.

    ``values`` has one more entry at its end, for rows that are in no cell. Trees only
    compare, so a value is not the ``statistic`` itself but its rank among the
    thresholds: a small whole number.
    """

    grouping: int
    statistic: Statistic
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class SecondStage(CachesLookups):
    """Trees, and the lookups that give them their features.

    ``groupings`` nest as the cells of a map's tables do, each after its parent, but
    never read the score's bin. ``gains`` has each feature's share of the trees' gain.
    """

    groupings: Sequence[Cells]
    lookups: Sequence[Lookup]
    trees: BinaryTrees
    gains: np.ndarray
    limit: float

    def features(
        self, base: np.ndarray, total: np.ndarray, codes: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Return the features, in shape (n_features, n_rows)."""
        found = locate_nested(self.groupings, codes)
        looked_up = [each.values[found[each.grouping]] for each in self.lookups]
        return np.vstack([score_features(base, total), *looked_up])

    def apply(
        self, base: np.ndarray, total: np.ndarray, codes: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Return what the stage adds to ``total``."""
        scores = enumerate(score_features(base, total))
        mask_rows = [self.trees.mask_rows(i, values) for i, values in scores]
        found = locate_nested(self.groupings, codes)
        for of_cells, cell in zip(self._mask_rows, found, strict=True):
            mask_rows.extend(of_cells.take(cell, axis=0).T)
        return self.trees.predict(np.array(mask_rows)).clip(-self.limit, self.limit)

    def apply_one(self, base: float, total: float, codes: Sequence[int]) -> float:
        """Do as :meth:`apply` does, for one row."""
        values = score_features(base, total).tolist()
        scores = zip(self._score_thresholds, values, strict=True)
        mask_rows = [first + bisect_left(edges, x) for (first, edges), x in scores]
        found: list[int] = []
        for parent, field, cell_of, of_cells in self._dictionaries:
            key = 0 if parent == ROOT else found[parent], codes[field]
            found.append(cell_of.get(key, len(cell_of)))
            mask_rows += of_cells[found[-1]]
        change = float(self.trees.add_leaves(mask_rows))
        return min(max(change, -self.limit), self.limit)

    def fields_of(self, grouping: int) -> list[int]:
        """Return the fields that a grouping reads, from the root down."""
        return [field for field, _ in path_of(self.groupings, grouping)]

    def with_field_numbers(self, number: Mapping[int, int]) -> Self:
        """Return the stage for fields that have been renumbered."""
        groupings = [replace(c, field=number[c.field]) for c in self.groupings]
        return replace(self, groupings=groupings)

    def with_scores_shifted(self, shift: float) -> Self:
        """Return the stage for a ``base`` and a ``total`` that are higher by this."""
        trees = self.trees
        threshold = trees.threshold + shift * np.isin(trees.feature, (0, 1))
        return replace(self, trees=replace(trees, threshold=threshold))

    @cached_property
    def _mask_rows(self) -> list[np.ndarray]:
        """For each grouping, a row for each cell and a column for each lookup."""
        columns: list[list[np.ndarray]] = [[] for _ in self.groupings]
        for feature, lookup in enumerate(self.lookups, len(SCORE_FEATURES)):
            rows = self.trees.mask_rows(feature, lookup.values)
            columns[lookup.grouping].append(rows)
        return [
            np.array(own, dtype=np.int32).reshape(len(own), len(cells) + 1).T.copy()
            for own, cells in zip(columns, self.groupings, strict=True)
        ]

    @cached_property
    def _score_thresholds(self) -> list[tuple[int, list[float]]]:
        """For each feature before the lookups, its first mask row and thresholds."""
        lowest, trees = np.array(-np.inf), self.trees
        return [
            (int(trees.mask_rows(feature, lowest)), trees.thresholds(feature).tolist())
            for feature in range(len(SCORE_FEATURES))
        ]

    @cached_property
    def _dictionaries(
        self,
    ) -> list[tuple[int, int, dict[tuple[int, int], int], list[list[int]]]]:
        """The groupings as Python objects, in which one row is found far faster."""
        result = []
        for cells, of_cells in zip(self.groupings, self._mask_rows, strict=True):
            keys = zip(cells.parents.tolist(), cells.codes.tolist(), strict=True)
            cell_of = {key: cell for cell, key in enumerate(keys)}
            result.append((cells.parent, cells.field, cell_of, of_cells.tolist()))
        return result
