"""A request is looked up row by row, and a log by its distinct values. They agree."""

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from skcalib._data.columns import read_column, read_to_encode
from skcalib._data.fields import Field
from skcalib._data.frames import column_names
from skcalib._data.vectors import encode_labels

HUGE = 2**62
COLUMNS = {
    "integers": pd.Series([3, 1, 3, -7], dtype="int8"),
    "huge with a gap": pd.Series([HUGE, HUGE + 1, None, HUGE + 2], dtype="Int64"),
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
    codes = field.encode(read_to_encode(X, "id"))
    np.testing.assert_array_equal(codes, field.encode(read_column(frame, "id")))
    assert codes[-1] == field.unseen


def test_namesakes_are_refused():
    names = ["a", "b", "a"]
    for X in pd.DataFrame([[1, 2, 3]], columns=names), pa.table([[1]] * 3, names):
        with pytest.raises(ValueError, match="2 columns named 'a'"):
            column_names(X)


def test_a_null_among_arrow_categories_is_a_missing_label():
    labels = pa.chunked_array([pa.array(["yes", None, "no"]).dictionary_encode()])
    with pytest.raises(ValueError, match="no label"):
        encode_labels(labels)
