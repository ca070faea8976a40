import pickle

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit, rel_entr
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler
from sklearn.svm import LinearSVC

from skcalib import ESMMClassifier, IPSWeighter, ScoreColumn, TemperatureScaler
from skcalib.datasets import make_conversion_log

METHODS = ["esmm", "ips", "dr"]


def simulate(n_samples, **options):
    options = {"ctr": 0.2, "cvr": 0.25, "id_effect": 0, "random_state": 0} | options
    log = make_conversion_log(n_samples, as_frame=True, **options)
    log.data = log.data[["x0", "x1", "x2"]]
    return log


SMALL = simulate(3000)


def fit(log=SMALL, X=None, weight=None, estimator=None, **options):
    estimator = LogisticRegression() if estimator is None else estimator
    model = ESMMClassifier(estimator, **{"cv": 2} | options)
    return model.fit(
        log.data if X is None else X, log.target, weight, clicked=log.clicked
    )


def excess(truth, p):
    return np.mean(rel_entr(truth, p) + rel_entr(1 - truth, 1 - p))


def clicks_alone(estimator, log):
    clicked = log.clicked == 1
    return estimator.fit(log.data[clicked], log.target[clicked])


@pytest.mark.parametrize("method", METHODS)
def test_the_probability_is_ctr_times_cvr(method):
    model, X = fit(method=method), SMALL.data
    ctr, proba = model.predict_ctr(X), model.predict_proba(X)
    assert_allclose(proba[:, 1], ctr * model.predict_cvr(X))
    plain = LogisticRegression().fit(X, SMALL.clicked)
    assert_allclose(ctr, plain.predict_proba(X)[:, 1], atol=0.02)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), proba)


def test_esmm_maximises_the_likelihood_of_the_product():
    log = simulate(30_000, curvature=0)
    model = fit(log)
    ctr, design = model.predict_ctr(log.data), log.data.assign(one=1).to_numpy()
    best = minimize(lambda b: excess(log.target, ctr * expit(design @ b)), np.zeros(4))
    assert np.abs(model.predict_cvr(log.data) - expit(design @ best.x)).mean() < 0.005


@pytest.mark.parametrize("method", ["ips", "dr"])
def test_weighting_halves_the_loss_of_a_misspecified_model(method):
    log = simulate(30_000, selection=1.5)
    naive = clicks_alone(LogisticRegression(), log).predict_proba(log.data)[:, 1]
    cvr = fit(log, method=method).predict_cvr(log.data)
    assert excess(log.true_cvr, cvr) < excess(log.true_cvr, naive) / 2


@pytest.mark.parametrize(
    ("ctr", "imputer"),
    [
        (DummyClassifier(), make_pipeline(SplineTransformer(), LogisticRegression())),
        (LogisticRegression(), DummyClassifier()),
    ],
    ids=["wrong CTR", "wrong imputation"],
)
def test_dr_needs_only_one_right_model_to_mend_a_misspecified_one(ctr, imputer):
    log = simulate(30_000, selection=1.5)
    naive = clicks_alone(LogisticRegression(), log).predict_proba(log.data)[:, 1]
    model = fit(log, method="dr", ctr_estimator=ctr, imputation_estimator=imputer)
    cvr = model.predict_cvr(log.data)
    assert excess(log.true_cvr, cvr) < excess(log.true_cvr, naive) / 2


@pytest.mark.parametrize(
    "estimator", [LogisticRegression(class_weight="balanced"), LinearSVC()]
)
def test_scores_that_are_not_probabilities_give_the_right_rates(estimator):
    model, X = fit(estimator=estimator), SMALL.data
    assert model.predict_ctr(X).mean() == pytest.approx(SMALL.clicked.mean(), rel=0.05)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(
        SMALL.target.mean(), rel=0.1
    )


def test_dr_survives_a_wrong_click_model_if_the_conversion_model_is_right():
    log = simulate(30_000, curvature=0)
    model = fit(log, method="dr", ctr_estimator=DummyClassifier())
    efficient = clicks_alone(LogisticRegression(), log).predict_proba(log.data)[:, 1]
    cvr = model.predict_cvr(log.data)
    assert excess(log.true_cvr, cvr) < 1.5 * excess(log.true_cvr, efficient)


@pytest.mark.parametrize("method", METHODS)
def test_trees_that_overfit_the_clicks_keep_their_level(method):
    log, new = simulate(6000, cvr=0.1), simulate(3000, cvr=0.1, random_state=1)
    trees = LGBMClassifier(n_estimators=30, learning_rate=0.3, n_jobs=1, verbose=-1)
    cvr = fit(log, estimator=trees, method=method, cv=5).predict_cvr(new.data)
    naive = clicks_alone(trees, log).predict_proba(new.data)[:, 1]
    assert cvr.mean() == pytest.approx(0.1, rel=0.25)
    assert excess(new.true_cvr, cvr) < excess(new.true_cvr, naive) / 2


def test_a_logged_ctr_gives_the_self_normalised_rate():
    X = SMALL.data.assign(pctr=SMALL.true_ctr)
    options = {"ctr_estimator": ScoreColumn("pctr"), "hide_columns": ["pctr"]}
    model = fit(X=X, estimator=DummyClassifier(), method="ips", **options)
    weight = SMALL.clicked / SMALL.true_ctr.clip(SMALL.clicked.mean() / 20)
    assert_allclose(model.predict_ctr(X), SMALL.true_ctr)
    expected = np.average(SMALL.target, weights=weight)
    assert_allclose(model.predict_cvr(SMALL.data), expected, rtol=1e-3)


