import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from skcalib._data.columns import as_column
from skcalib._data.fields import encode_values

BIG = 2**53
SPELLINGS = {
    "integers": [
        [7, None, 3, 7],
        np.array([7, np.nan, 3, 7], dtype=np.float32),
        np.array([7.0, pd.NA, 3, np.int8(7)], dtype=object),
        pd.Series([7, None, 3, 7], dtype="UInt8", index=[5, 5, 1, 0]),
        pd.Series(pd.Categorical([7, None, 3, 7], categories=[9, 7, 3])),
        pl.Series([7, None, 3, 7]),
        pl.Series([7.0, np.nan, 3.0, 7.0]),
        pa.chunked_array([[7, None], [3, 7]]),
    ],
    "large integers": [
        [BIG + 1, None, BIG, BIG + 1],
        pd.Series([BIG + 1, None, BIG, BIG + 1], dtype="Int64"),
        pl.Series([BIG + 1, None, BIG, BIG + 1], dtype=pl.UInt64),
        pa.chunked_array([[BIG + 1, None, BIG, BIG + 1]]),
    ],
    "strings": [
        ["b", np.nan, "a", "b"],
        pd.Series(["b", None, "a", "b"], dtype="string"),
        pd.Series(pd.Categorical(["b", None, "a", "b"], categories=["b", "c", "a"])),
        pl.Series(["b", None, "a", "b"], dtype=pl.Categorical),
        pa.chunked_array([["b", None, "a", "b"]]).dictionary_encode(),
    ],
    "booleans": [
        [True, None, False, True],
        pd.Series([True, None, False, True], dtype="boolean"),
        pl.Series([True, None, False, True]),
    ],
    "dates": [
        [dt.date(2026, 1, 2), None, dt.date(2026, 1, 1), dt.date(2026, 1, 2)],
        pd.Series(pd.to_datetime(["2026-01-02", None, "2026-01-01", "2026-01-02"])),
        pl.Series(["2026-01-02", None, "2026-01-01", "2026-01-02"]).str.to_date(),
    ],
}


@pytest.mark.parametrize("kind", SPELLINGS)
def test_every_spelling_has_the_same_codes(kind):
    for fitted_on in SPELLINGS[kind]:
        field, _ = encode_values(fitted_on, "id")
        for values in SPELLINGS[kind]:
            assert_array_equal(field.encode(as_column(values, "id")), [2, 0, 1, 2])
        assert [field.encode_one(v) for v in SPELLINGS[kind][0]] == [2, 0, 1, 2]


def test_unsigned_ids_meet_signed_ones():
    field, _ = encode_values(np.array([2**63 + 1, BIG + 1], dtype=np.uint64), "id")
    found = field.encode(as_column(np.array([BIG + 1, BIG, -1]), "id"))
    assert_array_equal(found, [1, field.unseen, field.unseen])


@pytest.mark.parametrize(("fitted_on", "later"), [([7], ["7"]), (["7"], [7.0])])
def test_type_drift_is_an_error(fitted_on, later):
    field, _ = encode_values(fitted_on, "id")
    with pytest.raises(TypeError, match="'id' held"):
        field.encode(as_column(later, "id"))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pd.Series(["a"] * 200 + [1]), "mixes strings and numbers"),
        (np.array([float(BIG), 1]), "merges ids"),
        (np.float32([2**24, 1]), "merges ids"),
    ],
)
def test_ambiguous_ids_are_refused(values, message):
    with pytest.raises((TypeError, ValueError), match=message):
        encode_values(values, "id")


@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
def test_fractions_are_cut_at_deciles(scale):
    values = np.random.default_rng(0).lognormal(size=5000) * scale
    _, codes = encode_values(values, "bid")
    assert np.mean(codes - 1 == pd.qcut(values, 10, labels=False)) > 0.998


def test_intervals_and_zoned_times_are_values():
    assert encode_values(pd.cut(pd.Series([1, 9, 2]), 2), "age")[1].tolist() == [
        1,
        2,
        1,
    ]
    times = pd.Series(pd.date_range("2026-01-01", periods=2, tz="UTC"))
    field, codes = encode_values(times, "day")
    assert_array_equal(
        field.encode(as_column(times.dt.tz_convert("+09:00"), "day")), codes
    )


@pytest.mark.parametrize("missing", [[], [None]])
@pytest.mark.parametrize("dtype", [object, "string[python]", "string[pyarrow]"])
def test_strings_differ_after_a_nul(dtype, missing):
    texts = ["nul", "nul\0x", "nul", "nul\0y", *missing]
    column = as_column(pd.Series(texts, dtype=dtype), "id")
    assert np.append(column.values, None)[column.index].tolist() == texts
