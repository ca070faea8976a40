"""Measure the size of exported SQL, and DuckDB's time and memory on it."""

import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from reporting import cpu_seconds, print_table
from serving_cases import SHAPE_COLUMNS, fit_models, make_parser, milliseconds

import skcalib.duckdb
from skcalib import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    ScoreColumn,
    TemperatureScaler,
    sql_lookup_tables,
    to_sql,
)
from skcalib.datasets import make_ctr_log

SCORE = ScoreColumn("pctr")
FIELDS = ["item", "category", "device", "session", "bid", "x0", "x1", "x2"]
#: Runs a query in a fresh process, and prints its seconds and its peak of memory in MB.
RUN = """
import duckdb, re, time
database = duckdb.connect(config={"threads": 1})
database.execute("CREATE TABLE requests AS FROM 'requests.parquet'")
start = time.process_time()
database.execute(open("query.sql").read()).fetchall()
peak = re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]
print(f"{time.process_time() - start:.2f} {int(peak) / 1e3:,.0f}")
"""


def with_tables_inside(n_rows, n_items):
    """Score 1,000 rows with a query that holds its lookup tables."""
    log = make_ctr_log(n_rows, n_items=n_items, as_frame=True, random_state=0)
    model = MBCTCalibrator(SCORE, split_by=FIELDS).fit(log.data, log.target)
    sql = to_sql(model, "requests")
    with tempfile.TemporaryDirectory() as folder:
        log.data[:1000].to_parquet(Path(folder, "requests.parquet"))
        Path(folder, "query.sql").write_text(sql)
        command = [sys.executable, "-c", RUN]
        cost = subprocess.check_output(command, cwd=folder, text=True).split()
    return f"{n_items:,}", f"{len(sql) / 1e6:.2f}", sql.count("LEFT JOIN"), *cost


def with_tables_stored(model, requests):
    """Score the requests with exported lookup tables."""
    tables = sql_lookup_tables(model, "ctr")
    sql = to_sql(model, "requests", lookup_prefix="ctr")
    with duckdb.connect(config={"threads": 1}) as database:
        for name, columns in (tables | {"requests": requests}).items():
            database.from_df(pd.DataFrame(columns)).create(name)
        seconds, result = cpu_seconds(lambda: database.sql(sql).df())
    batch, proba = cpu_seconds(model.predict_proba, result[list(requests)])
    gap = np.abs(result["proba"] - proba[:, 1]).max()
    return sql.count("LEFT JOIN"), f"{seconds:.2f}", f"{batch:.2f}", f"{gap:.0e}"


def export_and_run(model, X):
    """Time the exports, and then each way to score the rows of the fit."""
    with duckdb.connect(config={"threads": 1}) as database:
        database.from_df(X).create("requests")
        sql, requests = to_sql(model, "requests"), database.table("requests")
        scored = skcalib.duckdb.transform(model, requests, connection=database)
        return (
            milliseconds(to_sql, model, "requests"),
            milliseconds(sql_lookup_tables, model, "ctr"),
            milliseconds(lambda: database.sql(sql).project("proba").to_arrow_table()),
            milliseconds(lambda: scored.project("proba").to_arrow_table()),
            milliseconds(model.predict_proba, X),
        )


def main():
    scale = make_parser(__doc__).parse_args().scale
    n_rows = int(200_000 * scale)
    print_table(
        "1,000 rows, with the tables inside the query",
        ["Items", "SQL, MB", "Joins", "Seconds", "Memory, MB"],
        [with_tables_inside(n_rows, 10**4), with_tables_inside(5 * n_rows // 2, 10**5)],
    )
    log = make_ctr_log(6 * n_rows, n_items=10_000, as_frame=True, random_state=0)
    X, y, requests = log.data[:n_rows], log.target[:n_rows], log.data[n_rows:]
    models = {
        "temperature": TemperatureScaler(SCORE),
        "group isotonic": IsotonicGroupCalibrator(SCORE, group_by=FIELDS[:2]),
        "MBCT": MBCTCalibrator(SCORE, split_by=FIELDS),
    }
    print_table(
        f"{len(requests):,} rows, with the tables stored",
        ["Model", "Joins", "SQL, s", "predict_proba, s", "Largest gap"],
        [[n, *with_tables_stored(m.fit(X, y), requests)] for n, m in models.items()],
    )
    exports = ["to_sql", "sql_lookup_tables"]
    print_table(
        "Exporting a default MBCT, and scoring the rows of its fit, in ms",
        [*SHAPE_COLUMNS, *exports, "SQL", "duckdb.transform", "predict_proba"],
        [[*shape, *export_and_run(model, X)] for shape, X, model in fit_models(scale)],
    )


if __name__ == "__main__":
    main()
