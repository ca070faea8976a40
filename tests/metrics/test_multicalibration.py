from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from skcalib.metrics import multicalibration_error


def sigmas(frame):
    path = np.append(0, (frame.w * (frame.y - frame.p)).groupby(frame.p).sum().cumsum())
    return np.ptp(path) / np.sqrt((frame.w**2 * frame.p * (1 - frame.p)).sum())


@pytest.mark.parametrize("score", ["p", "tied"])
@pytest.mark.parametrize("max_depth", [1, 3])
def test_it_matches_a_loop_over_segments(log, score, max_depth):
    fields = {"a": log.group % 3, "b": log.user % 2, "c": log.count % 3}
    p = np.where((fields["a"] == 0) & (fields["b"] == 1), 0.5, 1) * log[score] * 0.8
    frame = pd.DataFrame({"y": log.y, "p": p, "w": log.weight, **fields})
    segments = [
        rows
        for depth in range(1, max_depth + 1)
        for names in combinations(fields, depth)
        for _, rows in frame.groupby(list(names))
        if min(rows.p.sum(), (1 - rows.p).sum()) >= 5
    ]
    worst = max(map(sigmas, [frame, *segments]))
    error = worst * np.sqrt(log.weight**2 @ (p * (1 - p))) / log.weight.sum()
    percent = 100 * error / np.average(log.y, weights=log.weight)
    given = {"groups": fields, "max_depth": max_depth, "sample_weight": log.weight}
    for scale, expected in {
        "sigma": worst,
        "absolute": error,
        "relative": percent,
    }.items():
        found = multicalibration_error(log.y, p, scale=scale, **given)
        assert found == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(12))
def test_bands_of_the_score_lose_no_extreme(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([300, 3000, 20_000]))
    p = rng.beta(2, 6, n).round(rng.choice([1, 2, 9])).clip(0.01, 0.99)
    p[rng.random(n) < rng.choice([0, 0.4])] = 0.25
    y, group = rng.random(n) < p * rng.choice([1, 1.1]), rng.integers(3, size=n)
    frame = pd.DataFrame({"y": y, "p": p, "w": 1})
    worst = max(map(sigmas, [frame, *(rows for _, rows in frame.groupby(group))]))
    found = multicalibration_error(y, p, groups=group, scale="sigma")
    assert found == pytest.approx(worst)


@pytest.mark.parametrize(("share", "spread"), [(0.6, 0), (0.6, 0.5), (0.9, 0.5)])
def test_one_large_cluster_is_one_piece_of_evidence(share, spread):
    rng, n, found = np.random.default_rng(0), 20_000, []
    for _ in range(8):
        user = np.where(rng.random(n) < share, 0, rng.integers(1, 60, n))
        p = rng.beta(2, 20, n)
        y = rng.random(n) < p * rng.lognormal(-(spread**2) / 2, spread, 60)[user]
        given = {"groups": {"city": user % 3, "item": rng.integers(3, size=n)}}
        error = multicalibration_error(y, p, clusters=user, **given)
        assert error <= multicalibration_error(y, p, **given)
        found.append(error / (np.sqrt(p @ (1 - p)) / n))
    assert max(found) < 4


def test_a_real_error_shows_beside_a_large_cluster():
    rng, n = np.random.default_rng(0), 30_000
    user = np.where(rng.random(n) < 0.6, 0, rng.integers(1, 3000, n))
    p, city = rng.beta(2, 20, n), user % 3
    y = rng.random(n) < p * np.where(city == 1, 2, 1)
    assert multicalibration_error(y, p, groups=city, clusters=user, scale="sigma") > 8


def test_tied_scores_are_one_step():
    assert multicalibration_error([1] * 50 + [0] * 50, [0.5] * 100) == 0


def test_rare_values_are_pooled_unless_more_are_kept():
    group = np.repeat([0, 1, 2, 3], [400, 300, 100, 100])
    y = np.where(group < 2, np.arange(900) % 2, group == 2)
    given = {"groups": group, "scale": "sigma"}
    assert multicalibration_error(y, [0.5] * 900, **given) == 0
    assert multicalibration_error(y, [0.5] * 900, max_values=4, **given) == 10


def test_one_click_in_a_tiny_segment_does_not_dominate():
    y, group = np.arange(10_000) % 1000 == 0, np.arange(10_000) < 10
    assert multicalibration_error(y, [0.001] * 10_000, groups=group, scale="sigma") < 1


def test_certain_scores_have_no_noise():
    assert multicalibration_error([0, 1], [0, 1], scale="sigma") == 0
    assert multicalibration_error([1, 1], [0, 1], scale="sigma") == np.inf
    assert multicalibration_error([1, 1], [0, 1]) == 0.5
    p, group = [0, 1] * 10 + [0.5] * 20, np.arange(40) < 20
    assert multicalibration_error([1] * 40, p, groups=group, scale="sigma") == np.inf


@pytest.mark.parametrize("kept", [1, 0.05])
def test_calibrated_scores_wander_like_brownian_motion(kept):
    rng, found = np.random.default_rng(0), []
    for _ in range(100):
        p = rng.beta(2, 20, 10_000)
        y = rng.random(len(p)) < p
        rows = y | (rng.random(len(p)) < kept)
        given = {"sample_weight": np.where(y, 1, 1 / kept)[rows], "scale": "sigma"}
        found.append(multicalibration_error(y[rows], p[rows], **given))
    assert np.mean(found) == pytest.approx(2 * np.sqrt(2 / np.pi), abs=0.15)
