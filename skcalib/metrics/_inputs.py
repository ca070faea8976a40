"""The rows that a metric is given: how to read their columns, and how to sum them.

On millions of rows, making an array costs more than the arithmetic that fills it. So
clicks take one byte each, absent weights take none, and sums go block by block.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self, cast

import numpy as np

from skcalib._data.columns import as_numbers
from skcalib._data.fields import N_BINS, Field
from skcalib._data.frames import VectorLike, as_array
from skcalib._data.vectors import (
    check_length,
    check_probabilities,
    refuse_rows,
)
from skcalib._data.weights import Weights
from skcalib._math.blocks import block_slices
from skcalib._math.sums import Sums, unique_inverse
from skcalib.metrics._evidence import (
    ClickEvidence,
    ClickNoise,
    Evidence,
    Noise,
    ValueEvidence,
    ValueNoise,
)
from skcalib.metrics._named import Selector, encode_groups, number_groups
from skcalib.metrics._types import Columns, Label, Outcome


@dataclass(frozen=True)
class Sample:
    """The rows of positive weight, with a reader for each of their other columns."""

    #: 1 for a click and 0 for none, or a value, or a position among ``classes``.
    y: np.ndarray
    weight: np.ndarray
    #: The weights of all the rows that were given, zeros included, if there were any.
    stated_weight: np.ndarray | None = None
    #: Which column of a ``predict_proba`` output is the click, if that is known.
    positive_column: int | None = None
    #: The share of non-clicks that the log kept, which the weights have made up for.
    negative_rate: float = 1.0
    #: As in ``Weights``, once :meth:`with_evidence` has set them.
    importance: np.ndarray | None = None
    cluster: np.ndarray | None = None
    outcome: Outcome = "click"
    #: The label of each column of a prediction, if there are many classes.
    classes: tuple[Label, ...] = ()

    @property
    def given_weight(self) -> np.ndarray:
        """The weights of all the rows that were given."""
        return self.weight if self.stated_weight is None else self.stated_weight

    @property
    def count(self) -> np.ndarray:
        """The number of independent observations in each row."""
        return self.weight if self.importance is None else self.weight / self.importance

    def keep(self, values: np.ndarray, name: str) -> np.ndarray:
        """Check a column's length, and drop its rows of weight zero."""
        check_length(values, len(self.given_weight), name)
        return values if len(values) == len(self.y) else values[self.given_weight > 0]

    def probabilities(self, y_prob: VectorLike, name: str = "y_prob") -> np.ndarray:
        """Read the probability of a click."""
        return self.keep(check_probabilities(self._positive(y_prob, name), name), name)

    def predictions(self, y_prob: VectorLike, name: str = "y_prob") -> np.ndarray:
        """Read one model's predictions of whatever ``y`` holds."""
        if self.outcome == "click":
            return self.probabilities(y_prob, name)
        if self.outcome == "value":
            return self.numbers(self._positive(y_prob, name), name, low=0)
        proba = as_array(y_prob)
        if proba.shape[1:] != (len(self.classes),):
            raise ValueError(
                f"{name} has shape {proba.shape}, but there are {len(self.classes)} "
                "classes. Pass a column for each, and name their classes in labels."
            )
        proba = np.column_stack([check_probabilities(p, name) for p in proba.T])
        if not is_predict_proba(proba):
            raise ValueError(
                f"The rows of {name} must sum to 1. Pass predict_proba(X)."
            )
        return self.keep(proba, name)

    def one_class(self, proba: np.ndarray, column: int) -> tuple[Self, np.ndarray]:
        """Return one class against the rest as clicks, and its probability."""
        return self._as_clicks(self.y == column), proba[:, column]

    def top_label(self, p: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return as clicks whether the likeliest class is right, and its chance.

        Clicks and values have one prediction a row, and are returned as they are.
        """
        if p.ndim == 1:
            return self, p
        return self._as_clicks(self.y == p.argmax(axis=1)), p.max(axis=1)

    def _as_clicks(self, clicked: np.ndarray) -> Self:
        return replace(self, y=clicked.view(np.int8), outcome="click", classes=())

    def with_evidence(
        self,
        columns: Iterable[np.ndarray],
        importance: VectorLike | None = None,
        clusters: VectorLike | None = None,
    ) -> Self:
        """Settle how much each row tells, given its scores and codes in ``columns``."""
        (score, *others), logged = columns, self.stated_weight
        if logged is not None and self.negative_rate != 1:
            logged = logged.copy()
            logged[logged > 0] *= np.where(self.y, 1, self.negative_rate)
        if logged is not None and np.allclose([logged.min(), logged.max()], 1):
            logged = None
        weights = Weights.check(len(self.given_weight), logged, importance, clusters)
        if len(self.given_weight) > len(self.y):
            weights = weights[self.given_weight > 0]
        label = self.y if self.outcome == "class" else self.y > 0
        weights = weights.read(others, label, score)
        weights = weights.undo_sampling(label, self.negative_rate)
        return replace(
            self, importance=weights.stated_importance, cluster=weights.cluster
        )

    def evidence(self, p: np.ndarray, noise: Noise | None = None) -> Evidence:
        """Prepare to test a score in any segments."""
        rows = self.y, p, self.weight, self.importance, self.cluster
        if self.outcome == "value":
            return ValueEvidence(*rows, cast(ValueNoise | None, noise))
        return ClickEvidence(*rows, cast(ClickNoise | None, noise))

    def numbers(
        self, values: VectorLike, name: str, low: float = -np.inf
    ) -> np.ndarray:
        """Read finite numbers that are at least ``low``."""
        numbers = as_numbers(values, name)
        refuse_rows(~np.isfinite(numbers), numbers, name, "Drop or fill those rows.")
        refuse_rows(numbers < low, numbers, name, f"It must be at least {low}.")
        return self.keep(numbers, name)

    def scores(self, y_prob: VectorLike) -> np.ndarray:
        """Read a score of which only the order matters."""
        return self.numbers(self._positive(y_prob, "y_prob"), "y_prob")

    def fields(
        self, groups: Columns, n_bins: int = N_BINS, select: Selector | None = None
    ) -> list[tuple[Field, np.ndarray]]:
        """Read each column of ``groups`` as a field and the rows' codes."""
        n_rows = len(self.given_weight)
        encoded = encode_groups(groups, n_rows, self.stated_weight, n_bins, select)
        return [(field, self.keep(codes, "groups")) for field, codes in encoded]

    def groups(self, groups: Columns, *, cut: bool = True) -> np.ndarray:
        """Number the combinations of values, in any order and perhaps with gaps.

        Quantities are cut at their deciles, unless ``cut`` is false.
        """
        n_rows = len(self.given_weight)
        columns = number_groups(groups, n_rows, self.stated_weight, cut=cut)
        return cross([self.keep(codes, "groups") for codes in columns])

    def blocks(
        self, *columns: np.ndarray, group: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield ``y``, the weights and some more columns, a block of rows at a time.

        No block splits a ``group``, though the rows may then come in another order.
        """
        weighted = self.stated_weight is not None
        arrays = [self.y, *[self.weight] * weighted, *columns]
        cuts = block_slices(self.y)
        if group is not None and len(cuts) > 1:
            arrays, cuts = _gather_groups(arrays, group)
        for rows in cuts:
            y, *others = (array[rows] for array in arrays)
            weight = others.pop(0) if weighted else np.ones(len(y))
            yield y.astype(np.float64, copy=False), weight, *others

    def totals(self, p: np.ndarray, keys: np.ndarray) -> Sums:
        """Return the keys in use, and their rows, observed and expected totals."""
        sums = np.zeros((3, int(keys.max()) + 1))
        for y, weight, predicted, key in self.blocks(p, keys):
            for total, term in zip(sums, (1.0, y, predicted), strict=True):
                np.add.at(total, key, weight * term)
        used = np.flatnonzero(sums[0])
        return Sums(used, sums[:, used], ("rows", "observed", "expected"))

    def mean_absolute_gap(self, p: np.ndarray, keys: np.ndarray) -> float:
        """Return the mean over rows of their cell's gap between the two rates."""
        gaps, total = np.zeros(int(keys.max()) + 1), 0.0
        for y, weight, predicted, key in self.blocks(p, keys):
            np.add.at(gaps, key, weight * (y - predicted))
            total += weight.sum()
        return float(np.abs(gaps).sum() / total)

    def _positive(self, y_prob: VectorLike, name: str) -> np.ndarray:
        values = as_array(y_prob)
        if values.shape[1:] != (2,):
            return values
        if self.positive_column is None or not is_predict_proba(values):
            raise ValueError(
                f"{name} has two columns, and it is unclear which is the probability "
                "of a click. Pass that column alone."
            )
        return values[:, self.positive_column]


def cross(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Number the combinations of codes in their order, perhaps with gaps."""
    group = columns[0].astype(np.intp, copy=len(columns) > 1)
    for codes in columns[1:]:
        group *= int(codes.max()) + 1
        group += codes
        if (size := int(group.max()) + 1) > len(group):
            group = unique_inverse(group, size)[1]
    return group


def _gather_groups(
    arrays: list[np.ndarray], group: np.ndarray
) -> tuple[list[np.ndarray], list[slice]]:
    """Reorder rows into blocks of whole groups. A large group has a block to itself.

    This is a counting sort. It reads the rows in order and writes each block in
    order, which on a large log is several times as fast as fetching a block's rows.
    """
    size, pieces = np.bincount(group), block_slices(group)
    end = np.cumsum(size)
    # A group that spans the end of a block is set apart, so the numbers fit a byte.
    block_size = max(pieces[0].stop, len(group) // 127 + 1)
    block_of = ((end - size) // block_size + end // block_size).astype(np.uint8)
    bounds = np.append(0, np.cumsum(np.bincount(block_of, size, 256), dtype=np.intp))
    cuts = [slice(start, stop) for start, stop in pairwise(bounds) if start < stop]
    if (group[1:] >= group[:-1]).all():
        return arrays, cuts
    moved, free = [np.empty_like(array) for array in arrays], bounds[:-1]
    for rows in pieces:
        block = block_of.take(group[rows])
        order, counts = np.argsort(block, kind="stable"), np.bincount(block, None, 256)
        free = free + counts
        places = np.repeat(free - np.cumsum(counts), counts) + np.arange(len(order))
        for array, target in zip(arrays, moved, strict=True):
            target[places] = array[rows].take(order)
    return moved, cuts


def is_predict_proba(values: np.ndarray) -> bool:
    """Tell whether an array has several columns, and rows that sum to 1."""
    return (
        values.ndim == 2
        and values.shape[1] > 1
        and values.dtype.kind in "biuf"
        and np.allclose(values.sum(axis=1), 1, atol=0.01)
    )
