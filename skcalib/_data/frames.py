"""Whole-table operations that return the container they were given."""

import reprlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, Protocol, TypeAlias, TypeGuard, cast

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.typing import IntoDataFrame
from numpy.typing import ArrayLike
from scipy import sparse


class MatrixLike(Protocol):
    """A pandas, polars or pyarrow frame, a NumPy array or a SciPy sparse matrix.

    They have little more than this in common. The functions of this module do the rest.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, key: Any, /) -> Any: ...


#: One value for each row: a series of any frame library, an array or a list.
VectorLike: TypeAlias = ArrayLike
#: The name of a column in a frame, or its position.
ColumnKey: TypeAlias = str | int

#: Whole numbers of this size and above are not all distinct in float64.
EXACT_FLOAT_LIMIT = 2**53


def _once_per_type(test: Callable[[Any], bool]) -> Callable[[object], bool]:
    """Remember narwhals' answers, since it inspects the class anew on every call."""
    answers: dict[type, bool] = {}

    def remembered(value: object) -> bool:
        try:
            return answers[type(value)]
        except KeyError:
            return answers.setdefault(type(value), test(value))

    return remembered


#: Tell whether an object is a dataframe that is held in memory.
is_frame = _once_per_type(nw.dependencies.is_into_dataframe)
#: Tell whether an object is a series of any frame library.
is_series = _once_per_type(nw.dependencies.is_into_series)
_is_arrow_series = _once_per_type(lambda s: is_series(s) and hasattr(type(s), "chunks"))
#: Tell whether an object is a frame of pandas, or of a library that mimics it.
is_pandas = _once_per_type(lambda X: is_frame(X) and hasattr(type(X), "iloc"))
_is_polars_frame = _once_per_type(nw.dependencies.is_polars_dataframe)
_is_arrow_table = _once_per_type(lambda X: hasattr(type(X), "column_names"))


def is_sparse(X: object) -> TypeGuard[sparse.csr_array]:
    """Tell whether ``X`` is a sparse matrix, which :func:`as_matrix_like` makes CSR."""
    return bool(sparse.issparse(X))


def as_narwhals(X: MatrixLike) -> nw.DataFrame[Any]:
    """Wrap a frame of any library in the interface that narwhals gives them all."""
    return nw.from_native(cast(IntoDataFrame, X), eager_only=True)


def unbatch(values: Any) -> Any:
    """Return a pyarrow RecordBatch as a Table, uncopied, and anything else as it is."""
    arrow = nw.dependencies.get_pyarrow()
    is_batch = arrow is not None and isinstance(values, arrow.RecordBatch)
    return arrow.table(values) if is_batch else values


def as_array(values: MatrixLike | VectorLike) -> np.ndarray:
    """Convert to NumPy, keeping objects where a common dtype would alter them."""
    if type(values) is np.ndarray:
        return values
    if _is_arrow_series(values):
        # A chunked array's own conversion fills the nulls of a dictionary with values.
        chunked = cast(Any, values)
        whole = (
            chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()
        )
        return whole.to_numpy(zero_copy_only=False)
    if is_series(values):
        # np.asarray is slower, and pads the text of polars to a fixed width.
        return cast(Any, values).to_numpy()
    array = np.asarray(values)
    if isinstance(values, list | tuple) and (
        array.dtype.kind in "US"
        or (array.dtype.kind == "f" and (np.abs(array) >= EXACT_FLOAT_LIMIT).any())
    ):
        return np.asarray(values, dtype=object)
    return array


def as_matrix_like(X: Any) -> MatrixLike:
    """Return frames as they are, sparse input as CSR and anything else as an array.

    Rows of unequal length, such as lists of tokens, give a 1-D array of those rows.
    """
    if is_frame(X := unbatch(X)):
        return X
    if sparse.issparse(X):
        return X.tocsr()
    try:
        table = as_array(X)
    except ValueError:
        table = np.fromiter(X, dtype=object, count=len(X))
    if table.ndim == 0:
        raise TypeError(
            "X must be a dataframe, an array or a sparse matrix, not "
            f"{type(X).__name__}. Collect a lazy frame, or build a frame from a dict."
        )
    return table


