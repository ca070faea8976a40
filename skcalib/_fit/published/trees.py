"""Grow the published trees: each node picks its own field, and nothing is shrunk.

A node multiplies its rows' probability ``p`` by ``k = sum(y) / sum(p)``, and splits on
the field whose children gain the most::

    squared error:  (1 - k**2) * sum(p**2) - 2 * (1 - k) * sum(p * y)
    log loss:       sum(y) * log(k) - (k - 1) * sum(p)

See Huang et al., "MBCT: Tree-Based Feature-Aware Binning for Individual Uncertainty
Calibration" (2022).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import log_expit, logit

from skcalib._engine.rows import Rows, RowSource
from skcalib._fit.trees import Forest, Growth, bin_scores
from skcalib._math.sums import Keyed
from skcalib._model.curves import Curves
from skcalib._model.maps import CalibrationMap
from skcalib._model.tables import ROOT, Cells, Grid, LookupTable, gather

#: The score is one more field, cut into 100 bins of equal width in probability.
#: The edges lie just below round scores, whose logits round differently by machine.
SCORE_EDGES = logit(np.arange(1, 100) / 100) - 1e-9
#: The multiplier of a node without clicks.
FLOOR = 1e-6


@dataclass(frozen=True)
class Children:
    """What one field would make of some nodes: children, and their log multipliers."""

    cells: Cells
    count: np.ndarray
    shift: np.ndarray

    def of(self, nodes: np.ndarray) -> "Children":
        """Keep the children of the marked nodes."""
        cells, kept = self.cells, nodes[self.cells.parents]
        cells = Cells(0, cells.field, cells.parents[kept], cells.codes[kept])
        return Children(cells, self.count[kept], self.shift[kept])

    def find(self, rows: Rows) -> np.ndarray:
        """Return each row's child, or their number where it has none."""
        return self.cells.find(rows.state["node"], rows.codes[self.cells.field])


def _start(rows: Rows) -> Rows:
    return bin_scores(SCORE_EDGES, rows).with_state(log_p=log_expit(rows.score))


def _statistics(rows: Rows) -> dict[str, np.ndarray | None]:
    p = np.exp(rows.state["log_p"].clip(max=0))
    terms = {"y": rows.y, "p": p, "p_squared": p * p, "p_y": p * rows.y}
    return {"weight": rows.weight} | {n: rows.weighted(t) for n, t in terms.items()}


def _root_sums(rows: Rows) -> list[Keyed]:
    return [Keyed(np.zeros(len(rows.y), dtype=np.intp), 1, _statistics(rows))]


def _split_sums(grids: Sequence[Grid], rows: Rows) -> Iterator[Keyed]:
    statistics = _statistics(rows)
    for grid, codes in zip(grids, rows.codes, strict=True):
        yield Keyed(grid.number(rows.state["node"], codes), grid.size + 1, statistics)


def _plant(shift: float, rows: Rows) -> Rows:
    node = np.zeros(len(rows.y), dtype=np.intp)
    return rows.with_state(node=node, log_p=rows.state["log_p"] + shift)


def _descend(chosen: Sequence[Children], rows: Rows) -> Rows:
    node = np.full(len(rows.y), sum(len(children.cells) for children in chosen))
    log_p, first = rows.state["log_p"], 0
    for children in chosen:
        child = children.find(rows)
        node = np.where(child < len(children.cells), first + child, node)
        log_p = log_p + gather(children.shift, child)
        first += len(children.cells)
    return rows.with_state(node=node, log_p=log_p)


def _residuals(
    options: Sequence[Children], rows: Rows
) -> tuple[np.ndarray, list[np.ndarray]]:
    shifts = [0, *(gather(option.shift, option.find(rows)) for option in options)]
    after = (np.exp((rows.state["log_p"] + shift).clip(max=0)) for shift in shifts)
    return rows.state["node"], [p - rows.y for p in after]


