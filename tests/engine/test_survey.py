"""A survey is bounded, and does not depend on how the rows were cut."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skcalib import MBCTCalibrator, ScoreColumn
from skcalib._data.columns import as_column
from skcalib._engine.survey import SurveyAlgebra, Tally

N = 8000
RNG = np.random.default_rng(0)
UNIQUE = {
    "text": np.array([f"r{i}" for i in range(N)], dtype=object),
    "hash": RNG.integers(2**62, size=N),
    "unsigned": RNG.integers(2**64, size=N, dtype=np.uint64),
    "seconds": 1.7e9 + 20.0 * np.arange(N),
    "time": np.datetime64("2026-01-01", "us")
    + RNG.integers(10**12, size=N).view("m8[us]"),
}


@pytest.fixture(autouse=True)
def small_bounds(monkeypatch):
    monkeypatch.setattr("skcalib._engine.survey.MAX_VALUES", 1024)
    monkeypatch.setattr("skcalib._engine.survey.N_HASHES", 1024)
    monkeypatch.setattr("skcalib._engine.survey.ALL_DISTINCT", 0.9)
    monkeypatch.setattr("skcalib._data.views.MAX_FRACTIONS", 512)


def survey(values):
    return {"x": Tally.of(as_column(values, "x"), None).bounded()}


@pytest.mark.parametrize("name", UNIQUE)
def test_a_summary_is_small_and_the_same_from_any_blocks(name):
    values, algebra = UNIQUE[name], SurveyAlgebra(bounded=True)
    whole = survey(values)["x"]
    parts = [survey(part) for part in np.split(values[::-1], [10, 700, 1400, 5000])]
    shards = zip(*(algebra.split(part, 3) for part in parts), strict=True)
    for merged in algebra.merge(parts), algebra.merge(map(algebra.merge, shards)):
        assert merged["x"].n_rows == N
        assert_array_equal(merged["x"].hashes, whole.hashes)
        assert_array_equal(merged["x"].values, whole.values)
        assert_array_equal(merged["x"].weight, whole.weight)
    assert len(pickle.dumps(whole)) < 20_000
    assert whole.n_distinct == pytest.approx(N, rel=0.1)


@pytest.mark.parametrize("name", ["hash", "seconds", "time"])
def test_a_summary_gives_the_deciles(name):
    values = UNIQUE[name]
    edges = survey(values)["x"].to_views().coarse.values
    below = np.searchsorted(np.sort(values.astype(float)), edges) / N
    assert_allclose(below, np.arange(1, 10) / 10, atol=0.01)


@pytest.mark.parametrize("sampled", [False, True])
def test_only_ids_that_recur_are_ever_listed(monkeypatch, sampled):
    rng = np.random.default_rng(1)
    user = rng.integers(1500, size=N)
    X = pd.DataFrame(UNIQUE | {"row": np.arange(N), "user": user.astype(str)})
    X["pctr"], y = rng.uniform(0.2, 0.4, N), rng.random(N) < 0.05 + user % 2 / 2
    listed, to_views = {}, Tally.to_views

    def spy(tally, strict):
        listed[tally.name] = len(tally.values)
        return to_views(tally, strict)

    monkeypatch.setattr(Tally, "to_views", spy)
    model = MBCTCalibrator(ScoreColumn("pctr"), max_depth=1, second_stage=None)
    model.fit(X, y, np.where(y, 1, 10) if sampled else None)
    assert listed.pop("user") == len(set(user))
    assert max(listed.values()) <= 512
    assert model.split_by_ == ["hash", "unsigned", "seconds", "time", "user"]
    monkeypatch.setattr("skcalib._fit.start.MAX_UNNAMED_IDS", 1200)
    assert "user" not in model.fit(X, y).split_by_
    assert model.set_params(split_by=["user"]).fit(X, y).feature_importances_ == [1]
