"""Describe a row's ids, and pairs of ids, by what other rows showed about them.

For a cell with ``n`` observations, the statistics are::

    count        n
    mean label   sum(y - mean y) / (n var(y) + 1)

The 1 shrinks a small cell towards 0, which is also what an unseen one gets. A sampled
row takes them from the folds that its tables were refitted on, and a served row from
the whole log. Leaving out only the row itself would not do: within one cell, the mean
of the others gives a row's label away. So would a cell's mean score, where the score
was cross-fitted, and that is why it is no feature.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skcalib._engine.rows import Rows, RowSource
from skcalib._fit.backfit import cell_of
from skcalib._fit.second_stage.folds import FOLD, Folds
from skcalib._fit.second_stage.held_out import STEP, Sample, round_off
from skcalib._math.families import Binomial, Family
from skcalib._math.sums import Keyed
from skcalib._model.binary_trees import LEAF, BinaryTrees
from skcalib._model.pruning import keep_stage_cells
from skcalib._model.second_stage import (
    SCORE_FEATURES,
    Lookup,
    SecondStage,
    Statistic,
)
from skcalib._model.tables import Cells, locate_nested

#: A grouping with no more cells than this is described by its mean label alone. That
#: orders its cells, and trees can then tell them all apart.
FEW_CELLS = 30
#: Held-out rows show what a new id is like if this share of them has one. A lower share
#: keeps more honest counts, and more of those that only tell who came back.
MIN_NEW_SHARE = 0.03


@dataclass(frozen=True)
class Feature:
    """A statistic of one grouping: for the sampled rows, and for each served cell."""

    grouping: int
    statistic: Statistic
    sampled: np.ndarray
    served: np.ndarray


def describe_cells(
    source: RowSource,
    groupings: Sequence[Cells],
    ids: Sequence[int],
    bins: Sequence[int],
    family: Family,
    folds: Folds,
    sample: Sample,
) -> list[Feature]:
    """Return the features of the groupings that hold ids, and of the ordered bins."""
    found = locate_nested(groupings, list(sample.codes))
    features = []
    for grouping in bins:
        # A row in no bin, such as a later date, is taken for one in the middle.
        codes = groupings[grouping].codes
        served = np.append(codes, codes[len(codes) // 2]).astype(np.float64)
        features.append(Feature(grouping, "bin", served[found[grouping]], served))

    sizes = {grouping: len(groupings[grouping]) + 1 for grouping in ids}
    summed = source.sum(partial(_sums_by_cell_and_fold, sizes, folds.n_folds))
    for (grouping, size), sums in zip(sizes.items(), summed, strict=True):
        by_fold = sums.dense(size * folds.n_folds).values
        by_fold = by_fold.reshape(-1, size, folds.n_folds)
        mean = sums["y"].sum() / sums["count"].sum()
        by_fold[:, -1] = 0  # The rows that are in no cell have nothing in common.
        sampled = np.zeros((len(by_fold), len(sample.y)))
        scale = np.ones(len(sample.y))
        for fold, training in folds.training.items():
            rows = sample.fold == fold
            sampled[:, rows] = by_fold[:, found[grouping][rows]] @ training
            scale[rows] = 1 / training.mean()
        held_out = _statistics(family, sampled, mean, scale)
        whole = _statistics(family, by_fold.sum(axis=2), mean)
        counts = size > FEW_CELLS and _count_lasts(held_out["count"], sample, family)
        for statistic, served in whole.items():
            if statistic != "count" or counts:
                features.append(
                    Feature(grouping, statistic, held_out[statistic], served)
                )
    return features


def _count_lasts(count: np.ndarray, sample: Sample, family: Family) -> bool:
    """Tell whether a count is likely to mean the same for rows after the log.

    A click may bring a user back, so that the count follows from the label. That shows
    as more events where the count is high. If rows also come in bursts, hardly any
    held-out id is new, and the trees would mark down all of next week's new ids.
    """
    if np.average(count == 0, weights=sample.count) >= MIN_NEW_SHARE:
        return True
    mean = family.mean(sample.base + sample.offset)
    centred = count - np.average(count, weights=sample.weight)
    trend = (sample.weight * centred) @ family.in_events(sample.y - mean, mean)
    # The event is the rarer label, whichever of the two is called a click.
    flipped = isinstance(family, Binomial) and np.median(sample.base) > 0
    return bool(trend > 0 if flipped else trend < 0)


def _sums_by_cell_and_fold(
    sizes: dict[int, int], n_folds: int, rows: Rows
) -> Iterator[Keyed]:
    count = rows.observations()
    statistics = {"count": count, "y": count * rows.y}
    for grouping, size in sizes.items():
        keys = cell_of(rows, grouping).astype(np.intp) * n_folds + rows.state[FOLD]
        yield Keyed(keys, size * n_folds, statistics)


def _statistics(
    family: Family, sums: np.ndarray, mean: np.ndarray, scale: np.ndarray | float = 1.0
) -> dict[Statistic, np.ndarray]:
    """Return the statistics. ``scale`` takes a count up to that of the whole log."""
    count, labels = sums
    excess = family.in_events(labels - count * mean, mean)
    return {
        "count": round_off(np.log1p(count * scale)),
        "mean label": round_off(excess / (count * family.hessian(mean) + 1)),
    }


def assemble_stage(
    groupings: Sequence[Cells],
    features: Sequence[Feature],
    trees: BinaryTrees,
    gains: np.ndarray,
    limit: float,
) -> SecondStage:
    """Return the stage that serves some trees, with no more in it than they read."""
    n_scores = len(SCORE_FEATURES)
    number, kept = trees.feature.copy(), list(range(n_scores))
    # Halfway between two steps, no rounded value lies on a threshold.
    threshold = (np.floor(trees.threshold / STEP) + 0.5) * STEP * (number != LEAF)
    lookups = []
    for old, feature in enumerate(features, n_scores):
        if (nodes := trees.feature == old).any():
            edges, rank = np.unique(threshold[nodes], return_inverse=True)
            values = np.searchsorted(edges, feature.served)
            lookups.append(Lookup(feature.grouping, feature.statistic, values))
            number[nodes], threshold[nodes] = len(kept), rank + 0.5
            kept.append(old)
    trees = replace(trees, feature=number, threshold=threshold)
    stage = SecondStage(groupings, lookups, trees, gains[kept] / gains.sum(), limit)
    return without_idle_cells(stage)


def without_idle_cells(stage: SecondStage) -> SecondStage:
    """Drop the cells whose rows would get the same features if they were in none."""
    needed = [np.zeros(len(cells), dtype=bool) for cells in stage.groupings]
    for lookup in stage.lookups:
        needed[lookup.grouping] |= lookup.values[:-1] != lookup.values[-1]
    return keep_stage_cells(stage, needed)
