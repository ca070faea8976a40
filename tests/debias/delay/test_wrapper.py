import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from skcalib import (
    DelayedFeedbackWrapper,
    IPSWeighter,
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    PositionDebiasWrapper,
    RefineCalibrator,
    ScoreColumn,
    ScoreFunction,
    TemperatureScaler,
)
from skcalib.datasets import make_delayed_log
from tests.peers import logistic

LOG = make_delayed_log(20_000, cvr=0.25, as_frame=True, random_state=0)
X, y, SCORE = LOG.data, LOG.target, ScoreColumn("pcvr")
NARROW = X[["x0", "age", "delay"]]


def wrap(estimator, **options):
    times = {"age_column": "age", "delay_column": "delay"}
    return DelayedFeedbackWrapper(estimator, **times | options)


def proba(model, rows=X):
    return model.predict_proba(rows)[:, 1]


def assert_right_level(p):
    """The labels so far have a rate of 0.2."""
    assert p.mean() == pytest.approx(LOG.final_target.mean(), rel=0.04)


def test_it_maximises_the_likelihood_of_the_labels_so_far():
    model = wrap(logistic(1e-6, tol=1e-8)).fit(NARROW, y)
    share, x = model.arrived_share(X), X["x0"].to_numpy()

    def loss(theta):
        return log_loss(y, share * expit(theta[0] + theta[1] * x))

    theta = minimize(loss, [-1, 0.5]).x
    assert proba(model) == pytest.approx(expit(theta[0] + theta[1] * x), rel=0.02)
    assert model.score(NARROW, y) == pytest.approx(-loss(theta), abs=1e-5)
    final = log_loss(LOG.final_target, proba(model))
    assert model.score(X[["x0"]], LOG.final_target) == pytest.approx(-final)


