import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from skcalib._fit.shrinkage import CellSums
from skcalib._fit.smooth import SmoothPrior
from skcalib._math.families import BINOMIAL


@pytest.mark.parametrize("has_missing", [False, True])
def test_the_posterior_is_that_of_a_gaussian_process(has_missing):
    rng = np.random.default_rng(0)
    hessian, observed = rng.uniform(1, 50, 12), rng.normal(size=12)
    prior = SmoothPrior(rng.uniform(1, 9, 12), has_missing)
    fits = prior._fit(hessian * observed, hessian, np.array([[0.5]]))
    noise = np.diag(1 / hessian)
    for factor, mean, variance, evidence in zip(prior._kernels, *fits, strict=True):
        kernel = 0.25 * factor @ factor.T
        gain = kernel @ np.linalg.inv(kernel + noise)
        assert_allclose(mean, gain @ observed)
        assert_allclose(variance, np.diag(kernel - gain @ kernel))
        with_effect, without = (
            multivariate_normal(cov=cov).logpdf(observed)
            for cov in (kernel + noise, noise)
        )
        assert evidence == pytest.approx(with_effect - without)


def test_a_few_clicks_are_rarely_taken_for_a_trend():
    rng, count, rate = np.random.default_rng(0), np.full(64, 100.0), 0.001
    prior, evidence = SmoothPrior(count, False), []
    for _ in range(300):
        clicks = rng.binomial(100, rate, 64)
        expected = count * rate
        sums = CellSums(1.0, False, count, clicks, expected, expected * (1 - rate))
        evidence.append(prior.shrink_levels(sums, BINOMIAL, np.zeros(64))[2])
    # By Markov's inequality, a true Bayes factor passes 20 at most one time in 20.
    assert np.mean(np.array(evidence) > np.log(20)) < 0.05
