"""A sample depends on the rows' values alone."""

import numpy as np
from numpy.testing import assert_array_equal

from skcalib._data.observations import hash_rows
from skcalib._engine.memory import MemorySource
from skcalib._engine.rows import Rows


def test_copies_in_any_order_give_the_sample_of_their_weights(monkeypatch):
    monkeypatch.setattr("skcalib._math.blocks.BLOCK_SIZE", 300)
    rng = np.random.default_rng(0)
    score, y, code = rng.normal(size=2000), rng.integers(2, size=2000), np.arange(2000)
    count = rng.integers(1, 4, 2000)
    rows = Rows(score, y.astype(float), codes=[code], state={"twice": 2 * score})
    sample = MemorySource(rows[rng.permutation(np.repeat(code, count))]).sample(100)
    lowest = np.argsort(hash_rows([score, code]))[:100]
    assert_array_equal(sample.codes[0], lowest)
    assert_array_equal(sample.weight, count[lowest])
    assert_array_equal(sample.state["twice"], 2 * score[lowest])
    assert len(MemorySource(rows).sample(5000).y) == 2000
