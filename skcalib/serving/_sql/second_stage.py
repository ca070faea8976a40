"""Evaluate a second stage in SQL: a join for each grouping, a CASE for each tree."""

from collections.abc import Sequence

from sqlglot import exp

from skcalib._model.binary_trees import LEAF, BinaryTrees
from skcalib._model.second_stage import SecondStage
from skcalib._model.tables import path_of
from skcalib.serving._sql.query import Query
from skcalib.serving._sql.syntax import Sql, call, clip, literal, total


def add_second_stage(
    query: Query, stage: SecondStage, base: Sql, z: Sql, codes: Sequence[Sql]
) -> Sql:
    """Return ``z``, the sum after the tables, plus the stage's output."""
    looked_up = {}
    for grouping in sorted({lookup.grouping for lookup in stage.lookups}):
        path = path_of(stage.groupings, grouping)
        own = {i: x for i, x in enumerate(stage.lookups) if x.grouping == grouping}
        table = {f"code_{f}": cells.astype("int64") for f, cells in path}
        table |= {f"value_{i}": lookup.values[:-1] for i, lookup in own.items()}
        found = query.join("features", table, {f"code_{f}": codes[f] for f, _ in path})
        for i, lookup in own.items():
            looked_up[i] = call("COALESCE", found[f"value_{i}"], lookup.values.item(-1))
    others = query.let(z - base, *(looked_up[i] for i in range(len(stage.lookups))))
    features = [base, z, *others]
    roots = stage.trees.links.roots.tolist()
    outputs = query.let(*(_subtree(stage.trees, root, features) for root in roots))
    limit = float(stage.limit)
    return query.let(z + clip(total(outputs), -limit, limit))[0]


def _subtree(trees: BinaryTrees, node: int, features: Sequence[Sql]) -> Sql:
    if trees.feature[node] == LEAF:
        return literal(trees.value.item(node))
    _, *children = trees.links
    left, right = (_subtree(trees, child[node], features) for child in children)
    goes_left = features[trees.feature[node]] <= literal(trees.threshold.item(node))
    return exp.Case(ifs=[exp.If(this=goes_left, true=left)], default=right)
