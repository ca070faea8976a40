"""Exact zeros, stand-ins and constants among the scores, and scores outside the fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

from skcalib import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    ScoreColumn,
    TemperatureScaler,
)

SCORE = ScoreColumn("pctr")
GRID = np.r_[0, np.geomspace(1e-12, 0.01), np.linspace(0.02, 0.98, 49), 1]


def draw(value=None, n=40_000):
    """Return a log whose first 3000 scores are replaced by ``value``, if given."""
    rng = np.random.default_rng(0)
    z, group = rng.normal(-2.5, 1, n), rng.integers(3, size=n)
    X = pd.DataFrame({"pctr": expit(z), "g": group})
    if value is not None:
        X.loc[:2999, "pctr"] = value
    return X, rng.random(n) < expit(0.8 * z + 0.3 * (group - 2))


def proba(model, X):
    return model.predict_proba(X)[:, 1]


@pytest.mark.parametrize("value", [0, 1e-7, 0.01, 0.5, 1])
def test_stand_ins_leave_the_other_rows_as_they_were(make, value):
    X, y = draw(value)
    clean = proba(make(SCORE, ["g"]).fit(X[3000:], y[3000:]), X[3000:])
    dirty = proba(make(SCORE, ["g"]).fit(X, y), X[3000:])
    assert np.abs(logit(dirty) - logit(clean)).mean() < 0.035


@pytest.mark.parametrize("value", [0, 1e-7, 0.01, 0.5, 1])
def test_mbct_gives_stand_ins_their_own_rate(value):
    X, y = draw(value)
    model = MBCTCalibrator(SCORE, split_by=["g"]).fit(X, y)
    p = proba(model, X[:3000])
    assert p.mean() == pytest.approx(y[:3000].mean(), rel=0.05)
    assert model.calibrate_one(X.iloc[0].to_dict()) == pytest.approx(p[0])


@pytest.mark.parametrize("value", [0, 1e-7, 0.9, 1])
def test_a_timeout_gets_its_rate_and_real_scores_keep_their_order(value):
    X, y = draw(value)
    grid = pd.DataFrame({"pctr": GRID[~np.isclose(GRID, value, atol=0)], "g": 1})
    for model in (
        TemperatureScaler(SCORE),
        IsotonicGroupCalibrator(SCORE, group_by=["g"]),
    ):
        assert (np.diff(proba(model.fit(X, y), grid)) > 0).all()
        assert proba(model, X[:3000]).mean() == pytest.approx(y[:3000].mean(), rel=0.1)


def test_scores_rounded_to_zero_get_their_rate(make):
    rng = np.random.default_rng(0)
    truth = expit(rng.normal(-4.5, 1, 100_000))
    X = pd.DataFrame({"pctr": truth.round(2)})
    p = proba(make(SCORE).fit(X, rng.random(len(X)) < truth), X)
    for rows in X["pctr"] == 0, X["pctr"] > 0.05:
        assert p[rows].mean() == pytest.approx(truth[rows].mean(), rel=0.15)


@pytest.mark.parametrize("jitter", [0, 0.01])
@pytest.mark.parametrize("constant", [1e-8, 1e-4, 0.01, 0.5])
def test_a_fit_on_a_constant_keeps_real_scores_near_the_rate(make, constant, jitter):
    X, y = draw(n=10_000)
    noise = np.random.default_rng(1).lognormal(0, jitter, len(y))
    model = make(SCORE).fit(X.assign(pctr=constant * noise), y)
    assert_allclose(np.median(proba(model, X)), y.mean(), rtol=0.3)
