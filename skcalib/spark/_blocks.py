"""Python objects spread over a cluster: a DataFrame with one pickle in each row.

The JVM moves whole blocks as bytes, so a pass pays nothing to convert single rows.
"""

import logging
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql.functions import spark_partition_id

from skcalib._engine.algebra import Algebra, Total

#: The size of a block of the user's table. Larger ones share the work of a survey among
#: more rows, and take more of the executors' memory.
BLOCK_BYTES = 2**24
#: The driver merges the totals of this many partitions at most. More are shuffled.
FAN_IN = 4
#: The most tasks that share the merging of one pass.
MAX_SHARDS = 200

_SCHEMA = "shard int, pickle binary"
_logger = logging.getLogger("skcalib.spark")


class Pickles:
    """Cached objects. ``caches`` releases whatever is still cached on exit."""

    def __init__(self, frame: DataFrame, caches: ExitStack) -> None:
        self.frame, self.caches = frame.persist(), caches
        caches.callback(self.release)
        # This fills the cache, after which that of the parent may go.
        self.n_partitions = frame.select(spark_partition_id()).distinct().count()

    @classmethod
    def read(
        cls, frame: DataFrame, caches: ExitStack, together: Column | None = None
    ) -> "Pickles":
        """Read a frame, once, into blocks that are pyarrow tables.

        Rows with equal values of ``together`` are shuffled into one block.
        """
        _logger.info("Reading the frame")
        names = frame.columns
        if together is not None:
            frame = frame.select("*", together)
        # mapInArrow would parse the dots and backticks of a name.
        plain = frame.toDF(*(f"c{i}" for i in range(len(frame.columns))))
        if together is not None:
            key = plain.columns[-1]
            plain = plain.repartition(key).sortWithinPartitions(key)
        return cls(plain.mapInArrow(partial(_gather_tables, names), _SCHEMA), caches)

    def release(self) -> None:
        """Drop the cache. Spark can still compute the blocks again."""
        self.frame.unpersist(blocking=True)

    def map(self, function: Callable[[Any], Iterable[Any]]) -> "Pickles":
        """Cache the objects that ``function`` makes of each one."""
        _logger.info("Caching %d partitions", self.n_partitions)
        return Pickles(_run(self.frame, partial(_each, function)), self.caches)

    def reduce(
        self, summarize: Callable[[Iterator[Any]], Total], algebra: Algebra[Total]
    ) -> Total:
        """Summarise each partition's blocks, and merge the results."""
        _logger.info("Summing %d partitions", self.n_partitions)
        n_shards = min(-(-self.n_partitions // FAN_IN), MAX_SHARDS)
        totals = _run(self.frame, partial(_shards, summarize, algebra, n_shards))
        if n_shards > 1:
            shuffled = totals.repartition(n_shards, "shard")
            totals = _run(shuffled, partial(_shards, algebra.merge, algebra, 1))
        return algebra.merge(_load(row.pickle) for row in totals.collect())


@dataclass(frozen=True)
class _Refusal:
    """Bad input, sent on as data. A raised error would be retried, then wrapped."""

    kind: type[Exception]
    message: str


def _dump(shard: int, item: Any) -> pa.RecordBatch:
    payload = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
    columns = {"shard": pa.array([shard], pa.int32()), "pickle": pa.array([payload])}
    return pa.record_batch(columns)


def _load(payload: Any) -> Any:
    item = pickle.loads(payload)
    if isinstance(item, _Refusal):
        raise item.kind(item.message)
    return item


def _gather_tables(
    names: list[str], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Join batches into blocks. A column beyond ``names`` is a sorted key."""
    held: list[pa.RecordBatch] = []
    n_bytes = 0
    for batch in filter(len, batches):
        # A full block still takes the rows that go on with its last key.
        cut = 0
        if held and batch.num_columns > len(names):
            keys = batch.columns[-1].to_numpy()
            cut = int(np.searchsorted(keys, held[-1].columns[-1][-1].as_py(), "right"))
        if n_bytes >= BLOCK_BYTES and cut < len(batch):
            yield _dump(0, _table([*held, batch.slice(0, cut)], names))
            held, n_bytes, batch = [], 0, batch.slice(cut)
        held.append(batch)
        n_bytes += batch.nbytes
    if held:
        yield _dump(0, _table(held, names))


def _table(batches: list[pa.RecordBatch], names: list[str]) -> pa.Table:
    table = pa.Table.from_batches(batches).select(range(len(names)))
    return table.combine_chunks().rename_columns(names)


def _run(
    frame: DataFrame, task: Callable[[Iterator[Any]], Iterable[tuple[int, Any]]]
) -> DataFrame:
    """Give ``task`` the objects of each partition that has any."""

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        payloads = (row.as_buffer() for batch in batches for row in batch["pickle"])
        if (first := next(payloads, None)) is None:
            return
        try:
            for shard, item in task(map(_load, chain([first], payloads))):
                yield _dump(shard, item)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            yield _dump(0, _Refusal(kind, str(error)))
            deque(payloads, maxlen=0)  # Spark reuses only workers that read to the end.

    return frame.mapInArrow(run, _SCHEMA)


def _each(
    function: Callable[[Any], Iterable[Any]], blocks: Iterator[Any]
) -> Iterator[tuple[int, Any]]:
    return ((0, item) for block in blocks for item in function(block))


def _shards(
    summarize: Callable[[Iterator[Any]], Total],
    algebra: Algebra[Total],
    n_shards: int,
    items: Iterator[Any],
) -> Iterable[tuple[int, Total]]:
    total = summarize(items)
    return enumerate(algebra.split(total, n_shards) if n_shards > 1 else [total])
