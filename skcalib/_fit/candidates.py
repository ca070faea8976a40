"""Candidate splits of the trees: their sums, their evidence, and their cost.

A candidate may be added if its *support* is high enough::

    support = log Bayes factor - penalty - number of cells / CELLS_PER_UNIT

The penalty is the prior log odds against reading a column of ids as ordered.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from skcalib._engine.rows import Rows
from skcalib._fit.backfit import Split, find_cells, number_rows
from skcalib._fit.shrinkage import INDEPENDENT, CellEstimates, Prior, RowStatistics
from skcalib._math.families import Family
from skcalib._math.sums import Keyed
from skcalib._model.tables import ROOT, Cells, gather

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
#: One pass sums about this many cells for each row, within these bounds.
#: Larger passes are fewer, and take more memory.
PASS_CELLS_PER_ROW, PASS_CELLS = 8, (2**20, 2**22)


@dataclass(frozen=True)
class Candidate:
    """A table that could be added, with its cells' sizes and its estimate.

    ``count`` is each cell's weight, and ``observations`` its size as evidence.
    ``penalty`` is the evidence that the table needs beyond that of any other.
    """

    cells: Cells
    count: np.ndarray
    observations: np.ndarray
    estimate: CellEstimates
    prior: Prior = INDEPENDENT
    penalty: float = 0.0

    def support(self, estimate: CellEstimates | None = None) -> float:
        """Return its evidence, or a later estimate's, less penalty and size."""
        evidence = (estimate or self.estimate).evidence
        return evidence - self.penalty - len(self.cells) / CELLS_PER_UNIT


def split_sums(family: Family, splits: Sequence[Split], rows: Rows) -> Iterator[Keyed]:
    """Yield the statistics of one block, by the cells of each split."""
    # Below the root, where the candidates are many, their levels alone rank them.
    slopes = splits[0].parent == ROOT
    statistics = RowStatistics(rows, family, rows.state["variance"], slopes)
    for split in splits:
        yield statistics.by(number_rows(split, rows), split.grid.size + 1)


def candidate_residuals(
    candidates: Sequence[Candidate], rows: Rows
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Put all rows in one node, and give their residuals under each candidate."""
    residuals = []
    for candidate in candidates:
        cell, estimate = find_cells(candidate.cells, rows), candidate.estimate
        change = (
            gather(estimate.shift, cell)
            + gather(estimate.slope, cell) * rows.state["base"]
        )
        residuals.append(expit(rows.state["current"] + change) - rows.y)
    return np.zeros(len(rows.y), dtype=np.intp), residuals


def most_cells(nodes: np.ndarray, n_values: int) -> int:
    """Bound the cells that a split makes of nodes of these sizes."""
    return int(np.minimum(nodes, n_values).sum())


def heaviest(nodes: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mark the nodes and values to keep, given their sizes, to stay in MAX_CELLS."""
    least = 0.0
    while True:
        kept = nodes > least, values > least
        if most_cells(nodes[kept[0]], kept[1].sum()) <= MAX_CELLS:
            return kept
        least = max(1.5 * least, np.sqrt(2))


def batches(splits: Iterable[Split], budget: float) -> Iterator[list[Split]]:
    """Group splits so that the running sums and keys of one pass fit in a budget."""
    batch: list[Split] = []
    cost = 0.0
    for split in splits:
        batch.append(split)
        cost += min(split.grid.size, budget / 2) + MIN_SPLIT_COST
        if cost >= budget:
            yield batch
            batch, cost = [], 0.0
    if batch:
        yield batch


def pool_evidence(evidence: np.ndarray) -> float:
    """Return the log Bayes factor that one, or a good share, of the splits is real.

    Two hypotheses have equal prior weight: exactly one split is real, or each is real
    with probability 1/4. Many weak effects can so count where none would alone.
    """
    one = np.logaddexp.reduce(evidence) - np.log(len(evidence))
    many = np.logaddexp(np.log(0.75), np.log(0.25) + evidence).sum()
    return float(np.logaddexp(one, many) - np.log(2))
