"""Describe Parquet files or a DuckDB relation as the table that a fit reads."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

import duckdb
import numpy as np
import pyarrow as pa
from tqdm import tqdm

from skcalib._engine.tables import gather_tables
from skcalib.duckdb._source import DiskSource

PathLike: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = PathLike | Sequence[PathLike] | duckdb.DuckDBPyRelation

#: The size of a block. Larger ones share the work of a survey among more rows, and take
#: several times their size in memory.
BLOCK_BYTES = 2**26
#: The rows that DuckDB hands over at a time. Blocks are made of whole batches.
BATCH_ROWS = 2**16
#: DuckDB sorts on disk beyond this, where clusters have to be brought together.
MEMORY_LIMIT = "2GB"

_NESTED = ("list", "array", "struct", "map", "union")


class DuckDBTable:
    """An ``ExternalTable``. Without a ``scratch`` folder it can only be described."""

    parameter = "source"

    def __init__(
        self,
        source: Source,
        connection: duckdb.DuckDBPyConnection,
        scratch: Path | None = None,
        progress: tqdm | None = None,
        n_threads: int = 1,
    ) -> None:
        self.connection, self.scratch = connection, scratch
        self.progress, self.n_threads = progress, n_threads
        self.files: list[str] = []
        if isinstance(source, duckdb.DuckDBPyRelation):
            self.relation = source
        else:
            self.files = _find_files(source, connection)
            with self._naming_the_bad_part():
                self.relation = connection.read_parquet(self.files)
        self.columns: list[str] = self.relation.columns
        self.types = dict(zip(self.columns, self.relation.types, strict=True))
        self.source: DiskSource | None = None
        if len({name.lower() for name in self.columns}) < len(self.columns):
            raise ValueError(
                f"source repeats a name among its columns {self.columns}. Drop or "
                "rename all but one."
            )

    def is_readable(self, name: str) -> bool:
        return self.types[name].id not in _NESTED

    def read(self, names: Sequence[str], together: Sequence[str] = ()) -> DiskSource:
        assert self.scratch is not None
        assert self.progress is not None
        columns = ", ".join(map(self.column, names))
        if together:
            # Rows without a value are spread out, since there may be very many.
            values = [quote(name) for name in together]
            key = (
                f"CASE WHEN {values[0]} IS NULL THEN hash(row_number() OVER ()) "
                f"ELSE hash({', '.join(values)}) END"
            )
            relation = self.relation.project(f"{columns}, {key}")
            relation = relation.order(f"#{len(names) + 1}")
        else:
            relation = self.relation.project(columns)
        if self.source is not None:
            self.source.clear()  # A second reading replaces the first.
        self.source = DiskSource(self.scratch, self.progress, self.n_threads)
        with self._naming_the_bad_part():
            # Parquet files state their rows, while a relation would have to be run.
            n_rows = len(self.relation) if self.files else None
        self.source.fill(self._tables(relation, names), n_rows)
        if not self.source.n_rows:
            raise ValueError("source has no rows. Check its path and its filters.")
        return self.source

    def column(self, name: str) -> str:
        """Return the SQL for a column that can be a field, or refuse its type."""
        if not self.is_readable(name):
            raise TypeError(
                f"Column {name!r} has the type {self.types[name]}, but must hold "
                "strings, numbers, booleans or dates. Cast it, or take one item of it."
            )
        return quote(name)

    def _tables(
        self, relation: duckdb.DuckDBPyRelation, names: Sequence[str]
    ) -> Iterator[pa.Table]:
        with (
            self._naming_the_bad_part(),
            relation.to_arrow_reader(BATCH_ROWS) as reader,
        ):
            for table in gather_tables(names, reader, BLOCK_BYTES):
                yield pa.table(list(map(plain_array, table.columns)), list(names))

    @contextmanager
    def _naming_the_bad_part(self) -> Iterator[None]:
        """Turn a failure to read into a ValueError. Arrow may have wrapped it."""
        try:
            yield
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if os.strerror(errno.ENOSPC) in str(error):
                raise OSError(errno.ENOSPC, str(error)) from error
            # DuckDB names the file if its footer is bad, but not always for a page.
            unnamed = not any(file in str(error) for file in self.files)
            part = next(
                filter(self._is_corrupt, self.files if unnamed else []), "source"
            )
            raise ValueError(
                f"DuckDB could not read {part}: {error}\nEvery part must be a whole "
                "Parquet file with the same columns. Write it again, or leave it out."
                if self.files
                else f"DuckDB could not read source: {error}"
            ) from error

    def _is_corrupt(self, file: str) -> bool:
        try:
            self.connection.read_parquet(file).aggregate(
                "max(hash(COLUMNS(*)))"
            ).fetchall()
        except duckdb.Error:
            return True
        return False


@contextmanager
def open_table(
    source: Source,
    scratch_dir: PathLike | None,
    verbose: bool | None,
    n_threads: int = 1,
) -> Iterator[DuckDBTable]:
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
        try:
            yield DuckDBTable(
                source, connection, scratch / "blocks", progress, n_threads
            )
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise OSError(
                error.errno,
                f"The disk is full: {scratch.parent} has no room for scratch files. "
                "They take about 200 bytes a row. Free some space, or name a folder on "
                "another disk as scratch_dir.",
            ) from error


def quote(name: str) -> str:
    """Write a column's name in SQL."""
    return '"' + name.replace('"', '""') + '"'


def plain_array(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Turn intervals into durations. A month has 30 days, as in DuckDB."""
    if not pa.types.is_interval(column.type):
        return column
    array = column.combine_chunks()
    layout = [("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")]
    parts = np.frombuffer(array.buffers()[1], layout, array.offset + len(array))
    parts = parts[array.offset :]
    days = 30 * parts["months"].astype(np.int64) + parts["days"]
    # Integers, since the slots of missing values hold anything and may overflow.
    durations = (days * 86_400_000_000 + parts["nanoseconds"] // 1000).view("m8[us]")
    missing = array.is_null().to_numpy(zero_copy_only=False)
    return pa.chunked_array([pa.array(durations, mask=missing)])


def _find_files(source: object, connection: duckdb.DuckDBPyConnection) -> list[str]:
    """Expand paths, folders and globs. DuckDB does it, so that URLs work too."""
    paths = source if isinstance(source, list | tuple) and source else [source]
    files = []
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(
                "source must be a Parquet path, a glob, a list of those or a DuckDB "
                f"relation, not {type(path).__module__}.{type(path).__name__}. For "
                "rows in memory, use the model's own methods."
            )
        pattern = os.fspath(
            Path(path, "**", "*.parquet") if Path(path).is_dir() else path
        )
        found = connection.execute("FROM glob(?) ORDER BY 1", [pattern]).fetchall()
        if not found:
            raise FileNotFoundError(
                f"No file matches source={pattern!r}. Check the path."
            )
        files += [file for (file,) in found]
    return files
