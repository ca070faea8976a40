"""Make passes over blocks that are on a cluster.

Sending every row from the JVM to Python costs several times as much as a pass's own
work. So an executor keeps each of its partitions in Spark's local directory, with all
that the fit has derived from it, and a pass sends it only the partition's number.

Spark runs a task where its partition is cached if it can, but does not promise to. A
task that does not find its partition up to date reports it as missed. A second job
then rebuilds those from Spark's cache, by replaying every step of the fit.
"""

import gc
import logging
import os
import pickle
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, Generic, NamedTuple
from uuid import uuid4

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import DataFrame
from pyspark.sql.functions import col

from skcalib._engine.algebra import Algebra, Total
from skcalib._engine.scratch import BlockStep, StoredBlocks, store, update

#: The driver merges the totals of this many partitions at most. More are shuffled.
FAN_IN = 4
#: The most tasks that share the merging of one pass.
MAX_SHARDS = 200

_SCHEMA = "shard int, pickle binary"
_logger = logging.getLogger("skcalib.spark")


class SparkSource(StoredBlocks):
    """A frame of blocks, which stays cached until ``release``.

    Its columns are "partition" and "pickle", which holds a pyarrow table.
    """

    def __init__(self, blocks: DataFrame) -> None:
        self.blocks, self.name = blocks.persist(), f"skcalib-{uuid4().hex}"
        self.partitions: list[int] = []
        self.steps: list[bytes] = []
        #: How many steps the executors' files have had, or None if there are no files.
        self.n_applied: int | None = None

    def fill_cache(self) -> None:
        """Read the user's frame, for the only time."""
        _logger.info("Reading the frame")
        numbers = self.blocks.select("partition").distinct().collect()
        self.partitions = [row.partition for row in numbers]

    def release(self) -> None:
        """Remove the executors' files, and drop the cache."""
        try:
            if self.n_applied is not None:
                self.n_applied, remove = None, partial(_remove, self.name)
                self.blocks.select("partition").mapInArrow(remove, _SCHEMA).collect()
        finally:
            self.blocks.unpersist(blocking=True)

    def reduce(
        self, summarize: Callable[[Iterator[Any]], Total], algebra: Algebra[Total]
    ) -> Total:
        totals: list[Total] = []
        missed = self.partitions
        done, self.n_applied = self.n_applied, len(self.steps)
        if done is not None:
            _logger.info("Summing %d partitions", len(self.partitions))
            task = _Task(self.name, done, self.steps[done:], summarize, algebra)
            totals, missed = _run(task, self.blocks.select("partition"), len(missed))
        if missed:
            _logger.info("Copying and summing %d partitions", len(missed))
            task = _Task(self.name, 0, self.steps, summarize, algebra)
            blocks = self.blocks
            if len(missed) < len(self.partitions):
                blocks = blocks.where(col("partition").isin(missed))
            totals += _run(task, blocks, len(missed)).totals
        return algebra.merge(totals)

    def _add_step(self, step: BlockStep) -> None:
        self.steps.append(cloudpickle.dumps(step))


class _Result(NamedTuple, Generic[Total]):
    """The totals of some partitions, and the numbers of those that were not found."""

    totals: list[Total]
    missed: list[int]


@dataclass(frozen=True)
class _Refusal:
    """Bad input, sent on as data. A raised error would be retried, then wrapped."""

    kind: type[Exception]
    message: str


