import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skcalib._engine.rows import add_up
from skcalib._math import sums as cells
from skcalib._math.sums import Keyed, combine
from skcalib._model import tables
from skcalib._model.tables import Cells


@pytest.mark.parametrize("size", [5, 2000, 10**9, 2**62])
def test_streamed_sums_agree_with_pandas(size, monkeypatch):
    monkeypatch.setattr(cells, "PENDING_CELLS", 10)
    rng = np.random.default_rng(0)
    keys, values = rng.choice(rng.integers(size, size=300), 1000), rng.normal(size=1000)
    parts = np.array_split(np.arange(1000), 7)
    (sums,) = add_up(
        [Keyed(keys[part], size, {"n": None, "sum": values[part]})] for part in parts
    )
    expected = pd.Series(values).groupby(keys).agg(["size", "sum"])
    assert_array_equal(sums.keys, expected.index)
    assert_allclose(np.c_[sums["n"], sums["sum"]], expected)


@pytest.mark.parametrize("cuts", [[1, 400, 450], [400, 401, 420], [60, 500]])
def test_combined_blocks_of_any_length_agree_with_pandas(cuts, monkeypatch):
    """The first block decides how the totals are kept, and the others may differ."""
    monkeypatch.setattr(cells, "MIN_COMBINED_ROWS", 1)
    rng = np.random.default_rng(0)
    keys, values = (
        2 * rng.integers(50, size=(2, 1000), dtype="u1"),
        rng.normal(size=1000),
    )

    def block(part):
        shared = {"n": None, "sum": values[part]}
        other = {"n": None, "sum": -values[part]}
        pairs = zip(keys[[0, 1, 1]], [shared, shared, other], strict=True)
        return combine(Keyed(by[part], 100, terms) for by, terms in pairs)

    found = add_up(map(block, np.split(np.arange(1000), cuts)))
    for sums, by, sign in zip(found, keys[[0, 1, 1]], [1, 1, -1], strict=True):
        expected = pd.Series(sign * values).groupby(by).agg(["size", "sum"])
        assert_array_equal(sums.keys, expected.index)
        assert_allclose(np.c_[sums["n"], sums["sum"]], expected)


@pytest.mark.parametrize("dense_pairs", [0, 10**6])
def test_cells_are_found_as_in_a_dictionary(dense_pairs, monkeypatch):
    monkeypatch.setattr(tables, "DENSE_PAIRS", dense_pairs)
    rng = np.random.default_rng(0)
    codes, parents = np.unique(rng.integers(20, size=(2, 150)), axis=1)
    known = {pair: i for i, pair in enumerate(zip(parents, codes, strict=True))}
    asked = rng.integers(25, size=(2, 1000))
    expected = [known.get(tuple(pair), len(known)) for pair in asked.T]
    assert_array_equal(Cells(0, 0, parents, codes).find(*asked), expected)
