"""Read an argument that is one column or several, such as a metric's ``groups``."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np

from skcalib._data.columns import Column, as_column, get_column, whole_floats_as_ids
from skcalib._data.fields import N_BINS, Field, count_rows, is_whole
from skcalib._data.frames import as_array, column_names, is_frame, unbatch
from skcalib._data.vectors import check_length
from skcalib._data.views import UNIQUE_SHARE, Views
from skcalib.metrics._types import Columns

#: Chooses among the views of a column.
Selector: TypeAlias = Callable[[Views], list[Field]]


def named_columns(values: Any, name: str) -> dict[str, Any]:
    """Split a frame, a dict, a 2-D array or a lone column into columns by name."""
    if isinstance(values, Mapping):
        columns = {str(key): column for key, column in values.items()}
    elif is_frame(values := unbatch(values)):
        columns = {str(key): get_column(values, key) for key in column_names(values)}
    elif nw.dependencies.is_into_series(values):
        columns = {str(getattr(values, "name", None) or name): values}
    elif (
        isinstance(values, list | tuple)
        and values
        and all(map(nw.dependencies.is_into_series, values))
    ):
        raise TypeError(
            f"{name} is a list of series. Pass them as a dataframe or a dict."
        )
    elif (array := as_array(values)).ndim == 2:
        columns = {f"{name}[{i}]": column for i, column in enumerate(array.T)}
    elif array.ndim:
        columns = {name: array}
    else:
        raise TypeError(
            f"{name} must hold a value for each row, got {values!r}. Pass the column "
            "itself, not its name."
        )
    if not columns:
        raise ValueError(f"{name} has no columns. Pass at least one.")
    return columns


def encode_groups(
    groups: Columns,
    n_rows: int,
    weight: np.ndarray | None,
    n_bins: int = N_BINS,
    select: Selector | None = None,
) -> list[tuple[Field, np.ndarray]]:
    """Return the fields of each column of ``groups``, with the rows' codes.

    A column gives the one field that groups its rows, unless ``select`` chooses.
    """
    encoded = []
    for column in _read_columns(groups, n_rows):
        views = Views.fit(column, weight, n_bins=n_bins)
        fields = select(views) if select else [views.groups]
        encoded += [(field, field.encode(column)) for field in fields]
    return encoded


def number_groups(
    groups: Columns, n_rows: int, weight: np.ndarray | None, *, cut: bool
) -> Iterator[np.ndarray]:
    """Number each column's values in any order. ``cut`` bins those of a quantity."""
    for column in _read_columns(groups, n_rows):
        if cut and _may_be_quantity(column, weight):
            field = Views.fit(column, weight).groups
            yield field.encode(column) if field.binned else column.index
            continue
        if column.kind == "float" and is_whole(column.values).all():
            whole_floats_as_ids(column.values, column.name)
        yield column.index


def _may_be_quantity(column: Column, weight: np.ndarray | None) -> bool:
    """Rule out text, and whole numbers that repeat, without learning their views."""
    if column.kind in ("float", "string"):
        return column.kind == "float"
    return len(column.values) > UNIQUE_SHARE * count_rows(column, weight)


def _read_columns(groups: Columns, n_rows: int) -> Iterator[Column]:
    for name, values in named_columns(groups, "groups").items():
        check_length(values, n_rows, name)
        yield as_column(values, name)


def library_of(*inputs: object) -> str | None:
    """Name the library of the first frame or series among the inputs, if any."""
    for values in map(unbatch, inputs):
        if is_frame(values) or nw.dependencies.is_into_series(values):
            found = nw.from_native(values, eager_only=True, allow_series=True)
            return str(found.implementation.value)
    return None


def build_table(rows: Sequence[Mapping[str, Any]], library: str | None) -> Any:
    """Return rows as a frame of ``library``, or with None as a dict of arrays."""
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    if library is None:
        return {name: np.array(values) for name, values in columns.items()}
    return nw.from_dict(columns, backend=library).to_native()  # type: ignore[arg-type]
