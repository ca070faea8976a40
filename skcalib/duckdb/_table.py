"""Describe Parquet files or a DuckDB relation, and read its columns into Arrow."""

import base64
import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import duckdb
import numpy as np
import pyarrow as pa

PathLike: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = PathLike | Sequence[PathLike] | duckdb.DuckDBPyRelation

_NESTED = ("list", "array", "struct", "map", "union")


class DuckDBTable:
    """The columns of a source, as ``relation``. ``files`` is empty for a relation."""

    parameter = "source"

    def __init__(self, source: Source, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection
        self.files: list[str] = []
        self._arrow_types: dict[str, set[pa.DataType]] = {}
        if isinstance(source, duckdb.DuckDBPyRelation):
            self.set_relation(source)
        else:
            self.files = _find_files(source, connection)
            with self.naming_the_bad_part():
                self.set_relation(connection.read_parquet(self.files))
                self._arrow_types = _find_arrow_types(self.files, connection)

    def set_relation(self, relation: duckdb.DuckDBPyRelation) -> None:
        """Take the rows from a relation. Its durations keep the files' units."""
        self.relation, self.columns = relation, relation.columns
        self.types = dict(zip(self.columns, relation.types, strict=True))
        if len({name.lower() for name in self.columns}) < len(self.columns):
            raise ValueError(
                f"source repeats a name among its columns {self.columns}. Drop or "
                "rename all but one."
            )

    def is_readable(self, name: str) -> bool:
        return self.types[name].id not in _NESTED

    def select(self, names: Sequence[str]) -> str:
        """Return the SQL for some columns that can be fields, or refuse their types."""
        for name in names:
            if not self.is_readable(name):
                raise TypeError(
                    f"Column {name!r} has the type {self.types[name]}, but must hold "
                    "strings, numbers, booleans or dates. Cast it, or take one item of "
                    "it."
                )
        return ", ".join(map(quote, names))

    def duration_type(self, name: str) -> pa.DataType | None:
        """Return a column's Arrow type, if Parquet holds its durations as integers."""
        found = self._arrow_types.get(name, set())
        if not any(map(pa.types.is_duration, found)):
            return None
        if len(found) > 1:
            raise TypeError(
                f"Column {name!r} has the types {sorted(map(str, found))} in different "
                "parts of source. Write them all with durations of one unit."
            )
        return next(iter(found))

    @contextmanager
    def naming_the_bad_part(self) -> Iterator[None]:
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


def quote(name: str) -> str:
    """Write a column's name in SQL."""
    return '"' + name.replace('"', '""') + '"'


def with_durations(
    column: pa.ChunkedArray, duration_type: pa.DataType | None
) -> pa.ChunkedArray:
    """Turn intervals, or integers of a ``duration_type``, into durations.

    A month has 30 days, as in DuckDB.
    """
    if duration_type is not None:
        return column.cast(duration_type)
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


def _find_arrow_types(
    files: Sequence[str], connection: duckdb.DuckDBPyConnection
) -> dict[str, set[pa.DataType]]:
    """Return each column's types in the schemas that pandas and polars add to files.

    Parquet has no type for durations, and DuckDB does not read those schemas.
    """
    query = "SELECT DISTINCT value FROM parquet_kv_metadata(?) WHERE key = ?"
    types: dict[str, set[pa.DataType]] = {}
    for (text,) in connection.execute(query, [files, b"ARROW:schema"]).fetchall():
        for field in pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text))):
            if field.type != pa.null():  # A part in which every value is missing.
                types.setdefault(field.name, set()).add(field.type)
    return types
