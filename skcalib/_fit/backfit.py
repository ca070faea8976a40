"""Fit tables of corrections on top of the global curve, each given the others.

The model is additive on the link's scale::

    z = shift + slope * base + sum over tables of (shift[cell] + slope[cell] * base)

where ``base`` is the global curve's output. Backfitting refits one table at a time to
the residuals of the rest, until none moves. See Hastie and Tibshirani, "Generalized
Additive Models" (1990), chapter 4. ``shrinkage.py`` does each refit.

Between passes, ``Rows.state`` holds these arrays for each block:

- ``"base"``, and ``"current"``, which is ``z`` so far.
- ``"variance"``, the summed posterior variance of the levels of the row's cells.
- ``"cell 0"``, ``"cell 1"`` and so on, the row's cell in each table.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from skcalib._engine.rows import Rows, RowSource
from skcalib._fit.shrinkage import (
    INDEPENDENT,
    CellEstimates,
    CellSums,
    Prior,
    RowStatistics,
    estimate_cells,
)
from skcalib._math.families import Family
from skcalib._math.sums import Keyed, Sums
from skcalib._model.curves import Curves
from skcalib._model.maps import CalibrationMap
from skcalib._model.tables import ROOT, Cells, Grid, LookupTable, gather

#: The global curve keeps at least this share of its slope.
MIN_SLOPE = 0.05
#: Sweeps stop once no table's update gains more log-likelihood than the first number
#: plus the second for each event. Smaller ones take more passes, for little gain.
SETTLED, SETTLED_PER_EVENT = 3.0, 1e-4
MAX_SWEEPS = 4
#: Only cells with this much information count as moving. Thinner ones get no better
#: with more sweeps, since each adds the error of the leave-one-out approximation.
WELL_KNOWN = 5.0
#: Added to the Hessians of the global line's level and slope. They damp its steps where
#: events are few, and do not change where the steps lead.
LEVEL_DAMPING, SLOPE_DAMPING = 1.0, 4.0


class Split(NamedTuple):
    """A table that could be added: its parent, its field and the pairs it may hold."""

    parent: int
    field: int
    grid: Grid

    @classmethod
    def at_root(cls, field: int, size: int) -> Self:
        """Return the split of all rows by a field with ``size`` codes."""
        return cls(ROOT, field, Grid(np.arange(1), np.arange(size)))


def cell_of(rows: Rows, table: int) -> np.ndarray:
    """Return each row's cell in a table in which the rows have been located."""
    return rows.state[f"cell {table}"]


def number_rows(split: Split, rows: Rows) -> np.ndarray:
    """Return the number of each row's pair in a split's grid."""
    parent, field, grid = split
    return grid.number(
        None if parent == ROOT else cell_of(rows, parent), rows.codes[field]
    )


def _count(split: Split, rows: Rows) -> list[Keyed]:
    size = split.grid.size + 1
    return [Keyed(number_rows(split, rows), size, {"weight": rows.weight})]


def count_cells(source: RowSource, split: Split, min_size: float) -> Cells:
    """Return a split's cells of at least ``min_size`` rows."""
    (sums,) = source.sum(partial(_count, split))
    return select_cells(split, sums, min_size)[0]


def select_cells(split: Split, sums: Sums, min_size: float) -> tuple[Cells, Sums]:
    """Make cells of the pairs that are large enough, and return their sums too."""
    parent, field, grid = split
    large = sums["weight"] >= min_size * (1 - 1e-9)
    sums = sums.select((sums.keys < grid.size) & large)
    return Cells(parent, field, *grid.pairs(sums.keys)), sums


def find_cells(cells: Cells, rows: Rows) -> np.ndarray:
    """Return each row's cell in a new table."""
    parent = None if cells.parent == ROOT else cell_of(rows, cells.parent)
    return cells.find(parent, rows.codes[cells.field])


def locate(table: int, cells: Cells, rows: Rows) -> Rows:
    """Record each row's cell in a new table."""
    # The narrowest type keeps the state small where there are many tables.
    found = find_cells(cells, rows).astype(np.min_scalar_type(len(cells)))
    return rows.with_state(**{f"cell {table}": found})


def _forget(table: int, rows: Rows) -> Rows:
    state = {name: v for name, v in rows.state.items() if name != f"cell {table}"}
    return replace(rows, state=state)


def _start(curves: Curves, rows: Rows) -> Rows:
    base = curves.apply(rows.score)
    return rows.with_state(base=base, current=base, variance=np.zeros(len(base)))


def _table_sums(
    family: Family, table: int, variance: np.ndarray, rows: Rows
) -> list[Keyed]:
    cell = cell_of(rows, table).astype(np.intp)
    others = rows.state["variance"] - gather(variance, cell)
    return [RowStatistics(rows, family, others).by(cell, len(variance) + 1)]


def _move(table: int, change: np.ndarray, rows: Rows) -> Rows:
    cell = cell_of(rows, table).astype(np.intp)
    shift, slope, variance = (gather(values, cell) for values in change)
    current = rows.state["current"] + shift + slope * rows.state["base"]
    return rows.with_state(current=current, variance=rows.state["variance"] + variance)


def _total_sums(family: Family, rows: Rows) -> list[Keyed]:
    terms = RowStatistics(rows, family, rows.state["variance"]).terms
    totals = {
        name: np.array([len(rows.y) if term is None else term.sum()], float)
        for name, term in terms.items()
    }
    return [Keyed(np.zeros(1, dtype=np.intp), 1, totals)]


