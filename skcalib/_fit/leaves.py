"""Describe the leaves of fitted tables, for people to read. No prediction uses this."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from skcalib._engine.rows import Rows
from skcalib._fit.backfit import Backfit, cell_of
from skcalib._math.families import TINY, Family
from skcalib._math.sums import Keyed
from skcalib._model.curves import Curves


def describe_leaves(
    fit: Backfit, tables: Sequence[int], counts: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Return four rows for each table, with a column for each of its cells.

    They are the cell's weight, its level, the level's posterior standard deviation,
    and how far the global curve moved the cell's rows on average, on the link's scale.
    """
    if not tables:
        return []
    sizes = {table: len(fit.tables[table].cells) for table in tables}
    found = fit.source.sum(
        partial(_curve_changes, fit.family, fit.to_map().curves, sizes)
    )
    leaves = []
    for table, count, sums in zip(tables, counts, found, strict=True):
        sums, estimate = sums.dense(len(count)), fit.estimates.get(table)
        change = sums["change"] / (sums["weight"] + 1e-300)
        level, sd = (estimate.level, estimate.sd) if estimate else (0 * count,) * 2
        leaves.append(np.array([count, level, sd, change]))
    return leaves


def _curve_changes(
    family: Family, curves: Curves, sizes: dict[int, int], rows: Rows
) -> Iterator[Keyed]:
    # Weighting by the Hessian keeps a few scores of 0 or 1 from ruling the mean.
    weight = rows.weighted(family.hessian(family.mean(rows.score)) + TINY)
    change = curves.apply(rows.score) - rows.score
    terms = {"weight": weight, "change": weight * change}
    for table, size in sizes.items():
        yield Keyed(cell_of(rows, table), size + 1, terms)
