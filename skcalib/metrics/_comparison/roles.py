"""Read what the candidates say of the log: its sampling, clusters, time and fields."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from skcalib._base.inner.nesting import unfreeze, walk
from skcalib._data.columns import get_column
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    as_column_list,
    column_names,
    has_column,
    resolve_column,
)
from skcalib._data.identity import weight_columns
from skcalib._data.vectors import as_instants
from skcalib._math.ranks import quantile_bins

#: A log with a time and no clusters is cut into this many stretches, whose rows may
#: move together. Fewer allow for longer shocks, and make the interval less certain.
N_STRETCHES = 50
#: With more columns than this and no named field, no table by segment is made unasked.
MAX_FIELDS = 50
#: The parameters that give a column a role other than that of a field.
ROLES = ("column", "cluster_column", "time_column", "age_column", "delay_column")


def settings_of(models: Iterable[BaseEstimator], name: str) -> Iterator[Any]:
    """Yield a parameter from each estimator that sets it, however deeply nested."""
    for model in models:
        for part in walk(model):
            if unfreeze(part) is not part:
                yield from settings_of([unfreeze(part)], name)
            elif (value := getattr(part, name, None)) is not None:
                yield value


def agreed_setting(
    models: Mapping[str, BaseEstimator], name: str, unset: object, remedy: str
) -> Any:
    """Return the one value other than ``unset`` that the candidates give, if any."""
    found = [value for value in settings_of(models.values(), name) if value != unset]
    if any(value != found[0] for value in found):
        raise ValueError(
            f"The candidates differ in {name}, with {found}, but all are judged on one "
            f"log. {remedy}"
        )
    return found[0] if found else unset


def named_columns_of(
    models: Mapping[str, BaseEstimator], X: MatrixLike, *names: str
) -> list[ColumnKey]:
    """Return the columns of ``X`` that some parameters of the candidates name."""
    keys = [
        key
        for name in names
        for value in settings_of(models.values(), name)
        for key in as_column_list(value, name)
    ]
    # A Pipeline may make columns that X does not have.
    return list(dict.fromkeys(resolve_column(X, k) for k in keys if has_column(X, k)))


def stretches_of_time(
    models: Mapping[str, BaseEstimator], X: MatrixLike, rows: np.ndarray
) -> np.ndarray | None:
    """Number short stretches of the candidates' time column, if they name one."""
    for key in named_columns_of(models, X, "time_column"):
        times = as_instants(get_column(X, key), key)[rows].astype(np.float64)
        stretch = quantile_bins(times, np.ones(len(rows)), N_STRETCHES)
        return stretch if np.ptp(stretch) else None
    return None


def default_fields(
    models: Mapping[str, BaseEstimator], X: MatrixLike, weight: np.ndarray
) -> list[ColumnKey]:
    """Return the fields that the candidates name, or else the columns with no role."""
    if sparse.issparse(X) or len(X.shape) != 2:
        return []
    if named := named_columns_of(models, X, "split_by", "group_by"):
        return named
    taken = [*named_columns_of(models, X, *ROLES), *weight_columns(X, weight)]
    free = [name for name in column_names(X) if name not in taken]
    return free if len(free) <= MAX_FIELDS else []
