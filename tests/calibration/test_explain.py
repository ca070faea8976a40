import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit, softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

import skcalib
from skcalib import (
    IPSWeighter,
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    MBCTRegressor,
    RefineCalibrator,
    ScoreColumn,
    TemperatureScaler,
)
from tests.calibration import test_second_stage as staged

SCORE, FIELDS = ScoreColumn("p"), ["shop", "price", "idle"]
SHOP_EFFECTS = np.linspace(-1, 1, 8)
MBCT = MBCTCalibrator(SCORE, split_by=FIELDS)
ISOTONIC = IsotonicGroupCalibrator(SCORE, group_by=["shop", "idle"])
MODELS = [
    MBCT,
    clone(MBCT).set_params(max_correction=1.4),
    clone(MBCT).set_params(shrinkage=None, n_estimators=2, min_leaf_size=300),
    ISOTONIC,
    clone(ISOTONIC).set_params(shrinkage=None, bin_size=100, max_correction=2),
    RefineCalibrator(SCORE, group_by=["shop"]),
    TemperatureScaler(SCORE),
]


def simulate(n_rows=8000, seed=0, stand_ins=0.0):
    """The score is too high by 1, and misses the shop and the price."""
    rng = np.random.default_rng(seed)
    shop, size = rng.integers(8, size=n_rows), rng.normal(size=n_rows)
    score = rng.normal(0, 1, n_rows)
    y = rng.random(n_rows) < expit(score - 1 + SHOP_EFFECTS[shop] + 0.5 * size)
    p = np.where(rng.random(n_rows) < stand_ins, 0, expit(score))
    X = pd.DataFrame({"p": p, "shop": shop.astype(str), "price": np.exp(size)})
    return X.assign(idle=rng.choice(["a", "b"], n_rows)), y.astype(int)


X, Y = simulate()


@pytest.fixture(scope="module")
def model():
    return clone(MBCT).fit(X, Y)


@pytest.mark.parametrize("unfitted", MODELS)
def test_rows_sum_to_the_logit_with_odd_scores_and_after_loading(unfitted, tmp_path):
    model = clone(unfitted).fit(*simulate(stand_ins=0.05))
    new, _ = simulate(300, seed=1, stand_ins=0.05)
    new.loc[:2, "p"], new.loc[2:5, "shop"] = [1, 1e-30, 0.5], ["new", None] * 2
    parts = model.explain(new)
    assert_allclose(parts.sum(axis=1), logit(model.predict_proba(new)[:, 1]), atol=1e-9)
    assert_allclose(expit(parts["raw"]), new["p"], atol=1e-12)
    same_score = model.explain(new.assign(p=0.3))
    assert np.ptp(same_score["curve"]) < 1e-12
    skcalib.save(model, tmp_path / "model.json")
    loaded = skcalib.load(tmp_path / "model.json")
    pd.testing.assert_frame_equal(loaded.explain(new), parts)
    assert loaded.coverage(new) == model.coverage(new)


def test_parts_recover_the_simulated_effects(model):
    parts = model.explain(X)
    assert list(parts) == ["raw", "curve", *FIELDS]
    assert parts["curve"].mean() == pytest.approx(-1, abs=0.15)
    by_shop = parts["shop"].groupby(X["shop"]).mean()
    assert_allclose(by_shop - by_shop.mean(), SHOP_EFFECTS, atol=0.2)
    slope = np.polyfit(np.log(X["price"]), parts["price"], 1)[0]
    assert slope == pytest.approx(0.5, abs=0.1)
    assert parts["idle"].abs().max() < 0.1


def test_an_interaction_is_shared_equally():
    rng = np.random.default_rng(0)
    a, b = rng.integers(2, size=(2, 8000))
    rows = pd.DataFrame({"p": 0.5, "a": a, "b": b})
    y = rng.random(8000) < expit(2.0 * (a == b) - 1)
    parts = MBCTCalibrator(SCORE, second_stage=None).fit(rows, y).explain(rows)
    assert_allclose(parts[["a", "b"]].T, [(a == b) - 0.5] * 2, atol=0.1)


def test_a_group_with_a_shape_of_its_own_gets_the_credit():
    rng = np.random.default_rng(0)
    score, odd = rng.normal(0, 1.5, 40_000), rng.random(40_000) < 0.2
    rows = pd.DataFrame({"p": expit(score), "shop": np.where(odd, "odd", "plain")})
    y = rng.random(len(rows)) < expit(np.where(odd, 2 * np.sign(score), score))
    model = IsotonicGroupCalibrator(SCORE, group_by=["shop", "region"])
    parts = model.fit(rows := rows.assign(region="one"), y).explain(rows)
    assert len(model.map_.curves) > 1
    assert parts["region"].std() < 0.3 * parts["shop"].std()


@pytest.mark.parametrize("factor", [None, 1.3])
def test_the_second_stage_is_credited_to_the_field_that_it_reads(factor):
    model = staged.fit(staged.X, staged.Y, max_correction=factor)
    assert model.map_.second_stage is not None
    parts = model.explain(staged.NEW)
    assert_allclose(parts.sum(axis=1), logit(staged.proba(model)), atol=1e-9)
    assert np.ptp(model.explain(staged.NEW.assign(score=0.3))["curve"]) < 1e-12
    if factor:
        largest = parts[staged.FIELDS].sum(axis=1).abs().max()
        assert largest == pytest.approx(np.log(factor))
    else:
        by_rarity = parts.groupby(staged.NEW["user"].astype(int) >= 200).mean().diff()
        assert by_rarity["user"].iloc[1] == pytest.approx(1, abs=0.25)
        assert abs(by_rarity["item"].iloc[1]) < 0.15


