"""Grow boosted multi-way trees with shrinkage, one level at a time.

All nodes of a level split on the same field, so their evidence is pooled and the
level is one lookup table. Trees that start with the same fields share those tables.

A column of numbers may correct by its ids, and smoothly along its ordered bins. Below
the root it is crossed with other columns by its ids or by its deciles.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from math import prod

import numpy as np
from scipy.special import expit

from skcalib._core.backfit import Backfit, Split, number_rows, select_cells
from skcalib._core.cells import Keyed, Sums
from skcalib._core.curves import Curves
from skcalib._core.global_curve import fit_global_curve
from skcalib._core.histogram import score_histogram
from skcalib._core.log import Log, Rows, in_threads
from skcalib._core.maps import CalibrationMap
from skcalib._core.ordered import ColumnFields
from skcalib._core.priors import SLOPE_GRADIENT_NOISE
from skcalib._core.sampled import SampledViews
from skcalib._core.shrinkage import Estimate, RowStatistics, deflate, estimate_cells
from skcalib._core.smooth import SmoothPrior
from skcalib._core.tables import ROOT, Cells, Grid, gather

#: The raw score is one more field, cut once into this many quantile bins.
SCORE_BINS = 10
#: The log Bayes factor that a depth's candidates need, together and each: until the
#: score has proved wrong somewhere, and after. Then weak interactions are to be
#: expected, and shrinkage makes a doubtful one cheap.
FIRST_EVIDENCE, LATER_EVIDENCE = (1.0, 0.0), (-1.0, -1.0)
#: A table needs one more unit of evidence for this many cells, so that a doubtful one
#: does not bloat the model.
CELLS_PER_UNIT = 10_000
#: Below the root, a split looks at the heaviest nodes and values that give this many
#: cells at most. That bounds time and memory on large logs.
MAX_CELLS = 2**17
#: The splits of one depth are tried, the strongest fields first, until they add up to
#: this many cells. A small one counts as MIN_SPLIT_COST, for its pass over the rows.
#: More finds interactions among more fields that show no error alone, in more time.
MAX_SEARCH_CELLS, MIN_SPLIT_COST = 2**25, 2**15
#: One pass sums about this many cells for each row of the log, within these bounds.
#: Larger passes are fewer, and take more memory.
PASS_CELLS_PER_ROW, PASS_CELLS = 8, (2**20, 2**22)
#: Only this many of a depth's best splits are held in memory, for each tree allowed.
CANDIDATES_PER_TREE = 3
#: Below the second level, only this many of the best tables are split again.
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

    ``leaves`` has, for each table, its cells' weights and typical corrections.
    ``falls`` is the fall in the criterion owed to each field, the score last.
    """

    map: CalibrationMap
    leaves: list[np.ndarray]
    falls: np.ndarray


@dataclass(frozen=True)
class Candidate:
    """A table that could be added, with its cells' sizes and its estimate.

    ``count`` is each cell's weight, and ``observations`` its size as evidence.
    ``penalty`` is the evidence that the table needs beyond that of any other.
    """

    cells: Cells
    count: np.ndarray
    observations: np.ndarray
    estimate: Estimate
    smooth: SmoothPrior | None = None
    penalty: float = 0.0

    def support(self, estimate: Estimate | None = None) -> float:
        """Return its evidence, or a later estimate's, less penalty and size."""
        evidence = (estimate or self.estimate).evidence
        return evidence - self.penalty - len(self.cells) / CELLS_PER_UNIT


def bin_scores(edges: np.ndarray, rows: Rows) -> Rows:
    """Add the raw score's bin as a last field."""
    bins = np.searchsorted(edges, rows.score, side="right").astype(np.int32)
    return replace(rows, codes=[*rows.codes, bins])


def _split_sums(splits: Sequence[Split], rows: Rows) -> Iterator[Keyed]:
    # Below the root, where the candidates are many, their levels alone rank them.
    statistics = RowStatistics(rows, rows.state["variance"], splits[0][0] == ROOT)
    for split in splits:
        yield statistics.by(number_rows(split, rows), split[2].size + 1)


def _residuals(
    candidates: Sequence[Candidate], rows: Rows
) -> tuple[np.ndarray, list[np.ndarray]]:
    residuals = []
    for candidate in candidates:
        cells, estimate = candidate.cells, candidate.estimate
        cell = cells.find(
            rows.state.get(f"cell {cells.parent}"), rows.codes[cells.field]
        )
        change = (
            gather(estimate.shift, cell)
            + gather(estimate.slope, cell) * rows.state["base"]
        )
        residuals.append(expit(rows.state["logit"] + change) - rows.y)
    return np.zeros(len(rows.y), dtype=np.intp), residuals


