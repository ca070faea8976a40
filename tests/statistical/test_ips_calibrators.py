import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit, rel_entr
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from skcalib import (
    IPSWeighter,
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    OutbidRate,
    ScoreColumn,
    TemperatureScaler,
)
from skcalib.datasets import make_auction_log, make_ctr_log

SCORE, LOGGED = ScoreColumn("pctr"), ScoreColumn("p")
PLATT = TemperatureScaler(SCORE, fit_intercept=True)
BY_FIELD = [
    IsotonicGroupCalibrator(SCORE, group_by=["item", "category"]),
    MBCTCalibrator(SCORE, split_by=["item", "category", "device"]),
]


def calibrated_log(weights, seed):
    log = make_ctr_log(30_000, miscalibration=0, as_frame=True, random_state=seed)
    draw = np.random.default_rng(seed).uniform(size=30_000)
    p = {
        "by row": 0.01**draw,
        "by item": 0.01 ** draw[log.data["item"]],
        "a few huge": np.where(draw < 0.02, 0.01, 1),
    }
    return log.data.assign(p=p[weights]), log.target


def excess_loss(model, X, truth):
    p = model.predict_proba(X)[:, 1]
    return np.mean(rel_entr(truth, p) + rel_entr(1 - truth, 1 - p))


@pytest.mark.parametrize("weights", ["by row", "by item", "a few huge"])
@pytest.mark.parametrize(
    "calibrator", [PLATT, *BY_FIELD], ids=lambda c: type(c).__name__
)
def test_heavy_weights_are_not_evidence(calibrator, weights):
    """Fitting k parameters costs about k / 2 in log loss, over all effective rows."""
    costs = []
    for seed in range(3):
        X, y = calibrated_log(weights, seed)
        model = IPSWeighter(calibrator, propensity=LOGGED).fit(X, y)
        costs.append(excess_loss(model, X, X["pctr"]) * model.effective_sample_size_)
    assert np.mean(costs) < 3


@pytest.mark.parametrize("calibrator", BY_FIELD, ids=["isotonic", "MBCT"])
def test_the_same_weights_as_stated_counts_would_be_evidence(calibrator):
    X, y = calibrated_log("by row", 0)
    model = IPSWeighter(calibrator, propensity=LOGGED).fit(X, y)
    counted = clone(calibrator).fit(X, y, model.compute_sample_weight(X), importance=1)
    assert excess_loss(counted, X, X["pctr"]) > 10 * excess_loss(model, X, X["pctr"])


@pytest.mark.parametrize("calibrator", BY_FIELD, ids=["isotonic", "MBCT"])
def test_a_real_bias_is_still_found_under_heavy_weights(calibrator):
    X, y = calibrated_log("by row", 0)
    truth = X["pctr"]
    X = X.assign(pctr=expit(logit(truth) + (X["category"] == X["category"].mode()[0])))
    by_field, platt = (
        excess_loss(IPSWeighter(c, propensity=LOGGED).fit(X, y), X, truth)
        for c in (calibrator, PLATT)
    )
    assert by_field < platt / 3


@pytest.mark.parametrize(
    "classifier", [LogisticRegression(), KNeighborsClassifier(200)]
)
def test_a_cross_fitted_calibrator_learns_the_weighted_rate(classifier, routing):
    log = make_auction_log(6000, ctr=0.2, price_signal=1, as_frame=True, random_state=0)
    shown, clicked = log.data[log.target], log.click[log.target]
    outbid = FrozenEstimator(OutbidRate(group_by=["pctr"]).fit(log.data, log.target))
    model = IPSWeighter(IsotonicGroupCalibrator(classifier, cv=2), propensity=outbid)
    proba = model.fit(shown, clicked).predict_proba(
        shown.drop(columns=["bid", "price"])
    )
    weight = model.compute_sample_weight(shown)
    rate = np.average(clicked, weights=weight)
    assert rate > 1.2 * clicked.mean()
    assert_allclose(np.average(proba[:, 1], weights=weight), rate, rtol=0.1)
