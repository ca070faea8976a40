"""Hash values alike on every machine, and divide them among the tasks of a cluster."""

from zlib import adler32, crc32

import numpy as np

from skcalib._data.fields import is_whole
from skcalib._data.observations import hash_rows


def hash_values(values: np.ndarray) -> np.ndarray:
    """Hash the distinct values of a column. A number's dtype does not matter.

    Python's own ``hash`` would not do, since it salts strings in each process.
    """
    if len(values) and isinstance(values[0], str):
        texts = [text.encode(errors="surrogatepass") for text in values.tolist()]
        return hash_rows(np.fromiter(map(f, texts), np.int64) for f in (crc32, adler32))
    if values.dtype == object:
        values = (values % 2**64).astype(np.uint64)
    elif values.dtype.kind == "f":
        numbers = values.astype(np.float64)
        whole = is_whole(numbers) & (np.abs(numbers) < 2.0**63)
        values = numbers.view(np.int64).copy()
        values[whole] = numbers[whole]
    return hash_rows([values])


def by_shard(keys: np.ndarray, n_shards: int) -> list[np.ndarray]:
    """Return the positions of each shard's keys."""
    shard = (hash_values(keys) % n_shards).astype(np.int16)
    ends = np.cumsum(np.bincount(shard, minlength=n_shards))
    return np.split(np.argsort(shard, kind="stable"), ends[:-1])
