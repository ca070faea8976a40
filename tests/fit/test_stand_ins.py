import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from skcalib._engine.memory import MemorySource
from skcalib._engine.rows import Rows
from skcalib._fit.global_curve import fit_global_curve, fit_smooth_curve
from skcalib._fit.histogram import score_histogram
from skcalib._fit.stand_ins import LEVELLING_COST, find_stand_ins
from skcalib._math.link import to_logit
from skcalib._model.curves import compose, interpolate, straight_line


def histogram(p, y, weight=None, importance=None):
    rows = Rows(to_logit(p), y.astype(float), weight, importance)
    return score_histogram(MemorySource(rows))


def draw(rng, n=40_000):
    p = expit(rng.normal(-2.5, 1, n))
    return p, rng.random(n) < p


@pytest.mark.parametrize(
    "values", [[0], [1], [1e-7], [0.5], [0, 1e-5, 0.6, 1]], ids=str
)
def test_stand_ins_are_found_with_their_rates(values):
    p, y = draw(np.random.default_rng(0))
    parts = np.arange(2000 * len(values)).reshape(-1, 2000)
    p[parts] = np.array(values)[:, None]
    stand_ins = find_stand_ins(histogram(p, y))
    assert_allclose(stand_ins.found.score, to_logit(np.array(values)), atol=1e-3)
    assert_allclose(expit(stand_ins.logit), y[parts].mean(axis=1), rtol=0.03)


@pytest.mark.parametrize("kind", ["plain", "curved and rounded", "heavy rows"])
def test_real_scores_are_not_set_aside(kind):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        (p, y), weight = draw(rng), None
        if kind == "curved and rounded":
            z = to_logit(p).round()
            p, y = expit(z), rng.random(len(z)) < expit(z + 0.1 * (z + 2.5) ** 2)
        elif kind == "heavy rows":
            weight = rng.lognormal(0, 1.5, len(p))
        assert not len(find_stand_ins(histogram(p, y, weight, weight)).logit)


def test_zeros_without_clicks_do_not_mean_never():
    p, y = draw(np.random.default_rng(0))
    p[:50], y[:50] = 0, False
    assert 1e-4 < expit(find_stand_ins(histogram(p, y)).logit.item()) < 1 / 50


def test_levelling_off_costs_the_real_scores_no_more_than_stated():
    p, y = draw(np.random.default_rng(0))
    # Zeros with the clicks of low scores are in order, but above the lowest of those.
    p[:10_000], y[:10_000] = 0, np.arange(10_000) < 10_000 * np.quantile(p, 0.1)
    curve = find_stand_ins(histogram(p, y)).level_off(straight_line(1, 0))
    real = p[10_000:]
    after, before = (
        -np.mean(real * np.log(q) + (1 - real) * np.log1p(-q))
        for q in (expit(interpolate(curve, to_logit(real))), real)
    )
    assert 0.5 * LEVELLING_COST < after / before - 1 < 1.3 * LEVELLING_COST


@pytest.mark.parametrize("seed", range(60))
def test_a_levelled_curve_increases_and_imputed_scores_have_their_rates(seed):
    rng = np.random.default_rng(seed)
    values = np.r_[
        0, 1e-12, 1e-4, 0.05, 0.5, 0.999, 1, rng.beta(1, 5, rng.choice([1, 200]))
    ]
    shares = rng.dirichlet(np.full(len(values), 0.3))
    rates = np.where(rng.random(len(values)) < 0.8, values, rng.random(len(values)))
    drawn = rng.choice(len(values), rng.choice([30, 1000, 20_000]), p=shares)
    y = rng.random(len(drawn)) < rates[drawn]
    y[:2] = False, True
    whole = histogram(values[drawn], y)
    stand_ins = find_stand_ins(whole)
    curve = fit_smooth_curve(stand_ins.real)
    x, heights = stand_ins.level_off(curve)
    assert (np.diff(x) > 0).all()
    at, real = stand_ins.found.score, stand_ins.real.score
    assert (np.diff(interpolate((x, heights), real)) > 0).all()
    if not stand_ins._contradicts_order().any():
        assert (np.diff(heights) > 0).all()
    imputed = interpolate(curve, stand_ins.impute(curve, at))
    assert_allclose(imputed, stand_ins.logit, atol=1e-6)
    assert_allclose(
        interpolate(fit_global_curve(whole), at), stand_ins.logit, atol=1e-6
    )


def test_composed_curves_agree_with_one_after_the_other():
    rng = np.random.default_rng(0)
    inner, outer = (tuple(rng.random((2, 6)).cumsum(axis=1)) for _ in range(2))
    at = np.linspace(-5, 10, 500)
    expected = interpolate(outer, interpolate(inner, at))
    assert_allclose(interpolate(compose(outer, inner), at), expected, atol=1e-10)
