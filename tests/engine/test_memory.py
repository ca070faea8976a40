import numpy as np
from numpy.testing import assert_array_equal

from skcalib._engine import memory
from skcalib._engine.rows import Rows


def test_rows_of_many_ids_are_grouped_and_stay_whole(monkeypatch):
    monkeypatch.setattr("skcalib._math.blocks.BLOCK_SIZE", 1000)
    monkeypatch.setattr(memory, "MANY_CODES", 100)
    ids = np.random.default_rng(0).permutation(10_000).astype(np.uint16)
    rows = Rows(ids / 7, ids % 2.0, codes=[ids % 3, ids], state={"own": ids * 2.0})
    blocks = memory.cut_into_blocks(rows)
    assert_array_equal(np.sort(np.hstack([b.codes[1] for b in blocks])), range(10_000))
    for block in blocks:
        few, many = block.codes
        assert np.ptp(many) < 1100
        found = [block.score, block.y, few, block.state["own"]]
        assert_array_equal(found, [many / 7, many % 2, many % 3, many * 2])
