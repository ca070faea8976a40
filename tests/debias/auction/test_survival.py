import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose
from sklearn.base import clone

from skcalib import SurvivalWinRate
from skcalib.datasets import make_auction_log

lifelines = pytest.importorskip("lifelines")
FEATURES = ["x0", "x1", "x2"]


@pytest.fixture(scope="module")
def log():
    return make_auction_log(3000, as_frame=True, random_state=0)


@pytest.fixture(scope="module")
def fitted(log):
    return SurvivalWinRate(feature_columns=FEATURES).fit(log.data, log.target)


def fit_predict(X, won, sample_weight=None, **params):
    model = SurvivalWinRate(**{"feature_columns": FEATURES} | params)
    return model.fit(X, won, sample_weight).predict_proba(X)[:, 1]


def test_recovers_the_true_win_rate_from_the_bid_and_features_alone(log, fitted):
    restored = pickle.loads(pickle.dumps(fitted))
    proba = restored.predict_proba(log.data[["x2", "bid", "x1", "x0"]])[:, 1]
    assert np.abs(proba - log.true_win_rate).mean() < 0.015


def test_agrees_with_lifelines_on_continuous_prices():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    bid, price = rng.lognormal(np.outer([0, 0.5], x))
    table = pd.DataFrame({"x": x, "exit": np.minimum(bid, price), "won": bid > price})
    with np.errstate():
        direct = lifelines.WeibullAFTFitter().fit(table, "exit", "won")
    expected = 1 - np.diag(direct.predict_survival_function(table, times=bid))
    X = pd.DataFrame({"x": x, "bid": bid, "price": price})
    fitter = lifelines.WeibullAFTFitter()
    proba = fit_predict(X, bid > price, fitter=fitter, feature_columns=["x"])
    assert_allclose(proba, expected, atol=2e-4)
    assert not hasattr(fitter, "params_")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("CoxPHFitter", {}),
        ("LogLogisticAFTFitter", {}),
        ("AalenAdditiveFitter", {"coef_penalizer": 1.0}),
        ("PiecewiseExponentialRegressionFitter", {"breakpoints": [15, 30, 60]}),
    ],
)
def test_takes_any_regression_fitter(log, name, options):
    model = SurvivalWinRate(
        getattr(lifelines, name)(**options), feature_columns=FEATURES
    )
    proba = clone(model).fit(log.data, log.target).predict_proba(log.data)[:, 1]
    assert np.abs(proba - log.true_win_rate).mean() < 0.06


@pytest.mark.parametrize("unit", [1e-3, 1e6])
def test_units_and_redundant_features_do_not_matter(log, fitted, unit):
    X = log.data.assign(
        bid=log.data["bid"] * unit,
        price=log.data["price"] * unit,
        x0=1.7e9 + 1e6 * log.data["x0"],
        x1=1e-9 * log.data["x1"],
        copy=2 * log.data["x2"],
        constant=0.1,
    )
    proba = fit_predict(X, log.target, feature_columns=[*FEATURES, "copy", "constant"])
    assert_allclose(proba, fitted.predict_proba(log.data)[:, 1], atol=2e-3)


@pytest.mark.parametrize("ties", ["lose", "win"])
def test_prices_of_zero_and_coarse_ticks(ties):
    rng = np.random.default_rng(0)
    remnant = rng.integers(2, size=6000)
    free = rng.uniform(size=6000) < 0.4 * remnant
    price = np.where(free, 0, np.rint(rng.lognormal(1.5, 0.4, 6000)))
    bid = rng.integers(0, 10, 6000)
    won = bid >= price if ties == "win" else bid > price
    X = pd.DataFrame({"bid": bid, "price": np.where(won, price, np.nan), "r": remnant})
    X["error"] = fit_predict(X, won, feature_columns=["r"], ties=ties) - won
    assert X.groupby(["r", "bid"])["error"].mean().abs().max() < 0.07


def test_text_missing_and_unseen_features(make_frame):
    rng = np.random.default_rng(0)
    dear = rng.uniform(size=1000) < 0.5
    bid, price = rng.lognormal(np.outer([0, 2], dear - 0.5), [[1], [0.5]])
    x = [None, *rng.normal(size=999).tolist()]
    site = np.where(dear, "a:1", "b").tolist()
    X = make_frame({"bid": bid, "price": price, "site id": site, "x": x})
    model = SurvivalWinRate(feature_columns=["site id", "x"]).fit(X, bid > price)
    new = {"bid": [1.0] * 3, "site id": ["a:1", "new", "b"], "x": [0.0, None, 0.0]}
    assert_allclose(
        model.predict_proba(make_frame(new))[:, 1], [0.02, 0.5, 0.98], atol=0.1
    )


def test_weights_are_counts_and_may_be_fractional(log):
    X, won = log.data[:600], log.target[:600]
    weight = np.random.default_rng(0).integers(0, 4, 600)
    rows = np.repeat(np.arange(600), weight)
    repeated = fit_predict(X.iloc[rows], won[rows])
    assert_allclose(fit_predict(X, won, weight / 2)[rows], repeated, atol=1e-3)


def test_a_rows_prediction_does_not_depend_on_its_batch(log, fitted):
    proba = fitted.predict_proba(log.data)
    assert_allclose(fitted.predict_proba(log.data[5:6]), proba[5:6])
    assert fitted.predict_proba(log.data[:0]).shape == (0, 2)


def test_numpys_error_state_is_left_as_it_was(log):
    with np.errstate(all="warn"):
        fit_predict(log.data[:300], log.target[:300], fitter=lifelines.CoxPHFitter())
        assert set(np.geterr().values()) == {"warn"}


@pytest.mark.parametrize(
    ("columns", "params", "message"),
    [
        ({}, {"feature_columns": ["x0", "price"]}, "holds the price"),
        ({}, {"feature_columns": []}, "KaplanMeierWinRate"),
        ({}, {"fitter": "weibull"}, "lifelines regression fitter"),
        ({}, {"price_column": None}, "needs market prices"),
        ({"x0": np.inf}, {}, "'x0' holds inf"),
        ({"price": 0.0}, {}, "two or more prices"),
    ],
)
def test_what_cannot_be_fitted_is_refused(log, columns, params, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit_predict(log.data.assign(**columns), log.target, **params)


@pytest.mark.parametrize(
    "name",
    ["LogNormalAFTFitter", "WeibullAFTFitter", "LogLogisticAFTFitter", "CoxPHFitter"],
)
def test_skops_stores_curves_that_equal_those_of_lifelines(name, log):
    model = SurvivalWinRate(getattr(lifelines, name)(), feature_columns=FEATURES)
    proba = model.fit(log.data[:600], log.target[:600]).predict_proba(log.data)
    data = skops.io.dumps(model)
    restored = skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))
    assert_allclose(restored.predict_proba(log.data), proba, rtol=0)

    design, price = np.random.default_rng(0).normal(size=(50, 3)), np.arange(1.5, 51)
    table = pd.DataFrame(design, columns=FEATURES)
    fitter = pickle.loads(pickle.dumps(model)).fitter_
    expected = np.diag(fitter.predict_survival_function(table, times=price))
    assert_allclose(restored._survival(design, price), expected, atol=1e-9)
