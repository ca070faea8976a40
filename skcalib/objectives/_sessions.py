"""Read the column that says which rows were ranked together."""

import numpy as np

from skcalib._data.columns import read_column, whole_floats_as_ids
from skcalib._data.fields import is_whole
from skcalib._data.frames import ColumnKey, MatrixLike


def read_sessions(X: MatrixLike, key: ColumnKey) -> np.ndarray:
    """Number the sessions in the order of their ids. A row with none is its own."""
    column = read_column(X, key)
    values = column.values
    if column.kind == "float" and is_whole(values).all():
        values = whole_floats_as_ids(values, key)
    rank = np.unique(values, return_inverse=True)[1]
    missing = column.index == len(values)
    alone = len(values) + np.cumsum(missing) - 1
    return np.where(missing, alone, np.append(rank, 0).take(column.index))
