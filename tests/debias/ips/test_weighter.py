import pickle

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from skcalib import (
    IPSWeighter,
    KaplanMeierWinRate,
    OutbidRate,
    PopularityPropensity,
    ScoreColumn,
    make_ips_scorer,
)
from skcalib._math.resample import weighted_resample
from skcalib.datasets import make_auction_log
from tests.peers import logistic

LOGGED, FULL = ScoreColumn("p"), {"correction": "full"}


def logged(n=400, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=n), "p": rng.uniform(0.05, 1, n)})
    return X, (rng.uniform(size=n) < X["p"].to_numpy()).astype(int)


@pytest.fixture(scope="module")
def log():
    log = make_auction_log(4000, ctr=0.2, as_frame=True, random_state=0)
    log.shown, log.clicked = log.data[log.target], log.click[log.target]
    log.win_rate = FrozenEstimator(KaplanMeierWinRate().fit(log.data, log.target))
    return log


def weighted_rate(model, log):
    propensity = FrozenEstimator(model.fit(log.data, log.target))
    weighter = IPSWeighter(DummyClassifier(), propensity=propensity, min_propensity=0)
    weight = weighter.compute_sample_weight(log.data[log.target])
    return (
        np.average(log.true_proba[log.target], weights=weight) / log.true_proba.mean()
    )


def test_outbid_weights_recover_the_rate_where_price_predicts_clicks():
    log = make_auction_log(100_000, as_frame=True, random_state=0)
    assert weighted_rate(OutbidRate(group_by=["pctr"]), log) == pytest.approx(
        1, abs=0.03
    )
    assert weighted_rate(KaplanMeierWinRate(group_by=["pctr"]), log) < 0.85


def test_win_rate_weights_recover_the_rate_where_it_does_not():
    log = make_auction_log(100_000, price_signal=0, as_frame=True, random_state=0)
    assert log.true_proba[log.target].mean() > 1.08 * log.true_proba.mean()
    assert weighted_rate(KaplanMeierWinRate(group_by=["pctr"]), log) == pytest.approx(
        1, abs=0.02
    )


def test_equals_a_fit_with_mean_one_weights(make_frame, routing):
    X, y = logged()
    weight = 1 / X["p"] / (1 / X["p"]).mean()
    scaler = StandardScaler().fit(X[["x"]], sample_weight=weight)
    scaled = scaler.transform(X[["x"]])
    expected = logistic(100).fit(scaled, y, weight).predict_proba(scaled)
    inner = make_pipeline(StandardScaler(), logistic(100))
    model = IPSWeighter(inner, propensity=LOGGED, correction="full")
    model.fit(make_frame(X.to_dict("list")), y)
    assert_allclose(model.predict_proba(make_frame({"x": X["x"].tolist()})), expected)
    assert_allclose(model.compute_sample_weight(X), weight)


def test_a_zero_propensity_is_clipped_and_counted_or_else_refused():
    X = pd.DataFrame({"x": 0, "p": [0, 0.5, 0.5, 0.1]})
    model = IPSWeighter(DummyClassifier(), propensity=LOGGED, min_propensity=0.1)
    model.fit(X, [1, 0, 1, 0])
    assert_allclose(model.compute_sample_weight(X), np.array([10, 2, 2, 10]) / 6)
    assert model.clipped_share_ == 0.25
    assert model.effective_sample_size_ == pytest.approx(24**2 / 208)
    with pytest.raises(ValueError, match=r"infinite.*min_propensity"):
        model.set_params(min_propensity=0).fit(X, [1, 0, 1, 0])


def test_sample_weights_are_counts():
    X, y = logged()
    count = np.random.default_rng(0).integers(0, 4, len(y))
    rows = np.repeat(np.arange(len(y)), count)
    X.loc[count == 0, "p"] = np.nan
    weighted, repeated = (
        IPSWeighter(LogisticRegression(tol=1e-9), propensity=LOGGED, min_propensity=0.2)
        for _ in range(2)
    )
    weighted.fit(X, y, count), repeated.fit(X.iloc[rows], y[rows])
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-7)
    for name in ("effective_sample_size_", "clipped_share_"):
        assert getattr(weighted, name) == pytest.approx(getattr(repeated, name))


def test_nested_weighters_multiply_their_weights(routing):
    X, y = logged()
    X["item"] = (X["x"] > 1).astype(int)
    popularity = PopularityPropensity("item").fit(X)
    inner = IPSWeighter(DummyClassifier(), propensity=popularity, correction="full")
    model = IPSWeighter(inner, propensity=LOGGED, correction="full").fit(X, y)
    weight = 1 / (X["p"] * popularity.predict_proba(X)[:, 1])
    assert_allclose(model.predict_proba(X)[:, 1], np.average(y, weights=weight))
    size = weight.sum() ** 2 / (weight @ weight)
    assert model.estimator_.effective_sample_size_ == pytest.approx(size)


