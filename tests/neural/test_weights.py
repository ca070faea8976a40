"""Counts are evidence. Other weights must not leak a row into its own validation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, rel_entr

from skcalib import ScoreColumn
from skcalib._data.weights import Weights
from skcalib.neural import (
    CTRNetClassifier,
    DPINClassifier,
    ESMMNetClassifier,
    NeuralCalibrator,
)
from skcalib.neural._rows import DistinctRows

N_ROWS = 2000
WEIGHTS = {
    "down-sampled": lambda y, rng: np.where(y, 1, 10),
    "at an odd rate": lambda y, rng: np.where(y, 1, 1 / 0.03),
    "class weights": lambda y, rng: np.where(y, 5, 1),
    "constant": lambda y, rng: np.full(len(y), 3),
    "inverse propensities": lambda y, rng: 1 / rng.uniform(0.1, 1, len(y)),
}


def merge(x, y, weight):
    columns = {"numbers": x[:, None].astype(float), "target": y.astype(float)}
    return DistinctRows.merge(columns, Weights(weight.astype(float)))


def test_a_down_sampled_log_is_not_learnt_by_heart():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 10))
    rate = expit(X[:, 0] - 2.5)
    y = rng.random(4000) < rate
    kept = y | (rng.random(4000) < 0.1)
    net = CTRNetClassifier(random_state=0)
    net.fit(X[kept], y[kept], sample_weight=np.where(y, 1, 10)[kept])
    assert np.abs(net.predict_proba(X)[:, 1] - rate).mean() < 0.04


@pytest.mark.parametrize("seed", range(3))
def test_the_calibrator_keeps_the_level_of_one_non_click_in_100(seed):
    rng, n = np.random.default_rng(seed), 200_000
    X = np.column_stack([rng.zipf(1.2, n) % 2000, expit(rng.normal(-3.3, 0.9, n))])
    y = rng.random(n) < X[:, 1]
    kept = y | (rng.random(n) < 0.01)
    model = NeuralCalibrator(ScoreColumn(1), field_columns=[0], random_state=0)
    model.fit(X[kept], y[kept], np.where(y, 1, 100)[kept])
    assert_allclose(model.predict_proba(X)[:, 1].mean(), y.mean(), rtol=0.08)


def test_dpin_takes_no_id_without_non_clicks_for_a_sure_click():
    rng, n = np.random.default_rng(0), 200_000
    item, score = rng.zipf(1.2, n) % 2000, rng.normal(-3.3, 0.9, n)
    rate = expit(score + rng.normal(0, 0.4, 2000)[item])
    X, y = np.column_stack([item, expit(score), np.arange(n) % 2]), rng.random(n) < rate
    kept = y | (rng.random(n) < 0.02)
    model = DPINClassifier(field_columns=[0], position_column=2, random_state=0)
    p = model.fit(X[kept], y[kept], np.where(y, 1, 50)[kept]).predict_proba(X)[:, 1]
    assert np.mean(rel_entr(rate, p) + rel_entr(1 - rate, 1 - p)) < 0.0026


@pytest.mark.parametrize("method", ["esmm", "ips", "dr"])
def test_esmm_learns_both_rates_from_one_non_click_in_50(method):
    rng, n = np.random.default_rng(0), 200_000
    item, score = rng.zipf(1.2, n) % 2000, rng.normal(0, 0.9, n)
    effect = rng.normal(0, 0.4, 2000)[item]
    ctr, cvr = expit(score + effect - 3.3), expit(score / 2 + effect - 1.5)
    X, clicked = np.column_stack([item, score]), rng.random(n) < ctr
    y, kept = clicked & (rng.random(n) < cvr), clicked | (rng.random(n) < 0.02)
    model = ESMMNetClassifier(field_columns=[0], method=method, random_state=0)
    model.fit(X[kept], y[kept], np.where(clicked, 1, 50)[kept], clicked=clicked[kept])
    assert_allclose(model.predict_ctr(X).mean(), ctr.mean(), rtol=0.05)
    p = model.predict_cvr(X)
    assert np.mean(rel_entr(cvr, p) + rel_entr(1 - cvr, 1 - p)) < 0.008


@pytest.mark.parametrize("n_cells", [1000, 10**9])
@pytest.mark.parametrize("kind", WEIGHTS)
def test_a_weighted_row_is_one_observation_and_keeps_its_weight(kind, n_cells):
    rng = np.random.default_rng(0)
    x, y = rng.integers(n_cells, size=N_ROWS), rng.random(N_ROWS) < 0.2
    weight = WEIGHTS[kind](y, rng)
    rows = merge(x, y, weight)
    assert N_ROWS / 2 < rows.count.sum() < N_ROWS + 1
    assert_allclose(rows.mean(rows.columns["target"]), np.average(y, weights=weight))


@pytest.mark.parametrize("spread", [0, 2])
@pytest.mark.parametrize("rate", [0.002, 0.3])
def test_true_counts_stay_evidence(rate, spread):
    rng = np.random.default_rng(0)
    shown = rng.zipf(1.5, N_ROWS).clip(max=10**5)
    clicks = rng.binomial(shown, expit(np.log(rate) + rng.normal(0, spread, N_ROWS)))
    x, y = np.tile(np.arange(N_ROWS), 2), np.repeat([1, 0], N_ROWS)
    assert_array_equal(merge(x, y, np.append(clicks, shown - clicks)).importance, 1)


@pytest.mark.parametrize("shown", [1000, 333.3])
def test_round_and_fractional_counts_of_full_cells_stay_evidence(shown):
    rate = np.tile([0.2, 0.4, 0.6, 0.8], 50)
    x, y = np.tile(np.arange(200), 2), np.repeat([1, 0], 200)
    assert_array_equal(merge(x, y, shown * np.append(rate, 1 - rate)).importance, 1)


@pytest.mark.parametrize(
    "model", [CTRNetClassifier(), NeuralCalibrator(ScoreColumn(1))], ids=repr
)
def test_millions_of_aggregated_impressions_are_fitted_closely(model):
    rng = np.random.default_rng(0)
    rate = rng.lognormal(np.log(0.002), 0.7, 100)
    clicks = rng.binomial(10**6, rate)
    X = np.column_stack([np.arange(100), np.full(100, 0.002)])
    model.set_params(field_columns=[0], random_state=0)
    model.fit(np.r_[X, X], np.repeat([1, 0], 100), np.r_[clicks, 10**6 - clicks])
    assert np.log(model.predict_proba(X)[:, 1] / rate).std() < 0.06


@pytest.mark.parametrize("method", ["esmm", "ips", "dr"])
def test_aggregated_conversions_are_fitted_closely(method):
    rng = np.random.default_rng(0)
    ctr, cvr = rng.uniform(0.01, 0.05, 30), rng.uniform(0.05, 0.3, 30)
    clicks = rng.binomial(10**6, ctr)
    sales = rng.binomial(clicks, cvr)
    X = np.arange(30)[:, None]
    net = ESMMNetClassifier(field_columns=[0], method=method, random_state=0).fit(
        np.r_[X, X, X],
        np.repeat([1, 0, 0], 30),
        clicked=np.repeat([1, 1, 0], 30),
        sample_weight=np.r_[sales, clicks - sales, 10**6 - clicks],
    )
    assert_allclose(net.predict_ctr(X), ctr, rtol=0.05)
    assert_allclose(net.predict_cvr(X), cvr, rtol=0.1)
