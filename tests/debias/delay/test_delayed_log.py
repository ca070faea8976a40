import numpy as np
import pytest

from skcalib.datasets import make_delayed_log


@pytest.mark.parametrize("distribution", ["lognormal", "exponential"])
def test_the_labels_follow_the_stated_truth(distribution):
    options = {"distribution": distribution, "drift": 1, "as_frame": True}
    log = make_delayed_log(200_000, cvr=0.3, random_state=0, **options)
    X, so_far = log.data, log.true_proba * log.true_arrived_share
    assert log.final_target.mean() == pytest.approx(0.3, abs=0.005)
    for rows in (X["age"] < 3, X["age"].between(3, 15), X["price"] > 60):
        assert log.target[rows].mean() == pytest.approx(so_far[rows].mean(), rel=0.04)
    assert np.array_equal(X["delay"] <= X["age"].clip(upper=21), log.target)
    assert log.current_proba[-99:] == pytest.approx(log.true_proba[-99:], rel=0.01)
