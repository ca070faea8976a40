import datetime as dt
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator

from skcalib import (
    IsotonicGroupCalibrator,
    RefineCalibrator,
    ScoreColumn,
    TemperatureScaler,
)
from tests.serving import cases
from tests.serving.sql_suite import DAYS, WIDE, fit_on_levels

MISSING = [None, np.nan, pd.NA, pd.NaT, np.float32("nan"), Decimal("NaN")]


def rows_and_answers(name):
    model, X = cases.fitted(name), cases.make_requests()
    return model, X.to_dict("records"), cases.expected_columns(model, X)["proba"]


@pytest.fixture
def eager_switching():
    """Make threads take turns as often as Python allows."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("name", cases.ONE_ROW)
def test_one_row_equals_the_batch_bit_for_bit(name):
    model, rows, expected = rows_and_answers(name)
    answers = list(map(model.calibrate_one, rows))
    assert {type(answer) for answer in answers} == {float}
    assert_array_equal(answers, expected)


@pytest.mark.parametrize(
    ("levels", "values"),
    [
        ([7, 1, None], [7.0, np.int8(7), np.float32(7), Decimal(7), True, 7.5, np.inf]),
        ([7, 1, None], [2**70, -1, *MISSING]),
        (WIDE, [np.uint64(2**64 - 1), 2**64 - 2, 2**64 - 3, 3.0]),
        ([True, False], [np.True_, 0, 1.0, 2]),
        ([0.5, 1.5, None], [1, 1.0, np.float32(0.5), -np.inf, Decimal("1.5"), None]),
        (["a", "", None], [np.str_("a"), "", "A", *MISSING]),
        (DAYS, [DAYS[0], pd.Timestamp(DAYS[1]), np.datetime64(DAYS[2]), dt.date.min]),
        ([None], ["a", 1, None]),
    ],
)
def test_every_spelling_of_a_field_equals_the_batch(levels, values):
    model = fit_on_levels(levels)
    for value in values:
        X = pd.DataFrame({"pctr": [0.3], "id": pd.Series([value], dtype=object)})
        answer = model.calibrate_one({"pctr": 0.3, "id": value})
        assert answer == model.predict_proba(X)[0, 1], value


@pytest.mark.parametrize("score", [0, 1, np.float32(0.1), Decimal("0.1"), True, -0.0])
def test_every_spelling_of_a_score_equals_the_batch(score):
    model = cases.fitted("temperature")
    batch = model.predict_proba(pd.DataFrame({"pctr": [score]}))
    assert model.calibrate_one({"pctr": score}) == batch[0, 1]


@pytest.mark.parametrize(
    ("row", "error", "message"),
    [
        ({"id": 1}, ValueError, "no column 'pctr'"),
        ({"pctr": 0.3}, ValueError, "no column 'id'"),
        ({"pctr": None, "id": 1}, ValueError, "pctr"),
        ({"pctr": np.nan, "id": 1}, ValueError, "pctr"),
        ({"pctr": 1.5, "id": 1}, ValueError, "pctr"),
        ({"pctr": "0.3", "id": 1}, TypeError, "pctr"),
        ({"pctr": 0.3, "id": "1"}, TypeError, "held numbers at fit"),
        ({"pctr": 0.3, "id": 2.0**62}, ValueError, "merges ids"),
        ({"pctr": 0.3, "id": b"1"}, TypeError, "Column 'id'"),
    ],
)
def test_a_bad_row_is_refused_with_its_column(row, error, message):
    with pytest.raises(error, match=message):
        fit_on_levels([1, 2]).calibrate_one(row)


def test_an_unfitted_model_is_refused():
    with pytest.raises(NotFittedError):
        TemperatureScaler(cases.PCTR).calibrate_one({"pctr": 0.3})


def test_a_chain_on_an_array_follows_hidden_columns():
    X, labels = cases.make_log()
    X, y = X[["a", "pctr", "b"]].to_numpy(), labels["click"]
    inner = IsotonicGroupCalibrator(ScoreColumn(0), group_by=[1]).fit(X[:, 1:], y)
    model = TemperatureScaler(FrozenEstimator(inner), hide_columns=[0]).fit(X, y)
    answers = [model.calibrate_one(dict(enumerate(row))) for row in X[:20]]
    assert_array_equal(answers, model.predict_proba(X[:20])[:, 1])


@pytest.mark.usefixtures("eager_switching")
def test_threads_share_a_model_from_its_first_call():
    model, rows, expected = rows_and_answers("frozen")
    model = deepcopy(model)
    with ThreadPoolExecutor(8) as pool:
        runs = pool.map(lambda _: list(map(model.calibrate_one, rows)), range(8))
    assert_array_equal(list(runs), [expected] * 8)


def test_the_indexes_of_one_row_calls_stay_out_of_pickles():
    model = fit_on_levels([1, 2])
    before = pickle.dumps(model)
    model.calibrate_one({"pctr": 0.3, "id": 1})
    assert pickle.dumps(model) == before


@pytest.mark.usefixtures("eager_switching")
def test_calls_during_partial_fit_see_one_state_or_the_next():
    # Each batch brings smaller ids, which renumbers the one that is asked for.
    ids = [np.repeat([100, 99 - i], 50) for i in range(20)]
    batches = [pd.DataFrame({"pctr": 0.3, "id": column}) for column in ids]
    clicks, row = np.arange(100) < 45, {"pctr": 0.3, "id": 100}
    model = RefineCalibrator(cases.PCTR, group_by=["id"])
    states, seen = {model.calibrate_one(row)}, set()

    def learn():
        for batch in batches:
            states.add(model.partial_fit(batch, clicks).calibrate_one(row))

    states.add(model.partial_fit(batches[0], clicks).calibrate_one(row))
    with ThreadPoolExecutor(1) as pool:
        learning = pool.submit(learn)
        while not learning.done():
            seen.add(model.calibrate_one(row))
        learning.result()
    assert seen <= states


def test_one_row_does_not_inspect_the_parameters(monkeypatch):
    model, rows, expected = rows_and_answers("mbct")
    monkeypatch.setattr(type(model), "get_params", None)
    assert model.calibrate_one(rows[0]) == expected[0]
