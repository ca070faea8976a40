"""What RefineCalibrator learns, against simulated truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit, rel_entr

from skcalib import RefineCalibrator, ScoreColumn
from tests.peers import logistic


def refine(**params):
    return RefineCalibrator(ScoreColumn("pctr"), **params)


def excess(truth, p):
    return np.mean(rel_entr(truth, p) + rel_entr(1 - truth, 1 - p))


def shift(model, X):
    return logit(model.predict_proba(X)[:, 1]) - logit(X["pctr"].to_numpy())


@pytest.mark.parametrize(
    ("ctr", "n_rows"), [(0.005, 100_000), (0.2, 20_000), (0.95, 30_000)]
)
def test_a_calibrated_stream_is_left_alone(make_stream, replay, ctr, n_rows):
    X, y, truth = make_stream(n_rows, ctr=ctr)
    p = replay(refine(group_by=["item", "site"]), X, y, n_rows // 20)
    entropy = -np.mean(truth * np.log(truth) + (1 - truth) * np.log1p(-truth))
    assert excess(truth, p) < 0.001 * entropy


DRIFTS = {
    "abrupt": lambda X: 1.0 * (X["time"] > 10_000),
    "gradual": lambda X: np.sin(X["time"] / 5000),
    "one segment": lambda X: 1.0 * (X["time"] > 10_000) * (X["site"] == "a"),
    "slope": lambda X: -0.8 * (X["time"] > 5000) * (logit(X["pctr"]) + 2),
    "high bids": lambda X: -1.5 * (X["bid"] > np.exp(0.524)),
}


@pytest.mark.parametrize("drift", DRIFTS)
def test_most_of_a_drift_is_removed(make_stream, replay, drift):
    X, y, truth = make_stream(30_000, DRIFTS[drift])
    p = replay(refine(group_by=["site", "bid"]), X, y, 500)
    assert excess(truth, p) < 0.25 * excess(truth, X["pctr"])


def test_auto_remembers_long_until_a_change(make_stream, replay):
    X, y, _ = make_stream(41_000, lambda X: 1 - 2.0 * (X["time"] > 40_000))
    model = refine()
    replay(model, X[:40_000], y[:40_000], 2000)
    assert model.memory_ > 10_000
    replay(model, X[40_000:], y[40_000:], 500)
    assert model.memory_ < 2000
    # The rows since the change hold about 45 clicks.
    assert shift(model, X).mean() == pytest.approx(-1, abs=0.5)


def test_fit_ends_on_the_latest_regime(make_stream):
    X, y, _ = make_stream(60_000, lambda X: 1.0 - 2 * (X["time"] > 50_000))
    assert shift(refine().fit(X, y), X).mean() == pytest.approx(-1, abs=0.2)


@pytest.mark.parametrize("order", ["arrival", "by label", "one time"])
def test_without_forgetting_it_is_a_logistic_regression(make_stream, order):
    X, y, _ = make_stream(
        50_000, lambda X: -1 - 0.5 * logit(X["pctr"]) + (X["site"] == "a")
    )
    if order == "by label":
        X, y = X.iloc[np.argsort(y)], np.sort(y)
    clock = "time" if order == "one time" else None
    model = refine(group_by=["site"], half_life=np.inf, time_column=clock)
    design = np.column_stack([logit(X["pctr"]), pd.get_dummies(X["site"])])
    peer = logistic(0.01).fit(design, y).decision_function(design)
    ours = logit(model.fit(X.assign(time=0), y).predict_proba(X)[:, 1])
    assert np.abs(ours - peer).mean() < 0.03


def test_a_row_counts_half_after_one_half_life():
    model = refine(half_life=10, time_column="time")
    for time, clicks in [(0, 4e5), (10, 1e5)]:
        X = pd.DataFrame({"pctr": [0.05, 0.05], "time": time})
        model.partial_fit(X, [1, 0], sample_weight=[clicks, 1e6 - clicks])
    assert_allclose(model.predict_proba(X)[:, 1], (0.4 / 2 + 0.1) / 1.5, rtol=5e-3)


def test_an_aggregated_log_is_not_read_as_drift():
    X = pd.DataFrame({"pctr": np.repeat([0.01, 0.02, 0.04], 2)})
    weight = np.array([2, 98, 4, 96, 8, 92]) * 1e4
    p = refine().fit(X, [1, 0] * 3, weight).predict_proba(X)[:, 1]
    assert_allclose(p, 2 * X["pctr"], rtol=0.03)


@pytest.mark.parametrize("error", [-7.0, 7.0])
def test_a_score_that_is_far_off_is_repaired(make_stream, replay, error):
    X, y, truth = make_stream(20_000)
    X["pctr"] = expit(logit(X["pctr"]) + error)
    p = replay(refine(group_by=["site"]), X, y, 1000)
    assert excess(truth[-5000:], p[-5000:]) < 0.003


def test_a_reversed_score_keeps_its_order(make_stream):
    X, y, _ = make_stream(10_000, lambda X: -4 - 2 * logit(X["pctr"]))
    p = refine().fit(X, y).predict_proba(X.sort_values("pctr"))[:, 1]
    assert (np.diff(p) > 0).all()
    assert p.mean() == pytest.approx(y.mean(), rel=0.15)


@pytest.mark.parametrize("seed", range(6))
def test_wild_streams_give_probabilities(seed):
    rng = np.random.default_rng(seed)
    model = refine(group_by=["id"], half_life=["auto", 5][seed % 2], time_column="time")
    for _ in range(20):
        n = rng.choice([1, 3, 50])
        X = pd.DataFrame(
            {
                "pctr": rng.choice([0, 1e-300, 1e-9, 0.3, 1], n),
                "id": rng.integers(0, 5, n),
                "time": rng.normal(size=n) * 10.0 ** rng.integers(0, 12),
            }
        )
        y = rng.random(n) < rng.choice([0, 0.5, 1])
        p = model.partial_fit(X, y, sample_weight=10 ** rng.uniform(-9, 9, n))
        p = p.predict_proba(X)[:, 1]
        assert ((p > 0) & (p < 1)).all()
        assert all(np.isfinite(part).all() for part in vars(model.state_).values())


def test_single_rows_learn_as_batches_do(make_stream, replay):
    X, y, _ = make_stream(400, lambda X: 2.0)
    one, many = refine(), refine()
    replay(one, X, y, 1)
    replay(many, X, y, 100)
    assert shift(one, X).mean() == pytest.approx(shift(many, X).mean(), abs=0.15)
    assert shift(one, X).mean() == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("half_life", ["auto", 700])
@pytest.mark.parametrize("clock", [None, "time"])
def test_weights_are_counts(make_stream, half_life, clock):
    X, y, _ = make_stream(3000, lambda X: 1.0 * (X["site"] == "a"))
    weight = np.random.default_rng(0).integers(0, 4, len(y))
    params = {"group_by": ["item", "site", "bid"], "half_life": half_life}
    weighted, repeated = (refine(**params, time_column=clock) for _ in range(2))
    for rows in np.split(np.arange(len(y)), 3):
        weighted.partial_fit(X.iloc[rows], y[rows], sample_weight=weight[rows])
        copies = rows.repeat(weight[rows])
        repeated.partial_fit(X.iloc[copies], y[copies])
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), rtol=1e-8)


def test_importance_adds_no_evidence(make_stream):
    X, y, _ = make_stream(3000, lambda X: 0.5 * (X["site"] == "a"))
    plain = refine(group_by=["item", "site"]).fit(X, y)
    scaled = refine(group_by=["item", "site"]).partial_fit(
        X, y, sample_weight=50, importance=50
    )
    assert_allclose(scaled.predict_proba(X), plain.predict_proba(X), rtol=1e-8)


def test_importance_undoes_a_biased_sample(make_stream):
    X, y, _ = make_stream(100_000, lambda X: 1.0 * (X["site"] == "a"))
    chance = np.where(X["site"] == "a", 0.2, 1)
    kept = np.random.default_rng(1).random(len(y)) < chance
    weight = 1 / chance[kept]
    model = refine().fit(X[kept], y[kept], weight, importance=weight)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.04)


def test_batches_from_one_site_each_are_not_read_as_drift(make_stream, replay):
    site = np.random.default_rng(5).integers(0, 5, 40).repeat(5000)
    X, y, truth = make_stream(len(site), lambda X: 0.35 * site - 0.4)
    p = replay(refine(group_by=["site"]), X.assign(site=site), y, 5000)
    half = slice(len(y) // 2, None)
    assert excess(truth[half], p[half]) < 0.02 * excess(truth[half], X["pctr"][half])


@pytest.mark.parametrize("block", [60, 600])
@pytest.mark.parametrize("error", [0, 0.7])
def test_a_down_sampled_stream_is_tracked(make_stream, block, error):
    X, y, truth = make_stream(200_000, lambda X: error * (X["site"] == "a"), ctr=0.01)
    kept = (y == 1) | (np.random.default_rng(1).random(len(y)) < 0.01)
    sample, y, weight = X[kept], y[kept], np.where(y[kept], 1, 100)
    model = refine(group_by=["item", "site"])
    for rows in np.array_split(np.arange(len(y)), len(y) // block):
        w = weight[rows]
        model.partial_fit(sample.iloc[rows], y[rows], sample_weight=w, importance=w)
    # The log loss is about 0.06.
    assert excess(truth, model.predict_proba(X)[:, 1]) < 2e-4


@pytest.mark.parametrize("order", ["first seen", "shuffled", "by count"])
def test_the_order_of_an_aggregated_log_does_not_matter(make_stream, order):
    X, y, _ = make_stream(50_000, ctr=0.02)
    X = X.assign(pctr=X["pctr"].round(3), item=X["item"] % 10, y=y)
    cells = X.groupby(["pctr", "item", "y"], sort=False).size().reset_index(name="n")
    if order != "first seen":
        cells = cells.sample(frac=1, random_state=0)
    if order == "by count":
        cells = cells.sort_values("n")
    model = refine(group_by=["item"]).fit(cells, cells["y"], cells["n"])
    at_once = refine(group_by=["item"], time_column="time")
    at_once.fit(cells.assign(time=0), cells["y"], cells["n"])
    assert_allclose(
        shift(model, cells), shift(at_once, cells.assign(time=0)), atol=1e-9
    )


def test_a_weight_for_each_class_keeps_the_order(make_stream):
    X, y, _ = make_stream(60_000, lambda X: 1.0 - 2 * (X["time"] > 50_000))
    kept = (y == 1) | (np.arange(len(y)) % 5 == 0)
    model = refine().fit(X[kept], y[kept], np.where(y[kept], 1, 5))
    assert shift(model, X).mean() == pytest.approx(-1, abs=0.3)


@pytest.mark.parametrize("stand_in", [0, 1])
@pytest.mark.parametrize("params", [{}, {"time_column": "time", "half_life": 20_000}])
@pytest.mark.parametrize("block", [1000, 30_000])
def test_an_outage_does_not_spoil_the_scores_after_it(
    make_stream, replay, stand_in, params, block
):
    X, y, truth = make_stream(32_000, lambda X: 0.5)
    X.loc[20_300:29_900, "pctr"] = stand_in
    model = refine(group_by=["site"], **params)
    replay(model, X[:30_000], y[:30_000], block)
    assert excess(truth[30_000:], model.predict_proba(X[30_000:])[:, 1]) < 0.002


def test_zeros_among_real_scores_get_one_rate_in_any_order(make_stream):
    X, y, _ = make_stream(5000)
    X = X.assign(pctr=X["pctr"].where(X["item"] > 50, 0), time=X["time"] // 1000)
    order, model = np.argsort(X["pctr"].to_numpy()), refine(time_column="time")
    expected = model.fit(X, y).predict_proba(X)
    assert_allclose(model.fit(X.iloc[order], y[order]).predict_proba(X), expected)
    assert expected[X["pctr"] == 0, 1].min() > 1e-6


@pytest.mark.parametrize(("value", "share"), [(0, 0.05), (1, 0.01), (1e-9, 0.02)])
@pytest.mark.parametrize("block", [500, 20_000])
def test_stand_ins_get_their_own_rate(make_stream, replay, value, share, block):
    X, y, truth = make_stream(20_000, lambda X: 0.5)
    lost = np.random.default_rng(1).random(len(y)) < share
    model = refine(group_by=["site"])
    replay(model, X.assign(pctr=X["pctr"].mask(lost, value)), y, block)
    assert excess(truth, model.predict_proba(X)[:, 1]) < 5e-4
    own = model.calibrate_one({"pctr": value, "site": "a"})
    assert own == pytest.approx(y[lost].mean(), rel=0.25)


@pytest.mark.parametrize("constant", [0, 1e-9, 1e-5, 0.01, 0.5])
def test_real_scores_after_a_constant(make_stream, replay, constant):
    X, y, truth = make_stream(30_000)
    model = refine().fit(X[:10_000].assign(pctr=constant), y[:10_000])
    p = replay(model, X[10_000:], y[10_000:], 2000)
    assert p[:2000].mean() == pytest.approx(truth.mean(), rel=0.2)
    assert excess(truth[-4000:], p[-4000:]) < 0.002


@pytest.mark.parametrize("sign", [1, -1])
def test_a_log_sorted_by_score_is_not_read_as_drift(make_stream, sign):
    X, y, truth = make_stream(20_000, lambda X: -0.4 * logit(X["pctr"]) - 0.5)
    order = np.argsort(sign * X["pctr"].to_numpy())
    model = refine(group_by=["site"]).fit(X.iloc[order], y[order])
    assert excess(truth, model.predict_proba(X)[:, 1]) < 3e-4


def passing_shocks(X):
    """Give every 1,000 rows an error of their own, and the last ones a large one."""
    shocks = np.append(np.random.default_rng(1).normal(0, 0.7, 39), 1.5)
    return shocks[X["time"].astype(int) // 1000]


def test_a_passing_shock_is_served_only_to_the_next_few_rows(make_stream, replay):
    X, y, _ = make_stream(40_000, passing_shocks, ctr=0.2)
    seldom, often = refine(), refine().fit(X[:-4000], y[:-4000])
    replay(seldom, X, y, 10_000)
    replay(often, X[-4000:], y[-4000:], 100)
    assert abs(shift(seldom, X).mean()) < 0.4
    assert abs(shift(refine().fit(X, y), X).mean()) < 0.4
    assert shift(often, X).mean() > 1


def test_past_shocks_are_not_taken_for_a_lasting_error(make_stream):
    X, y, _ = make_stream(20_000, ctr=0.5)
    rng = np.random.default_rng(0)
    for _ in range(5):
        # Their mean is about one standard error from zero, and Platt would serve it.
        shocks = rng.normal(0, 1, 100)
        shocks += 0.1 - shocks.mean()
        y = rng.random(len(X)) < expit(logit(X["pctr"]) + shocks.repeat(200))
        assert abs(shift(refine().fit(X, y), X).mean()) < 0.04


def test_a_lasting_error_is_corrected_through_shocks(make_stream):
    X, y, _ = make_stream(
        40_000, lambda X: passing_shocks(X) + 1.0 * (X["site"] == "a"), ctr=0.2
    )
    by_site = shift(refine(group_by=["site"]).fit(X, y), X)
    is_a = X["site"] == "a"
    # The mixture with the model that has no fields takes a tenth or two of it.
    assert by_site[is_a].mean() - by_site[~is_a].mean() == pytest.approx(1, abs=0.25)


def test_negative_rate_equals_weights(make_stream):
    X, y, _ = make_stream(3000, lambda X: 0.5)
    stated = refine(negative_rate=0.1).partial_fit(X, y)
    weighted = refine().partial_fit(X, y, sample_weight=np.where(y, 1, 10))
    assert_allclose(stated.predict_proba(X), weighted.predict_proba(X))


@pytest.mark.parametrize("clock", [None, "time"])
def test_fit_transform_uses_no_later_label(make_stream, clock):
    X, y, truth = make_stream(6000, lambda X: 1.0)
    a, b = (
        refine(group_by=["site"], time_column=clock).fit_transform(X, labels)["proba"]
        for labels in (y, np.where(X["time"] < 3000, y, 1 - y))
    )
    assert_allclose(a[:3000], b[:3000])
    assert excess(truth, a) < 0.3 * excess(truth, X["pctr"])


def test_sampling_weights_in_tiny_batches_are_not_counts(make_stream):
    X, y, truth = make_stream(15_000, ctr=0.02)
    kept = np.flatnonzero(y | (np.random.default_rng(1).random(len(y)) < 0.02))
    model, losses = refine(group_by=["item", "site"]), []
    for rows in np.array_split(kept, len(kept) // 3):
        model.partial_fit(X.iloc[rows], y[rows], sample_weight=np.where(y[rows], 1, 50))
        losses.append(excess(truth[:500], model.predict_proba(X[:500])[:, 1]))
    assert np.mean(losses[len(losses) // 2 :]) < 3e-4
