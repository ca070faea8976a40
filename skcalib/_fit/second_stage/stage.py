"""Choose what the second stage may read, and run the steps of its fit."""

from collections.abc import Sequence

import numpy as np

from skcalib._engine.rows import RowSource
from skcalib._fit.backfit import count_cells
from skcalib._fit.columns import ColumnFields
from skcalib._fit.second_stage.boosting import boost
from skcalib._fit.second_stage.features import assemble_stage, describe_cells
from skcalib._fit.second_stage.folds import Folds, Totals
from skcalib._fit.second_stage.held_out import round_off, sample_held_out
from skcalib._fit.smooth import SmoothPrior
from skcalib._fit.trees import Forest, Growth
from skcalib._model.second_stage import SecondStage, score_features
from skcalib._model.tables import ROOT, Cells, Grid, path_of

#: With fewer observations of the rarer label, trees cannot prove a gain.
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


def fit_second_stage(
    source: RowSource,
    forest: Forest,
    sizes: Sequence[int],
    columns: Sequence[ColumnFields],
    growth: Growth,
    folds: Folds | None = None,
) -> SecondStage | None:
    """Return a stage for the tables of ``forest``, or None if none is supported.

    ``source`` holds the rows that the tables were grown on, with the score's bin as a
    last field. ``sizes`` and ``columns`` describe the other fields. The folds are
    random by default.
    """
    totals = Totals.of(source)
    if not columns or min(totals.clicks, totals.non_clicks) < MIN_EVENTS:
        return None
    folds = folds or Folds.by_hash(totals.n_observations)
    source.advance(folds.assign)

    groupings, ids, bins = _choose_groupings(source, forest, sizes, columns, growth)
    priors = _priors_of_tables(forest, columns)
    curves = forest.map.curves
    sample = sample_held_out(source, curves, groupings, priors, folds, totals)
    n_observations = sample.weight.sum()
    if n_observations <= 2 * sample.weight[sample.weight > MAX_COPIES].sum():
        return None

    features = describe_cells(source, groupings, ids, bins, folds, sample)
    scores = round_off(score_features(sample.base, sample.total))
    matrix = np.vstack([scores, *(feature.sampled for feature in features)])
    needed = LATER_EVIDENCE if priors else FIRST_EVIDENCE
    boosted = boost(matrix, sample, needed, growth.n_threads)
    if boosted is None:
        return None
    return assemble_stage(groupings, features, *boosted, folds.limit)


def _choose_groupings(
    source: RowSource,
    forest: Forest,
    sizes: Sequence[int],
    columns: Sequence[ColumnFields],
    growth: Growth,
) -> tuple[list[Cells], list[int], list[int]]:
    """Return the tables' cells and some more, and which of them hold ids and bins."""
    groupings = [table.cells for table in forest.map.tables]
    # Rounded gains, and then sizes, rank alike in any order of the rows and columns.
    ranked = sorted(
        columns,
        key=lambda c: (-np.float32(forest.gains[c.fields].sum()), -sizes[c.groups]),
    )[:MAX_COLUMNS]
    id_fields = [column.groups for column in ranked if column.has_ids]
    bin_fields = [column.fine for column in ranked if column.fine is not None]

    root = {cells.field: i for i, cells in enumerate(groupings) if cells.parent == ROOT}
    splits = [
        (ROOT, field, Grid(np.arange(1), np.arange(sizes[field])))
        for field in id_fields + bin_fields
        if field not in root
    ]
    for cells, _ in count_cells(source, splits, growth.min_leaf_size) if splits else ():
        if len(cells):
            root[cells.field] = len(groupings)
            groupings.append(cells)

    strength = np.float32([count @ level**2 for count, level in forest.leaves])
    crosses = [
        table
        for table in np.argsort(-strength, kind="stable")
        if groupings[table].parent != ROOT
        and len(sizes) not in dict(path_of(groupings, table))
    ]
    ids = [root[field] for field in id_fields if field in root]
    ids += map(int, crosses[:MAX_CROSSES])
    return groupings, ids, [root[field] for field in bin_fields if field in root]


def _priors_of_tables(
    forest: Forest, columns: Sequence[ColumnFields]
) -> dict[int, SmoothPrior | None]:
    """Return the tables that correct anything, each with any smooth prior."""
    ordered = {column.fine for column in columns}
    return {
        i: SmoothPrior.of(table.cells.codes, forest.leaves[i][0])
        if table.cells.field in ordered
        else None
        for i, table in enumerate(forest.map.tables)
        if table.shift.any() or table.slope.any()
    }
