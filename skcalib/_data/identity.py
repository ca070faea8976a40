"""Find the rows of a table that repeat each other's values."""

from collections.abc import Container, Iterator
from contextlib import suppress

import numpy as np

from skcalib._data.columns import as_column, get_column, read_column, read_numbers
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    as_array,
    column_names,
    is_sparse,
    replace_column,
    take_rows,
)
from skcalib._data.observations import MIN_REPEATS, hash_rows


def column_keys(X: MatrixLike) -> Iterator[tuple[ColumnKey, np.ndarray]]:
    """Yield each dense column's name, and integers that are equal where it is."""
    for name in [] if is_sparse(X) else column_names(X):
        # Only the user's estimator has to understand a column of lists or objects.
        with suppress(TypeError):
            yield name, read_column(X, name).index


def weight_columns(X: MatrixLike, weight: np.ndarray) -> list[ColumnKey]:
    """Return the columns that the weights were made from.

    A grouped log keeps its count, and a sampled one its weight or its sampling rate.
    Each gives the label away, and describes no impression.
    """
    if is_sparse(X) or len(X.shape) != 2 or not np.ptp(weight):
        return []
    # A few rows rule most columns out, so that those are never read whole.
    few = np.r_[
        weight.argmin(), weight.argmax(), 0 : len(weight) : len(weight) // 64 + 1
    ]
    few_rows, found = take_rows(X, few), []
    for name in column_names(X):
        with suppress(TypeError, ValueError):
            likely = _n_factors(read_numbers(few_rows, name), weight[few]) <= 2
            if likely and _gives_weights(read_numbers(X, name), weight):
                found.append(name)
    return found


def _gives_weights(values: np.ndarray, weight: np.ndarray) -> bool:
    """Tell whether the weights are the values or their inverses, times a factor.

    Counts that were down-sampled have a factor for each label. That says nothing of a
    column with very few values, which two factors could fit by chance. Values that
    share their leading digits, as large ids and timestamps do, count as one.
    """
    if (n_factors := _n_factors(values, weight)) != 2:
        return n_factors == 1
    return len(np.unique(np.log(values[weight > 0], dtype=float).round(4))) > 3


def _n_factors(values: np.ndarray, weight: np.ndarray) -> float:
    """Count the factors that turn the values, or their inverses, into the weights."""
    values, weight = values[weight > 0], weight[weight > 0]
    if not (np.isfinite(values) & (values > 0)).all():
        return np.inf
    log_values, log_weight = np.log(values, dtype=float), np.log(weight, dtype=float)
    counts = []
    for factor in log_weight - log_values, log_weight + log_values:
        lowest, highest = factor < factor.min() + 1e-5, factor > factor.max() - 1e-5
        counts.append(1 if lowest.all() else 2 if (lowest | highest).all() else np.inf)
    return min(counts)


def blank_leaking_weights(
    X: MatrixLike, weight: np.ndarray, target: np.ndarray, hidden: Container[ColumnKey]
) -> MatrixLike:
    """Set the columns of the weights to zero, if the labels went into the weights.

    A learner would read the label from the count of a grouped log, or from the weight
    of a down-sampled one. A bid that serves as the weight is a fair feature, and stays.
    Blanking keeps the columns in place for a learner that selects them.
    """
    if not (names := [n for n in weight_columns(X, weight) if n not in hidden]):
        return X
    used = weight > 0
    keys, label = row_keys(X, weight)[used], target[used]
    rare = label != np.bincount(label, weight[used]).argmax()
    sampled = rare.sum() >= MIN_REPEATS and not np.ptp(weight[used][rare])
    # In a grouped log, most clicked rows have exactly one twin, which is unclicked.
    n_twins = np.bincount(keys, ~rare)[keys[rare]]
    grouped = np.sum(n_twins == 1) > rare.sum() / 2
    for name in names if sampled or grouped else []:
        X = replace_column(X, name, np.zeros(len(weight)))
    return X


def row_keys(X: MatrixLike, weight: np.ndarray | None = None) -> np.ndarray:
    """Return integers from 0 that are equal where rows are, but for their weights."""
    return np.unique(row_hashes(X, weight), return_inverse=True)[1]


def row_hashes(X: MatrixLike, weight: np.ndarray | None = None) -> np.ndarray:
    """Do as :func:`row_keys` does, but with integers of any size."""
    if is_sparse(X):
        return hash_rows([X @ np.random.default_rng(0).normal(size=X.shape[1])])
    if len(X.shape) != 2:
        return hash_rows(
            [as_column([repr(row) for row in as_array(X).tolist()], "X").index]
        )
    skipped, hashes = [] if weight is None else weight_columns(X, weight), None
    for name in column_names(X):
        if name not in skipped:
            index, n_values = _value_numbers(X, name)
            if n_values == len(index):
                return hash_rows([index])
            hashes = hash_rows([index] if hashes is None else [hashes, index])
    return np.zeros(X.shape[0], dtype=np.int64) if hashes is None else hashes


def _value_numbers(X: MatrixLike, name: ColumnKey) -> tuple[np.ndarray, int]:
    """Return numbers that are equal where a column is, and how many, if known."""
    values = get_column(X, name)
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return values, 0
    try:
        column = as_column(values, name)
    except TypeError:  # Only the user's estimator has to understand lists or objects.
        column = as_column([repr(item) for item in as_array(values).tolist()], name)
    return column.index, len(column.values)
