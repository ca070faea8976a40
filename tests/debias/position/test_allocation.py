from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skcalib import allocate_slots


@pytest.mark.parametrize("seed", range(10))
def test_optimal_matches_a_search_of_every_page(seed):
    rng = np.random.default_rng(seed)
    ctr, bids = rng.uniform(size=(5, 3)), rng.lognormal(size=5)
    revenue = ctr * bids[:, None]
    best = max(
        permutations(range(5), 3), key=lambda page: revenue[page, range(3)].sum()
    )
    assert_array_equal(allocate_slots(ctr, bids, method="optimal"), best)


@pytest.mark.parametrize("method", ["greedy", "optimal"])
def test_a_falling_effect_sorts_by_relevance_times_bid(method):
    relevance, bids = np.random.default_rng(0).uniform(size=(2, 8))
    page = allocate_slots(np.outer(relevance, [1, 0.6, 0.4]), bids, method=method)
    assert_array_equal(page, np.argsort(-relevance * bids)[:3])


@pytest.mark.parametrize("method", ["greedy", "optimal"])
def test_slots_left_over_are_marked(method):
    assert_array_equal(allocate_slots([[0.2, 0.1]], [1], method=method), [0, -1])
    assert_array_equal(allocate_slots(np.empty((0, 2)), [], method=method), [-1, -1])


def test_frames_are_read_by_position(make_frame):
    ctr = make_frame({"top": [0.1, 0.3], "side": [0.1, 0.2]})
    assert_array_equal(allocate_slots(ctr, [1, 1]), [1, 0])


@pytest.mark.parametrize(
    ("ctr", "bids", "message"),
    [
        ([0.1, 0.2], [1, 1], "n_candidates, n_slots"),
        ([[0.1], [np.nan]], [1, 1], "NaN in row 1"),
        ([[0.1], [20]], [1, 1], "must lie in"),
        ([[0.1], [0.2]], [1], "bids has 1 values"),
        ([[0.1], [0.2]], [1, -1], "not negative"),
    ],
)
def test_bad_input_is_named(ctr, bids, message):
    with pytest.raises(ValueError, match=message):
        allocate_slots(ctr, bids)


@pytest.mark.parametrize("method", ["greedy", "optimal"])
def test_each_slot_may_have_its_own_bids(method, make_frame):
    ctr = np.full((3, 2), 0.1)
    bids = make_frame({"top": [1, 2, 3], "side": [9.0, 1.0, 1.0]})
    assert allocate_slots(ctr, bids, method=method).tolist() == [2, 0]
    with pytest.raises(ValueError, match="3 columns, but slot_ctr has 2"):
        allocate_slots(ctr, np.ones((3, 3)), method=method)
