"""Make passes over blocks that are in scratch files on this machine."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
from tqdm import tqdm

from skcalib._engine.algebra import Algebra, Total
from skcalib._engine.rows import Rows, Statistics, add_up
from skcalib._engine.scratch import BlockStep, StoredBlocks, store, update
from skcalib._math.blocks import in_threads
from skcalib._math.sums import Sums

Result = TypeVar("Result")


class DiskSource(StoredBlocks):
    """Blocks in a folder. As in memory, threads do not change the order of a sum."""

    def __init__(self, folder: Path, progress: tqdm, n_threads: int) -> None:
        self.folder, self.progress, self.n_threads = folder, progress, n_threads
        self.steps: list[BlockStep] = []
        self.n_rows = self.n_passes = 0

    def fill(self, tables: Iterable[pa.Table], n_rows: int | None) -> None:
        """Write the user's table, which is expected to have this many rows."""
        self.folder.mkdir()
        self._start_pass("Reading", n_rows)
        for table in store(self.folder, tables, []):
            self.n_rows += len(table)
            self.progress.update(len(table))

    def clear(self) -> None:
        """Remove the blocks."""
        shutil.rmtree(self.folder)

    def reduce(
        self, summarize: Callable[[Iterator[Any]], Total], algebra: Algebra[Total]
    ) -> Total:
        return summarize(self._each(lambda block: block))

    def sum(self, statistics: Statistics) -> list[Sums]:
        return add_up(self._each(lambda rows: list(statistics(rows))))

    def _add_step(self, step: BlockStep) -> None:
        self.steps.append(deepcopy(step))

    def _each(self, function: Callable[[Any], Result]) -> Iterator[Result]:
        """Bring every block up to date, and yield ``function(block)``."""
        steps, self.steps = self.steps, []
        self.n_passes += 1
        self._start_pass(f"Pass {self.n_passes}", self.n_rows)

        def visit(path: Path) -> list[tuple[int, Result]]:
            return [(_length(block), function(block)) for block in update(path, steps)]

        for results in in_threads(visit, sorted(self.folder.iterdir()), self.n_threads):
            for n_rows, result in results:
                self.progress.update(n_rows)
                yield result

    def _start_pass(self, name: str, n_rows: int | None) -> None:
        self.progress.set_description(name, refresh=False)
        self.progress.reset(n_rows)


def _length(block: Rows | pa.Table) -> int:
    return len(block.y if isinstance(block, Rows) else block)
