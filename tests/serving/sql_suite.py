"""What the SQL of every supported dialect must do.

A subclass names its ``dialect`` and ``error``, and has an ``engine`` fixture with
``add(name, arrow_table)`` and ``run(sql)``, which returns an Arrow table.
"""

import datetime as dt
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from skcalib import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    MBCTRegressor,
    ScoreColumn,
    sql_lookup_tables,
    to_sql,
)
from tests.serving import cases

DAYS = [dt.date(2024, 3, day) for day in (9, 10, 11)]
TIMES = [dt.datetime(2024, 3, 9, h, 0, 0, us) for h, us in [(0, 0), (7, 0), (7, 5000)]]
DIGESTS = ["0af7651916cd43dd", "00000000-0000-4000-8000-00000000000b"]
SPANS = [dt.timedelta(seconds=s) for s in (-90, 1.5, 100 * 86_400)]
WIDE = [2**64 - 1, 2**64 - 2, 3]
#: A field's levels at fit, and the column that the table holds.
COLUMN_TYPES = {
    "ids as doubles": ([7, 8, None], pa.array([7.0, 7.5, 8.0, np.nan, np.inf, None])),
    "ids as decimals": ([7, 8], pa.array([Decimal("7.00"), Decimal("7.60"), None])),
    "ids as bytes": ([7, 300], pa.array([7, 44], pa.int8())),
    "ids as booleans": ([0, 1], pa.array([True, False, None])),
    "booleans as ids": ([True, False], pa.array([0, 1, 2])),
    "unsigned ids": (WIDE, pa.array([*WIDE, 2**64 - 3], pa.decimal128(20))),
    "digits as text": (["7", "07", "7.0"], pa.array(["7", "07", "7.0", " 7"])),
    "text with a point": (["7", "-8", "a"], pa.array(["7.0", "-8.0", "7.00", "9.0"])),
    "text with no point": (["7.0", "8.0"], pa.array(["7", "8.0", "07", "9"])),
    "digests in capitals": (DIGESTS, pa.array([*map(str.upper, DIGESTS), "A"])),
    "digests in lower case": (list(map(str.upper, DIGESTS)), pa.array(DIGESTS)),
    "times in ISO text": ([time.isoformat() for time in TIMES], pa.array(TIMES)),
    "new hashes of the other sign": ([-5, 7], pa.array([2**32 - 4, -5, 7])),
    "all missing at fit": ([None], pa.array(["a", None])),
    "all missing now": (["a", None], pa.array([np.nan, None])),
    "dates": (DAYS[:2], pa.array([*DAYS, None])),
    "dates as text": (DAYS[:2], pa.array(["2024-03-09", "1999-12-31"])),
    "times": (TIMES, pa.array([*TIMES, dt.datetime(2020, 1, 1)])),
    "zoned times": (
        [time.replace(tzinfo=dt.UTC) for time in TIMES],
        pa.array(TIMES, pa.timestamp("us", "UTC")),
    ),
    "zoned times as text": (
        [time.replace(tzinfo=dt.UTC) for time in TIMES],
        pa.array(["2024-03-09T09:00:00+02:00", "2024-03-09T00:00:00Z"]),
    ),
    "durations": (SPANS, pa.array([*SPANS, dt.timedelta(0), None])),
    "large ids": ([2**53 + 1, -(2**63)], pa.array([2**53, 2**53 + 1, -(2**63)])),
    "prices in single precision": ([9.99, 0.1], pa.array([9.99, 0.1], pa.float32())),
    "text that needs escapes": (
        ["a'b", "|'\\", "a\\'b"],
        pa.array(["a'b", "|'\\", "ab"]),
    ),
}
#: Arrow's types in standard SQL.
SQL_TYPES = {
    "bool": "BOOLEAN",
    "int8": "TINYINT",
    "int64": "BIGINT",
    "float": "REAL",
    "double": "DOUBLE PRECISION",
    "string": "VARCHAR",
    "large_string": "VARCHAR",
    "date32[day]": "DATE",
    "timestamp[us]": "TIMESTAMP(6)",
    "timestamp[us, tz=UTC]": "TIMESTAMP(6) WITH TIME ZONE",
    "duration[us]": "INTERVAL DAY TO SECOND",
}


def sql_type(arrow_type):
    if pa.types.is_decimal(arrow_type):
        return f"DECIMAL({arrow_type.precision}, {arrow_type.scale})"
    return SQL_TYPES[str(arrow_type)]


def from_rows(names, rows):
    return pa.table(list(map(pa.array, zip(*rows, strict=True))), names=names)


