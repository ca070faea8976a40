"""Grow boosted multi-way trees with shrinkage, one depth at a time.

A split is a lookup table with a cell for each value of a field, within each cell of its
parent table. All nodes at one depth of a tree split on the same field, so their
evidence is pooled, and trees that start with the same fields share those tables. At
each depth:

1. Sum the residuals by the cells of every possible split (``candidates.py``).
2. Shrink each split's cells, which gives its evidence and its gain (``shrinkage.py``).
3. Add the splits with enough evidence, those with the largest gain first.
4. Refit the tables, each given the others (``backfit.py``).

A column of numbers may correct by its ids, and smoothly along its ordered bins. Below
the root it is crossed with other columns by its ids or by its deciles.

See Huang et al., "MBCT: Tree-Based Feature-Aware Binning for Individual Uncertainty
Calibration" (2022). docs/reference/method.rst lists where this departs from it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from math import prod

import numpy as np

from skcalib._data.bins import search_edges
from skcalib._data.observations import count_distinct
from skcalib._engine.rows import Rows, RowSource
from skcalib._fit.backfit import Backfit, Split, select_cells
from skcalib._fit.candidates import (
    MAX_SEARCH_CELLS,
    MIN_SPLIT_COST,
    PASS_CELLS,
    PASS_CELLS_PER_ROW,
    Candidate,
    batches,
    candidate_residuals,
    heaviest,
    most_cells,
    pool_evidence,
    split_sums,
)
from skcalib._fit.columns import ColumnFields
from skcalib._fit.global_curve import fit_global_curve
from skcalib._fit.histogram import score_histogram
from skcalib._fit.leaves import describe_leaves
from skcalib._fit.published.sampled_views import SampledViews
from skcalib._fit.shrinkage import (
    INDEPENDENT,
    SLOPE_GRADIENT_NOISE,
    CellSums,
    estimate_cells,
)
from skcalib._fit.smooth import SmoothPrior
from skcalib._math.blocks import in_threads
from skcalib._math.families import BINOMIAL, Family
from skcalib._math.sums import Sums
from skcalib._model.curves import Curves
from skcalib._model.maps import CalibrationMap
from skcalib._model.tables import ROOT, Grid

#: The raw score is one more field, cut once into this many quantile bins.
SCORE_BINS = 10
#: The log Bayes factors that a depth's candidates need: all together, and each alone.
#: The first pair holds until a table has been added. From then on the score is known to
#: be wrong, so weak interactions are likely, and shrinkage makes a doubtful one cheap.
FIRST_EVIDENCE, LATER_EVIDENCE = (1.0, 0.0), (-1.0, -1.0)
#: Only this many of a depth's best splits are held in memory, for each tree allowed.
CANDIDATES_PER_TREE = 3
#: Among more fields than this, a split needs more evidence: the log of how many times
#: more there are, and twice that below the root. Otherwise the luckiest of many idle
#: fields would fill the trees. Fewer would miss weak effects in ordinary logs.
MANY_FIELDS = 20
#: Below the second depth, only this many of the best tables are split again.
MAX_PARENTS = 3
#: The first update of each table goes only this far, so that correlated fields share
#: an effect instead of the first taking all of it.
FIRST_RATE = 0.4


@dataclass(frozen=True)
class Growth:
    """The limits on the trees, and how candidate splits are ranked."""

    n_trees: int
    max_depth: int
    min_leaf_size: float
    criterion: str
    views: SampledViews | None = None
    n_threads: int = 1


@dataclass(frozen=True)
class Forest:
    """Fitted trees.

    ``leaves`` describes each table's cells, as in ``leaves.py``. The published trees
    have only the first two rows.
    ``gains`` is the gain in the criterion owed to each field, the score last.
    """

    map: CalibrationMap
    leaves: list[np.ndarray]
    gains: np.ndarray


def bin_scores(edges: np.ndarray, rows: Rows) -> Rows:
    """Add the raw score's bin as a last field."""
    bins = search_edges(edges, rows.score, "right").astype(np.int32)
    return replace(rows, codes=[*rows.codes, bins])


