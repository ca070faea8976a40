"""Add smooth effects of ordered columns to a hierarchy of groups.

A trend shifts the level only, so each value of the column keeps an increasing curve.
Its prior is that of ``smooth.py``. A column's trend and its groups may explain the same
error, so whichever has more evidence is fitted first.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from skcalib._engine.rows import Rows
from skcalib._fit.backfit import Backfit, Split, select_cells
from skcalib._fit.columns import ColumnFields
from skcalib._fit.shrinkage import CellSums, RowStatistics, estimate_cells
from skcalib._fit.smooth import SmoothPrior
from skcalib._math.families import BINOMIAL
from skcalib._math.sums import Keyed

#: The log Bayes factor that a trend needs, beyond its column's order penalty.
TREND_EVIDENCE = 1.0


def _bin_sums(field: int, size: int, rows: Rows) -> list[Keyed]:
    statistics = RowStatistics(rows, BINOMIAL, rows.state["variance"], slopes=False)
    return [statistics.by(rows.codes[field], size)]


class Trends:
    """The tables of ordered bins in a backfit, and the columns that may yet get one."""

    def __init__(self, fit: Backfit, sizes: Sequence[int], min_size: float) -> None:
        self.fit, self.sizes, self.min_size = fit, sizes, min_size
        self.tables: list[int] = []
        self.postponed: list[ColumnFields] = []

    def try_column(self, column: ColumnFields, rival: float = -np.inf) -> bool:
        """Fit a trend if its evidence is enough, and exceeds that of the groups."""
        if column.fine is None:
            return False
        split = Split.at_root(column.fine, self.sizes[column.fine])
        (sums,) = self.fit.source.sum(partial(_bin_sums, column.fine, split.grid.size))
        cells, sums = select_cells(split, sums, self.min_size)
        smooth = SmoothPrior.of(cells.codes, sums["weight"], slopes=False)
        if smooth is None:
            return False
        estimate = estimate_cells(CellSums.of(sums), BINOMIAL, smooth)
        support = estimate.evidence - column.order_penalty
        if support > max(TREND_EVIDENCE, rival):
            self.tables.append(self.fit.add(cells, smooth))
            self.fit.update(self.tables[-1], estimate)
            return True
        if support > TREND_EVIDENCE:
            self.postponed.append(column)
        return False

    def try_postponed(self) -> None:
        """Fit the postponed trends that still have evidence, now that groups are in."""
        waiting, self.postponed = self.postponed, []
        for column in waiting:
            self.try_column(column)
