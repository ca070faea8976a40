"""The source of rows that are held in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np

from skcalib._engine.algebra import Algebra, Total
from skcalib._engine.rows import Rows
from skcalib._engine.source import LocalSource, Result
from skcalib._math.blocks import block_slices, in_threads

Block = TypeVar("Block")

#: Rows are grouped by this many ranges of a field's codes, if it has more codes than
#: the second number. Below that, its tables stay in the cache in any order of the rows.
N_RANGES, MANY_CODES = 256, 2**17


def cut_into_blocks(rows: Rows) -> list[Rows]:
    """Cut rows into blocks, and keep each cluster in one."""
    parts = block_slices(rows.score)
    if len(parts) <= 1:
        return [rows[part] for part in parts]
    if rows.cluster is not None:
        return _cut_between_clusters(rows, parts)
    sizes = [int(codes.max()) + 1 for codes in rows.codes]
    if (size := max(sizes, default=0)) <= MANY_CODES:
        return [rows[part] for part in parts]
    # A block then reads and adds to only a short stretch of that field's tables.
    ranges = rows.codes[sizes.index(size)] // -(-size // N_RANGES)
    order = np.argsort(ranges.astype(np.uint8), kind="stable")
    return [rows[order[part]] for part in parts]


def _cut_between_clusters(rows: Rows, parts: list[slice]) -> list[Rows]:
    assert rows.cluster is not None
    order = np.argsort(rows.cluster, kind="stable")
    cluster, rows = rows.cluster[order], rows[order]
    starts = np.unique(
        np.searchsorted(cluster, [cluster[part.start] for part in parts])
    )
    return [rows[start:stop] for start, stop in pairwise([*starts, len(cluster)])]


class MemorySource(LocalSource):
    """Rows in memory, as a source."""

    def __init__(self, rows: Rows, n_threads: int = 1) -> None:
        self.n_threads = n_threads
        self._blocks = cut_into_blocks(rows)
        self._steps: list[Callable[[Rows], Rows]] = []

    def advance(self, step: Callable[[Rows], Rows]) -> None:
        # The step waits for the next pass, which then finds its output in the cache.
        self._steps.append(step)

    def each(self, function: Callable[[Rows], Result]) -> Iterator[Result]:
        steps, self._steps = self._steps, []

        def visit(i: int) -> Result:
            for step in steps:
                self._blocks[i] = step(self._blocks[i])
            return function(self._blocks[i])

        return in_threads(visit, range(len(self._blocks)), self.n_threads)


@dataclass(frozen=True)
class OneBlock(Generic[Block]):
    """A log in memory, as ``Blocks``."""

    block: Block
    n_threads: int = 1

    def reduce(
        self, summarize: Callable[[Iterator[Block]], Total], algebra: Algebra[Total]
    ) -> Total:
        return summarize(iter([self.block]))

    def to_source(self, encode: Callable[[Block], Rows]) -> MemorySource:
        return MemorySource(encode(self.block), self.n_threads)
