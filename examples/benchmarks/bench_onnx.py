"""Time requests and batches in onnxruntime against ``predict_proba``, on one thread."""

from functools import partial

import numpy as np
from onnxruntime import InferenceSession, SessionOptions
from reporting import cpu_seconds, print_table
from scipy.special import expit, logit
from serving_cases import SHAPE_COLUMNS, fit_models, make_parser, milliseconds

from skcalib import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    RefineCalibrator,
    ScoreColumn,
    TemperatureScaler,
    to_onnx,
)
from skcalib.datasets import make_ctr_log

SCORE = ScoreColumn("pctr")
FIELDS = ["item", "category", "device", "bid", "x0", "x1"]
MODELS = {
    "temperature": TemperatureScaler(SCORE),
    "group isotonic": IsotonicGroupCalibrator(SCORE, group_by=FIELDS[:2]),
    "refine": RefineCalibrator(SCORE, group_by=FIELDS),
    "MBCT": MBCTCalibrator(SCORE, split_by=FIELDS),
    "MBCT, second_stage=None": MBCTCalibrator(
        SCORE, split_by=FIELDS, second_stage=None
    ),
    "MBCT, shrinkage=None": MBCTCalibrator(SCORE, split_by=FIELDS, shrinkage=None),
}
N_CANDIDATES = 200


def make_log(n_rows):
    """Return a log whose score errs by how common the item is, for a second stage."""
    log = make_ctr_log(n_rows, n_items=10_000, as_frame=True, random_state=0)
    X = log.data[["pctr", *FIELDS]]
    error = (
        np.log(X.groupby("item")["item"].transform("size") / 100) * np.tanh(X["x0"]) / 2
    )
    return X.assign(pctr=expit(logit(X["pctr"]) + error)), log.target


def microseconds(function, requests):
    """Return the mean CPU time of one request."""
    return 1e6 * cpu_seconds(list, map(function, requests))[0] / len(requests)


def start_session(exported):
    """Return a function that runs a serialised graph, and the names of its inputs."""
    options = SessionOptions()
    options.intra_op_num_threads = 1
    session = InferenceSession(exported, options)
    return partial(session.run, None), [each.name for each in session.get_inputs()]


def export_and_run(model, X):
    """Time the export, then a request and all the rows, each beside predict_proba."""
    run, names = start_session(to_onnx(model).SerializeToString())
    times = [milliseconds(to_onnx, model)]
    for rows in X[:N_CANDIDATES], X:
        feed = {name: rows[name].to_numpy() for name in names}
        times += [milliseconds(run, feed), milliseconds(model.predict_proba, rows)]
    return times


def measure(model, rows):
    """Time both by turns, and return the medians of 5 rounds."""
    run, names = start_session(exported := to_onnx(model).SerializeToString())
    frames = [rows[i : i + N_CANDIDATES] for i in range(0, len(rows), N_CANDIDATES)]
    feeds = [{name: frame[name].to_numpy() for name in names} for frame in frames]
    proba = np.concatenate([run(feed)[0] for feed in feeds])
    gap = np.abs(proba - model.predict_proba(rows)[:, 1]).max()
    rounds = [
        (microseconds(run, feeds), microseconds(model.predict_proba, frames))
        for _ in range(5)
    ]
    ours, python = np.median(rounds, axis=0)
    stage = model.map_.second_stage
    return (
        len(stage.trees) if stage else 0,
        f"{len(exported) / 1e3:,.0f}",
        f"{ours:,.0f}",
        f"{python:,.0f}",
        f"{python / ours:.1f} x",
        f"{gap:.0e}",
    )


def main():
    scale = make_parser(__doc__).parse_args().scale
    n_rows = int(200_000 * scale)
    X, y = make_log(n_rows + n_rows // 10)
    print_table(
        f"A request of {N_CANDIDATES} candidates",
        ["Model", "Trees", "kB", "ONNX, µs", "Python, µs", "Faster by", "Largest gap"],
        [
            [name, *measure(model.fit(X[:n_rows], y[:n_rows]), X[n_rows:])]
            for name, model in MODELS.items()
        ],
    )
    runs = ["Request", "Python", "All rows", "Python"]
    print_table(
        "Exporting a default MBCT, and running it beside predict_proba, in ms",
        [*SHAPE_COLUMNS, "to_onnx", *runs],
        [[*shape, *export_and_run(model, X)] for shape, X, model in fit_models(scale)],
    )


if __name__ == "__main__":
    main()
