"""Measure time and peak memory, each run in a forked process of its own."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

from reporting import cpu_seconds
from threadpoolctl import threadpool_limits

#: The bytes in one unit of ``ru_maxrss``.
RSS_UNIT = 1 if sys.platform == "darwin" else 1024
# A forked child inherits this, so the functions and their data need no pickling.
_STEPS = []


@dataclass(frozen=True)
class Cost:
    """CPU seconds and results of some steps, and the peak bytes that they added."""

    seconds: list[float]
    result: Any
    memory: int


def _run(repeats):
    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT

    with threadpool_limits(1):
        before = peak()
        runs = [[cpu_seconds(step) for step in _STEPS]]
        memory = peak() - before
        runs += [[cpu_seconds(step) for step in _STEPS] for _ in range(repeats - 1)]
    seconds = [min(s for s, _ in step) for step in zip(*runs, strict=True)]
    return Cost(seconds, runs[-1][-1][1], memory)


def measure(*steps, repeats=1):
    """Run the steps in order on one thread. Only the last one's result comes back."""
    _STEPS[:] = steps
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_run, repeats).result()


def wall_seconds(n_processes, function, *args):
    """Return the time until each of some forked processes has made the same call."""
    fork, start = multiprocessing.get_context("fork"), time.perf_counter()
    processes = [fork.Process(target=function, args=args) for _ in range(n_processes)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return time.perf_counter() - start
