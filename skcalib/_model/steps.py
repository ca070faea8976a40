"""Step functions for nested groups of rows: the fitted form of a win rate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skcalib._math.sums import unique_inverse


@dataclass(frozen=True, eq=False)
class Groups:
    """A tree of groups. Group 0 is all rows, and group ``k + 1`` is ``keys[k]``.

    A key is ``parent * width + code``, where ``code`` is that of the field one level
    below the parent. The keys ascend.
    """

    keys: np.ndarray
    width: int

    def find(self, codes: Sequence[np.ndarray], n_rows: int) -> np.ndarray:
        """Return the finest group of each row. ``codes`` is finest first."""
        group, rows = np.zeros(n_rows, dtype=np.int64), np.arange(n_rows)
        keys = np.append(self.keys, len(self.keys) * self.width + self.width)
        for code in reversed(codes):
            if not len(rows):
                break
            seen, index = unique_inverse(
                group[rows] * self.width + code[rows], keys.item(-1)
            )
            at = np.searchsorted(keys, seen)
            child = np.where(keys[at] == seen, at + 1, 0).take(index)
            rows = rows[child > 0]
            group[rows] = child[child > 0]
        return group


@dataclass(frozen=True, eq=False)
class StepCurves:
    """One step function for each of ``groups``.

    Curve ``g`` starts at ``start[g]``, and has the steps ``offsets[g]:offsets[g + 1]``.
    Step ``s`` moves it to ``y[s]``: at ``x[s]`` if ``inclusive``, else just past it.
    """

    groups: Groups
    start: np.ndarray
    offsets: np.ndarray
    x: np.ndarray
    y: np.ndarray
    inclusive: bool

    def apply(self, score: np.ndarray, codes: Sequence[np.ndarray]) -> np.ndarray:
        """Evaluate the curve of each row's finest group. ``codes`` is finest first."""
        return self.evaluate(score, self.groups.find(codes, len(score)))

    def evaluate(self, at: np.ndarray, group: np.ndarray) -> np.ndarray:
        """Evaluate each row's curve, bisecting all rows in step."""
        first, end = self.offsets.take(group), self.offsets.take(group + 1)
        passes = np.less_equal if self.inclusive else np.less
        reached = first
        for bit in reversed(range(int((end - first).max(initial=0)).bit_length())):
            trial = np.minimum(reached + (1 << bit), end)
            reached = np.where(passes(self.x.take(trial - 1), at), trial, reached)
        values, moved = self.start.take(group), reached > first
        values[moved] = self.y.take(reached[moved] - 1)
        return values
