"""Values and many classes, in the metrics and the audit."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn.metrics import log_loss, mean_tweedie_deviance, roc_auc_score

from skcalib.metrics import calibration_report, field_ece, field_rce, pcoc


def purchases(seed=0, n=20_000):
    """Return spend that is mostly zero, its true mean, and each row's shop."""
    rng = np.random.default_rng(seed)
    chance, shop = rng.beta(4, 16, n), rng.integers(10, size=n)
    spend = (rng.random(n) < chance) * 30 * rng.lognormal(-0.5, 1, n)
    return spend, 30 * chance, shop


def flagged(report, *columns):
    table = pd.DataFrame(report.segments).query("p_value <= 0.05")
    return table[list(columns)].to_numpy().tolist()


def test_the_metrics_of_values_follow_their_formulas(make_frame):
    y, mean, shop = purchases(n=500)
    sums = pd.DataFrame({"y": y, "m": mean, "n": 1}).groupby(shop).sum()
    gap, log = (sums.y - sums.m).abs(), make_frame({"y": y, "m": mean})
    assert pcoc(log["y"], log["m"]) == pytest.approx(mean.sum() / y.sum())
    assert field_ece(y, mean, groups=shop) == pytest.approx(gap.sum() / 500)
    relative = np.average(gap / (sums.y + 0.01 * sums.n), weights=sums.n)
    assert field_rce(y, mean, groups=shop) == pytest.approx(relative)


@pytest.mark.parametrize(
    ("y", "predicted", "kind", "expected"),
    [
        ([0, 1, 3], [0.5, 0.5, 1], "auto", 0.5),
        ([0, 0, 2.5], [0.25, 0.25, 0.5], "auto", 0.4),
        ([0, 0, 10], [1, 2, 2], "auto", 0.5),
        ([Decimal(0), Decimal("2.5")], [1, 4], "auto", 2),
        ([1, 1, 2], [0.25, 0.25, 0.5], "auto", 1),
        ([1, 1, 2], [0.25, 0.25, 0.5], "value", 0.25),
    ],
)
def test_values_are_told_from_two_labels(y, predicted, kind, expected):
    assert pcoc(y, predicted, kind=kind) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("y", "predicted", "message"),
    [
        ([0, 2.5, -1], [1, 1, 1], "not negative"),
        ([0, 2.5, np.nan], [1, 1, 1], "NaN"),
        ([0, 2.5, 1], [1, -1, 1], "at least 0"),
        ([0, 1, 0], [5, 40, 2], "percentages"),
    ],
)
@pytest.mark.parametrize("measure", [pcoc, calibration_report])
def test_bad_values_are_refused(measure, y, predicted, message):
    with pytest.raises(ValueError, match=message):
        measure(y, predicted)


@pytest.mark.parametrize("factor", [0.4, 2.5])
def test_a_wrong_shop_is_found_in_any_currency(factor):
    y, mean, shop = purchases()
    mean = np.where(shop == 3, factor * mean, mean)
    report, in_cents = (
        calibration_report(k * y, k * mean, groups={"shop": shop}) for k in (1, 100)
    )
    assert flagged(report, "field", "value")[0] == ["shop", "3"]
    assert np.log(in_cents.p_value) == pytest.approx(np.log(report.p_value), rel=0.01)
    assert report.segments["pcoc_low"][0] < factor < report.segments["pcoc_high"][0]
    deviance = mean_tweedie_deviance(y, mean, power=1.5)
    assert report.summary["deviance"][0] == pytest.approx(deviance)
    assert "click" not in str(report) + report.to_html()


def test_one_whale_raises_no_alarm_and_hides_none():
    y, mean, shop = purchases()
    y[np.flatnonzero(shop == 5)[0]] = 2 * y[shop == 5].sum()
    assert calibration_report(y, mean, groups=shop).passed
    report = calibration_report(y, np.where(shop == 3, mean / 3, mean), groups=shop)
    assert flagged(report, "value")[0] == ["3"]


def test_counts_get_about_the_exact_poisson_interval():
    y = np.random.default_rng(0).poisson(0.05, 20_000)
    summary = calibration_report(y, np.full(len(y), 0.05)).summary
    exact = stats.gamma.ppf([0.975, 0.025], [y.sum() + 1, y.sum()])
    bounds = [summary["pcoc_low"][0], summary["pcoc_high"][0]]
    assert bounds == pytest.approx(1000 / exact, rel=0.01)


def test_the_unit_of_weights_and_copies_add_no_evidence_on_values():
    y, mean, shop = purchases(n=3000)
    plain, rows = calibration_report(y, 0.7 * mean, groups=shop), np.arange(9000) // 3
    scaled = calibration_report(y, 0.7 * mean, groups=shop, sample_weight=1e-3)
    copied = calibration_report(y[rows], 0.7 * mean[rows], groups=shop[rows])
    assert plain.p_value < 0.5
    assert [scaled.p_value, copied.p_value] == pytest.approx([plain.p_value] * 2)


@pytest.mark.parametrize(
    ("y", "mean"),
    [([0, 0], [3, 4]), ([2.5], [2.5]), ([0, 2.5], [0, 0]), ([1.5, 7, 2], [1.5, 7, 2])],
)
def test_degenerate_values_give_a_whole_report(y, mean):
    report = calibration_report(y, {"a": mean, "b": mean}, kind="value")
    assert 0 <= report.p_value <= 1
    assert "nan" not in report.to_html()


def classes(n=8000):
    rng = np.random.default_rng(0)
    z, site = rng.normal(size=(n, 4)), rng.integers(5, size=n)
    return (z + rng.gumbel(size=z.shape)).argmax(axis=1), z, site


def test_the_audit_of_many_classes_names_the_class_and_the_segment(make_frame):
    y, z, site = classes()
    right, wrong = softmax(z, 1), softmax(z + np.outer(site == 2, [0, 0, 0, 1]), 1)
    words = np.array(list("abcd"))[y]
    report = calibration_report(words, wrong, groups={"site": site})
    assert flagged(report, "class", "field", "value")[0] == ["d", "site", "2"]
    assert report.summary["log_loss"][0] == pytest.approx(log_loss(y, wrong))
    auc = roc_auc_score(y, wrong, multi_class="ovr")
    assert report.summary["auc"][0] == pytest.approx(auc)
    frame = make_frame({f"p{k}": right[:, k] for k in range(4)})
    assert calibration_report(y, frame, groups=site).passed
    both = calibration_report(y, {"wrong": wrong, "right": right}, groups=site)
    assert both.summary["passed"].tolist() == [False, True]
    assert both.summary["log_loss_change_high"][1] < 0
    assert "top label" in both.to_html()


def test_one_class_of_many_is_audited_as_clicks():
    y, z, site = classes(1000)
    proba = softmax(2 * z, 1)
    one = calibration_report(
        y, proba[:, ::-1], groups=site, labels=[3, 2, 1, 0], pos_label=1
    )
    assert str(one) == str(calibration_report(y == 1, proba[:, 1], groups=site))
    with pytest.raises(ValueError, match="needs two classes"):
        calibration_report(y, proba, negative_rate=0.5)