@cache
def fit_large(name):
    """Return a model whose tables are packed, and new rows for it."""
    rng, n_rows = np.random.default_rng(0), 12_000
    traffic = np.where(np.arange(9000) < 200, 40.0, 1.0)
    user = rng.choice(len(traffic), n_rows, p=traffic / traffic.sum())
    item, z = rng.integers(300, size=n_rows), rng.normal(-1, 0.7, (3, n_rows))
    X = pd.DataFrame(dict(zip("abc", 1 / (1 + np.exp(-z)), strict=True))).assign(
        user=rng.integers(-(2**63), 2**63, len(traffic))[user],
        item=[f"{cases.SITES[i % 5]}|{i}" for i in item],
        price=rng.lognormal(size=n_rows),
        row=np.arange(n_rows),
    )
    z[0] += np.where(user < 200, -0.5, 0.5) + np.sin(item) + np.sin(X["price"]) / 2
    options = {"split_by": ["user", "item", "price"]}
    if name == "values":
        model = MBCTRegressor(
            ScoreColumn("a", kind="value"), max_correction=1.5, **options
        )
        y = rng.poisson(np.exp(z[0])) * 1.5
    elif name == "classes":
        model = MBCTCalibrator(ScoreColumn(["a", "b", "c"]), **options)
        y = (z + rng.gumbel(size=z.shape)).argmax(axis=0)
    else:
        model = MBCTCalibrator(ScoreColumn("a"), **options)
        y = z[0] > rng.logistic(size=n_rows)
    requests = X[-400:].reset_index(drop=True)
    requests.loc[:3, "a"] = [0, 1, 1e-300, -2.0 if name == "values" else 1e-20]
    requests.loc[4, "price"], requests.loc[5, "item"] = np.nan, "new"
    return model.fit(X[:-200], y[:-200]), requests


def fit_on_levels(levels):
    """Return a model in which every level has a rate of its own."""
    level = np.repeat(np.arange(len(levels)), 200)
    X = pd.DataFrame({"pctr": 0.3, "id": np.array(levels, dtype=object)[level]})
    model = IsotonicGroupCalibrator(ScoreColumn("pctr"), group_by=["id"])
    return model.fit(X, np.arange(len(X)) % 200 < 20 + 70 * level)


def rows_of(ids, pctr=0.3):
    return pa.table({"id": ids, "pctr": [pctr] * len(ids), "row": range(len(ids))})


