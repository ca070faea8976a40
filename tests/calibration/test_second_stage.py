"""The second stage finds what tables cannot, and is the same however rows are held."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit, rel_entr

import skcalib
from skcalib import MBCTCalibrator, ScoreColumn

FIELDS = ["user", "item", "price"]


def make_log(n_rows=12_000, error=1.0, seed=0):
    """The score misses the items' effects, and that rare users click more."""
    rng = np.random.default_rng(seed)
    traffic = np.where(np.arange(9000) < 200, 40.0, 1.0)
    user = rng.choice(len(traffic), n_rows, p=traffic / traffic.sum())
    item, score = rng.integers(50, size=n_rows), rng.normal(-1, 0.7, n_rows)
    rare = np.where(user < 200, -1, 1)
    missed = 0.5 * rare + np.random.default_rng(9).normal(0, 0.4, 50)[item]
    truth = expit(score + error * missed)
    X = pd.DataFrame({"user": user.astype(str), "item": item.astype(str)})
    X = X.assign(price=rng.lognormal(size=n_rows), score=expit(score))
    return X, (rng.random(n_rows) < truth).astype(int), truth


def fit(X, y, weight=None, **params):
    return MBCTCalibrator(ScoreColumn("score"), **params).fit(X, y, weight)


def proba(model, X=None):
    return model.predict_proba(NEW if X is None else X)[:, 1]


def excess_loss(model):
    p = proba(model)
    return np.mean(rel_entr(TRUTH, p) + rel_entr(1 - TRUTH, 1 - p))


X, Y, _ = make_log()
NEW, _, TRUTH = make_log(4000, seed=1)


@pytest.fixture(scope="module")
def model():
    model = fit(X, Y)
    assert model.map_.second_stage is not None
    return model


@pytest.fixture(scope="module")
def tables():
    return fit(X, Y, second_stage=None)


def test_learns_that_rare_ids_differ(model, tables):
    assert excess_loss(model) < 0.6 * excess_loss(tables)


def test_moves_a_logit_by_half_at_most(model, tables):
    assert np.abs(logit(proba(model)) - logit(proba(tables))).max() < 0.5 + 1e-9


@pytest.mark.parametrize("seed", range(4))
def test_leaves_a_perfect_score_alone(seed):
    X, y, _ = make_log(error=0, seed=seed)
    assert "Second stage" not in fit(X, y).export_text()


@pytest.mark.parametrize(
    "params", [{"max_depth": 1}, {"shrinkage": None}, {"split_by": ()}]
)
def test_parameters_that_rule_it_out(params):
    assert fit(X, Y, **params).map_.second_stage is None


def test_refuses_another_value():
    with pytest.raises(ValueError, match="second_stage"):
        fit(X, Y, second_stage=True)


def test_order_of_rows_and_columns_and_threads_do_not_matter(model):
    order = np.random.default_rng(0).permutation(len(Y))
    columns = ["price", "score", "item", "user"]
    other = fit(X.iloc[order][columns], Y[order], n_jobs=2)
    assert_allclose(proba(other, NEW[columns]), proba(model), rtol=1e-6)


def test_spelling_of_ids_does_not_matter(model):
    def hashed(X):
        return X.assign(user=X["user"].astype(int) * 7919 % 10_007 * 2**40)

    assert_allclose(proba(fit(hashed(X), Y), hashed(NEW)), proba(model), rtol=1e-6)


@pytest.mark.parametrize("weight", [1e-3, 7.0])
def test_unit_of_weights_does_not_matter(model, weight):
    assert_allclose(proba(fit(X, Y, np.full(len(Y), weight))), proba(model), rtol=1e-6)


def test_weights_equal_copies():
    weight = np.random.default_rng(0).integers(4, size=len(Y))
    rows = np.repeat(np.arange(len(Y)), weight)
    weighted = fit(X, Y, weight, split_by=FIELDS)
    assert weighted.map_.second_stage is not None
    copied = fit(X.iloc[rows], Y[rows], split_by=FIELDS)
    assert_allclose(proba(copied), proba(weighted), rtol=1e-6)


def test_copies_of_a_row_are_no_evidence():
    X, y, _ = make_log(error=0)
    rows = np.repeat(np.arange(len(y)), np.random.default_rng(0).integers(1, 6, len(y)))
    assert fit(X.iloc[rows], y[rows]).map_.second_stage is None


def test_down_sampled_non_clicks():
    X, y, _ = make_log(24_000)
    kept = (y == 1) | (np.random.default_rng(5).random(len(y)) < 0.25)
    X, y = X[kept], y[kept]
    both, tables = (
        fit(X, y, np.where(y, 1, 4), second_stage=stage) for stage in ("auto", None)
    )
    assert excess_loss(both) < 0.8 * excess_loss(tables)
    assert proba(both).mean() == pytest.approx(TRUTH.mean(), rel=0.05)


def test_a_session_that_shares_one_label_is_not_learnt_by_heart():
    X, y, _ = make_log(3000, error=0)
    rows = np.repeat(np.arange(len(y)), 4)
    price = np.random.default_rng(0).lognormal(size=len(rows))
    X = X.iloc[rows].assign(price=price, session=rows)
    model = fit(X, y[rows], split_by=FIELDS, cluster_column="session")
    assert model.map_.second_stage is None


def test_a_cross_fitted_score_does_not_give_its_labels_away():
    rng = np.random.default_rng(0)
    item, fold = rng.integers(800, size=60_000), rng.integers(5, size=60_000)
    y = rng.random(len(item)) < expit(rng.normal(-2, 0.7, 800))[item]
    count, clicks = (np.bincount(5 * item + fold, w).reshape(-1, 5) for w in (None, y))
    others = [(sums.sum(axis=1)[item] - sums[item, fold]) for sums in (clicks, count)]
    score = (others[0] + 1) / (others[1] + 8) * rng.lognormal(0, 0.03, len(y))
    X = pd.DataFrame({"item": item, "score": score})
    assert fit(X, y).map_.second_stage is None


