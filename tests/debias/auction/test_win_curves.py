import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.isotonic import IsotonicRegression

from skcalib import KaplanMeierWinRate, OutbidRate
from skcalib.datasets import make_auction_log

both = pytest.mark.parametrize("model", [KaplanMeierWinRate, OutbidRate])
tie_rules = pytest.mark.parametrize("ties", ["lose", "win"])


def play(bid, price, ties="lose", **columns):
    """Return the log that these bids would leave, and which of them won."""
    bid, price = np.asarray(bid), np.asarray(price)
    won = bid >= price if ties == "win" else bid > price
    log = {"bid": bid, "price": np.where(won, price, np.nan), **columns}
    return pd.DataFrame(log), won


def random_auctions(seed, ties="lose", n=600):
    rng = np.random.default_rng(seed)
    site, slot = rng.integers(3, size=(2, n))
    price = rng.integers(0, 8, n) + 2 * site + slot
    return play(rng.integers(0, 14, n), price, ties, site=site, slot=slot)


def rate(model, amounts, **columns):
    table = pd.DataFrame({"bid": amounts, "price": amounts, **columns})
    return model.predict_proba(table)[:, 1]


def test_reproduces_the_table_of_the_paper(make_frame):
    price = [1, 2, None, 1, None, None, 3, None]
    log = make_frame({"bid": [2, 3, 2, 3, 3, 4, 4, 1], "price": price})
    model = KaplanMeierWinRate().fit(log, [p is not None for p in price])
    proba = model.predict_proba(make_frame({"bid": [1, 2, 3, 4]}))
    assert_allclose(proba[:, 1], [0, 2 / 7, 13 / 28, 41 / 56], rtol=1e-15)


@pytest.mark.parametrize(
    ("ties", "expected"),
    [("lose", [0, 0.25, 0.5, 0.75, 1]), ("win", [0.25, 0.5, 0.75, 1, 1])],
)
def test_tied_prices_give_the_exact_win_rate(ties, expected):
    log, won = play(np.repeat([2, 3, 5], 4), np.tile([1, 2, 3, 4], 3), ties)
    model = KaplanMeierWinRate(ties=ties).fit(log, won)
    assert_allclose(rate(model, [1, 2, 3, 4, 5]), expected)


@tie_rules
def test_each_group_agrees_with_lifelines(ties):
    lifelines = pytest.importorskip("lifelines")
    log, won = random_auctions(0, ties)
    weight = np.random.default_rng(0).integers(1, 4, len(log))
    model = KaplanMeierWinRate(group_by=["slot", "site"], ties=ties)
    model.fit(log, won, weight)
    shift, bids = 0.5 * (ties == "lose"), np.arange(16)
    for (slot, site), part in log.groupby(["slot", "site"]):
        exits = 1 + part["price"].fillna(part["bid"] - shift)
        with np.errstate():
            fitter = lifelines.KaplanMeierFitter()
            fitter.fit(exits, won[part.index], weights=weight[part.index])
        expected = 1 - fitter.predict(1 + bids - shift)
        assert_allclose(rate(model, bids, slot=slot, site=site), expected, atol=1e-12)


@tie_rules
def test_outbid_rate_is_the_share_of_the_groups_bids_that_beat_the_price(ties):
    log, won = random_auctions(1, ties)
    model = OutbidRate(group_by=["site"], ties=ties).fit(log, won)
    beats = np.greater_equal if ties == "win" else np.greater
    prices = np.arange(0, 15, 0.5)
    for site, part in log.groupby("site"):
        expected = beats(part["bid"].to_numpy(), prices[:, None]).mean(axis=1)
        assert_allclose(rate(model, prices, site=site), expected)


def test_a_first_price_curve_is_each_groups_isotonic_regression():
    log, won = random_auctions(2)
    weight = np.random.default_rng(0).uniform(0.5, 2, len(log))
    model = KaplanMeierWinRate(price_column=None, group_by=["site"])
    model.fit(log[["bid", "site"]], won, weight)
    for _, part in log.groupby("site"):
        rows = part.index
        expected = IsotonicRegression().fit_transform(
            part["bid"].astype(float), won[rows], sample_weight=weight[rows]
        )
        assert_allclose(model.predict_proba(part)[:, 1], expected, atol=1e-12)


def test_fractional_weights_in_an_indexed_series_keep_the_last_step():
    log, won = play([9, 9, 9], [1, 2, 3])
    weight = pd.Series([0.1, 0.2, 0.3], index=[9, 9, 4])
    model = KaplanMeierWinRate().fit(log, won, weight)
    assert_allclose(1 - rate(model, [2, 3, 4]), [5 / 6, 1 / 2, 0])


