"""Build the tables that the package returns."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np


def to_pandas(columns: Mapping[str, np.ndarray]) -> Any:
    """Return a pandas frame of the columns. pandas is imported on use."""
    return nw.from_dict(columns, backend="pandas").to_native()
