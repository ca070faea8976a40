import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from scipy.special import expit, logit, rel_entr
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skcalib import (
    BoostedWinRate,
    IPSWeighter,
    IsotonicGroupCalibrator,
    KaplanMeierWinRate,
    MBCTCalibrator,
    OutbidRate,
    PopularityPropensity,
    PositionDebiasWrapper,
    ScoreColumn,
    TemperatureScaler,
    load,
    make_ips_scorer,
    save,
    to_sql,
)
from skcalib._base.folds import _deal_impressions
from skcalib.datasets import make_auction_log
from tests.peers import logistic

FEATURES = ["x0", "x1", "x2"]


def auctions(n=20_000, **options):
    log = make_auction_log(n, ctr=0.15, as_frame=True, random_state=0, **options)
    log.shown, log.clicked = log.data[log.target], log.click[log.target]
    return log


@pytest.fixture(scope="module")
def log():
    log = auctions(price_signal=1)
    log.outbid = OutbidRate(group_by=["pctr"]).fit(log.data, log.target)
    return log


def weighter(propensity, estimator=None, **options):
    estimator = estimator or LogisticRegression()
    options = {"propensity": propensity, "hide_columns": ["pctr"]} | options
    return IPSWeighter(estimator, **options)


def ratio(model, log):
    return model.predict_proba(log.data)[:, 1].mean() / log.true_proba.mean()


