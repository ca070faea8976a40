"""MBCTRegressor, against simulated truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import (
    HistGradientBoostingRegressor,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, TweedieRegressor
from sklearn.metrics import d2_tweedie_score, mean_tweedie_deviance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from skcalib import MBCTCalibrator, MBCTRegressor, ScoreColumn, ScoreFunction

SCORE = ScoreColumn("score", kind="value")


def make_values(n=20_000, effect=0.5, buyers=0.2, tail=0.8, seed=0):
    """Return rows, their values and their true means. The score misses the shop."""
    rng = np.random.default_rng(seed)
    x, shop = rng.normal(size=n), rng.integers(20, size=n)
    score = np.exp(0.7 * x)
    mean = score * np.exp(effect * np.cos(shop**2))
    y = (
        (rng.random(n) < buyers)
        * mean
        / buyers
        * rng.lognormal(-(tail**2) / 2, tail, n)
    )
    X = pd.DataFrame(
        {"score": score, "shop": shop, "user": rng.integers(n // 3, size=n)}
    )
    return X, y, mean


def make_rare_ids(n):
    """Rare users spend more in half of the shops, and less in the others."""
    X, y, mean = make_values(n, effect=0, buyers=1, tail=0.5)
    rng = np.random.default_rng(0)
    X["user"] = rng.permutation(10**5)[rng.zipf(1.15, len(y)) % 10**5].astype(str)
    factor = np.where(X.groupby("user")["user"].transform("size") < 3, 1.6, 1)
    factor = np.where(X["shop"] < 10, factor, 1 / factor)
    return X, y * factor, mean * factor


def error(mean, predicted):
    return mean_tweedie_deviance(mean, predicted, power=1.5)


def fit_predict(X, y, weight=None, at=None, **options):
    model = MBCTRegressor(SCORE, **options).fit(X, y, weight)
    return model.predict(X if at is None else at)


@pytest.mark.parametrize("power", [1, 1.5, 2])
@pytest.mark.parametrize("buyers", [0.2, 1])
def test_it_finds_each_shop_s_factor_and_keeps_the_total(power, buyers):
    X, y, mean = make_values(buyers=buyers)
    model = MBCTRegressor(SCORE, power=power, second_stage=None).fit(X, y)
    assert error(mean, model.predict(X)) < 0.2 * error(mean, X["score"])
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.03)
    assert model.feature_importances_[model.split_by_.index("shop")] > 0.9
    assert "value x" in model.export_text()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("buyers", "tail"), [(0.05, 1.5), (1, 1.5), (1, 0.1)])
def test_heavy_or_light_tails_are_no_evidence(buyers, tail, seed):
    X, y, mean = make_values(effect=0, buyers=buyers, tail=tail, seed=seed)
    one_factor = mean * np.sum(y / mean**0.5) / np.sum(mean**0.5)
    noise = mean_tweedie_deviance(y, mean, power=1.5)
    assert error(mean, fit_predict(X, y)) < error(mean, one_factor) + 0.002 * noise


@pytest.mark.parametrize("size", [1e3, 1e5, 1e12])
def test_one_whale_moves_neither_its_segment_nor_the_rest(size):
    X, y, _ = make_values()
    before = fit_predict(X, y)
    y[0] = size * y[y > 0].mean()
    change = np.abs(fit_predict(X, y) / before - 1)
    assert change[X["shop"] == X["shop"][0]].mean() < 0.02
    assert np.quantile(change, 0.999) < 0.03


def test_a_small_segment_of_large_values_is_no_whale():
    X, y, mean = make_values(buyers=1, tail=0.5, effect=0)
    X.loc[:99, "shop"], y[:100] = 99, 30 * y[:100]
    ratio = fit_predict(X, y) / mean
    assert ratio[:100].mean() == pytest.approx(30, rel=0.2)
    assert ratio[100:].mean() == pytest.approx(1, rel=0.03)


@pytest.mark.parametrize("effect", [0, 0.6])
def test_rare_purchases_of_one_size_do_not_bend_a_right_score(effect):
    spreads = []
    for seed in range(16):
        rng = np.random.default_rng(seed)
        chance, shop = 0.01 * rng.lognormal(-0.5, 1, 8000), np.arange(8000) % 4
        bought = rng.random(8000) < chance * np.exp(effect * (shop - 1.5))
        X = pd.DataFrame({"score": 50 * chance, "shop": shop})
        factor = fit_predict(X, bought * rng.gamma(2, 25, 8000)) / X["score"]
        spreads.append(np.divide(*np.quantile(factor[shop == 2], [0.98, 0.02])))
    assert np.count_nonzero(np.array(spreads) > 1.2) <= 1


def test_rare_purchases_still_show_a_wrong_slope():
    rng = np.random.default_rng(0)
    chance = 0.02 * rng.lognormal(0, 0.4, 40_000)
    X = pd.DataFrame({"score": (50 * chance) ** 2.5})
    y = (rng.random(len(X)) < chance) * rng.gamma(2, 25, len(X))
    assert error(50 * chance, fit_predict(X, y)) < 0.1 * error(50 * chance, X["score"])


@pytest.mark.parametrize(("of_y", "of_score"), [(1e6, 1e6), (1e-6, 1e-6), (100, 1)])
def test_the_currency_does_not_matter_to_the_tables(of_y, of_score):
    X, y, _ = make_values()
    scaled = fit_predict(X.assign(score=of_score * X["score"]), of_y * y)
    assert_allclose(scaled / of_y, fit_predict(X, y), rtol=1e-3)


def test_cents_and_dollars_give_one_second_stage():
    X, y, _ = make_rare_ids(16_000)
    X.loc[:999, "score"] = 0
    in_cents = X.assign(score=100 * X["score"])
    model = MBCTRegressor(SCORE, max_correction=1.5).fit(X, y)
    assert model.map_.second_stage is not None
    cents = fit_predict(in_cents, 100 * y, max_correction=1.5)
    assert_allclose(cents, 100 * model.predict(X), rtol=1e-5)


def test_weights_are_copies_in_any_unit_and_any_order():
    X, y, _ = make_values(6000)
    weight = np.random.default_rng(0).integers(4, size=len(y))
    rows = np.random.default_rng(1).permutation(np.repeat(np.arange(len(y)), weight))
    options = {"at": X, "second_stage": None}
    expected = fit_predict(X, y, weight, **options)
    assert_allclose(fit_predict(X.iloc[rows], y[rows], **options), expected, rtol=1e-6)
    assert_allclose(fit_predict(X, y, weight / 1e5, **options), expected, rtol=1e-6)


def test_weights_undo_the_sampling_of_zeros():
    X, y, mean = make_values(60_000, buyers=0.05)
    kept = (y > 0) | (np.arange(len(y)) % 10 == 0)
    predicted = fit_predict(X[kept], y[kept], np.where(y[kept], 1, 10), at=X)
    assert error(mean, predicted) < 0.2 * error(mean, X["score"])


def test_the_rows_of_one_user_are_not_independent():
    X, y, mean = make_values(effect=0, buyers=1)
    rng, user = np.random.default_rng(0), np.arange(len(y)) // 50
    X, y = (
        X.assign(user=user, shop=user % 100),
        y * rng.lognormal(-0.18, 0.6, 400)[user],
    )
    naive, clustered = (
        error(mean, fit_predict(X, y, split_by=["shop"], cluster_column=column))
        for column in (None, "user")
    )
    assert clustered < naive / 3


@pytest.mark.parametrize("split_by", [(), ["shop"]])
def test_with_a_time_it_serves_the_level_that_lasts(split_by):
    X, y, mean = make_values(effect=0.5 * len(split_by), buyers=1, tail=0.5)
    day = np.arange(len(y)) // 200
    X, y = X.assign(day=day), y * np.exp(day / 100)
    options = {"split_by": split_by, "second_stage": None}
    timed, plain = (
        error(mean * np.e, fit_predict(X, y, time_column=column, **options))
        for column in ("day", None)
    )
    assert timed < plain / 3


def test_predictions_of_zero_or_less_get_their_own_mean():
    X, y, mean = make_values(effect=0)
    X.loc[:3999, "score"] = [0, -3] * 2000
    predicted = fit_predict(X, y, split_by=())
    assert_allclose(predicted[:4000], y[:4000].mean(), rtol=0.06)
    assert error(mean[4000:], predicted[4000:]) < 0.003


@pytest.mark.parametrize("score", [0.0, 5.0])
@pytest.mark.parametrize("y", [[3.0] * 40, [0.0] * 39 + [120.0]])
def test_a_constant_score_gets_the_mean(score, y):
    X = pd.DataFrame({"score": score, "shop": np.arange(40) % 4})
    assert_allclose(fit_predict(X, y), 3, rtol=0.05)


def test_a_perfect_score_stays_perfect():
    X, _, _ = make_values(2000)
    assert_allclose(
        fit_predict(X, X["score"].to_numpy() * 2), X["score"] * 2, rtol=1e-3
    )


@pytest.mark.parametrize(
    "inner",
    [
        LinearRegression(),
        DummyRegressor(),
        DecisionTreeRegressor(max_depth=8),
        make_pipeline(StandardScaler(), TweedieRegressor(power=1.5)),
        GridSearchCV(LinearRegression(), {"positive": [False]}, cv=2),
        HistGradientBoostingRegressor(loss="poisson", max_iter=10),
        VotingRegressor(
            [("line", make_pipeline(StandardScaler(), LinearRegression()))]
        ),
        StackingRegressor([("line", LinearRegression())], cv=2),
        TransformedTargetRegressor(
            LinearRegression(), func=np.log1p, inverse_func=np.expm1
        ),
    ],
    ids=lambda inner: type(inner).__name__,
)
def test_any_regressor_is_cross_fitted_and_detached(inner):
    X, y, mean = make_values(10_000, effect=0.8, buyers=0.5)
    X = X.assign(x=np.log(X["score"]))[["x", "shop"]]
    model = MBCTRegressor(inner, hide_columns=["shop"], second_stage=None, cv=3)
    predicted = model.fit(X, y, np.arange(len(y)) % 2 + 1).predict(X)
    raw = model.estimator_.predict(X[["x"]])
    assert error(mean, predicted) < 0.3 * error(mean, raw.clip(0.1))
    assert_allclose(model.detach("raw").predict(X.assign(raw=raw)), predicted)
    assert model.score(X, y) == pytest.approx(d2_tweedie_score(y, predicted, power=1.5))


def test_a_column_a_function_and_a_frozen_model_agree():
    X, y, _ = make_values(4000)
    function = ScoreFunction(lambda X: X["score"], kind="value")
    assert_allclose(SCORE.predict(X), X["score"])
    assert SCORE.score(X, X["score"]) == 1
    for inner in (function, FrozenEstimator(function)):
        model = MBCTRegressor(inner, split_by=["shop"]).fit(X, y)
        assert_allclose(model.predict(X), fit_predict(X, y, split_by=["shop"]))


@pytest.mark.parametrize("power", [1, 1.5])
def test_the_second_stage_learns_that_rare_ids_differ(power):
    X, y, mean = make_rare_ids(40_000)
    old, new = slice(30_000), slice(30_000, None)
    with_stage, without = (
        error(
            mean[new],
            fit_predict(X[old], y[old], at=X[new], second_stage=stage, power=power),
        )
        for stage in ("auto", None)
    )
    assert with_stage < 0.8 * without


@pytest.mark.parametrize(
    ("model", "y", "kind", "message"),
    [
        (MBCTRegressor(SCORE), [1, -2, 3], ValueError, "-2.* row 1.*not be negative"),
        (MBCTRegressor(SCORE), [1, np.nan, 3], ValueError, "NaN in row 1"),
        (MBCTRegressor(SCORE), [0, 0, 0], ValueError, "0 in every row"),
        (MBCTRegressor(SCORE, power=0), [1, 2, 3], ValueError, r"power .* \[1, 2\]"),
        (MBCTRegressor(ScoreColumn("score")), [1, 2, 3], TypeError, "kind='value'"),
        (MBCTRegressor(LogisticRegression()), [1, 2, 3], TypeError, "be a regressor"),
        (MBCTCalibrator(SCORE), [0, 1, 1], TypeError, "MBCTRegressor"),
    ],
)
def test_bad_input_is_named(model, y, kind, message):
    with pytest.raises(kind, match=message):
        model.fit(pd.DataFrame({"score": [0.1, 0.2, 0.3]}), y)
