"""Warnings are errors, so each call outside ``pytest.warns`` must stay quiet."""

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn.base import clone
from sklearn.model_selection import KFold

from skcalib import (
    IsotonicGroupCalibrator,
    ScoreColumn,
    TemperatureScaler,
    load,
    save,
)
from tests.data.test_spelling import MODELS, every_model

N = 3000
RNG = np.random.default_rng(0)
LEVEL = np.arange(N) // 100
Y = RNG.random(N) < 0.3
NAMES = np.char.add("Site ", LEVEL.astype(str))
HASHES, OTHER_HASHES = RNG.integers(2**62, size=(2, 30))[:, LEVEL]
HOURS = 1_700_000_000 + 3600 * LEVEL
DAYS = np.datetime64("2024-01-01") + LEVEL.astype("timedelta64[D]")
UNSEEN = "Nearly all rows of column 'id'"


def log_of(ids):
    return pd.DataFrame({"pctr": 0.3, "id": ids})


@every_model
def test_the_warning_shows_both_spellings(model):
    model = clone(model).fit(log_of(NAMES), Y)
    with pytest.warns(UserWarning, match=f"{UNSEEN}.*'site 0'.*'Site 0'") as caught:
        model.predict_proba(log_of(np.char.lower(NAMES)))
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (HASHES, OTHER_HASHES),
        (HASHES, LEVEL),
        (LEVEL, LEVEL + 10**6),
        (NAMES, np.where(LEVEL % 2, None, np.char.add(NAMES, " "))),
    ],
)
def test_a_saved_model_warns_of_other_ids(before, after, tmp_path):
    save(clone(MODELS[1]).fit(log_of(before), Y), tmp_path / "model.json")
    with pytest.warns(UserWarning, match=UNSEEN):
        load(tmp_path / "model.json").predict_proba(log_of(after))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(NAMES, np.char.lower(NAMES[:999]), id="small batch"),
        pytest.param(NAMES, ["new"] * N, id="one new user's candidates"),
        pytest.param(NAMES, np.where(LEVEL < 6, NAMES, LEVEL.astype(str)), id="some"),
        pytest.param(HOURS, HOURS + 3600 * 2000, id="later hours"),
        pytest.param(LEVEL, LEVEL + 30, id="later day numbers"),
        pytest.param(DAYS, DAYS + np.timedelta64(30, "D"), id="later dates"),
        pytest.param(
            DAYS.astype(str),
            (DAYS + np.timedelta64(30, "D")).astype(str),
            id="dates in text",
        ),
        pytest.param(LEVEL + 0.25, LEVEL + 0.5, id="other prices"),
    ],
)
@pytest.mark.parametrize("model", MODELS[:2], ids=["isotonic", "mbct"])
def test_ordinary_new_values_are_quiet(model, before, after):
    model = clone(model).fit(log_of(before), Y)
    assert np.isfinite(model.predict_proba(log_of(after))).all()


@pytest.mark.parametrize("weight", [None, np.full(N, 10.0)])
def test_ids_that_were_seen_once_are_quiet(weight):
    before, after = np.char.add("request ", np.arange(2 * N).astype(str)).reshape(2, N)
    model = clone(MODELS[0]).fit(log_of(before), Y, weight)
    assert np.ptp(model.predict_proba(log_of(after))[:, 1]) == 0


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_our_own_folds_are_quiet(n_jobs):
    options = {"cv": KFold(2), "n_jobs": n_jobs}
    inner = IsotonicGroupCalibrator(ScoreColumn("pctr"), group_by=["id"], **options)
    with parallel_config("threading"):
        clone(inner).fit_transform(log_of(NAMES), Y)
        model = TemperatureScaler(inner, **options).fit(log_of(NAMES), Y)
    with pytest.warns(UserWarning, match=UNSEEN):
        model.predict_proba(log_of(np.char.lower(NAMES)))
