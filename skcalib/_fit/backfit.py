"""Fit tables of corrections on top of the global curve, each given the others."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from skcalib._engine.rows import Rows, RowSource
from skcalib._fit.shrinkage import (
    CellEstimates,
    RowStatistics,
    deflate,
    estimate_cells,
)
from skcalib._fit.smooth import SmoothPrior
from skcalib._math.sums import Keyed
from skcalib._model.curves import Curves
from skcalib._model.maps import CalibrationMap
from skcalib._model.tables import ROOT, Cells, Grid, LookupTable, gather

#: The global curve keeps at least this share of its slope.
MIN_SLOPE = 0.05
#: Sweeps stop once no table's update is worth more log-likelihood than this: in all,
#: plus for each unit of the Hessian, which is about each click.
SETTLED, SETTLED_PER_CLICK = 3.0, 1e-3
MAX_SWEEPS = 4
#: Only cells with this much information count as moving. Thinner ones get no better
#: with more sweeps, since each adds the error of the leave-one-out approximation.
WELL_KNOWN = 5.0

#: A table that could be added: its parent table, its field and the pairs it may hold.
Split = tuple[int, int, Grid]


def cell_of(rows: Rows, table: int) -> np.ndarray:
    """Return each row's cell in a table that the log has been given."""
    return rows.state[f"cell {table}"]


def number_rows(split: Split, rows: Rows) -> np.ndarray:
    """Return the number of each row's pair in a split's grid."""
    parent, field, grid = split
    return grid.number(
        None if parent == ROOT else cell_of(rows, parent), rows.codes[field]
    )


def _count(splits: Sequence[Split], rows: Rows) -> list[Keyed]:
    return [Keyed(number_rows(s, rows), s[2].size + 1, [rows.weight]) for s in splits]


def count_cells(
    source: RowSource, splits: Sequence[Split], min_size: float
) -> list[tuple[Cells, np.ndarray]]:
    """Return each split's cells of at least ``min_size`` rows, with their sizes."""
    found = []
    for split, sums in zip(splits, source.sum(partial(_count, splits)), strict=True):
        cells, kept = select_cells(split, sums.keys, sums.values[0], min_size)
        found.append((cells, sums.values[0, kept]))
    return found


def select_cells(
    split: Split, numbers: np.ndarray, count: np.ndarray, min_size: float
) -> tuple[Cells, np.ndarray]:
    """Make cells of the numbered pairs that are large enough. Also returns a mask."""
    parent, field, grid = split
    kept = (numbers < grid.size) & (count >= min_size * (1 - 1e-9))
    return Cells(parent, field, *grid.pairs(numbers[kept])), kept


def locate(table: int, cells: Cells, rows: Rows) -> Rows:
    """Record each row's cell in a new table."""
    parent = None if cells.parent == ROOT else cell_of(rows, cells.parent)
    found = cells.find(parent, rows.codes[cells.field])
    # The narrowest type keeps the state of a log with many fields small.
    found = found.astype(np.min_scalar_type(len(cells)))
    return rows.with_state(**{f"cell {table}": found})


def _forget(table: int, rows: Rows) -> Rows:
    state = {name: v for name, v in rows.state.items() if name != f"cell {table}"}
    return replace(rows, state=state)


def _start(curves: Curves, rows: Rows) -> Rows:
    base = curves.apply(rows.score)
    return rows.with_state(base=base, logit=base, variance=np.zeros(len(base)))


def _table_sums(table: int, variance: np.ndarray, rows: Rows) -> list[Keyed]:
    cell = cell_of(rows, table).astype(np.intp)
    others = rows.state["variance"] - gather(variance, cell)
    return [RowStatistics(rows, others).by(cell, len(variance) + 1)]


def _move(table: int, change: np.ndarray, rows: Rows) -> Rows:
    cell = cell_of(rows, table).astype(np.intp)
    shift, slope, variance = (gather(values, cell) for values in change)
    logit = rows.state["logit"] + shift + slope * rows.state["base"]
    return rows.with_state(logit=logit, variance=rows.state["variance"] + variance)


def _total_sums(rows: Rows) -> list[Keyed]:
    statistics = RowStatistics(rows, rows.state["variance"]).statistics
    totals = [
        np.array([len(rows.y) if s is None else s.sum()], float) for s in statistics
    ]
    return [Keyed(np.zeros(1, dtype=np.intp), 1, totals)]


def _move_all(shift: float, slope: float, rows: Rows) -> Rows:
    return rows.with_state(
        logit=rows.state["logit"] + shift + slope * rows.state["base"]
    )


class Backfit:
    """A growing sum of tables, with each row's current logit kept in the log."""

    def __init__(self, source: RowSource, curves: Curves) -> None:
        self.source, self.curves = source, curves
        self.shift, self.slope = 0.0, 1.0
        self.tables: list[LookupTable] = []
        self.variances: list[np.ndarray] = []
        self.smooth: list[SmoothPrior | None] = []
        self.estimates: dict[int, CellEstimates] = {}
        self.events: dict[int, np.ndarray] = {}
        source.advance(partial(_start, curves))

    def add(self, cells: Cells, smooth: SmoothPrior | None = None) -> int:
        """Append a table that corrects nothing yet, and return its number."""
        self.source.advance(partial(locate, len(self.tables), cells))
        self.tables.append(LookupTable.neutral(cells))
        self.variances.append(np.zeros(len(cells)))
        self.smooth.append(smooth)
        return len(self.tables) - 1

    def drop_last(self) -> None:
        """Take back the last table, which must not have been updated."""
        del self.tables[-1], self.variances[-1], self.smooth[-1]
        self.source.advance(partial(_forget, len(self.tables)))

    def lowest_slope(self, table: int) -> np.ndarray | float:
        """Return the bound on the slopes of a table's cells: none, here."""
        return -np.inf

    def estimate(self, table: int) -> tuple[CellEstimates, np.ndarray]:
        """Estimate a table given the others. Also returns its cells' sums."""
        old = self.tables[table]
        (sums,) = self.source.sum(partial(_table_sums, table, self.variances[table]))
        values = sums.dense(len(old.cells))
        estimate = estimate_cells(
            values, old.shift, old.slope, self.lowest_slope(table), self.smooth[table]
        )
        return estimate, deflate(values)[0]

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
            count, clicks, _, hessian, moment, square, _ = sums
            self.events[table] = np.minimum(clicks, count - clicks)
            moved = hessian * shift**2 + 2 * moment * shift * slope + square * slope**2
            if (
                moved[hessian >= WELL_KNOWN].sum() / 2
                > SETTLED + SETTLED_PER_CLICK * hessian.sum()
            ):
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
        (sums,) = self.source.sum(_total_sums)
        _, observed, expected, hessian, moment, square, gradient = deflate(sums.values)[
            0
        ][:, 0]
        centre = moment / (hessian + 1e-12)
        level = np.clip((observed - expected) / (hessian + 1), -1, 1)
        slope = (gradient - centre * (observed - expected)) / (
            square - moment * centre + 4
        )
        slope = max(float(np.clip(slope, -0.5, 0.5)), MIN_SLOPE - self.slope)
        shift = float(level - slope * centre)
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
