"""How the results of a pass over blocks of rows are merged.

A pass applies one function to every block and merges the results. The merging is
associative and commutative, so the result does not depend on how the rows were cut
into blocks, and each machine of a cluster can merge its own blocks first.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

Block_co = TypeVar("Block_co", covariant=True)
Total = TypeVar("Total")


class Algebra(Protocol[Total]):
    """How the results of blocks combine, and how a cluster shares that work."""

    def merge(self, totals: Iterable[Total]) -> Total:
        """Combine one or more totals."""

    def split(self, total: Total, n_shards: int) -> Sequence[Total]:
        """Divide a total into shards, so that a key always falls in the same one."""


@dataclass(frozen=True)
class Several:
    """The algebra of tuples of totals, which lets several summaries share a pass."""

    algebras: Sequence[Algebra[Any]]

    def merge(self, totals: Iterable[tuple[Any, ...]]) -> Any:
        parts = iter(totals)
        merged = next(parts)
        for part in parts:
            pairs = zip(self.algebras, merged, part, strict=True)
            merged = tuple(algebra.merge(pair) for algebra, *pair in pairs)
        return merged

    def split(self, total: tuple[Any, ...], n_shards: int) -> list[tuple[Any, ...]]:
        pairs = zip(self.algebras, total, strict=True)
        shards = (algebra.split(part, n_shards) for algebra, part in pairs)
        return list(zip(*shards, strict=True))


class TotalsAlgebra:
    """The algebra of a few named numbers that add up."""

    def merge(self, totals: Iterable[dict[str, float]]) -> dict[str, float]:
        merged: dict[str, float] = {}
        for total in totals:
            merged |= {name: merged.get(name, 0) + part for name, part in total.items()}
        return merged

    def split(self, total: dict[str, float], n_shards: int) -> list[dict[str, float]]:
        return [total, *[{}] * (n_shards - 1)]
