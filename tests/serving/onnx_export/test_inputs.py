"""Each kind of column has one natural type, and is read as Python reads it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skcalib import IsotonicGroupCalibrator, MBCTCalibrator, ScoreColumn, to_onnx
from tests.serving.onnx_export.models import fitted, requests_for
from tests.serving.onnx_export.runtime import assert_agrees, run, session_of

DAYS = list(pd.date_range("2024-03-09", periods=3))
ZONED = [day.tz_localize("Asia/Tokyo") for day in DAYS]
SPANS = list(pd.to_timedelta([1, 1500, -7], unit="ms"))
DIGESTS = ["0af7651916cd43dd", "00000000-0000-4000-8000-00000000000b"]
LOWEST = str(-(2**63))
#: The levels at fit, other values to try, the input's type, and its missing value.
COLUMNS = {
    "neighbouring ids": ([2**62, 2**62 + 1, None], [2**62 + 2], "int64", LOWEST),
    "the lowest id": ([-(2**63), 5, None], [0], "int64", str(1 - 2**63)),
    "unsigned ids": ([2**64 - 1, 2**64 - 2, 3, None], [2**63 + 1], "int64", LOWEST),
    "ids of 128 bits": ([2**100, 2**100 + 1, None], [5], "string", ""),
    "ids of both signs": ([-1, 2**64 - 1, None], [5], "string", ""),
    "booleans": ([True, False, None], [], "int64", LOWEST),
    "prices": (
        [9.99, 0.0, 70000.01, None],
        [-0.0, 70000.011, 9.990000001],
        "double",
        None,
    ),
    "strings": (["a", "広告 🙂", "nul\0", None], ["A", "nul"], "string", ""),
    "the empty string": (["", "nan", None], ["b"], "string", "<NA>"),
    "text with a point": (["7", "-8", "a"], ["7.0", "-8.0", "7.00"], "string", ""),
    "text with no point": (["7.0", "8.0"], ["7", "07"], "string", ""),
    "text in two spellings": (["7", "8.0"], ["7.0", "8"], "string", ""),
    "digests": (DIGESTS, [digest.upper() for digest in DIGESTS], "string", ""),
    "dates as text": (
        ["2024-03-09", "2024-03-10"],
        ["2024-03-09T00:00:00"],
        "string",
        "",
    ),
    "dates": ([*DAYS[:2], None], DAYS[2:], "int64", LOWEST),
    "zoned dates": ([*ZONED[:2], None], ZONED[2:], "int64", LOWEST),
    "durations": ([*SPANS[:2], None], SPANS[2:], "int64", LOWEST),
    "all missing": ([None], [1.5], "double", None),
}


def rows_of(values):
    return pd.DataFrame({"pctr": 0.3, "id": pd.Series(values, dtype=object)})


def fit_on_levels(levels):
    """Return a model in which every level has a rate of its own."""
    level = np.repeat(np.arange(len(levels)), 200)
    model = IsotonicGroupCalibrator(ScoreColumn("pctr"), group_by=["id"])
    clicked = np.arange(len(level)) % 200 < 15 + 55 * level
    return model.fit(rows_of([levels[i] for i in level]), clicked)


@pytest.mark.parametrize("case", COLUMNS)
def test_fields_are_read_by_value(case):
    levels, others, element, missing = COLUMNS[case]
    model = fit_on_levels(levels)
    session = session_of(to_onnx(model))
    assert session.get_inputs()[1].type == f"tensor({element})"
    assert session.get_modelmeta().custom_metadata_map.get("missing:id") == missing
    assert len(set(model.predict_proba(rows_of(levels))[:, 1])) == len(levels)
    assert_agrees(model, rows_of([*levels, *others, None]))


def test_an_array_of_objects_may_keep_its_missing_values():
    model, ids = fit_on_levels(["a", "b", None]), [None, np.nan, pd.NA, ""]
    feeds = {"pctr": np.full(4, 0.3), "id": np.array(ids, dtype=object)}
    (proba,) = session_of(to_onnx(model)).run(None, feeds)
    assert_allclose(proba, model.calibrate_one({"pctr": 0.3, "id": None}))


def test_ids_that_were_bytes_are_sent_as_text():
    assert_agrees(fit_on_levels([b"a", "é".encode()]), rows_of(["a", "é", "c"]))


@pytest.mark.parametrize("start", [2**63 - 2**59, 2**70], ids=["unsigned", "wide"])
def test_large_integers_keep_their_order(start):
    rng = np.random.default_rng(0)
    step = np.r_[rng.integers(4000, size=4000), rng.integers(4, size=2000)]
    X = rows_of([start + 1 + 2**48 * int(each) for each in step])
    model = MBCTCalibrator(ScoreColumn("pctr"), split_by=["id"], second_stage=None)
    model.fit(X, rng.random(6000) < step / 4000 + (step == 1) * 0.8)
    assert {field.binned for field in model.fields_} == {True, False}
    assert_agrees(model, rows_of([*X["id"][::99], *(X["id"][::99] + 1), None]))


@pytest.mark.parametrize(
    ("levels", "twin"), [([-5, 7], 2**32 - 5), ([2**31, 7], -(2**31))]
)
def test_a_short_hash_with_the_other_sign_gets_nan(levels, twin):
    model = fit_on_levels(levels)
    assert np.isnan(run(to_onnx(model), rows_of([twin]))).all()
    assert_agrees(model, rows_of([*levels, twin + 1, None]))


@pytest.mark.parametrize(
    ("levels", "others", "given"),
    [
        ([7, 8, None], [7.5, np.inf, -np.inf, 9], "float64"),
        ([7, 8, None], [7.5], "float32"),
        ([-7, 8, None], [9], "int32"),
        ([True, False], [], "bool"),
        ([0.5, 2, None], [3], "float32"),
        ([None], ["a"], "string"),
    ],
)
def test_a_field_may_have_another_type(levels, others, given):
    X = rows_of([*levels, *others])
    assert_agrees(fit_on_levels(levels), X, input_types={"id": given})


def test_scores_may_have_single_precision():
    X = requests_for("second stage").astype({"score": "float32"})
    assert_agrees(fitted("second stage"), X, input_types={"score": "float32"})


def test_a_listed_column_is_an_input_though_the_model_ignores_it():
    exported = to_onnx(fit_on_levels([1, 2]), input_types={"site": "string"})
    feeds = {"pctr": [0.3], "id": [1], "site": np.array(["a"], dtype=object)}
    assert np.isfinite(session_of(exported).run(None, feeds)).all()


@pytest.mark.parametrize(
    ("levels", "types", "error", "message"),
    [
        (["a", "b"], {"id": "int64"}, TypeError, "held strings at fit. Make it string"),
        ([1, 2], {"id": "string"}, TypeError, "held numbers at fit. Make it int64"),
        (DAYS, {"id": "float64"}, TypeError, "held dates"),
        ([2**53, 1], {"id": "float64"}, TypeError, "cannot tell apart"),
        ([2**24, 1], {"id": "float32"}, TypeError, "cannot tell apart"),
        ([2**31, 1], {"id": "int32"}, TypeError, "cannot tell apart"),
        ([1, 2], {"pctr": "string"}, TypeError, "'pctr' is what this"),
        ([1, 2], {"id": "long"}, ValueError, r"input_types\['id'\]"),
        ([1, 2], {0: "int64"}, TypeError, "names as strings"),
        ([1, 2], ["int64"], TypeError, "must map"),
    ],
)
def test_a_type_that_cannot_hold_the_column_is_refused(levels, types, error, message):
    with pytest.raises(error, match=message):
        to_onnx(fit_on_levels(levels), input_types=types)


def test_bids_in_single_precision_are_refused():
    with pytest.raises(TypeError, match="'bid' is what this KaplanMeierWinRate"):
        to_onnx(fitted("kaplan_meier"), input_types={"bid": "float32"})
