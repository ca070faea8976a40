"""The calibrators' view of rows that are on a cluster."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial

from pyspark import cloudpickle

from skcalib._engine.rows import Rows, Statistics, add_up
from skcalib._engine.shards import by_shard
from skcalib._math.sums import Sums
from skcalib.spark._blocks import Blocks

#: Once this many steps wait, their result is cached. A step is cheap beside moving
#: the state that it leaves, so replaying a few is the faster choice.
MAX_PENDING = 32
#: Every key is below this, which also keeps running sums of totals sparse.
_ANY_KEY = 2**63


class SparkSource:
    """A ``RowSource`` of cached blocks. Steps wait, and each pass replays them."""

    def __init__(self, blocks: Blocks) -> None:
        self.start = self.blocks = blocks
        self.steps: list[bytes] = []
        self.n_cached = 0

    def sum(self, statistics: Statistics) -> list[Sums]:
        if len(self.steps) - self.n_cached >= MAX_PENDING:
            if self.blocks is not self.start:
                self.blocks.release()
            # Always from the start: each cache that is built on another can double
            # the time that Spark takes to plan a query.
            self.blocks = self.start.map(_Replay(self.steps))
            self.n_cached = len(self.steps)
        pending = _Replay(self.steps[self.n_cached :])
        summarize = partial(_sum_blocks, pending, statistics)
        return self.blocks.reduce(summarize, _SumsAlgebra())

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


def _sum_blocks(
    replay: _Replay, statistics: Statistics, blocks: Iterator[Rows]
) -> list[Sums]:
    # A block is empty if all of its rows had weight zero.
    return add_up(statistics(replay(rows)) for rows in blocks if len(rows.y))


class _SumsAlgebra:
    def merge(self, totals: Iterable[list[Sums]]) -> list[Sums]:
        return add_up([sums.to_keyed(_ANY_KEY) for sums in total] for total in totals)

    def split(self, total: list[Sums], n_shards: int) -> list[list[Sums]]:
        shards: list[list[Sums]] = [[] for _ in range(n_shards)]
        for sums in total:
            for shard, at in zip(shards, by_shard(sums.keys, n_shards), strict=True):
                shard.append(sums.select(at))
        return shards