def test_values_are_explained_in_logarithms():
    model = MBCTRegressor(ScoreColumn("p", kind="value")).fit(X, 3.0 * Y)
    parts = model.explain(X)
    assert_allclose(np.exp(parts.sum(axis=1)), model.predict(X))
    assert_allclose(np.exp(parts["raw"]), X["p"])
    assert parts["shop"].std() > 0.2


@pytest.mark.parametrize("kind", [MBCTCalibrator, TemperatureScaler])
def test_each_of_many_classes_has_a_table(kind):
    rng = np.random.default_rng(0)
    score, shop = rng.normal(size=(5000, 3)), rng.integers(3, size=5000)
    truth = softmax(score + np.eye(3)[shop], axis=1)
    y = np.array(list("abc"))[(truth.cumsum(1) < rng.random((5000, 1))).sum(1)]
    rows = pd.DataFrame(softmax(score, axis=1), columns=list("abc")).assign(shop=shop)
    model = kind(ScoreColumn(list("abc"))).fit(rows, y)
    tables = model.explain(rows)
    assert list(tables) == list("abc")
    sums = np.column_stack([table.sum(axis=1) for table in tables.values()])
    assert_allclose(sums, logit(model.predict_proba(rows)), atol=1e-9)
    other = model.explain(rows.assign(shop=(shop + 1) % 3))
    assert_allclose(other["a"]["curve"], tables["a"]["curve"], atol=1e-9)


def test_tables_follow_the_input(model):
    rows = X[::-7]
    parts = model.explain(rows[rows.columns[::-1]])
    assert parts.index.equals(rows.index)
    for convert in (pl.from_pandas, pa.Table.from_pandas):
        table = model.explain(given := convert(rows))
        assert type(table) is type(given)
        assert_array_equal(table.to_pandas(), parts)
    assert model.explain(X[:0]).shape == (0, 5)


def test_an_array_and_a_live_classifier_with_the_lower_label_as_click():
    rows = np.column_stack([logit(X["p"]), X["shop"].astype(int) * 5 % 8])
    model = MBCTCalibrator(LogisticRegression(), split_by=[1], pos_label=0).fit(rows, Y)
    parts = model.explain(rows)
    assert list(parts) == ["raw", "curve", 1]
    assert_allclose(sum(parts.values()), logit(model.predict_proba(rows)[:, 0]))
    assert model.coverage(rows) == {1: 1}
    assert list(model.explain(pd.DataFrame(rows))) == list(parts)


def test_fields_named_like_the_first_parts_are_renamed():
    rows = X.set_axis(["p", "raw", "curve", "raw_field"], axis=1)
    parts = MBCTCalibrator(SCORE, second_stage=None).fit(rows, Y).explain(rows)
    names = ["raw", "curve", "raw_field_field", "curve_field", "raw_field"]
    assert list(parts) == names
    assert_allclose(parts["raw"], logit(X["p"]))


def test_a_wrapper_that_only_changes_the_fit_passes_both_methods_on():
    rows = X.assign(kept=np.where(X["idle"] == "a", 0.5, 1))
    model = IPSWeighter(ISOTONIC, propensity="kept").fit(rows, Y)
    total = model.explain(rows).sum(axis=1)
    assert_allclose(total, logit(model.predict_proba(rows)[:, 1]))
    assert model.coverage(rows) == {"shop": 1, "idle": 1}


@pytest.mark.parametrize("method", ["explain", "coverage"])
def test_bad_calls_are_refused(model, method):
    with pytest.raises(NotFittedError):
        getattr(MBCT, method)(X)
    with pytest.raises(ValueError, match="no column 'shop'"):
        getattr(model, method)(X.drop(columns="shop"))


@pytest.mark.parametrize("unfitted", [MBCT, ISOTONIC, MODELS[5]])
@pytest.mark.parametrize("had_missing", [False, True])
def test_coverage_counts_known_ids_and_missing_values(unfitted, had_missing):
    rare = [f"rare {i}" for i in range(100)]
    shops = [*rare, None if had_missing else "0", *X["shop"][101:]]
    model = clone(unfitted).fit(X.assign(shop=shops), Y)
    new = X[:10].assign(shop=["0", "1", *rare[:3], "new", "newer", None, None, None])
    assert model.coverage(new)["shop"] == pytest.approx(0.8 if had_missing else 0.5)


def test_coverage_of_a_quantity_is_its_range_and_new_ids_give_no_warning(model):
    assert model.coverage(X.astype({"price": "float32"})) == dict.fromkeys(FIELDS, 1)
    new = X[:4].assign(price=[1.2345, 1e6, -1, np.nan])
    assert model.coverage(new)["price"] == 0.25
    assert model.coverage(X.assign(shop="new " + X["shop"]))["shop"] == 0
    with pytest.raises(ValueError, match="no rows"):
        model.coverage(X[:0])


def test_a_pruned_model_explains_itself_but_does_not_guess_its_coverage(model):
    small = model.prune(keep=0.5)
    assert_allclose(small.explain(X).sum(axis=1), logit(small.predict_proba(X)[:, 1]))
    with pytest.raises(ValueError, match="from before prune"):
        small.coverage(X)


@pytest.mark.parametrize("unfitted", [MBCT, ISOTONIC])
def test_infinite_margins_still_add_up(unfitted):
    model = clone(unfitted).set_params(estimator=ScoreColumn("p", kind="logit"))
    model.fit(X.assign(p=logit(X["p"]) * np.where(X["shop"] > "3", 2, 1)), Y)
    new = X[:40].assign(p=[-np.inf, np.inf, 1e300, -800, 40] * 8)
    total = model.explain(new).sum(axis=1)
    assert_allclose(total, logit(model.predict_proba(new)[:, 1]), atol=1e-8)
