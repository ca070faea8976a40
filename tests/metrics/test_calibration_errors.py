import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss

from skcalib._math.ranks import quantile_bins
from skcalib._math.view_error import sampled_view_error
from skcalib.metrics import (
    cal_n,
    expected_calibration_error,
    field_ece,
    field_rce,
    gc_n,
    mdce,
    normalized_entropy,
    pcoc,
)


def test_pcoc_is_the_ratio_of_weighted_means(log):
    predicted, seen = (np.average(v, weights=log.weight) for v in (log.p, log.y))
    assert pcoc(log.y, log.p, sample_weight=log.weight) == pytest.approx(
        predicted / seen
    )


def test_a_batch_of_one_class_keeps_its_meaning():
    assert pcoc([1, 1], [0.9, 0.9]) == pytest.approx(0.9)
    assert pcoc([0, 0], [0.9, 0.9]) == normalized_entropy([0, 0], [0.9, 0.9]) == np.inf
    assert pcoc([0, 0], [0, 0]) == 1
    assert expected_calibration_error([0, 0], [0.9, 0.9]) == pytest.approx(0.9)
    assert expected_calibration_error([1, 1], [0.9, 0.9]) == pytest.approx(0.1)


def test_normalized_entropy_matches_scikit_learn(log):
    constant = np.full(len(log.y), np.average(log.y, weights=log.weight))
    loss, base = (
        log_loss(log.y, p, sample_weight=log.weight) for p in (log.p, constant)
    )
    found = normalized_entropy(log.y, log.p, sample_weight=log.weight)
    assert found == pytest.approx(loss / base)


def test_normalized_entropy_is_finite_for_certain_mistakes():
    assert 10 < normalized_entropy([1, 0], [0.0, 1.0]) < np.inf


@pytest.mark.parametrize("strategy", ["quantile", "uniform"])
def test_ece_matches_scikit_learns_calibration_curve(log, strategy):
    seen, predicted = calibration_curve(log.y, log.p, n_bins=6, strategy=strategy)
    rows = np.histogram(log.p, 6, (0, 1))[0] if strategy == "uniform" else np.ones(6)
    expected = np.average(np.abs(seen - predicted), weights=rows[rows > 0])
    found = expected_calibration_error(log.y, log.p, n_bins=6, strategy=strategy)
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("strategy", ["quantile", "uniform"])
def test_ece_uses_the_mean_score_and_keeps_ties_together(strategy):
    found = expected_calibration_error([1] + [0] * 99, [0.01] * 100, strategy=strategy)
    assert found == pytest.approx(0)


def test_multiclass_ece_is_that_of_the_top_label():
    proba = [[0.7, 0.2, 0.1], [0.1, 0.7, 0.2], [0.25, 0.25, 0.5], [0.5, 0.25, 0.25]]
    expected = pytest.approx((abs(1 - 1.4) + abs(2 - 1.0)) / 4)
    assert expected_calibration_error([0, 0, 2, 0], proba) == expected
    assert expected_calibration_error(list("abca"), proba) == pytest.approx(0.4)
    assert (
        expected_calibration_error(list("aaca"), proba, labels=list("abc")) == expected
    )
    with pytest.raises(ValueError, match="3 columns for 2 classes"):
        expected_calibration_error(list("aaca"), proba)
    with pytest.raises(ValueError, match="sum to 1"):
        expected_calibration_error([0, 1], [[0.1, 0.1, 0.1]] * 2)


def reference_cal_n(y, p, n_bins):
    ratios = [p[rows].sum() / y[rows].sum() for rows in np.split(p.argsort(), n_bins)]
    return np.sqrt(np.mean([(max(r, 1 / r) - 1) ** 2 for r in ratios]))


def test_cal_n_matches_a_loop_over_bins(log):
    expected = reference_cal_n(log.y, log.p, 4)
    assert cal_n(log.y, log.p, n_bins=4) == pytest.approx(expected)


def test_gc_n_bins_within_groups_and_weights_them_by_rows(log):
    group = np.arange(600) < 150
    small, large = (reference_cal_n(log.y[g], log.p[g], 3) for g in (group, ~group))
    found = gc_n(log.y, log.p, groups=group, n_bins=3)
    assert found == pytest.approx(0.25 * small + 0.75 * large)


@pytest.mark.parametrize(("p", "error"), [(0.2, 3), (0.01, 0), (0, 0)])
def test_a_bin_without_clicks_gets_at_most_half_of_one(p, error):
    assert cal_n([0] * 10, [p] * 10) == pytest.approx(error)


def test_field_errors_match_a_pandas_groupby(log):
    frame = pd.DataFrame({"n": 1, "y": log.y, "p": log.p}).mul(log.weight, axis=0)
    sums = frame.groupby(log.user).sum()
    gap, n = (sums.y - sums.p).abs(), sums.n.sum()
    given = {"groups": log.user, "sample_weight": log.weight}
    assert field_ece(log.y, log.p, **given) == pytest.approx(gap.sum() / n)
    relative = (sums.n * gap / (sums.y + 0.01 * sums.n)).sum() / n
    assert field_rce(log.y, log.p, **given) == pytest.approx(relative)


def test_sampled_views_match_a_loop_over_bins(log):
    rng, residual = np.random.default_rng(0), log.p - log.y
    shuffles = [rng.permutation(600) for _ in range(5)]
    views = [np.abs(residual[s].reshape(12, 50).mean(axis=1)).mean() for s in shuffles]
    found = sampled_view_error(residual, np.ones(600), shuffles, 12)
    assert found == pytest.approx(np.sqrt(np.mean(np.square(views))))


@pytest.mark.parametrize("bin_size", [30, 100, 5000])
def test_closed_form_mdce_is_the_limit_of_many_views(log, bin_size):
    given = {"bin_size": bin_size, "sample_weight": log.count}
    sampled = mdce(log.y, log.p, n_views=300, random_state=0, **given)
    assert mdce(log.y, log.p, **given) == pytest.approx(sampled, rel=0.04)


def test_sampled_mdce_unpacks_an_aggregated_log():
    given = {"bin_size": 100, "n_views": 20, "random_state": 0}
    packed = mdce([1, 0], [0.1, 0.1], sample_weight=[100, 900], **given)
    assert packed == mdce([1] * 100 + [0] * 900, [0.1] * 1000, **given)
    with pytest.raises(ValueError, match="n_views=None"):
        mdce([1, 0], [0.1, 0.1], sample_weight=[1e9, 1e9], **given)


@pytest.mark.parametrize("n_bins", [1, 3, 10, 1000])
@pytest.mark.parametrize("score", ["p", "tied"])
def test_a_whole_log_is_binned_as_one_group_would_be(log, score, n_bins):
    for weight in (np.ones(600), log.weight, log.count + 1.0):
        as_group = quantile_bins(log[score], weight, n_bins, np.zeros(600, dtype=int))
        assert (quantile_bins(log[score], weight, n_bins) == as_group).all()
