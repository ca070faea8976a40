"""A packed table unpacks to the table that went in."""

import duckdb
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skcalib.serving._sql import packing
from skcalib.serving._sql.dialects import DUCKDB
from skcalib.serving._sql.query import Lookup


def write(columns, tolerances):
    tables = packing.inline(DUCKDB, [Lookup(columns, "packed", tolerances)])
    ctes = ", ".join(f"{name} AS ({s.sql('duckdb')})" for name, s in tables.items())
    return f"WITH {ctes} SELECT * FROM packed ORDER BY 1"


@pytest.mark.parametrize("n_rows", [1, 25, 128, 129, 1000])
def test_every_kind_of_column_survives(n_rows):
    rng = np.random.default_rng(n_rows)
    pieces = ["", "'", "\\", "|", "~", "${", "\0", "\n", "広", "\ue000", "a"]
    columns = {
        "run": np.arange(n_rows) - 7,
        "constant": np.full(n_rows, 2**63 - 1),
        "near the least": rng.integers(5, size=n_rows) + np.iinfo(np.int64).min,
        "hashes": rng.integers(-(2**63), 2**63, n_rows),
        **{f"{n} digits": rng.integers(83**n // 2, size=n_rows) for n in range(1, 10)},
        "exact": rng.normal(size=n_rows) * 10.0 ** rng.integers(-300, 300, n_rows),
        "text": np.array(list(map("".join, rng.choice(pieces, (n_rows, 3)))), object),
        "rounded": rng.normal(size=n_rows),
    }
    with duckdb.connect() as database:
        found = database.sql(write(columns, {"rounded": 1e-11})).fetchnumpy()
    *exact, (rounded, original) = zip(found.values(), columns.values(), strict=True)
    for actual, expected in exact:
        assert_array_equal(actual, expected)
    assert_allclose(rounded, original, rtol=0, atol=1e-11)


def test_a_correction_takes_few_characters_and_none_that_templates_expand():
    shift = np.random.default_rng(0).normal(0, 0.3, 10_000)
    sql = write({"code": np.arange(len(shift)), "shift": shift}, {"shift": 2.0**-35})
    assert len(sql) < 7 * len(shift)
    assert not set("{}%$\\") & set(sql)
