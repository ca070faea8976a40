import datetime as dt
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from skcalib import (
    IsotonicGroupCalibrator,
    KaplanMeierWinRate,
    MBCTCalibrator,
    PopularityPropensity,
    RefineCalibrator,
    ScoreColumn,
)

RNG = np.random.default_rng(0)
LEVEL = RNG.choice(3, size=900, p=[0.2, 0.3, 0.5])
Y = RNG.random(900) < 0.1 + 0.3 * LEVEL
PCTR = ScoreColumn("pctr")
MODELS = [
    IsotonicGroupCalibrator(PCTR, group_by=["id"]),
    MBCTCalibrator(PCTR, split_by=["id"]),
    RefineCalibrator(PCTR, group_by=["id"]),
    KaplanMeierWinRate(bid_column="pctr", price_column=None, group_by=["id"]),
    PopularityPropensity("id"),
]
TEXT = ["o'b\\", 'é"\n', "広告"]
DIGESTS = ["0af7651916cd43dd", "b7ad6b7169203331", "0000-4000-8000-00000000000b"]
TIMES = [dt.datetime(2024, 3, 9, hour) for hour in (0, 7, 14)]
ZONED = [time.replace(tzinfo=dt.UTC) for time in TIMES]
#: Two spellings of the same three ids. Either may be the one at fit.
MATCHED = {
    "point zero": (["7", "-8", "90"], ["7.0", "-8.0", "90.0"]),
    "bytes": (TEXT, [text.encode() for text in TEXT]),
    "bytes with a point": (["7.0", "8.0", "9.0"], [b"7.0", b"8.0", b"9.0"]),
    "case of a digest": (DIGESTS, [text.upper() for text in DIGESTS]),
    "ISO text": ([time.isoformat() for time in TIMES], TIMES),
    "two ISO texts": ([time.isoformat() for time in TIMES], list(map(str, TIMES))),
    "another zone": (ZONED, list(pd.DatetimeIndex(ZONED).tz_convert("Asia/Tokyo"))),
}
REFUSED = {
    "64 bits": ([2**64 - 1, 2**63, 5], [-1, -(2**63), 5], "its sign"),
    "32 bits": ([2**32 - 9, 2**31, 5], [-9, -(2**31), 5], "its sign"),
    "zone": (TIMES, ZONED, "time zone"),
    "zone in text": (list(map(str, TIMES)), list(map(str, ZONED)), "time zone"),
    "digits": ([7, 8, 9], ["7", "8", "9"], "at fit"),
}
every_model = pytest.mark.parametrize("model", MODELS, ids=lambda m: type(m).__name__)
both_ways = pytest.mark.parametrize("order", [1, -1])


def log_of(ids, level=LEVEL):
    return pd.DataFrame({"pctr": 0.3, "id": np.array(ids, dtype=object)[level]})


@both_ways
@every_model
@pytest.mark.parametrize("case", MATCHED)
def test_respelt_ids_are_matched(case, model, order):
    before, after = (log_of(ids) for ids in MATCHED[case][::order])
    model = clone(model).fit(before, Y)
    expected = model.predict_proba(before)
    assert len(np.unique(expected[:, 1])) == 3
    assert_array_equal(model.predict_proba(after), expected)
    if hasattr(model, "calibrate_one"):
        answers = [model.calibrate_one(row) for row in after[:9].to_dict("records")]
        assert answers == expected[:9, 1].tolist()


@both_ways
@every_model
@pytest.mark.parametrize("case", REFUSED)
def test_ids_that_cannot_be_matched_are_refused(case, model, order):
    *spellings, message = REFUSED[case]
    before, after = spellings[::order]
    model, row = clone(model).fit(log_of(before), Y), {"pctr": 0.3, "id": after[0]}
    with pytest.raises(TypeError, match=f"'id'.*{message}"):
        model.predict_proba(log_of(after))
    if hasattr(model, "calibrate_one"):
        with pytest.raises(TypeError, match=f"'id'.*{message}"):
            model.calibrate_one(row)
    if hasattr(model, "partial_fit"):
        with pytest.raises(TypeError, match=f"'id'.*{message}"):
            model.partial_fit(log_of(after), Y)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_bytes_and_signs_in_each_library(frame):
    model = clone(MODELS[0]).fit(log_of(TEXT), Y)
    rows = frame({"pctr": [0.3] * 3, "id": [text.encode() for text in TEXT]})
    expected = model.predict_proba(log_of(TEXT, [0, 1, 2]))
    assert_array_equal(model.predict_proba(rows), expected)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(rows), expected)
    hashes = np.array([-1, -(2**62), 5])
    model.fit(log_of(hashes), Y)
    with pytest.raises(TypeError, match=r"astype\('int64'\)"):
        model.predict_proba(frame({"pctr": [0.3] * 3, "id": hashes.view(np.uint64)}))


@pytest.mark.parametrize(
    ("levels", "other"),
    [
        (["7", "7.0", "8"], "8.0"),
        (["1.1", "1.2", "2"], "1.10"),
        (["7", "8", "9"], "007"),
        (["cafe", "face", "bad"], "CAFE"),
        (["a", "b'c'", "d"], b"a"),
        ([-1, -2, 2**40], 2**32 - 1),
        ([2**31, 7, 8], -1),
    ],
)
def test_other_ids_stay_apart(levels, other):
    model = clone(MODELS[0]).fit(log_of(levels), Y)
    never = "never" if isinstance(levels[0], str) else 12345
    unseen = model.calibrate_one({"pctr": 0.3, "id": never})
    assert len(np.unique(model.predict_proba(log_of(levels))[:, 1])) == 3
    assert model.calibrate_one({"pctr": 0.3, "id": other}) == unseen
    assert model.predict_proba(log_of([other], [0]))[0, 1] == unseen


def test_a_stream_keeps_its_first_spelling():
    plain, respelt = (clone(MODELS[2]).fit(log_of(["1", "2", "3"]), Y) for _ in "ab")
    plain.partial_fit(log_of(["2", "4", "4"]), Y)
    respelt.partial_fit(log_of(["2.0", "4.0", "4"]), Y)
    rows = log_of(["1", "2", "4"])
    assert_array_equal(respelt.predict_proba(rows), plain.predict_proba(rows))
