"""What the wrapper promises for any log."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcalib import PositionDebiasWrapper, ScoreColumn, TemperatureScaler
from tests.peers import logistic

PAGE = ["top", "side", "middle", "foot"]


@pytest.mark.parametrize("method", ["pal", "tower", "interaction"])
def test_the_three_predictions_agree(fit, log, method):
    model, X = fit(method=method, reference_position=2), log.data
    slots, relevance = model.predict_slots(X), model.predict_relevance(X)
    assert_array_equal(model.positions_, [1, 2, 3, 4])
    assert model.position_effect_[1] == 1
    assert_allclose(relevance, slots[:, 1])
    logged = slots[np.arange(len(X)), X["position"] - 1]
    assert_allclose(model.predict_proba(X)[:, 1], logged)
    for unknown in (X.drop(columns="position"), X.assign(position=None)):
        assert_allclose(model.predict_proba(unknown)[:, 1], relevance)
    assert_allclose(model.predict_proba(X.assign(position=99))[:, 1], slots[:, -1])
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_slots(X), slots)
    assert model.predict_slots(X.head(1)).shape == (1, 4)


@pytest.mark.parametrize("method", ["pal", "interaction"])
def test_every_frame_and_column_order_gives_one_result(fit, log, make_frame, method):
    columns = {name: log.data[name].to_numpy() for name in log.data}
    model = fit(make_frame(columns), method=method)
    backwards = make_frame(dict(reversed(columns.items())))
    expected = fit(method=method).predict_proba(log.data)
    assert_allclose(model.predict_proba(backwards), expected)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_arrays_name_the_position_by_number(fit, log, container):
    X = container(log.data.to_numpy())
    expected = fit().predict_proba(log.data)
    assert_allclose(fit(X, position_column=0).predict_proba(X), expected, atol=1e-4)


def test_the_index_plays_no_part_and_the_input_is_unchanged(fit, log):
    X = log.data.set_axis(np.arange(len(log.data))[::-1] // 2)
    before = X.copy()
    model = fit(X, pd.Series(log.target), method="interaction")
    assert_allclose(model.position_effect_, fit(method="interaction").position_effect_)
    pd.testing.assert_frame_equal(X, before)


def test_named_positions_get_the_effects_of_their_numbers(fit, log):
    names = np.array(PAGE)
    X = log.data.assign(position=names[log.data["position"] - 1])
    model = fit(X, reference_position="top")
    assert model.positions_.tolist() == sorted(names)
    assert_allclose(model.position_effect_[::-1], fit().position_effect_)
    with pytest.raises(ValueError, match="'banner', which was not seen"):
        model.predict_proba(X.assign(position="banner"))


@pytest.mark.parametrize(
    ("names", "build"),
    [
        (["4", "8", "12", "16"], pd.Series),
        (["slot 8", "slot 9", "slot 10", "slot 11"], pd.Series),
        (["4", "8", "12", "16"], lambda v: pl.Series(v, dtype=pl.Categorical)),
        (PAGE, lambda v: pd.Categorical(v, ["unused", *PAGE], ordered=True)),
        (PAGE, lambda v: pl.Series(v, dtype=pl.Enum(PAGE))),
        (PAGE, lambda v: pa.array(pd.Categorical(v, PAGE, ordered=True))),
    ],
)
def test_names_that_have_an_order_keep_it(fit, log, names, build):
    column = build(np.array(names)[log.data["position"] - 1])
    frame = {pl.Series: pl.DataFrame, pa.DictionaryArray: pa.table}
    X = frame.get(type(column), pd.DataFrame)(dict(log.data) | {"position": column})
    model = fit(X)
    assert model.positions_.tolist() == names
    assert_allclose(model.predict_slots(X), fit().predict_slots(log.data))
    assert_allclose(model.predict_proba(X), fit().predict_proba(log.data))


def test_rows_with_no_position_do_not_drag_down_the_reference_slot(fit, log):
    position = log.data["position"].astype("Int64").mask(log.session % 3 == 0)
    model = fit(log.data.assign(position=position))
    assert_allclose(model.position_effect_, log.true_position_effect, rtol=0.25)


def test_one_position_gives_the_plain_model(fit, log):
    X = log.data.drop(columns="position")
    plain = LogisticRegression().fit(X, log.target).predict_proba(X)
    assert_allclose(fit(X.assign(position=1)).predict_proba(X), plain, atol=1e-6)


def test_a_slot_without_clicks_keeps_a_positive_effect(fit, log):
    effect = fit(y=log.target * (log.data["position"] < 4)).position_effect_
    assert 0 < effect[-1] < 0.1


def test_weight_zero_is_no_row(fit, log):
    kept = (log.data["position"] < 4).to_numpy()
    weighted, dropped = fit(weight=1.0 * kept), fit(log.data[kept], log.target[kept])
    assert_allclose(weighted.predict_slots(log.data), dropped.predict_slots(log.data))


def test_the_unit_of_the_weights_does_not_matter(fit, log):
    weight = np.random.default_rng(0).uniform(0.5, 2, len(log.target))
    model, scaled = fit(weight=weight), fit(weight=weight / weight.sum())
    assert_allclose(scaled.predict_slots(log.data), model.predict_slots(log.data), 1e-3)
    intervals = scaled.position_effect_interval_, model.position_effect_interval_
    assert_allclose(*intervals, rtol=1e-3)


def test_a_placeholder_position_leaves_the_others_as_they_are(fit, log):
    position = log.data["position"].mask(log.session % 50 == 0, -1)
    model = fit(log.data.assign(position=position))
    assert_array_equal(model.positions_, [-1, 1, 2, 3, 4])
    assert_allclose(model.position_effect_[1:], log.true_position_effect, rtol=0.2)
    assert model.position_effect_[1] == 1


def test_weights_are_counts_for_a_fixed_score(fit, log):
    X, score = log.data.assign(pctr=log.true_relevance), ScoreColumn("pctr")
    count = np.random.default_rng(0).integers(4, size=len(X))
    rows = np.repeat(np.arange(len(X)), count)
    repeated = fit(X.iloc[rows], log.target[rows], estimator=score)
    weighted = fit(X, log.target, count, score)
    assert_allclose(weighted.predict_slots(X), repeated.predict_slots(X))


def test_weights_reach_a_pipeline(fit, log, routing):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    weight = np.where(log.target, 1, 3)
    proba = fit(weight=weight, estimator=pipeline).predict_proba(log.data)[:, 1]
    rate = np.average(log.target, weights=weight)
    assert np.average(proba, weights=weight) == pytest.approx(rate, rel=0.03)


def test_string_labels_need_pos_label(fit, log):
    y = np.where(log.target, "click", "none")
    with pytest.raises(ValueError, match="pos_label"):
        fit(y=y)
    proba = fit(y=y, pos_label="click").predict_proba(log.data)
    assert_allclose(proba[:, ::-1], fit().predict_proba(log.data))


def test_the_inner_model_may_name_the_pos_label_too(fit, log):
    y = np.where(log.target, "click", "none")
    inner = TemperatureScaler(LogisticRegression(), cv=2)
    plain = fit(estimator=inner).predict_proba(log.data)
    named = fit(y=y, pos_label="click", estimator=inner.set_params(pos_label="click"))
    assert_allclose(named.predict_proba(log.data)[:, ::-1], plain)


def test_a_frozen_model_keeps_its_order(fit, log):
    X = log.data.drop(columns="position")
    plain = LogisticRegression().fit(X, log.target)
    relevance = fit(estimator=FrozenEstimator(plain)).predict_relevance(X)
    assert_array_equal(relevance.argsort(), plain.decision_function(X).argsort())


@pytest.mark.parametrize("cv", [GroupKFold(2), TimeSeriesSplit(3)])
def test_any_splitter_gives_about_the_same_effects(fit, log, cv, routing):
    groups = {"groups": log.session} if isinstance(cv, GroupKFold) else {}
    model = PositionDebiasWrapper(LogisticRegression(), cv=cv)
    model.fit(log.data, log.target, **groups)
    assert_allclose(model.position_effect_, fit().position_effect_, rtol=0.25)


def test_a_search_prefers_the_better_inner_model(log):
    model = PositionDebiasWrapper(LogisticRegression())
    candidates = [logistic(1e6), logistic(1)]
    search = GridSearchCV(model, {"estimator": candidates}, cv=2)
    assert search.fit(log.data, log.target).best_index_ == 1


def test_transform_adds_the_chance_in_the_logged_slot(fit, log):
    model = fit()
    out = model.transform(log.data)
    assert list(out) == [*log.data, "proba"]
    assert_allclose(out["proba"], model.predict_proba(log.data)[:, 1])
    crossed = model.fit_transform(log.data, log.target)["proba"]
    assert 0 < (crossed - out["proba"]).abs().mean() < 0.02


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "em"}, "method must be one of"),
        ({"position_column": "rank"}, "no column 'rank'"),
        ({"reference_position": 0}, "reference_position=0 is not in"),
        ({"position_dropout": 2}, "position_dropout must be"),
        ({"context_by": ["position"]}, "lists the position"),
        ({"context_by": ["x0", "x1", "x2", "x3", "x4"]}, "limit is 100000"),
        ({"estimator": ScoreColumn("x0"), "method": "interaction"}, "has to train"),
        ({"cv": 1}, "cv must be"),
    ],
)
def test_bad_parameters_are_named(fit, options, message):
    with pytest.raises(ValueError, match=message):
        fit(**options)


@pytest.mark.parametrize(
    ("position", "message"),
    [(None, "every value is missing"), (np.arange(6000), "limit is 500")],
)
def test_a_failed_fit_leaves_the_earlier_one_usable(fit, log, position, message):
    model = fit()
    before = model.predict_proba(log.data)
    with pytest.raises(ValueError, match=message):
        model.fit(log.data.assign(position=position), log.target)
    assert_array_equal(model.predict_proba(log.data), before)


def test_polars_text_never_reaches_lightgbm(fit, log):
    X = pl.from_pandas(log.data).with_columns(site=pl.lit("a"))
    with pytest.raises(TypeError, match="LightGBM cannot read"):
        fit(X, estimator=LGBMClassifier(verbose=-1))