@pytest.mark.parametrize("quota", ["one click", "every fourth non-click"])
def test_a_session_s_other_rows_do_not_give_a_label_away(quota):
    rng = np.random.default_rng(0)
    row, score = np.arange(20_000), rng.normal(-2.3, 0.5, 20_000)
    X = pd.DataFrame({"session": (row // 10).astype(str), "score": expit(score)})
    if quota == "one click":
        utility = (score + rng.gumbel(size=len(row))).reshape(-1, 10)
        model = fit(X, (utility == utility.max(axis=1, keepdims=True)).ravel())
    else:
        y = rng.random(len(row)) < expit(score)
        kept = y | (np.cumsum(~y) % 4 == 0)
        model = fit(X[kept], y[kept], np.where(y[kept], 1, 4))
    assert model.map_.second_stage is None


def test_new_users_are_not_marked_down_because_buyers_came_back():
    rng = np.random.default_rng(0)
    # A purchase brings a user back, and each visit is a basket of eight rows.
    n_visits = rng.geometric(0.5, 1200)
    user = np.repeat(np.arange(1200), n_visits)
    came_back = np.append(user[1:] == user[:-1], False).repeat(8)
    y = came_back & (rng.random(len(came_back)) < 0.6)
    score = 0.3 * rng.lognormal(0, 0.1, len(y))
    X = pd.DataFrame({"user": user.repeat(8).astype(str), "score": score})
    stage = fit(X, y).map_.second_stage
    assert stage is None or all(each.statistic != "count" for each in stage.lookups)


def test_learns_of_rare_ids_where_none_is_new():
    rng = np.random.default_rng(0)
    user = np.append(np.arange(16_000) // 8, 2000 + np.arange(32_000) // 24)
    score = rng.normal(-3, 0.5, len(user))
    y = rng.random(len(user)) < expit(score + (user < 2000))
    X = pd.DataFrame({"user": user.astype(str), "score": expit(score)})
    assert "count by user" in fit(X, y).export_text()


def test_cells_of_many_copies_are_left_to_the_tables():
    rng = np.random.default_rng(0)
    a, b = rng.integers(30, size=(2, 60_000))
    y = rng.random(len(a)) < expit(np.sin(a * b / 100))
    X = pd.DataFrame({"a": a, "b": b, "score": 0.5})
    assert fit(X, y).map_.second_stage is None


def test_text_and_importances_name_the_field(model, tables):
    stage = model.export_text(max_leaves=1).split("Second stage: ")[1].splitlines()
    assert "by user" in stage[1]
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_[0] > tables.feature_importances_[0] + 0.05


def test_one_row_equals_the_batch(model):
    rows = NEW[:300].astype(object)
    rows.iloc[::7, 0], rows.iloc[::5, 1], rows.iloc[::3, 2] = None, "new", None
    ones = [model.calibrate_one(row) for row in rows.to_dict("records")]
    assert_allclose(ones, proba(model, rows), rtol=1e-12)


def test_sql_equals_the_batch(model):
    duckdb = pytest.importorskip("duckdb")
    connection = duckdb.connect()
    connection.register("log", NEW.assign(row=range(len(NEW))))
    served = connection.sql(skcalib.to_sql(model, "log", dialect="duckdb")).df()
    assert_allclose(served.sort_values("row")["proba"], proba(model), rtol=1e-9)


def test_a_file_is_served_without_lightgbm(model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    skcalib.save(model, tmp_path / "model.json")
    loaded = skcalib.load(tmp_path / "model.json")
    assert np.array_equal(proba(loaded), proba(model))
    assert loaded.export_text() == model.export_text()


@pytest.mark.parametrize(
    ("key", "damage", "message"),
    [
        ("trees", lambda t: t["feature"]["values"].__setitem__(-1, 0), "not whole"),
        ("trees", lambda t: t["feature"]["values"].__setitem__(0, 99), "unknown feat"),
        ("lookups", lambda each: each[0].update(grouping=99), "does not exist"),
        ("groupings", lambda each: each[0].update(field=99), "unknown field"),
        ("groupings", lambda each: each[0].update(parent=0), "after its parent"),
    ],
)
def test_a_damaged_file_is_refused(model, tmp_path, key, damage, message):
    def visit(part):
        if part.get("type") == "SecondStage":
            damage(part[key])
        return part

    path = tmp_path / "model.json"
    skcalib.save(model, path)
    path.write_text(json.dumps(json.loads(path.read_text(), object_hook=visit)))
    with pytest.raises(ValueError, match=message):
        skcalib.load(path)


def test_what_a_visit_shares_is_not_carried_to_the_next():
    def visit(seed):
        rng = np.random.default_rng(seed)
        user, score = rng.integers(2500, size=20_000), rng.normal(-1, 0.7, 20_000)
        # A tenth of the visits are sprees, which no normal prior of an id expects.
        mood = np.where(rng.random(2500) < 0.1, 3.0, 0)
        truth = expit(score + mood[user])
        X = pd.DataFrame({"user": user.astype(str), "score": expit(score)})
        return X, (rng.random(len(X)) < truth).astype(int)

    (X, y), (later, later_y) = visit(0), visit(1)
    both, tables = (
        -fit(X, y, second_stage=stage).score(later, later_y) for stage in ("auto", None)
    )
    assert both < 1.003 * tables
