import numpy as np
import pytest

from skcalib._engine.memory import MemorySource
from skcalib._engine.rows import Rows
from skcalib._fit.time.stretches import N_STRETCHES, STRETCH, TIME, cut_into_stretches

TIMES = {
    "both signs": lambda rng, n: rng.standard_cauchy(n),
    "microseconds": lambda rng, n: 1.7e15 + rng.integers(0, 1000, n),
    "a few days": lambda rng, n: rng.choice([-1.0, -0.0, 0.0, 5.0], n),
    "one time": lambda rng, n: np.full(n, 3.0),
}


@pytest.mark.parametrize("draw", TIMES.values(), ids=TIMES)
@pytest.mark.parametrize("n_rows", [1, 7, 100_003])
def test_stretches_end_at_the_weighted_quantiles(draw, n_rows):
    rng = np.random.default_rng(0)
    time, weight = draw(rng, n_rows), rng.exponential(size=n_rows)
    zeros = np.zeros(n_rows)
    source = MemorySource(Rows(zeros, zeros, weight, state={TIME: time}))
    cut_into_stretches(source)
    shares = np.arange(1, N_STRETCHES) / N_STRETCHES
    order = np.argsort(time)
    reached = np.cumsum(weight[order]) / weight.sum()
    ends = time[order][np.searchsorted(reached, shares)]
    found = np.concatenate(list(source.each(lambda rows: rows.state[STRETCH])))
    np.testing.assert_array_equal(found, np.searchsorted(np.unique(ends), time))
