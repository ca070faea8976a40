"""The same log, held in another way, gives the same calibration."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skcalib import ScoreColumn
from skcalib._math import blocks

SCORE, FIELDS = ScoreColumn("pctr"), ["item", "category", "bid"]


def predict(model, X, y, at, **params):
    return model.fit(X, y, **params).predict_proba(at)[:, 1]


@pytest.mark.parametrize("seed", range(2))
def test_weights_are_counts(make_any, log, seed):
    weight = np.random.default_rng(seed).integers(0, 4, len(log.target))
    rows = np.repeat(np.arange(len(weight)), weight)
    model, X, y = make_any(SCORE, FIELDS), log.data, log.target
    weighted = predict(model, X, y, X, sample_weight=weight)
    assert_allclose(weighted, predict(model, X.iloc[rows], y[rows], X), atol=1e-8)


def test_row_order_and_index_do_not_matter(make_any, log):
    rows = np.random.default_rng(0).permutation(len(log.target))
    model, X, y = make_any(SCORE, FIELDS), log.data, log.target
    shuffled = X.iloc[rows].set_axis(np.arange(len(X)) % 7)
    labels = pd.Series(y[rows], index=rows)
    assert_allclose(
        predict(model, shuffled, labels, X), predict(model, X, y, X), atol=1e-8
    )


def test_blocks_and_threads_do_not_matter(make_any, log, monkeypatch):
    data = log.data, log.target, log.data
    whole = predict(make_any(SCORE, FIELDS), *data)
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 1500)
    cut = predict(make_any(SCORE, FIELDS), *data)
    assert_allclose(cut, whole, atol=1e-8)
    assert_array_equal(predict(make_any(SCORE, FIELDS, n_jobs=2), *data), cut)


def test_every_library_and_column_order(make_grouped, make_frame, log):
    model, X = make_grouped(SCORE, FIELDS), log.data
    expected = predict(model, X, log.target, X)
    columns = {name: X[name].to_numpy() for name in ["pctr", *FIELDS]}
    columns["item"] = [f"é{item}" for item in X["item"]]
    backwards = make_frame(dict(reversed(columns.items())))
    found = predict(model, make_frame(columns), log.target, backwards)
    assert_allclose(found, expected, atol=1e-8)


def test_positions_follow_their_columns(make_grouped, log):
    X = log.data[["item", "pctr", "category"]]
    expected = predict(make_grouped(SCORE, ["item"]), X, log.target, X)
    model = make_grouped(ScoreColumn(1), [0])
    for fit_on, at in (X.values, X.values), (X, X.iloc[:, ::-1]), (X, X.values):
        assert_array_equal(predict(model, fit_on, log.target, at), expected)


@pytest.mark.parametrize("labels", [(-1, 1), (1, 2), (False, True), ("no", "click")])
def test_any_labels(make, log, labels):
    X, y = log.data, np.array(labels)[log.target]
    expected = predict(make(SCORE, FIELDS), X, log.target, X)
    model = make(SCORE, FIELDS, pos_label="click" if "no" in labels else None).fit(X, y)
    column = model.classes_.tolist().index(labels[1])
    assert_array_equal(model.predict_proba(X)[:, column], expected)
    assert_array_equal(model.transform(X)["proba"], expected)


def test_ids_beyond_float_precision_stay_apart(make_grouped, make_frame):
    y = np.arange(400) % 2
    X = make_frame({"pctr": np.full(400, 0.5), "id": 2**53 + y})
    proba = predict(make_grouped(SCORE, ["id"]), X, y, X)
    assert proba[0] < 0.05
    assert proba[1] > 0.95


def test_pickle_and_inputs_untouched(make_any, log):
    X, y, weight = log.data.copy(), log.target.copy(), np.full(len(log.target), 2.0)
    model = make_any(SCORE, FIELDS).fit(X, y, weight)
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.transform(X), model.transform(X))
    pd.testing.assert_frame_equal(X, log.data)
    assert_array_equal(y, log.target)
    assert (weight == 2).all()
