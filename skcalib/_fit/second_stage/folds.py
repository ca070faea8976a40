"""Divide a log into folds that do not depend on the order or the spelling of its rows.

A row's *key* is a hash of its score, and of how often each of its values occurs in the
log. So it stays the same if the ids are hashed or the columns reordered. Copies of a
row share a key, and so do the clicks and the non-clicks of a log that was grouped into
counts. Rows with one key are in one fold. Where clusters are named, each of them is in
one fold instead.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from skcalib._data.observations import hash_rows
from skcalib._engine.rows import Rows, RowSource
from skcalib._math.sums import Keyed

#: More folds leave the refitted tables closer to the served ones, in more time.
N_FOLDS = 5
#: Folds are held out in turn until the refits have read this many observations in all.
#: So a large log has one refit, whose held-out fold already fills the sample.
REFIT_BUDGET = 600_000
#: Random folds cannot show whether an effect lasts. Rows of one visit share a label,
#: and an id has many rows because it clicked, but neither holds for next week's rows.
#: So the stage may move a logit this far at most. On logs without a time that costs up
#: to a quarter of its gain, and on the others it avoids most of the harm.
RANDOM_FOLDS_LIMIT = 0.5
#: Scores that agree to this many logits give one key, whatever their precision.
SCORE_STEP = 2.0**-10

#: The entries of ``Rows.state``. A *unit* is a key, or a cluster where there are any.
KEY, UNIT, FOLD = "key", "unit", "fold"
#: Further entries, where the rows have been predicted beforehand: the tables' held-out
#: output, and what to add to it for the error that a whole stretch of time shares.
HELD_OUT, OFFSET = "held out", "offset"


@dataclass(frozen=True)
class Folds:
    """Which fold a row is in, and which folds each held-out fold is predicted from.

    ``assign`` gives a block its ``FOLD``, and may set its ``UNIT`` anew. The trees'
    validation never divides a unit. ``training`` has a mask of all folds for each
    held-out one. ``limit`` is how far evidence from such folds may move a logit.
    ``forward`` folds are in time order, and their rows already hold ``HELD_OUT``.
    """

    assign: Callable[[Rows], Rows]
    training: dict[int, np.ndarray]
    limit: float
    forward: bool = False

    @classmethod
    def by_hash(cls, n_observations: float) -> Self:
        """Return random folds, each predicted from all the others."""
        n_held_out = int(np.clip(round(REFIT_BUDGET / n_observations), 1, N_FOLDS))
        training = {fold: np.arange(N_FOLDS) != fold for fold in range(n_held_out)}
        return cls(_fold_by_unit, training, RANDOM_FOLDS_LIMIT)

    @property
    def n_folds(self) -> int:
        """The number of folds, held out or not."""
        return len(next(iter(self.training.values())))


def _fold_by_unit(rows: Rows) -> Rows:
    return rows.with_state(**{FOLD: (rows.state[UNIT] % N_FOLDS).astype(np.uint8)})


def assign_keys(source: RowSource, sizes: Mapping[int, int]) -> None:
    """Give the rows their ``KEY`` and ``UNIT``, by the fields of these sizes."""
    sums = source.sum(partial(_count_values, sizes))
    # Cutting at an odd fraction keeps rounding errors from changing a count.
    hashes = {
        field: hash_rows([np.floor(each.dense(size)["count"] + 0.37)])
        for (field, size), each in zip(sizes.items(), sums, strict=True)
    }
    source.advance(partial(_with_keys, hashes))


def _count_values(sizes: Mapping[int, int], rows: Rows) -> Iterator[Keyed]:
    count = rows.observations()
    for field, size in sizes.items():
        yield Keyed(rows.codes[field], size, {"count": count})


def _with_keys(hashes: Mapping[int, np.ndarray], rows: Rows) -> Rows:
    # A sum of hashes is the same in any order of the columns.
    mixed = hash_rows([np.rint(rows.score / SCORE_STEP)])
    for field, of_code in hashes.items():
        mixed += of_code.take(rows.codes[field])
    key = unit = hash_rows([mixed])
    if rows.cluster is not None:
        # A cluster's number is only valid in its block, so its lowest key names it.
        clusters, index = np.unique(rows.cluster, return_inverse=True)
        lowest = np.full(len(clusters), np.iinfo(np.int64).max)
        np.minimum.at(lowest, index, key)
        unit = hash_rows([lowest])[index]
    return rows.with_state(**{KEY: key, UNIT: unit})


class Totals(NamedTuple):
    """A whole log's observations, those with a label above 0, and its summed label."""

    n_observations: float
    n_positive: float
    label: float

    @classmethod
    def of(cls, source: RowSource) -> Self:
        """Add them up, in one pass."""
        (sums,) = source.sum(_block_totals)
        return cls(*(sums[name].item() for name in cls._fields))


def _block_totals(rows: Rows) -> list[Keyed]:
    count = rows.observations()
    positive, label = count @ (rows.y > 0), count @ rows.y
    return [Keyed.totals(n_observations=count.sum(), n_positive=positive, label=label)]