class PlainTreeGrower:
    """Fits trees whose nodes multiply the probability by clicks over expected."""

    def __init__(self, source: RowSource, sizes: Sequence[int], growth: Growth) -> None:
        source.advance(_start)
        self.source, self.growth = source, growth
        self.sizes = [*sizes, len(SCORE_EDGES) + 1]
        self.shift = 0.0
        self.tables: list[LookupTable] = []
        self.leaves: list[np.ndarray] = []
        self.gains = np.zeros(len(self.sizes))

    @property
    def n_steps(self) -> int:
        """How often :meth:`grow` yields at most."""
        return self.growth.n_trees

    def grow(self) -> Iterator[None]:
        """Add trees until no root can be split, yielding after each."""
        for _ in range(self.growth.n_trees):
            (sums,) = self.source.sum(_root_sums)
            clicks, expected = sums["y"].item(), sums["p"].item()
            shift = float(np.log(clicks / max(expected, 1e-300)))
            self.shift += shift
            self.source.advance(partial(_plant, shift))
            n_tables = len(self.tables)
            # Each open node is a cell of a table.
            nodes = np.array([[ROOT], [0]])
            for _ in range(self.growth.max_depth):
                if not (chosen := self._choose(nodes.shape[1])):
                    break
                self.source.advance(partial(_descend, chosen))
                nodes = np.hstack([self._add(children, nodes) for children in chosen])
            yield
            if len(self.tables) == n_tables:
                return

    def result(self) -> Forest:
        """Return the trees."""
        curves = Curves.line(shift=self.shift)
        fitted = CalibrationMap(curves, self.tables, SCORE_EDGES, "log")
        return Forest(fitted, self.leaves, self.gains)

    def _choose(self, n_nodes: int) -> list[Children]:
        """Split each node on the field that lowers its criterion most, if any does."""
        grids = [Grid(np.arange(n_nodes), np.arange(size)) for size in self.sizes]
        options, gains = [], []
        for field, sums in enumerate(self.source.sum(partial(_split_sums, grids))):
            sums = sums.select(sums.keys < grids[field].size)
            node, code = grids[field].pairs(sums.keys)
            kept = np.bincount(node)[node] > 1
            kept &= sums["weight"] >= self.growth.min_leaf_size * (1 - 1e-9)
            if kept.any():
                sums = sums.select(kept)
                count, clicks, expected = sums["weight"], sums["y"], sums["p"]
                k = (clicks / expected.clip(1e-300)).clip(FLOOR)
                gain = (1 - k**2) * sums["p_squared"] - 2 * (1 - k) * sums["p_y"]
                if self.growth.criterion == "log_loss":
                    gain = clicks * np.log(k) - (k - 1) * expected
                cells = Cells(0, field, node[kept], code[kept])
                options.append(Children(cells, count, np.log(k)))
                gains.append(np.bincount(node[kept], gain, n_nodes))
        if not options:
            return []
        if self.growth.views:
            residuals = partial(_residuals, options)
            before, *after = self.growth.views.errors(self.source, residuals, n_nodes)
            gains = [before - error for error in after]
        # In float32, rounding noise cannot reorder fields that say the same thing.
        best = np.array(gains, dtype=np.float32).argmax(axis=0)
        chosen = []
        for i, (option, gain) in enumerate(zip(options, gains, strict=True)):
            if (nodes := (best == i) & (gain > 1e-9)).any():
                self.gains[option.cells.field] += gain[nodes].sum()
                chosen.append(option.of(nodes))
        return chosen

    def _add(self, children: Children, nodes: np.ndarray) -> np.ndarray:
        """Store children under their parents' tables, and return where they went."""
        table, cell = nodes[:, children.cells.parents]
        placed = np.empty((2, len(cell)), dtype=np.int64)
        for parent in np.unique(table).tolist():
            own = np.flatnonzero(table == parent)
            codes, shift = children.cells.codes[own], children.shift[own]
            cells = Cells(parent, children.cells.field, cell[own], codes)
            placed[0, own], placed[1, own] = len(self.tables), np.arange(len(own))
            self.tables.append(LookupTable(cells, shift, np.zeros(len(own))))
            self.leaves.append(np.array([children.count[own], shift]))
        return placed
