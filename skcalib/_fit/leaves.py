"""Describe the leaves of fitted tables, for people to read. No prediction uses this."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from skcalib._engine.rows import Rows
from skcalib._fit.backfit import Backfit, cell_of
from skcalib._math.families import Binomial, Family
from skcalib._math.link import to_log, to_logit
from skcalib._math.sums import Keyed
from skcalib._model.curves import Curves


def describe_leaves(
    fit: Backfit, tables: Sequence[int], counts: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Return four rows for each table, with a column for each of its cells.

    They are the cell's weight, its level, the level's posterior standard deviation,
    and how far the global curve moved the cell's mean prediction, on the link's scale.
    """
    if not tables:
        return []
    sizes = {table: len(fit.tables[table].cells) for table in tables}
    found = fit.source.sum(partial(_means, fit.family, fit.to_map().curves, sizes))
    of_clicks = isinstance(fit.family, Binomial)
    link, highest = (to_logit, 1.0) if of_clicks else (to_log, np.inf)
    leaves = []
    for table, count, sums in zip(tables, counts, found, strict=True):
        sums, estimate = sums.dense(len(count)), fit.estimates.get(table)
        raw, curve = ((sums[k] / count).clip(max=highest) for k in ("raw", "curve"))
        level, sd = (estimate.level, estimate.sd) if estimate else (0 * count,) * 2
        leaves.append(np.array([count, level, sd, link(curve) - link(raw)]))
    return leaves


def _means(
    family: Family, curves: Curves, sizes: dict[int, int], rows: Rows
) -> Iterator[Keyed]:
    links = {"curve": curves.apply(rows.score), "raw": rows.score}
    terms = {name: rows.weighted(family.mean(z)) for name, z in links.items()}
    for table, size in sizes.items():
        yield Keyed(cell_of(rows, table), size + 1, terms)
