"""The source of rows that are held in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np

from skcalib._engine.algebra import Algebra, Total
from skcalib._engine.rows import Rows, Statistics, add_up
from skcalib._engine.source import BaseSource
from skcalib._math.blocks import block_slices, in_threads
from skcalib._math.sums import Keyed, Sums

Block = TypeVar("Block")


def cut_into_blocks(rows: Rows) -> list[Rows]:
    """Cut rows into blocks, and keep each cluster in one."""
    parts = block_slices(rows.score)
    if rows.cluster is None or len(parts) <= 1:
        return [rows[part] for part in parts]
    order = np.argsort(rows.cluster, kind="stable")
    cluster, rows = rows.cluster[order], rows[order]
    starts = np.unique(
        np.searchsorted(cluster, [cluster[part.start] for part in parts])
    )
    return [rows[start:stop] for start, stop in pairwise([*starts, len(cluster)])]


class MemorySource(BaseSource):
    """Rows in memory, as a source. Threads do not change the order of a sum."""

    def __init__(self, rows: Rows, n_threads: int = 1) -> None:
        self.blocks = cut_into_blocks(rows)
        self.n_threads = n_threads

    def sum(self, statistics: Statistics) -> list[Sums]:
        def evaluate(block: Rows) -> list[Keyed]:
            return list(statistics(block))

        return add_up(in_threads(evaluate, self.blocks, self.n_threads))

    def reduce(
        self, summarize: Callable[[Iterator[Rows]], Total], algebra: Algebra[Total]
    ) -> Total:
        return summarize(iter(self.blocks))

    def advance(self, step: Callable[[Rows], Rows]) -> None:
        for i, block in enumerate(in_threads(step, self.blocks, self.n_threads)):
            self.blocks[i] = block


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
