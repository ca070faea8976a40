import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier

from skcalib import DelayedFeedbackWrapper
from skcalib.datasets import make_delayed_log
from skcalib.debias._delay.product_limit import PooledDelays


def product_limit(delay, age, count):
    pooled = PooledDelays.fit(delay, age, count)
    return pooled.delays, pooled.shares


def fit(X, y, group_by=(), **params):
    times = {"age_column": "age", "delay_column": "delay"}
    model = DelayedFeedbackWrapper(DummyClassifier(), **times, group_by=group_by)
    return model.fit(X, y, **params)


def share_error(log, group_by):
    share = fit(log.data, log.target, group_by).arrived_share(log.data)
    return np.abs(share - log.true_arrived_share)


def test_tied_delays_give_the_chain_ladder():
    rng = np.random.default_rng(0)
    age, delay = rng.integers(8, size=5000), rng.binomial(6, 0.4, 5000)
    age, delay = age[delay <= age], delay[delay <= age]
    growth = [
        np.sum((delay <= day) & (age >= day)) / np.sum((delay < day) & (age >= day))
        for day in range(1, 7)
    ]
    expected = np.cumprod([1, *growth]) / np.prod(growth)
    delays, shares = product_limit(delay, age, np.ones(len(age)))
    assert delays.tolist() == list(range(7))
    assert shares == pytest.approx(expected)


def test_without_truncation_it_is_the_empirical_distribution():
    delay = np.random.default_rng(0).exponential(size=20_000)
    delays, shares = product_limit(delay, np.full(20_000, np.inf), np.ones(20_000))
    assert len(delays) <= 1001
    assert shares == pytest.approx((delay[:, None] <= delays).mean(axis=0), abs=1.1e-3)


def test_one_old_row_with_a_long_delay_does_not_move_the_curve():
    delay = np.append(np.random.default_rng(0).random(2500), 50)
    age = np.append(np.full(2500, 5.0), 60)
    assert product_limit(delay, age, np.ones(2501))[1][-2] > 0.97


@pytest.mark.parametrize("distribution", ["lognormal", "exponential"])
def test_it_learns_ids_and_quantities(distribution):
    log = make_delayed_log(distribution=distribution, as_frame=True, random_state=0)
    errors = [
        share_error(log, by).mean() for by in ([], ["campaign"], ["campaign", "price"])
    ]
    assert errors[0] > errors[1] > 2 * errors[2]
    assert errors[2] < 0.02


def test_groups_that_do_not_differ_cost_little():
    options = {"delay_spread": 0, "n_campaigns": 2000, "as_frame": True}
    log = make_delayed_log(30_000, random_state=0, **options)
    grouped = share_error(log, ["campaign", "price", "x0"])
    assert grouped.mean() < share_error(log, []).mean() + 0.005


def test_thin_groups_are_shrunk_and_still_help():
    log = make_delayed_log(n_campaigns=1000, as_frame=True, random_state=0)
    thin = log.data["campaign"] > 50
    grouped = share_error(log, ["campaign", "price"])[thin]
    assert grouped.mean() < share_error(log, ["price"])[thin].mean()


def test_a_drifting_rate_does_not_bend_the_curve():
    log = make_delayed_log(100_000, delay_spread=0, as_frame=True, random_state=0)
    kept = np.random.default_rng(0).random(100_000) < 0.2 + log.data["age"] / 30
    y = log.target * kept
    X = log.data.assign(delay=log.data["delay"].where(y == 1))
    assert fit(X, y).arrived_share(X) == pytest.approx(log.true_arrived_share, abs=0.03)


def test_each_curve_rises_from_zero_to_one():
    log = make_delayed_log(5000, as_frame=True, random_state=1)
    model = fit(log.data, log.target, ["campaign", "price"])
    for campaign, price in [(0, 1.0), (19, 1e6), (777, np.nan), (None, 30.0)]:
        X = pd.DataFrame({"campaign": campaign, "price": price, "age": range(30)})
        share = model.arrived_share(X)
        assert (share[0], share[-1]) == (0, 1)
        assert (np.diff(share) >= -1e-12).all()


def test_weight_three_equals_three_copies_in_any_unit():
    log = make_delayed_log(10_000, as_frame=True, random_state=0)
    X, y, by = log.data, log.target, ["campaign", "price"]
    weight = np.random.default_rng(0).integers(4, size=len(y))
    rows = np.repeat(np.arange(len(y)), weight)
    expected = fit(X.iloc[rows], y[rows], by).arrived_share(X)
    for unit in (1, 1e-4, 50):
        model = fit(X, y, by, sample_weight=unit * weight)
        assert model.arrived_share(X) == pytest.approx(expected, abs=2e-3)


def test_it_warns_if_the_log_is_shorter_than_the_delays():
    log = make_delayed_log(days=7, as_frame=True, random_state=0)
    with pytest.warns(UserWarning, match="log is shorter than the delays") as caught:
        fit(log.data, log.target)
    assert caught[0].filename == __file__


def test_a_window_that_ends_inside_the_log_gives_no_warning():
    rng = np.random.default_rng(0)
    age, delay = rng.integers(34, size=20_000), rng.integers(1, 29, 20_000)
    y = (rng.random(20_000) < 0.2) & (delay <= age)
    X = pd.DataFrame({"x": 0, "age": age, "delay": np.where(y, delay, np.nan)})
    model = fit(X, y)
    assert model.longest_delay_ == 28
    assert model.arrived_share(X) == pytest.approx(age.clip(max=28) / 28, abs=0.06)


@pytest.mark.parametrize("rounding", [np.floor, np.round, np.ceil, "ends at midnight"])
def test_times_in_whole_days_give_the_final_rate(rounding):
    options = {"days": 9, "window": 7, "median_delay": 3, "cvr": 0.5}
    log = make_delayed_log(100_000, as_frame=True, random_state=0, **options)
    X = log.data[["x0", "age", "delay"]]
    if callable(rounding):
        X = rounding(X)
    else:
        day = np.floor(-X["age"])
        X = X.assign(age=-1 - day, delay=np.floor(X["delay"] - X["age"]) - day)
    model = fit(X, log.target)
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(0.5, rel=0.025)
