"""Let a field take new values as a stream brings them."""

from dataclasses import replace

import numpy as np

from skcalib._frames.columns import Column
from skcalib._frames.fields import (
    MISSING,
    N_BINS,
    Field,
    is_whole,
    quantile_edges,
    snap_to_grid,
)


def grow_field(
    field: Field, column: Column, weight: np.ndarray
) -> tuple[Field, np.ndarray]:
    """Return a field that knows the column's values too, and each code's old code.

    That is -1 for a new value. The code for unseen values is left out.
    """
    column = field.comparable(column)
    if field.binned:
        return _add_edges(field, column, weight)
    if len(column.values):
        column = replace(column, values=field.respell(column.values))
    batch = Field.fit(column, weight)
    if batch.kind == "float":
        if len(field.values) >= N_BINS:
            raise TypeError(
                f"Column {field.name!r} held whole numbers, which were taken as ids, "
                f"but now holds {column.values[~is_whole(column.values)][0]}. Round "
                "it, or call fit on rows that have fractions, to cut it at quantiles."
            )
        uncut = Field(field.name, "float", np.empty(0), binned=True)
        grown, _ = _add_edges(uncut, column, weight)
        return grown, np.append(MISSING, np.full(grown.size - 2, -1))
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
    levels = np.insert(known, at[new], batch.values[new])
    return replace(field, kind=kind, values=levels), source


def keep_codes(field: Field, codes: np.ndarray) -> Field:
    """Return a field of ids with only these ascending codes, the first being 0."""
    if len(codes) == field.size - 1:
        return field
    return replace(field, values=field.values[codes[1:] - 1])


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
