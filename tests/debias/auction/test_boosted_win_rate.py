import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skcalib import BoostedWinRate
from skcalib.datasets import make_auction_log


@pytest.mark.parametrize("price_column", ["price", None])
def test_recovers_the_true_win_rate_and_rises_with_the_bid(price_column):
    log = make_auction_log(20_000, as_frame=True, random_state=0)
    columns = ["pctr", "x2", "bid"]
    model = BoostedWinRate(feature_columns=columns, price_column=price_column)
    rate = model.fit(log.data, log.target).predict_proba(log.data)[:, 1]
    assert abs(rate - log.true_win_rate).mean() < 0.03
    rows = log.data[:100]
    curves = [model.predict_proba(rows.assign(bid=b))[:, 1] for b in range(0, 200, 5)]
    assert (np.diff(curves, axis=0) >= 0).all()


@pytest.mark.parametrize("ties", ["lose", "win"])
def test_one_fixed_bid_gives_each_markets_whole_curve(ties, make_frame):
    rng = np.random.default_rng(0)
    market = rng.choice(["cheap", "dear"], 6000)
    price = rng.integers(1, 5, 6000) + 2.0 * (market == "dear")
    won = price < 5.5
    X = pd.DataFrame({"bid": 5.5, "price": np.where(won, price, np.nan), "m": market})
    model = BoostedWinRate(feature_columns=["m"], ties=ties)
    model.fit(make_frame(X.to_dict("list")), won)
    offers = make_frame({"bid": [2, 4, 4], "m": ["cheap", "cheap", "dear"]})
    expected = np.array([0.25, 0.75, 0.25]) + 0.25 * (ties == "win")
    assert_allclose(model.predict_proba(offers)[:, 1], expected, atol=0.04)


def test_the_price_is_refused_as_a_feature():
    log = make_auction_log(100, as_frame=True, random_state=0)
    with pytest.raises(ValueError, match="feature_columns holds the price"):
        BoostedWinRate(feature_columns=["price"]).fit(log.data, log.target)
