"""The number of observations that is read, against the number that was simulated."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from skcalib._data import observations
from skcalib._data.identity import weight_columns
from skcalib._data.weights import Weights


def simulate(rng, digits, n=30_000):
    log = pd.DataFrame({"item": rng.zipf(1.2, n) % 500, "z": rng.normal(-3, 1, n)})
    log["z"] = log["z"].round(digits)
    log["y"] = rng.random(n) < expit(log["z"] + rng.normal(0, 0.5, 500)[log["item"]])
    return log.assign(w=1.0, day=rng.integers(7, size=n))


def sampled(log, rng):
    kept = log[log["y"] | (rng.random(len(log)) < 0.07)]
    return kept.assign(w=np.where(kept["y"], 1, 1 / 0.07))


def grouped(log, *more):
    return log.groupby(["item", "z", "y", *more], as_index=False)["w"].sum()


HELD = {
    "as it is": lambda log, rng: log,
    "tripled": lambda log, rng: pd.concat([log] * 3),
    "grouped": lambda log, rng: grouped(log),
    "grouped more finely": lambda log, rng: grouped(log, "day"),
    "bids in cents": lambda log, rng: log.assign(
        w=log["w"] * np.ceil(rng.lognormal(4, 0.7, len(log)))
    ),
    "propensities": lambda log, rng: log.assign(
        w=log["w"] / rng.uniform(0.1, 1, len(log))
    ),
}


def read(log, unit=1.0):
    item, y, z, w = (log[name].to_numpy() for name in ("item", "y", "z", "w"))
    return Weights(unit * w).read([item], y, z)


@pytest.mark.parametrize("unit", [1, 3.7e-7])
@pytest.mark.parametrize("down_sampled", [False, True])
@pytest.mark.parametrize("digits", [12, 1])
@pytest.mark.parametrize("held", HELD)
def test_the_observations_are_recovered(held, digits, down_sampled, unit):
    rng = np.random.default_rng(digits)
    log = simulate(rng, digits)
    log = sampled(log, rng) if down_sampled else log
    given = HELD[held](log, rng)
    found = np.bincount(given["y"], read(given, unit).count)
    assert_allclose(found, np.bincount(log["y"]), rtol=0.02)


@pytest.mark.parametrize("n_classes", [3, 8])
@pytest.mark.parametrize("n_cells", [20, 5000])
def test_counts_of_many_classes_are_counts(n_classes, n_cells):
    rng = np.random.default_rng(0)
    rates = rng.dirichlet(np.full(n_classes, 2.0), n_cells)
    table = rng.multinomial(rng.poisson(30_000 / n_cells, n_cells), rates)
    cell, y = np.nonzero(table)
    found = Weights(10.0 * table[cell, y]).read([cell], y)
    assert_allclose(found.count, table[cell, y])


@pytest.mark.parametrize("most", [1, 5])
def test_copies_meet_though_the_join_gave_each_its_own_tag(most):
    rng = np.random.default_rng(0)
    log = simulate(rng, 12)
    rows = np.repeat(np.arange(len(log)), 1 + rng.integers(1, most + 1, len(log)))
    tagged = log.iloc[rows].assign(item=rng.integers(1000, size=len(rows)))
    assert read(tagged).count.sum() == pytest.approx(len(log))


@pytest.mark.parametrize("n_cells", [2, 10, 200])
def test_made_up_cells_of_one_label_keep_their_rows(n_cells):
    cell = np.repeat(np.arange(n_cells), 50)
    found = Weights(np.ones(len(cell))).read([cell], cell % 2, np.zeros(len(cell)))
    assert found.stated_importance is None


def test_made_up_cells_of_round_sizes_keep_their_counts():
    shown, rate = 100 * np.arange(1, 41), np.tile([0.05, 0.2], 20)
    weights = Weights(np.rint(np.r_[shown * rate, shown * (1 - rate)]))
    found = weights.read([np.tile(np.arange(40), 2)], np.repeat([1, 0], 40))
    assert found.stated_importance is None


def test_uneven_copies_are_one_observation_beside_a_busy_cell():
    rng = np.random.default_rng(0)
    log = simulate(rng, 12)
    log.loc[:999, ["item", "z"]] = 0
    copied = log.iloc[np.repeat(np.arange(len(log)), rng.integers(1, 6, len(log)))]
    count, busy = read(copied).count, (copied["z"] == 0).to_numpy()
    assert count[~busy].sum() == pytest.approx(len(log) - 1000, rel=0.01)
    assert 300 < count[busy].sum() < 1500


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("digits", [0, 1])
@pytest.mark.parametrize(("fewest", "most"), [(1, 1), (1, 5), (2, 6), (5, 15)])
def test_uneven_copies_are_found_under_a_coarse_score(fewest, most, digits, seed):
    rng = np.random.default_rng(seed)
    log = simulate(rng, digits)
    copies = rng.integers(fewest, most + 1, len(log))
    count = read(log.iloc[np.repeat(np.arange(len(log)), copies)]).count
    assert count.sum() == pytest.approx(len(log), rel=0.2 if most > 1 else 0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("digits", [0, 1])
def test_rare_items_that_are_seldom_clicked_are_not_taken_for_copies(digits, seed):
    rng = np.random.default_rng(seed)
    log = simulate(rng, digits)
    rare = log.groupby("item")["y"].transform("size") < 100
    log["y"] = rng.random(len(log)) < np.where(rare, 0.005, 0.2)
    assert read(log).stated_importance is None


@pytest.mark.parametrize("n_classes", [2, 3, 4, 5])
@pytest.mark.parametrize("most", [10, 50])
def test_whole_weights_that_follow_the_class_are_no_counts(n_classes, most):
    rng = np.random.default_rng(0)
    y = np.where(rng.random(5000) < 0.7, 0, rng.integers(1, n_classes, 5000))
    weight = np.where(y == 0, 1.0, rng.integers(10, most + 1, len(y)))
    assert_allclose(Weights(weight).read([np.arange(len(y))], y).count, 1)


@pytest.mark.parametrize("shown", [1000, 333.3])
def test_round_counts_of_full_cells_are_taken_as_they_stand(shown):
    rate = np.tile([0.2, 0.4, 0.6, 0.8], 50)
    weights = Weights(shown * np.append(rate, 1 - rate))
    found = weights.read([np.tile(np.arange(200), 2)], np.repeat([1, 0], 200))
    assert found.stated_importance is None


@pytest.mark.parametrize("seed", range(5))
def test_a_weight_equals_copies_in_any_order_and_sample(seed, monkeypatch):
    monkeypatch.setattr(observations, "SAMPLE_CELLS", 700)
    rng = np.random.default_rng(seed)
    log = simulate(rng, [0, 1, 2, 3, 12][seed], n=5000)
    log["w"] = rng.integers(1, 4, len(log)).astype(float)
    rows = rng.permutation(np.repeat(np.arange(len(log)), log["w"].astype(int)))
    copies = read(log.iloc[rows].assign(w=1.0))
    assert_allclose(np.bincount(rows, copies.count), read(log).count, rtol=1e-9)


def test_a_column_of_the_weights_is_found_in_any_unit(make_frame):
    weight = np.array([1.0, 5.0, 2.0])
    X = make_frame({"n": [1, 5, 2], "near": [1, 5, 3], "text": list("abc")})
    assert weight_columns(X, weight / 8) == ["n"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None, [1, 2]), "as sample_weight too"),
        (([1, 2], [0, 2]), "both must be zero"),
        (([1, 2], None, [1, 2, 3]), "clusters has 3 values"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        Weights.check(2, *arguments)


@pytest.mark.parametrize("first", [10**9, 2**60])
def test_large_ids_are_not_taken_for_the_weights_of_a_sampled_log(first):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"item": first + rng.integers(0, 3000, 500)})
    assert weight_columns(X, rng.choice([1.0, 2.5], 500)) == []