def _move_all(shift: float, slope: float, rows: Rows) -> Rows:
    return rows.with_state(
        current=rows.state["current"] + shift + slope * rows.state["base"]
    )


class Backfit:
    """A growing sum of tables, with each row's prediction kept in the source."""

    def __init__(self, source: RowSource, curves: Curves, family: Family) -> None:
        self.source, self.curves, self.family = source, curves, family
        self.shift, self.slope = 0.0, 1.0
        self.tables: list[LookupTable] = []
        self.variances: list[np.ndarray] = []
        self.priors: list[Prior] = []
        self.estimates: dict[int, CellEstimates] = {}
        source.advance(partial(_start, curves))

    def restart(self, source: RowSource) -> Self:
        """Return a fit of the same cells from zero, to another view of the rows."""
        fresh = copy(self)
        Backfit.__init__(fresh, source, self.curves, self.family)
        fresh.tables = [LookupTable.neutral(table.cells) for table in self.tables]
        fresh.variances = [np.zeros(len(table.cells)) for table in self.tables]
        fresh.priors = self.priors
        return fresh

    def add(self, cells: Cells, prior: Prior = INDEPENDENT) -> int:
        """Append a table that corrects nothing yet, and return its number."""
        self.source.advance(partial(locate, len(self.tables), cells))
        self.tables.append(LookupTable.neutral(cells))
        self.variances.append(np.zeros(len(cells)))
        self.priors.append(prior)
        return len(self.tables) - 1

    def drop_last(self) -> None:
        """Take back the last table, which must not have been updated."""
        del self.tables[-1], self.variances[-1], self.priors[-1]
        self.source.advance(partial(_forget, len(self.tables)))

    def lowest_slope(self, table: int) -> np.ndarray | float:
        """Return the bound on the slopes of a table's cells: none, here."""
        return -np.inf

    def estimate(self, table: int) -> tuple[CellEstimates, CellSums]:
        """Estimate a table given the others. Also returns its cells' sums."""
        old, family, prior = self.tables[table], self.family, self.priors[table]
        statistics = partial(_table_sums, family, table, self.variances[table])
        sums = CellSums.of(self.source.sum(statistics)[0].dense(len(old.cells)))
        lowest = self.lowest_slope(table)
        return estimate_cells(sums, family, prior, old.shift, old.slope, lowest), sums

    def update(
        self, table: int, estimate: CellEstimates, rate: float = 1.0
    ) -> np.ndarray:
        """Move a table part of the way to an estimate, and return the change."""
        old, variance = self.tables[table], self.variances[table]
        target = np.array([estimate.shift, estimate.slope, estimate.variance])
        change = rate * (target - [old.shift, old.slope, variance])
        self.source.advance(partial(_move, table, change))
        shift, slope = old.shift + change[0], old.slope + change[1]
        self.tables[table] = LookupTable(old.cells, shift, slope)
        self.variances[table] = variance + change[2]
        self.estimates[table] = estimate
        return change

    def sweep(self, tables: Sequence[int], rate: float = 1.0) -> list[int]:
        """Refit the tables in turn, and return those that moved."""
        unsettled = []
        for table in tables:
            estimate, sums = self.estimate(table)
            shift, slope, _ = self.update(table, estimate, rate)
            # The quadratic approximation of the log-likelihood that the change gained.
            gain = (
                sums.hessian * shift**2 / 2
                + sums.hessian_base * shift * slope
                + sums.hessian_base_squared * slope**2 / 2
            )
            settled = SETTLED + SETTLED_PER_EVENT * sums.hessian.sum()
            if gain[sums.hessian >= WELL_KNOWN].sum() > settled:
                unsettled.append(table)
        return unsettled

    def settle(self, tables: Sequence[int]) -> None:
        """Sweep, and refit the global line, until the tables have stopped moving."""
        for _ in range(MAX_SWEEPS):
            if tables:
                tables = self.sweep(tables)
                self.refit_line()

    def refit_line(self) -> None:
        """Take a Newton step on the global curve's level and slope."""
        sums = CellSums.of(self.source.sum(partial(_total_sums, self.family))[0])
        mean_base = sums.hessian_base / (sums.hessian + 1e-12)
        level = (sums.residual / (sums.hessian + LEVEL_DAMPING)).clip(-1, 1)
        gradient = sums.residual_base - mean_base * sums.residual
        hessian = sums.hessian_base_squared - sums.hessian_base * mean_base
        slope = (gradient / (hessian + SLOPE_DAMPING)).clip(-0.5, 0.5).item()
        slope = max(slope, MIN_SLOPE - self.slope)
        shift = (level - slope * mean_base).item()
        self.move_line(shift, slope)

    def move_line(self, shift: float, slope: float) -> None:
        """Add to the global curve's level and slope."""
        self.source.advance(partial(_move_all, shift, slope))
        self.shift, self.slope = self.shift + shift, self.slope + slope

    def to_map(self) -> CalibrationMap:
        """Return the fit, with the global line folded into the curve."""
        curves = replace(self.curves, y=self.shift + self.slope * self.curves.y)
        tables = [
            LookupTable(
                t.cells,
                t.shift - t.slope * self.shift / self.slope,
                t.slope / self.slope,
            )
            for t in self.tables
        ]
        return CalibrationMap(curves, tables)
