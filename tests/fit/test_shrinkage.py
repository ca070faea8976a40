import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit

from skcalib._engine.rows import Rows
from skcalib._fit import priors
from skcalib._fit.shrinkage import RowStatistics, estimate_cells
from skcalib._math.sums import sum_by


def estimate(cell, z, y, slopes=True):
    rows = Rows(z, y * 1.0, state={"base": z, "logit": z})
    statistics = RowStatistics(rows, np.zeros(len(z)), slopes).statistics
    return estimate_cells(sum_by(cell, statistics).values)


def test_levels_are_those_of_a_mixture_of_beta_binomial_models(monkeypatch):
    monkeypatch.setattr(priors, "CHUNK", 2)
    n, clicks, p = np.array([1, 10, 500]), np.array([1, 0, 70]), 0.1
    y = np.concatenate([np.arange(a) < b for a, b in zip(n, clicks, strict=True)])
    found = estimate(np.repeat(range(3), n), np.full(len(y), logit(p)), y, False)

    a, b = (1 / (share * priors.LEVEL_PRIOR_SDS**2) for share in (1 - p, p))
    factor = stats.betabinom.pmf(clicks, n, a, b) / stats.binom.pmf(clicks, n, p)
    moment = factor * (clicks + a) / (n + a + b)
    # Rows mix these priors: no difference, then each width.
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
