import numpy as np

from skcalib.metrics._evidence.clicks import ClickTotals


def test_the_floor_is_below_the_tail_and_near_it_for_a_clear_excess():
    rng, n = np.random.default_rng(0), 20_000
    rows, rate = 10 ** rng.uniform(-1, 9, n), rng.beta(0.3, 1, n).clip(1e-9, 1 - 1e-9)
    clicks = np.minimum(rng.poisson(rows * rate * rng.gamma(4, 0.25, n)), rows)
    sums = rows, clicks, rows * rate, clicks, rows - clicks
    totals = ClickTotals(*sums, rate, rng.choice([1.0, 20.0], n))
    test = rng.uniform(0.9, 1.1, n), rng.uniform(0, 1 / 3, n)
    tail, floor = totals.log_tail(*test), totals.log_tail_floor(*test)
    assert (floor <= tail).all()
    # The terms of the series fall quickly where the clicks are twice those expected.
    far = (clicks > 2 * rows * rate) & (rate < 0.1) & (tail > -100)
    assert far.sum() > 100
    assert (floor > tail - 1)[far].all()