def test_serving_needs_neither_bid_nor_price(log):
    model = IPSWeighter(
        LogisticRegression(), propensity=log.win_rate, hide_columns=["x2"]
    )
    model = pickle.loads(pickle.dumps(model.fit(log.shown, log.clicked)))
    assert model.estimator_.feature_names_in_.tolist() == ["pctr", "x0", "x1"]
    served = model.predict_proba(log.data[["x1", "x0", "pctr"]])
    assert_array_equal(served, model.predict_proba(log.data))
    model.fit(log.shown.drop(columns="price"), log.clicked)
    assert model.estimator_.feature_names_in_.tolist() == ["pctr", "x0", "x1"]


def test_the_columns_of_an_array_are_hidden_by_position(log):
    win_rate = KaplanMeierWinRate(bid_column=0, price_column=1)
    win_rate.fit(log.data.to_numpy(), log.target)
    model = IPSWeighter(LogisticRegression(), propensity=FrozenEstimator(win_rate))
    model.fit(log.shown.to_numpy(), log.clicked)
    named = IPSWeighter(LogisticRegression(), propensity=log.win_rate)
    expected = named.fit(log.shown, log.clicked).predict_proba(log.data)
    assert_allclose(model.predict_proba(log.data.to_numpy()), expected)


def test_a_tuned_propensity_still_hides_its_columns(log):
    search = GridSearchCV(KaplanMeierWinRate(), {"group_by": [[], ["x2"]]}, cv=2)
    search.fit(log.data, log.target)
    assert search.best_params_ == {"group_by": ["x2"]}
    model = IPSWeighter(LogisticRegression(), propensity=FrozenEstimator(search))
    assert "bid" not in model.fit(log.shown, log.clicked).estimator_.feature_names_in_


@pytest.mark.parametrize(
    "classifier",
    [
        LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1),
        make_pipeline(StandardScaler(), LogisticRegression()),
    ],
)
def test_any_frozen_classifier_is_a_propensity(log, classifier):
    shown = log.shown.rename(columns={"x2": "x 2"})
    classifier.fit(log.data.rename(columns={"x2": "x 2"})[["x 2", "bid"]], log.target)
    weight = 1 / classifier.predict_proba(shown[["x 2", "bid"]])[:, 1]
    model = IPSWeighter(DummyClassifier(), propensity=FrozenEstimator(classifier))
    assert_allclose(model.compute_sample_weight(shown), weight / weight.mean())


def test_a_classifier_without_weights_is_fitted_on_a_seeded_resample():
    X, y = logged(2000)
    model = IPSWeighter(
        KNeighborsClassifier(2000), propensity=LOGGED, correction="full"
    )
    first = model.fit(X, y).predict_proba(X[:1])
    assert first[0, 1] == pytest.approx(np.average(y, weights=1 / X["p"]), abs=0.015)
    assert_array_equal(model.fit(X, y).predict_proba(X[:1]), first)


@pytest.mark.parametrize("seed", range(3))
def test_a_resample_draws_each_row_its_expected_number_of_times(seed):
    weight = np.random.default_rng(seed).lognormal(size=500).round()
    drawn = np.bincount(weighted_resample(weight), minlength=500)
    assert np.abs(drawn - weight / weight[weight > 0].mean()).max() < 1


def test_fit_transform_adds_out_of_fold_probabilities_of_pos_label():
    X, y = logged()
    inner = LGBMClassifier(n_estimators=30, min_child_samples=1, n_jobs=1, verbose=-1)
    model = IPSWeighter(inner, propensity=LOGGED, pos_label="click")
    out = model.fit_transform(X, np.where(y, "click", "none"))
    assert out.columns.tolist() == ["x", "p", "proba"]
    assert roc_auc_score(y, out["proba"]) < 0.6
    assert roc_auc_score(y, model.transform(X)["proba"]) > 0.8


def test_lost_rows_and_overpaid_wins_are_refused(log):
    model = IPSWeighter(DummyClassifier(), propensity=log.win_rate)
    with pytest.raises(ValueError, match=r"lost auction.*Keep the won rows"):
        model.fit(log.data, log.click)
    with pytest.raises(ValueError, match="above the row's bid"):
        model.fit(log.shown.assign(price=log.shown["bid"] + 1), log.clicked)


