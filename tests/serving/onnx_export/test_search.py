"""The searches agree with NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skcalib.serving._onnx.graph import Graph, Tensor
from skcalib.serving._onnx.search import MAX_TREE_EDGES, count_edges
from tests.serving.onnx_export.runtime import session_of


@pytest.mark.parametrize("n_edges", [0, 1, 2, 63, 64, MAX_TREE_EDGES + 1])
def test_count_edges_equals_searchsorted(n_edges):
    edges = np.sort(np.random.default_rng(n_edges).normal(size=n_edges).round(3))
    at = np.r_[edges, np.nextafter(edges, -9), np.nextafter(edges, 9), -np.inf, np.inf]
    numbers = Tensor(Graph(), "at", at.dtype)
    exported = numbers.graph.model([numbers], count_edges(numbers, edges), 1, {})
    (count,) = session_of(exported).run(None, {"at": at})
    assert_array_equal(count, np.searchsorted(edges, at, side="right"))