class TreeGrower:
    """Fits a :class:`CalibrationMap` of boosted trees to some rows."""

    def __init__(
        self,
        source: RowSource,
        sizes: Sequence[int],
        columns: Sequence[ColumnFields],
        growth: Growth,
        family: Family = BINOMIAL,
    ) -> None:
        histogram = score_histogram(source, family=family)
        self.edges = histogram.edges(SCORE_BINS)
        source.advance(partial(bin_scores, self.edges))
        self.sizes = [*sizes, len(self.edges) + 1]
        self.columns = [*columns, ColumnFields(len(sizes))]
        self.column_of = {f: column for column in self.columns for f in column.fields}
        self.growth = growth
        self.fit = Backfit(source, Curves.pack([fit_global_curve(histogram)]), family)
        self.n_rows = float(histogram.weight.sum())
        #: The candidate that each table was, and each field's own candidate.
        self.added: list[Candidate] = []
        self.roots: dict[int, Candidate] = {}
        #: The fields that may be crossed, with the penalty that each brings.
        self.crossable: dict[int, float] = {}
        self.paths: list[tuple[int, ...]] = []
        self.active: list[int] = []

    @property
    def n_steps(self) -> int:
        """How often :meth:`grow` yields."""
        return self.growth.max_depth + 1

    def grow(self) -> Iterator[None]:
        """Add the tables of each depth in turn, yielding after each depth."""
        for depth in range(1, self.growth.max_depth + 1):
            if depth == 1:
                self._grow_roots()
            else:
                self._grow_below(depth)
            yield
        if any(len(self.paths[table]) > 1 for table in self.active):
            self.fit.settle(self.active)
        yield

    def add_dormant_tables(self) -> list[int]:
        """Give columns without a table one that corrects nothing, while there is room.

        A column whose error has changed over time may show none on average.
        """
        used = {self.paths[table] for table in self.active}
        idle = [
            self.roots[column.groups]
            for column in self.columns
            if column.groups in self.roots and used.isdisjoint(zip(column.fields))
        ]
        idle.sort(key=lambda candidate: -np.float32(candidate.support()))
        room = self.growth.n_trees - self._count_trees(ROOT) + 1
        return [self._root_table(candidate) for candidate in idle[:room]]

    def keep_tables_that_correct(self) -> None:
        """Make the active tables those that now change any prediction."""
        tables = enumerate(self.fit.tables)
        self.active = [i for i, own in tables if own.shift.any() or own.slope.any()]

    def result(self) -> Forest:
        """Return the trees. A table's gain is shared by the fields on its path."""
        fitted, used = self.fit.to_map(), self._with_ancestors(self.active)
        number = {ROOT: ROOT} | {table: i for i, table in enumerate(used)}
        tables = [
            replace(
                table, cells=replace(table.cells, parent=number[table.cells.parent])
            )
            for table in (fitted.tables[t] for t in used)
        ]
        gains = np.zeros(len(self.sizes))
        for table in used:
            gains[list(self.paths[table])] += self._gain(table) / len(self.paths[table])
        leaves = describe_leaves(self.fit, used, [self.added[t].count for t in used])
        fitted = replace(fitted, tables=tables, score_edges=self.edges)
        return Forest(fitted, leaves, gains)

    def _grow_roots(self) -> None:
        """Fit each column's better supported view, then what the other can add."""
        views = [
            [f for f in (c.groups if c.has_ids else None, c.fine) if f is not None]
            for c in self.columns
        ]
        self._screen_roots([field for fields in views for field in fields])
        first, second = [], []
        for fields in views:
            found = [self.roots[field] for field in fields if field in self.roots]
            # An ordered view of ids competes only once it has overcome its penalty.
            found = [c for c in found if not c.penalty or c.support() > 0]
            found.sort(key=lambda candidate: -candidate.support())
            first += found[:1]
            second += found[1:]
        chosen = self._rank(first)[: self.growth.n_trees]
        self.active = [self._add(candidate) for candidate in chosen]
        self.fit.sweep(self.active, FIRST_RATE)
        self.fit.settle(self.active)
        if not chosen:
            return
        for candidate in sorted(second, key=lambda candidate: -candidate.support()):
            if candidate.support() > 0 and len(self.active) < self.growth.n_trees:
                self._try(candidate, 0.0, 1.0)
        if len(self.active) > len(chosen):
            self.fit.settle(self.active)

    def _grow_below(self, depth: int) -> None:
        if depth == 2:
            self._choose_crossable()
        _, least = self._evidence_needed()
        crossed: set[frozenset[ColumnFields]] = set()
        for candidate in self._rank(self._screen(self._splits(depth))):
            parent = candidate.cells.parent
            columns = self._columns_on((*self.paths[parent], candidate.cells.field))
            room = self._count_trees(parent) <= self.growth.n_trees
            if room and columns not in crossed and self._try(candidate, least):
                crossed.add(columns)

    def _try(
        self, candidate: Candidate, least: float, rate: float = FIRST_RATE
    ) -> bool:
        """Add a table, unless those added since its screening explain its error."""
        table = self._add(candidate)
        estimate, _ = self.fit.estimate(table)
        if candidate.support(estimate) <= least:
            self.fit.drop_last()
            del self.paths[-1], self.added[-1]
            return False
        self.fit.update(table, estimate, rate)
        self.active.append(table)
        return True

    def _choose_crossable(self) -> None:
        """Cross a column by the views that corrected it, or by both if neither did."""
        used = {self.paths[table][0] for table in self.active}
        for column in self.columns:
            by_id, ordered = column.groups in used, column.fine in used
            if column.coarse is None or by_id or not ordered:
                self.crossable[column.groups] = 0.0
            if column.coarse is not None and (ordered or not by_id):
                self.crossable[column.coarse] = 0 if ordered else column.order_penalty
        self._screen_roots([f for f in self.crossable if f not in self.roots])
        self.crossable = {f: p for f, p in self.crossable.items() if f in self.roots}

    def _splits(self, depth: int) -> Iterator[Split]:
        """Yield the new sets of fields that extend a table of the depth above."""
        seen, cost = set(), 0
        for above, field in self._extensions(depth):
            fields = frozenset((*above, field))
            if len(self._columns_on((*above, field))) < depth or fields in seen:
                continue
            seen.add(fields)
            # A field with no effect of its own gets a table only once it is a parent.
            self._root_table(self.roots[above[0]])
            parent_sizes = self._splittable(above, fields)
            nodes, values = heaviest(parent_sizes, self._splittable((field,), fields))
            grid = Grid(np.flatnonzero(nodes), self.roots[field].cells.codes[values])
            if grid.size:
                yield Split(self.paths.index(above), field, grid)
                n_cells = most_cells(parent_sizes[nodes], values.sum())
                cost += max(n_cells, MIN_SPLIT_COST)
            if cost >= MAX_SEARCH_CELLS:
                return

    def _extensions(self, depth: int) -> list[tuple[tuple[int, ...], int]]:
        """Pair the paths to extend with the fields to split by, the likeliest first."""
        gain = dict.fromkeys(self.columns, 0.0)
        for table in self.active:
            if len(self.paths[table]) == 1:
                gain[self.column_of[self.paths[table][0]]] += self._gain(table)
        fields = sorted(
            self.crossable,
            key=lambda field: (
                -gain[self.column_of[field]],
                self.crossable[field],
                len(self.roots[field].cells),
                field,
            ),
        )
        if depth == 2:
            # A pair comes early if the product of its fields' ranks is small.
            ranks = sorted(combinations(range(1, len(fields) + 1), 2), key=prod)
            return [((fields[i - 1],), fields[j - 1]) for i, j in ranks]
        above = [table for table in self.active if len(self.paths[table]) == depth - 1]
        above.sort(key=lambda table: (-self._gain(table), len(self.added[table].cells)))
        return [(self.paths[t], field) for t in above[:MAX_PARENTS] for field in fields]

    def _columns_on(self, path: Sequence[int]) -> frozenset[ColumnFields]:
        return frozenset(self.column_of[field] for field in path)

    def _splittable(self, path: tuple[int, ...], fields: frozenset[int]) -> np.ndarray:
        """Return the sizes of a table's cells, with 0 for those that must stay whole.

        A cell is crossed with the score only if that varies in it by more than the
        noise of cross-fitting, which runs against the labels.
        """
        table = self.paths.index(path) if path in self.paths else None
        candidate = self.roots[path[0]] if table is None else self.added[table]
        score = len(self.sizes) - 1
        if score not in fields or score in path:
            return candidate.observations
        estimate = candidate.estimate
        if table is not None:
            estimate = self.fit.estimates.get(table, estimate)
        return candidate.observations * (estimate.slope_hessian > SLOPE_GRADIENT_NOISE)

    def _screen_roots(self, fields: Sequence[int]) -> None:
        splits = (Split.at_root(field, self.sizes[field]) for field in fields)
        self.roots |= {c.cells.field: c for c in self._screen(splits)}

    def _screen(self, splits: Iterable[Split]) -> Iterator[Candidate]:
        """Estimate the splits that divide their rows, in passes of bounded memory."""
        budget = np.clip(PASS_CELLS_PER_ROW * self.n_rows, *PASS_CELLS)
        for batch in batches(splits, budget):
            sums = self.fit.source.sum(partial(split_sums, self.fit.family, batch))
            pairs = list(zip(batch, sums, strict=True))
            yield from filter(
                None, in_threads(self._assess, pairs, self.growth.n_threads)
            )

    def _assess(self, summed: tuple[Split, Sums]) -> Candidate | None:
        split, sums = summed
        cells, kept = select_cells(split, sums, self.growth.min_leaf_size)
        # A split that leaves every node whole says nothing new.
        if not len(cells) or count_distinct(cells.parents) == len(sums.keys):
            return None
        count, column = kept["weight"].copy(), self.column_of[cells.field]
        smooth, penalty = None, 0.0
        if cells.field == column.fine:
            smooth, penalty = SmoothPrior.of(cells.codes, count), column.order_penalty
        elif cells.parent != ROOT:
            path = (*self.paths[cells.parent], cells.field)
            penalty = sum(self.crossable[field] for field in path)
        cell_sums, prior = CellSums.of(kept), smooth or INDEPENDENT
        estimate = estimate_cells(cell_sums, self.fit.family, prior)
        if self.growth.views is None:
            # Many candidates wait in memory, and one that is added is estimated anew.
            none = np.empty(0)
            estimate = replace(
                estimate, shift=none, slope=none, level=none, variance=none, sd=none
            )
        observations = count / cell_sums.importance if "noise" in kept.names else count
        return Candidate(cells, count, observations, estimate, prior, penalty)

    def _rank(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Return the best candidates that the evidence supports, the best first."""
        together, each = self._evidence_needed()
        n_kept = CANDIDATES_PER_TREE * self.growth.n_trees
        evidence, supported = [], []
        for candidate in candidates:
            if candidate.support() > each:
                supported.append(candidate)
                # In float32, rounding cannot reorder fields that say the same thing.
                supported.sort(
                    key=lambda c: -np.float32(c.estimate.gains[self.growth.criterion])
                )
                del supported[n_kept:]
            if not candidate.penalty or candidate.support() > each:
                evidence.append(candidate.estimate.evidence - candidate.penalty)
        if not supported or pool_evidence(np.array(evidence)) <= together:
            return []
        if self.growth.views is None:
            return supported
        residuals = partial(candidate_residuals, supported)
        cost = self.growth.views.errors(self.fit.source, residuals, 1)[:, 0]
        return [supported[i] for i in np.argsort(np.float32(cost), kind="stable")]

    def _evidence_needed(self) -> tuple[float, float]:
        """Return what the candidates need together, and what each of them needs."""
        together, each = LATER_EVIDENCE if self.active else FIRST_EVIDENCE
        crowding = max(0.0, float(np.log(len(self.columns) / MANY_FIELDS)))
        return together, each + crowding * (2 if self.active else 1)

    def _add(self, candidate: Candidate) -> int:
        cells = candidate.cells
        above = () if cells.parent == ROOT else self.paths[cells.parent]
        self.paths.append((*above, cells.field))
        self.added.append(candidate)
        return self.fit.add(cells, candidate.prior)

    def _root_table(self, candidate: Candidate) -> int:
        """Return the table of a field's own candidate, which is added if need be."""
        path = (candidate.cells.field,)
        return self.paths.index(path) if path in self.paths else self._add(candidate)

    def _gain(self, table: int) -> float:
        estimate = self.fit.estimates.get(table)
        return estimate.gains[self.growth.criterion] if estimate else 0.0

    def _with_ancestors(self, tables: Sequence[int]) -> list[int]:
        parents = [self.fit.tables[table].cells.parent for table in tables]
        above = [parent for parent in parents if parent != ROOT]
        return sorted({*tables, *(self._with_ancestors(above) if above else ())})

    def _count_trees(self, parent: int) -> int:
        """Count the trees, one for each deepest table, if ``parent`` were split."""
        used = self._with_ancestors([t for t in (*self.active, parent) if t != ROOT])
        inner = {parent} | {self.fit.tables[table].cells.parent for table in used}
        return 1 + len(set(used) - inner)