@pytest.mark.parametrize(
    "estimator",
    [
        SCORE,
        ScoreFunction(lambda rows: rows["pcvr"] / 3),
        FrozenEstimator(LogisticRegression().fit(X[["x0"]], y)),
        FrozenEstimator(MBCTCalibrator(SCORE, split_by=["campaign"]).fit(X, y)),
        LinearSVC(),
        KNeighborsClassifier(50),
        IsotonicGroupCalibrator(SCORE, group_by=["campaign"]),
        MBCTCalibrator(LogisticRegression(), cv=2),
        RefineCalibrator(SCORE),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_any_estimator_gets_the_final_rate_and_holds_it(estimator):
    model = wrap(estimator, hide_columns=["price"]).fit(X, y)
    new = X[["campaign", "x0", "pcvr"]][::4]
    assert_right_level(proba(model, new))
    assert proba(model.estimator_, new) == pytest.approx(proba(model, new), abs=1e-6)


def test_a_calibrator_never_sees_the_age_or_the_delay():
    model = wrap(MBCTCalibrator(SCORE), group_by=["campaign", "price"]).fit(X, y)
    assert list(model.estimator_.feature_names_in_) == LOG.feature_names[:4]
    assert np.abs(proba(model) - LOG.true_proba).mean() < 0.015


def test_final_labels_are_fitted_as_they_are():
    model = wrap(LogisticRegression()).fit(NARROW.assign(age=np.inf), y)
    plain = LogisticRegression().fit(X[["x0"]], y)
    assert model.n_iter_ == 1
    assert proba(model) == pytest.approx(proba(plain, X[["x0"]]))


def test_a_right_score_gets_no_corrections():
    rows = X.assign(pcvr=LOG.true_proba, noise=np.arange(len(y)) % 300)
    model = wrap(MBCTCalibrator(SCORE), group_by=["campaign", "price"]).fit(rows, y)
    assert not model.estimator_.feature_importances_.any()


def test_frames_durations_and_row_order_give_one_model(make_frame):
    model = wrap(MBCTCalibrator(SCORE), group_by=["campaign"])
    expected = clone(model).fit(X, y)
    columns = {name: X[name].to_numpy()[::-1].copy() for name in X}
    for name in ("age", "delay"):
        columns[name] = (columns[name] * 86_400e6).astype("timedelta64[us]")
    frame = make_frame(columns)
    model.fit(frame, y[::-1])
    assert proba(model, frame)[::-1] == pytest.approx(proba(expected), rel=1e-4)
    share = expected.arrived_share(X)
    assert model.arrived_share(frame)[::-1] == pytest.approx(share, abs=2e-3)
    with pytest.raises(TypeError, match="'age' held durations at fit"):
        model.arrived_share(X)


def test_arrays_give_what_frames_do():
    inner, matrix = MBCTCalibrator(ScoreColumn(3)), X.to_numpy()
    model = wrap(inner, age_column=-2, delay_column=5, group_by=[0]).fit(matrix, y)
    named = wrap(MBCTCalibrator(SCORE), group_by=["campaign"]).fit(X, y)
    assert proba(model, matrix) == pytest.approx(proba(named))
    assert model.arrived_share(matrix) == pytest.approx(named.arrived_share(X))
    assert named.arrived_share(matrix) == pytest.approx(named.arrived_share(X))


@pytest.mark.parametrize(
    "inner", [SCORE, make_pipeline(MBCTCalibrator(SCORE)), LogisticRegression()]
)
def test_the_conversion_may_have_any_label(inner):
    rows = X[["pcvr", "age", "delay"]]
    model = wrap(inner, pos_label="bought").fit(rows, np.where(y, "bought", "left"))
    assert model.estimator_.classes_.tolist() == ["bought", "left"]
    expected = proba(wrap(inner).fit(rows, y))
    assert model.predict_proba(X)[:, 0] == pytest.approx(expected, abs=1e-3)


def test_a_log_of_counts_gives_what_its_rows_do():
    days = np.ceil(X[["age", "delay"]])
    rows = days.assign(campaign=X["campaign"], pcvr=X["pcvr"].round(1).clip(0.05))
    counts = rows.value_counts(dropna=False).reset_index()
    model = wrap(MBCTCalibrator(SCORE), group_by=["campaign"])
    expected = proba(clone(model).fit(rows, y), rows)
    model.fit(counts, counts["delay"].notna(), counts["count"])
    assert proba(model, rows) == pytest.approx(expected, rel=0.01)


def test_a_calibrators_negative_rate_holds():
    kept = (y == 1) | (np.random.default_rng(0).random(len(y)) < 0.3)
    model = wrap(MBCTCalibrator(SCORE, negative_rate=0.3)).fit(X[kept], y[kept])
    assert_right_level(proba(model))
    so_far = proba(model) * model.arrived_share(X)
    loss = log_loss(y, so_far, sample_weight=kept * np.where(y, 1, 1 / 0.3))
    assert model.score(X[kept], y[kept]) == pytest.approx(-loss)


def test_a_list_of_folds_covers_rows_too_young_to_convert():
    rows = NARROW.assign(age=X["age"].where(y == 1, X["age"] // 1))
    folds = list(KFold(2, shuffle=True, random_state=0).split(rows))
    model = wrap(TemperatureScaler(LogisticRegression(), cv=folds)).fit(rows, y)
    assert model.arrived_share(rows).min() == 0
    assert_right_level(proba(model))


def test_early_stopping_is_not_judged_on_early_labels():
    trees = HistGradientBoostingClassifier(max_depth=2, early_stopping=True)
    model = wrap(trees).fit(NARROW, y, X_val=NARROW[-999:], y_val=y[-999:])
    assert model.estimator_.n_iter_ > 20
    assert_right_level(proba(model))


def test_the_whole_nest_makes_every_correction():
    rng = np.random.default_rng(0)
    position, chance = rng.integers(1, 3, len(y)), np.where(X["x0"] > 0, 0.9, 0.4)
    seen = y * (rng.random(len(y)) < np.where(position == 1, 1, 0.5))
    rows = NARROW.assign(delay=X["delay"].where(seen == 1), position=position)
    shown = rng.random(len(y)) < chance
    inner = TemperatureScaler(PositionDebiasWrapper(LogisticRegression(), cv=2), cv=2)
    model = IPSWeighter(wrap(inner), propensity="chance", correction="full")
    model.fit(rows.assign(chance=chance)[shown], seen[shown])
    assert model.predict_slots(X[["x0"]]).mean(axis=0) == pytest.approx(
        [0.25, 0.125], rel=0.08
    )


@pytest.mark.parametrize("inner", [SCORE, LogisticRegression()])
def test_a_weighter_does_not_take_young_rows_for_poor_ones(inner):
    rows = X[["pcvr", "age", "delay"]].assign(chance=np.where(X["age"] < 7, 0.1, 0.9))
    model = IPSWeighter(wrap(inner), propensity="chance", correction="level")
    assert_right_level(proba(model.fit(rows, y)))


@pytest.mark.parametrize("weight", [None, np.ones(len(y))])
def test_a_calibrator_around_it_is_refused(weight):
    with pytest.raises(ValueError, match=r"DelayedFeedbackWrapper\(MBCTCalibrator"):
        MBCTCalibrator(wrap(SCORE)).fit(X, y, weight)


def test_a_pipeline_that_would_undo_it_is_refused():
    with pytest.raises(ValueError, match="undo the correction"):
        make_pipeline(wrap(SCORE), TemperatureScaler(ScoreColumn("proba"))).fit(X, y)


def test_fit_transform_adds_the_final_rate():
    assert_right_level(wrap(SCORE).fit_transform(X, y)["proba"])


@pytest.mark.parametrize(
    ("column", "label", "value", "message"),
    [
        (
            "delay",
            1,
            99.0,
            "'delay' holds 99.0 in row .* cannot exceed the row's 'age'",
        ),
        ("delay", 0, 99.0, "cannot exceed"),
        ("delay", 1, np.nan, "A conversion needs its delay"),
        ("delay", 1, -1.0, "cannot be negative"),
        ("delay", 0, 1.0, "has not converted"),
        ("age", 0, np.nan, "'age' holds NaN"),
        ("age", 0, -1.0, "'age' holds -1.0"),
    ],
)
def test_a_bad_row_is_refused_unless_it_has_no_weight(column, label, value, message):
    bad = np.arange(len(y)) == np.argmax(y == label)
    rows = X.assign(**{column: X[column].mask(bad, value)})
    with pytest.raises(ValueError, match=message):
        wrap(SCORE).fit(rows, y)
    assert_right_level(proba(wrap(SCORE).fit(rows, y, ~bad)))


@pytest.mark.parametrize(
    ("options", "age", "error", "message"),
    [
        ({}, pd.to_timedelta(X["age"], "D"), TypeError, "Only one of"),
        ({}, pd.Timestamp("2026-01-01"), TypeError, "holds dates"),
        ({"group_by": ["delay"]}, X["age"], ValueError, "group_by holds 'delay'"),
        ({"delay_column": "age"}, X["age"], ValueError, "are both 'age'"),
        ({"age_column": "days"}, X["age"], ValueError, "'days'"),
    ],
)
def test_bad_columns_are_refused(options, age, error, message):
    with pytest.raises(error, match=message):
        wrap(SCORE, **options).fit(X.assign(age=age), y)


def test_single_precision_does_not_break_ties():
    hours = np.ceil(X[["age", "delay"]] * 24) / 24
    rows = X.assign(**hours)
    mixed = rows.astype({"delay": "float32"})
    expected = wrap(SCORE).fit(rows, y).arrived_share(rows)
    assert wrap(SCORE).fit(mixed, y).arrived_share(mixed) == pytest.approx(expected)


@pytest.mark.parametrize(
    "inner",
    [
        wrap(SCORE),
        wrap(LogisticRegression()),
        TemperatureScaler(SCORE, negative_rate=0.5),
    ],
)
def test_a_weighter_scores_as_the_model_inside_it_does(inner):
    rows, labels = X[["pcvr", "age", "delay"]][:3000], y[:3000]
    weighter = IPSWeighter(inner, propensity="chance", correction="full")
    weighter.fit(rows.assign(chance=0.5), labels)
    expected = clone(inner).fit(rows, labels).score(rows, labels)
    for scored in rows, rows.assign(chance=0.5):
        assert weighter.score(scored, labels) == pytest.approx(expected, rel=1e-3)
