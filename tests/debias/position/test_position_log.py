import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skcalib.datasets import make_position_log


def test_clicks_follow_the_stated_truth():
    log = make_position_log(100_000, n_positions=5, random_state=0)
    slot = log.data[:, 0].astype(int) - 1
    assert_allclose(log.true_position_effect, np.arange(1, 6) ** -0.7)
    assert_allclose(log.true_proba, log.true_relevance * log.true_position_effect[slot])
    assert_allclose(
        np.bincount(slot, log.target), np.bincount(slot, log.true_proba), 0.1
    )
    assert log.true_relevance.mean() == pytest.approx(0.15)


@pytest.mark.parametrize("nonlinear", [False, True])
def test_a_ranker_without_noise_sorts_each_list(nonlinear):
    log = make_position_log(1000, ranker_noise=0, nonlinear=nonlinear, random_state=0)
    assert (np.diff(log.true_relevance.reshape(-1, 10)) <= 0).all()


@pytest.mark.parametrize(
    ("option", "column"), [("item_interaction", "x4"), ("device_interaction", "device")]
)
def test_the_effect_can_differ_by_item_or_device(option, column):
    log = make_position_log(1000, as_frame=True, random_state=0, **{option: 0.5})
    decay = -np.log2(log.true_slot_proba[:, 1] / log.true_relevance)
    assert_allclose(decay, 0.7 * np.exp(0.5 * log.data[column]))


def test_a_seed_gives_the_same_log_as_frame_or_array():
    frame, array = (
        make_position_log(25, as_frame=as_frame, random_state=1)
        for as_frame in (True, False)
    )
    assert_array_equal(frame.data, array.data)
    assert_array_equal(np.bincount(array.session), [10, 10, 5])


def test_a_query_keeps_its_items_and_their_hidden_quality():
    log = make_position_log(20_000, n_queries=500, hidden_quality=1, random_state=0)
    _, first, index = np.unique(log.item, return_index=True, return_inverse=True)
    assert (log.true_relevance == log.true_relevance[first][index]).all()
    assert (log.data[:, 2:] == log.data[first, 2:][index]).all()
    error = log.true_relevance - log.expected_relevance
    assert abs(error.mean()) < 0.01
    assert error.std() > 0.1


def test_trust_adds_clicks_on_irrelevant_items():
    plain, trusted = (
        make_position_log(100, trust_bias=trust, random_state=0) for trust in (0, 0.2)
    )
    added = trusted.true_slot_proba - plain.true_slot_proba
    expected = np.outer(1 - plain.true_relevance, 0.2 * np.arange(1, 11) ** -1.7)
    assert added == pytest.approx(expected)
