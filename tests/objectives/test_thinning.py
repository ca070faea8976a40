import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skcalib._base.soft_fit import FoldedRows
from skcalib.objectives._thinning import MIN_SAMPLE, halved, thin


def test_a_thinned_log_keeps_its_sums_and_the_other_rows():
    rng = np.random.default_rng(0)
    size, among = rng.lognormal(size=200_000), rng.random(200_000) < 0.9
    expansion = thin(among, size, 30_000)
    assert_array_equal(expansion[~among], 1)
    assert np.count_nonzero(expansion[among]) == pytest.approx(30_000, rel=0.05)
    assert expansion.sum() == pytest.approx(200_000, rel=0.02)
    assert expansion @ size == pytest.approx(size.sum(), rel=0.005)


def test_a_small_log_is_not_thinned():
    size = np.arange(2 * MIN_SAMPLE) + 1.0
    assert_array_equal(thin(size > 0, size, 10), 1)


def test_halved_folds_keep_groups_whole_and_need_enough_events():
    group, event = np.arange(1000) // 10, np.arange(1000) % 2
    folds = FoldedRows.split(None, group[:, None], event, {}, group, None)
    assert len(halved(folds, event, 250).splits) == 5
    (train, test), other = halved(folds, event, 150).splits
    assert not set(group[train]) & set(group[test])
    assert_array_equal(np.sort(np.r_[test, other[1]]), np.arange(1000))
