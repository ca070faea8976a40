"""Cut arrays into blocks that stay in the cache, and work on them in threads."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")

#: Scores per block in memory. Smaller blocks stay in a faster cache, and larger ones
#: spend less time in Python, where threads wait for one another.
BLOCK_SIZE = 2**17


def in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], n_threads: int
) -> Iterator[Result]:
    """Yield ``function(item)`` in order, working at most ``n_threads`` items ahead."""
    if n_threads == 1 or len(items) < 2:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(n_threads) as pool:
        ahead = [pool.submit(function, item) for item in items[:n_threads]]
        for item in items[n_threads:]:
            ahead.append(pool.submit(function, item))
            yield ahead.pop(0).result()
        yield from (future.result() for future in ahead)


def block_slices(score: np.ndarray) -> list[slice]:
    """Cut the rows of a score into blocks."""
    size = max(1, BLOCK_SIZE // math.prod(score.shape[1:]))
    return [slice(start, start + size) for start in range(0, len(score), size)]
