"""Copy a table to scratch files on this machine, and make passes over them."""

import errno
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import duckdb
import pyarrow as pa
from tqdm import tqdm

from skcalib._engine.rows import Rows
from skcalib._engine.scratch import BlockStep, StoredBlocks, store, update
from skcalib._engine.source import LocalSource
from skcalib._engine.tables import gather_tables
from skcalib._math.blocks import in_threads
from skcalib.duckdb._table import DuckDBTable, PathLike, Source, quote, with_durations

Result = TypeVar("Result")

#: The size of a block. Larger ones share the work of a survey among more rows, and take
#: several times their size in memory.
BLOCK_BYTES = 2**26
#: The rows that DuckDB hands over at a time. Blocks are made of whole batches.
BATCH_ROWS = 2**16
#: DuckDB sorts on disk beyond this, where clusters have to be brought together.
MEMORY_LIMIT = "2GB"


class DiskSource(StoredBlocks, LocalSource):
    """Blocks in a folder, whose passes show on a progress bar."""

    def __init__(self, folder: Path, progress: tqdm, n_threads: int) -> None:
        self.folder, self.progress, self.n_threads = folder, progress, n_threads
        self.steps: list[BlockStep] = []
        self.n_rows = self.n_passes = 0

    def fill(self, tables: Iterable[pa.Table], n_rows: int | None) -> None:
        """Write the user's table, which is expected to have this many rows."""
        if self.folder.exists():
            shutil.rmtree(self.folder)  # A second reading replaces the first.
        self.folder.mkdir()
        self._start_pass("Reading", n_rows)
        for table in store(self.folder, tables, []):
            self.n_rows += len(table)
            self.progress.update(len(table))

    def _add_step(self, step: BlockStep) -> None:
        self.steps.append(step)

    def each(self, function: Callable[[Any], Result]) -> Iterator[Result]:
        """Bring every block up to date, and yield ``function(block)``."""
        steps, self.steps = self.steps, []
        self.n_passes += 1
        self._start_pass(f"Pass {self.n_passes}", self.n_rows)

        def visit(path: Path) -> list[tuple[int, Result]]:
            return [(_length(block), function(block)) for block in update(path, steps)]

        for results in in_threads(visit, sorted(self.folder.iterdir()), self.n_threads):
            for n_rows, result in results:
                self.progress.update(n_rows)
                yield result

    def _start_pass(self, name: str, n_rows: int | None) -> None:
        self.progress.set_description(name, refresh=False)
        self.progress.reset(n_rows)


def _length(block: Rows | pa.Table) -> int:
    return len(block.y if isinstance(block, Rows) else block)


class ScratchTable(DuckDBTable):
    """An ``ExternalTable``, which reads its columns into an empty ``DiskSource``."""

    def __init__(
        self,
        source: Source,
        connection: duckdb.DuckDBPyConnection,
        new_blocks: Callable[[], DiskSource],
    ) -> None:
        super().__init__(source, connection)
        self.new_blocks = new_blocks

    def read(self, names: Sequence[str], together: Sequence[str] = ()) -> DiskSource:
        columns = self.select(names)
        if together:
            # Rows without a value are spread out, since there may be very many.
            missing, values = f"{quote(together[0])} IS NULL", self.select(together)
            key = f"IF({missing}, hash(row_number() OVER ()), hash({values}))"
            relation = self.relation.project(f"{columns}, {key}")
            relation = relation.order(f"#{len(names) + 1}")
        else:
            relation = self.relation.project(columns)
        with self.naming_the_bad_part():
            # Parquet files state their rows, while a relation would have to be run.
            n_rows = len(self.relation) if self.files else None
        blocks = self.new_blocks()
        blocks.fill(self._tables(relation, names), n_rows)
        if not blocks.n_rows:
            raise ValueError("source has no rows. Check its path and its filters.")
        return blocks

    def _tables(
        self, relation: duckdb.DuckDBPyRelation, names: Sequence[str]
    ) -> Iterator[pa.Table]:
        types = list(map(self.duration_type, names))
        with self.naming_the_bad_part(), relation.to_arrow_reader(BATCH_ROWS) as reader:
            for table in gather_tables(names, reader, BLOCK_BYTES):
                columns = list(map(with_durations, table.columns, types))
                yield pa.table(columns, list(names))


@contextmanager
def open_table(
    source: Source,
    scratch_dir: PathLike | None,
    verbose: bool | None,
    n_threads: int = 1,
) -> Iterator[ScratchTable]:
    """Open a table for several passes, and leave no file behind however those end."""
    with ExitStack() as stack:
        folder = TemporaryDirectory(prefix="skcalib-", dir=scratch_dir)
        scratch = Path(stack.enter_context(folder))
        config = {"temp_directory": str(scratch / "sort"), "memory_limit": MEMORY_LIMIT}
        connection = stack.enter_context(duckdb.connect(config=dict(config)))
        connection.execute("SET enable_progress_bar = false")  # Ours is the only one.
        disable = None if verbose is None else not verbose
        progress = stack.enter_context(
            tqdm(unit=" rows", unit_scale=True, disable=disable)
        )
        new_blocks = partial(DiskSource, scratch / "blocks", progress, n_threads)
        try:
            yield ScratchTable(source, connection, new_blocks)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise OSError(
                error.errno,
                f"The disk is full: {scratch.parent} has no room for scratch files. "
                "They take about 200 bytes a row. Free some space, or name a folder on "
                "another disk as scratch_dir.",
            ) from error
