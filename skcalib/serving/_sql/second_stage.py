"""Evaluate a second stage in SQL: a join for each grouping, and nested choices."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from skcalib._model.binary_trees import LEAF
from skcalib._model.second_stage import SCORE_FEATURES, SecondStage
from skcalib._model.tables import path_of
from skcalib.serving._sql.query import Query
from skcalib.serving._sql.syntax import Sql, call, cast, clip, literal, total

#: Trees that are summed in one working column. Fewer make more columns, and more make
#: an expression too long for the engines that compile it.
TREES_IN_A_COLUMN = 8
#: Where rounding is allowed, leaves keep this many decimals.
LEAF_DECIMALS = 12


def add_second_stage(
    query: Query,
    stage: SecondStage,
    base: Sql,
    z: Sql,
    codes: Sequence[Sql],
    *,
    exact: bool,
) -> Sql:
    """Return ``z``, the sum after the tables, plus the stage's output."""
    trees = stage.trees
    features = dict(enumerate([base, z, query.let(z - base)]))
    features |= _look_up_features(query, stage, codes)
    leaves = trees.value if exact else trees.value.round(LEAF_DECIMALS)

    def subtree(node: int) -> Sql:
        feature, threshold = trees.feature.item(node), trees.threshold.item(node)
        if feature == LEAF:
            return literal(leaves.item(node))
        if feature >= len(SCORE_FEATURES):
            threshold = math.floor(threshold)
        goes_left = features[feature] <= literal(threshold)
        left, right = trees.links.left[node], trees.links.right[node]
        return query.dialect.either(goes_left, subtree(left), subtree(right))

    outputs = list(map(subtree, trees.links.roots))
    sums = [
        query.let(cast(total(outputs[start : start + TREES_IN_A_COLUMN]), "DOUBLE"))
        for start in range(0, len(outputs), TREES_IN_A_COLUMN)
    ]
    limit = float(stage.limit)
    return query.let(z + clip(total(sums), -limit, limit))


def _look_up_features(
    query: Query, stage: SecondStage, codes: Sequence[Sql]
) -> Mapping[int, Sql]:
    """Return the lookups that the trees split on, by their number as a feature."""
    used = {
        feature: lookup
        for feature, lookup in enumerate(stage.lookups, len(SCORE_FEATURES))
        if feature in stage.trees.feature
    }
    features = {}
    for grouping in sorted({lookup.grouping for lookup in used.values()}):
        own = {f: x.values for f, x in used.items() if x.grouping == grouping}
        # A cell whose values are those of a row with no cell need not be listed.
        listed = np.any([values[:-1] != values[-1] for values in own.values()], axis=0)
        path = path_of(stage.groupings, grouping)
        table = {f"code_{i}": cells[listed] for i, (_, cells) in enumerate(path)}
        table |= {f"value_{f}": values[:-1][listed] for f, values in own.items()}
        table = {name: column.astype(np.int64) for name, column in table.items()}
        keys = {f"code_{i}": codes[field] for i, (field, _) in enumerate(path)}
        found = query.join("features", table, keys)
        for f, values in own.items():
            otherwise = int(values[-1])
            features[f] = query.let(call("COALESCE", found[f"value_{f}"], otherwise))
    return features