@both
@pytest.mark.parametrize("seed", range(3))
def test_weights_are_counts_and_row_order_is_irrelevant(model, seed):
    log, won = random_auctions(seed, n=300)
    rng = np.random.default_rng(seed)
    weight = rng.integers(0, 4, len(log))
    rows = rng.permutation(np.repeat(np.arange(len(log)), weight))
    weighted = model(group_by=["slot", "site"]).fit(log, won, weight)
    repeated = model(group_by=["slot", "site"]).fit(log.iloc[rows], won[rows])
    assert_allclose(weighted.predict_proba(log[won]), repeated.predict_proba(log[won]))


@both
def test_a_row_of_weight_zero_may_hold_anything(model):
    log = pd.DataFrame({"bid": [3, 5, None, 1], "price": [1, 2, -4, 7]})
    fitted = model().fit(log, [1, 1, 1, 1], [1, 1, 0, 0])
    expected = rate(model().fit(log[:2], [1, 1]), [0, 2, 4])
    assert_array_equal(rate(fitted, [0, 2, 4]), expected)


@both
@pytest.mark.parametrize("seed", range(3))
def test_curves_are_monotone_and_positive_on_every_win(model, seed):
    log = make_auction_log(2000, as_frame=True, random_state=seed)
    fitted = model(group_by=["pctr"]).fit(log.data, log.target)
    assert fitted.predict_proba(log.data[log.target])[:, 1].min() > 0
    steps = np.diff(rate(fitted, np.arange(500), pctr=0.05))
    assert (steps >= 0).all() if model is KaplanMeierWinRate else (steps <= 0).all()


@both
def test_thin_and_unseen_groups_use_their_parents_curve(model):
    log, won = random_auctions(3, n=2000)
    log.loc[:9, ["slot", "site"]] = [7, 1]
    fine = model(group_by=["slot", "site"]).fit(log, won)
    coarse = model(group_by=["site"]).fit(log, won)
    at = np.arange(14)
    parent, pooled = rate(coarse, at, site=1), rate(model().fit(log, won), at)
    assert_array_equal(rate(fine, at, slot=7, site=1), parent)
    assert_array_equal(rate(fine, at, slot=99, site=1), parent)
    assert_array_equal(rate(fine, at, slot=1, site=99), pooled)
    assert not np.allclose(rate(fine, at, slot=0, site=1), parent)


def test_grouping_by_the_score_undoes_auto_bidding():
    rng = np.random.default_rng(0)
    pctr = rng.uniform(0.01, 0.1, 40_000)
    bid, price = pctr * rng.lognormal(0, 0.5, (2, len(pctr)))
    log, won = play(bid, price, pctr=pctr)
    errors = [
        np.abs(rate(model.fit(log, won), pctr, pctr=pctr) - 0.5).mean()
        for model in (KaplanMeierWinRate(), KaplanMeierWinRate(group_by=["pctr"]))
    ]
    assert errors[1] < 0.05 < 0.15 < errors[0]


def test_large_ids_text_and_missing_values_are_groups(make_frame):
    for ids in ([2**53, 2**53 + 1], ["a", None]):
        log = {"bid": [5.0] * 4, "price": [1.0, None] * 2, "g": ids * 2}
        model = KaplanMeierWinRate(group_by=["g"], min_group_size=0)
        model.fit(make_frame(log), [1, 0] * 2)
        assert_array_equal(model.predict_proba(make_frame(log))[:, 1], [1, 0] * 2)


@both
@pytest.mark.parametrize("layout", ["copies", "weights", "tiny weights"])
def test_small_groups_of_a_large_log_are_counted_in_auctions(model, layout):
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(401), np.r_[[30] * 200, [70] * 200, 5000])
    bid, price = rng.integers(1, 30, (2, len(group)))
    log = pd.DataFrame({"g": group, "bid": bid, "x": rng.random(len(group))})
    log["price"] = np.where(bid > price, price, np.nan)
    weight = None
    if layout == "copies":
        log = pd.concat([log] * 3)
    else:
        weight = np.full(len(log), 3 if layout == "weights" else 1e-6)
    fitted = model(group_by=["g"]).fit(log, sample_weight=weight)
    assert_array_equal(fitted.curves_.groups.keys, 1 + np.arange(200, 401))


def test_a_group_that_changes_type_is_an_error():
    model = KaplanMeierWinRate(group_by=["site"]).fit(*random_auctions(0))
    with pytest.raises((TypeError, ValueError), match="'site'"):
        rate(model, [3], site="1")


@both
@tie_rules
@pytest.mark.parametrize("narrow", ["bid", "price"])
def test_float32_amounts_tie_with_their_float64_spelling(model, ties, narrow):
    log, won = random_auctions(4, ties)
    expected = rate(model(ties=ties).fit(log, won), np.arange(14))
    log[["bid", "price"]] /= 10
    fitted = model(ties=ties).fit(log.astype({narrow: "float32"}), won)
    for dtype in (np.float32, np.float64):
        assert_allclose(rate(fitted, (np.arange(14) / 10).astype(dtype)), expected)