def column_names(X: MatrixLike) -> list[ColumnKey]:
    """Return the names of a frame's columns, or the positions of an array's."""
    if is_frame(X):
        # Wrapping the frame in narwhals would take longer than predicting a request.
        frame = cast(Any, X)
        labels = frame.schema.names if _is_arrow_table(X) else frame.columns
        names = labels if isinstance(labels, list) else labels.tolist()
        if len(set(names)) < len(names):
            ((name, count),) = Counter(names).most_common(1)
            raise ValueError(
                f"X has {count} columns named {name!r}. Give them unique names."
            )
        return names
    if len(X.shape) != 2:
        raise ValueError(
            f"X must be 2-dimensional to have columns, but its shape is {X.shape}. "
            "Reshape your data with X.reshape(-1, 1), give every row the same length, "
            "or pass a dataframe."
        )
    return list(range(X.shape[1]))


def column_getter(X: MatrixLike) -> Callable[[ColumnKey], Any]:
    """Return the function from a name to the native series of a frame."""
    frame = nw.to_native(cast(Any, X), pass_through=True)
    # The brackets of polars take as long as the rest of reading a request's column.
    return frame.get_column if _is_polars_frame(frame) else frame.__getitem__


def as_column_list(columns: object, parameter: str) -> list[ColumnKey]:
    """Check a parameter that lists columns. A lone name counts as a list of one."""
    if columns is None:
        return []
    if isinstance(columns, str):
        return [str(columns)]
    keys: list[Any] = list(columns) if isinstance(columns, Iterable) else [columns]
    if isinstance(columns, set | frozenset):
        raise TypeError(f"{parameter}={columns!r} has no order. Pass a list.")
    remedy = "To use a column's values, put them in X and pass the column's name."
    if not all(isinstance(k, str | Integral) and not isinstance(k, bool) for k in keys):
        raise TypeError(
            f"{parameter} must list column names or positions of X, got "
            f"{reprlib.repr(keys)}. {remedy}"
        )
    if len(set(keys)) < len(keys):
        raise ValueError(
            f"{parameter}={reprlib.repr(keys)} repeats a column. List each once. "
            f"{remedy}"
        )
    return [str(key) if isinstance(key, str) else int(key) for key in keys]


def has_column(X: MatrixLike, key: ColumnKey) -> bool:
    """Tell whether ``key`` is the name or the position of a column of ``X``."""
    names = column_names(X)
    return key in names or (
        _is_position(key, names) and -len(names) <= int(key) < len(names)
    )


def resolve_column(X: MatrixLike, key: ColumnKey) -> ColumnKey:
    """Return the entry of :func:`column_names` that ``key`` stands for."""
    names = column_names(X)
    if key in names:
        return key
    if has_column(X, key):
        return names[int(key)]
    if is_frame(X):
        shown = ", ".join(map(repr, names[:20])) + (", ..." if names[20:] else "")
        raise ValueError(f"X has no column {key!r}. Add it, or name one of: {shown}.")
    raise ValueError(
        f"X has no column {key!r}: it is an array with {len(names)} feature(s). "
        "Name an array's columns by position, or pass a dataframe. A Pipeline's "
        "transformers return arrays, so put them inside this estimator, with its "
        "classifier."
    )


def _is_position(key: ColumnKey, names: list[ColumnKey]) -> bool:
    """Among integer labels of a frame, an absent label is not taken as a position."""
    return isinstance(key, Integral) and (
        all(isinstance(name, str) for name in names) or int(key) < 0
    )


