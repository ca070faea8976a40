import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit

from skcalib._engine.rows import Rows, add_up
from skcalib._fit import shrinkage
from skcalib._fit.shrinkage import CellSums, RowStatistics, estimate_cells
from skcalib._math.families import BINOMIAL


def estimate(cell, z, y, slopes=True):
    rows = Rows(z, y * 1.0, state={"base": z, "current": z})
    statistics = RowStatistics(rows, BINOMIAL, np.zeros(len(z)), slopes)
    (sums,) = add_up([[statistics.by(cell, cell.max() + 1)]])
    return estimate_cells(CellSums.of(sums), BINOMIAL)


def test_levels_are_those_of_a_mixture_of_beta_binomial_models(monkeypatch):
    monkeypatch.setattr(shrinkage, "CHUNK", 2)
    n, clicks, p = np.array([1, 10, 500]), np.array([1, 0, 70]), 0.1
    y = np.concatenate([np.arange(a) < b for a, b in zip(n, clicks, strict=True)])
    found = estimate(np.repeat(range(3), n), np.full(len(y), logit(p)), y, False)

    a, b = (1 / (share * shrinkage.LEVEL_PRIOR_SDS**2) for share in (1 - p, p))
    factor = stats.betabinom.pmf(clicks, n, a, b) / stats.binom.pmf(clicks, n, p)
    moment = factor * (clicks + a) / (n + a + b)
    # Rows mix these priors: no difference, then each standard deviation.
    factor, moment = np.vstack([np.ones(3), factor]), np.vstack([np.full(3, p), moment])
    mixtures = np.vstack([np.eye(8)[1:], 0.995 * np.eye(8)[:5] + 0.005 * np.eye(8)[6]])
    evidence = (mixtures @ factor).prod(axis=1) / len(mixtures)
    rate = (p + evidence @ (mixtures @ moment / (mixtures @ factor))) / (
        1 + evidence.sum()
    )
    assert found.evidence == pytest.approx(np.log(evidence.sum()), abs=1e-6)
    assert_allclose(expit(logit(p) + found.level), rate, rtol=1e-6)


@pytest.mark.parametrize("rows_per_cell", [1, 2, 10])
@pytest.mark.parametrize("centre", [-4, 0])
def test_many_thin_cells_of_noise_are_no_evidence(rows_per_cell, centre):
    rng = np.random.default_rng(0)
    z = rng.normal(centre, 1.5, 100_000)
    found = estimate(
        np.arange(len(z)) // rows_per_cell, z, rng.random(len(z)) < expit(z)
    )
    assert found.evidence < 3


def test_slopes_are_those_of_a_mixture_of_normal_models():
    rng = np.random.default_rng(0)
    hessian, observed = rng.uniform(1, 200, 9), rng.normal(0, 0.2, 9)
    slopes, evidence = shrinkage.INDEPENDENT.shrink_slopes(hessian * observed, hessian)

    variance = np.append(0, shrinkage.SLOPE_PRIOR_SDS**2)[:, None]
    density = stats.norm.pdf(observed, 0, np.sqrt(variance + 1 / hessian)).prod(axis=1)
    means = observed * variance / (variance + 1 / hessian)
    weights = density * [6, 1, 1, 1, 1, 1, 1]
    assert_allclose(slopes, np.average(means, axis=0, weights=weights))
    assert evidence == pytest.approx(np.log(density[1:].mean() / density[0]))


def test_large_cells_get_their_own_level_and_slope():
    rng = np.random.default_rng(0)
    cell, z = rng.integers(3, size=150_000), rng.normal(-1, 1, 150_000)
    shift, slope = np.array([0.2, 0, -0.2]), np.array([-0.1, 0.1, 0])
    y = rng.random(len(z)) < expit(z + shift[cell] + slope[cell] * z)
    found = estimate(cell, z, y)
    assert_allclose([found.shift, found.slope], [shift, slope], atol=0.04)
