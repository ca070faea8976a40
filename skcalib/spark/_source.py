"""The calibrators' view of rows that are on a cluster."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import pyarrow as pa
from pyspark import cloudpickle

from skcalib._engine.algebra import Algebra, Total
from skcalib._engine.memory import cut_into_blocks
from skcalib._engine.rows import Rows
from skcalib._engine.source import BaseSource
from skcalib.spark._blocks import Pickles

#: Once this many steps wait, their result is cached. A step is cheap beside moving
#: the state that it leaves, so replaying a few is the faster choice.
MAX_PENDING = 32


class SparkBlocks:
    """Cached pyarrow tables, as ``Blocks``."""

    def __init__(self, tables: Pickles) -> None:
        self.tables = tables

    def reduce(
        self, summarize: Callable[[Iterator[pa.Table]], Total], algebra: Algebra[Total]
    ) -> Total:
        return self.tables.reduce(summarize, algebra)

    def to_source(self, encode: Callable[[pa.Table], Rows]) -> "SparkSource":
        blocks = self.tables.map(lambda table: cut_into_blocks(encode(table)))
        self.tables.release()
        return SparkSource(blocks)


class SparkSource(BaseSource):
    """A ``RowSource`` of cached blocks. Steps wait, and each pass replays them."""

    def __init__(self, blocks: Pickles) -> None:
        self.start = self.blocks = blocks
        self.steps: list[bytes] = []
        self.n_cached = 0

    def reduce(
        self, summarize: Callable[[Iterator[Rows]], Total], algebra: Algebra[Total]
    ) -> Total:
        if len(self.steps) - self.n_cached >= MAX_PENDING:
            if self.blocks is not self.start:
                self.blocks.release()
            # Always from the start: each cache that is built on another can double
            # the time that Spark takes to plan a query.
            replay = _Replay(self.steps)
            self.blocks = self.start.map(lambda rows: [replay(rows)])
            self.n_cached = len(self.steps)
        pending = _Replay(self.steps[self.n_cached :])
        return self.blocks.reduce(lambda rows: summarize(map(pending, rows)), algebra)

    def advance(self, step: Callable[[Rows], Rows]) -> None:
        # Pickled at once, since the caller may go on to change what the step holds.
        self.steps.append(cloudpickle.dumps(step))


class _Replay:
    """Applies pickled steps in order, loading them once for all of a task's blocks."""

    def __init__(self, pickles: Sequence[bytes]) -> None:
        self.pickles = tuple(pickles)

    @cached_property
    def steps(self) -> list[Callable[[Rows], Rows]]:
        return [pickle.loads(step) for step in self.pickles]

    def __call__(self, rows: Rows) -> Rows:
        for step in self.steps:
            rows = step(rows)
        return rows
