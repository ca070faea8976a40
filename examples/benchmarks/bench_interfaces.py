"""Time the calibrators through each kind of table.

One row, files, ONNX, SQL, Parquet and Spark have benchmarks of their own.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from reporting import best_seconds, print_table
from simulated_cases import make_wide_fields
from sklearn.isotonic import IsotonicRegression
from threadpoolctl import threadpool_limits

import skcalib

N_CANDIDATES, N_REQUESTS = 200, 50
#: Each turns a pandas frame into a table of its own kind.
TABLES = {
    "NumPy": pd.DataFrame.to_numpy,
    "pandas": pd.DataFrame.copy,
    "polars": pl.from_pandas,
    "pyarrow": partial(pa.Table.from_pandas, preserve_index=False),
}


def make_models(columns):
    """Return the calibrators of a table with these columns, the score last."""
    *fields, score = columns
    score = skcalib.ScoreColumn(score)
    return {
        "temperature": skcalib.TemperatureScaler(score),
        "isotonic": skcalib.IsotonicGroupCalibrator(score, group_by=fields[-1:]),
        "tables": skcalib.MBCTCalibrator(score, split_by=fields, second_stage=None),
        "refine": skcalib.RefineCalibrator(score, group_by=fields),
    }


def cut_requests(X):
    starts = range(0, min(len(X), N_CANDIDATES * N_REQUESTS), N_CANDIDATES)
    return [X[start : start + N_CANDIDATES] for start in starts]


def request_time(model, X, convert, peer):
    """Return a request's seconds, and its ratio to the peer's. They take turns.

    Each request is a new table, as in a server, so nothing that pandas caches helps.
    """
    scores, rounds = [r["score"].to_numpy() for r in cut_requests(X)], []
    for _ in range(7):
        requests = list(map(convert, cut_requests(X)))
        calls = map(model.predict_proba, requests), map(peer.predict, scores)
        rounds.append([best_seconds(partial(list, call), repeats=1) for call in calls])
    ours, theirs = np.median(rounds, axis=0) / len(scores)
    return ours, ours / theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names, ids = list(make_models(["score"])), ["integer", "text"]
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--fields", type=int, default=8)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--ids", nargs="+", choices=ids, default=ids)
    args = parser.parse_args()
    X, y = make_wide_fields(args.rows, args.fields)
    logs = {"integer": X, "text": X.astype(dict.fromkeys(X.columns[:-1], str))}
    peer = IsotonicRegression(out_of_bounds="clip")
    fit = best_seconds(partial(peer.fit, X["score"], y))
    predict = best_seconds(partial(peer.predict, X["score"]))
    rows = [["scikit-learn", "", "", f"{fit:.3f}", f"{predict:.3f}", "", 1]]
    for name in args.only:
        for kind, library in ((k, t) for k in args.ids for t in args.tables):
            log, convert = logs[kind], TABLES[library]
            table = convert(log)
            columns = range(log.shape[1]) if library == "NumPy" else log.columns
            model = make_models(columns)[name]
            fit = best_seconds(partial(model.fit, table, y))
            predict = best_seconds(partial(model.predict_proba, table))
            request, ratio = request_time(model, log, convert, peer)
            times = f"{fit:.3f}", f"{predict:.3f}", f"{1e6 * request:.0f}"
            rows.append([name, library, kind, *times, f"{ratio:.1f}"])
    header = ["Model", "Table", "Ids", "Fit, s", "Predict, s", "Request, µs", "Calls"]
    print_table(f"{args.rows:,} rows and {args.fields} fields", header, rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
