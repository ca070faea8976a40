import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skcalib._engine.rows import add_up
from skcalib._math import sums as cells
from skcalib._math.sums import Keyed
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


@pytest.mark.parametrize("dense_pairs", [0, 10**6])
def test_cells_are_found_as_in_a_dictionary(dense_pairs, monkeypatch):
    monkeypatch.setattr(tables, "DENSE_PAIRS", dense_pairs)
    rng = np.random.default_rng(0)
    codes, parents = np.unique(rng.integers(20, size=(2, 150)), axis=1)
    known = {pair: i for i, pair in enumerate(zip(parents, codes, strict=True))}
    asked = rng.integers(25, size=(2, 1000))
    expected = [known.get(tuple(pair), len(known)) for pair in asked.T]
    assert_array_equal(Cells(0, 0, parents, codes).find(*asked), expected)
