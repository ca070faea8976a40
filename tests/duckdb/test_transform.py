"""A transform through DuckDB is the prediction in memory."""

import gc

import duckdb
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import skcalib.duckdb
from skcalib import (
    IsotonicGroupCalibrator,
    MBCTRegressor,
    ScoreColumn,
    TemperatureScaler,
)


@pytest.fixture(scope="module")
def model(log):
    model = IsotonicGroupCalibrator(ScoreColumn("pctr"), group_by=["item"])
    return model.fit(log.drop_columns("click"), log["click"])


@pytest.mark.parametrize("as_relation", [False, True])
def test_the_result_keeps_its_order_and_can_be_run_again(
    log, write, model, as_relation
):
    source = duckdb.connect().from_arrow(log) if as_relation else write(log)
    scored = skcalib.duckdb.transform(model, source)
    del source
    gc.collect()
    expected = model.predict_proba(log)[:, 1]
    assert scored.columns == [*log.column_names, "proba"]
    assert len(scored.limit(3).fetchall()) == 3
    assert_allclose(scored.to_arrow_table()["proba"], expected)
    of_item = scored.filter("item = 7").project("proba").fetchnumpy()["proba"]
    assert_allclose(of_item, expected[log["item"].to_numpy() == 7])


def test_the_result_joins_tables_of_a_given_connection(log, model):
    connection = duckdb.connect()
    source, items = connection.from_arrow(log), connection.sql("SELECT 7 AS item")
    scored = skcalib.duckdb.transform(model, source, connection=connection)
    assert len(scored.join(items, "item")) == log["item"].to_pylist().count(7) > 0


def test_a_filter_on_the_result_predicts_each_row_once(log, write, model, monkeypatch):
    seen, predict = [], type(model).predict_proba
    monkeypatch.setattr(
        type(model), "predict_proba", lambda m, X: seen.append(len(X)) or predict(m, X)
    )
    skcalib.duckdb.transform(model, write(log)).filter("proba > 0.1").fetchall()
    assert sum(seen) == len(log)


def test_chains_values_and_fitting_on_a_result(log, write, model):
    folder, X = write(log), log.drop_columns("click")
    scored = skcalib.duckdb.transform(model, folder)
    second = skcalib.duckdb.fit(
        TemperatureScaler(ScoreColumn("proba")), scored, "click"
    )
    chain = skcalib.duckdb.transform(make_pipeline(model, second), folder)
    assert chain.columns == scored.columns
    expected = second.predict_proba(model.transform(X))[:, 1]
    assert_allclose(chain.fetchnumpy()["proba"], expected)
    values = MBCTRegressor(ScoreColumn("pctr", kind="value"), split_by=())
    values.fit(X, log["click"])
    predicted = skcalib.duckdb.transform(values, folder).fetchnumpy()["prediction"]
    assert_allclose(predicted, values.predict(X))


def test_bad_input(log, model):
    source = duckdb.connect().from_arrow(log)
    with pytest.raises(ValueError, match="no column 'item'"):
        skcalib.duckdb.transform(model, source.project("pctr"))
    with pytest.raises(NotFittedError):
        skcalib.duckdb.transform(TemperatureScaler(ScoreColumn("pctr")), source)
    scored = skcalib.duckdb.transform(model, source.project("item, 2.0 AS pctr"))
    with pytest.raises(duckdb.Error, match=r"'pctr' holds 2.0\. Probabilities"):
        scored.fetchall()
