"""Turn a whole table into one float matrix, for the learners that the package owns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from skcalib._data.columns import (
    Column,
    as_column,
    as_vector,
    get_column,
    read_quantity,
)
from skcalib._data.fields import Field
from skcalib._data.frames import EXACT_FLOAT_LIMIT, ColumnKey, MatrixLike


@dataclass(frozen=True, eq=False)
class Features:
    """Columns that are read as numbers, or as codes where they have a field.

    Text and categoricals have one, and so do integers too large for a float. Dates
    are seconds, since as ids each later one would be unseen.
    """

    names: Sequence[ColumnKey]
    fields: Sequence[Field | None]

    @classmethod
    def fit(cls, X: MatrixLike, names: Sequence[ColumnKey], weight: np.ndarray) -> Self:
        """Decide how to read each column, and learn the ids of the fields."""
        columns = (_levels(get_column(X, name), name) for name in names)
        fields = [Field.fit(c, weight, len(c.values)) if c else None for c in columns]
        return cls(names, fields)

    @property
    def categorical(self) -> list[int]:
        """The positions of the columns of codes."""
        return [i for i, field in enumerate(self.fields) if field is not None]

    def read(self, X: MatrixLike) -> np.ndarray:
        """Return the matrix, with NaN for a missing number and for an unseen id."""
        matrix = np.empty((X.shape[0], len(self.names)), order="F")
        for i, (name, field) in enumerate(zip(self.names, self.fields, strict=True)):
            if field is None:
                matrix[:, i] = read_quantity(X, name)
            else:
                codes = field.read(X)
                matrix[:, i] = np.where(codes == field.unseen, np.nan, codes)
        return matrix


def _levels(values: Any, name: ColumnKey) -> Column | None:
    """Read a column by value if it holds ids, and return None for quantities."""
    if nw.dependencies.is_into_series(values):
        dtype = nw.from_native(values, series_only=True).dtype
        if dtype in (nw.Categorical, nw.Enum):
            return as_column(values, name)
        if dtype.is_float():
            return None
    elif as_vector(values, name).dtype.kind == "f":
        return None
    column = as_column(values, name)
    if column.kind == "integer":
        largest = max(int(column.values.max()), -int(column.values.min()))
        return column if largest >= EXACT_FLOAT_LIMIT else None
    return column if column.kind == "string" else None
