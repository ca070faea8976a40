import pickle
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit

from skcalib import ECPMPairwiseClassifier, IPSWeighter, ScoreColumn
from skcalib._base.folds import make_folds
from skcalib._data.weights import Weights
from skcalib.datasets import make_ctr_log
from skcalib.metrics import ecpm_group_auc

FEATURES = ["x0", "x1", "x2"]


def make_model(**params):
    small = {"session_column": "session", "n_estimators": 10, "calibrate": False}
    return ECPMPairwiseClassifier(**small | params)


def fit_predict(X, y, sample_weight=None, cost=None, **params):
    model = make_model(**params).fit(X, y, sample_weight, cost=cost)
    return model.predict_proba(X)[:, 1]


def sessions_of_ten(**features):
    n = len(next(iter(features.values())))
    return {"session": np.arange(n) // 10, "bid": np.ones(n), **features}


@pytest.fixture(scope="module")
def log():
    log = make_ctr_log(3000, ctr=0.1, as_frame=True, random_state=0)
    return log.data[["session", "bid", *FEATURES]], log.target


def test_without_pairs_it_is_lightgbms_own_weighted_log_loss(log):
    X, y = log
    weight = np.arange(len(y)) % 3 + 1
    params = {"n_estimators": 10, "learning_rate": 0.05, "num_leaves": 15}
    reference = LGBMClassifier(
        **params, reg_lambda=1, max_delta_step=2, verbose=-1, n_jobs=1
    )
    expected = reference.fit(X[FEATURES], y, weight).predict_proba(X[FEATURES])[:, 1]
    assert_allclose(fit_predict(X, y, weight, pair_weight=0), expected, atol=1e-6)
    assert_allclose(fit_predict(X, y, weight, np.ones(len(y))), expected, atol=1e-6)
    assert_allclose(fit_predict(X.assign(session=None), y, weight), expected, atol=1e-6)
    assert np.abs(fit_predict(X, y, weight) - expected).max() > 0.01


@pytest.mark.parametrize("pair_loss", ["hinge", "logistic"])
def test_scarce_splits_go_to_what_orders_a_session(pair_loss):
    rng = np.random.default_rng(0)
    user, ad = np.repeat(rng.integers(2, size=4000), 10), rng.integers(2, size=40_000)
    X = pd.DataFrame(sessions_of_ten(user=user, ad=ad))
    X["bid"] = rng.lognormal(0, 0.5, len(X))
    y = rng.uniform(size=len(X)) < 0.04 * (1 + 1.2 * user) * (1 + ad)
    stump = {"n_estimators": 1, "num_leaves": 2, "learning_rate": 1, "calibrate": True}
    plain, paired = (
        fit_predict(X, y, pair_weight=w, pair_loss=pair_loss, **stump) for w in (0, 1)
    )
    context = {"groups": X["session"], "bids": X["bid"]}
    assert (
        ecpm_group_auc(y, paired, **context)
        > ecpm_group_auc(y, plain, **context) + 0.01
    )


def test_recalibration_undoes_the_shift_of_a_heavy_pair_term():
    log = make_ctr_log(20_000, as_frame=True, random_state=0)
    X, heavy = log.data[["session", "bid", *FEATURES]], {"pair_weight": 5, "margin": 5}
    raw, calibrated = (
        fit_predict(
            X, log.target, learning_rate=0.3, num_leaves=4, calibrate=c, **heavy
        )
        for c in (False, True)
    )
    assert abs(raw.mean() / log.target.mean() - 1) > 0.1
    assert calibrated.mean() == pytest.approx(log.target.mean(), rel=0.05)


@pytest.mark.parametrize("pair_loss", ["hinge", "logistic"])
@pytest.mark.parametrize("unit", [1e-3, 1e6])
def test_the_currency_does_not_matter(log, unit, pair_loss):
    X, y = log
    params = {"pair_loss": pair_loss, "calibrate": True, "cv": 2}
    expected = fit_predict(X, y, **params)
    assert_allclose(fit_predict(X.assign(bid=X["bid"] * unit), y, **params), expected)
    assert_allclose(fit_predict(X, y, cost=unit * y * X["bid"], **params), expected)


def test_rows_of_a_session_need_not_be_adjacent(log):
    X, y = log
    rows = np.random.default_rng(0).permutation(len(y))
    shuffled = X.iloc[rows].assign(session=lambda X: "s" + X["session"].astype(str))
    assert_allclose(fit_predict(shuffled, y[rows]), fit_predict(X, y)[rows])


def test_a_row_of_weight_zero_is_no_row(log):
    X, y = log
    kept = np.arange(len(y)) % 4 > 0
    weighted = fit_predict(X.assign(bid=X["bid"].where(kept)), y, kept, calibrate=True)
    assert_allclose(weighted[kept], fit_predict(X[kept], y[kept], calibrate=True))


@pytest.mark.parametrize("calibrate", [False, True])
def test_weights_reach_the_trees_and_the_calibration(calibrate):
    X = pd.DataFrame(sessions_of_ten(cell=np.arange(200) // 100))
    proba = fit_predict(X, [1, 0] * 100, [1, 9] * 100, calibrate=calibrate)
    assert_allclose(proba, 0.1, atol=0.01)


@pytest.mark.parametrize(
    "x", [np.zeros(200), np.arange(200) % 7], ids=["flat", "noise"]
)
def test_one_tree_predicts_the_base_rate(x):
    X, y = pd.DataFrame(sessions_of_ten(x=x)), np.arange(200) % 50 == 0
    proba = make_model(n_estimators=1).fit(X, y).predict_proba(X)
    assert_allclose(proba, [[0.98, 0.02]] * 200, atol=0.003)


def test_a_cell_far_above_the_base_rate_is_not_overshot():
    hot = np.arange(20_000) < 100
    y = hot & (np.arange(20_000) % 10 == 0)
    X = pd.DataFrame(sessions_of_ten(hot=hot))
    proba = fit_predict(X, y, n_estimators=100, learning_rate=0.1, pair_weight=0)
    assert_allclose(proba[hot], 0.1, atol=0.01)


def test_divergence_is_reported(log):
    with pytest.warns(ConvergenceWarning, match="learning_rate"):
        fit_predict(*log, learning_rate=20)


@pytest.mark.parametrize("ids", [["b", "a"], ["a", None], [2**53, 2**53 + 1]])
def test_fields_are_matched_by_name_and_value(make_frame, ids):
    y = np.tile([1, 1, 0, 1, 0, 1, 0, 0], 50)
    X = make_frame(sessions_of_ten(**{"a:1 [x]": ids * 200}, x=np.zeros(400)))
    model = make_model(n_estimators=50, learning_rate=0.3, pair_weight=0).fit(X, y)
    new = make_frame({"x": [0.0, None], "a:1 [x]": ids[::-1]})
    assert_allclose(model.predict_proba(new)[:, 1], [0.75, 0.25], atol=0.01)
    assert_array_equal(model.feature_importances_, [0, 0, 1, 0])


def test_a_categorical_of_numbers_is_a_field_and_must_stay_numbers():
    X = pd.DataFrame(sessions_of_ten(site=pd.Categorical(np.arange(900) % 3)))
    model = make_model(num_leaves=2, n_estimators=1).fit(X, X["site"] == 1)
    low, high, also_low = model.predict_proba(pd.DataFrame({"site": [0, 1, 2]}))[:, 1]
    assert low == also_low < high
    with pytest.raises((TypeError, ValueError), match="'site'"):
        model.predict_proba(pd.DataFrame({"site": ["1"]}))


@pytest.mark.parametrize("start", [datetime(2020, 1, 1, tzinfo=UTC), date(2020, 1, 1)])
def test_a_later_time_is_predicted_like_the_latest_ones(make_frame, start):
    days = [start + timedelta(days=n) for n in range(401)]
    if make_frame is pd.DataFrame:
        days = list(pd.to_datetime(days))
    X, y = make_frame(sessions_of_ten(day=[None, *days[1:-1]])), np.arange(400) >= 300
    model = make_model().fit(X, y)
    early, late, later = model.predict_proba(
        make_frame({"day": [days[1], *days[-2:]]})
    )[:, 1]
    assert early < late == later


def test_a_bagging_fraction_takes_effect_by_itself(log):
    bagged = fit_predict(*log, lightgbm_params={"bagging_fraction": 0.5})
    assert np.abs(bagged - fit_predict(*log)).max() > 0.01


def test_a_pickle_holds_no_rows_and_serves_without_session_or_bid():
    log = make_ctr_log(20_000, as_frame=True, random_state=0)
    model = make_model(hide_columns=["pctr"], calibrate=True, cv=2)
    saved = pickle.dumps(model.fit(log.data, log.target))
    assert len(saved) < 30_000
    requests = log.data.drop(columns=["session", "bid", "pctr"])
    assert_array_equal(
        pickle.loads(saved).predict_proba(requests), model.predict_proba(log.data)
    )


def test_arrays_and_string_labels_give_the_same_model(log):
    X, y = log
    model = make_model(session_column=0, bid_column=1, pos_label="click")
    model.fit(X.to_numpy(), np.where(y, "click", "none"))
    assert_allclose(model.predict_proba(X.to_numpy())[:, 0], fit_predict(X, y))


def test_cost_is_sliced_in_a_search(log, routing):
    X, y = log
    cost = y * np.random.default_rng(0).uniform(size=len(y))
    search = GridSearchCV(make_model(), {"pair_weight": [1]}, cv=KFold(2))
    search.fit(X, y, cost=cost)
    half = make_model(pair_weight=1).fit(X[1500:], y[1500:], cost=cost[1500:])
    assert search.cv_results_["split0_test_score"][0] == half.score(X[:1500], y[:1500])


def test_keeps_its_bid_inside_an_ips_weighter(log):
    X, y = log
    X = X.assign(p=1 / (1 + X["bid"]))
    inner = make_model(calibrate=True, cv=2)
    model = IPSWeighter(inner, propensity=ScoreColumn("p")).fit(X, y)
    rate = np.average(y, weights=1 / X["p"])
    assert model.predict_proba(X[FEATURES])[:, 1].mean() == pytest.approx(
        rate, rel=0.05
    )


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_folds_keep_sessions_whole(log, cv):
    X, y = log
    session = X["session"].to_numpy()
    for train, test in make_folds(
        cv, X, y, Weights(np.ones(len(y)), cluster=session)
    ).splits:
        assert not set(session[train]) & set(session[test])


@pytest.mark.parametrize(("cv", "size"), [(TimeSeriesSplit(3), 10), (5, 3000)])
def test_calibrates_with_a_time_split_or_a_single_session(log, cv, size):
    X, y = log
    proba = fit_predict(X.assign(session=X.index // size), y, calibrate=True, cv=cv)
    assert proba.mean() == pytest.approx(y.mean())


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"bid": -1.0}, {}, "'bid' holds -1.0"),
        ({"bid": np.nan}, {}, "no bid"),
        ({"session": 2.0**53}, {}, "merges ids"),
        ({}, {"cost": [1, 2]}, "cost has 2 values"),
        ({}, {"cost": np.full(3000, np.nan)}, "costs 0"),
        ({}, {"session_column": "user"}, "no column 'user'"),
        ({}, {"hide_columns": FEATURES}, "none beside"),
        ({}, {"pair_loss": "square"}, "pair_loss"),
        ({}, {"pair_loss": "logistic", "margin": 0}, "margin"),
        ({}, {"lightgbm_params": {"featur_fraction": 0.5}}, "spelling"),
        ({}, {"lightgbm_params": {"is_unbalance": True}}, "no effect"),
        ({}, {"lightgbm_params": {"ignore_column": "0"}}, "no effect"),
        ({}, {"lightgbm_params": {"reg_lambda": 9}}, "no alias"),
        ({}, {"lightgbm_params": {"num_iterations": 9}}, "sets itself"),
        ({}, {"pair_weight": -1}, "pair_weight"),
    ],
)
def test_bad_input_is_named(log, columns, options, message):
    with pytest.raises(ValueError, match=message):
        fit_predict(log[0].assign(**columns), log[1], **options)