def test_logs_of_one_class_and_prices_of_zero():
    all_won = KaplanMeierWinRate().fit(*play([5, 5], [0, 2]))
    assert_array_equal(rate(all_won, [0, 1, 3]), [0, 0.5, 1])
    all_lost = KaplanMeierWinRate().fit(*play([1, 2], [5, 5]))
    assert_array_equal(rate(all_lost, [0, 9]), [0, 0])
    assert all_lost.classes_.tolist() == [False, True]


@both
def test_the_price_of_a_lost_auction_is_not_read(model):
    log, won = random_auctions(5)
    expected = model().fit(log, won).predict_proba(log[won])
    assert_array_equal(
        model().fit(log.fillna(-1), won).predict_proba(log[won]), expected
    )


@both
def test_arrays_and_string_labels_give_the_same_curve(model):
    log, won = random_auctions(6)
    expected = model(group_by=["site"]).fit(log, won).predict_proba(log[won])
    by_position = model(bid_column=0, price_column=1, group_by=[2], pos_label="bought")
    by_position.fit(log.to_numpy(), np.where(won, "bought", "lost"))
    assert_allclose(by_position.predict_proba(log.to_numpy()[won]), expected[:, ::-1])


@both
def test_a_model_keeps_no_rows_and_predicts_an_empty_batch(model):
    log, won = random_auctions(7, n=50_000)
    saved = pickle.dumps(model(group_by=["site"]).fit(log, won))
    assert len(saved) < 4000
    assert pickle.loads(saved).predict_proba(log[:0]).shape == (0, 2)


def test_unwinnable_share_is_the_share_of_prices_above_every_bid():
    rng = np.random.default_rng(0)
    site = rng.integers(2, size=20_000)
    price = rng.uniform(0, 10, len(site))
    log, won = play(rng.integers(1, 5 + 4 * site), price, site=site)
    model = OutbidRate(group_by=["site"]).fit(log, won)
    assert model.unwinnable_share_ == pytest.approx((0.6 + 0.2) / 2, abs=0.02)
    log, won = play(np.full(len(site), 3), price)
    assert OutbidRate().fit(log, won).unwinnable_share_ == pytest.approx(1 - won.mean())


@both
@pytest.mark.parametrize(
    ("bid", "price", "won", "message"),
    [
        ([3, 4], [3, None], [1, 0], r"first-price.*price_column=None"),
        ([3, 4], [1, 5], [1, 1], "'price' holds 5.0 in row 1.*above the row's bid"),
        ([3, 4], [1, 4], [1, 1], "ties='win'"),
        ([3, 4], [1, None], [1, 1], "needs its market price"),
        ([3, 4], [-1, None], [1, 0], "not negative"),
        ([3, None], [1, None], [1, 0], "'bid' holds NaN in row 1"),
        ([3, np.inf], [1, None], [1, 0], "finite"),
        ([3, 4], [1, None], [1, 0.5], "continuous"),
        ([3, 4], [1, None], ["won", "lost"], "pos_label"),
        ([3, 4], [1, 1], [2, 2], "booleans"),
    ],
)
def test_impossible_logs_are_refused_and_leave_the_fit_intact(
    model, bid, price, won, message
):
    fitted = model().fit(*random_auctions(0))
    before = rate(fitted, [2, 5])
    with pytest.raises(ValueError, match=message):
        fitted.fit(pd.DataFrame({"bid": bid, "price": price}), won)
    assert_array_equal(rate(fitted, [2, 5]), before)


@both
@pytest.mark.parametrize(
    "bad", [{"ties": "draw"}, {"min_group_size": -1}, {"n_bins": 0}]
)
def test_bad_parameters_are_named(model, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        model(**bad).fit(*random_auctions(0))


def test_missing_amounts_are_refused_at_predict_time():
    log, won = random_auctions(0)
    with pytest.raises(ValueError, match="no bid"):
        rate(KaplanMeierWinRate().fit(log, won), [np.nan])
    with pytest.raises(ValueError, match="lost auction"):
        OutbidRate().fit(log, won).predict_proba(log)


def test_outbid_rate_needs_prices():
    with pytest.raises(ValueError, match="needs market prices"):
        OutbidRate(price_column=None).fit(*random_auctions(0))


@pytest.mark.parametrize("model", [KaplanMeierWinRate, OutbidRate])
def test_clicks_in_place_of_wins_and_groups_by_price_are_refused(model):
    log = make_auction_log(2000, as_frame=True, random_state=0)
    with pytest.raises(ValueError, match="won, not clicked"):
        model().fit(log.data, log.click * log.target)
    with pytest.raises(ValueError, match="group_by holds the price"):
        model(group_by=["price"]).fit(log.data, log.target)


def test_groups_times_amounts_may_pass_32_bits():
    n = 60_000
    bid, price = np.random.default_rng(0).random((2, n))
    X, won = play(bid, price, user=np.arange(n).clip(max=55_000))
    rate = KaplanMeierWinRate(group_by=["user"]).fit(X, won).predict_proba(X)[:, 1]
    assert_allclose(rate, bid, atol=0.05)
