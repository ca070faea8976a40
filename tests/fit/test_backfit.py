import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import TweedieRegressor

from skcalib._engine.memory import MemorySource
from skcalib._engine.rows import Rows
from skcalib._fit.backfit import Backfit
from skcalib._math.families import BINOMIAL, Tweedie
from skcalib._model.curves import Curves
from skcalib._model.tables import Cells
from tests.peers import logistic


@pytest.mark.parametrize("family", [BINOMIAL, Tweedie(1.5, 1.0)])
def test_large_cells_of_correlated_fields_converge_to_the_linear_model(family):
    rng, n = np.random.default_rng(0), 30_000
    z, a = rng.normal(size=n), rng.integers(3, size=n)
    b = np.where(rng.random(n) < 0.4, a, rng.integers(3, size=n))
    mean = family.mean(z * (1 + 0.3 * (a - 1) - 0.3 * (b - 1)) + 0.6 * (a - b))
    design = np.hstack([np.eye(3)[a], np.eye(3)[b][:, 1:]])
    design = np.hstack([design, design * z[:, None]])
    if family is BINOMIAL:
        y, peer = (rng.random(n) < mean) * 1.0, logistic(1e-12, fit_intercept=False)
    else:
        y = rng.gamma(rng.poisson(2 * mean**0.5), mean**0.5 / 2)
        peer = TweedieRegressor(power=1.5, alpha=0, fit_intercept=False)
    expected = design @ peer.set_params(tol=1e-8).fit(design, y).coef_.ravel()

    source = MemorySource(Rows(z, y, codes=[a, b]))
    fit = Backfit(source, Curves.line(), family)
    tables = [fit.add(Cells.of_codes(field, np.arange(3))) for field in (0, 1)]
    for _ in range(12):
        fit.sweep(tables)
        fit.refit_line()
    fitted = fit.to_map()
    found = fitted.evaluate(z, fitted.locate(z, [a, b]))[1]
    # Shrinkage leaves a gap, which is far below the effects of about 0.7.
    assert np.std(found - expected) < 0.01
    assert_allclose(found, *source.each(lambda rows: rows.state["current"]), atol=1e-9)
