"""Cut a stream of Arrow batches into the blocks that a fit reads. Needs pyarrow."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa


def gather_tables(
    names: Sequence[str], batches: Iterable[pa.RecordBatch], block_bytes: int
) -> Iterator[pa.Table]:
    """Join batches into tables of about this size, with these column names.

    A column beyond ``names`` is a sorted key, whose equal values stay in one table.
    """
    held: list[pa.RecordBatch] = []
    n_bytes = 0
    for batch in filter(len, batches):
        # A full block still takes the rows that go on with its last key.
        cut = 0
        if held and batch.num_columns > len(names):
            keys, last = batch.columns[-1].to_numpy(), held[-1].columns[-1].to_numpy()
            cut = int(np.searchsorted(keys, last[-1], "right"))
        if n_bytes >= block_bytes and cut < len(batch):
            yield _table([*held, batch.slice(0, cut)], names)
            held, n_bytes, batch = [], 0, batch.slice(cut)
        held.append(batch)
        n_bytes += batch.nbytes
    if held:
        yield _table(held, names)


def _table(batches: list[pa.RecordBatch], names: Sequence[str]) -> pa.Table:
    table = pa.Table.from_batches(batches).select(range(len(names)))
    return table.combine_chunks().rename_columns(list(names))