def select_columns(X: MatrixLike, names: Sequence[ColumnKey]) -> MatrixLike:
    """Keep the named columns, in the given order."""
    if list(names) == column_names(X):
        return X
    if is_pandas(X):
        wanted, present = set(names), column_names(X)
        if [name for name in present if name in wanted] != list(names):
            return X[list(names)]
        # Before pandas 3, selecting columns copies them. Deleting the rest does not.
        frame = as_narwhals(X).to_native().copy(deep=False)
        for name in set(present) - wanted:
            del frame[name]
        return frame
    if is_frame(X):
        return as_narwhals(X)[:, cast(list[str], list(names))].to_native()
    return X[:, list(names)]


def drop_columns(X: MatrixLike, keys: Iterable[ColumnKey]) -> MatrixLike:
    """Remove those of the given columns that ``X`` has."""
    dropped = {resolve_column(X, key) for key in keys if has_column(X, key)}
    if not dropped:
        return X
    return select_columns(X, [n for n in column_names(X) if n not in dropped])


def append_columns(X: MatrixLike, columns: Mapping[Any, np.ndarray]) -> MatrixLike:
    """Add numeric columns at the end. In a frame they replace their namesakes."""
    if is_pandas(X):
        kept = as_narwhals(X).to_native().drop(columns=list(columns), errors="ignore")
        for name, values in columns.items():
            kept[name] = values
        return kept
    if is_frame(X):
        frame = as_narwhals(X)
        added = [
            nw.new_series(name, values, backend=frame.implementation)
            for name, values in columns.items()
        ]
        others = [name for name in frame.columns if name not in columns]
        return frame.with_columns(added)[:, [*others, *columns]].to_native()
    block = np.column_stack(list(columns.values()))
    if is_sparse(X):
        return sparse.hstack([X, type(X)(block)], format="csr")
    X = np.asarray(X)
    if X.dtype.kind in "US" or (
        X.dtype.kind in "iu"
        and X.size
        and max(int(X.max()), -int(X.min())) >= EXACT_FLOAT_LIMIT
    ):
        X = X.astype(object)
    return np.column_stack([X, block])


def replace_column(X: MatrixLike, key: ColumnKey, values: np.ndarray) -> MatrixLike:
    """Return a table in which one column, still in its place, holds these numbers."""
    old = resolve_column(X, key)
    new = old if is_frame(X) else X.shape[1]
    order = [new if column == old else column for column in column_names(X)]
    return select_columns(append_columns(X, {new: values}), order)


def take_rows(X: MatrixLike | VectorLike, rows: np.ndarray) -> Any:
    """Select rows of a table, a series or a sequence by position."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    if is_frame(X) or is_series(X):
        native = cast(IntoDataFrame, X)
        wrapped: Any = nw.from_native(native, eager_only=True, allow_series=True)
        return wrapped[rows].to_native()
    return as_matrix_like(X)[rows]


def first_value(values: Any) -> object:
    """Return the first entry of a series or an array, or None if it is empty."""
    if not len(values):
        return None
    first = values.iloc[0] if hasattr(values, "iloc") else values[0]
    return first.as_py() if _is_arrow_series(values) else first


def arrow_text_columns(X: MatrixLike) -> list[str]:
    """Return the non-numeric columns of a polars or pyarrow frame."""
    if not is_frame(X) or is_pandas(X):
        return []
    schema = as_narwhals(X).schema
    return [n for n, t in schema.items() if not (t.is_numeric() or t == nw.Boolean)]


def to_library(X: MatrixLike, library: str, names: Sequence[str]) -> MatrixLike:
    """Convert to a pandas or polars frame. ``names`` label the columns of an array."""
    if is_frame(X):
        frame = as_narwhals(X)
        if frame.implementation == nw.Implementation.from_backend(library):  # type: ignore[arg-type]
            return X
        return frame.to_pandas() if library == "pandas" else frame.to_polars()
    if sparse.issparse(X):
        raise ValueError(
            f"{library.capitalize()} output does not support sparse data. Use "
            "set_output(transform='default')."
        )
    X = np.asarray(X)
    columns = {
        name: column.tolist() if X.dtype == object else column
        for name, column in zip(names, X.T, strict=True)
    }
    return nw.from_dict(columns, backend=library).to_native()  # type: ignore[arg-type]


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
