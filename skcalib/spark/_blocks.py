"""Read a DataFrame into blocks: a cached DataFrame with a pickled table in each row.

The JVM moves whole blocks as bytes, so nothing converts single rows a second time.
"""

import pickle
from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql.functions import spark_partition_id

from skcalib._engine.tables import gather_tables

#: The size of a block. Larger ones share the work of a survey among more rows, and take
#: more of the executors' memory.
BLOCK_BYTES = 2**24


def read_blocks(frame: DataFrame, together: Column | None) -> DataFrame:
    """Return the columns "partition" and "pickle", which holds a pyarrow table.

    Rows with equal values of ``together`` are shuffled into one block.
    """
    names = frame.columns
    if together is not None:
        frame = frame.select("*", together)
    # mapInArrow would parse the dots and backticks of a name.
    plain = frame.toDF(*(f"c{i}" for i in range(len(frame.columns))))
    if together is not None:
        key = plain.columns[-1]
        plain = plain.repartition(key).sortWithinPartitions(key)
    blocks = plain.mapInArrow(partial(_pickle_tables, names), "pickle binary")
    return blocks.withColumn("partition", spark_partition_id())


def _pickle_tables(
    names: list[str], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for table in gather_tables(names, batches, BLOCK_BYTES):
        yield pa.record_batch({"pickle": [pickle.dumps(table, 5)]})
