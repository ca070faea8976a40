"""Every wrapper around every common classifier, checked against simulated truth.

The log holds each click with a chance that depends on its category, and the weights
undo that. A fit that loses them anywhere predicts about half of the true rate.

To add a wrapper, add a function to ``WRAPPERS``. Run with ``pytest -m matrix``.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import skcalib
from skcalib._base.wrapper import WrapperMixin

N_ROWS, SITES = 5000, list("abcdef")
SITE_EFFECT = np.array([1.0, -1.0, 0.6, -0.6, 0.2, -0.2])
CLICKS_KEPT = np.array([0.25, 0.6, 0.3, 0.5, 0.4, 0.4])


def catboost():
    return pytest.importorskip("catboost").CatBoostClassifier(
        iterations=15,
        learning_rate=0.4,
        depth=2,
        cat_features=("site",),
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
    )


def xgboost():
    return pytest.importorskip("xgboost").XGBClassifier(
        n_estimators=12, max_depth=2, enable_categorical=True, n_jobs=1
    )


#: For each classifier: how to build it, and whether it reads categories itself.
CLASSIFIERS = {
    "logistic": (LogisticRegression, False),
    "forest": (
        lambda: RandomForestClassifier(
            8, max_leaf_nodes=16, max_features=0.7, min_samples_leaf=30, random_state=0
        ),
        False,
    ),
    "histogram": (
        lambda: HistGradientBoostingClassifier(
            max_iter=10, max_depth=2, learning_rate=0.4, max_bins=16
        ),
        True,
    ),
    "lightgbm": (
        lambda: LGBMClassifier(
            n_estimators=12, num_leaves=4, learning_rate=0.35, n_jobs=1, verbose=-1
        ),
        True,
    ),
    "xgboost": (xgboost, True),
    "catboost": (catboost, True),
}


@dataclass
class RowSource:
    X: pd.DataFrame
    y: np.ndarray
    weight: np.ndarray
    truth: np.ndarray

    def where(self, rows):
        return RowSource(
            self.X[rows], self.y[rows], self.weight[rows], self.truth[rows]
        )


@dataclass
class World:
    rng: np.random.Generator
    one_hot: bool

    def impressions(self, seen=1.0):
        """Return all rows, of which a click needs to be ``seen`` first."""
        site, x = (
            self.rng.integers(len(SITES), size=N_ROWS),
            self.rng.normal(size=N_ROWS),
        )
        truth = expit(-0.5 + 0.8 * x + SITE_EFFECT[site])
        y = (self.rng.random(N_ROWS) < seen * truth).astype(int)
        X = pd.DataFrame({"x": x, "site": pd.Categorical.from_codes(site, SITES)})
        X = pd.get_dummies(X, dtype=float) if self.one_hot else X
        return RowSource(X, y, np.where(y, 1 / CLICKS_KEPT[site], 1), truth)

    def log(self, seen=1.0):
        """Return the rows that the sampling keeps, indexed by their first position."""
        log = self.impressions(seen)
        return log.where(self.rng.random(N_ROWS) < 1 / log.weight)


def reader(model):
    return lambda X: model.predict_proba(X)[:, 1]


def calibrator(cls, **options):
    def fit(inner, world):
        log = world.log()
        model = cls(inner, cv=2, **options).fit(log.X, log.y, log.weight)
        # The map would hide a classifier that got no weights, so both are checked.
        return [reader(model), reader(model.estimator_)]

    return fit


def weighter(inner, world):
    log = world.log()
    # The propensity and the given weights each undo half of the sampling.
    half = np.sqrt(log.weight)
    model = skcalib.IPSWeighter(inner, propensity=skcalib.ScoreColumn("chance"))
    return [reader(model.fit(log.X.assign(chance=1 / half), log.y, half))]


def position(inner, world):
    slot = world.rng.integers(1, 3, N_ROWS)
    log = world.log(seen=np.where(slot == 1, 1, 0.6))
    X = log.X.assign(position=slot[log.X.index])
    model = skcalib.PositionDebiasWrapper(inner, cv=2)
    return [model.fit(X, log.y, log.weight).predict_relevance]


def distiller(inner, world):
    log = world.log()
    X = log.X.assign(late=world.rng.normal(size=len(log.y)))
    model = skcalib.PrivilegedDistiller(inner, privileged_columns=["late"], cv=2)
    return [reader(model.fit(X, log.y, log.weight))]


def conversion(inner, world):
    clicked = world.rng.random(N_ROWS) < 0.8
    log, model = world.log(seen=clicked), skcalib.ESMMClassifier(inner, cv=2)
    model.fit(log.X, log.y, log.weight, clicked=clicked[log.X.index])
    return [model.predict_cvr]


def delayed(inner, world):
    age, delay = world.rng.uniform(0, 14, N_ROWS), world.rng.uniform(0, 10, N_ROWS)
    log = world.log(seen=delay <= age)
    rows = log.X.index
    X = log.X.assign(age=age[rows], delay=np.where(log.y, delay[rows], np.nan))
    times = {"age_column": "age", "delay_column": "delay"}
    model = skcalib.DelayedFeedbackWrapper(inner, **times)
    return [reader(model.fit(X, log.y, log.weight))]


#: Each function fits a wrapper, and returns the predictors that should give the truth.
WRAPPERS = {
    "TemperatureScaler": calibrator(skcalib.TemperatureScaler),
    "IsotonicGroupCalibrator": calibrator(skcalib.IsotonicGroupCalibrator),
    "MBCTCalibrator": calibrator(skcalib.MBCTCalibrator),
    "RefineCalibrator": calibrator(skcalib.RefineCalibrator),
    "IPSWeighter": weighter,
    "PositionDebiasWrapper": position,
    "DelayedFeedbackWrapper": delayed,
    "PrivilegedDistiller": distiller,
    "ESMMClassifier": conversion,
}


def nest(classifier, reads_categories, nesting):
    """Return the estimator to wrap."""
    if nesting == "alone":
        return classifier
    encoder = "passthrough" if reads_categories else OneHotEncoder(sparse_output=False)
    columns = make_column_transformer(
        (StandardScaler(), ["x"]), (encoder, ["site"]), verbose_feature_names_out=False
    )
    steps = [("columns", columns.set_output(transform="pandas")), ("model", classifier)]
    if nesting != "search":
        return Pipeline(steps)
    cv = StratifiedKFold(2, shuffle=True, random_state=0)
    grid = {"columns__standardscaler__with_mean": [False]}
    options = {"scoring": "neg_log_loss", "cv": cv, "error_score": "raise"}
    return GridSearchCV(Pipeline(steps), grid, **options)


@pytest.mark.matrix
@pytest.mark.parametrize("nesting", ["alone", "pipeline", "search"])
@pytest.mark.parametrize("classifier", CLASSIFIERS)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_predictions_match_the_truth(wrapper, classifier, nesting, routing):
    build, reads_categories = CLASSIFIERS[classifier]
    rng = np.random.default_rng(0)
    inner = nest(build(), reads_categories, nesting)
    world = World(rng, one_hot=nesting == "alone" and not reads_categories)
    new = world.impressions()
    for predict in WRAPPERS[wrapper](inner, world):
        p = predict(new.X)
        assert p.mean() == pytest.approx(new.truth.mean(), rel=0.12)
        # A model that is blind to the category is off by 0.13, and a constant by 0.19.
        assert np.abs(p - new.truth).mean() < 0.085


def test_every_wrapper_is_in_the_matrix():
    public = {name: getattr(skcalib, name) for name in skcalib.__all__}
    wrappers = {
        name
        for name, value in public.items()
        if isinstance(value, type)
        and issubclass(value, WrapperMixin)
        and issubclass(value, ClassifierMixin)
    }
    assert wrappers == set(WRAPPERS)
