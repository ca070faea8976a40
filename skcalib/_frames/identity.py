"""Find the rows of a table that repeat each other's values."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from skcalib._frames.columns import as_column, get_column, read_column, read_numbers
from skcalib._frames.observations import hash_rows
from skcalib._frames.tables import Table, as_array, column_names, take_rows


def column_keys(X: Table) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield each dense column's name, and integers that are equal where it is."""
    for name in [] if sparse.issparse(X) else column_names(X):
        # Only the user's estimator has to understand a column of lists or objects.
        with suppress(TypeError):
            yield name, read_column(X, name).index


def weight_columns(X: Table, weight: np.ndarray) -> list[Any]:
    """Return the columns that hold the weights, in any unit.

    A grouped log keeps its count, and a sampled one its weight. Either gives the label
    away, and describes no impression.
    """
    if sparse.issparse(X) or len(X.shape) != 2 or not np.ptp(weight):
        return []
    ends, found = np.array([weight.argmin(), weight.argmax()]), []
    two_rows = take_rows(X, ends)
    for name in column_names(X):
        with suppress(TypeError, ValueError):
            low, high = read_numbers(two_rows, name)
            unit = high / weight[ends[1]]
            likely = unit > 0 and np.isclose(low, unit * weight[ends[0]], atol=0)
            if likely and np.allclose(read_numbers(X, name), unit * weight, atol=0):
                found.append(name)
    return found


def row_keys(X: Table, weight: np.ndarray | None = None) -> np.ndarray:
    """Return integers from 0 that are equal where rows are, but for their weights."""
    return np.unique(row_hashes(X, weight), return_inverse=True)[1]


def row_hashes(X: Table, weight: np.ndarray | None = None) -> np.ndarray:
    """Do as :func:`row_keys` does, but with integers of any size."""
    if sparse.issparse(X):
        return hash_rows([X @ np.random.default_rng(0).normal(size=X.shape[1])])
    if len(X.shape) != 2:
        return hash_rows([as_column([repr(row) for row in X.tolist()], "X").index])
    skipped, hashes = [] if weight is None else weight_columns(X, weight), None
    for name in column_names(X):
        if name not in skipped:
            index, n_values = _value_numbers(X, name)
            if n_values == len(index):
                return hash_rows([index])
            hashes = hash_rows([index] if hashes is None else [hashes, index])
    return np.zeros(X.shape[0], dtype=np.int64) if hashes is None else hashes


def _value_numbers(X: Table, name: Any) -> tuple[np.ndarray, int]:
    """Return numbers that are equal where a column is, and how many, if known."""
    values = get_column(X, name)
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return values, 0
    try:
        column = as_column(values, name)
    except TypeError:  # Only the user's estimator has to understand lists or objects.
        column = as_column([repr(item) for item in as_array(values).tolist()], name)
    return column.index, len(column.values)


def same_partition(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether two numberings put the rows in the same groups.

    One group of the second may be split, since a field gives all missing values one
    code and clusters do not.
    """

    def n_mixed(group: np.ndarray, value: np.ndarray) -> int:
        example = np.empty(group.max() + 1, dtype=value.dtype)
        example[group] = value
        mixed = np.bincount(group, example.take(group) != value)
        return int(np.count_nonzero(mixed))

    return not n_mixed(first, second) and n_mixed(second, first) <= int(
        second.max() > 10
    )
