"""The one way in which a calibrator reads its rows.

Fitting code never holds rows. It sends a :class:`RowSource` functions of one block of
rows and gets their sums back, so the blocks may be in memory or on a cluster.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self, TypeAlias

import numpy as np

from skcalib._engine.algebra import Algebra, Total
from skcalib._math.sums import Keyed, RunningSums, Sums

#: Where ``Rows.state`` keeps each row's importance as it was before clusters raised it.
OWN_IMPORTANCE = "own importance"


@dataclass(frozen=True)
class Rows:
    """A block of rows, all of positive weight.

    ``score`` is the raw logit and ``y`` is 0.0 or 1.0; with more classes, they are a
    column for each and the class's position. ``codes`` has an array for each field.
    ``weight`` is None where all are 1, and so is ``importance``, the weight of one
    observation. ``state`` holds what a fit has derived. ``cluster`` numbers the rows
    that may move together, and a block holds all the rows of each of its clusters.
    Where clusters have raised ``importance``, ``state`` keeps the row's own.

    Two numbers describe the whole log. ``sampling`` is the mean importance of a
    non-click over that of a click, and ``cluster_variance`` is the variance of the
    clusters' effects on the logit.
    """

    score: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None = None
    importance: np.ndarray | None = None
    codes: Sequence[np.ndarray] = ()
    state: dict[str, np.ndarray] = field(default_factory=dict)
    sampling: float = 1.0
    cluster: np.ndarray | None = None
    cluster_variance: float = 0.0

    def weighted(self, values: np.ndarray) -> np.ndarray:
        """Multiply by the rows' weights."""
        return values if self.weight is None else values * self.weight

    def weights(self) -> np.ndarray:
        """Return the weights as an array, even where all are 1."""
        return np.ones(len(self.y)) if self.weight is None else self.weight

    def importances(self) -> np.ndarray:
        """Return the importances as an array, even where all are 1."""
        return np.ones(len(self.y)) if self.importance is None else self.importance

    @property
    def own_importance(self) -> np.ndarray | None:
        """The importance of each row alone, with no allowance for its cluster."""
        return self.state.get(OWN_IMPORTANCE, self.importance)

    def observations(self) -> np.ndarray:
        """Return how many observations each row holds, whatever the weights' unit."""
        own = self.own_importance
        return self.weights() if own is None else self.weights() / own

    def as_drawn(self) -> Self:
        """Take the down-sampling out of the weights, which raises the odds by it.

        Under weights, a cell whose few non-clicks were all dropped would pass for a
        sure click. As drawn, it is only a cell of a few rows.
        """
        if self.importance is None or self.sampling == 1:
            return self
        drawn = np.where(self.y, 1, 1 / self.sampling)
        importance = self.importance * drawn
        return replace(self, weight=self.weighted(drawn), importance=importance)

    def with_state(self, **state: np.ndarray) -> Self:
        """Return the block with these entries of ``state`` set."""
        return replace(self, state=self.state | state)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return type(self)(
            self.score[rows],
            self.y[rows],
            None if self.weight is None else self.weight[rows],
            None if self.importance is None else self.importance[rows],
            [codes[rows] for codes in self.codes],
            {name: values[rows] for name, values in self.state.items()},
            self.sampling,
            None if self.cluster is None else self.cluster[rows],
            self.cluster_variance,
        )


#: Says, for one block, what to sum by which keys. It must not capture the source.
Statistics: TypeAlias = Callable[[Rows], Iterable[Keyed]]


def keep_codes(fields: Sequence[int], rows: Rows) -> Rows:
    """Keep only the codes of these fields, in this order."""
    return replace(rows, codes=[rows.codes[field] for field in fields])


class RowSource(Protocol):
    """Rows that can be summed. The functions passed to it can be pickled."""

    def sum(self, statistics: Statistics) -> list[Sums]:
        """Make one pass, and return one Sums for each Keyed of ``statistics``."""

    def sample(self, max_rows: int) -> Rows:
        """Make one pass, and return the rows with the lowest hashes of their values.

        Equal rows are merged, so the sample always has weights. It has no clusters.
        """

    def reduce(
        self, summarize: Callable[[Iterator[Rows]], Total], algebra: Algebra[Total]
    ) -> Total:
        """Make one pass. Each worker summarises its blocks, and the results merge."""

    def advance(self, step: Callable[[Rows], Rows]) -> None:
        """Replace every block by ``step(block)``, at the start of the next pass.

        What the step holds must not be changed in the meantime.
        """


def add_up(blocks: Iterable[Iterable[Keyed | Sums]]) -> list[Sums]:
    """Sum the statistics of a stream of blocks, in order."""
    totals: list[RunningSums] = []
    for block in blocks:
        for i, keyed in enumerate(block):
            if i < len(totals):
                totals[i].add(keyed)
            else:
                totals.append(RunningSums(keyed))
    return [total.result() for total in totals]
