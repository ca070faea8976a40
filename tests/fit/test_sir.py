import numpy as np
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.isotonic import IsotonicRegression

from skcalib._fit.sir import blended_sir, plain_sir
from skcalib._model.curves import interpolate, straight_line


def test_the_published_curve_has_the_rates_of_an_isotonic_regression_of_its_bins():
    rng = np.random.default_rng(0)
    p = np.sort(rng.uniform(0.2, 0.6, 2000))
    y = (rng.random(2000) < p) * 1.0
    rates = y.reshape(20, 100).mean(axis=1)
    expected = np.unique(IsotonicRegression().fit_transform(range(20), rates).round(9))
    assert_allclose(plain_sir(p, np.ones(2000), y, 100)[1][1:-1], expected)


def test_a_group_gets_a_shape_only_where_its_parent_is_wrong():
    rng, score, parent = np.random.default_rng(0), np.linspace(-3, 1, 200), (1, 0)
    weight, step = np.full(200, 500.0), np.where(score < -1, -2.0, 0.0)
    right, wrong = (rng.binomial(500, expit(z)) for z in (score, step))
    assert blended_sir(straight_line(*parent), score, weight, right) is None
    found = interpolate(
        blended_sir(straight_line(*parent), score, weight, wrong), score
    )
    assert np.median(np.abs(found - step)) < 0.05
    assert (np.diff(found) > 0).all()
