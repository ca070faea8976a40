import numpy as np
import pytest

from skcalib._data.bins import N_BUCKETS, search_edges


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("centre", "scale"),
    [(0, 1), (-3, 1e-13), (1e15, 10), (0, 1e30), (0, 1e-320), (2, 0)],
)
def test_equals_a_binary_search(side, dtype, centre, scale):
    rng = np.random.default_rng(0)
    edges = np.sort(centre + scale * rng.standard_t(3, 300).round(2))
    neighbours = [np.nextafter(edges, end) for end in (-np.inf, np.inf)]
    drawn = centre + scale * rng.standard_t(2, N_BUCKETS)
    values = np.concatenate([drawn, edges, *neighbours, [np.nan, np.inf, -np.inf]])
    values = values.astype(dtype)
    expected = np.searchsorted(edges, values, side)
    np.testing.assert_array_equal(search_edges(edges, values, side), expected)
