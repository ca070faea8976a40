"""Choose what the second stage may read, and run the steps of its fit."""

from dataclasses import replace

import numpy as np

from skcalib._fit.backfit import Split, count_cells
from skcalib._fit.second_stage.boosting import boost
from skcalib._fit.second_stage.features import FEW_CELLS, assemble_stage, describe_cells
from skcalib._fit.second_stage.folds import Folds, Totals, assign_keys
from skcalib._fit.second_stage.held_out import Sample, round_off, sample_held_out
from skcalib._fit.second_stage.leakage import find_leaks
from skcalib._fit.second_stage.main_effects import offset_main_effects
from skcalib._fit.shrinkage import INDEPENDENT, Prior
from skcalib._fit.smooth import SmoothPrior
from skcalib._fit.trees import Forest, TreeGrower
from skcalib._math.families import Family
from skcalib._model.second_stage import SCORE_FEATURES, SecondStage, score_features
from skcalib._model.tables import ROOT, Cells, path_of

#: With fewer events, such as clicks, trees cannot prove a gain.
MIN_EVENTS = 500
#: The stage reads this many of the columns, and of the tables' pairs and triples, the
#: strongest first. More find a little more, in a larger and slower model.
MAX_COLUMNS, MAX_CROSSES = 24, 8
#: The gain must be this many standard errors: if the tables found nothing wrong with
#: the score, and if they did.
FIRST_EVIDENCE, LATER_EVIDENCE = 3.5, 1.0
#: A held-out row has no copy among the fitted ones. Where the typical observation has
#: more copies than this, served rows are not like that, and the tables know them.
MAX_COPIES = 10


def add_second_stage(
    grower: TreeGrower, forest: Forest, folds: Folds | None = None
) -> Forest:
    """Return a grower's result with a second stage, if held-out rows support one.

    The folds are random by default. The grower cannot go on afterwards, since the
    refits overwrite what it keeps in its source.
    """
    source, family = grower.fit.source, grower.fit.family
    # Trees cross fields, which takes a field beside the score, and a depth of two.
    if len(grower.columns) < 2 or grower.growth.max_depth < 2:
        return forest
    totals = Totals.of(source)
    if family.n_events(totals.n_observations, totals.label) < MIN_EVENTS:
        return forest
    folds = folds or Folds.by_hash(totals.n_observations)
    assign_keys(source, {c.groups: grower.sizes[c.groups] for c in grower.columns[:-1]})
    source.advance(folds.assign)

    groupings, ids, bins = _choose_groupings(grower, forest)
    priors, curves = _priors_of_tables(grower, forest), forest.map.curves
    sample = sample_held_out(source, curves, groupings, priors, family, folds, totals)
    if 2 * sample.count[sample.count > MAX_COPIES].sum() >= sample.count.sum():
        return forest
    sizes = {grouping: len(groupings[grouping]) for grouping in ids}
    leaking, with_quota = find_leaks(source, sizes, family)
    # A pair can be hidden from the trees, but the tables' output gives ids away.
    if any(groupings[grouping].parent == ROOT for grouping in leaking):
        return forest
    ids = [grouping for grouping in ids if grouping not in leaking | with_quota]

    features = describe_cells(source, groupings, ids, bins, family, folds, sample)
    scores = round_off(score_features(sample.base, sample.total))
    matrix = np.vstack([scores, *(feature.sampled for feature in features)])
    mean_labels = [
        feature.sampled
        for feature in features
        if feature.statistic == "mean label"
        and groupings[feature.grouping].parent == ROOT
        and len(groupings[feature.grouping]) >= FEW_CELLS
    ]
    sample = offset_main_effects(sample, mean_labels, family)
    needed = LATER_EVIDENCE if priors else FIRST_EVIDENCE
    n_threads = grower.growth.n_threads
    boosted = boost(matrix, sample, family, needed, n_threads, folds.forward)
    if boosted is None:
        return forest
    stage = assemble_stage(groupings, features, *boosted, folds.limit)
    gains = _share_gains(forest.gains, stage, sample, family)
    return replace(forest, map=replace(forest.map, second_stage=stage), gains=gains)


def _choose_groupings(
    grower: TreeGrower, forest: Forest
) -> tuple[list[Cells], list[int], list[int]]:
    """Return the tables' cells and some more, and which of them hold ids and bins."""
    *columns, score = grower.columns
    # Rounded gains, and then sizes, rank alike in any order of the rows and columns.
    columns.sort(key=lambda column: -grower.sizes[column.groups])
    columns.sort(key=lambda column: -np.float32(forest.gains[column.fields].sum()))
    id_fields = [c.groups for c in columns[:MAX_COLUMNS] if c.has_ids]
    # The order of ids means nothing, unless the tables have found that it does.
    read = forest.map.fields_read
    bin_fields = [
        c.fine
        for c in columns[:MAX_COLUMNS]
        if c.fine is not None and (not c.has_ids or read & {c.fine, c.coarse})
    ]

    groupings = [table.cells for table in forest.map.tables]
    root = {cells.field: i for i, cells in enumerate(groupings) if cells.parent == ROOT}
    for field in id_fields + bin_fields:
        if field not in root:
            split = Split.at_root(field, grower.sizes[field])
            cells = count_cells(grower.fit.source, split, grower.growth.min_leaf_size)
            if len(cells):
                root[field] = len(groupings)
                groupings.append(cells)

    strength = np.array(
        [count @ level**2 for count, level, *_ in forest.leaves], "float32"
    )
    crosses = [
        table
        for table in np.argsort(-strength, kind="stable").tolist()
        if groupings[table].parent != ROOT
        and score.groups not in dict(path_of(groupings, table))
    ]
    ids = [root[field] for field in id_fields if field in root] + crosses[:MAX_CROSSES]
    return groupings, ids, [root[field] for field in bin_fields if field in root]


def _priors_of_tables(grower: TreeGrower, forest: Forest) -> dict[int, Prior]:
    """Return the prior of each table that corrects anything."""
    priors: dict[int, Prior] = {}
    for i, table in enumerate(forest.map.tables):
        if table.shift.any() or table.slope.any():
            cells, (count, *_) = table.cells, forest.leaves[i]
            ordered = cells.field == grower.column_of[cells.field].fine
            smooth = SmoothPrior.of(cells.codes, count) if ordered else None
            priors[i] = smooth or INDEPENDENT
    return priors


def _share_gains(
    of_tables: np.ndarray, stage: SecondStage, sample: Sample, family: Family
) -> np.ndarray:
    """Return each field's part in the gain of both stages, the score last.

    A stage gains about half its squared corrections, weighted by the Hessian. The
    fields on a lookup's path share its gain, and the score has that of its features.
    """
    of_trees = np.zeros(len(of_tables))
    of_trees[-1] = stage.gains[: len(SCORE_FEATURES)].sum()
    gains = stage.gains[len(SCORE_FEATURES) :]
    for lookup, gain in zip(stage.lookups, gains, strict=True):
        fields = stage.fields_of(lookup.grouping)
        of_trees[fields] += gain / len(fields)
    hessian = sample.weight * family.hessian(family.mean(sample.total + sample.offset))
    first = hessian @ (sample.total - sample.base) ** 2
    second = hessian @ stage.apply(sample.base, sample.total, list(sample.codes)) ** 2
    return np.asarray(first * of_tables / (of_tables.sum() or 1) + second * of_trees)
