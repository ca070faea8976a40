"""Drop the cells of a map that gain the least.

If a cell's correction is right, each of its rows would lose the Kullback-Leibler
divergence between the predictions with it and without it. For a small one that is::

    gain of a table's cell = count * Hessian * (level**2 + (slope * BASE_SD)**2) / 2

A cell of the second stage gains likewise, by how far the trees' output would move if
its rows were in no cell. Cells go in ascending order of gain, until they add up to the
share that may be lost. A cell that another one lies in stays.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from skcalib._model.binary_trees import LEAF, BinaryTrees
from skcalib._model.maps import CalibrationMap
from skcalib._model.second_stage import SCORE_FEATURES, SecondStage
from skcalib._model.tables import (
    ROOT,
    Cells,
    LookupTable,
    locate_nested,
    path_of,
)

#: A typical standard deviation of the calibrated logit within one cell.
BASE_SD = 0.5
#: Below this slope, rounding hides where a cell's rows lie on the global curve.
MIN_SLOPE = 5e-3
#: Small corrections in tables that overlap add up, so dropping them all loses more than
#: the sum of their gains. More keeps the promised share on more logs, in larger models.
OVERLAP = 3.0
#: A cell below the root is useless if its level and its slope are both below this.
NEGLIGIBLE = 1e-3


class Gains(NamedTuple):
    """The gain of each cell of the tables, and of the second stage's groupings.

    ``stage`` is that of the second stage as a whole.
    """

    tables: list[np.ndarray]
    groupings: list[np.ndarray]
    stage: float

    @classmethod
    def of(cls, fitted: CalibrationMap, leaves: Sequence[np.ndarray]) -> Self:
        """Estimate them from each cell's count and level, the rows of ``leaves``."""
        tables, middle = [], float(np.median(fitted.curves.knots(0)[1]))
        for table, (count, level, *_) in zip(fitted.tables, leaves, strict=True):
            # The level is the correction at the cell's mean base, which so follows.
            base, sloped = np.full(len(count), middle), np.abs(table.slope) > MIN_SLOPE
            base[sloped] = (level - table.shift)[sloped] / table.slope[sloped]
            base = base.clip(fitted.curves.y.min(), fitted.curves.y.max())
            of_slope = np.abs(table.slope) * BASE_SD
            gain = _divergence(fitted, base, level)
            tables.append(count * (gain + _divergence(fitted, base + level, of_slope)))
        if (stage := fitted.second_stage) is None:
            return cls(tables, [], 0.0)
        counts = [count for count, *_ in leaves]
        weight = max((count.sum() for count in counts), default=1.0)
        reach, step, variance = _describe_splits(stage.trees)
        moves = [np.zeros(len(cells)) for cells in stage.groupings]
        for feature, lookup in enumerate(stage.lookups, len(SCORE_FEATURES)):
            nodes = np.flatnonzero(stage.trees.feature == feature)
            values, index = np.unique(lookup.values, return_inverse=True)
            right = values[:, None] > stage.trees.threshold[nodes]
            turned = right.astype(float) - right[index[-1]]
            # The mean move adds up over the trees, and so does its variance.
            mean = turned @ (reach * step)[nodes]
            spread = turned**2 @ (reach * (1 - reach) * step**2)[nodes]
            moves[lookup.grouping] += (mean**2 + spread)[index[:-1]]
        groupings = [
            _divergence(fitted, middle, np.sqrt(move))
            * _counts_of_grouping(fitted, counts, weight, grouping)
            for grouping, move in enumerate(moves)
        ]
        whole = weight * float(_divergence(fitted, middle, np.sqrt(variance)))
        return cls(tables, groupings, whole)

    def threshold(self, loss: float) -> float:
        """Return the gain up to which cells may go, for this share of all the gain."""
        gains = np.sort(np.concatenate([[0], *self.tables, *self.groupings]))
        allowed = loss * (sum(map(np.sum, self.tables)) + self.stage) / OVERLAP
        stay = gains[np.cumsum(gains) > allowed]
        # Cells that tie but for rounding errors stay together.
        return float(stay[0] * (1 - 1e-6)) if len(stay) else np.inf


def keep_table_cells(
    fitted: CalibrationMap, sums: Sequence[np.ndarray], wanted: Sequence[np.ndarray]
) -> tuple[CalibrationMap, list[np.ndarray]]:
    """Return a map of the ``wanted`` cells, and their columns of each table's sums."""
    tables, kept_sums = [], []
    for number, cells, kept in _select([t.cells for t in fitted.tables], wanted):
        old = fitted.tables[number]
        curve = None if old.curve is None else old.curve[kept]
        tables.append(LookupTable(cells, old.shift[kept], old.slope[kept], curve))
        kept_sums.append(sums[number][:, kept])
    return replace(fitted, tables=tables), kept_sums


def without_useless_cells(
    fitted: CalibrationMap, leaves: Sequence[np.ndarray]
) -> tuple[CalibrationMap, list[np.ndarray]]:
    """Drop the pairs and triples that hardly change a prediction, with their leaves."""
    wanted = [
        (np.maximum(np.abs(level), np.abs(table.slope)) >= NEGLIGIBLE)
        | (table.cells.parent == ROOT)
        for table, (_, level, *_) in zip(fitted.tables, leaves, strict=True)
    ]
    return keep_table_cells(fitted, leaves, wanted)