def bent(n=6000):
    """Rows are logged mostly where the click rate falls, and seldom where it rises."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, n)
    X = pd.DataFrame({"x": x, "p": np.where(x < 0, 0.9, 0.1)})
    y, kept = rng.random(n) < expit(1.5 * abs(x) - 2), rng.random(n) < X["p"]
    return X[kept], y[kept]


@pytest.mark.parametrize(
    "propensity",
    [
        OutbidRate(group_by=["pctr"]),
        KaplanMeierWinRate(group_by=["pctr"]),
        BoostedWinRate(feature_columns=["pctr", "x2"]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_the_price_restores_the_click_rate_with_any_propensity(log, propensity):
    model = weighter(propensity.fit(log.data, log.target)).fit(log.shown, log.clicked)
    assert log.clicked.mean() < 0.8 * log.true_proba.mean()
    assert ratio(model, log) == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize(("noise", "signal"), [(1, 1), (0, 0)])
@pytest.mark.filterwarnings("ignore:Poor overlap")
def test_a_first_price_log_is_corrected_only_if_its_bids_show_a_need(noise, signal):
    log = auctions(40_000, bid_noise=noise, price_signal=signal)
    win_rate = KaplanMeierWinRate(group_by=["pctr"], price_column=None)
    model = weighter(win_rate.fit(log.data, log.target))
    model.fit(log.shown.drop(columns="price"), log.clicked)
    assert ratio(model, log) == pytest.approx(1, abs=0.12)


def first_price_shift(estimator, seed, **options):
    log = make_auction_log(8000, as_frame=True, random_state=seed, **options)
    X, won = log.data.drop(columns="price"), log.target
    win_rate = KaplanMeierWinRate(group_by=["pctr"], price_column=None).fit(X, won)
    return weighter(win_rate, estimator).fit(X[won], log.click[won]).logit_shift_


@pytest.mark.filterwarnings("ignore:Poor overlap")
def test_first_price_weights_do_not_deepen_a_bias_that_is_too_faint_to_show():
    shifts = [first_price_shift(LogisticRegression(), seed) for seed in range(12)]
    assert min(shifts) >= 0
    assert max(shifts) > 0.05


@pytest.mark.filterwarnings("ignore:Poor overlap")
def test_what_the_estimator_missed_of_the_bidders_score_is_no_effect_of_the_price():
    trees = LGBMClassifier(n_estimators=20, num_leaves=8, n_jobs=1, verbose=-1)
    for seed in range(3):
        assert abs(first_price_shift(trees, seed, bid_noise=0, price_signal=0)) < 0.05


@pytest.mark.filterwarnings("ignore:Poor overlap")
def test_a_hidden_label_does_not_reach_a_first_price_correction():
    log = auctions(price_signal=1)
    win_rate = KaplanMeierWinRate(group_by=["pctr"], price_column=None)
    win_rate.fit(log.data, log.target)
    X = log.shown.drop(columns="price")
    without = weighter(win_rate).fit(X, log.clicked)
    model = weighter(win_rate, hide_columns=["pctr", "click"])
    model.fit(X.assign(click=log.clicked), log.clicked)
    assert without.logit_shift_ > 0.1
    assert model.logit_shift_ == pytest.approx(without.logit_shift_, abs=0.03)


@pytest.mark.filterwarnings("ignore:Poor overlap")
def test_a_first_price_correction_takes_a_weight_as_copies():
    log = auctions(price_signal=1)
    win_rate = KaplanMeierWinRate(group_by=["pctr"], price_column=None)
    model = weighter(win_rate.fit(log.data, log.target))
    X, y = log.shown.drop(columns="price"), np.asarray(log.clicked)
    count = np.random.default_rng(0).integers(0, 4, len(y))
    rows = np.repeat(np.arange(len(y)), count)[::-1]
    shift = model.fit(X, y, count).logit_shift_
    assert shift > 0.1
    assert model.fit(X.iloc[rows], y[rows]).logit_shift_ == pytest.approx(shift, 1e-5)


def test_a_weighted_fit_that_trails_is_given_up(log):
    fits = []

    class Counted(LGBMClassifier):
        def fit(self, X, y, sample_weight=None):
            fits.append(sample_weight is not None)
            return super().fit(X, y, sample_weight)

    trees = Counted(n_estimators=40, n_jobs=1, verbose=-1)
    weighter(log.outbid, trees).fit(log.shown, log.clicked)
    assert 0 < sum(fits) < fits.count(False) - 1


@pytest.mark.parametrize("signal", [0, 1])
def test_a_fixed_bidder_is_corrected_as_far_as_the_price_matters(signal):
    log = auctions(bid_noise=0, price_signal=signal)
    model = weighter(KaplanMeierWinRate(group_by=["pctr"]).fit(log.data, log.target))
    with pytest.warns(UserWarning, match="no logged bid would have won"):
        model.fit(log.shown, log.clicked)
    assert ratio(model, log) == pytest.approx(1, abs=0.15 if signal else 0.07)


def test_trees_get_the_level_alone_and_gain_from_it(log):
    trees = LGBMClassifier(n_estimators=40, num_leaves=12, n_jobs=1, verbose=-1)
    model = weighter(log.outbid, trees).fit(log.shown, log.clicked)
    full = weighter(log.outbid, trees, correction="full").fit(log.shown, log.clicked)
    plain = trees.fit(log.shown[FEATURES], log.clicked)
    p = [m.predict_proba(log.data[FEATURES])[:, 1] for m in (model, full, plain)]
    truth = log.true_proba
    losses = [np.mean(rel_entr(truth, q) + rel_entr(1 - truth, 1 - q)) for q in p]
    assert model.correction_ == "level"
    assert losses[0] < min(losses[1:])
    assert_allclose(logit(p[0]) - logit(p[2]), model.logit_shift_)


def test_a_misspecified_model_gets_full_weights():
    X, y = bent()
    auto, full = (
        IPSWeighter(LogisticRegression(), propensity="p", correction=name).fit(X, y)
        for name in ("auto", "full")
    )
    assert auto.correction_ == "full"
    assert_allclose(auto.predict_proba(X), full.predict_proba(X))


def test_a_level_that_the_estimator_chose_is_not_undone():
    X, y = bent()
    X = X.assign(p=np.random.default_rng(1).uniform(0.5, 1, len(y)))
    inner = LogisticRegression(class_weight={False: 10, True: 1})
    model = IPSWeighter(inner, propensity="p", correction="level").fit(X, y)
    assert model.predict_proba(X)[:, 1].mean() < y.mean() / 3


@pytest.mark.parametrize("correction", ["auto", "level", "full"])
@pytest.mark.parametrize(
    "calibrator", [TemperatureScaler, IsotonicGroupCalibrator, MBCTCalibrator]
)
def test_a_served_calibrator_holds_the_correction(
    log, calibrator, correction, tmp_path
):
    duckdb = pytest.importorskip("duckdb")
    inner = calibrator(ScoreColumn("pctr"))
    if calibrator is TemperatureScaler:
        inner.set_params(fit_intercept=True)
    model = IPSWeighter(inner, propensity=log.outbid, correction=correction)
    model.fit(log.shown[["bid", "price", "pctr"]], log.clicked)
    assert ratio(model, log) == pytest.approx(1, abs=0.07)
    rows = log.data[["pctr"]][:20].sort_values("pctr")
    expected = model.predict_proba(rows)[:, 1]
    save(model.estimator_, tmp_path / "model.json")
    served = load(tmp_path / "model.json")
    assert_allclose(
        [served.calibrate_one(r) for r in rows.to_dict("records")], expected
    )
    table = duckdb.connect().register("requests", rows).sql(to_sql(served, "requests"))
    assert_allclose(table.df().sort_values("pctr")["proba"], expected)


def test_a_frozen_calibrator_is_refused_since_it_would_be_served_uncorrected(log):
    frozen = IsotonicGroupCalibrator(ScoreColumn("pctr")).fit(log.shown, log.clicked)
    model = IPSWeighter(FrozenEstimator(frozen), propensity=log.outbid)
    with pytest.raises(ValueError, match="frozen"):
        model.fit(log.shown, log.clicked)


def test_neither_row_order_nor_the_unit_of_weights_matters(log):
    rng = np.random.default_rng(0)
    weight, order = rng.lognormal(size=20_000), rng.permutation(20_000)
    fits = []
    for rows, unit in [(np.arange(20_000), 1e-4), (order, 1e3)]:
        X, w, won = log.data.iloc[rows], unit * weight[rows], log.target[rows]
        outbid = OutbidRate(group_by=["pctr"]).fit(X, won, w)
        model = weighter(outbid, logistic(100, tol=1e-9))
        model.fit(X[won], log.click[rows][won], w[won])
        fits.append([*model.predict_proba(log.data[:5])[:, 1], model.effective_clicks_])
    assert_allclose(*fits, rtol=1e-5)


def test_a_log_of_counts_gives_the_fit_of_its_rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"x": rng.integers(20, size=9000), "p": rng.choice([0.2, 1], 9000)}
    )
    X["y"] = rng.random(9000) < 0.4 - 0.3 * X["p"]
    cells = X.value_counts().reset_index()
    model = IPSWeighter(LogisticRegression(tol=1e-9), propensity="p")
    rows = clone(model).fit(X[["x", "p"]], X["y"])
    model.fit(cells[["x", "p"]], cells["y"], cells["count"])
    assert rows.logit_shift_ > 0.3
    assert_allclose(model.predict_proba(X), rows.predict_proba(X), rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_folds_share_out_every_row_and_keep_one_impression_whole(seed):
    rng = np.random.default_rng(seed)
    key = np.r_[np.arange(100).repeat(3), rng.integers(100, 110, 50)]
    count = np.r_[np.full(300, 1 / 3), rng.integers(1, 200, 50)]
    folds = _deal_impressions(key, count, 3)
    fold = np.full(len(folds.rows), -1)
    for number, (_, test) in enumerate(folds.splits):
        fold[test] = number
    assert_allclose(np.bincount(folds.rows, folds.share), 1)
    assert not np.ptp(fold[folds.rows < 300].reshape(100, 3), axis=1).any()
    size = np.bincount(fold, folds.share * count[folds.rows])
    assert_allclose(size, count.sum() / 3, rtol=0.1)


def test_an_estimator_that_needs_every_row_is_weighted_whole():
    X, y = bent(1500)
    inner = make_pipeline(OneHotEncoder(), LogisticRegression())
    with pytest.warns(UserWarning, match="cannot be cross-fitted.*unknown categor"):
        assert IPSWeighter(inner, propensity="p").fit(X, y).correction_ == "full"


def test_few_effective_clicks_are_reported_behind_many_effective_rows():
    y = np.arange(20_000) < 200
    X = pd.DataFrame({"x": 0, "p": np.where(np.arange(20_000) < 4, 0.01, 1)})
    with pytest.warns(UserWarning, match="9 effective clicks of 200"):
        model = IPSWeighter(DummyClassifier(), propensity="p").fit(X, y)
    assert model.effective_clicks_ == pytest.approx(596**2 / 40_196)
    assert model.effective_sample_size_ > 5000


def test_a_default_search_grades_candidates_as_the_scorer_does():
    X, y = bent()
    model = IPSWeighter(LogisticRegression(), propensity="p")
    own, fixed = (
        GridSearchCV(model, {"min_propensity": [1, 0.01]}, scoring=s, cv=2).fit(X, y)
        for s in (None, make_ips_scorer("p"))
    )
    assert own.best_params_ == {"min_propensity": 0.01}
    assert_allclose(*(search.cv_results_["mean_test_score"] for search in (own, fixed)))


def test_score_weights_tiny_propensities_and_leaves_an_unbiased_sample_alone():
    X, y = bent()
    model = IPSWeighter(LogisticRegression(), propensity="p").fit(X, y)
    likelihood = np.log(model.predict_proba(X)[np.arange(len(y)), y.astype(int)])
    weighted = np.average(likelihood, weights=1 / X["p"])
    assert model.score(X.assign(p=X["p"] / 1000), y) == pytest.approx(weighted)
    assert model.score(X[["x"]], y) == pytest.approx(likelihood.mean())


def test_a_fitted_propensity_needs_no_freezing(log):
    bare, frozen = (
        cross_val_score(weighter(p), log.shown, log.clicked, cv=2, error_score="raise")
        for p in (log.outbid, FrozenEstimator(log.outbid))
    )
    assert_allclose(bare, frozen)


def test_an_unfitted_auction_model_learns_from_the_whole_log(log, make_frame):
    X = make_frame(log.data.to_dict("list"))
    y = [int(c) if won else None for c, won in zip(log.click, log.target, strict=True)]
    model = weighter(OutbidRate(group_by=["pctr"])).fit(X, y)
    expected = weighter(log.outbid).fit(log.shown, log.clicked)
    assert_allclose(model.predict_proba(X), expected.predict_proba(log.data))
    assert model.score(X, y) == pytest.approx(expected.score(log.shown, log.clicked))
    with pytest.raises(ValueError, match=r"not fitted.*lost auctions"):
        model.fit(log.shown, log.clicked)


def test_a_null_price_marks_a_lost_auction(log):
    model = OutbidRate(group_by=["pctr"]).fit(log.data)
    assert model.unwinnable_share_ == log.outbid.unwinnable_share_
    with pytest.raises(ValueError, match="no null in 'price'"):
        model.fit(log.shown)


def test_a_fixed_score_has_its_level_corrected(log):
    plain = LogisticRegression().fit(log.shown[FEATURES], log.clicked)
    X = log.data.assign(doubled=expit(logit(log.data["pctr"]) + 0.7))
    for fixed in (FrozenEstimator(plain), ScoreColumn("doubled")):
        model = weighter(log.outbid, fixed).fit(X[log.target], log.clicked)
        rate = model.predict_proba(X)[:, 1].mean()
        assert rate == pytest.approx(log.true_proba.mean(), rel=0.07)


def test_an_unfitted_popularity_is_learned_from_x_and_scored_at_one_power():
    item = np.repeat(np.arange(41), [4000] + [50] * 40)
    X = pd.DataFrame({"item": item})
    y = np.random.default_rng(0).random(6000) < np.where(item, 0.1, 0.5)
    scorer = make_ips_scorer(PopularityPropensity("item"))
    for power, rate in [(0, 0.367), (1, 0.11)]:
        popularity = PopularityPropensity("item", power=power)
        model = IPSWeighter(DummyClassifier(), propensity=popularity).fit(X, y)
        assert model.predict_proba(X)[0, 1] == pytest.approx(rate, abs=0.02)
        assert model.score(X, y) == pytest.approx(scorer(model, X, y))
        assert not hasattr(popularity, "field_")


def test_slot_predictions_carry_the_shift(log):
    rng = np.random.default_rng(0)
    X = log.shown.assign(position=rng.integers(1, 3, len(log.shown)))
    y = log.clicked * (rng.random(len(X)) < 1 / X["position"])
    inner = PositionDebiasWrapper(LogisticRegression(), cv=2)
    model = weighter(log.outbid, inner, correction="level").fit(X, y)
    rows = X[[*FEATURES, "position"]][:50]
    slots = model.predict_slots(rows)
    assert model.logit_shift_ > 0.1
    shifted = expit(logit(model.estimator_.predict_slots(rows)) + model.logit_shift_)
    assert_allclose(slots, shifted)
    assert_allclose(model.predict_relevance(rows), slots[:, 0])


def test_a_search_under_a_win_rate_does_not_reward_the_bias_of_the_price(log):
    win_rate = KaplanMeierWinRate(group_by=["pctr"]).fit(log.data)
    search = GridSearchCV(weighter(win_rate), {"correction": ["full", "level"]}, cv=2)
    search.fit(log.shown, log.clicked)
    assert search.best_params_ == {"correction": "level"}
    score = make_ips_scorer(win_rate)(search, log.shown, log.clicked)
    assert search.score(log.shown, log.clicked) == pytest.approx(score)


def test_rows_with_neither_price_nor_label_are_lost_auctions(log):
    model = weighter(log.outbid, correction="full")
    expected = clone(model).fit(log.shown, log.clicked).predict_proba(log.data)
    model.fit(log.data, pd.Series(log.click).where(log.target))
    assert_allclose(model.predict_proba(log.data), expected)


@pytest.mark.filterwarnings("ignore:Poor overlap")
def test_own_classifier_of_winning_hides_and_uses_the_price(log):
    own = LGBMClassifier(n_estimators=40, num_leaves=8, n_jobs=1, verbose=-1)
    own.fit(log.data[["pctr", "bid"]], log.target)
    model = IPSWeighter(LogisticRegression(), propensity=own, hide_columns=["pctr"])
    model.fit(log.shown, log.clicked)
    plain = LogisticRegression().fit(log.shown[FEATURES], log.clicked)
    corrected, biased = (
        abs(m.predict_proba(log.data[FEATURES])[:, 1].mean() - log.true_proba.mean())
        for m in (model, plain)
    )
    assert corrected < biased / 2
    # A price above the winning bid is a product's, and stays a feature.
    model.fit(log.shown.assign(price=log.shown["bid"].max() + 1), log.clicked)
    assert set(model.estimator_.feature_names_in_) == {*FEATURES, "price"}


@pytest.mark.parametrize(
    "propensity",
    [OutbidRate(), KaplanMeierWinRate(), BoostedWinRate(feature_columns=["x"])],
)
def test_fixed_bidder_that_misses_a_quarter_of_the_market_is_warned(propensity):
    rng = np.random.default_rng(0)
    price, x = rng.random((2, 3000))
    won, clicked = price < 0.75, rng.random(3000) < 0.2
    X = pd.DataFrame({"x": x, "bid": 0.75, "price": np.where(won, price, np.nan)})
    with pytest.warns(UserWarning, match="would have won about 2[2-8]%"):
        IPSWeighter(LogisticRegression(), propensity=propensity).fit(X, clicked)
