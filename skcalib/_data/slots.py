"""Read a column of positions as slot numbers."""

import re
from dataclasses import dataclass
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from skcalib._data.columns import Column, get_column, read_column
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    append_columns,
    has_column,
    is_frame,
    is_sparse,
    resolve_column,
)

#: A column with more distinct fractions than this is a measurement, such as scroll
#: depth, and is reduced to the second number of slots.
MAX_FRACTIONS, N_MEASURED_SLOTS = 200, 10
#: So is one whose fractions hardly recur, with fewer rows than this for each.
MIN_ROWS = 5
#: The top of a list is shown as often as any other slot. A leading value with less
#: than this share of the median slot's traffic is therefore not taken for the top.
MIN_TOP_TRAFFIC = 0.5


@dataclass(frozen=True, eq=False)
class Slots:
    """The distinct positions of a log, numbered from 0 in ascending order.

    Names follow their ordered categories, or else sort with digits read as numbers.
    ``top`` is the first slot that is no placeholder. A row with no position stands in
    the ``reference`` slot, and a number that was not seen in the nearest one that was,
    the earlier of two.
    """

    name: ColumnKey
    positions: np.ndarray
    top: int
    reference: int

    @classmethod
    def fit(
        cls, X: MatrixLike, key: ColumnKey, reference_position: Any, weight: np.ndarray
    ) -> Self:
        """Learn the positions that rows of positive weight hold."""
        name = resolve_column(X, key)
        column = read_column(X, name)
        total = np.bincount(column.index, weight, len(column.values) + 1)[:-1]
        positions, index = np.unique(column.values[total > 0], return_inverse=True)
        traffic = np.bincount(index, total[total > 0])
        if not len(positions):
            raise ValueError(
                f"Column {key!r} holds no position: every value is missing. Fit on "
                "rows with the position at which they were shown."
            )
        if column.kind == "string":
            order = _page_order(positions.tolist(), get_column(X, name))
            positions, traffic = positions[order], traffic[order]
        elif column.kind == "float":
            n_rows = int(np.count_nonzero(weight))
            positions, traffic = _from_floats(positions, traffic, n_rows, key)

        top, listed = _find_top(positions, traffic), positions.tolist()
        if reference_position is None:
            return cls(name, positions, top, top)
        if reference_position in listed:
            return cls(name, positions, top, listed.index(reference_position))
        if positions.dtype.kind == "f" and not isinstance(reference_position, str):
            nearest = _nearest(positions, np.array([reference_position]))
            return cls(name, positions, top, int(nearest[0]))
        raise ValueError(
            f"reference_position={reference_position!r} is not in column {key!r}. "
            f"Choose one of its positions, such as {listed[:10]}."
        )

    @property
    def named(self) -> bool:
        """Whether the positions are names and not numbers."""
        return isinstance(self.positions[0], str)

    def read(self, X: MatrixLike, missing: int | None = None) -> np.ndarray:
        """Return each row's slot. Those with no position get ``missing``, if given."""
        fill = self.reference if missing is None else missing
        if is_frame(X) and not has_column(X, self.name):
            return np.full(X.shape[0], fill)
        column = read_column(X, self.name)
        return np.append(self._slot_of_values(column), fill)[column.index]

    def write(self, X: MatrixLike, slot: np.ndarray) -> MatrixLike:
        """Return a copy of ``X`` in which each row has the position of its ``slot``."""
        values = (self.positions.astype(str) if self.named else self.positions)[slot]
        if is_frame(X):
            return append_columns(X, {self.name: values})
        at = int(self.name)
        if is_sparse(X):
            parts = [X[:, :at], type(X)(values[:, None]), X[:, at + 1 :]]
            return sparse.hstack(parts, format="csr")
        array = np.array(X, dtype=np.result_type(np.asarray(X), self.positions))
        array[:, at] = values
        return array

    def _slot_of_values(self, column: Column) -> np.ndarray:
        if column.kind == "empty":
            return np.empty(0, dtype=np.intp)
        if (column.kind == "string") != self.named:
            raise TypeError(
                f"Column {self.name!r} held {'strings' if self.named else 'numbers'} "
                f"at fit, but now holds {column.values[:1].tolist()[0]!r}. Cast it to "
                "the type that it had at fit."
            )
        if not self.named:
            return _nearest(self.positions, column.values)
        slot_of = {name: slot for slot, name in enumerate(self.positions)}
        slot = np.array([slot_of.get(name, -1) for name in column.values])
        # A categorical column may list a name that none of its rows holds.
        held = np.bincount(column.index, minlength=len(slot))[: len(slot)] > 0
        if (unseen := held & (slot < 0)).any():
            raise ValueError(
                f"Column {self.name!r} holds the position {column.values[unseen][0]!r}"
                ", which was not seen at fit. Use one of "
                f"{self.positions[:10].tolist()}, or a missing value for the reference."
            )
        return slot


def _nearest(positions: np.ndarray, values: np.ndarray) -> np.ndarray:
    known = positions.astype(np.float64)
    return np.searchsorted((known[:-1] + known[1:]) / 2, values.astype(np.float64))


def _from_floats(
    values: np.ndarray, traffic: np.ndarray, n_rows: int, key: ColumnKey
) -> tuple[np.ndarray, np.ndarray]:
    """Return whole numbers as integers, and a measurement as its deciles' means."""
    if np.isinf(values).any():
        raise ValueError(f"Column {key!r} holds infinity. Positions must be finite.")
    if (values == np.rint(values)).all():
        return values.astype(np.int64), traffic
    if len(values) <= np.clip(n_rows // MIN_ROWS, N_MEASURED_SLOTS, MAX_FRACTIONS):
        return values, traffic
    share_before = (np.cumsum(traffic) - traffic / 2) / traffic.sum()
    _, decile = np.unique(
        np.floor(share_before * N_MEASURED_SLOTS), return_inverse=True
    )
    total = np.bincount(decile, traffic)
    return np.bincount(decile, traffic * values) / total, total


def _find_top(positions: np.ndarray, traffic: np.ndarray) -> int:
    """Return the first slot, passing over codes such as -1 for "not logged"."""
    real = traffic >= MIN_TOP_TRAFFIC * np.median(traffic)
    # A lone negative whole number is a code however common it is, unless the
    # positions are centred on 0, as a scaler leaves two or three of them.
    if positions.dtype.kind == "i" and len(positions) > 1:
        first, second, last = positions[[0, 1, -1]]
        real[0] &= not (first < 0 <= second and first != -last)
    return int(real.argmax())


def _page_order(names: list[str], column: Any) -> list[int]:
    """Return the indices that put the names in the order of the page."""

    def natural(name: str) -> list[int | str]:
        parts = re.split(r"(\d+)", name)
        return [int(part) if i % 2 else part for i, part in enumerate(parts)]

    order = sorted(names, key=natural)
    if nw.dependencies.is_into_series(column):
        series = nw.from_native(column, series_only=True)
        if nw.is_ordered_categorical(series):
            order = series.cat.get_categories().to_list()
    index = {name: i for i, name in enumerate(names)}
    return [index[name] for name in order if name in index]
