"""Find the cells in which other rows give a held-out row's label away.

Held-out rows share such a flaw, so they would confirm a gain that served rows never
see. Let ``r`` be a row's residual from the global curve. There are two flaws.

**A cross-fitted score** is low for an id in just the fold that holds its clicks. If the
score varies little else within the id, trees that know the id's click rate can read a
row's label from its score. With ``b`` the score less its mean over the cell::

    sum(r * b) / sum(hessian * b**2)

is the error of the score's slope within cells. It is near 0 for an honest score, and
below -1 for one that ranks the rows of a cell backwards.

**A quota** fixes what a cell holds, as for a session with one click, or one of which
every fourth non-click was kept. A row is then whatever its cell's other rows are not.
So the residuals within a cell have a negative correlation, which no effect of the cell
can cause.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from skcalib._engine.rows import Rows, RowSource
from skcalib._fit.backfit import cell_of
from skcalib._math.families import Family
from skcalib._math.sums import Keyed, Sums

#: A score leaks if it lacks this share of its slope within cells. An honest score that
#: does so is of little use beside the id.
LOST_SLOPE = 0.7
#: Cells have a quota if their correlation is below minus this. One click in 50 rows has
#: as much, and in larger cells one row hardly changes what the others show.
QUOTA_CORRELATION = 0.02
#: The evidence that either flaw needs. Less would hide honest ids from the trees.
STANDARD_ERRORS = 3.0


def find_leaks(
    source: RowSource, sizes: dict[int, int], family: Family
) -> tuple[set[int], set[int]]:
    """Return the groupings within which the score leaks, and those with a quota.

    ``sizes`` has the number of cells of each grouping.
    """
    summed = source.sum(partial(_cell_sums, sizes, family))
    cells = {
        grouping: sums.select(sums.keys < size)
        for (grouping, size), sums in zip(sizes.items(), summed, strict=True)
    }
    return (
        {grouping for grouping, sums in cells.items() if _score_leaks(sums)},
        {grouping for grouping, sums in cells.items() if _has_quota(sums)},
    )


def _cell_sums(sizes: dict[int, int], family: Family, rows: Rows) -> Iterator[Keyed]:
    count, base = rows.observations(), rows.state["base"]
    mean = family.mean(base + np.log(rows.sampling))
    hessian, residual = family.hessian(mean), family.in_events(rows.y - mean, mean)
    terms = {
        "hessian": hessian,
        "hessian_base": hessian * base,
        "hessian_base_squared": hessian * base**2,
        "residual": residual,
        "residual_base": residual * base,
        "squared_residual": residual**2,
    }
    terms = {"count": count} | {name: count * values for name, values in terms.items()}
    for grouping, size in sizes.items():
        yield Keyed(cell_of(rows, grouping), size + 1, terms)


def _score_leaks(sums: Sums) -> bool:
    mean_base = sums["hessian_base"] / sums["hessian"].clip(1e-300)
    gradient = sums["residual_base"] - mean_base * sums["residual"]
    hessian = sums["hessian_base_squared"] - mean_base * sums["hessian_base"]
    return _is_negative(gradient + LOST_SLOPE * hessian)


def _has_quota(sums: Sums) -> bool:
    count, squares = sums["count"], sums["squared_residual"]
    products_of_pairs = sums["residual"] ** 2 - squares
    allowed = QUOTA_CORRELATION * (count - 1) * squares
    # Dividing by the count keeps one huge cell from drowning the others.
    return _is_negative((products_of_pairs + allowed) / count)


def _is_negative(by_cell: np.ndarray) -> bool:
    """Tell whether a sum over independent cells is clearly below 0."""
    # The constant keeps rounding from counting where every cell has 0.
    return bool(by_cell.sum() < -STANDARD_ERRORS * np.sqrt(by_cell @ by_cell + 1e-6))
