"""Blocks on local disk, for logs whose rows do not fit in memory.

A fit makes tens of passes, and each reads a few of a block's arrays and replaces fewer.
So a block is one file, which is mapped into memory while it is in use: arrays that a
pass does not touch are never read, and those that it does not change are never written.

The file holds the arrays, and a pickle of the block that refers to them by number, as
persistent ids. Only the fit that wrote a file reads it.
"""

import io
import mmap
import pickle
import struct
from bisect import insort
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeAlias

import numpy as np

from skcalib._engine.memory import cut_into_blocks
from skcalib._engine.rows import Rows
from skcalib._engine.source import BaseSource

#: Turns one block into any number of blocks.
BlockStep: TypeAlias = Callable[[Any], list[Any]]

#: Where an array lies in a file: its first byte, its end, its dtype and its shape.
_Extent: TypeAlias = tuple[int, int, str, tuple[int, ...]]

#: The start of a file says where its index lies.
_HEADER = struct.Struct("<qq")
#: Arrays start on a cache line.
_ALIGNMENT = 64


class StoredBlocks(BaseSource):
    """First ``Blocks`` and then a ``RowSource``, whose steps wait for the next pass.

    Subclasses implement ``reduce`` and ``_add_step``, which queues a step.
    """

    def advance(self, step: Callable[[Rows], Rows]) -> None:
        self._add_step(partial(_one_block, step))

    def to_source(self, encode: Callable[[Any], Rows]) -> Self:
        self._add_step(partial(_small_blocks, encode))
        return self

    def _add_step(self, step: BlockStep) -> None:
        raise NotImplementedError


def _one_block(step: Callable[[Rows], Rows], rows: Rows) -> list[Rows]:
    return [step(rows)]


def _small_blocks(encode: Callable[[Any], Rows], block: Any) -> list[Rows]:
    return cut_into_blocks(encode(block))


def store(
    folder: Path, blocks: Iterable[Any], steps: Sequence[BlockStep]
) -> Iterator[Any]:
    """Apply the steps to new blocks, and write and yield the results."""
    for number, block in enumerate(blocks):
        yield from _write_all(folder / f"{number:09}", _apply(steps, block))


def update(path: Path, steps: Sequence[BlockStep]) -> list[Any]:
    """Apply the steps to a stored block, and store and return the results."""
    with path.open("r+b") as file:
        reader = _Reader(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        block = reader.load()
        if not steps:
            return [block]
        blocks = _apply(steps, block)
        if len(blocks) == 1 and type(blocks[0]) is type(block):
            _Writer(file, reader).write(blocks[0])
            return blocks
    _write_all(path, blocks)
    path.unlink()
    return blocks


def _apply(steps: Sequence[BlockStep], block: Any) -> list[Any]:
    blocks = [block]
    for step in steps:
        blocks = [result for each in blocks for result in step(each)]
    return blocks


def _write_all(stem: Path, blocks: list[Any]) -> list[Any]:
    for number, block in enumerate(blocks):
        with stem.with_name(f"{stem.name}-{number:04}").open("wb") as file:
            _Writer(file).write(block)
    return blocks


class _Reader(pickle.Unpickler):
    """Loads a block whose arrays are views of a mapped file."""

    def __init__(self, mapped: mmap.mmap) -> None:
        start, stop = _HEADER.unpack_from(mapped)
        pickled, extents = pickle.loads(mapped[start:stop])
        super().__init__(io.BytesIO(pickled))
        self.extents: list[_Extent] = extents
        self.arrays = [
            np.ndarray(shape, dtype, mapped, first)
            for first, _, dtype, shape in extents
        ]

    def persistent_load(self, number: int) -> np.ndarray:
        return self.arrays[number]


class _Writer(pickle.Pickler):
    """Writes a block, less the arrays that a ``reader`` took from the same file.

    New arrays go into the gaps between the reader's, which may still be in use.
    """

    def __init__(self, file: BinaryIO, reader: _Reader | None = None) -> None:
        self.file, self.pickled = file, io.BytesIO()
        super().__init__(self.pickled, 5)
        old = list(zip(reader.arrays, reader.extents, strict=True)) if reader else []
        # Each array is held here, so that no other object can be given its id.
        self.stored = {id(array): (array, extent) for array, extent in old}
        self.taken = sorted([(0, _HEADER.size), *(extent[:2] for _, extent in old)])
        self.extents: list[_Extent] = []

    def write(self, block: object) -> None:
        self.dump(block)
        index = pickle.dumps((self.pickled.getvalue(), self.extents))
        header = _HEADER.pack(*self._place(np.frombuffer(index, np.uint8))[:2])
        self.file.seek(0)
        self.file.write(header)

    def persistent_id(self, value: object) -> int | None:
        if isinstance(value, pickle.PickleBuffer):  # The memory of an Arrow table.
            value = np.frombuffer(value.raw(), np.uint8)
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
            return None
        if id(value) not in self.stored:
            self.stored[id(value)] = value, self._place(value)
        self.extents.append(self.stored[id(value)][1])
        return len(self.extents) - 1

    def _place(self, array: np.ndarray) -> _Extent:
        """Write an array into the first gap that holds it."""
        start, size = 0, array.nbytes
        for first, end in self.taken:
            if first >= start + size:
                break
            start = max(start, end + -end % _ALIGNMENT)
        insort(self.taken, (start, start + size))
        self.file.seek(start)
        self.file.write(np.ascontiguousarray(array).data)
        return start, start + size, array.dtype.str, array.shape
