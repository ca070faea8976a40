import datetime as dt
import subprocess
import sys
from functools import partial
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot, rc_context
from matplotlib.collections import PathCollection
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve
from sklearn.linear_model import PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skcalib import MBCTRegressor, ScoreColumn, TemperatureScaler
from skcalib.plot import PCOCOverTimeDisplay, ReliabilityDisplay, SegmentPCOCDisplay

RNG = np.random.default_rng(0)
P, GROUP, COUNT = RNG.beta(2, 4, 600), RNG.integers(0, 4, 600), RNG.integers(0, 4, 600)
Y = (RNG.random(600) < 0.7 * P).astype(int)


@pytest.fixture(params=["reliability", "segments", "time"])
def draw(request):
    """Draw some rows with each display's ``from_predictions``."""

    def call(y, p, rows=slice(None), **kwargs):
        group = GROUP[: len(y)][rows] if isinstance(rows, slice) else GROUP[rows]
        return {
            "reliability": ReliabilityDisplay.from_predictions,
            "segments": partial(SegmentPCOCDisplay.from_predictions, groups=group),
            "time": partial(PCOCOverTimeDisplay.from_predictions, times=group),
        }[request.param](y, p, **kwargs)

    return call


def test_weights_are_counts(draw):
    rows = np.arange(600).repeat(COUNT)
    weighted, repeated = draw(Y, P, sample_weight=COUNT), draw(Y[rows], P[rows], rows)
    assert weighted.lines_[0].get_xydata() == pytest.approx(
        repeated.lines_[0].get_xydata()
    )


def test_two_calls_share_axes_and_keep_both_curves_in_view(draw):
    ax = pyplot.subplots()[1]
    first = draw(Y, P / 20, ax=ax, name="a", c="red", ls=":", sample_weight=30 - 29 * Y)
    draw(Y, P, ax=ax, name="b", sample_weight=30 - 29 * Y)
    assert (first.ax_, first.figure_) == (ax, ax.figure)
    assert first.lines_[0].get_color() == "red"
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "b"]
    assert all(
        ax.viewLim.padded(1e-9).containsx(x) for x in first.lines_[0].get_xdata()
    )
    assert first.plot().ax_ is not ax


@pytest.mark.parametrize(
    ("y", "p"), [([0] * 9, [0.01] * 9), ([0, 1], [0, 1]), ([0], [0])]
)
def test_degenerate_logs_are_drawn_inside_the_axes(draw, y, p):
    display = draw(y, p)
    display.figure_.canvas.draw()
    assert np.isfinite(display.lines_[0].get_xydata()).all()


def test_a_bin_with_no_clicks_is_hollow(draw):
    p = (1 + GROUP) / 100
    display = draw((np.arange(600) < 40) & (GROUP != 2), p)
    (hollow,) = (c for c in display.ax_.collections if isinstance(c, PathCollection))
    at = display.segments.index("2") if hasattr(display, "segments") else 2
    assert hollow.get_offsets().tolist() == [
        display.lines_[0].get_xydata()[at].tolist()
    ]


def test_users_text_stays_text():
    names = np.array([r"$\bad{$", "$1 to $5", "_a", "b"])
    scores = {"_hidden": P, "$x$": P / 2}
    display = SegmentPCOCDisplay.from_predictions(
        Y, scores, groups={"$f$": names[GROUP]}
    )
    with rc_context({"svg.fonttype": "none"}):
        display.figure_.savefig(svg := StringIO(), format="svg")
    for text in [*names, *scores, "$f$"]:
        assert f"{text}</text>" in svg.getvalue()


@pytest.mark.parametrize("strategy", ["quantile", "uniform"])
def test_reliability_matches_scikit_learn_and_scipy(strategy):
    display = ReliabilityDisplay.from_predictions(Y, P, n_bins=5, strategy=strategy)
    observed, predicted = calibration_curve(Y, P, n_bins=5, strategy=strategy)
    assert display.lines_[0].get_xydata() == pytest.approx(np.c_[predicted, observed])
    assert display.ax_.get_xscale() == "linear"
    curve = ReliabilityDisplay.from_predictions(Y, [0.2] * 600).curves["y_prob"]
    assert (*curve.low, *curve.high) == pytest.approx(
        binomtest(Y.sum(), 600).proportion_ci()
    )


def test_rare_clicks_get_logarithmic_axes_that_fit_them():
    clicked = np.arange(20_000) % 1000 == 0
    pctr = np.linspace(5e-4, 2e-3, 20_000)
    ax = ReliabilityDisplay.from_predictions(clicked, pctr).ax_
    assert ax.get_xscale() == ax.get_yscale() == "log"
    assert 1e-4 < ax.get_xlim()[0] < ax.get_xlim()[1] < 1e-2
    assert "0.1%" in [label.get_text() for label in ax.get_xticklabels()]


@pytest.mark.parametrize(
    "wrap", [lambda m: m, partial(make_pipeline, FunctionTransformer())]
)
def test_a_calibrator_is_drawn_before_and_after(make_frame, wrap):
    X, words = make_frame({"p": P, "g": GROUP}), np.where(Y, "click", "no_click")
    model = TemperatureScaler(ScoreColumn("p"), fit_intercept=True, pos_label="click")
    model = wrap(model).fit(X, words)
    display = SegmentPCOCDisplay.from_estimator(model, X, words, group_by="g")
    for name, p in {"before": P, "after": model.predict_proba(X)[:, 0]}.items():
        expected = np.bincount(GROUP, p) / np.bincount(GROUP, Y)
        order = list(map(int, display.segments))
        assert display.pcoc[name][0] == pytest.approx(expected[order])
    assert list(ReliabilityDisplay.from_estimator(model, X, words).curves) == list(
        display.pcoc
    )