def _most_cells(nodes: np.ndarray, n_values: int) -> int:
    """Bound the cells that a split makes of nodes of these sizes."""
    return int(np.minimum(nodes, n_values).sum())


def _heaviest(nodes: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mark the nodes and values to keep, given their sizes, to stay in MAX_CELLS."""
    least = 0.0
    while True:
        kept = nodes > least, values > least
        if _most_cells(nodes[kept[0]], kept[1].sum()) <= MAX_CELLS:
            return kept
        least = max(1.5 * least, np.sqrt(2))


class TreeGrower:
    """Fits a :class:`CalibrationMap` of boosted trees to a log."""

    def __init__(
        self,
        log: Log,
        sizes: Sequence[int],
        columns: Sequence[ColumnFields],
        growth: Growth,
    ) -> None:
        histogram = score_histogram(log)
        self.edges = histogram.edges(SCORE_BINS)
        log.advance(partial(bin_scores, self.edges))
        self.sizes = [*sizes, len(self.edges) + 1]
        self.columns = [*columns, ColumnFields(len(sizes))]
        self.column_of = {f: column for column in self.columns for f in column.fields}
        self.growth = growth
        self.fit = Backfit(log, Curves.pack([fit_global_curve(histogram)]))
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
        """Add the levels of each depth in turn, yielding after each depth."""
        for depth in range(1, self.growth.max_depth + 1):
            if depth == 1:
                self._grow_roots()
            else:
                self._grow_below(depth)
            yield
        if any(len(self.paths[table]) > 1 for table in self.active):
            self.fit.settle(self.active)
        yield

    def result(self) -> Forest:
        """Return the trees. A table's fall is shared by the fields on its path."""
        fitted, used = self.fit.to_map(), self._with_ancestors(self.active)
        number = {ROOT: ROOT} | {table: i for i, table in enumerate(used)}
        tables = [
            replace(
                table, cells=replace(table.cells, parent=number[table.cells.parent])
            )
            for table in (fitted.tables[t] for t in used)
        ]
        falls, leaves = np.zeros(len(self.sizes)), []
        for table in used:
            falls[list(self.paths[table])] += self._fall(table) / len(self.paths[table])
            count, estimate = self.added[table].count, self.fit.estimates.get(table)
            leaves.append(np.array([count, estimate.level if estimate else 0 * count]))
        fitted = replace(fitted, tables=tables, score_edges=self.edges)
        return Forest(fitted, leaves, falls)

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
        for field in self.crossable:
            if field not in used:
                self._add(self.roots[field])

    def _splits(self, depth: int) -> Iterator[Split]:
        """Yield the new sets of fields that extend a table of the depth above."""
        seen, cost = set(), 0
        for parent, root in self._extensions(depth):
            path = self.paths[parent] + self.paths[root]
            fields = frozenset(path)
            if len(self._columns_on(path)) < depth or fields in seen:
                continue
            seen.add(fields)
            sizes = [self._splittable(table, fields) for table in (parent, root)]
            nodes, values = _heaviest(*sizes)
            cells = self.added[root].cells
            grid = Grid(np.flatnonzero(nodes), cells.codes[values])
            if grid.size:
                yield parent, cells.field, grid
                cost += max(_most_cells(sizes[0][nodes], values.sum()), MIN_SPLIT_COST)
            if cost >= MAX_SEARCH_CELLS:
                return

    def _extensions(self, depth: int) -> list[tuple[int, int]]:
        """Pair the tables to split with the root tables of the fields to split by."""
        gain = dict.fromkeys(self.columns, 0.0)
        for table in self.active:
            if len(self.paths[table]) == 1:
                gain[self.column_of[self.paths[table][0]]] += self._fall(table)
        roots = [
            table
            for table, path in enumerate(self.paths)
            if len(path) == 1 and path[0] in self.crossable
        ]
        roots.sort(
            key=lambda table: (
                -gain[self.column_of[self.paths[table][0]]],
                self.crossable[self.paths[table][0]],
                len(self.added[table].cells),
                self.paths[table],
            )
        )
        if depth == 2:
            ranks = combinations(range(1, len(roots) + 1), 2)
            return [(roots[i - 1], roots[j - 1]) for i, j in sorted(ranks, key=prod)]
        above = [table for table in self.active if len(self.paths[table]) == depth - 1]
        above.sort(key=lambda table: (-self._fall(table), len(self.added[table].cells)))
        return [(parent, root) for parent in above[:MAX_PARENTS] for root in roots]

    def _columns_on(self, path: Sequence[int]) -> frozenset[ColumnFields]:
        return frozenset(self.column_of[field] for field in path)

    def _splittable(self, table: int, fields: frozenset[int]) -> np.ndarray:
        """Return the sizes of a table's cells, with 0 for those that must stay whole.

        A cell is crossed with the score only if that varies in it by more than the
        noise of cross-fitting, which runs against the labels.
        """
        score, candidate = len(self.sizes) - 1, self.added[table]
        if score not in fields or score in self.paths[table]:
            return candidate.observations
        estimate = self.fit.estimates.get(table) or candidate.estimate
        return candidate.observations * (estimate.spread > SLOPE_GRADIENT_NOISE)

    def _screen_roots(self, fields: Sequence[int]) -> None:
        root = np.zeros(1, dtype=np.int64)
        splits = ((ROOT, f, Grid(root, np.arange(self.sizes[f]))) for f in fields)
        self.roots |= {c.cells.field: c for c in self._screen(splits)}

    def _screen(self, splits: Iterable[Split]) -> Iterator[Candidate]:
        """Estimate the splits that divide their rows, in passes of bounded memory."""
        budget = np.clip(PASS_CELLS_PER_ROW * self.n_rows, *PASS_CELLS)
        for batch in _batches(splits, budget):
            sums = self.fit.log.sum(partial(_split_sums, batch))
            pairs = list(zip(batch, sums, strict=True))
            yield from filter(
                None, in_threads(self._assess, pairs, self.growth.n_threads)
            )

    def _assess(self, summed: tuple[Split, Sums]) -> Candidate | None:
        split, sums = summed
        size = self.growth.min_leaf_size
        cells, kept = select_cells(split, sums.keys, sums.values[0], size)
        if not len(cells) or len(np.unique(cells.parents)) == len(sums.keys):
            return None
        values = sums.values[:, kept]
        count, column = values[0].copy(), self.column_of[cells.field]
        smooth, penalty = None, 0.0
        if cells.field == column.fine:
            smooth, penalty = SmoothPrior.of(cells.codes, count), column.order_penalty
        elif cells.parent != ROOT:
            path = (*self.paths[cells.parent], cells.field)
            penalty = sum(self.crossable[field] for field in path)
        estimate = estimate_cells(values, smooth=smooth)
        inflation = deflate(values)[1]
        observations = count if np.isscalar(inflation) else count / inflation
        return Candidate(cells, count, observations, estimate, smooth, penalty)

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
                    key=lambda c: -np.float32(c.estimate.falls[self.growth.criterion])
                )
                del supported[n_kept:]
            if not candidate.penalty or candidate.support() > each:
                evidence.append(candidate.estimate.evidence - candidate.penalty)
        if not supported or _pool(np.array(evidence)) <= together:
            return []
        if self.growth.views is None:
            return supported
        residuals = partial(_residuals, supported)
        cost = self.growth.views.errors(self.fit.log, residuals, 1)[:, 0]
        return [supported[i] for i in np.argsort(np.float32(cost), kind="stable")]

    def _evidence_needed(self) -> tuple[float, float]:
        return LATER_EVIDENCE if self.active else FIRST_EVIDENCE

    def _add(self, candidate: Candidate) -> int:
        cells = candidate.cells
        above = () if cells.parent == ROOT else self.paths[cells.parent]
        self.paths.append((*above, cells.field))
        self.added.append(candidate)
        return self.fit.add(cells, candidate.smooth)

    def _fall(self, table: int) -> float:
        estimate = self.fit.estimates.get(table)
        return estimate.falls[self.growth.criterion] if estimate else 0.0

    def _with_ancestors(self, tables: Sequence[int]) -> list[int]:
        parents = [self.fit.tables[table].cells.parent for table in tables]
        above = [parent for parent in parents if parent != ROOT]
        return sorted({*tables, *(self._with_ancestors(above) if above else ())})

    def _count_trees(self, parent: int) -> int:
        """Count the trees, one for each deepest table, if ``parent`` were split."""
        used = self._with_ancestors([*self.active, parent])
        inner = {parent} | {self.fit.tables[table].cells.parent for table in used}
        return 1 + len(set(used) - inner)


def _batches(splits: Iterable[Split], budget: float) -> Iterator[list[Split]]:
    """Group splits so that the running sums and keys of one pass fit in a budget."""
    batch: list[Split] = []
    cost = 0.0
    for split in splits:
        batch.append(split)
        cost += min(split[2].size, budget / 2) + MIN_SPLIT_COST
        if cost >= budget:
            yield batch
            batch, cost = [], 0.0
    if batch:
        yield batch


def _pool(evidence: np.ndarray) -> float:
    """Return the log Bayes factor that one, or a good share, of the splits is real."""
    one = np.logaddexp.reduce(evidence) - np.log(len(evidence))
    many = np.logaddexp(np.log(0.75), np.log(0.25) + evidence).sum()
    return float(np.logaddexp(one, many) - np.log(2))
