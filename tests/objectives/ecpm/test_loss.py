from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.special import expit

from skcalib.objectives._ecpm_loss import ECPMObjective, cost_pairs


def random_log(seed, n=40):
    rng = np.random.default_rng(seed)
    y, bid = (rng.uniform(size=n) < 0.4) * 1.0, rng.integers(1, 4, n) * 1.0
    return rng.integers(6, size=n), y, bid, rng.uniform(0.5, 2, n), rng.normal(size=n)


def all_pairs(session, cost):
    return [
        (i, j)
        for i, j in permutations(range(len(cost)), 2)
        if session[i] == session[j] and cost[i] > cost[j]
    ]


def pairs_of(session, cost, cap=1000):
    return cost_pairs(session, cost, cap, np.random.RandomState(0))


def objective_of(session, y, bid, weight, hinge=True):
    pairs = pairs_of(session, y * bid)
    return ECPMObjective.build(
        y, weight, bid, y * bid, pairs, pair_weight=0.7, margin=0.5, hinge=hinge
    )


@pytest.mark.parametrize("seed", range(5))
def test_pairs_are_those_of_one_session_whose_costs_differ(seed):
    session, y, bid, *_ = random_log(seed)
    found = zip(*pairs_of(session, y * bid), strict=True)
    assert sorted(found) == all_pairs(session, y * bid)


@pytest.mark.parametrize("seed", range(5))
def test_a_session_over_the_cap_gives_that_many_distinct_pairs(seed):
    session, y, bid, *_ = random_log(seed)
    upper, lower = pairs_of(session, y * bid, cap=7)
    valid = all_pairs(session, y * bid)
    assert len(set(zip(upper, lower, strict=True)) & set(valid)) == len(upper)
    counts = np.bincount([session[i] for i, _ in valid])
    assert np.bincount(session[upper]).tolist() == counts.clip(max=7).tolist()


def test_a_session_of_billions_of_pairs_is_sampled_without_listing_them():
    cost = np.arange(200_000.0)
    upper, lower = pairs_of(np.zeros(len(cost), dtype=int), cost)
    assert len(upper) == 1000
    assert (upper > lower).all()
    assert (upper - lower).mean() == pytest.approx(len(cost) / 3, rel=0.1)


def test_the_loss_is_the_stated_formula():
    session, y, bid, weight, logit = random_log(0)
    p, cost, pairs = expit(logit), y * bid, all_pairs(session, y * bid)
    ecpm = bid * p / np.average(bid, weights=weight) / np.average(y, weights=weight)
    hinge = np.average(
        [max(0, 0.5 - (ecpm[i] - ecpm[j])) for i, j in pairs],
        weights=[(cost[i] - cost[j]) * weight[i] * weight[j] for i, j in pairs],
    )
    leaders = sum(weight[i] for i in {i for i, _ in pairs})
    expected = -weight @ np.log(np.where(y, p, 1 - p)) + 0.7 * leaders * hinge
    assert objective_of(session, y, bid, weight).loss(logit) == pytest.approx(expected)


@pytest.mark.parametrize("hinge", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_gradients_match_finite_differences(seed, hinge):
    *log, logit = random_log(seed)
    objective = objective_of(*log, hinge)
    gradient, hessian = objective.derivatives(logit)
    assert_allclose(gradient, approx_fprime(logit, objective.loss, 1e-7), atol=1e-5)
    assert (hessian > 0).all()


def test_a_weight_counts_as_that_many_rows():
    session, y, bid, _, logit = random_log(0)
    count = np.arange(len(y)) % 3 + 1
    rows = np.repeat(np.arange(len(y)), count)
    repeated = objective_of(session[rows], y[rows], bid[rows], np.ones(len(rows)))
    weighted = objective_of(session, y, bid, count * 1.0)
    assert weighted.loss(logit) == pytest.approx(repeated.loss(logit[rows]))
