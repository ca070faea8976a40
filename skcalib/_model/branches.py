"""Nested tables as nested dicts, in which one row visits only its own cells."""

from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter
from typing import TypeAlias

from skcalib._model.tables import ROOT, LookupTable

#: A cell: its table, shift, slope and curve, and the branches below it.
Node: TypeAlias = tuple[int, float, float, int | None, "Branches"]
#: For each table that divides a cell, its field and the cell of each code.
Branches: TypeAlias = Sequence[tuple[int, dict[int, Node]]]


def grow_branches(tables: Sequence[LookupTable]) -> Branches:
    """Return the branches at the root."""
    below: dict[int, dict[int, list]] = defaultdict(dict)
    for i, table in reversed(list(enumerate(tables))):
        cells, own = table.cells, below.pop(i, {})
        curves = [None] * len(cells) if table.curve is None else table.curve.tolist()
        columns = cells.parents, cells.codes, table.shift, table.slope
        rows = zip(curves, *(column.tolist() for column in columns), strict=True)
        children: dict[int, dict[int, Node]] = defaultdict(dict)
        for cell, (curve, parent, code, shift, slope) in enumerate(rows):
            children[parent][code] = i, shift, slope, curve, own.get(cell, ())
        for parent, nodes in children.items():
            below[cells.parent].setdefault(parent, []).append((cells.field, nodes))
    return below[ROOT].get(0, ())


def find_one(root: Branches, codes: Sequence[int]) -> list[Node]:
    """Return a row's cells, in the order of their tables."""
    found, pending = [], list(root)
    for field, nodes in pending:
        if node := nodes.get(codes[field]):
            found.append(node)
            pending += node[-1]
    found.sort(key=itemgetter(0))
    return found