def test_a_frozen_click_model_gets_its_own_columns():
    own = SMALL.data[["x1", "x0"]]
    trees = LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1).fit(own, SMALL.clicked)
    model = fit(ctr_estimator=FrozenEstimator(trees))
    assert_allclose(model.predict_ctr(SMALL.data), trees.predict_proba(own)[:, 1])


def test_a_frozen_click_model_with_named_classes_is_refused():
    named = LogisticRegression().fit(SMALL.data, np.where(SMALL.clicked, "a", "b"))
    with pytest.raises(ValueError, match="unclear which is the click"):
        fit(ctr_estimator=FrozenEstimator(named))


def test_every_frame_and_spelling_of_the_labels_gives_one_result(make_frame):
    X = make_frame({name: SMALL.data[name].to_numpy() for name in SMALL.data})
    clicked = pd.Series(SMALL.clicked == 1, index=np.arange(3000)[::-1])
    model = ESMMClassifier(LogisticRegression(), cv=2, pos_label="bought")
    model.fit(X, np.where(SMALL.target, "bought", "no"), clicked=clicked)
    assert_allclose(model.predict_proba(X)[:, ::-1], fit().predict_proba(SMALL.data))


@pytest.mark.parametrize("method", METHODS)
def test_weights_undo_the_downsampling_of_unclicked_rows(method, routing):
    weight = np.where(SMALL.clicked, 1, 4 * (np.arange(3000) % 4 == 0))
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    proba = fit(weight=weight, estimator=pipeline, method=method).predict_proba
    expected = fit(method=method).predict_proba(SMALL.data)
    assert np.abs(proba(SMALL.data) - expected).mean() < 0.005


def test_clicks_are_sliced_by_searches_calibrators_and_fit_transform(routing):
    model, X, y = ESMMClassifier(LogisticRegression(), cv=2), SMALL.data, SMALL.target
    search = GridSearchCV(model, {"method": METHODS}, cv=2, error_score="raise")
    outers = [search, TemperatureScaler(model, cv=2)]
    fitted = [outer.fit(X, y, clicked=SMALL.clicked) for outer in outers]
    crossed = model.fit_transform(X, y, clicked=SMALL.clicked.tolist())["proba"]
    for p in [crossed, *(outer.predict_proba(X)[:, 1] for outer in fitted)]:
        assert excess(SMALL.true_proba, p) < 0.005


@pytest.mark.parametrize("cv", [GroupKFold(3), TimeSeriesSplit(3)])
def test_any_splitter_will_do(cv):
    groups = {"groups": np.arange(3000) // 10} if isinstance(cv, GroupKFold) else {}
    model = ESMMClassifier(LogisticRegression(), method="dr", cv=cv)
    model.fit(SMALL.data, SMALL.target, clicked=SMALL.clicked, **groups)
    expected = fit(method="dr", cv=3).predict_cvr(SMALL.data)
    assert np.abs(model.predict_cvr(SMALL.data) - expected).mean() < 0.03


@pytest.mark.parametrize(
    ("clicked", "message"),
    [
        (None, "clicked is missing"),
        (SMALL.clicked[:10], "clicked has 10 values"),
        (SMALL.clicked * 2, "must be 1 or True"),
        (np.roll(SMALL.clicked, 1), "conversion without a click"),
        (np.ones(3000), "true in every row"),
        (SMALL.target, "Every click has a conversion"),
    ],
)
def test_bad_clicks_are_named_and_leave_the_fit_usable(clicked, message):
    model = fit()
    before = model.predict_proba(SMALL.data)
    with pytest.raises(ValueError, match=message):
        model.fit(SMALL.data, SMALL.target, clicked=clicked)
    assert_array_equal(model.predict_proba(SMALL.data), before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "naive"}, "method must be one of"),
        ({"max_weight": 0.5}, "max_weight must be"),
        ({"estimator": ScoreColumn("x0")}, "has to train"),
        ({"imputation_estimator": ScoreColumn("x0")}, "has to train"),
        (
            {"ctr_estimator": IPSWeighter(DummyClassifier(), propensity=None)},
            "would undo its correction",
        ),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit(**options)


class CountsRows(LogisticRegression):
    """Records the number of rows in every fit."""

    sizes = None

    def fit(self, X, y, sample_weight=None):
        CountsRows.sizes.append(len(y))
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize("method", METHODS)
def test_a_large_log_is_fitted_on_few_rows_and_as_well(method, monkeypatch):
    log = simulate(200_000, ctr=0.05, cvr=0.1, curvature=0)
    monkeypatch.setattr(CountsRows, "sizes", [])
    model = fit(log, estimator=CountsRows(), method=method, cv=None)
    assert sum(CountsRows.sizes) < (6 if method == "dr" else 3) * 200_000
    assert excess(log.true_ctr, model.predict_ctr(log.data)) < 1e-4
    assert excess(log.true_cvr, model.predict_cvr(log.data)) < 1e-3


def test_the_product_of_a_sampled_log_is_right_under_a_wrong_ctr():
    log = simulate(100_000, ctr=0.05, cvr=0.1, curvature=0, selection=0.5)
    product = fit(log, ctr_estimator=DummyClassifier(), cv=None).predict_proba(log.data)
    cvr = clicks_alone(LogisticRegression(), log).predict_proba(log.data)[:, 1]
    apart = excess(log.true_proba, log.clicked.mean() * cvr)
    assert excess(log.true_proba, product[:, 1]) < apart / 5
