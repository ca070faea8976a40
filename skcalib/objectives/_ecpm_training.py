"""Grow trees on the eCPM loss, and learn their recalibration out of fold."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skcalib._base.folds import Splits, out_of_fold
from skcalib._data.columns import read_column, whole_floats_as_ids
from skcalib._data.fields import is_whole
from skcalib._data.frames import ColumnKey, MatrixLike
from skcalib._engine.memory import MemorySource
from skcalib._engine.rows import Rows
from skcalib._fit.boosted_logit import level_shift
from skcalib._fit.global_curve import fit_smooth_curve
from skcalib._fit.histogram import score_histogram
from skcalib._model.curves import Knots, interpolate
from skcalib.objectives._ecpm_boosting import BoostedLogit
from skcalib.objectives._ecpm_loss import ECPMObjective, cost_pairs


def read_sessions(X: MatrixLike, key: ColumnKey) -> np.ndarray:
    """Number the sessions in the order of their ids. A row with none is its own."""
    column = read_column(X, key)
    values = column.values
    if column.kind == "float" and is_whole(values).all():
        values = whole_floats_as_ids(values, key)
    rank = np.unique(values, return_inverse=True)[1]
    missing = column.index == len(values)
    alone = len(values) + np.cumsum(missing) - 1
    return np.where(missing, alone, np.append(rank, 0).take(column.index))


@dataclass(frozen=True)
class SessionLog:
    """The training rows, as arrays."""

    matrix: np.ndarray
    click: np.ndarray
    weight: np.ndarray
    importance: np.ndarray
    session: np.ndarray
    bid: np.ndarray
    cost: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    def counted(self) -> Self:
        """Return the rows of positive weight."""
        return self if self.weight.all() else self[np.flatnonzero(self.weight)]


@dataclass(frozen=True)
class ECPMTrainer:
    """The settings of one fit. ``parameters`` are LightGBM's, with seed and threads."""

    pair_weight: float
    margin: float
    hinge: bool
    max_pairs: int
    n_trees: int
    categorical: list[int]
    parameters: Mapping[str, Any]

    def boost(self, log: SessionLog) -> tuple[BoostedLogit, int]:
        """Return the trees of a log, and the number of its pairs."""
        log, cap = log.counted(), self.max_pairs if self.pair_weight else 0
        rng = np.random.RandomState(self.parameters["seed"])
        objective = ECPMObjective.build(
            log.click,
            log.weight,
            log.bid,
            log.cost,
            cost_pairs(log.session, log.cost, cap, rng),
            pair_weight=self.pair_weight,
            margin=self.margin,
            hinge=self.hinge,
        )
        trees = BoostedLogit.fit(
            log.matrix, self.categorical, objective, self.n_trees, self.parameters
        )
        return trees, len(objective.upper)

    def recalibrate(
        self, trees: BoostedLogit, log: SessionLog, splits: Splits
    ) -> Knots:
        """Return the increasing curve that calibrates the logits of ``trees``."""
        n_threads = self.parameters["num_threads"]

        def fit_predict(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            # One offset for all: a fold's own is low just where its test rows click.
            fold = replace(self.boost(log[train])[0], offset=trees.offset)
            return fold.predict(log.matrix[test], n_threads)

        logit, used = out_of_fold(fit_predict, splits, len(log.click))
        rows = Rows(logit, log.click, log.weight, log.importance)[used]
        x, y = fit_smooth_curve(score_histogram(MemorySource(rows)))
        # The folds' trees differ from the final ones, so the level is set on those.
        log = log.counted()
        logit = interpolate((x, y), trees.predict(log.matrix, n_threads))
        return x, y + level_shift(logit, log.click, log.weight)
