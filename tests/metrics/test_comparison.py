import pickle

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, TweedieRegressor
from sklearn.metrics import log_loss, mean_tweedie_deviance
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    RepeatedKFold,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skcalib import (
    DelayedFeedbackWrapper,
    IPSWeighter,
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    MBCTRegressor,
    RefineCalibrator,
    ScoreColumn,
    TemperatureScaler,
    compare_calibrators,
)

RNG, N = np.random.default_rng(0), 3000
TRUE, SITE = RNG.beta(3, 9, N), RNG.integers(4, size=N)
X = pd.DataFrame({"true": TRUE, "p": TRUE * np.where(SITE == 2, 0.4, 1), "site": SITE})
Y = (RNG.random(N) < TRUE).astype(int)
RAW = ScoreColumn("p")
FIXED = {"raw": RAW, "true": ScoreColumn("true")}


def figures(result, name="log_loss_change"):
    ends = [name, f"{name}_low", f"{name}_high"]
    return np.column_stack([result.summary[end] for end in ends])


def test_fixed_scores_get_the_paired_t_interval_against_any_baseline(make_frame):
    frame = make_frame(X.to_dict("list"))
    result = compare_calibrators(FIXED, frame, Y, baseline="true")
    raw, true = (-stats.bernoulli.logpmf(Y, X[name]) for name in ("p", "true"))
    expected = [np.mean(raw - true), *stats.ttest_rel(raw, true).confidence_interval()]
    assert figures(result) == pytest.approx(np.array([expected, [0, 0, 0]]))
    assert type(result.summary) is type(result.segments) is type(frame)
    assert nw.from_native(result.summary)["model"].to_list() == ["raw", "true"]
    assert (result.baseline, result.best) == ("true", "true")


def test_the_loss_and_the_segments_are_those_of_cross_val_predict():
    model, cv = IsotonicGroupCalibrator(RAW, group_by=["site"]), KFold(3)
    result = compare_calibrators({"raw": RAW, "new": model}, X, Y, cv=cv)
    p = cross_val_predict(model, X, Y, cv=cv, method="predict_proba")[:, 1]
    assert result.summary.log_loss.tolist() == pytest.approx(
        [log_loss(Y, X.p), log_loss(Y, p)]
    )
    assert figures(result)[1, 2] < 0
    assert result.segments.value[:4].tolist() == ["(all)", "(all)", "2", "2"]
    row, at = result.segments.iloc[3], SITE == 2
    assert (row.rows, row.clicks) == (at.sum(), Y[at].sum())
    assert row.pcoc == pytest.approx(p[at].sum() / Y[at].sum())
    change = log_loss(Y[at], p[at]) - log_loss(Y[at], X.p[at])
    assert row.log_loss_change == pytest.approx(change)
    assert not hasattr(model, "classes_")


def test_forward_folds_judge_only_the_later_rows():
    result = compare_calibrators(FIXED, X, Y, cv=TimeSeriesSplit(2))
    assert result.summary.log_loss[0] == pytest.approx(log_loss(Y[1000:], X.p[1000:]))


def test_repeats_copies_and_the_unit_of_weights_add_no_evidence():
    expected = pytest.approx(figures(compare_calibrators(FIXED, X, Y)))
    repeated = RepeatedKFold(n_splits=2, n_repeats=3, random_state=0)
    assert figures(compare_calibrators(FIXED, X, Y, cv=repeated)) == expected
    assert figures(compare_calibrators(FIXED, X, Y, sample_weight=1 / N)) == expected
    rows = np.arange(N).repeat(3)
    assert figures(compare_calibrators(FIXED, X.iloc[rows], Y[rows])) == expected


def test_a_log_of_counts_gives_the_comparison_of_its_rows():
    rows = X.assign(p=X.p.round(1).clip(0.05), y=Y).drop(columns="true")
    counts = rows.value_counts().reset_index()
    models = {"raw": RAW, "new": IsotonicGroupCalibrator(RAW, group_by=["site"])}
    plain = compare_calibrators(models, rows[["p", "site"]], Y)
    grouped = compare_calibrators(
        models, counts[["p", "site"]], counts.y, sample_weight=counts["count"]
    )
    assert figures(grouped) == pytest.approx(figures(plain), abs=0.003)


@pytest.mark.parametrize("how", ["groups", "name", "splitter", "cluster_column"])
def test_clusters_stay_whole_and_widen_the_interval(how):
    user = np.arange(600) // 10
    log, y = X.iloc[user].assign(user=user), Y[user]
    log["true"] += 1e-9 * np.arange(600)
    models = FIXED | {"memory": KNeighborsClassifier(1)}
    given = {
        "groups": {"groups": user},
        "name": {"groups": "user"},
        "splitter": {"groups": user, "cv": GroupKFold(3)},
    }.get(how, {})
    if how == "cluster_column":
        models["new"] = MBCTCalibrator(RAW, split_by=(), cluster_column="user")
    result = compare_calibrators(models, log, y, **given)
    one_each = compare_calibrators(FIXED, X[:60], Y[:60])
    assert figures(result)[1] == pytest.approx(figures(one_each)[1], abs=1e-5)
    assert result.summary.log_loss[2] > 1


def test_a_candidates_negative_rate_holds_for_all():
    kept = (Y == 1) | (np.arange(N) % 4 == 0)
    model = make_pipeline(
        FunctionTransformer(), TemperatureScaler(RAW, negative_rate=0.25)
    )
    result = compare_calibrators({"raw": RAW, "new": model}, X[kept], Y[kept])
    weight = np.where(Y[kept], 1, 4)
    loss = log_loss(Y[kept], X.p[kept], sample_weight=weight)
    assert result.summary.log_loss[0] == pytest.approx(loss)
    assert result.summary.pcoc[1] == pytest.approx(1, abs=0.1)
    other = TemperatureScaler(RAW, negative_rate=0.5)
    with pytest.raises(ValueError, match="differ in negative_rate"):
        compare_calibrators({"a": model, "b": other}, X, Y)


