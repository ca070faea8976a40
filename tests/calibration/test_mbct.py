import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from skcalib import MBCTCalibrator, ScoreColumn

SCORE, FIELDS = ScoreColumn("pctr"), list("abcdef")


def simulate(error, n=20_000, seed=0):
    """Return a log of binary fields whose true logit is off by ``error(X, logit)``."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(2, size=(n, 6)), columns=FIELDS)
    z = rng.normal(-2, 0.7, n)
    truth = np.asarray(expit(z + error(X, z)))
    return X.assign(pctr=expit(z)), rng.random(n) < truth, truth


def fit(X, y, **params):
    return MBCTCalibrator(SCORE, split_by=FIELDS, **params).fit(X, y)


@pytest.mark.parametrize("shrinkage", ["auto", None])
@pytest.mark.parametrize(
    "params", [{}, {"criterion": "log_loss"}, {"n_views": 100, "random_state": 0}]
)
def test_the_one_biased_field_is_chosen(shrinkage, params):
    X, y, _ = simulate(lambda X, z: 2 * X["d"] - 1, n=8000)
    model = fit(X, y, shrinkage=shrinkage, n_estimators=1, max_depth=1, **params)
    assert_array_equal(model.feature_importances_, [0, 0, 0, 1, 0, 0])


@pytest.mark.parametrize(
    "error",
    [
        lambda X, z: (X["a"] ^ X["b"]) - 0.5,
        lambda X, z: X["a"] * X["b"] * X["c"] * 1.5 - X["d"],
        lambda X, z: (X["a"] - 0.5) * (z + 2),
    ],
    ids=["pure interaction", "three fields", "slopes alone"],
)
def test_planted_errors_are_removed(error):
    X, y, truth = simulate(error, n=60_000)
    left = fit(X, y).predict_proba(X)[:, 1] - truth
    assert np.mean(left**2) < 0.05 * np.mean((X["pctr"] - truth) ** 2)


def test_one_broken_value_among_many_is_not_shrunk_away():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"pctr": 0.05, "site": np.arange(100_000) % 200})
    y = rng.random(len(X)) < np.where(X["site"] == 7, 0.2, 0.05)
    model = MBCTCalibrator(SCORE, split_by=["site"]).fit(X, y)
    proba = model.predict_proba(X[:200])[:, 1]
    assert proba[7] == pytest.approx(0.2, abs=0.04)
    assert np.delete(proba, 7).std() < 0.003


def test_nothing_is_split_where_nothing_is_wrong():
    texts = [fit(*simulate(lambda X, z: 0, seed=s)[:2]).export_text() for s in range(8)]
    assert sum(text.startswith("No split") for text in texts) >= 7


def test_limits_on_growth_hold():
    X, y, _ = simulate(lambda X, z: X["a"] + X["b"] * X["c"] - X["d"])
    assert ", then" in fit(X, y).export_text()
    assert ", then" not in fit(X, y, max_depth=1).export_text()
    assert fit(X, y, max_depth=1, n_estimators=2).export_text().count("Split") == 2
    assert ", then" not in fit(X, y, min_leaf_size=6000).export_text()
    assert not fit(X, y, max_depth=0).feature_importances_.any()


def test_text_names_the_leaves_and_their_corrections():
    X = pd.DataFrame({"pctr": 0.2, "site": np.repeat(["news", "shop", None], 10_000)})
    y = np.arange(30_000) % 10 < np.repeat([1, 2, 3], 10_000)
    model = MBCTCalibrator(SCORE, split_by=["site"], shrinkage=None).fit(X, y)
    assert model.export_text(max_leaves=2).splitlines()[4:] == [
        "Split on site: 3 leaves",
        "|--- site = 'news': 10,000 rows, probability x 0.50",
        "|--- site is missing: 10,000 rows, probability x 1.50",
        "|--- 1 more",
    ]


def test_published_nodes_pick_their_own_fields_and_match_their_clicks():
    X, y, _ = simulate(lambda X, z: 2 * X["a"] - 2 + np.where(X["a"], X["b"], X["c"]))
    model = fit(X, y, shrinkage=None, n_estimators=1, max_depth=2)
    rows = model.transform(X).assign(click=y, leaf=np.where(X["a"], X["b"], X["c"]))
    sums = rows.groupby(["a", "leaf"]).sum()
    assert_allclose(sums["proba"], sums["click"], rtol=5e-3)


def test_a_published_root_rescales():
    X, y, _ = simulate(lambda X, z: -1)
    proba = fit(X, y, shrinkage=None, max_depth=0).predict_proba(X)[:, 1]
    assert_allclose(proba, X["pctr"] * y.sum() / X["pctr"].sum())


def test_a_progress_bar_only_on_request(capsys):
    X, y, _ = simulate(lambda X, z: 0, n=200)
    fit(X, y)
    assert capsys.readouterr() == ("", "")
    fit(X, y, verbose=True)
    assert "100%" in capsys.readouterr().err


def test_text_gives_the_range_of_a_bin_of_the_score():
    X = pd.DataFrame({"pctr": np.repeat([0.105, 0.305], 2000)})
    model = MBCTCalibrator(SCORE, shrinkage=None).fit(X, np.arange(4000) % 5 == 0)
    assert (
        "(score) in [0.1, 0.11): 2,000 rows, probability x 1.95" in model.export_text()
    )