def test_only_the_largest_segments_are_drawn():
    groups = {"a": ["x"] * 100 + ["y"] * 200 + [None] * 300, "b": [1] * 600}
    display = SegmentPCOCDisplay.from_predictions(Y, P, groups=groups, max_segments=2)
    assert (display.field, display.segments) == ("a & b", ["(missing) & 1", "y & 1"])
    expected = [P[rows].sum() / Y[rows].sum() for rows in (np.s_[300:], np.s_[100:300])]
    assert display.lines_[0].get_xdata() == pytest.approx(expected)


@pytest.mark.parametrize("zone", [None, dt.UTC])
def test_periods_of_dates_match_pandas(make_frame, zone):
    start = dt.datetime(2024, 5, 1, 0, 20, tzinfo=zone)
    times = [start + dt.timedelta(minutes=int(m)) for m in 900 * np.sqrt(P[::-1])]
    times[0] += dt.timedelta(hours=20)
    sums = pd.DataFrame({"p": P, "y": Y}, index=times).resample("2h").sum()
    X, period = make_frame({"p": P, "t": times}), dt.timedelta(hours=2)
    display = PCOCOverTimeDisplay.from_estimator(
        ScoreColumn("p"), X, Y, time_column="t", period=period
    )
    expected = (sums.p / sums.y).to_numpy()
    assert display.pcoc["ScoreColumn"][0] == pytest.approx(expected, nan_ok=True)
    assert (display.times == sums.index.tz_localize(None) + period / 2).all()
    listed = PCOCOverTimeDisplay.from_predictions(Y, P, times=times, period=period)
    assert (listed.times == display.times).all()


def test_rows_stand_in_for_time():
    display = PCOCOverTimeDisplay.from_predictions(Y, P)
    with np.errstate(divide="ignore"):
        expected = P.reshape(30, 20).sum(axis=1) / Y.reshape(30, 20).sum(axis=1)
    assert display.pcoc["y_prob"][0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"period": dt.timedelta(hours=1)}, "numbers a number"),
        ({"period": 0}, "period must be"),
        ({"period": 1e-6}, "longer one"),
        ({"times": np.where(Y, np.nan, 1)}, "no time"),
        ({"times": pd.to_timedelta(GROUP, "h")}, "durations"),
    ],
)
def test_bad_times_are_refused(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        PCOCOverTimeDisplay.from_predictions(Y, P, **given)


def test_without_matplotlib_the_import_names_the_extra():
    code = "import sys; sys.modules['matplotlib'] = None; import skcalib.plot"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[plot]"' in done.stderr


def test_segments_come_by_volume_and_the_thin_ones_are_pooled():
    item = np.concatenate([["b"] * 200, ["z"] * 370, np.arange(30).astype(str)])
    display = SegmentPCOCDisplay.from_predictions(Y, P, groups=item)
    assert display.segments == ["z", "b", "(30 others)"]
    assert display.share == pytest.approx(np.array([370, 200, 30]) / 600)
    assert display.pcoc["y_prob"][0, 2] == pytest.approx(P[570:].sum() / Y[570:].sum())
    (strip,) = display.ax_.child_axes
    assert [bar.get_width() for bar in strip.patches] == pytest.approx(display.share)


def test_values_are_drawn_as_means(draw):
    display = draw(Y * 40.5 * (1 + COUNT), 70 * P)
    display.figure_.canvas.draw()
    assert "click" not in display.ax_.get_xlabel() + display.ax_.get_ylabel()
    assert np.isfinite(display.lines_[0].get_xydata()).all()


@pytest.mark.parametrize("strategy", ["quantile", "uniform"])
def test_a_regressors_bins_hold_its_totals(strategy):
    X, y = P[:, None], Y * 40.5 * (1 + COUNT)
    model = PoissonRegressor().fit(X, y)
    display = ReliabilityDisplay.from_estimator(model, X, y, strategy=strategy)
    curve = display.curves["PoissonRegressor"]
    assert len(curve.rows) > 2
    assert curve.rows @ curve.observed == pytest.approx(y.sum())
    assert curve.rows @ curve.predicted == pytest.approx(model.predict(X).sum())
    assert display.ax_.get_ylim()[1] > curve.observed.max()


def test_many_classes_are_drawn_by_the_top_label_or_by_one_class():
    X = np.random.default_rng(0).dirichlet(np.ones(4), 600)
    words = np.array(list("abcd"))[GROUP]
    model = TemperatureScaler(ScoreColumn([0, 1, 2, 3])).fit(X, words)
    for label, y, p in [
        (None, X.argmax(axis=1) == GROUP, X.max(axis=1)),
        ("c", GROUP == 2, X[:, 2]),
    ]:
        display = ReliabilityDisplay.from_estimator(model, X, words, pos_label=label)
        observed, predicted = calibration_curve(y, p, n_bins=10, strategy="quantile")
        assert display.curves["before"].observed == pytest.approx(observed)
        assert display.curves["before"].predicted == pytest.approx(predicted)


def test_a_calibrator_of_values_is_drawn_before_and_after():
    X, y = pd.DataFrame({"v": 9 * P, "g": GROUP}), Y * 40.5 * (1 + COUNT)
    model = MBCTRegressor(ScoreColumn("v", kind="value")).fit(X, y)
    curves = ReliabilityDisplay.from_estimator(model, X, y, n_bins=1).curves
    assert curves["before"].predicted == pytest.approx([X.v.mean()])
    assert curves["after"].predicted == pytest.approx([model.predict(X).mean()])
