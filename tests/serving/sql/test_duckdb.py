import datetime as dt
import itertools
import subprocess
import sys
from uuid import UUID
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcalib import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    RefineCalibrator,
    ScoreColumn,
    TemperatureScaler,
    load,
    save,
    sql_lookup_tables,
    to_sql,
)
from skcalib.serving._sql.dialects import DIALECTS
from tests.serving import cases
from tests.serving.sql_suite import SqlSuite, fit_large, fit_on_levels, rows_of


class DuckDB:
    def __init__(self, connection):
        self.connection, self.add = connection, connection.register

    def run(self, sql):
        return self.connection.sql(sql).to_arrow_table()


@pytest.fixture
def engine():
    with duckdb.connect(config={"threads": 1}) as connection:
        yield DuckDB(connection)


class TestDuckDB(SqlSuite):
    dialect, error = "duckdb", duckdb.Error


def test_the_cases_have_group_curves_and_nested_splits():
    assert len(cases.fitted("isotonic").map_.curves) > 1
    assert any(table.cells.parent >= 0 for table in cases.fitted("mbct").map_.tables)


def test_the_large_cases_have_trees_and_are_packed():
    model, _ = fit_large("second stage")
    assert model.map_.second_stage is not None
    assert "TRANSLATE" in to_sql(model, "log")


def test_keep_columns_chooses_the_columns_before_proba(engine):
    model, table = fit_on_levels([1, 2]), rows_of([1, 2])
    engine.add("log", table)
    result = engine.run(to_sql(model, "log", keep_columns=["row", "id"]))
    assert result.column_names == ["row", "id", "proba"]
    with pytest.raises(TypeError, match="must be a list of names"):
        to_sql(model, "log", keep_columns="row")
    with pytest.raises(ValueError, match="which the query adds"):
        to_sql(model, "log", keep_columns=["proba"])


def test_nanoseconds_are_cut_off_as_in_memory(engine):
    levels = [dt.datetime(2024, 3, 9, microsecond=us) for us in (0, 1, 2)]
    times = pd.to_datetime(levels).as_unit("ns") + pd.Timedelta(900, "ns")
    model, table = fit_on_levels(levels), rows_of(pa.array(times))
    engine.add("log", table)
    result = engine.run(to_sql(model, "log")).sort_by("row")
    assert_allclose(result["proba"], model.predict_proba(table)[:, 1], rtol=1e-9)


def test_an_earlier_proba_is_replaced_and_categoricals_are_read(engine):
    model = cases.fitted("mbct")
    X = cases.make_requests().astype({cases.SITE: "category"}).assign(proba=-1.0)
    engine.add("requests", X)
    result = engine.run(to_sql(model, "requests")).sort_by("row")
    assert result.column_names == list(X)
    assert_allclose(result["proba"], model.predict_proba(X)[:, 1], rtol=1e-9)


def test_a_frozen_pipeline_inside_a_calibrator(engine):
    X, labels = cases.make_log()
    inner = FrozenEstimator(cases.fitted("pipeline"))
    model, X = TemperatureScaler(inner).fit(X, labels["click"]), cases.make_requests()
    engine.add("requests", X)
    result = engine.run(to_sql(model, "requests")).sort_by("row")
    assert_allclose(result["proba"], model.predict_proba(X)[:, 1], rtol=1e-9)


def test_schemas_and_the_tables_of_another_fit(engine):
    old, new = fit_on_levels([1, 2]), fit_on_levels([2, 1])
    database = engine.connection
    database.execute("CREATE SCHEMA ads")
    database.from_arrow(rows_of([1])).create("ads.log")
    for name, columns in sql_lookup_tables(old, "ads.ctr").items():
        database.from_df(pd.DataFrame(columns)).create(f"ads.{name}")
    result = engine.run(to_sql(old, "ads.log", lookup_prefix="ads.ctr"))
    assert_allclose(result["proba"], old.predict_proba(rows_of([1]))[:, 1])
    with pytest.raises(duckdb.CatalogException, match="ctr_cells_"):
        engine.run(to_sql(new, "ads.log", lookup_prefix="ads.ctr"))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_query_is_one_select(dialect):
    sql = to_sql(fit_on_levels(cases.SITES[:6]), "log; SELECT 1", dialect=dialect)
    (statement,) = sqlglot.parse(sql, dialect)
    assert isinstance(statement, sqlglot.exp.Select)


def test_a_large_model_needs_exported_tables_and_its_query_stays_short():
    n_items = 260_000
    X = pd.DataFrame({"pctr": 0.5, "id": np.arange(n_items)})
    model = IsotonicGroupCalibrator(ScoreColumn("pctr"), group_by=["id"])
    model.fit(X, X["id"] % 2, sample_weight=np.full(n_items, 20), importance=1)
    with pytest.raises(ValueError, match=r"at most 500,000.*sql_lookup_tables"):
        to_sql(model, "log")
    assert len(to_sql(model, "log", lookup_prefix="ctr")) < 5000


@pytest.mark.parametrize(
    ("table", "dialect", "error", "message"),
    [
        ("log", "oracle", ValueError, r"dialect must be one of \['duckdb', 'spark'"),
        (pd.DataFrame(), "duckdb", TypeError, "Register a dataframe as a view"),
        ("a..b", "duckdb", ValueError, "parts as a list"),
        ("${log}", "spark", ValueError, "cannot be quoted in spark"),
    ],
)
def test_bad_arguments_are_named(table, dialect, error, message):
    with pytest.raises(error, match=message):
        to_sql(cases.fitted("temperature"), table, dialect=dialect)


