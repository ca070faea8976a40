"""Put figures into the cells of a table, and lay those out as plain text."""

import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

#: One row of a table: text, numbers and flags by the name of their column.
Row: TypeAlias = dict[str, Any]
#: Plain text is wrapped at this many characters.
LINE_WIDTH = 80


class Cells(NamedTuple):
    """A table as text. Its first ``n_labels`` columns are names, not numbers."""

    header: list[str]
    body: list[list[str]]
    n_labels: int

    def __str__(self) -> str:
        rows = [self.header, *self.body]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        sides = "<" * self.n_labels + ">" * (len(widths) - self.n_labels)
        line = "  ".join(f"{{:{s}{w}}}" for s, w in zip(sides, widths, strict=True))
        return "\n".join(line.format(*row).rstrip() for row in rows)


def count(value: float) -> str:
    """Write a weighted count or a total."""
    return f"{value:,.0f}" if value >= 100 or value.is_integer() else f"{value:.3g}"


def bounded(numbers: Iterable[float], style: str = "#.3g") -> list[str]:
    """Write an estimate in one cell, and its two bounds in the next."""
    value, low, high = (f"{number:{style}}".removesuffix(".") for number in numbers)
    return [value, f"[{low}, {high}]"]


def interval_of(row: Row, name: str) -> tuple[float, float, float]:
    """Return a column's entry and its bounds."""
    return row[name], row[f"{name}_low"], row[f"{name}_high"]


def judge_change(row: Row, loss: str) -> str:
    """Say whether a model's paired interval shows a change in its loss."""
    _, low, high = interval_of(row, f"{loss}_change")
    return "better" if high < 0 else "worse" if low > 0 else "not distinguishable"


def to_paragraphs(parts: Iterable[str | Cells]) -> str:
    """Join sentences, which are wrapped, and tables."""
    return "\n\n".join(
        textwrap.fill(part, LINE_WIDTH) if isinstance(part, str) else str(part)
        for part in parts
    )