@dataclass(frozen=True)
class _Task(Generic[Total]):
    """One pass, over blocks that have had ``n_applied`` steps and need ``steps``."""

    name: str
    n_applied: int
    steps: Sequence[bytes]
    summarize: Callable[[Iterator[Any]], Total]
    algebra: Algebra[Total]

    def results(
        self, n_shards: int, batches: Iterable[pa.RecordBatch]
    ) -> list[_Result[Total]]:
        """Summarise a task's blocks, and return a result for each shard."""
        missed: list[int] = []
        blocks = self._blocks(batches, missed)
        if (first := next(blocks, None)) is None:
            return [_Result([], missed)]
        total = self.summarize(chain([first], blocks))
        shards = self.algebra.split(total, n_shards) if n_shards > 1 else [total]
        return [_Result([part], [] if i else missed) for i, part in enumerate(shards)]

    def _blocks(
        self, batches: Iterable[pa.RecordBatch], missed: list[int]
    ) -> Iterator[Any]:
        """Yield blocks that are up to date, from the batches or else from files."""
        steps, root = [pickle.loads(step) for step in self.steps], _root(self.name)
        rows = (row for batch in batches for row in _rows(batch))
        for partition, own in groupby(rows, itemgetter(0)):
            # A folder has a private name while it is in use, so that a task which is
            # retried never takes up a half-finished one.
            folder = root / f"{partition}-{uuid4().hex}"
            payloads = (payload for _, payload in own)
            if (first := next(payloads)) is not None:
                for stale in root.glob(f"{partition}-*"):
                    shutil.rmtree(stale, ignore_errors=True)
                folder.mkdir(parents=True)
                tables = map(pickle.loads, chain([first], payloads))
                yield from store(folder, tables, steps)
            else:
                try:
                    (root / f"{partition}-{self.n_applied}").rename(folder)
                except FileNotFoundError:
                    missed.append(partition)
                    continue
                for path in sorted(folder.iterdir()):
                    yield from update(path, steps)
            folder.rename(root / f"{partition}-{self.n_applied + len(steps)}")


def _rows(batch: pa.RecordBatch) -> Iterator[tuple[int, Any]]:
    """Yield each block's partition, and its pickle if the job was sent those."""
    sent = "pickle" in batch.schema.names
    for i, partition in enumerate(batch["partition"].to_pylist()):
        yield partition, batch["pickle"][i].as_buffer() if sent else None


def _root(name: str) -> Path:
    """Return a fit's folder, in a directory that Spark removes with the executor."""
    return Path(os.environ["SPARK_LOCAL_DIRS"].split(",")[0], name)


def _remove(name: str, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    deque(batches, maxlen=0)
    shutil.rmtree(_root(name), ignore_errors=True)
    return iter(())


def _run(task: _Task[Total], blocks: DataFrame, n_partitions: int) -> _Result[Total]:
    """Run one job. With many partitions, executors merge the totals by shard."""
    n_shards = min(-(-n_partitions // FAN_IN), MAX_SHARDS)
    results = _map(blocks, partial(task.results, n_shards))
    if n_shards > 1:
        shuffled = results.repartition(n_shards, "shard")
        results = _map(shuffled, partial(_merge_shards, task.algebra))
    return _merge(task.algebra, (row.pickle for row in results.collect()))


def _merge_shards(
    algebra: Algebra[Total], batches: Iterable[pa.RecordBatch]
) -> list[_Result[Total]]:
    return [_merge(algebra, (row.as_buffer() for b in batches for row in b["pickle"]))]


def _merge(algebra: Algebra[Total], payloads: Iterable[bytes]) -> _Result[Total]:
    missed: list[int] = []

    def totals() -> Iterator[Total]:
        for result in map(pickle.loads, payloads):
            if isinstance(result, _Refusal):
                raise result.kind(result.message)
            missed.extend(result.missed)
            yield from result.totals

    if (first := next(parts := totals(), None)) is None:
        return _Result([], missed)
    return _Result([algebra.merge(chain([first], parts))], missed)


def _map(
    frame: DataFrame, task: Callable[[Iterable[pa.RecordBatch]], Sequence[object]]
) -> DataFrame:
    """Run ``task`` on each partition, and pickle its result for each shard."""

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        _freeze_imports()
        try:
            results = task(batches)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            results = [_Refusal(kind, str(error))]
            deque(batches, maxlen=0)  # Spark reuses only workers that read to the end.
        for shard, result in enumerate(results):
            shards, payloads = pa.array([shard], pa.int32()), [pickle.dumps(result, 5)]
            yield pa.record_batch({"shard": shards, "pickle": payloads})

    return frame.mapInArrow(run, _SCHEMA)


@cache
def _freeze_imports() -> None:
    """Hide the objects that a worker has so far from the garbage collector, once.

    PySpark collects garbage after every task. With scikit-learn imported, that takes
    longer than a pass over a million rows.
    """
    gc.collect()
    gc.freeze()
