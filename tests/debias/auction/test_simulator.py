import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skcalib.datasets import make_auction_log


def test_prices_are_hidden_exactly_where_the_bid_lost():
    log = make_auction_log(2000, as_frame=True, random_state=0)
    assert_array_equal(log.target, log.data["bid"] > log.market_price)
    assert_array_equal(
        log.data["price"], np.where(log.target, log.market_price, np.nan)
    )
    assert_array_equal(make_auction_log(2000, random_state=0).data, log.data)


@pytest.mark.parametrize("bid_noise", [0, 1])
@pytest.mark.parametrize(
    ("truth", "outcome"),
    [
        ("true_win_rate", "target"),
        ("true_outbid_rate", "target"),
        ("true_proba", "click"),
    ],
)
def test_each_truth_is_the_rate_of_its_outcome(truth, outcome, bid_noise):
    log = make_auction_log(bid_noise=bid_noise, random_state=0)
    for rows in np.split(np.argsort(log[truth]), 5):
        assert log[outcome][rows].mean() == pytest.approx(
            log[truth][rows].mean(), abs=0.015
        )
