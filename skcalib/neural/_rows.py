"""Hold a training log as distinct rows with counts.

Equal rows are merged and sorted before any random number is drawn. So a row of
weight 3 trains exactly as three rows do, and the order of the rows does not matter.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
import torch

from skcalib._data.weights import Weights

#: Named tensors with one entry for each row, such as ``codes`` and ``target``.
Batch: TypeAlias = dict[str, torch.Tensor]
#: Repeats lengthen an epoch up to this many rows, and no further.
LONGEST_REPEATED_EPOCH = 50_000
#: The rows that stand for the log wherever a mean over it may be approximate.
SAMPLE_SIZE = 4096
#: The columns that hold what happened. Their sum numbers the outcomes.
LABELS = ("clicked", "target")


def to_batch(
    columns: Mapping[str, np.ndarray], dtype: torch.dtype, device: torch.device | str
) -> Batch:
    """Copy arrays to a device, with the floats in ``dtype``."""
    return {
        name: torch.tensor(
            np.ascontiguousarray(values),
            dtype=dtype if values.dtype.kind == "f" else torch.int64,
            device=device,
        )
        for name, values in columns.items()
    }


def take(batch: Batch, rows: torch.Tensor | slice) -> Batch:
    """Select rows of every tensor."""
    return {name: values[rows] for name, values in batch.items()}


def _features(columns: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    return [values for name, values in columns.items() if name not in LABELS]


def _distinct(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the first of each set of equal rows, and the set of each row."""
    keys = np.ascontiguousarray(np.column_stack(columns) + 0.0)  # No -0.0.
    as_bytes = keys.view(f"V{keys[0].nbytes}").ravel()
    return np.unique(as_bytes, return_index=True, return_inverse=True)[1:]


def read_weights(columns: Mapping[str, np.ndarray], weights: Weights) -> Weights:
    """Settle the evidence in each row, from all that the network sees of it."""
    outcome = np.sum([columns[name] for name in LABELS if name in columns], axis=0)
    return weights.read(_features(columns), outcome)


@dataclass(frozen=True)
class DistinctRows:
    """Distinct rows, with the count of observations in each and the weight of one.

    ``sampling`` is the factor by which down-sampling has raised their odds of a click.
    """

    columns: Mapping[str, np.ndarray]
    count: np.ndarray
    importance: np.ndarray
    sampling: float = 1.0

    @classmethod
    def merge(cls, columns: Mapping[str, np.ndarray], weights: Weights) -> Self:
        """Merge equal rows, and drop those of weight zero."""
        weights = read_weights(columns, weights)
        used = np.flatnonzero(weights.weight)
        weights, keys = weights[used], [values[used] for values in columns.values()]
        first, index = _distinct([*keys, weights.per_observation.astype(np.float32)])
        count = np.bincount(index, weights.count)
        importance = np.bincount(index, weights.weight) / count
        columns = {name: values[used[first]] for name, values in columns.items()}
        # However small the stated counts, a log holds at least its distinct rows.
        return cls(
            columns, count.round(9).clip(1e-9) / min(count.mean(), 1), importance
        )

    @property
    def weight(self) -> np.ndarray:
        """The rows' weights, scaled to sum to the effective number of rows."""
        weight = self.count * self.importance
        return weight * (weight.sum() / (weight @ self.importance))

    @property
    def epoch_size(self) -> int:
        """The number of rows that :meth:`draw_epoch` returns."""
        total = round(min(self.count.sum(), LONGEST_REPEATED_EPOCH))
        return max(len(self.count), total)

    def mean(self, values: np.ndarray) -> float:
        """Return the weighted mean of one value for each row."""
        return float(np.average(values, weights=self.weight))

    def variance(self, label: str = "target") -> float:
        """``rate * (1 - rate)``: the scale of all that a model can gain in log loss."""
        rate = self.mean(self.columns[label])
        return max(rate * (1 - rate), 0.0)

    def split(self, fraction: float, rng: np.random.Generator) -> tuple[Self, Self]:
        """Hold out this share of the observations. Return the rest, then those.

        Holding out whole rows would part an aggregated cell from all of its clicks.
        """
        part, whole = np.modf(self.count)
        held = rng.binomial(whole.astype(np.int64), fraction)
        held = held + part * (rng.random(len(part)) < fraction)
        return self._recount(self.count - held), self._recount(held)

    def draw_epoch(self, rng: np.random.Generator) -> np.ndarray:
        """Return shuffled row positions, each as often as its weight asks.

        This is systematic resampling. With equal weights it is a plain shuffle.
        """
        ends, size = self.weight.cumsum(), self.epoch_size
        points = (np.arange(size) + rng.random()) * (ends[-1] / size)
        return rng.permutation(np.searchsorted(ends[:-1], points, side="right"))

    def epoch_columns(self) -> Mapping[str, np.ndarray]:
        """Return the columns to train on.

        An epoch that is shorter than the log draws few of each cell's clicks. The
        labels then give way to their cell's rate, which leaves the expected gradient
        as it is and takes the luck of the draw out of it.
        """
        if round(self.count.sum()) <= self.epoch_size:
            return self.columns
        cell, weight = _distinct(_features(self.columns))[1], self.weight
        total = np.bincount(cell, weight)
        return dict(self.columns) | {
            name: (np.bincount(cell, weight * values) / total)[cell]
            for name, values in self.columns.items()
            if name in LABELS
        }

    def sample(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return the columns of a few thousand rows, drawn by weight."""
        drawn = self.draw_epoch(rng)[:SAMPLE_SIZE]
        return {name: values[drawn] for name, values in self.columns.items()}

    def _recount(self, count: np.ndarray) -> Self:
        kept = count > 0
        columns = {name: values[kept] for name, values in self.columns.items()}
        return replace(
            self, columns=columns, count=count[kept], importance=self.importance[kept]
        )
