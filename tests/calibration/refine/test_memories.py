"""The smoother over bands of age, against the dense Gaussian posterior."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skcalib._fit.online.memories import fit_variances, smooth


@pytest.mark.parametrize("seed", range(3))
def test_the_smoother_gives_the_exact_posterior(seed):
    rng, n = np.random.default_rng(seed), 6
    gradient, hessian = rng.normal(size=n), rng.exponential(size=n)
    variances = rng.exponential(size=n)
    # A band's coefficient is the sum of its own component and all older ones.
    design = np.triu(np.ones((n, n)))
    covariance = np.linalg.inv(design.T * hessian @ design + np.diag(1 / variances))
    sums = np.cumsum([gradient, hessian], axis=1)[..., None]
    posterior = smooth(sums, variances[:, None])
    assert_allclose(posterior.components[:, 0], covariance @ design.T @ gradient)
    assert_allclose(posterior.variance, covariance.sum())


def test_the_prior_variances_are_recovered():
    rng, n_cells, truth = np.random.default_rng(0), 5000, np.array([0, 0.2, 0.5])
    steps = rng.normal(size=(3, n_cells)) * np.sqrt(truth)[:, None]
    hessian = np.full((3, n_cells), 20.0)
    gradient = rng.normal(hessian * steps[::-1].cumsum(axis=0)[::-1], np.sqrt(hessian))
    sums, variances = np.cumsum([gradient, hessian], axis=1), np.zeros((3, 1))
    term = np.zeros(n_cells, dtype=int)
    for _ in range(10):
        variances, _ = fit_variances(sums, variances, np.zeros(1), term)
    assert_allclose(variances[:, 0], truth, atol=0.04)
