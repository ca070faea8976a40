"""Read a column of positions as slot numbers."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from skcalib._frames.columns import as_vector, get_column, read_numbers
from skcalib._frames.fields import MISSING, Field, fit_field
from skcalib._frames.tables import (
    ColumnKey,
    Table,
    has_column,
    is_frame,
    resolve_column,
)
from skcalib._frames.vectors import refuse_rows


@dataclass(frozen=True, eq=False)
class Slots:
    """The positions of a log, numbered from 0 in ascending order.

    Names follow their ordered categories, or else sort with digits read as numbers.

    A row with no position stands in the ``reference`` slot. A numeric position that
    was not seen stands in the nearest one that was, the earlier of two. Fractional
    positions are cut at quantiles, and ``positions`` holds the mean of each bin.
    """

    field: Field
    positions: np.ndarray
    reference: int

    @classmethod
    def fit(
        cls, X: Table, key: ColumnKey, reference_position: Any, weight: np.ndarray
    ) -> Self:
        """Learn the positions that rows of positive weight hold."""
        field, codes = fit_field(X, resolve_column(X, key), weight)
        if field.kind == "empty":
            raise ValueError(
                f"Column {key!r} holds no position: every value is missing. Fit on "
                "rows with the position at which they were shown."
            )
        if field.kind == "string":
            field = replace(
                field, values=_in_page_order(field.values, get_column(X, key))
            )
        positions, listed = field.values, field.values.tolist()
        if field.binned:
            values = read_numbers(X, key)
            refuse_rows(np.isinf(values), values, key, "Positions must be finite.")
            total, count = (
                np.bincount(codes, w, field.size)[1:-1]
                for w in (weight * values, weight)
            )
            positions = total / count
        if reference_position is None:
            return cls(field, positions, 0)
        if field.binned or reference_position in listed:
            return cls(field, positions, field.encode_one(reference_position) - 1)
        raise ValueError(
            f"reference_position={reference_position!r} is not in column {key!r}. "
            f"Choose one of its positions, such as {listed[:10]}."
        )

    def read(self, X: Table, missing: int | None = None) -> np.ndarray:
        """Return each row's slot. Those with no position get ``missing``, if given."""
        fill = self.reference if missing is None else missing
        if is_frame(X) and not has_column(X, self.field.name):
            return np.full(X.shape[0], fill)
        codes = self.field.read(X)
        slot = np.where(codes == MISSING, fill, codes - 1).astype(np.intp)
        if (unseen := codes == self.field.unseen).any():
            slot[unseen] = self._nearest(X, unseen)
        return slot

    def _nearest(self, X: Table, unseen: np.ndarray) -> np.ndarray:
        name = self.field.name
        if self.field.kind == "string":
            value = as_vector(get_column(X, name), name)[unseen.argmax()]
            raise ValueError(
                f"Column {name!r} holds the position {value!r}, which was not seen at "
                f"fit. Use one of {self.positions[:10].tolist()}, or a missing value "
                "for the reference slot."
            )
        known = self.positions.astype(np.float64)
        midpoints = (known[:-1] + known[1:]) / 2
        return np.searchsorted(midpoints, read_numbers(X, name)[unseen])


def _in_page_order(names: np.ndarray, column: Any) -> np.ndarray:
    def natural(name: str) -> list[Any]:
        parts = re.split(r"(\d+)", name)
        return [int(part) if i % 2 else part for i, part in enumerate(parts)]

    order = sorted(names, key=natural)
    if nw.dependencies.is_into_series(column):
        series = nw.from_native(column, series_only=True)
        if nw.is_ordered_categorical(series):
            seen = set(names)
            order = [name for name in series.cat.get_categories() if name in seen]
    return np.array(order, dtype=object)
