"""Divide what a map did to each row between its global curve and the columns of X.

All parts are logits, or logarithms of values, and they add up to the row's output.

- What depends on the score alone belongs to the curve, tables of its bins included.
- A table's correction is shared equally by the columns on its path. In a hierarchy the
  coarser columns only name the group, so the finest one gets it all.
- In the second stage, each split moves the mean of a tree's leaves, and the columns
  that it reads share that move (Saabas, "Interpreting Random Forests", 2014). A split
  on the score serves the columns that were split on above it. One on the tables' output
  serves the columns that corrected the row.
- A cap scales a row's parts down together. Its curve takes the place of the map's.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from skcalib._math.link import to_logit
from skcalib._model.binary_trees import CHUNK, LEAF
from skcalib._model.maps import CalibrationMap, ClassMaps, SoftmaxMap
from skcalib._model.second_stage import SecondStage


class Parts(NamedTuple):
    """The rows' output after the curve, and what each column adds: a row for each."""

    curve: np.ndarray
    columns: np.ndarray


class Owners(NamedTuple):
    """The number of the column that each field reads, and how many columns exist."""

    of_field: Sequence[int]
    n_columns: int

    def shares(self, fields: Sequence[int] | set[int]) -> np.ndarray:
        """Share 1 among some fields' columns. The score's bin gets none of it."""
        read = np.zeros(self.n_columns)
        read[[self.of_field[f] for f in fields if f < len(self.of_field)]] = 1
        return np.asarray(read / (read.sum() or 1))


def attribute(
    fitted: CalibrationMap,
    score: np.ndarray,
    codes: Sequence[np.ndarray],
    owners: Owners,
) -> Parts:
    """Divide the logit of each row's probability, or the logarithm of its value."""
    output = fitted.to_link(fitted.apply(score, codes))
    in_use = owners.shares(fitted.fields_read)
    if not in_use.any():
        return Parts(output, np.zeros((owners.n_columns, len(score))))
    found = fitted.locate(score, codes)
    base, total = fitted.evaluate(score, found)
    curve, columns = _attribute_tables(fitted, score, found, base, owners)
    if (stage := fitted.second_stage) is not None:
        added = _sum_leaves(stage, stage.features(base, total, codes), owners)
        of_score, of_tables, of_columns = added[-1], added[-2], added[:-2]
        columns += _spread(of_tables, columns, in_use) + of_columns
        curve += of_score
        total += stage.apply(base, total, codes)

    start, end = (fitted.to_link(fitted.from_scale(z)) for z in (curve, total))
    # This is 1 on the logit scale, but for outputs so extreme that they are compressed.
    columns *= _ratio(end - start, total - curve)
    if fitted.cap is not None:
        start = fitted.to_link(fitted.from_link(fitted.cap.curve.apply(score)))
    # This is the gap between the two curves, and what the second stage's limit cut off.
    columns += _spread(end - start - columns.sum(axis=0), columns, in_use)
    return Parts(start, columns * _ratio(output - start, end - start))


def attribute_classes(
    fitted: ClassMaps | SoftmaxMap,
    score: np.ndarray,
    codes: Sequence[np.ndarray],
    owners: Owners,
) -> list[Parts]:
    """Divide the logit of each class's probability.

    That logit is the logarithm of the class's own output, less that of the others' sum.
    The change in the logarithm of a sum is exactly a weighted mean of the changes in
    its terms' logarithms, with logarithmic means as weights (Ang's LMDI method).
    """
    output = to_logit(fitted.apply(score, codes)).T
    if isinstance(fitted, SoftmaxMap):
        return [Parts(z, np.zeros((owners.n_columns, len(z)))) for z in output]
    logits = zip(fitted.maps, to_logit(fitted.softmax.apply(score)).T, strict=True)
    each = [attribute(own, logit, codes, owners) for own, logit in logits]
    curve, columns = (np.array(part) for part in zip(*each, strict=True))
    change = columns.sum(axis=1)
    before, after = -np.logaddexp(0, -curve), -np.logaddexp(0, -curve - change)
    # Where the parts cancel, the ratio is the slope of the logarithm in the logit.
    columns *= _ratio(after - before, change, -np.expm1(before))[:, None]
    parts = []
    for own, logit in enumerate(output):
        rest = np.arange(len(output)) != own
        start, end = (np.logaddexp.reduce(logs[rest]) for logs in (before, after))
        weight = np.exp(before[rest] - start) * exprel((after - before)[rest])
        weight /= exprel(end - start)
        moved = columns[own] - np.einsum("kr,kcr->cr", weight, columns[rest])
        parts.append(Parts(logit - moved.sum(axis=0), moved))
    return parts


