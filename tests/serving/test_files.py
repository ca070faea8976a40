import datetime as dt
import os
import stat

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GroupKFold,
    PredefinedSplit,
    StratifiedKFold,
    TimeSeriesSplit,
)
from sklearn.pipeline import Pipeline

from skcalib import (
    MBCTCalibrator,
    RefineCalibrator,
    ScoreColumn,
    TemperatureScaler,
    load,
    save,
    to_sql,
)
from skcalib.serving import _store
from tests.serving import cases
from tests.serving.sql_suite import COLUMN_TYPES, fit_on_levels, rows_of

LOG, LABELS = cases.make_log()
CLICK = LABELS["click"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.fixture
def reload(path):
    def through_file(model):
        save(model, path)
        return load(path)

    return through_file


@pytest.mark.parametrize("name", cases.MODELS)
def test_a_model_comes_back_whole(name, reload, path):
    model, X = cases.fitted(name), cases.make_requests()
    loaded, text = reload(model), path.read_text()
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X), strict=True)
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert (repr(loaded), set(vars(loaded))) == (repr(model), set(vars(model)))
    assert to_sql(loaded, "t", lookup_prefix="p") == to_sql(
        model, "t", lookup_prefix="p"
    )
    save(loaded, path)
    assert path.read_text() == text


def test_descriptions_work_after_loading(reload):
    trees, groups = cases.fitted("mbct"), cases.fitted("isotonic")
    assert reload(trees).export_text() == trees.export_text()
    assert_array_equal(reload(trees).feature_importances_, trees.feature_importances_)
    assert_equal(reload(groups).groups_, groups.groups_)
    assert_array_equal(reload(groups).fallback_level(LOG), groups.fallback_level(LOG))


@pytest.mark.parametrize("case", COLUMN_TYPES)
def test_every_kind_of_level_comes_back(case, reload):
    levels, column = COLUMN_TYPES[case]
    model, X = fit_on_levels(levels), rows_of(column)
    assert_array_equal(reload(model).predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("labels", [["non", "clické"], [False, True], [0.0, 1.0]])
def test_labels_keep_their_type(labels, reload):
    model = TemperatureScaler(ScoreColumn(0), pos_label=labels[1])
    X = LOG[["pctr"]].to_numpy()
    model.fit(X, np.array(labels)[CLICK])
    assert_array_equal(reload(model).predict(X), model.predict(X), strict=True)


@pytest.mark.parametrize(
    "params",
    [
        {"split_by": ("item",), "hide_columns": "a", "min_leaf_size": 2.5},
        {"split_by": np.array(["item"]), "n_jobs": -1},
        {"cv": StratifiedKFold(3, shuffle=True, random_state=4)},
        {"cv": TimeSeriesSplit(gap=2)},
        {"cv": GroupKFold(2)},
        {"cv": [(np.arange(3), np.arange(3, 6))]},
    ],
)
def test_parameters_come_back(params, reload):
    model = MBCTCalibrator(cases.PCTR, max_depth=1, **params).fit(LOG, CLICK)
    assert repr(reload(model).get_params()) == repr(model.get_params())


def test_numpy_and_pandas_parameters_come_back_as_their_values(reload):
    model = MBCTCalibrator(
        cases.PCTR,
        split_by=pd.Index(["item"]),
        max_depth=np.int64(1),
        random_state=np.random.RandomState(3),
    )
    loaded = reload(
        model.set_output(transform="polars").fit(LOG[["pctr", "item"]], CLICK)
    )
    assert (loaded.split_by, loaded.max_depth) == (["item"], 1)
    assert loaded.random_state.normal() == model.random_state.normal()
    assert loaded.transform(LOG[["pctr", "item"]]).equals(
        model.transform(LOG[["pctr", "item"]])
    )


def test_pipelines_may_nest_skip_and_freeze(reload):
    first, last = (step for _, step in cases.fitted("pipeline").steps)
    inner = Pipeline([("first", FrozenEstimator(first)), ("skip", "passthrough")])
    model = Pipeline([("inner", inner), ("last", last)])
    assert_array_equal(reload(model).predict_proba(LOG), model.predict_proba(LOG))


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"half_life": np.inf, "max_levels": 3},
        {"half_life": dt.timedelta(minutes=9), "time_column": "time"},
        {"half_life": pd.Timedelta("9min"), "time_column": "time"},
    ],
)
def test_a_stream_goes_on_as_if_it_had_never_been_saved(params, reload):
    X = LOG.assign(time=pd.date_range("2024", periods=len(LOG), freq="s"))
    model = RefineCalibrator(cases.PCTR, group_by=cases.FIELDS, **params)
    resumed = clone(model)
    for batch in np.split(np.arange(900), [1, 300]):
        model.partial_fit(X.iloc[batch], CLICK[batch])
        resumed = reload(resumed).partial_fit(X.iloc[batch], CLICK[batch])
    assert_array_equal(resumed.predict_proba(X), model.predict_proba(X))


def test_models_that_a_file_cannot_hold_are_refused(path):
    X = LOG[["pctr"]]
    with pytest.raises(NotFittedError):
        save(TemperatureScaler(cases.PCTR), path)
    with pytest.raises(TypeError, match=r"live LogisticRegression.*detach.*skops"):
        save(TemperatureScaler(LogisticRegression()).fit(X, CLICK), path)
    model = TemperatureScaler(cases.PCTR, cv=PredefinedSplit([0, 1])).fit(X, CLICK)
    with pytest.raises(TypeError, match=r"model\.params\.cv is a PredefinedSplit"):
        save(model, path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        save(cases.fitted("temperature"), path / "model.json")
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("fault", ["disk full", "too large"])
def test_a_failed_save_leaves_the_earlier_file(fault, path, monkeypatch):
    def fail(_):
        raise OSError("disk full")

    save(cases.fitted("temperature"), path)
    before = path.read_bytes()
    if fault == "disk full":
        monkeypatch.setattr(os, "fsync", fail)
    else:
        monkeypatch.setattr(_store, "MAX_BYTES", len(before))
    with pytest.raises((OSError, ValueError), match=fault):
        save(cases.fitted("mbct"), path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == before


@pytest.mark.skipif(os.name != "posix", reason="Needs POSIX permissions and links.")
def test_saving_again_keeps_permissions_and_links(path):
    path.touch(0o600)
    link = path.with_name("current.json")
    link.symlink_to(path)
    save(cases.fitted("temperature"), str(link))
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert isinstance(load(path), TemperatureScaler)


def test_swapped_arguments_are_named(tmp_path):
    for path in tmp_path / "model.json", str(tmp_path / "model.json"):
        with pytest.raises(TypeError, match=r"save\(model, path\), with the model"):
            save(path, cases.fitted("temperature"))
    assert not list(tmp_path.iterdir())
