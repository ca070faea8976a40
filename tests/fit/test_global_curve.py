"""The histogram, and the lines and curves that are fitted to it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import expit
from scipy.stats import chi2
from sklearn.metrics import log_loss

from skcalib._engine.memory import MemorySource
from skcalib._engine.rows import Rows
from skcalib._fit.global_curve import fit_smooth_curve, make_increasing
from skcalib._fit.histogram import score_histogram
from skcalib._fit.platt import fit_platt, needs_intercept
from skcalib._model.curves import interpolate
from tests.peers import logistic


def histogram(z, y):
    return score_histogram(MemorySource(Rows(z, y.astype(float))))


def test_the_histogram_agrees_with_a_group_by():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"z": rng.normal(0, 5, 3000).round(1), "y": rng.random(3000) < 0.3}
    )
    found = histogram(rows["z"].to_numpy(), rows["y"].to_numpy())
    expected = rows.groupby("z")["y"].agg(["size", "sum"]).reset_index()
    assert_allclose(
        np.c_[found.score, found.weight, found.observed], expected, atol=1e-12
    )
    assert (found.axis.upper_edge(found.bins - 1) < found.score).all()
    assert (found.score < found.axis.upper_edge(found.bins)).all()


@pytest.mark.parametrize("shift", np.linspace(0, 0.6, 7))
def test_the_line_and_its_intercept_test_agree_with_logistic_regression(shift):
    rng = np.random.default_rng(0)
    z = rng.normal(-2, 1.5, (3000, 1))
    y = rng.random(3000) < expit(0.7 * z[:, 0] + shift)
    without, peer = (
        logistic(1e-12, tol=1e-10, fit_intercept=choice).fit(z, y)
        for choice in (False, True)
    )
    scores = histogram(z[:, 0], y)
    expected = peer.coef_.item(), peer.intercept_.item()
    assert_allclose(fit_platt(scores)[:2], expected, atol=1e-4)
    a, b = (log_loss(y, m.predict_proba(z), normalize=False) for m in (without, peer))
    assert needs_intercept(scores) == (chi2.sf(2 * (a - b), 1) < 0.01)


@pytest.mark.parametrize("slope", [0.5, 1, 2])
def test_the_curve_carries_on_with_the_line(slope):
    rng = np.random.default_rng(0)
    z = rng.uniform(-2, 0, 20_000)
    scores = histogram(z, rng.random(len(z)) < expit(slope * np.maximum(z, -1.7)))
    heights = interpolate(fit_smooth_curve(scores), np.array([-5, -3, 1, 3.0]))
    assert_allclose(np.diff(heights)[::2] / 2, fit_platt(scores)[0])


def test_make_increasing_solves_its_least_squares_problem():
    rng = np.random.default_rng(0)
    x, y, weight = np.arange(8.0), rng.normal(size=8), rng.uniform(1, 3, 8)
    rises = optimize.LinearConstraint(np.diff(np.eye(8), axis=0), 0.1)
    best = optimize.minimize(
        lambda h: weight @ (h - y) ** 2, x, constraints=rises, tol=1e-12
    )
    assert_allclose(make_increasing(x, y, weight, 0.1), best.x, atol=1e-5)
