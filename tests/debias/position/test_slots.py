"""How a column of positions is read."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skcalib._data.slots import Slots


def fit(values, counts=1):
    X = np.repeat(values, counts)[:, None]
    return Slots.fit(X, 0, None, np.ones(len(X)))


def test_scaled_positions_stay_distinct_in_any_precision():
    scaled = (np.arange(25) - 12) / 7.3
    slots = fit(scaled, 5)
    assert slots.reference == 0
    assert_array_equal(slots.read(scaled.astype(np.float32)[:, None]), np.arange(25))


def test_a_measurement_is_cut_at_deciles():
    depth = np.linspace(0, 1, 1000)
    assert fit(depth).positions == pytest.approx(depth.reshape(10, -1).mean(axis=1))


@pytest.mark.parametrize(
    ("values", "counts", "reference"),
    [
        ([-1, 1, 2, 3], [2, 50, 50, 50], 1),
        ([-1, 0, 1, 2], [80, 50, 50, 50], 0),
        ([0, 1, 2, 3], [2, 50, 50, 50], 1),
        ([-2.5, -0.5, 0.5, 1.5], [2, 50, 50, 50], -0.5),
        (["", "a", "b"], [2, 50, 50], "a"),
        ([0, 1, 2, 3], [40, 50, 50, 50], 0),
        ([-1.0, 1.0], [50, 50], -1),
    ],
)
def test_a_placeholder_is_not_the_reference(values, counts, reference):
    slots = fit(values, counts)
    assert slots.positions[slots.reference] == reference


def test_numbers_and_names_are_not_mixed_up():
    with pytest.raises(TypeError, match="held numbers at fit"):
        fit([1, 2]).read(np.array([["1"]]))
