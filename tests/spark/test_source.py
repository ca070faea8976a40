"""SparkSource keeps the contract of a RowSource, and sends each cell once."""

import pickle

import numpy as np
from numpy.testing import assert_array_equal

from skcalib._engine.rows import Rows
from skcalib._math.sums import Keyed
from skcalib.spark._table import SparkTable


def test_sums_of_many_partitions_are_merged_on_the_executors(spark, monkeypatch):
    n_rows, factor, received = 6000, np.array([2.0]), []
    frame = spark.range(0, n_rows, 1, 6)
    collect = type(frame).collect

    def spy(self):
        rows = collect(self)
        results = [pickle.loads(row.pickle) for row in rows if "pickle" in row.asDict()]
        received.extend(total for result in results for total in result.totals)
        return rows

    def to_rows(table):
        ids = table["id"].to_numpy()
        return Rows(ids.astype(float), np.zeros(len(ids)), codes=[ids % 100])

    def statistics(rows):
        yield Keyed(
            rows.codes[0] << 40, 100 << 40, {"n": None, "sum": rows.state["scaled"]}
        )
        yield Keyed(np.empty(0, dtype=int), 5, {"n": None})

    monkeypatch.setattr(type(frame), "collect", spy)
    with SparkTable(frame) as table:
        log = table.read(["id"]).to_source(to_rows)
        log.advance(lambda rows: rows.with_state(scaled=factor * rows.score))
        factor[0] = 0  # A step is what it was when it was given.
        sums, empty = log.sum(statistics)
    expected = 2 * np.arange(n_rows).reshape(-1, 100).sum(axis=0)
    assert_array_equal(sums.keys, np.arange(100) << 40)
    assert_array_equal(sums.values, [np.full(100, 60), expected])
    assert empty.values.shape == (1, 0)
    assert sum(len(total[0].keys) for total in received) == 100
