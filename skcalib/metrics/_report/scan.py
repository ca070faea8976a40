"""Test every value of every field, and of every pair of fields, at one joint level.

This is a weighted Bonferroni test. Each segment gets a share of the level by its
size, and the shares sum to 1, so overlap between segments can only
make it cautious.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from skcalib.metrics._segments import Evidence, Totals, log_p_values

#: How the level is split among the kinds of segment that are present.
BUDGET = {"whole": 0.075, "score": 0.075, "field": 0.65, "pair": 0.2}
#: A segment's share grows with its expected clicks, and levels off beyond this many.
AMPLE_CLICKS = 20


class Finding(NamedTuple):
    """One segment: the positions of its fields, their codes, and its test."""

    log_p_value: float
    fields: tuple[int, ...]
    codes: tuple[int, ...]
    share: float
    totals: tuple[float, ...]


def scan_segments(
    evidence: Evidence,
    codes: Sequence[np.ndarray],
    *,
    ids_of: Mapping[int, int],
    pairs: bool,
    n_kept: int,
    alpha: float,
) -> tuple[list[Finding], int, int]:
    """Return the worst segments, and how many were tested and how many failed.

    ``codes`` has the score's bands first, then each field. The p-values are adjusted
    but not capped at 1. A pair counts only if it beats both of the values in it.

    ``ids_of`` maps a field of bins to an earlier one that holds the same column's ids.
    A bin counts only if it beats every id in it, so one wrong id is reported once.
    """
    sizes = [int(column.max()) + 1 for column in codes]
    of_values = [np.zeros(size) for size in sizes]
    findings: list[Finding] = []
    n_tested = n_failed = 0
    for fields, budget in _groupings(codes, ids_of, pairs):
        keys = np.zeros(len(codes[0]), dtype=np.int64)
        for i in fields:
            keys = keys * sizes[i] + codes[i]
        cells, totals = evidence.by(keys)
        share = budget * _shares(totals)
        log_p = log_p_values(totals) - np.log(share)
        values = np.unravel_index(cells, [sizes[i] for i in fields]) if fields else ()
        if len(fields) == 1:
            (field,) = fields
            best = of_values[field]
            if field in ids_of:
                ids = ids_of[field]
                best[:] = np.inf
                np.minimum.at(best, codes[field], of_values[ids].take(codes[ids]))
                log_p[log_p >= best[cells]] = np.inf
                best[cells] = np.minimum(best[cells], log_p)
            else:
                best[cells] = log_p
        if len(fields) == 2:
            for i, value in zip(fields, values, strict=True):
                log_p[log_p >= of_values[i][value]] = np.inf
        n_tested += len(cells)
        n_failed += int((log_p <= np.log(alpha)).sum())
        worst = np.argpartition(log_p, min(n_kept, len(cells)) - 1)[:n_kept]
        findings += [
            Finding(
                log_p[at],
                fields,
                tuple(np.take(value, at) for value in values),
                share[at],
                tuple(total[at] for total in totals),
            )
            for at in worst[log_p[worst] < np.inf]
        ]
    return sorted(findings)[:n_kept], n_tested, n_failed


def _groupings(
    codes: Sequence[np.ndarray], ids_of: Mapping[int, int], pairs: bool
) -> Iterator[tuple[tuple[int, ...], float]]:
    """Yield each way to cut the rows, single fields before pairs, with its budget."""
    varied = [i for i, column in enumerate(codes) if np.ptp(column)]
    kinds: dict[str, Sequence[tuple[int, ...]]] = {
        "whole": [()],
        "score": [(i,) for i in varied if i == 0],
        "field": [(i,) for i in varied if i > 0],
        "pair": [
            (i, j) for i, j in combinations(varied, 2) if pairs and ids_of.get(j) != i
        ],
    }
    total = sum(BUDGET[kind] for kind, groupings in kinds.items() if groupings)
    for kind, groupings in kinds.items():
        for fields in groupings:
            yield fields, BUDGET[kind] / total / len(groupings)


def _shares(totals: Totals) -> np.ndarray:
    """Spend little on the long tail, where only a gross error could be seen anyway."""
    rarer = np.minimum(totals.null_rate, 1 - totals.null_rate)
    size = (totals.hits + totals.misses) * rarer + 1e-3
    share = size / (size + AMPLE_CLICKS)
    return share / share.sum()
