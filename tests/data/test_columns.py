"""A column is looked up row by row, or by its distinct values. The two agree."""

import datetime as dt
from decimal import Decimal

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from skcalib._data.columns import as_column, read_column
from skcalib._data.fields import Field
from skcalib._data.frames import column_names
from skcalib._data.vectors import encode_labels
from skcalib._data.views import encode_fields

HUGE = 2**62
COLUMNS = {
    "integers": pd.Series([3, 1, 3, -7], dtype="int8"),
    "huge with a gap": pd.Series([HUGE, HUGE + 1, None, HUGE + 2], dtype="Int64"),
    "small with a gap": pd.Series([5, 3, None, 4], dtype="Int16"),
    "whole floats": pd.Series([5.0, np.nan, 3.0, 3.5], dtype="float32"),
    "objects": pd.Series([HUGE, None, HUGE + 1, HUGE + 2], dtype=object),
    "unsigned": pd.Series([2**63 + 1, 2**63, 5, 6], dtype="uint64"),
    "text": pd.Series(["b", "a", "b", "new"]),
    "text with a gap": pd.Series(["b", None, "a", "new"], dtype="string"),
    "categories": pd.Series(["b", "a", "b", "new"], dtype="category"),
    "categories with a gap": pd.Series(["b", None, "a", "new"], dtype="category"),
    "dates": pd.Series(pd.date_range("2024-01-01", periods=4, tz="Asia/Tokyo")),
}
LIBRARIES = [pd.DataFrame, pl.from_pandas, pa.table, nw.from_native]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("name", COLUMNS)
def test_codes_are_those_of_the_distinct_values(library, name):
    frame = pd.DataFrame({"id": COLUMNS[name]})
    field, X = Field.fit(read_column(frame[:3], "id")), library(frame)
    codes = field.read(X)
    np.testing.assert_array_equal(codes, field.encode(read_column(frame, "id")))
    assert codes[-1] == field.unseen


@pytest.mark.parametrize("start", [-(2**63), -3, 0, 2**63 - 40])
@pytest.mark.parametrize("step", [1, 3])
def test_close_integers_have_the_codes_of_a_search(start, step):
    ids = start + np.arange(0, 40, step)
    field = Field.of_values("id", "integer", ids)
    rows = np.r_[ids, ids + 1, ids - 1, -(2**63), 2**63 - 1, 0]
    code_of = {value: code for code, value in enumerate(ids.tolist(), 1)}
    expected = [code_of.get(value, field.unseen) for value in rows.tolist()]
    assert field.encode_rows(rows).tolist() == expected


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("n_rows", [0, 1, 6, 1200])
def test_a_frame_of_mostly_text_keeps_its_other_columns_exact(library, n_rows):
    frame = pd.DataFrame(
        {
            "user": ["7", "8", "9", "7.0", None, "new"],
            "item": pd.Categorical(["a", "b", "c", None, "new", "a"]),
            "hash": HUGE + np.arange(6),
        }
    )
    fields = [Field.fit(read_column(frame[:3], name)) for name in frame]
    rows = np.arange(n_rows) % 6
    expected = np.array([[1, 2, 3, 1, 0, 4], [1, 2, 3, 0, 4, 1], [1, 2, 3, 4, 4, 4]])
    codes = encode_fields(fields, library(frame.iloc[rows]))
    np.testing.assert_array_equal(codes, expected[:, rows])


@pytest.mark.parametrize(
    "series",
    [
        pl.Series(["b", None, "a\0", "a", "b"]),
        pl.Series(["x", "b", None, "a", "b"], dtype=pl.Categorical)[1:],
        pl.Series(["b", None, "a"], dtype=pl.Enum(["unused", "a", "b"])),
        pl.Series([Decimal("1.50"), None, Decimal("0.25")]),
        pl.Series([True, None, False]),
        pl.Series([dt.date(2024, 1, 2), None, dt.date(2024, 1, 1)]),
        pl.Series([dt.time(3), None, dt.time(4)]),
        pl.Series([b"a", None, b"b"]),
        pl.Series([2**64 - 1, None, 2**64 - 2], dtype=pl.UInt64),
    ],
    ids=lambda series: str(series.dtype),
)
def test_a_polars_series_reads_as_its_python_values(series):
    def by_row(column):
        return column.kind, [[*column.values, None][i] for i in column.index]

    assert by_row(as_column(series, "x")) == by_row(as_column(series.to_list(), "x"))


@pytest.mark.parametrize("library", LIBRARIES)
def test_unsigned_hashes_with_a_gap_stay_exact(library):
    """All of them are beyond int64, as those of a short request may well be."""
    hashes = pd.array([2**63 + 1, None, 2**63, 2**63 + 2], dtype="UInt64")
    frame = pd.DataFrame({"id": hashes})
    field = Field.fit(read_column(library(frame[:3]), "id"))
    assert field.values.tolist() == [2**63, 2**63 + 1]
    assert field.read(library(frame)).tolist() == [2, 0, 1, field.unseen]


@pytest.mark.parametrize(("kind", "dtype"), [("integer", int), ("float", float)])
def test_a_field_that_has_lost_all_its_ids_knows_none(kind, dtype):
    field = Field("id", kind, np.empty(0, dtype))
    assert field.encode_rows(np.array([1.0, np.nan])).tolist() == [field.unseen, 0]


def test_namesakes_are_refused():
    names = ["a", "b", "a"]
    for X in pd.DataFrame([[1, 2, 3]], columns=names), pa.table([[1]] * 3, names):
        with pytest.raises(ValueError, match="2 columns named 'a'"):
            column_names(X)


def test_a_null_among_arrow_categories_is_a_missing_label():
    labels = pa.chunked_array([pa.array(["yes", None, "no"]).dictionary_encode()])
    with pytest.raises(ValueError, match="no label"):
        encode_labels(labels)


@pytest.mark.parametrize("library", LIBRARIES)
def test_an_unread_field_is_checked_and_not_encoded(library):
    frame = pd.DataFrame({"user": ["a", "b"], "item": [1, 2]}, index=[5, 3])
    fields = [Field.fit(read_column(frame, name)) for name in frame]
    user, item = encode_fields(fields, library(frame), unread=fields[:1])
    assert (user.tolist(), item.tolist()) == ([], [1, 2])
    with pytest.raises(TypeError, match="'user' held strings"):
        encode_fields(fields, library(frame.assign(user=7)), unread=fields[:1])
    with pytest.raises(ValueError, match="no column 'user'"):
        encode_fields(fields, library(frame[["item"]]), unread=fields[:1])
