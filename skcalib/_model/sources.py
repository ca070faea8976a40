"""Where a stage of a plan gets the number that its map starts from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from skcalib._data.columns import as_numbers
from skcalib._data.frames import ColumnKey, VectorLike
from skcalib._data.vectors import check_probabilities, refuse_rows
from skcalib._math.link import to_log, to_logit, to_logit_one

#: Larger logits, the infinite ones apart, are cut to this size.
LARGEST_LOGIT = 1e30
_FLOATS = (float, np.floating)


@dataclass(frozen=True)
class LoggedScore:
    """A score in the table: one column, or one for each class.

    ``kind`` is "probability" or "logit". A lone column scores the class at position
    ``scored`` among the sorted labels.

    ``kind`` may also be "value", for a predicted amount such as revenue. In place of a
    logit, its map then gets :func:`log_of_values`.
    """

    columns: tuple[ColumnKey, ...]
    kind: str
    scored: int = 1

    def logit_one(self, row: Mapping[ColumnKey, object]) -> float:
        """Return the finite logit of a lone column's score."""
        (name,) = self.columns
        value = entry(row, name)
        if isinstance(value, _FLOATS):
            number = float(value)
            if self.kind == "probability" and 0 <= number <= 1:
                return to_logit_one(number)
            if self.kind == "logit" and abs(number) <= LARGEST_LOGIT:
                return number
            if self.kind == "value" and 1e-16 < number < 1e16:
                return float(np.log(number))
        score = float(self._read_one(row).item())
        if self.kind == "value":
            return float(log_of_values(np.array([score])).item())
        return score if self.kind == "logit" else to_logit_one(score)

    def logits_one(self, row: Mapping[ColumnKey, object]) -> np.ndarray:
        """Return a finite logit for each class, where each has a column."""
        score = self._read_one(row)
        return score if self.kind == "logit" else to_log(score)

    def _read_one(self, row: Mapping[ColumnKey, object]) -> np.ndarray:
        values = [
            as_numbers(cast(VectorLike, [entry(row, k)]), k) for k in self.columns
        ]
        return check_scores(np.column_stack(values), self.kind, self.columns).ravel()


@dataclass(frozen=True)
class Amount:
    """A column of bids or prices, at which a propensity's step curves are read."""

    columns: tuple[ColumnKey, ...]


@dataclass(frozen=True)
class LiveScore:
    """The score of a model that exists only as a Python object of the class ``name``.

    Batch prediction can call that object. Nothing else can.
    """

    name: str
    columns: tuple[ColumnKey, ...] = ()


def log_of_values(values: np.ndarray) -> np.ndarray:
    """Return finite logarithms. A prediction below 0, as from a line, is taken as 0."""
    return to_log(np.maximum(values, 0))


def check_scores(
    score: np.ndarray, kind: str, columns: Sequence[ColumnKey]
) -> np.ndarray:
    """Refuse missing or impossible scores, and make infinite logits finite."""
    if not score.size:
        return score
    if kind == "value":
        remedy = "Drop or fill the rows that have no finite score."
        refuse_rows(~np.isfinite(score[:, 0]), score[:, 0], columns[0], remedy)
        return score
    low, high = (-LARGEST_LOGIT, LARGEST_LOGIT) if kind == "logit" else (0, 1)
    if not (score.min() >= low and score.max() <= high):
        for name, values in zip(columns, score.T, strict=True):
            remedy = "Drop or fill the rows that have no score."
            refuse_rows(np.isnan(values), values, name, remedy)
            if kind == "probability":
                check_probabilities(values, name)
        # An infinite logit lies as far beyond its row's others as 0 or 1 would.
        finite = np.where(np.isinf(score), 0, score.clip(low, high))
        ends = finite.max(axis=1, initial=0), finite.min(axis=1, initial=0)
        beyond = np.where(score.T > 0, *ends).T + to_logit(score > 0)
        score = np.where(np.isinf(score), beyond, finite)
    if kind == "probability" and len(columns) > 1:
        total = score.sum(axis=1)
        remedy = "Some class must have a probability above zero."
        refuse_rows(total == 0, total, f"The sum of {list(columns)}", remedy)
    return score


def entry(row: Mapping[ColumnKey, object], key: ColumnKey) -> object:
    """Return one row's value in a column, or name the column that it lacks."""
    try:
        return row[key]
    except KeyError:
        raise ValueError(
            f"The row has no column {key!r}. Add it, with None for a missing field."
        ) from None
