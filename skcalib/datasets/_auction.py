"""Simulate second-price auctions, of which a bidder sees only those that it wins."""

import numpy as np
from scipy.special import expit, ndtr
from sklearn.utils import Bunch, check_random_state

from skcalib._base.parameters import Seed, check_number
from skcalib.datasets._sampling import bundle, shift_for_rate

#: The standard deviation of the log price, given the features.
PRICE_SPREAD = 0.7


def make_auction_log(
    n_samples: int = 50_000,
    *,
    ctr: float = 0.05,
    bid_noise: float = 1.0,
    price_signal: float = 0.5,
    as_frame: bool = False,
    random_state: Seed = None,
) -> Bunch:
    """Simulate a bidder's auctions, with the prices and clicks that it never saw.

    The bid is proportional to a logged score, ``pctr``, which is linear in ``x0`` and
    ``x1`` on the logit scale. The true logit also bends with ``x0``, and follows a
    signal that only rival bidders see. The market price is lognormal, and rises with
    the score, with ``x2`` and with that signal. Bids and prices are whole numbers, and
    a tie loses.

    Parameters
    ----------
    n_samples : int, default=50_000
        The number of auctions.
    ctr : float, default=0.05
        The mean true click probability over all auctions.
    bid_noise : float, default=1.0
        The standard deviation of the random factor in the bid, on the log scale.
    price_signal : float, default=0.5
        The effect of the rivals' signal on the true logit. With 0, the price says
        nothing about the click that the features do not.
    as_frame : bool, default=False
        Whether ``data`` is a pandas frame, which needs pandas, or a float array.
    random_state : int, RandomState instance or None, default=None
        Seeds the whole log.

    Returns
    -------
    Bunch
        ``data`` has the columns ``feature_names``: ``bid``, ``price`` (NaN where the
        auction was lost), ``pctr``, and ``x0`` to ``x2``. ``target`` is True for a won
        auction. ``click`` is each auction's click, which a real log holds only where
        it was won, and ``true_proba`` its probability. ``market_price`` is uncensored.
        ``true_win_rate`` is the chance that the row's bid wins, given its features, and
        ``true_outbid_rate`` the chance of a bid above its price, given its score.

    Examples
    --------
    >>> from skcalib.datasets import make_auction_log
    >>> log = make_auction_log(1000, as_frame=True, random_state=0)
    >>> shown, clicked = log.data[log.target], log.click[log.target]
    >>> shown.shape, log.data["price"].count().item()
    ((522, 6), 522)
    """
    check_number(n_samples, "n_samples", 1, integer=True)
    check_number(ctr, "ctr", 1e-9, 0.999)
    check_number(bid_noise, "bid_noise", 0, 10)
    check_number(price_signal, "price_signal", -10, 10)
    rng = check_random_state(random_state)

    x = rng.normal(size=(3, n_samples))
    signal, jitter = rng.normal(size=(2, n_samples))
    known = 0.6 * x[0] - 0.3 * x[1]
    logit = known - 0.5 * np.abs(x[0]) + price_signal * signal
    true_proba = expit(logit + shift_for_rate(logit, ctr))
    pctr = expit(known + shift_for_rate(known, ctr))

    log_bid = np.log(50 * pctr / ctr)
    log_price = np.log(40) + 0.3 * known + 0.4 * x[2]
    bid = np.ceil(np.exp(log_bid + bid_noise * jitter))
    price = np.floor(np.exp(log_price + PRICE_SPREAD * signal))
    with np.errstate(divide="ignore"):
        true_outbid_rate = ndtr((log_bid - np.log(price)) / bid_noise)
    won = bid > price
    columns = {
        "bid": bid,
        "price": np.where(won, price, np.nan),
        "pctr": pctr,
        **{f"x{i}": values for i, values in enumerate(x)},
    }
    return bundle(
        columns,
        won,
        as_frame,
        click=(rng.uniform(size=n_samples) < true_proba).astype(np.int64),
        true_proba=true_proba,
        market_price=price,
        true_win_rate=ndtr((np.log(bid) - log_price) / PRICE_SPREAD),
        true_outbid_rate=true_outbid_rate,
    )
