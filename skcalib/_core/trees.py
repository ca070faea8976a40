"""Grow boosted multi-way trees with shrinkage, one level at a time.

All nodes of a level split on the same field, so their evidence is pooled and the
level is one lookup table. Trees that start with the same fields share those tables.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit

from skcalib._core.backfit import Backfit, Split, number_rows, select_cells
from skcalib._core.cells import Keyed, Sums
from skcalib._core.curves import Curves
from skcalib._core.global_curve import fit_global_curve
from skcalib._core.histogram import score_histogram
from skcalib._core.log import Log, Rows, in_threads
from skcalib._core.maps import CalibrationMap
from skcalib._core.priors import PULL_NOISE
from skcalib._core.sampled import SampledViews
from skcalib._core.shrinkage import Estimate, RowStatistics, estimate_cells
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
    """A table that could be added, with its cells' sizes and its estimate."""

    cells: Cells
    count: np.ndarray
    estimate: Estimate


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


def _heaviest(nodes: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mark the nodes and values to keep, given their sizes, to stay in MAX_CELLS."""
    least = 0.0
    while True:
        kept = nodes > least, values > least
        if np.minimum(nodes[kept[0]], kept[1].sum()).sum() <= MAX_CELLS:
            return kept
        least = max(1.5 * least, np.sqrt(2))


class TreeGrower:
    """Fits a :class:`CalibrationMap` of boosted trees to a log."""

    def __init__(self, log: Log, sizes: Sequence[int], growth: Growth) -> None:
        histogram = score_histogram(log)
        self.edges = histogram.edges(SCORE_BINS)
        log.advance(partial(bin_scores, self.edges))
        self.sizes = [*sizes, len(self.edges) + 1]
        self.growth = growth
        self.fit = Backfit(log, Curves.pack([fit_global_curve(histogram)]))
        self.counts: list[np.ndarray] = []
        self.screened: list[Estimate] = []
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
            count, estimate = self.counts[table], self.fit.estimates.get(table)
            leaves.append(np.array([count, estimate.level if estimate else 0 * count]))
        fitted = replace(fitted, tables=tables, score_edges=self.edges)
        return Forest(fitted, leaves, falls)

    def _grow_roots(self) -> None:
        root = np.zeros(1, dtype=np.int64)
        splits = [(ROOT, f, Grid(root, np.arange(n))) for f, n in enumerate(self.sizes)]
        candidates = self._screen(splits)
        # Every root is added, since a field without an effect may still interact.
        number = {c.cells.field: self._add(c) for c in candidates}
        chosen = self._rank(candidates)[: self.growth.n_trees]
        self.active = [number[candidate.cells.field] for candidate in chosen]
        self.fit.sweep(self.active, FIRST_RATE)
        self.fit.settle(self.active)

    def _grow_below(self, depth: int) -> None:
        _, least = self._evidence_needed()
        for candidate in self._rank(self._screen(self._splits(depth))):
            if self._count_trees(candidate.cells.parent) > self.growth.n_trees:
                continue
            table = self._add(candidate)
            estimate, _ = self.fit.estimate(table)
            # Tables added since the screening may have explained the same error.
            if _net(estimate) > least:
                self.fit.update(table, estimate, FIRST_RATE)
                self.active.append(table)

    def _splits(self, depth: int) -> list[Split]:
        """List the new sets of fields that extend a table of the depth above."""
        tables = range(len(self.paths)) if depth == 2 else self.active
        above = [table for table in tables if len(self.paths[table]) == depth - 1]
        above.sort(key=lambda table: (-self._fall(table), len(self.counts[table])))
        roots = [table for table, path in enumerate(self.paths) if len(path) == 1]
        splits: dict[frozenset[int], Split] = {}
        for parent in above if depth == 2 else above[:MAX_PARENTS]:
            for root in roots:
                fields = frozenset(self.paths[parent] + self.paths[root])
                if len(fields) == depth and fields not in splits:
                    sizes = (self._splittable(t, fields) for t in (parent, root))
                    nodes, values = _heaviest(*sizes)
                    cells = self.fit.tables[root].cells
                    grid = Grid(np.flatnonzero(nodes), cells.codes[values])
                    splits[fields] = parent, cells.field, grid
        return [split for split in splits.values() if split[2].size]

    def _splittable(self, table: int, fields: frozenset[int]) -> np.ndarray:
        """Return the sizes of a table's cells, with 0 for those that must stay whole.

        A cell is crossed with the score only if that varies in it by more than the
        noise of cross-fitting, which runs against the labels.
        """
        score = len(self.sizes) - 1
        if score not in fields or score in self.paths[table]:
            return self.counts[table]
        estimate = self.fit.estimates.get(table) or self.screened[table]
        return self.counts[table] * (estimate.spread > PULL_NOISE)

    def _screen(self, splits: list[Split]) -> list[Candidate]:
        """Estimate all splits in one pass, and keep those that divide their rows."""

        def assess(pair: tuple[Split, Sums]) -> Candidate | None:
            split, sums = pair
            size = self.growth.min_leaf_size
            cells, kept = select_cells(split, sums.keys, sums.values[0], size)
            if not len(cells) or len(np.unique(cells.parents)) == len(sums.keys):
                return None
            values = sums.values[:, kept]
            return Candidate(cells, values[0].copy(), estimate_cells(values))

        sums = self.fit.log.sum(partial(_split_sums, splits)) if splits else []
        pairs = list(zip(splits, sums, strict=True))
        return [c for c in in_threads(assess, pairs, self.growth.n_threads) if c]

    def _rank(self, candidates: list[Candidate]) -> list[Candidate]:
        """Return the candidates that the evidence supports, the best first."""
        evidence = np.array([candidate.estimate.evidence for candidate in candidates])
        together, each = self._evidence_needed()
        supported = [c for c in candidates if _net(c.estimate) > each]
        if not supported or _pool(evidence) <= together:
            return []
        if self.growth.views is None:
            cost = [-c.estimate.falls[self.growth.criterion] for c in supported]
        else:
            residuals = partial(_residuals, supported)
            cost = list(self.growth.views.errors(self.fit.log, residuals, 1)[:, 0])
        # In float32, rounding noise cannot reorder fields that say the same thing.
        return [
            supported[i] for i in np.argsort(np.array(cost, np.float32), kind="stable")
        ]

    def _evidence_needed(self) -> tuple[float, float]:
        return LATER_EVIDENCE if self.active else FIRST_EVIDENCE

    def _add(self, candidate: Candidate) -> int:
        cells = candidate.cells
        above = () if cells.parent == ROOT else self.paths[cells.parent]
        self.paths.append((*above, cells.field))
        self.counts.append(candidate.count)
        self.screened.append(candidate.estimate)
        return self.fit.add(cells)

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


def _net(estimate: Estimate) -> float:
    """Return the evidence for a table, less the price of its size."""
    return estimate.evidence - len(estimate.level) / CELLS_PER_UNIT


def _pool(evidence: np.ndarray) -> float:
    """Return the log Bayes factor that one, or a good share, of the splits is real."""
    one = np.logaddexp.reduce(evidence) - np.log(len(evidence))
    many = np.logaddexp(np.log(0.75), np.log(0.25) + evidence).sum()
    return float(np.logaddexp(one, many) - np.log(2))
