"""Build the tables that the package returns."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from skcalib._data.frames import MatrixLike, as_narwhals, is_frame


def to_pandas(columns: Mapping[str, np.ndarray]) -> Any:
    """Return a pandas frame of the columns. pandas is imported on use."""
    return nw.from_dict(columns, backend="pandas").to_native()


def table_like(X: MatrixLike, columns: Mapping[Any, np.ndarray]) -> Any:
    """Return columns for the rows of ``X`` in its library, or for an array a dict."""
    if not is_frame(X):
        return dict(columns)
    frame = as_narwhals(X)
    table = nw.from_dict(columns, backend=frame.implementation).to_native()
    if (index := nw.maybe_get_index(frame)) is not None:
        table.index = index
    return table