def _attribute_tables(
    fitted: CalibrationMap,
    score: np.ndarray,
    found: Sequence[np.ndarray],
    base: np.ndarray,
    owners: Owners,
) -> Parts:
    """Divide the sum after the tables, on the map's own scale."""
    nowhere = [np.full(len(score), len(table.cells)) for table in fitted.tables]
    shaped, curve = fitted.evaluate(score, nowhere)
    columns = np.zeros((owners.n_columns, len(score)))
    for i, (table, cell) in enumerate(zip(fitted.tables, found, strict=True)):
        change = table.change(cell, base)
        fields = [field for field, _ in fitted.path(i)]
        if table.curve is not None:
            above, fields = shaped, fields[-1:]
            shaped, _ = fitted.evaluate(score, [*found[: i + 1], *nowhere[i + 1 :]])
            change = change + shaped - above
        shares = owners.shares(fields)
        for column in np.flatnonzero(shares):
            columns[column] += shares[column] * change
        if not shares.any():
            curve += change
    return Parts(curve, columns)


def _sum_leaves(stage: SecondStage, features: np.ndarray, owners: Owners) -> np.ndarray:
    """Return what the trees add for each column, the tables' output and the score."""
    trees, n_columns = stage.trees, owners.n_columns
    roots, left, right = trees.links
    *_, to_tables, to_score = np.eye(n_columns + 2)
    reads = [0 * to_score, to_tables, to_tables] + [
        np.append(owners.shares(stage.fields_of(lookup.grouping)), [0, 0])
        for lookup in stage.lookups
    ]
    # For each node, the moves on the way down to it, and what was read on that way.
    moves, read = np.zeros((2, len(trees.value), n_columns + 2))
    moves[roots, -1] = trees.value[roots]
    for node in np.flatnonzero(trees.feature != LEAF):
        own, children = reads[trees.feature[node]], [left[node], right[node]]
        read[children] = read[node] + own
        shares = next(each for each in (own, read[node], to_score) if each.any())
        step = trees.value[children] - trees.value[node]
        moves[children] = moves[node] + np.outer(step, shares / shares.sum())
    mask_rows = np.array([trees.mask_rows(*each) for each in enumerate(features)])
    of_leaves = moves[trees.feature == LEAF]
    chunks = np.array_split(mask_rows, 1 + features.shape[1] // CHUNK, axis=1)
    return np.vstack([of_leaves[trees.find_leaves(c)].sum(axis=1) for c in chunks]).T


def _spread(amount: np.ndarray, parts: np.ndarray, default: np.ndarray) -> np.ndarray:
    """Share an amount in proportion to the size of each row's parts, if it has any."""
    size = np.abs(parts)
    return np.asarray(amount * _ratio(size, size.sum(axis=0), default[:, None]))


def _ratio(
    top: np.ndarray, bottom: np.ndarray, default: np.ndarray | float = 1.0
) -> np.ndarray:
    """Divide, unless ``bottom`` is so small that it may be a rounding error."""
    tiny = np.abs(bottom) < 1e-12
    return np.where(tiny, default, top / np.where(tiny, 1, bottom))
