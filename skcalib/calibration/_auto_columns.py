"""Find the columns of ``X`` that have no role yet, for ``split_by="auto"``."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator

from skcalib._base.inner.nesting import unfreeze, walk
from skcalib._base.scores import ScoreColumn
from skcalib._data.columns import as_vector, get_column
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    as_narwhals,
    column_names,
    has_column,
    is_frame,
    is_sparse,
    resolve_column,
)

#: Columns are compared on this many rows first, which tells nearly all of them apart.
FIRST_ROWS = 1000


def free_columns(model: BaseEstimator, X: MatrixLike) -> list[ColumnKey]:
    """Return the columns that no parameter of a model, or of one inside it, names.

    A sparse matrix has none: it holds one-hot or text features, not fields.
    """
    if is_sparse(X) or len(X.shape) != 2:
        return []
    taken = {resolve_column(X, key) for key in _role_keys(model) if has_column(X, key)}
    if is_frame(X):
        schema = as_narwhals(X).schema
        taken |= {name for name, dtype in schema.items() if dtype.is_nested()}
        # Unlike those of pandas, polars' objects are never plain values.
        if nw.dependencies.is_polars_dataframe(X):
            taken |= {name for name, dtype in schema.items() if dtype == nw.Object}
    return [name for name in column_names(X) if name not in taken]


def is_copy(X: MatrixLike, name: ColumnKey, values: np.ndarray) -> bool:
    """Tell whether a column holds these values, such as the labels."""
    column = get_column(X, name)
    return all(
        _equal(as_vector(part, name), values[: len(part)])
        for part in (_head(column), column)
    )


def _equal(vector: np.ndarray, values: np.ndarray) -> bool:
    if vector.dtype.kind in "OU":
        return all(
            isinstance(item, Real | str) and item == value
            for item, value in zip(vector, values, strict=True)
        )
    return vector.dtype.kind in "biuf" and np.array_equal(vector, values)


def _head(column: Any) -> Any:
    return column.iloc[:FIRST_ROWS] if hasattr(column, "iloc") else column[:FIRST_ROWS]


def _role_keys(model: BaseEstimator) -> Iterator[ColumnKey]:
    """Yield the logged scores, and each column of a parameter like ``time_column``."""
    # Hiding columns shifts the positions by which the estimators inside count.
    shifted = bool(model._hidden_columns())
    for part in _parts(model):
        if isinstance(part, ScoreColumn):
            keys = part._columns()
        else:
            keys = [v for name, v in vars(part).items() if name.endswith("_column")]
        kinds = str if shifted and part is not model else str | int | np.integer
        yield from (key for key in keys if isinstance(key, kinds))


def _parts(model: BaseEstimator) -> Iterator[BaseEstimator]:
    """Yield an estimator and all those inside it, frozen or not."""
    for part in walk(model):
        if (inner := unfreeze(part)) is not part:
            yield from _parts(inner)
        elif hasattr(part, "get_params"):
            yield part
