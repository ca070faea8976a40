"""Check what every metric is given."""

from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from skcalib._base.parameters import check_number
from skcalib._data.columns import as_numbers
from skcalib._data.fields import N_BINS, Field
from skcalib._data.frames import VectorLike, as_array
from skcalib._data.vectors import (
    check_binary,
    check_length,
    check_probabilities,
    encode_labels,
    positive_index,
    refuse_rows,
)
from skcalib._data.weights import Weights
from skcalib._math.sums import Sums, sum_by, unique_inverse
from skcalib.metrics._evidence import ClickEvidence, Evidence, ValueEvidence
from skcalib.metrics._named import Selector, encode_groups, encode_ids
from skcalib.metrics._types import Columns, Label, Outcome


@dataclass(frozen=True)
class Sample:
    """The rows of positive weight, with a reader for each of their other columns."""

    #: 1 for a click and 0 for none, or a value, or a position among ``classes``.
    y: np.ndarray
    weight: np.ndarray
    #: The weights of all the rows that were given, zeros included.
    given_weight: np.ndarray
    #: Which column of a ``predict_proba`` output is the click, if that is known.
    positive_column: int | None
    #: The share of non-clicks that the log kept, which the weights have made up for.
    negative_rate: float = 1.0
    #: As in ``Weights``, once :meth:`with_evidence` has set them.
    importance: np.ndarray | None = None
    cluster: np.ndarray | None = None
    outcome: Outcome = "click"
    #: The label of each column of a prediction, if there are many classes.
    classes: tuple[Label, ...] = ()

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

    def top_label(self, proba: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return as clicks whether the likeliest class is right, and its chance."""
        return self._as_clicks(self.y == proba.argmax(axis=1)), proba.max(axis=1)

    def _as_clicks(self, clicked: np.ndarray) -> Self:
        return replace(self, y=clicked.astype(np.float64), outcome="click", classes=())

    @property
    def label(self) -> np.ndarray:
        """Each row's class. A value's is whether it is above zero."""
        return self.y > 0 if self.outcome == "value" else self.y

    def with_evidence(
        self,
        columns: Iterable[np.ndarray],
        importance: VectorLike | None = None,
        clusters: VectorLike | None = None,
    ) -> Self:
        """Settle how much each row tells, given its scores and codes in ``columns``."""
        used, (score, *others) = self.given_weight > 0, columns
        logged = self.given_weight
        if self.negative_rate != 1:
            logged = logged.copy()
            logged[used] *= np.where(self.y, 1, self.negative_rate)
        stated = None if np.allclose([logged.min(), logged.max()], 1) else logged
        weights = Weights.check(len(used), stated, importance, clusters)
        weights = weights if used.all() else weights[used]
        weights = weights.read(others, self.label, score)
        weights = weights.undo_sampling(self.y > 0, self.negative_rate)
        return replace(
            self, importance=weights.stated_importance, cluster=weights.cluster
        )

    def evidence(self, p: np.ndarray, noise: Any = None) -> Evidence:
        """Prepare to test a score in any segments."""
        kind = ValueEvidence if self.outcome == "value" else ClickEvidence
        return kind(self.y, p, self.weight, self.importance, self.cluster, noise)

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
        encoded = encode_groups(groups, self.given_weight, n_bins, select)
        return [(field, self.keep(codes, "groups")) for field, codes in encoded]

    def groups(self, groups: Columns) -> np.ndarray:
        """Number the combinations of the values in ``groups``, perhaps with gaps."""
        return cross([codes for _, codes in self.fields(groups)])

    def ids(self, groups: Columns) -> np.ndarray:
        """Do as :meth:`groups` does, but keep every distinct number apart."""
        columns = encode_ids(groups, len(self.given_weight))
        return cross([self.keep(codes, "groups") for codes in columns])

    def totals(self, p: np.ndarray, keys: np.ndarray) -> Sums:
        """Return the keys in use, and their rows, observed and expected totals."""
        return sum_by(keys, [self.weight, self.weight * self.y, self.weight * p])

    def mean_absolute_gap(self, p: np.ndarray, keys: np.ndarray) -> float:
        """Return the mean over rows of their cell's gap between the two rates."""
        gaps = np.bincount(keys, self.weight * (self.y - p))
        return float(np.abs(gaps).sum() / self.weight.sum())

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
    """Number the combinations of codes. One column is returned as it is."""
    group = columns[0].astype(np.intp)
    for codes in columns[1:]:
        size = int(codes.max()) + 1
        group = unique_inverse(group * size + codes, (int(group.max()) + 1) * size)[1]
    return group


def is_predict_proba(values: np.ndarray) -> bool:
    """Tell whether an array has several columns, and rows that sum to 1."""
    return (
        values.ndim == 2
        and values.shape[1] > 1
        and values.dtype.kind in "biuf"
        and np.allclose(values.sum(axis=1), 1, atol=0.01)
    )


def check_sample(
    y_true: VectorLike,
    sample_weight: VectorLike | None,
    pos_label: Label | None,
    negative_rate: float = 1.0,
) -> Sample:
    """Check binary labels and their weights."""
    y = check_binary(non_empty(y_true), pos_label, "y_true")
    column: int | None = 1
    if pos_label is not None:
        classes = encode_labels(y_true, "y_true")[0]
        column = positive_index(classes, pos_label) if len(classes) == 2 else None
    return replace(weigh(y, sample_weight, negative_rate), positive_column=column)


def non_empty(y_true: VectorLike) -> VectorLike:
    """Return the labels, if there are any."""
    if not len(cast(Sized, y_true)):
        raise ValueError("y_true is empty. A metric needs at least one row.")
    return y_true


def weigh(
    y: np.ndarray,
    sample_weight: VectorLike | None,
    negative_rate: float,
    outcome: Outcome = "click",
) -> Sample:
    """Check the weights of outcomes that have been read, and undo any sampling."""
    check_number(negative_rate, "negative_rate", 0, 1, above=True)
    if outcome == "class" and negative_rate != 1:
        raise ValueError(
            f"negative_rate={negative_rate} needs two classes, but there are more. "
            "Undo the sampling with sample_weight."
        )
    weights = Weights.check(len(y), sample_weight)
    weight = weights.undo_sampling(y > 0, negative_rate).weight
    used = slice(None) if weight.all() else weight > 0
    return Sample(y[used], weight[used], weight, None, negative_rate, outcome=outcome)
