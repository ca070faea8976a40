import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit, softmax
from sklearn.base import clone

import skcalib
from skcalib import IsotonicGroupCalibrator, MBCTCalibrator, MBCTRegressor, ScoreColumn
from tests.calibration.test_second_stage import fit, make_log

SCORE = ScoreColumn("p")
MODELS = [
    MBCTCalibrator(SCORE, second_stage=None),
    MBCTCalibrator(SCORE, shrinkage=None, min_leaf_size=300, n_estimators=2),
    IsotonicGroupCalibrator(SCORE, group_by=["shop"]),
    IsotonicGroupCalibrator(SCORE, group_by=["shop"], shrinkage=None, bin_size=200),
]


def simulate(n_rows=20_000):
    """Half of the score's spread is an error of the shop's."""
    rng = np.random.default_rng(0)
    shop, truth = rng.integers(20, size=n_rows), rng.normal(-2, 1, n_rows)
    error = rng.permutation(np.linspace(-1.7, 1.7, 20))[shop]
    X = pd.DataFrame({"p": expit(truth + error), "shop": shop.astype(str)})
    return X, rng.random(n_rows) < expit(truth)


def grid():
    levels = expit(np.linspace(-4, 0, 30)), [*map(str, range(20)), "new"]
    return pd.MultiIndex.from_product(levels, names=["p", "shop"]).to_frame(index=False)


@pytest.mark.parametrize("model", MODELS)
def test_rows_with_one_score_stay_within_the_factor(model, tmp_path):
    model = clone(model).set_params(max_correction=1.5).fit(*simulate())
    p = model.predict_proba(grid())[:, 1]
    spread = np.ptp(logit(p).reshape(30, -1), axis=1)
    assert spread.max() == pytest.approx(2 * np.log(1.5))
    skcalib.save(model, tmp_path / "model.json")
    loaded = skcalib.load(tmp_path / "model.json")
    assert_allclose([loaded.calibrate_one(r) for r in grid().to_dict("records")], p)


@pytest.mark.parametrize("model", MODELS)
def test_a_factor_of_one_is_the_curve_that_suits_all_rows(model):
    X, y = simulate()
    p = clone(model).set_params(max_correction=1).fit(X, y).predict_proba(X)[:, 1]
    alone = MBCTCalibrator(SCORE, split_by=()).fit(X, y).predict_proba(X)[:, 1]
    assert p.mean() == pytest.approx(y.mean(), rel=0.02)
    assert np.abs(logit(p) - logit(alone)).mean() < 0.06


def test_only_the_rows_beyond_the_factor_change_and_the_second_stage_counts():
    X, y = make_log()[:2]
    free, capped = fit(X, y), fit(X, y, max_correction=1.3)
    assert capped.map_.second_stage is not None
    centre, before, after = (
        logit(model.predict_proba(X)[:, 1])
        for model in (fit(X, y, max_correction=1), free, capped)
    )
    assert 0.05 < np.mean(before != after) < 0.95
    assert_allclose(after, before.clip(centre - np.log(1.3), centre + np.log(1.3)))


def test_groups_keep_their_order():
    model = clone(MODELS[2]).set_params(max_correction=1.5).fit(*simulate())
    p = model.predict_proba(grid())[:, 1].reshape(30, -1)
    assert (np.diff(p, axis=0) > 0).all()


def test_values_stay_within_the_factor_and_keep_their_total():
    X, y = simulate()
    model = MBCTRegressor(ScoreColumn("p", kind="value"), max_correction=1.5)
    values = model.fit(X, 30.0 * y).predict(grid()).reshape(30, -1)
    assert (values.max(axis=1) / values.min(axis=1)).max() == pytest.approx(1.5**2)
    model.set_params(max_correction=1).fit(X, 30.0 * y)
    assert model.predict(X).mean() == pytest.approx(30 * y.mean(), rel=0.02)


def test_the_factor_holds_for_each_class_after_normalising():
    rng = np.random.default_rng(0)
    shop = rng.integers(3, size=6000)
    y = (softmax(2 * np.eye(3)[shop], axis=1).cumsum(1) < rng.random((6000, 1))).sum(1)
    X = pd.DataFrame({"a": 1 / 3, "b": 1 / 3, "c": 1 / 3, "shop": shop.astype(str)})
    model = MBCTCalibrator(ScoreColumn(["a", "b", "c"]), max_correction=2).fit(X, y)
    change = logit(model.predict_proba(X)) - logit(1 / 3)
    assert np.log(1.5) < np.abs(change).max() < np.log(2)


@pytest.mark.parametrize("model", MODELS[::2])
@pytest.mark.parametrize("factor", [0.5, np.nan, "2"])
def test_a_factor_below_one_is_refused(model, factor):
    with pytest.raises((ValueError, TypeError), match="max_correction must be"):
        clone(model).set_params(max_correction=factor).fit(*simulate(100))
