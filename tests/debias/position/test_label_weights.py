import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from skcalib._math.label_weights import offset_labels, product_labels


@pytest.mark.parametrize(
    ("labels", "click_rate"),
    [
        (product_labels, lambda effect, z: effect * expit(z)),
        (offset_labels, lambda effect, z: expit(z + np.log(effect))),
    ],
)
def test_the_weighted_loss_has_the_gradient_of_the_likelihood(labels, click_rate):
    rng = np.random.default_rng(0)
    y, effect, z = rng.integers(2, size=50), rng.uniform(size=50), rng.normal(size=50)

    def loss(z):
        return -np.log(np.where(y, click_rate(effect, z), 1 - click_rate(effect, z)))

    weight = labels(y, effect, expit(z))
    gradient = weight.sum(axis=1) * expit(z) - weight[:, 1]
    assert_allclose(gradient, (loss(z + 1e-5) - loss(z - 1e-5)) / 2e-5, atol=1e-7)