def keep_stage_cells(stage: SecondStage, wanted: Sequence[np.ndarray]) -> SecondStage:
    """Return a second stage of the ``wanted`` cells. Each lookup keeps at least one."""
    wanted = [own.copy() for own in wanted]
    for lookup in stage.lookups:
        wanted[lookup.grouping][0] |= not wanted[lookup.grouping].any()
    selected = list(_select(stage.groupings, wanted))
    found = {old: (new, kept) for new, (old, _, kept) in enumerate(selected)}
    lookups = []
    for lookup in stage.lookups:
        grouping, kept = found[lookup.grouping]
        values = lookup.values[np.append(kept, True)]
        lookups.append(replace(lookup, grouping=grouping, values=values))
    groupings = [cells for _, cells, _ in selected]
    return replace(stage, groupings=groupings, lookups=lookups)


def prune_map(
    fitted: CalibrationMap, sums: Sequence[np.ndarray], gains: Gains, loss: float
) -> tuple[CalibrationMap, list[np.ndarray]]:
    """Give up at most this share of the gain. Returns as :func:`keep_table_cells`."""
    threshold = gains.threshold(loss)
    wanted = [own > threshold for own in gains.tables]
    for table, own in zip(fitted.tables, wanted, strict=True):
        if table.curve is not None:
            # The gain of a group's own curve is not known, so that group stays.
            parent = table.cells.parent
            above = None if parent == ROOT else fitted.tables[parent].curve
            own |= table.curve != (0 if above is None else above[table.cells.parents])
    if (stage := fitted.second_stage) is not None:
        stage = keep_stage_cells(stage, [own > threshold for own in gains.groupings])
    return keep_table_cells(replace(fitted, second_stage=stage), sums, wanted)


def rounded(fitted: CalibrationMap, decimals: int) -> CalibrationMap:
    """Round the corrections, whose digits are most of a file."""
    tables = [
        replace(t, shift=t.shift.round(decimals), slope=t.slope.round(decimals))
        for t in fitted.tables
    ]
    if (stage := fitted.second_stage) is not None:
        trees = replace(stage.trees, value=stage.trees.value.round(decimals + 1))
        stage = replace(stage, trees=trees)
    return replace(fitted, tables=tables, second_stage=stage)


def all_cells(fitted: CalibrationMap) -> list[Cells]:
    """Return the cells of the tables and of the second stage."""
    groupings = fitted.second_stage.groupings if fitted.second_stage else ()
    return [*(table.cells for table in fitted.tables), *groupings]


def recoded(fitted: CalibrationMap, kept: Mapping[int, np.ndarray]) -> CalibrationMap:
    """Return the map for fields that have kept only these ascending codes."""

    def recode(cells: Cells) -> Cells:
        if cells.field not in kept:
            return cells
        return replace(cells, codes=np.searchsorted(kept[cells.field], cells.codes))

    tables = [replace(table, cells=recode(table.cells)) for table in fitted.tables]
    if (stage := fitted.second_stage) is not None:
        stage = replace(stage, groupings=list(map(recode, stage.groupings)))
    return replace(fitted, tables=tables, second_stage=stage)


def _divergence(
    fitted: CalibrationMap, base: np.ndarray | float, change: np.ndarray
) -> np.ndarray:
    """Return what a row loses at ``base``, if the truth is ``base + change``."""
    if fitted.scale == "logit":
        after = base + change
        rise = np.logaddexp(0, after) - np.logaddexp(0, base)
        return np.asarray(np.maximum(expit(after) * change - rise, 0))
    # Other corrections multiply, and this is the Poisson divergence for a mean of 1.
    return np.asarray(np.maximum(np.exp(change) * change - np.expm1(change), 0))


def _select(
    nested: Sequence[Cells], wanted: Sequence[np.ndarray]
) -> Iterator[tuple[int, Cells, np.ndarray]]:
    """Yield the old number, the new cells and their mask, of each table that stays."""
    kept = [own.copy() for own in wanted]
    for cells, own in reversed(list(zip(nested, kept, strict=True))):
        if cells.parent != ROOT:
            kept[cells.parent][cells.parents[own]] = True
    number = {ROOT: ROOT}
    for old, (cells, own) in enumerate(zip(nested, kept, strict=True)):
        if own.any():
            parents = cells.parents[own]
            if cells.parent != ROOT:
                parents = (np.cumsum(kept[cells.parent]) - 1)[parents]
            number[old] = len(number) - 1
            parent = number[cells.parent]
            yield old, Cells(parent, cells.field, parents, cells.codes[own]), own


def _describe_splits(trees: BinaryTrees) -> tuple[np.ndarray, np.ndarray, float]:
    """Return each node's share of the rows, its right less its left mean, and a total.

    The total sums the variances of the trees. A node's value is the mean of its
    children's, which tells how its rows divide.
    """
    _, left, right = trees.links
    step = trees.value[right] - trees.value[left]
    to_right = (trees.value - trees.value[left]) / np.where(step == 0, 1, step)
    to_right, reach = to_right.clip(0, 1), np.ones(len(step))
    for node in np.flatnonzero(trees.feature != LEAF):
        reach[right[node]] = reach[node] * to_right[node]
        reach[left[node]] = reach[node] - reach[right[node]]
    return reach, step, float(reach @ (to_right * (1 - to_right) * step**2))


def _counts_of_grouping(
    fitted: CalibrationMap, counts: Sequence[np.ndarray], weight: float, grouping: int
) -> np.ndarray | float:
    """Read the counts from the table of the same fields, or else take their mean."""
    assert fitted.second_stage is not None
    groupings, nested = fitted.second_stage.groupings, [t.cells for t in fitted.tables]
    codes = dict(path_of(groupings, grouping))
    for table, count in enumerate(counts):
        if list(dict(fitted.path(table))) == list(codes):
            none = np.zeros(len(groupings[grouping]), dtype=np.int64)
            by_field = [codes.get(f, none) for f in range(max(fitted.fields_read) + 1)]
            found = locate_nested(nested[: table + 1], by_field)[table]
            return np.append(count, count.min()).take(found)
    return weight / len(groupings[grouping])
