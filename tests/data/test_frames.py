from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.feature_extraction import FeatureHasher
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skcalib import (
    IPSWeighter,
    IsotonicGroupCalibrator,
    KaplanMeierWinRate,
    MBCTCalibrator,
    PopularityPropensity,
    RefineCalibrator,
    ScoreColumn,
    TemperatureScaler,
    calibration_report,
)

RNG = np.random.default_rng(0)
ITEM = RNG.integers(3, size=600)
Y = RNG.random(600) < 0.1 + 0.3 * ITEM
TABLE = pa.table({"pctr": RNG.uniform(0.3, 0.5, 600), "item": ITEM})
(BATCH,) = TABLE.to_batches()
PCTR = ScoreColumn("pctr")
POPULARITY = FrozenEstimator(PopularityPropensity("item").fit(BATCH))


@pytest.mark.parametrize(
    "model",
    [
        PCTR,
        TemperatureScaler(LogisticRegression()),
        MBCTCalibrator(PCTR, split_by=["item"]),
        RefineCalibrator(PCTR, group_by=["item"]),
        KaplanMeierWinRate(bid_column="pctr", price_column=None, group_by=["item"]),
        IPSWeighter(LogisticRegression(), propensity=POPULARITY),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_record_batch_is_a_table(model):
    expected = clone(model).fit(TABLE, Y).predict_proba(TABLE)
    assert_array_equal(clone(model).fit(BATCH, Y).predict_proba(BATCH), expected)


def test_a_record_batch_keeps_its_names():
    model = RefineCalibrator(PCTR, group_by=["item"]).partial_fit(BATCH, Y)
    assert model.transform(BATCH).column_names == ["pctr", "item", "proba"]
    from_batch, from_table = (
        str(calibration_report(Y, X.select(["pctr"]), groups=X.select(["item"])))
        for X in (BATCH, TABLE)
    )
    assert from_batch == from_table
    assert "item" in from_batch


@pytest.mark.parametrize("row", [list, tuple, np.array])
def test_token_lists_of_unequal_length_reach_the_estimator(row):
    tokens = [row([f"item {item}"] + ["seen"] * (i % 3)) for i, item in enumerate(ITEM)]
    hasher = FeatureHasher(64, input_type="string")
    model = TemperatureScaler(make_pipeline(hasher, LogisticRegression()))
    hashed = hasher.transform(tokens)
    expected = TemperatureScaler(LogisticRegression()).fit(hashed, Y)
    model.fit(tokens, Y)
    for n_rows in (1, 600):
        assert_allclose(
            model.predict_proba(tokens[:n_rows]),
            expected.predict_proba(hashed[:n_rows]),
        )


def test_ragged_rows_have_no_columns():
    with pytest.raises(ValueError, match="same length"):
        TemperatureScaler(ScoreColumn(0)).fit([[0.1, 1], [0.2]], [0, 1])


@pytest.mark.parametrize("frame", [pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    "levels", [[7, 8, None], [0.25, 0.5, 1.75], [2**62, 2**62 + 1, 0]]
)
def test_decimals_are_read_as_their_numbers(levels, frame):
    decimals = [None if level is None else Decimal(level) for level in levels]
    model = IsotonicGroupCalibrator(PCTR, group_by=["item"])
    plain, decimal = (
        frame({"pctr": [0.4] * 600, "item": [values[item] for item in ITEM]})
        for values in (levels, decimals)
    )
    expected = model.fit(plain, Y).predict_proba(plain)
    assert np.ptp(expected[:, 1]) > 0.4
    assert_array_equal(model.predict_proba(decimal), expected)
    assert_array_equal(model.fit(decimal, Y).predict_proba(decimal), expected)
