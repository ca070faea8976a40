"""Find out whether a cross-fitted score gives the labels away.

A model that was fitted without a row's fold scores an id low in just the fold that
holds its clicks. If the score varies little else within the id, trees that know the
id's click rate can read a row's label from its score. Held-out rows share the flaw, so
they would confirm a gain that served rows never see.

Within each cell, such a score covaries with the label less than it should. With ``r``
the residual and ``b`` the score less its mean over the cell, the statistic::

    sum(r * b) / sum(hessian * b**2)

is the error of the score's slope within cells. It is near 0 for an honest score, and
below -1 for one that ranks the rows of a cell backwards.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from skcalib._engine.rows import Rows, RowSource
from skcalib._fit.backfit import cell_of
from skcalib._fit.second_stage.folds import observations
from skcalib._math.families import Family
from skcalib._math.sums import Keyed, Sums
from skcalib._model.tables import Cells

#: A score leaks if, within cells, it lacks this share of its slope by this many
#: standard errors. An honest score that does so is of little use beside the id.
LOST_SLOPE, STANDARD_ERRORS = 0.7, 3.0


def leaking_groupings(
    source: RowSource, groupings: Sequence[Cells], ids: Sequence[int], family: Family
) -> list[int]:
    """Return those of ``ids`` within whose cells the score leaks."""
    sizes = {grouping: len(groupings[grouping]) for grouping in ids}
    summed = source.sum(partial(_cell_sums, sizes, family))
    return [
        grouping
        for grouping, sums in zip(ids, summed, strict=True)
        if _leaks(sums.select(sums.keys < sizes[grouping]))
    ]


def _cell_sums(sizes: dict[int, int], family: Family, rows: Rows) -> Iterator[Keyed]:
    count, base = observations(rows), rows.state["base"]
    mean = family.mean(base + np.log(rows.sampling))
    hessian = count * family.hessian(mean)
    residual = count * family.in_events(rows.y - mean, mean)
    statistics = {
        "count": count,
        "h": hessian,
        "h b": hessian * base,
        "h b b": hessian * base**2,
        "r": residual,
        "r b": residual * base,
    }
    for grouping, size in sizes.items():
        yield Keyed(cell_of(rows, grouping), size + 1, statistics)


def _leaks(sums: Sums) -> bool:
    mean_base = sums["h b"] / sums["h"].clip(1e-300)
    gradient = sums["r b"] - mean_base * sums["r"]
    hessian = sums["h b b"] - mean_base * sums["h b"]
    shortfall = -(gradient + LOST_SLOPE * hessian)
    # The constant keeps rounding from counting where no cell's score varies.
    error = np.sqrt(shortfall @ shortfall + 1e-6)
    return bool(shortfall.sum() > STANDARD_ERRORS * error)
