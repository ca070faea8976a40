"""Let a field take new values as a stream brings them."""

from dataclasses import replace

import numpy as np

from skcalib._data.bins import quantile_edges, snap_to_grid
from skcalib._data.columns import Column
from skcalib._data.fields import (
    MISSING,
    N_BINS,
    Field,
    is_fractional,
    is_whole,
    value_totals,
)
from skcalib._data.views import Views

#: Numbers get deciles beside their ids once there are more than this many. Fewer are
#: soon learned one by one, and a decile of so few would only echo its busiest ids.
MANY_VALUES = 256


def grow_field(
    field: Field, column: Column, weight: np.ndarray
) -> tuple[Field, np.ndarray]:
    """Return a field that knows the column's values too, and each code's old code.

    That is -1 for a new value. The code for unseen values is left out. ``weight``
    counts the observations in each row.
    """
    column = field.comparable(column)
    if field.binned:
        return _add_edges(field, column, weight)
    if len(column.values):
        column = replace(column, values=field.respell(column.values))
    values, total = value_totals(column, weight)
    n_rows = float(total.sum())
    is_first = field.kind == "empty" and is_fractional(values)
    if is_first and Views.fit(column, weight, n_rows=n_rows).ids is None:
        # Measurements that hardly repeat are no ids, and get only bins.
        uncut = Field(field.name, "float", np.empty(0), binned=True)
        grown, _ = _add_edges(uncut, column, weight)
        return grown, np.append(MISSING, np.full(grown.size - 2, -1))
    if field.kind == "float" or (is_fractional(values) and _fit_in_floats(field)):
        field = replace(field, kind="float", values=field.values.astype(np.float64))
        batch = Field.of_floats(field.name, values.astype(np.float64))
    else:
        # A stray fraction gets no code, so that large ids stay exact.
        values = values[is_whole(values)] if values.dtype.kind == "f" else values
        batch = Field.of_values(field.name, column.kind, values)
    batch = batch.seen_in(n_rows)
    known = field.values.astype(np.result_type(field.values, batch.values), copy=False)
    at = np.searchsorted(known, batch.values)
    new = at == len(known)
    new[~new] = known[at[~new]] != batch.values[~new]
    source = np.insert(np.arange(len(known) + 1), at[new] + 1, -1)
    if batch.recurs and not field.recurs:
        field = replace(field, recurs=True)
    if not new.any():
        return field, source
    kind = "integer" if field.kind == "integer" else batch.kind
    ids = np.insert(known, at[new], batch.values[new])
    return replace(field, kind=kind, values=ids), source


def learning_codes(field: Field, column: Column) -> np.ndarray:
    """Encode a column that the field has grown by. Strays count as missing."""
    # Strays call for no warning. Text has none, and a copy would lose its hash table.
    quiet = field if field.kind == "string" else replace(field, recurs=False)
    codes = quiet.encode(column)
    return np.where(codes == field.unseen, MISSING, codes)


def deciles_of(field: Field, codes: np.ndarray, weight: np.ndarray) -> Field | None:
    """Return bins for a field of numbers or dates, once it has many values.

    They are the deciles of a batch's ``codes``, or of all values if it holds too few.
    """
    if field.binned or field.kind == "string" or len(field.values) <= MANY_VALUES:
        return None
    total = np.bincount(codes, weight / weight.sum(), field.size)[1:-1]
    if np.count_nonzero(total) <= N_BINS:
        total = np.ones_like(total)
    kind = "float" if field.kind == "integer" else field.kind
    edges = quantile_edges(field.values, total, N_BINS)
    return Field(field.name, kind, edges, binned=True)


def keep_codes(field: Field, codes: np.ndarray) -> Field:
    """Return a field of ids with only these ascending codes, the first being 0."""
    if len(codes) == field.size - 1:
        return field
    return replace(field, values=field.values[codes[1:] - 1])


def _fit_in_floats(field: Field) -> bool:
    """Tell whether a field's whole numbers would stay exact among fractions."""
    return bool((np.abs(field.values.astype(np.float64)) < 2**53).all())


def _add_edges(
    field: Field, column: Column, weight: np.ndarray
) -> tuple[Field, np.ndarray]:
    """Split the bins until there are enough, since a first batch may be one row."""
    if len(field.values) >= N_BINS - 1:
        return field, np.arange(field.size - 1)
    values = column.values.astype(np.float64)
    grid = np.unique(snap_to_grid(values))
    if len(grid) < N_BINS:
        # Just below each value, so that it has a bin of its own.
        edges = grid - np.abs(grid) * 2.0**-15
    else:
        total = np.bincount(column.index, weight)[: len(values)]
        edges = quantile_edges(values, total, N_BINS)
    edges = np.union1d(field.values, edges)
    parent = 1 + np.searchsorted(field.values, edges, side="right")
    return replace(field, values=edges), np.concatenate([[MISSING, 1], parent])
