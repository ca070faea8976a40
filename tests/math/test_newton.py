import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from skcalib._math.families import BINOMIAL
from skcalib._math.newton import minimize
from tests.peers import logistic


@pytest.mark.parametrize("start", [0.0, 8.0])
@pytest.mark.parametrize("unit", [1.0, 1e6])
def test_it_finds_the_logistic_regression_from_afar_and_in_any_unit(start, unit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 2))
    y = rng.random(500) < expit(X @ [1, -2])
    design = X * [1, unit]

    def objective(theta):
        loss, gradient, hessian = BINOMIAL.loss_terms(design @ theta, y, np.ones(500))
        return loss, gradient @ design, design.T * hessian @ design

    found = minimize(objective, np.array([start, 0]), 1e-10)[0]
    peer = logistic(1e-12, tol=1e-10, fit_intercept=False).fit(X, y)
    assert_allclose(found * [1, unit], peer.coef_[0], rtol=1e-4)
