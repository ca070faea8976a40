import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

from skcalib import ScoreColumn
from skcalib.datasets import make_ctr_log
from skcalib.neural import NeuralCalibrator
from tests.peers import logistic


def calibrator(column="pctr", kind="probability", **params):
    return NeuralCalibrator(ScoreColumn(column, kind=kind), random_state=0, **params)


def platt(X, y):
    return logistic(1e-10, tol=1e-10).fit(logit(X[["pctr"]]), y)


def test_it_starts_at_platt_scaling():
    log = make_ctr_log(3000, as_frame=True, random_state=0)
    X, y = log.data, log.target
    model = calibrator(field_columns=["item"], max_epochs=0).fit(X, y)
    expected = platt(X, y).predict_proba(logit(X[["pctr"]]))
    assert_allclose(model.predict_proba(X), expected, atol=1e-5)


@pytest.mark.parametrize(("miscalibration", "least_gain"), [(0, -0.0005), (2, 0.01)])
def test_it_finds_the_fields_errors_and_does_no_harm_without(
    miscalibration, least_gain
):
    log = make_ctr_log(
        20_000, ctr=0.1, miscalibration=miscalibration, as_frame=True, random_state=0
    )
    X, y, n = log.data, log.target, 10_000
    model = calibrator(field_columns=["item", "category", "device"]).fit(X[:n], y[:n])
    reference = platt(X[:n], y[:n]).predict_proba(logit(X[n:][["pctr"]]))
    truth = np.column_stack([1 - log.true_proba, log.true_proba])[n:]
    gain = (truth * np.log(model.predict_proba(X[n:]) / reference)).sum(axis=1).mean()
    assert gain > least_gain


def test_it_finds_an_interaction_that_no_field_shows_alone():
    rng = np.random.default_rng(0)
    a, b = rng.integers(2, size=(2, 4000))
    X, rate = np.column_stack([np.full(4000, 0.2), a, b]), np.where(a == b, 0.3, 0.1)
    model = calibrator(0, field_columns=[1, 2]).fit(X, rng.random(4000) < rate)
    assert_allclose(model.predict_proba(X)[:, 1], rate, atol=0.04)


def test_the_curve_bends_at_click_rates_below_one_percent():
    score = np.linspace(-9, -4, 50)
    rate = expit(np.where(score < -6, -6 + 0.3 * (score + 6), score))
    counts = 100_000 * np.append(rate, 1 - rate)
    model = calibrator(0, "logit", max_epochs=10)
    model.fit(np.tile(score, 2)[:, None], np.repeat([1, 0], 50), sample_weight=counts)
    error = logit(model.predict_proba(score[:, None])[:, 1]) - logit(rate)
    line = np.polyval(np.polyfit(score, logit(rate), 1), score)
    assert np.abs(error).mean() < np.abs(line - logit(rate)).mean() / 3


@pytest.mark.parametrize("truth", [np.sin, np.negative, np.sign])
def test_the_curve_increases_whatever_the_labels_say(truth):
    rng = np.random.default_rng(0)
    score = rng.normal(0, 2, (1000, 1))
    y = rng.random(1000) < expit(2 * truth(score[:, 0]))
    model = calibrator(0, "logit", early_stopping=False, max_epochs=3).fit(score, y)
    proba = model.predict_proba(np.linspace(-10, 10, 500)[:, None])[:, 1]
    assert (np.diff(proba) > 0).all()


@pytest.mark.parametrize(
    ("kind", "scores"),
    [
        ("probability", [0, 0.3, 0.7, 1]),
        ("probability", [0.5] * 4),
        ("probability", 0.5 + 1e-9 * np.arange(4)),
        ("logit", [-np.inf, -1, 1, np.inf]),
        ("logit", [-1e20, -1, 1, 1e20]),
    ],
)
def test_extreme_scores_give_probabilities_inside_the_interval(kind, scores):
    X, y = np.tile(scores, 50)[:, None], np.tile([0, 1, 0, 1, 0, 0, 1, 1], 25)
    model = calibrator(0, kind, early_stopping=False, max_epochs=2).fit(X, y)
    proba = model.predict_proba(X)
    assert ((proba > 0) & (proba < 1)).all()
    assert model.score(X, y) > -np.log(2) - 0.01


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_stand_in_scores_get_their_rate_and_spare_the_other_rows(value):
    log = make_ctr_log(10_000, ctr=0.1, as_frame=True, random_state=0)
    X, y = log.data, log.target
    dirty = X.assign(pctr=X["pctr"].mask(X.index < 1000, value))
    model = calibrator().fit(dirty, y)
    clean = calibrator().fit(X[1000:], y[1000:])
    assert model.score(X[1000:], y[1000:]) > clean.score(X[1000:], y[1000:]) - 1e-3
    proba = model.predict_proba(X[:21].assign(pctr=np.linspace(0.01, 0.99, 21)))[:, 1]
    assert (np.diff(proba) > 0).all()
    assert 0.8 < model.predict_proba(dirty[:1000])[:, 1].sum() / y[:1000].sum() < 1.25
