"""Group isotonic and MBCT with three or more classes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import rel_entr, softmax
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.svm import LinearSVC

from skcalib import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    ScoreColumn,
    TemperatureScaler,
)

CLASSES = ["a", "b", "c", "d"]
SCORE = ScoreColumn(CLASSES)
MODELS = [
    IsotonicGroupCalibrator(SCORE, group_by=["shop"]),
    MBCTCalibrator(SCORE, split_by=["shop"], second_stage=None),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=["isotonic", "mbct"])


def make_classes(n=10_000, effect=0.7):
    """Return rows, labels and true probabilities. The score is too sure of itself."""
    rng = np.random.default_rng(0)
    z, shop = rng.normal(size=(n, 4)), rng.integers(10, size=n)
    truth = z + effect * rng.normal(size=(10, 4))[shop]
    y = np.array(CLASSES)[(truth + rng.gumbel(size=(n, 4))).argmax(axis=1)]
    X = pd.DataFrame(softmax(2 * z, axis=1), columns=CLASSES).assign(shop=shop)
    return X, y, softmax(truth, axis=1)


def error(truth, proba):
    return rel_entr(truth, proba).sum(axis=1).mean()


@each_model
def test_each_shop_s_mix_of_classes_is_found(model):
    X, y, truth = make_classes()
    model = clone(model).fit(X, y)
    proba, scaled = model.predict_proba(X), TemperatureScaler(SCORE).fit(X, y)
    assert error(truth, proba) < 0.1 * error(truth, scaled.predict_proba(X))
    assert_allclose(proba.sum(axis=1), 1)
    assert_allclose(model.transform(X)[[f"proba_{c}" for c in CLASSES]], proba)


@pytest.mark.parametrize("cls", [IsotonicGroupCalibrator, MBCTCalibrator])
def test_where_a_temperature_is_right_nothing_is_added(cls):
    X, y, _ = make_classes(effect=0)
    expected = TemperatureScaler(SCORE).fit(X, y).predict_proba(X)
    assert_allclose(cls(SCORE).fit(X, y).predict_proba(X), expected)


@pytest.mark.parametrize("cls", [IsotonicGroupCalibrator, MBCTCalibrator])
@pytest.mark.parametrize(
    "inner",
    [
        LogisticRegression(max_iter=500),
        LinearSVC(),
        RandomForestClassifier(10, random_state=0),
    ],
    ids=lambda inner: type(inner).__name__,
)
def test_the_iris_data(cls, inner):
    X, y = load_iris(return_X_y=True)
    assert cross_val_score(cls(inner, cv=3), X, y, cv=3).mean() > -0.3


@each_model
def test_weights_are_copies_in_any_order(model):
    X, y, _ = make_classes(3000)
    weight = np.random.default_rng(0).integers(3, size=len(y))
    rows = np.random.default_rng(1).permutation(np.repeat(np.arange(len(y)), weight))
    weighted, copied = (
        clone(model).fit(X, y, weight),
        clone(model).fit(X.iloc[rows], y[rows]),
    )
    assert_allclose(weighted.predict_proba(X), copied.predict_proba(X), atol=1e-6)


@each_model
def test_the_rows_of_one_user_are_not_independent(model):
    X, _, truth = make_classes(effect=0)
    rng, user = np.random.default_rng(1), np.arange(len(X)) // 50
    noise = rng.normal(size=(200, 4))[user] + rng.gumbel(size=truth.shape)
    X, y = X.assign(user=user, shop=user % 50), (np.log(truth) + noise).argmax(axis=1)
    pooled = TemperatureScaler(SCORE).fit(X, y).predict_proba(X)
    naive, clustered = (
        error(
            pooled, clone(model).set_params(cluster_column=c).fit(X, y).predict_proba(X)
        )
        for c in (None, "user")
    )
    assert clustered < naive / 3


@each_model
@pytest.mark.parametrize("shrinkage", ["auto", None])
def test_a_class_without_rows_keeps_a_small_probability(model, shrinkage):
    X, y, _ = make_classes(3000)
    y = np.searchsorted(CLASSES, y).clip(1)
    proba = clone(model).set_params(shrinkage=shrinkage).fit(X, y).predict_proba(X)
    assert 0 < proba[:, 0].min() <= proba[:, 0].mean() < 0.01
    assert_allclose(proba.sum(axis=1), 1)


@each_model
def test_with_a_time_it_serves_the_mix_that_lasts(model):
    X, _, truth = make_classes(20_000, effect=0)
    day, rng = np.arange(len(X)) // 200, np.random.default_rng(1)
    z = np.log(truth) + np.outer(day / 100, [1.5, 0, 0, 0])
    X, y = X.assign(day=day), (z + rng.gumbel(size=z.shape)).argmax(axis=1)
    latest = softmax(np.log(truth) + np.array([1.5, 0, 0, 0]), axis=1)
    timed, plain = (
        error(latest, clone(model).set_params(time_column=c).fit(X, y).predict_proba(X))
        for c in ("day", None)
    )
    assert timed < plain / 3


def test_the_fit_is_described_class_by_class():
    X, y, _ = make_classes(4000)
    isotonic, mbct = (clone(model).fit(X, y) for model in MODELS)
    groups = pd.DataFrame(isotonic.groups_).pivot(index="value", columns="class")
    assert_array_equal(groups["clicks"], pd.crosstab(X["shop"], y))
    assert_array_equal(isotonic.fallback_level(X[:2].assign(shop=[0, 99])), [0, 1])
    for label, text in zip(CLASSES, mbct.export_text().split("\n\n"), strict=True):
        assert text.startswith(f"Class {label!r}\n")
        assert "Split on shop" in text
    assert_allclose(mbct.feature_importances_, 1)
