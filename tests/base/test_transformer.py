"""In time order, fit_transform gives no row a later label."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit

from skcalib import (
    IsotonicGroupCalibrator,
    PositionDebiasWrapper,
    PrivilegedDistiller,
    ScoreColumn,
    TemperatureScaler,
)
from skcalib._base.transformer import looks_back, running_rate, splits_by_time

RNG, CV = np.random.default_rng(0), TimeSeriesSplit(2)
X = pd.DataFrame(RNG.normal(size=(3000, 2)), columns=["a", "b"])
X["p"] = expit(X["a"] - 1)
Y = (RNG.random(3000) < X["p"].to_numpy()).astype(int)


@pytest.mark.parametrize(
    "model",
    [
        IsotonicGroupCalibrator(ScoreColumn("p"), cv=CV),
        TemperatureScaler(LogisticRegression(), cv=CV),
        PrivilegedDistiller(LogisticRegression(), privileged_columns=["b"], cv=CV),
    ],
    ids=["fixed", "unfitted", "distiller"],
)
@pytest.mark.parametrize("row", [30, 700, 1500])
def test_no_row_depends_on_its_own_or_a_later_label(model, row):
    redrawn = np.random.default_rng(1).random(len(Y)) < X["p"]
    changed = np.concatenate([Y[:row], [1 - Y[row]], redrawn[row + 1 :]])
    a, b = (model.fit_transform(X, y)["proba"] for y in (Y, changed))
    assert_allclose(a[: row + 1], b[: row + 1])
    assert np.abs(a - X["p"])[500:].mean() < 0.04


def test_the_first_block_keeps_a_fixed_score():
    model = TemperatureScaler(IsotonicGroupCalibrator(ScoreColumn("p")), cv=CV)
    assert_allclose(model.fit_transform(X, Y)["proba"][:1000], X["p"][:1000])


def test_only_folds_in_order_look_back():
    splitters = TimeSeriesSplit(gap=5, max_train_size=50), KFold(), ShuffleSplit()
    found = [looks_back(list(cv.split(X)), len(X)) for cv in splitters]
    assert found == [True, False, False]


def test_blocks_of_time_keep_equal_times_together():
    time = RNG.integers(20, size=500)
    splits = splits_by_time(time, np.ones(500), 3)
    assert [time[a].max() < time[b].min() for a, b in splits] == [True] * 3


def test_the_running_rate_counts_earlier_times_only():
    rate = running_rate(np.array([2, 0, 1, 1]), np.array([0, 1, 1, 0]), np.ones(4), 2)
    assert_allclose(rate[:, 1], [2.5 / 4, 0.5, 0.75, 0.75])


def test_the_first_block_keeps_the_score_of_a_click_that_sorts_first():
    model = PositionDebiasWrapper(ScoreColumn("p"), pos_label="click", cv=CV)
    log, y = X.assign(position=1 + np.arange(len(Y)) % 2), np.where(Y, "click", "skip")
    assert_allclose(model.fit_transform(log, y)["proba"][:1000], X["p"][:1000])