def test_string_labels_follow_the_candidates_pos_label():
    words = np.where(Y, "click", "no_click")
    models = {name: ScoreColumn(name, pos_label="click") for name in ("p", "true")}
    expected = figures(compare_calibrators(FIXED, X, Y))
    assert figures(compare_calibrators(models, X, words)) == pytest.approx(expected)


def test_a_frozen_model_is_not_refitted():
    model = LogisticRegression().fit(X[:50], Y[:50])
    result = compare_calibrators({"old": FrozenEstimator(model)}, X, Y)
    loss = log_loss(Y, model.predict_proba(X))
    assert result.summary.log_loss[0] == pytest.approx(loss)


@pytest.mark.parametrize("power", [1, 1.5])
def test_regressors_are_judged_by_tweedie_deviance(power):
    y, cv = Y * RNG.lognormal(size=N), KFold(3)
    models = {"mean": DummyRegressor(), "glm": TweedieRegressor(power=1.5, alpha=0)}
    result = compare_calibrators(models, X, y, cv=cv, power=power)
    expected = [
        mean_tweedie_deviance(y, cross_val_predict(model, X, y, cv=cv), power=power)
        for model in models.values()
    ]
    assert result.summary.deviance.tolist() == pytest.approx(expected)
    assert figures(result, "deviance_change")[1, 2] < 0
    assert "click" not in str(result)


def test_many_classes():
    iris, y = load_iris(return_X_y=True)
    cv, words = KFold(3, shuffle=True, random_state=0), np.array(list("cab"))[y]
    models = {"prior": DummyClassifier(), "bayes": GaussianNB()}
    result = compare_calibrators(models, iris, words, cv=cv)
    proba = cross_val_predict(GaussianNB(), iris, y, cv=cv, method="predict_proba")
    assert result.summary["log_loss"][1] == pytest.approx(log_loss(y, proba))
    assert "bayes has the lowest log loss" in str(result)


def test_it_prints_saves_and_plots_with_names_as_text(tmp_path):
    models = {"<b>$": RAW, "$x$ & y": ScoreColumn("true")}
    result = pickle.loads(pickle.dumps(compare_calibrators(models, X, Y)))
    result.save(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert result._repr_html_() in page
    assert "<b>" not in page
    assert "&lt;b&gt;$" in page
    assert "$x$ & y has the lowest" in str(result)
    display = result.plot()
    display.figure_.canvas.draw()
    percent = 100 * result.summary.log_loss_change / result.summary.log_loss[0]
    assert display.lines_[0].get_xdata() == pytest.approx(percent.to_numpy())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models": [RAW]}, "dict of candidates"),
        ({"models": {"raw": "p"}}, "ScoreColumn"),
        ({"models": {"a": RAW, "b": DummyRegressor()}}, "one kind at a time"),
        ({"models": {"line": LinearRegression()}, "y": Y * TRUE**6}, "not negative"),
        ({"baseline": "other"}, "must be one of"),
        ({"groups": X[["site", "p"]]}, "pass group_by"),
        ({"groups": ["site"]}, "pass group_by"),
        ({"group_by": ["city"]}, "no column 'city'"),
        ({"y": Y[1:]}, "2999 values"),
        ({"y": 0 * Y}, "only the class"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        compare_calibrators(**{"models": FIXED, "X": X, "y": Y} | change)


def test_a_logged_value_is_a_candidate_beside_its_calibrator():
    raw, y = ScoreColumn("p", kind="value"), 5 * Y * RNG.lognormal(0, 0.5, N)
    models = {"raw": raw, "new": MBCTRegressor(raw, split_by=["site"])}
    result = compare_calibrators(models, X, y, cv=2)
    deviance = mean_tweedie_deviance(y, X.p, power=1.5)
    assert result.summary.deviance[0] == pytest.approx(deviance)
    assert figures(result, "deviance_change")[1, 2] < 0


def test_stretches_of_a_candidates_time_are_the_unit_of_evidence():
    day = np.arange(600) // 20
    log = X.iloc[day].assign(day=day, true=TRUE[day] + 1e-9 * np.arange(600))
    models = FIXED | {"timed": RefineCalibrator(RAW, time_column="day")}
    result = compare_calibrators(models, log, Y[day], cv=TimeSeriesSplit(2))
    one_each = compare_calibrators(FIXED, X[10:30], Y[10:30])
    assert figures(result)[1] == pytest.approx(figures(one_each)[1], abs=1e-5)


@pytest.mark.parametrize(
    "nest",
    [
        lambda model: model,
        lambda model: make_pipeline(FunctionTransformer(), model),
        lambda model: IPSWeighter(model, propensity="won"),
    ],
)
def test_late_conversions_do_not_reward_predicting_too_few(nest):
    rng = np.random.default_rng(1)
    age, delay = 12 * rng.random(N), 8 * rng.random(N)
    so_far = Y * (delay < age)
    log = X.assign(age=age, delay=np.where(so_far, delay, np.nan), won=0.5)
    naive = TemperatureScaler(ScoreColumn("true"))
    late = DelayedFeedbackWrapper(naive, age_column="age", delay_column="delay")
    found = compare_calibrators({"naive": naive, "late": nest(late)}, log, so_far, cv=3)
    assert found.summary["log_loss_change_high"][1] < 0
    assert found.summary["pcoc"].tolist() == pytest.approx([2 / 3, 1], abs=0.07)
    assert "due by now" in str(found)
