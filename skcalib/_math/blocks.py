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
    """Yield ``function(item)`` in order, working on ``n_threads`` items at a time."""
    if n_threads == 1 or len(items) < 2:
        yield from map(function, items)
        return
    # The caller is one of the threads. If it only waited, each result would wake it to
    # compete with the others for the interpreter's lock.
    with ThreadPoolExecutor(n_threads - 1) as pool:
        for start in range(0, len(items), n_threads):
            others = pool.map(function, items[start + 1 : start + n_threads])
            yield function(items[start])
            yield from others


def block_slices(score: np.ndarray) -> list[slice]:
    """Cut the rows of a score into blocks."""
    size = max(1, BLOCK_SIZE // math.prod(score.shape[1:]))
    return [slice(start, start + size) for start in range(0, len(score), size)]
