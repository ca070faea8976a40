import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from sklearn.metrics import log_loss, mean_tweedie_deviance

from skcalib._math.families import BINOMIAL, GammaPoisson, Tweedie

rng = np.random.default_rng(0)
Z, WEIGHT = rng.normal(size=50), rng.uniform(1, 3, 50)
CLICKS = (rng.random(50) < 0.3) * 1.0
VALUES = CLICKS * rng.lognormal(size=50)
CASES = [(BINOMIAL, CLICKS)] + [(Tweedie(p, 2.5), VALUES) for p in (1, 1.3, 1.9, 2)]


def test_the_binomial_loss_is_the_log_loss():
    expected = log_loss(CLICKS, expit(Z), sample_weight=WEIGHT, normalize=False)
    assert BINOMIAL.loss_terms(Z, CLICKS, WEIGHT)[0] == pytest.approx(expected)


@pytest.mark.parametrize("power", [1, 1.3, 1.9, 2])
def test_the_tweedie_loss_is_half_the_deviance(power):
    y = VALUES + (power == 2)
    deviance = mean_tweedie_deviance(y, np.exp(Z), sample_weight=WEIGHT, power=power)
    loss = Tweedie(power, 2.5).loss_terms(Z, y, WEIGHT)[0]
    assert loss == pytest.approx(deviance * WEIGHT.sum() / 2 / 2.5)


@pytest.mark.parametrize(("family", "y"), CASES)
def test_derivatives_agree_with_finite_differences(family, y):
    _, gradient, hessian = family.loss_terms(Z, y, WEIGHT)
    for i, step in enumerate(1e-5 * np.eye(len(Z))):
        up, down = (family.loss_terms(Z + s, y, WEIGHT) for s in (step, -step))
        assert (up[0] - down[0]) / 2e-5 == pytest.approx(gradient[i], abs=1e-6)
        assert (up[1] - down[1])[i] / 2e-5 == pytest.approx(hessian[i], abs=1e-6)


@pytest.mark.parametrize(("family", "y"), CASES)
def test_events_give_the_gradient_and_the_expected_hessian(family, y):
    mean = family.mean(Z)
    gradient = family.loss_terms(Z, y, WEIGHT)[1]
    assert_allclose(WEIGHT * family.in_events(mean - y, mean), gradient)
    assert_allclose(
        WEIGHT * family.hessian(mean), family.loss_terms(Z, mean, WEIGHT)[2]
    )
    constant = np.full(len(y), family.best_constant(y, WEIGHT))
    assert family.loss_terms(constant, y, WEIGHT)[1].sum() == pytest.approx(0, abs=1e-9)


def test_gamma_priors_give_the_negative_binomial_and_the_documented_multiplier():
    observed, expected = np.array([0.0, 3, 900]), np.array([0.1, 1.5, 1000])
    cells, sds = GammaPoisson(observed, expected, np.full(3, 1e4)), np.c_[[0.05, 0.7]]
    a = sds**-2
    marginal = stats.nbinom.logpmf(observed, a, a / (a + expected))
    null = stats.poisson.logpmf(observed, expected)
    assert_allclose(cells.evidence(sds), marginal - null, atol=1e-6)
    level, _ = cells.posterior(sds, np.c_[[0.0, 1.0]])
    assert_allclose(np.exp(level), (observed + a[1]) / (expected + a[1]))
    fitted = stats.poisson.logpmf(observed, expected * np.exp(level))
    assert cells.log_likelihood_ratio(level) == pytest.approx((fitted - null).sum())
