import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skcalib._data import views
from skcalib._data.columns import as_column
from skcalib._data.views import Views, merge_fractions


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_merging_parts_gives_the_merged_whole(monkeypatch, offset):
    monkeypatch.setattr(views, "MAX_FRACTIONS", 200)
    rng = np.random.default_rng(0)
    values = offset + np.append(rng.normal(size=3000), [1.0, 2.0])
    weight = rng.random(len(values))
    whole = merge_fractions(values, weight)
    assert 100 < len(whole[0]) <= 202
    parts = [
        merge_fractions(values[part], weight[part])
        for part in (slice(50), slice(50, 900), slice(900, None))
    ]
    kept, totals, dropped_bits = zip(*parts, strict=True)
    joined = merge_fractions(np.hstack(kept), np.hstack(totals), max(dropped_bits))
    assert_array_equal(joined[0], whole[0])
    assert_allclose(joined[1], whole[1])


def test_bins_are_finest_in_the_tails_and_hold_infinities():
    values = np.append(np.random.default_rng(0).lognormal(size=20_000), np.inf)
    column = as_column(values, "price")
    found = Views.fit(column)
    assert found.ids is None
    sizes = np.bincount(found.fine.encode(column))[1:]
    assert len(sizes) == views.FINE_BINS
    assert 0 < max(sizes[0], sizes[-1]) < sizes[32] / 20
    assert_allclose(np.bincount(found.coarse.encode(column))[1:], 2000, atol=1)