def fitted_on(labels):
    return DummyClassifier().fit([[0], [0]], labels)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"propensity": KaplanMeierWinRate()}, "not fitted.*FrozenEstimator"),
        ({"propensity": FrozenEstimator(OutbidRate())}, "not fitted"),
        ({"propensity": DummyClassifier()}, "not fitted"),
        ({"propensity": np.ones(400)}, "each row.*column of X"),
        ({"correction": "some"}, "correction"),
        ({"propensity": ScoreColumn("x")}, r"in \[0, 1\]"),
        ({"propensity": FrozenEstimator(fitted_on(["seen", "unseen"]))}, "booleans"),
        ({"estimator": FrozenEstimator(fitted_on([0, 1])), **FULL}, "frozen.*unfitted"),
        ({"estimator": make_pipeline(StandardScaler(), LOGGED), **FULL}, "frozen"),
        ({"estimator": LOGGED, **FULL}, "calibrator"),
        ({"estimator": LinearSVC()}, "predict_proba"),
        ({"min_propensity": 2}, "min_propensity"),
    ],
)
def test_a_wrong_setup_is_refused_with_its_remedy(params, message):
    model = IPSWeighter(
        **{"estimator": DummyClassifier(), "propensity": LOGGED} | params
    )
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(*logged())


@pytest.mark.parametrize("counted", [False, True])
def test_the_scorer_grades_every_candidate_with_the_same_weights(routing, counted):
    X, y = logged()
    count = np.arange(len(y)) % 3 + 1 if counted else np.ones(len(y))
    model = IPSWeighter(DummyClassifier(), propensity=LOGGED)
    scorer = pickle.loads(pickle.dumps(make_ips_scorer(LOGGED)))
    search = GridSearchCV(
        model, {"min_propensity": [1, 0.01]}, scoring=scorer, cv=KFold(2)
    )
    search.fit(X, y, **({"sample_weight": count} if counted else {}))
    assert search.best_params_ == {"min_propensity": 0.01}
    unweighted = np.full(200, np.average(y[200:], weights=count[200:]))
    expected = -log_loss(y[:200], unweighted, sample_weight=(count / X["p"])[:200])
    assert search.cv_results_["split0_test_score"][0] == pytest.approx(expected)


def test_the_scorer_takes_any_weighted_scoring(routing):
    X, y = logged()
    model = LogisticRegression().fit(X, y)
    scorer = make_ips_scorer(LOGGED, scoring="roc_auc", min_propensity=0.3)
    weight = 1 / X["p"].clip(0.3)
    expected = roc_auc_score(y, model.decision_function(X), sample_weight=weight)
    assert scorer(model, X, y) == pytest.approx(expected)


def test_the_scorer_can_use_the_estimators_own_score():
    X, y = logged()
    model = IPSWeighter(DummyClassifier(), propensity=LOGGED).fit(X, y)
    score = make_ips_scorer(LOGGED, scoring=None)(model, X, y)
    assert score == pytest.approx(model.score(X, y))


def test_the_price_of_a_first_price_log_is_hidden_and_marks_lost_rows(log, make_frame):
    auctions = log.data[["bid", "x0"]].assign(paid=log.data["bid"].where(log.target))
    auctions["price"] = auctions["paid"]
    win_rate = KaplanMeierWinRate(price_column=None).fit(auctions, log.target)
    model = IPSWeighter(LogisticRegression(), propensity=FrozenEstimator(win_rate))
    model.fit(make_frame(auctions[log.target].to_dict("list")), log.clicked)
    assert model.estimator_.n_features_in_ == 1
    with pytest.raises(ValueError, match=r"'price'.*lost auction"):
        model.fit(make_frame(auctions.to_dict("list")), log.click)


def test_hiding_every_column_shows_none():
    model = IPSWeighter(DummyClassifier(), propensity=LOGGED, hide_columns=["x", "p"])
    assert model.fit(*logged()).estimator_.n_features_in_ == 0


def test_an_estimator_that_misses_a_hidden_column_is_told_why(log):
    columns = make_column_transformer(("passthrough", ["bid"]))
    model = IPSWeighter(
        make_pipeline(columns, DummyClassifier()), propensity=log.win_rate
    )
    with pytest.raises(ValueError, match=r"hides \['bid', 'price'\]"):
        model.fit(log.shown, log.clicked)


def test_a_floor_above_nearly_every_propensity_is_reported():
    X, y = logged()
    with pytest.warns(UserWarning, match="100% of the propensities are below"):
        IPSWeighter(DummyClassifier(), propensity=LOGGED).fit(X / 1000, y)
