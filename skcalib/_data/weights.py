"""Check weights and clusters, and settle how much evidence each row holds.

Every estimator and metric goes through :class:`Weights`. ``Weights.check`` takes the
user's arguments, and ``read`` fills in what the user left unsaid.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skcalib._data.columns import as_column, as_numbers
from skcalib._data.frames import ColumnKey, MatrixLike, VectorLike
from skcalib._data.identity import row_hashes
from skcalib._data.observations import CellSample, Census, Reading, choose_cells
from skcalib._data.vectors import check_length, check_weights, refuse_rows

#: An observation that weighs within this factor of 1 keeps its weight in a learner.
NATURAL_RANGE = 8.0


@dataclass(frozen=True)
class Weights:
    """How much each row matters, and how much it tells. Never write to the arrays.

    A row stands for ``weight / importance`` independent observations. ``importance``
    is None until it is stated or read. Rows with one ``cluster`` number may move
    together, and None means that no clusters were named.
    """

    weight: np.ndarray
    importance: np.ndarray | None = None
    cluster: np.ndarray | None = None

    @classmethod
    def check(
        cls,
        n_rows: int,
        sample_weight: VectorLike | None = None,
        importance: VectorLike | None = None,
        clusters: VectorLike | None = None,
        clusters_name: ColumnKey = "clusters",
    ) -> Self:
        """Check the arguments of a fit or a metric."""
        weight = check_weights(sample_weight, n_rows)
        if importance is not None:
            if sample_weight is None and np.ptp(
                as_numbers(np.ravel(importance), "importance")
            ):
                raise ValueError(
                    "importance is the factor of sample_weight that is not a count, "
                    "but none is given. Pass the weights as sample_weight too."
                )
            importance = check_weights(importance, n_rows, "importance")
            remedy = "It is a factor of sample_weight, so both must be zero or neither."
            refuse_rows(
                (importance == 0) & (weight > 0), importance, "importance", remedy
            )
            importance = np.where(importance > 0, importance, 1.0)
        if clusters is not None:
            clusters = number_clusters(clusters, clusters_name)
            check_length(clusters, n_rows, str(clusters_name))
        return cls(weight, importance, clusters)

    @property
    def count(self) -> np.ndarray:
        """The number of independent observations in each row."""
        return self.weight if self.importance is None else self.weight / self.importance

    @property
    def per_observation(self) -> np.ndarray:
        """``importance``, or ones."""
        return np.ones(len(self.weight)) if self.importance is None else self.importance

    @property
    def stated_importance(self) -> np.ndarray | None:
        """``importance``, or None if the weights are plain counts."""
        plain = self.importance is None or (self.importance == 1).all()
        return None if plain else self.importance

    def read(
        self,
        columns: Iterable[np.ndarray],
        y: np.ndarray,
        score: np.ndarray | None = None,
    ) -> Self:
        """Infer ``importance`` unless it is known.

        ``columns`` and ``score`` hold, as numbers, all that the model knows of a row.
        ``y`` numbers the classes. ``columns`` is consumed only if it is needed.
        """
        if self.importance is not None:
            return self
        rows = slice(None) if self.weight.all() else np.flatnonzero(self.weight)
        importance, y, weight = np.ones(len(y)), y[rows], self.weight[rows]
        score = None if score is None else score[rows]
        unread = (column[rows] for column in columns)

        def take(codes: list[np.ndarray]) -> Census:
            return CellSample.of(codes, y, weight, score).to_census()

        if score is None:
            census = take(keys := list(unread))
        else:
            census, keys = choose_cells(take([]), unread, take)
        if not (reading := Reading.of(census)).is_plain:
            importance[rows] = reading.importance(keys, y, weight, score)
        return replace(self, importance=importance)

    def read_table(self, X: MatrixLike, y: np.ndarray) -> Self:
        """Do as :meth:`read` does, for a model that may use any column of ``X``."""
        if self.importance is not None:
            return self
        return self.read([row_hashes(X, self.weight)], y)

    def in_natural_unit(self, y: np.ndarray) -> Self:
        """Rescale weights that were read, if an observation weighs far from 1.

        A learner's penalties and leaf sizes take weights for rows, so it would learn
        nothing from weights that sum to 1. Others reach it as the user gave them.
        """
        label = y.astype(np.intp)
        weight, count = np.bincount(label, self.weight), np.bincount(label, self.count)
        unit = (weight[count > 0] / count[count > 0]).min()
        if 1 / NATURAL_RANGE < unit < NATURAL_RANGE:
            return self
        return replace(
            self, weight=self.weight / unit, importance=self.per_observation / unit
        )

    def undo_sampling(self, clicked: np.ndarray, negative_rate: float) -> Self:
        """Weight the non-clicks up, if the log kept only this share of them."""
        if negative_rate == 1:
            return self
        factor = np.where(clicked, 1, 1 / negative_rate)
        importance = factor if self.importance is None else factor * self.importance
        return replace(self, weight=self.weight * factor, importance=importance)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        importance = None if self.importance is None else self.importance[rows]
        cluster = None if self.cluster is None else self.cluster[rows]
        return type(self)(self.weight[rows], importance, cluster)


def number_clusters(values: VectorLike, name: ColumnKey) -> np.ndarray:
    """Number the distinct values. A row that has none is a cluster of its own."""
    column = as_column(values, name)
    missing = column.index == len(column.values)
    return column.index + np.where(missing, np.cumsum(missing) - 1, 0)
