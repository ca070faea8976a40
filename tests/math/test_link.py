import numpy as np
from numpy.testing import assert_allclose
from scipy.special import expit, logit

from skcalib._math import link


def test_ordinary_numbers_get_the_exact_logit_and_sigmoid():
    p = np.r_[np.logspace(-12, -1, 30), 1 - np.logspace(-1, -12, 30)]
    assert_allclose(link.to_logit(p), logit(p))
    assert_allclose(link.to_probability(logit(p)), expit(logit(p)))


def test_extreme_numbers_stay_finite_and_in_order():
    p = np.r_[0, np.logspace(-300, -1, 100), 1]
    z = link.to_logit(p)
    assert np.isfinite(z).all()
    assert (np.diff(z) > 0).all()
    assert_allclose([link.to_logit_one(value) for value in p], z)
    back = link.to_probability(np.linspace(-2000, 30, 200))
    assert (np.diff(np.r_[0, back, 1]) > 0).all()