class SqlSuite:
    #: Whether strings can hold NUL, and whether SELECT can drop a column by name.
    holds_nul = replaces_columns = True
    n_requests = 400

    def requests(self):
        X = cases.make_requests()[: self.n_requests]
        has_nul = X[cases.SITE].map(lambda site: "\0" in str(site))
        return X if self.holds_nul else X[~has_nul]

    def score(self, engine, model, table, name="requests", **options):
        engine.add(name, table)
        sql = to_sql(model, [name], dialect=self.dialect, **options)
        return engine.run(sql).sort_by("row")

    @pytest.mark.parametrize("name", cases.MODELS)
    def test_query_equals_predict_proba(self, engine, name):
        model, X = cases.fitted(name), self.requests()
        table, expected = cases.to_arrow(X), cases.expected_columns(model, X)
        result = self.score(engine, model, table)
        assert result.column_names == [*table.column_names, *expected]
        for column in ["item", cases.SITE]:
            assert result[column].to_pylist() == table[column].to_pylist()
        for column, proba in expected.items():
            assert_allclose(result[column], proba, rtol=1e-9, atol=1e-14)

    @pytest.mark.parametrize("name", ["second stage", "values", "classes"])
    def test_packed_tables_and_trees_equal_python(self, engine, name):
        model, X = fit_large(name)
        X = X[: self.n_requests]
        if name == "values":
            expected = {"prediction": model.predict(X)}
        else:
            expected = cases.expected_columns(model, X)
        result = self.score(engine, model, pa.table(X))
        assert result.column_names == [*X, *expected]
        for column, values in expected.items():
            assert_allclose(result[column], values, rtol=1e-9)

    @pytest.mark.parametrize("shrinkage", ["auto", None])
    def test_a_cap_holds(self, engine, shrinkage):
        (X, labels), requests = cases.make_log(), self.requests()
        model = MBCTCalibrator(cases.PCTR, split_by=["item"], shrinkage=shrinkage)
        free = model.fit(X, labels["click"]).predict_proba(requests)[:, 1]
        model.set_params(max_correction=1.2).fit(X, labels["click"])
        expected = model.predict_proba(requests)[:, 1]
        assert np.abs(expected - free).max() > 0.05
        result = self.score(engine, model, cases.to_arrow(requests))
        assert_allclose(result["proba"], expected, rtol=1e-9, atol=1e-14)

    def test_a_row_that_rules_out_every_class_stops_the_query(self, engine):
        table = cases.to_arrow(self.requests().assign(a=0.0, b=0.0, c=0.0))
        with pytest.raises(self.error, match="probability above zero"):
            self.score(engine, cases.fitted("multiclass"), table)

    @pytest.mark.parametrize("name", ["pipeline", "outbid"])
    def test_query_reads_exported_lookup_tables(self, engine, name):
        model, X = cases.fitted(name), self.requests()
        for table, columns in sql_lookup_tables(model, "ctr").items():
            engine.add(table, pa.table(columns))
        result = self.score(engine, model, cases.to_arrow(X), lookup_prefix="ctr")
        assert_allclose(result["proba"], model.predict_proba(X)[:, 1], rtol=1e-9)

    @pytest.mark.parametrize("case", COLUMN_TYPES)
    def test_fields_are_read_by_value(self, engine, case):
        levels, column = COLUMN_TYPES[case]
        model, table = fit_on_levels(levels), rows_of(column)
        expected = model.predict_proba(table)[:, 1]
        assert_allclose(self.score(engine, model, table)["proba"], expected, rtol=1e-9)

    def test_float32_bids_tie_with_prices_as_in_memory(self, engine):
        model = cases.fitted("kaplan_meier")
        X = self.requests().astype({"bid": "float32"})
        result = self.score(engine, model, cases.to_arrow(X))
        assert_allclose(result["proba"], model.predict_proba(X)[:, 1], rtol=1e-9)

    def test_a_table_named_like_sql_stays_a_name(self, engine):
        model, table = fit_on_levels([1, 2]), rows_of([1, 2])
        result = self.score(engine, model, table, "from \"a\" `b`; drop 'c' \\ --")
        assert_allclose(result["proba"], model.predict_proba(table)[:, 1])

    def test_columns_named_as_those_of_lookup_tables_keep_their_names(self, engine):
        model, table = fit_on_levels([1, 2]), rows_of([1, 2])
        for name in ["code", "level", "shift", "i", "r", "t", "v0", "_sku"]:
            table = table.append_column(name, table["id"])
        result = self.score(engine, model, table)
        assert result.drop_columns("proba").to_pydict() == table.to_pydict()
        assert_allclose(result["proba"], model.predict_proba(table)[:, 1])

    def test_a_score_named_proba_is_replaced(self, engine):
        model = cases.fitted("pipeline")[-1]
        X = self.requests().rename(columns={"pctr": "proba"})
        keep = None if self.replaces_columns else list(X.drop(columns="proba"))
        result = self.score(engine, model, cases.to_arrow(X), keep_columns=keep)
        assert len(result.column_names) == X.shape[1]
        assert_allclose(result["proba"], model.predict_proba(X)[:, 1], rtol=1e-9)

    @pytest.mark.parametrize("name", ["mbct_plain", "logit", "multiclass", "outbid"])
    def test_a_row_without_a_score_gets_null(self, engine, name):
        table = cases.to_arrow(self.requests()[:3])
        for column in ["pctr", "z", "b", "price"]:
            table = table.drop_columns(column)
            table = table.append_column(column, pa.array([None, np.nan, 0.5]))
        result = self.score(engine, cases.fitted(name), table)
        assert result.columns[-1].is_null().to_pylist() == [True, True, False]

    @pytest.mark.parametrize(
        ("levels", "table", "message"),
        [
            ([1, 2], rows_of([1], pctr=30.0), "'pctr' holds a value outside"),
            ([1, 2], rows_of(["1"]), "'id' held numbers at fit"),
            (["1", "2"], rows_of([1]), "'id' held strings at fit"),
            (WIDE, rows_of([-1]), "'id' holds an id of the fit with its sign"),
            ([-5, 7], rows_of([2**32 - 5]), "with its sign"),
            ([2**31, 7], rows_of([-(2**31)]), "with its sign"),
            ([-2, 7], rows_of(pa.array(WIDE, pa.decimal128(20))), "with its sign"),
            ([b"a", b"b"], rows_of(["a"]), "'id' held bytes at fit"),
            (["a", "b"], rows_of(["b'a'"]), "holds their Python spelling"),
            (TIMES, rows_of(["2024-03-09T07:00:00Z"]), "without a time zone"),
            (COLUMN_TYPES["zoned times"][0], rows_of(DAYS), "with a time zone"),
            ([1, 2], rows_of(SPANS), "'id' held numbers at fit|(?i:cast|convers)"),
            (
                SPANS,
                rows_of(["1 day"]),
                "'id' held durations at fit|(?i:type|function)",
            ),
            (["0:00:01.500000", "a"], rows_of(SPANS), "'id' held strings at fit"),
            (["2024-03-09", "never"], rows_of(TIMES), "'id' held strings at fit"),
            ([2**62, 2**62 + 1], rows_of([2.0**62]), "too large to tell ids apart"),
        ],
    )
    def test_bad_rows_stop_the_query_with_the_cause(
        self, engine, levels, table, message
    ):
        with pytest.raises(self.error, match=message):
            self.score(engine, fit_on_levels(levels), table)
