"""A block on disk behaves as it would in memory."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.testing import assert_array_equal

from skcalib._engine.rows import Rows
from skcalib._engine.scratch import store, update
from skcalib._engine.tables import gather_tables


def test_random_steps_match_memory_and_reuse_the_file(tmp_path):
    rng, n = np.random.default_rng(0), 1000
    changes = [
        lambda s: s["a"] + s["b"],
        lambda s: s["a"],
        lambda s: s["b"][::-1],
        lambda s: (s["c"] % 7).astype(np.uint8),
        lambda s: s["c"] * 0.5,
    ]
    state = {name: rng.random(n) for name in "abc"}
    rows = Rows(rng.random(n), np.zeros(n), codes=[np.empty(0)], state=state)
    list(store(tmp_path, [rows], []))
    (path,) = tmp_path.iterdir()
    for _ in range(100):
        name, change = "abc"[rng.integers(3)], changes[rng.integers(5)]

        def step(block, name=name, change=change):
            return [replace(block, state=block.state | {name: change(block.state)})]

        (rows,) = step(rows)
        for (stored,) in update(path, [step]), update(path, []):
            assert_array_equal(stored.score, rows.score)
            assert_array_equal(list(stored.state.values()), list(rows.state.values()))
    assert path.stat().st_size < 12 * 8 * n


def test_blocks_never_part_the_rows_of_a_key():
    key = np.sort(np.random.default_rng(0).integers(12, size=100))
    batches = pa.table({"c0": key, "c1": key}).to_batches(7)
    blocks = [t["key"].to_pylist() for t in gather_tables(["key"], batches, 160)]
    assert_array_equal(np.concatenate(blocks), key)
    assert 3 < len(blocks) <= sum(len(set(block)) for block in blocks) == 12
