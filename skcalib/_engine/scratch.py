"""Blocks on local disk, for logs whose rows do not fit in memory.

A fit makes tens of passes, and each reads a few of a block's arrays and replaces fewer.
So a block is one file, which is mapped into memory while it is in use: arrays that a
pass does not touch are never read, and those that it does not change are never written.

The file holds a pickle whose arrays lie beside it, as out-of-band buffers (PEP 574).
Only the fit that wrote a file reads it.
"""

import mmap
import pickle
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from skcalib._engine.memory import cut_into_blocks
from skcalib._engine.rows import Rows
from skcalib._engine.source import BaseSource

#: Turns one block into any number of blocks.
BlockStep: TypeAlias = Callable[[Any], list[Any]]

#: The start of a file says where its index lies.
_HEADER = struct.Struct("<qq")
#: Arrays start on a cache line.
_ALIGNMENT = 64


class StoredBlocks(BaseSource):
    """First ``Blocks`` and then a ``RowSource``, whose steps wait for the next pass.

    Subclasses implement ``reduce`` and ``_add_step``. The second must copy or pickle
    the step, since the caller may go on to change what it holds.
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
    with path.open("rb") as file:
        mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    contents = _Extent(*_HEADER.unpack_from(mapped))
    pickled, extents = pickle.loads(contents.of(mapped))
    block = pickle.loads(pickled, buffers=[extent.of(mapped) for extent in extents])
    if not steps:
        return [block]
    blocks = _apply(steps, block)
    if len(blocks) == 1 and type(blocks[0]) is type(block):
        _write(path, blocks[0], mapped, [contents, *extents])
    else:
        _write_all(path, blocks)
        path.unlink()
    return blocks


def _apply(steps: Sequence[BlockStep], block: Any) -> list[Any]:
    blocks = [block]
    for step in steps:
        blocks = [result for each in blocks for result in step(each)]
    return blocks


class _Extent(NamedTuple):
    """A stretch of a file, in bytes."""

    start: int
    stop: int

    def of(self, mapped: memoryview) -> memoryview:
        return mapped[self.start : self.stop]


def _write_all(stem: Path, blocks: list[Any]) -> list[Any]:
    for number, block in enumerate(blocks):
        path = stem.with_name(f"{stem.name}-{number:04}")
        path.touch()
        _write(path, block, memoryview(b""), [])
    return blocks


def _write(path: Path, block: Any, mapped: memoryview, old: list[_Extent]) -> None:
    """Write the arrays that do not lie in the ``mapped`` file already.

    They go into the gaps between the ``old`` extents, which may still be in use.
    """
    taken = sorted([_Extent(0, _HEADER.size), *old])
    base = _address(mapped)
    with path.open("r+b") as file:

        def place(data: memoryview) -> _Extent:
            if 0 <= (start := _address(data) - base) < len(mapped):
                return _Extent(start, start + len(data))
            extent = _first_gap(taken, len(data))
            taken.append(extent)
            taken.sort()
            file.seek(extent.start)
            file.write(data)
            return extent

        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(block, 5, buffer_callback=buffers.append)
        extents = [place(buffer.raw()) for buffer in buffers]
        contents = place(memoryview(pickle.dumps((pickled, extents))))
        file.seek(0)
        file.write(_HEADER.pack(*contents))


def _first_gap(taken: Sequence[_Extent], size: int) -> _Extent:
    """Return the first free extent of this size. ``taken`` is sorted."""
    start = 0
    for extent in taken:
        if extent.start >= start + max(size, 1):
            break
        start = max(start, extent.stop + -extent.stop % _ALIGNMENT)
    return _Extent(start, start + size)


def _address(data: memoryview) -> int:
    return int(np.frombuffer(data, np.uint8).ctypes.data)
