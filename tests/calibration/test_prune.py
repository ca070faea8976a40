"""``prune`` gives a smaller model that keeps most of the gain."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, xlogy
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from skcalib import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    MBCTRegressor,
    ScoreColumn,
    load,
    save,
)

SIZES = {"user": 6000, "item": 1500, "shop": 200, "site": 40, "hour": 24, "app": 12}
SIZES |= {"device": 4, "slot": 3}


def make_log(seed, n_rows=30_000):
    """Return a log and its true rates, with errors in ids, a pair, and rare users."""
    world, rng = np.random.default_rng(0), np.random.default_rng(seed)
    ids = {k: (n * rng.random(n_rows) ** 3).astype(int) for k, n in SIZES.items()}
    z = rng.normal(-1.5, 0.7, n_rows)
    error = sum(world.normal(0, 0.3, SIZES[k])[ids[k]] for k in ("item", "shop", "app"))
    error += world.normal(0, 0.3, (40, 4))[ids["site"], ids["device"]]
    error += 0.8 * (ids["user"] > 1000)
    names = world.permutation(6000).astype(str)
    X = pd.DataFrame({k: names[v] for k, v in ids.items()}).assign(p=expit(z))
    truth = expit(z + error)
    return X, (rng.random(n_rows) < truth).astype(int), truth


X, Y, _ = make_log(1)
NEW, _, TRUTH = make_log(2)


def loss(p):
    return -np.mean(xlogy(TRUTH, p) + xlogy(1 - TRUTH, 1 - p))


def n_cells(model):
    return sum(len(table.cells) for table in model.map_.tables)


@pytest.fixture(scope="module")
def trees():
    model = MBCTCalibrator(ScoreColumn("p")).fit(X, Y)
    assert model.map_.second_stage is not None
    return model


@pytest.fixture(scope="module")
def groups():
    return IsotonicGroupCalibrator(ScoreColumn("p"), group_by=["item", "app"]).fit(X, Y)


@pytest.fixture(params=["trees", "groups"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("keep", [0.99, 0.97, 0.8])
def test_the_share_of_the_gain_over_one_curve_is_kept(model, keep):
    curve = MBCTCalibrator(ScoreColumn("p"), split_by=()).fit(X, Y)
    models = curve, model, model.prune(keep)
    start, full, pruned = (loss(m.predict_proba(NEW)[:, 1]) for m in models)
    # The gains of a second stage's cells are estimates, good to a point or two.
    assert start - pruned >= (keep - 0.02) * (start - full)
    assert n_cells(models[2]) < n_cells(model)


def test_the_file_is_a_fifth_of_the_size(trees, tmp_path):
    small = trees.prune(keep=0.97)
    save(trees, tmp_path / "full.json")
    save(small, tmp_path / "small.json")
    full_size, size = (
        (tmp_path / f"{n}.json").stat().st_size for n in ("full", "small")
    )
    assert size < full_size / 5
    assert sum(f.size for f in small.fields_) < sum(f.size for f in trees.fields_)


def test_keeping_all_changes_nothing_and_the_original_is_untouched(model):
    before = model.predict_proba(NEW)
    model.prune(0.5)
    np.testing.assert_array_equal(model.predict_proba(NEW), before)
    np.testing.assert_array_equal(model.prune(1).predict_proba(NEW), before)


@pytest.mark.parametrize("keep", [0.97, 0])
def test_loaded_models_prune_alike_and_pruned_ones_serve(model, keep, tmp_path):
    save(model, tmp_path / "model.json")
    save(load(tmp_path / "model.json").prune(keep).prune(1), tmp_path / "model.json")
    small, expected = (
        load(tmp_path / "model.json"),
        model.prune(keep).predict_proba(NEW),
    )
    np.testing.assert_array_equal(small.predict_proba(NEW), expected)
    by_row = [small.calibrate_one(row) for row in NEW[:50].to_dict("records")]
    np.testing.assert_allclose(by_row, expected[:50, 1], rtol=1e-9)


def test_pruned_models_describe_themselves(trees, groups):
    assert "Split on" in trees.prune(0.9).export_text()
    small = groups.prune(0.9)
    assert len(small.groups_["value"]) == n_cells(small)
    assert (small.fallback_level(NEW) >= groups.fallback_level(NEW)).all()


def test_a_dropped_id_does_not_pass_for_another_spelling():
    ids = np.repeat(["1", "7", "7.0", "9"], 2000)
    X = pd.DataFrame({"p": 0.2, "id": ids})
    y = np.arange(len(X)) % 5 < np.select([ids == "7", ids == "1"], [4, 0], 2)
    model = MBCTCalibrator(ScoreColumn("p")).fit(X, y)
    np.testing.assert_allclose(
        model.prune(0.9).predict_proba(X), model.predict_proba(X), atol=0.05
    )


def test_values_and_many_classes_are_pruned():
    fields = ["item", "shop", "app"]
    values = MBCTRegressor(ScoreColumn("p", kind="value"), split_by=fields).fit(X, Y)
    small = values.prune(0.97)
    assert n_cells(small) < n_cells(values)
    assert np.abs(np.log(small.predict(NEW) / values.predict(NEW))).mean() < 0.05

    scored = X.assign(p0=1 - X["p"], p1=X["p"] / 2, p2=X["p"] / 2)
    classes = MBCTCalibrator(ScoreColumn(["p0", "p1", "p2"]), split_by=fields)
    small = classes.fit(scored, Y * (1 + np.arange(len(Y)) % 2)).prune(0.97)
    assert n_cells(small) < n_cells(classes)
    change = small.predict_proba(scored) - classes.predict_proba(scored)
    assert np.abs(change).mean() < 0.01


def test_published_methods_are_pruned():
    for model in (
        MBCTCalibrator(ScoreColumn("p"), split_by=["app", "site"], shrinkage=None),
        IsotonicGroupCalibrator(ScoreColumn("p"), group_by=["slot"], shrinkage=None),
    ):
        change = model.fit(X, Y).predict_proba(NEW) - model.prune().predict_proba(NEW)
        assert np.abs(change).mean() < 0.005


def test_a_default_fit_holds_no_useless_pair(trees):
    parents = {table.cells.parent for table in trees.map_.tables}
    deepest = [
        np.maximum(np.abs(leaves[1]), np.abs(table.slope))
        for i, (table, leaves) in enumerate(
            zip(trees.map_.tables, trees.leaves_, strict=True)
        )
        if table.cells.parent >= 0 and i not in parents
    ]
    assert np.concatenate(deepest).min() >= 1e-3


def test_bad_calls_are_refused(model):
    for keep in (1.5, -0.1, np.nan, "most"):
        with pytest.raises((TypeError, ValueError), match="keep"):
            model.prune(keep)
    with pytest.raises(NotFittedError):
        clone(model).prune()