def test_models_that_sql_cannot_hold_are_refused():
    X, y = np.linspace(0.1, 0.9, 40)[:, None], np.arange(40) % 7 < np.arange(40) / 6
    by_position = TemperatureScaler(ScoreColumn(0))
    with pytest.raises(NotFittedError):
        to_sql(by_position, "log")
    with pytest.raises(ValueError, match="only by position"):
        to_sql(by_position.fit(X, y), "log")
    with pytest.raises(TypeError, match=r"live LogisticRegression.*detach"):
        to_sql(TemperatureScaler(LogisticRegression()).fit(X, y), "log")
    with pytest.raises(TypeError, match="StandardScaler cannot be exported"):
        to_sql(make_pipeline(StandardScaler(), by_position), "log")
    with pytest.raises(ValueError, match="more than 38 digits"):
        to_sql(fit_on_levels([1, 2**127]), "log")


def test_importing_the_package_leaves_sqlglot_alone():
    code = "import sys, skcalib; sys.exit('sqlglot' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_stream_before_its_data_is_the_identity(engine):
    model = RefineCalibrator(ScoreColumn("pctr"), group_by=["id"])
    engine.add("log", rows_of([1, None], pctr=0.3))
    assert_allclose(engine.run(to_sql(model, "log"))["proba"], [0.3, 0.3])


@pytest.mark.parametrize(
    "model",
    [
        TemperatureScaler(ScoreColumn("a")),
        TemperatureScaler(ScoreColumn(["a", "b", "c"])),
        IsotonicGroupCalibrator(ScoreColumn("a"), group_by=["g"]),
        MBCTCalibrator(ScoreColumn("a"), split_by=["g"]),
    ],
)
def test_stand_in_scores_are_served_as_in_memory(engine, model, tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet([1, 4, 4], 5000)
    y = (np.log(truth) + rng.gumbel(size=truth.shape)).argmax(axis=1)
    X = pd.DataFrame(truth.round(2), columns=list("abc")).assign(g=np.arange(5000) % 3)
    X.loc[:999, ["a", "b", "c"]] = [
        [0, 0.5, 0.5],
        [0.5, 0.5, 0],
        [1, 0, 0],
        [0, 1, 0],
    ] * 250
    is_binary = model.estimator.column == "a"
    save(model.fit(X, y == 0 if is_binary else y), tmp_path / "model.json")
    engine.add("requests", X[800:1200])
    result = engine.run(to_sql(load(tmp_path / "model.json"), "requests")).to_pandas()
    expected = model.predict_proba(result[list(X)])[:, int(is_binary) :]
    assert_allclose(result.filter(like="proba"), expected, rtol=1e-9)


def test_infinite_multiclass_logits_are_read_as_in_memory(engine):
    rng, names = np.random.default_rng(0), ["a", "b", "c"]
    logits = rng.normal(0, 3, (300, 3))
    y = (logits / 2 + rng.gumbel(size=logits.shape)).argmax(axis=1)
    model = TemperatureScaler(ScoreColumn(names, kind="logit"), fit_intercept=True)
    model.fit(pd.DataFrame(logits, columns=names), y)
    ends = [-np.inf, -1e35, -90, 0, 100, 1e35, np.inf]
    engine.add(
        "requests", pd.DataFrame(itertools.product(ends, repeat=3), columns=names)
    )
    result = engine.run(to_sql(model, "requests")).to_pandas()
    expected = model.predict_proba(result[names])
    assert_allclose(result.filter(like="proba"), expected, rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize(
    "levels",
    [
        [dt.time(0), dt.time(1, 2, 3, 5000), dt.time(1, 2, 3, 123456)],
        [dt.datetime(2024, 3, d, tzinfo=ZoneInfo("America/New_York")) for d in (9, 11)],
        [UUID(int=1), UUID(int=2)],
    ],
)
def test_values_that_are_kept_as_text_find_their_level(engine, levels):
    model, X = fit_on_levels(levels), pd.DataFrame({"pctr": 0.3, "id": levels})
    engine.add("requests", X.assign(row=X.index))
    result = engine.run(to_sql(model, "requests")).sort_by("row")
    assert_allclose(result["proba"], model.predict_proba(X)[:, 1], rtol=1e-9)


@pytest.mark.parametrize("column", [[b"a"], [{"left": 0, "right": 1}], [["a"]]])
def test_bytes_and_nested_values_stop_the_query(engine, column):
    engine.add("requests", rows_of(pa.array(column)))
    with pytest.raises(duckdb.Error, match="'id' holds bytes or nested values"):
        engine.run(to_sql(fit_on_levels([b"a", b"b"]), "requests"))


@pytest.mark.parametrize("function", ["to_sql", "sql_lookup_tables"])
def test_without_sqlglot_the_error_names_the_extra(function):
    code = "import sys; sys.modules['sqlglot'] = None; import skcalib; "
    command = [sys.executable, "-c", f"{code}skcalib.{function}(None, 'log')"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert 'pip install ".[serving]"' in done.stderr
