"""Ids come and go."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skcalib import RefineCalibrator, ScoreColumn


def refine(**params):
    return RefineCalibrator(ScoreColumn("pctr"), group_by=["id"], **params)


def teach(model, make_frame, rates):
    """Show 10,000 rows of each id, with its click rate."""
    ids = [key for key in rates for _ in range(2)]
    weight = [1e4 * share for rate in rates.values() for share in (rate, 1 - rate)]
    X = make_frame({"pctr": [0.1] * len(ids), "id": ids})
    model.partial_fit(X, [1, 0] * len(rates), sample_weight=weight)


def ask(model, *ids):
    return [model.calibrate_one({"pctr": 0.1, "id": key}) for key in ids]


@pytest.mark.parametrize(
    "ids", [("m", "a", "z"), (2**62 + 1, 2**62, 2**62 + 2), (0.7, 0.1, 2.0)]
)
def test_new_values_join_a_column_that_began_all_null(make_frame, ids):
    model = refine(half_life=np.inf)
    teach(model, make_frame, {None: 0.1})
    teach(model, make_frame, {ids[0]: 0.2})
    rates = dict(zip(ids, [0.2, 0.05, 0.4], strict=True))
    for _ in range(10):
        teach(model, make_frame, rates)
        teach(model, make_frame, {None: 0.1})
    assert_allclose(ask(model, None, *ids), [0.1, *rates.values()], rtol=0.12)


def test_ids_match_by_value_across_batches():
    model = refine()
    for ids in ([True], [7], [7.0, np.nan], np.array([2**64 - 1], np.uint64), [-3]):
        model.partial_fit(pd.DataFrame({"pctr": 0.1, "id": ids}), [0] * len(ids))
    assert model.fields_[0].values.tolist() == [-3, 1, 7, 2**64 - 1]


def test_a_numeric_field_gets_bins_from_small_batches():
    model = refine().fit(pd.DataFrame({"pctr": 0.1, "id": [2, 3]}), [0, 1])
    for bids in np.random.default_rng(0).lognormal(size=(40, 8)):
        model.partial_fit(pd.DataFrame({"pctr": 0.1, "id": bids}), [0] * 8)
    assert (model.fields_[-1].binned, len(model.fields_[-1].values)) == (True, 9)


def test_a_price_gives_the_same_model_in_any_unit():
    rng = np.random.default_rng(0)
    cents = np.ceil(rng.lognormal(7, 1, 40_000)).astype(int)
    truth = 1 / (1 + 9 * (cents / 1100) ** 0.5)
    y, predictions = rng.random(len(cents)) < truth, []
    for price in (cents, cents / 100, pd.to_datetime(cents, unit="h")):
        X = pd.DataFrame({"pctr": 0.1, "id": price})
        model = refine().fit(X[:30_000], y[:30_000])
        predictions.append(model.predict_proba(X[30_000:])[:, 1])
        assert_allclose(predictions[-1], predictions[0], rtol=1e-6)
    assert np.var(predictions[0] - truth[30_000:]) < 0.2 * np.var(truth)


@pytest.mark.parametrize("first", [0, 2000])
def test_a_stray_fraction_leaves_the_ids_alone(make_stream, replay, first):
    X, y, _ = make_stream(8000, lambda X: X["item"] % 2)
    clean = X.assign(id=X["item"].astype(float))
    dirty = clean.assign(id=clean["id"].mask(clean.index == first, 0.5))
    a, b = (replay(refine(), rows, y, 2000) for rows in (clean, dirty))
    assert np.abs(a - b).mean() < 0.002


@pytest.mark.parametrize(
    "params", [{"half_life": 500}, {"max_levels": 3000}, {"max_levels": 50}]
)
def test_memory_is_bounded_and_a_busy_id_is_kept(params):
    rng, model, sizes = np.random.default_rng(0), refine(**params), []
    for batch in range(40):
        busy = rng.random(500) < 0.3
        ids = np.where(busy, 10_000, np.arange(500) + 500 * batch)
        y = rng.random(500) < np.where(busy, 0.4, 0.1)
        model.partial_fit(pd.DataFrame({"pctr": 0.1, "id": ids.astype(str)}), y)
        sizes.append(len(pickle.dumps(model)))
        assert len(model.fields_[0].values) <= model.max_levels
    assert max(sizes[20:]) < 1.1 * max(sizes[:20])
    assert_allclose(ask(model, "10000", "new"), [0.4, 0.1], atol=0.08)


def test_a_small_batch_updates_its_own_ids_in_a_large_vocabulary():
    model = refine()
    ids = np.arange(20_000)
    model.fit(pd.DataFrame({"pctr": 0.1, "id": ids}), ids % 10 == 0)
    swept = model.state_.swept_count
    X = pd.DataFrame({"pctr": 0.1, "id": [-1, -2] * 200})
    model.partial_fit(X, [1, 0, 0, 0] * 100)
    assert model.state_.swept_count == swept
    assert_allclose(ask(model, -1, -2), [0.5, 0], atol=0.07)
