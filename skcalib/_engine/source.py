"""What every :class:`RowSource` does alike, and the protocol for a log in blocks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

from skcalib._engine.algebra import Algebra, Block_co, Total
from skcalib._engine.rows import Rows, RowSource, Statistics, add_up
from skcalib._engine.sample import SampleAlgebra
from skcalib._engine.shards import by_shard
from skcalib._math.sums import Keyed, Sums, combine

Result = TypeVar("Result")

#: Every key is below this, which also keeps running sums of totals sparse.
_ANY_KEY = 2**63


class Blocks(Protocol[Block_co]):
    """A log as one or more blocks. The functions passed to it can be pickled."""

    def reduce(
        self, summarize: Callable[[Iterator[Block_co]], Total], algebra: Algebra[Total]
    ) -> Total:
        """Make one pass. Each worker summarises its blocks, and the results merge."""

    def to_source(self, encode: Callable[[Block_co], Rows]) -> RowSource:
        """Store every block as ``encode(block)``. This is the last pass over them."""


class BaseSource:
    """Gives ``sum`` and ``sample`` to a source that implements ``reduce``."""

    def reduce(
        self, summarize: Callable[[Iterator[Rows]], Total], algebra: Algebra[Total]
    ) -> Total:
        raise NotImplementedError

    def sum(self, statistics: Statistics) -> list[Sums]:
        return self.reduce(partial(_sum_blocks, statistics), SumsAlgebra())

    def sample(self, max_rows: int) -> Rows:
        algebra = SampleAlgebra(max_rows)
        return self.reduce(algebra.merge, algebra)


def _sum_blocks(statistics: Statistics, blocks: Iterator[Rows]) -> list[Sums]:
    return add_up(combine(statistics(rows)) for rows in blocks)


class LocalSource(BaseSource):
    """Blocks on this machine. Threads do not change the order of a sum."""

    n_threads: int

    def each(self, function: Callable[[Any], Result]) -> Iterator[Result]:
        """Make one pass, and yield ``function(block)`` in order."""
        raise NotImplementedError

    def reduce(
        self, summarize: Callable[[Iterator[Any]], Total], algebra: Algebra[Total]
    ) -> Total:
        return summarize(self.each(lambda block: block))

    def sum(self, statistics: Statistics) -> list[Sums]:
        def sum_block(rows: Rows) -> Iterable[Keyed | Sums]:
            # Only a thread that works ahead needs to hold all of a block's sums.
            sums = combine(statistics(rows))
            return sums if self.n_threads == 1 else list(sums)

        return add_up(self.each(sum_block))


class SumsAlgebra:
    """Merges lists of sums by key."""

    def merge(self, totals: Iterable[list[Sums]]) -> list[Sums]:
        return add_up([sums.to_keyed(_ANY_KEY) for sums in total] for total in totals)

    def split(self, total: list[Sums], n_shards: int) -> Sequence[list[Sums]]:
        shards: list[list[Sums]] = [[] for _ in range(n_shards)]
        for sums in total:
            for shard, at in zip(shards, by_shard(sums.keys, n_shards), strict=True):
                shard.append(sums.select(at))
        return shards
