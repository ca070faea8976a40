"""Divide keys among the tasks that merge their totals."""

import narwhals.stable.v2 as nw
import numpy as np


def by_shard(keys: np.ndarray, n_shards: int) -> list[np.ndarray]:
    """Return the positions of each shard's keys, by a hash that all workers share."""
    hash_array = nw.dependencies.get_pandas().util.hash_array
    shard = (hash_array(keys, categorize=False) % n_shards).astype(np.int16)
    ends = np.cumsum(np.bincount(shard, minlength=n_shards))
    return np.split(np.argsort(shard, kind="stable"), ends[:-1])
