"""Describe a Spark DataFrame as the table that a fit reads."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame, types
from pyspark.sql.functions import (
    col,
    monotonically_increasing_id,
    spark_partition_id,
    when,
    xxhash64,
)

from skcalib._engine.tables import gather_tables
from skcalib.spark._source import SparkSource

#: The size of a block. Larger ones share the work of a survey among more rows, and take
#: more of the executors' memory.
BLOCK_BYTES = 2**24

NUMBERS = (types.NumericType, types.BooleanType)
#: Dates match their text in ISO 8601.
TEXTS = (
    types.StringType,
    types.DateType,
    types.TimestampType,
    types.TimestampNTZType,
    types.DayTimeIntervalType,
)


class SparkTable(ExitStack):
    """An ``ExternalTable``. On exit it releases whatever is still cached."""

    parameter = "spark_frame"

    def __init__(self, frame: DataFrame, *, may_stream: bool = False) -> None:
        super().__init__()
        if not isinstance(frame, DataFrame):
            raise TypeError(
                f"spark_frame must be a PySpark DataFrame, not {type(frame).__module__}"
                f".{type(frame).__name__}. For rows in memory, use the model's own "
                "methods."
            )
        if frame.isStreaming and not may_stream:
            raise ValueError(
                "spark_frame is a stream, but this takes several passes. Write it to "
                "a table, and read that."
            )
        self.frame, self.columns = frame, frame.columns
        self.types = {field.name: field.dataType for field in frame.schema}
        if repeated := [name for name in self.columns if self.columns.count(name) > 1]:
            raise ValueError(
                f"spark_frame has several columns named {repeated[0]!r}. Drop or "
                "rename all but one."
            )

    def is_readable(self, name: str) -> bool:
        return isinstance(self.types[name], (*NUMBERS, *TEXTS, types.NullType))

    def read(self, names: Sequence[str], together: Sequence[str] = ()) -> SparkSource:
        self.close()  # A second reading replaces the first.
        columns = [self.column(name) for name in names]
        if together:
            # Rows without a value are spread out, since there may be very many.
            missing, values = named(together[0]).isNull(), map(named, together)
            key = when(missing, monotonically_increasing_id())
            columns.append(key.otherwise(xxhash64(*values)))
        # mapInArrow would parse the dots and backticks of a name.
        plain = [f"c{i}" for i in range(len(columns))]
        frame = self.frame.select(columns).toDF(*plain)
        if together:
            frame = frame.repartition(plain[-1]).sortWithinPartitions(plain[-1])
        # The JVM moves a pickled block as bytes, so no row is converted a second time.
        blocks = frame.mapInArrow(partial(_pickle_tables, names), "pickle binary")
        source = SparkSource(blocks.withColumn("partition", spark_partition_id()))
        self.callback(source.release)
        source.fill_cache()
        if not source.partitions:
            raise ValueError("spark_frame has no rows. Check its filters.")
        return source

    def column(self, name: str) -> Column:
        """Return a column in a type that reaches Python as it does by ``toPandas``."""
        kind = self.types[name]
        if not self.is_readable(name):
            raise TypeError(
                f"Column {name!r} has the type {kind.simpleString()}, but must hold "
                "strings, numbers, booleans or dates. Cast it, or take one item of it."
            )
        if isinstance(kind, types.TimestampType):
            return named(name).cast("timestamp_ntz").alias(name)
        return named(name)


def _pickle_tables(
    names: Sequence[str], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for table in gather_tables(names, batches, BLOCK_BYTES):
        yield pa.record_batch({"pickle": [pickle.dumps(table, 5)]})


def named(name: str) -> Column:
    """Refer to a column whose name may hold dots and backticks."""
    return col("`" + name.replace("`", "``") + "`")
