"""The rows that a classifier is trained on, with their weights and soft targets."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skcalib._base.inner.fit_params import take_params
from skcalib._data.frames import MatrixLike, take_rows
from skcalib._math.resample import weighted_resample

PER_ROW = ("sample_weight", "importance", "soft_target", "observed_label")


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """All that is handed to a ``fit``, so that it stays aligned as rows are selected.

    Attributes
    ----------
    X, y
        The rows and their labels. With a ``soft_target``, ``y`` is a draw from it.
    params
        The user's fit parameters.
    sample_weight, importance
        Each row's weight, and the factor of it that comes from reweighting.
    soft_target
        The probability of label 1 that a classifier should fit in place of ``y``.
    observed_label
        The label in the log, which is the one for target encoders to count.
    """

    X: MatrixLike
    y: np.ndarray
    params: dict[str, Any]
    sample_weight: np.ndarray | None = None
    importance: np.ndarray | None = None
    soft_target: np.ndarray | None = None
    observed_label: np.ndarray | None = None

    def per_row(self) -> dict[str, np.ndarray]:
        """Return the weights and targets that are set, by name."""
        return {k: v for k in PER_ROW if (v := getattr(self, k)) is not None}

    def take(self, rows: np.ndarray) -> Self:
        """Return the rows at the given positions."""
        params = take_params(self.params, rows, len(self.y))
        arrays = {name: values[rows] for name, values in self.per_row().items()}
        return type(self)(take_rows(self.X, rows), self.y[rows], params, **arrays)

    def observed(self) -> Self:
        """Return the rows with the labels in the log."""
        y = self.y if self.observed_label is None else self.observed_label
        return replace(self.hard(), y=y)

    def hard(self) -> Self:
        """Return the rows with ``y`` as their only target."""
        return replace(self, soft_target=None, observed_label=None)

    def twinned(self) -> Self:
        """Enter each row once for each label, weighted by that label's probability.

        For a loss that honours weights, this equals the loss on the soft target.
        """
        if self.soft_target is None:
            return self.hard()
        share = np.column_stack([1 - self.soft_target, self.soft_target])
        rows, labels = np.nonzero(share)
        twins, factor = self.hard().take(rows), share[rows, labels]
        weight, importance = (
            factor if values is None else factor * values
            for values in (twins.sample_weight, twins.importance)
        )
        return replace(twins, y=labels, sample_weight=weight, importance=importance)

    def resampled(self) -> Self:
        """Return unweighted rows, drawn in proportion to the weights."""
        if self.sample_weight is None:
            return self
        drawn = self.take(weighted_resample(self.sample_weight))
        return replace(drawn, sample_weight=None, importance=None)
