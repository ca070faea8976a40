"""Time a request in onnxruntime against ``predict_proba``, on one thread."""

from functools import partial

import numpy as np
from onnxruntime import InferenceSession, SessionOptions
from reporting import cpu_seconds, make_parser, print_table
from scipy.special import expit, logit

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


def make_log():
    """Return a log whose score errs by how common the item is, for a second stage."""
    log = make_ctr_log(220_000, n_items=10_000, as_frame=True, random_state=0)
    X = log.data[["pctr", *FIELDS]]
    error = (
        np.log(X.groupby("item")["item"].transform("size") / 100) * np.tanh(X["x0"]) / 2
    )
    return X.assign(pctr=expit(logit(X["pctr"]) + error)), log.target


def microseconds(function, requests):
    """Return the mean CPU time of one request."""
    return 1e6 * cpu_seconds(list, map(function, requests))[0] / len(requests)


def measure(model, rows):
    """Time both by turns, and return the medians of 5 rounds."""
    exported, options = to_onnx(model).SerializeToString(), SessionOptions()
    options.intra_op_num_threads = 1
    session = InferenceSession(exported, options)
    run, names = partial(session.run, None), [i.name for i in session.get_inputs()]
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
    make_parser(__doc__).parse_args()
    X, y = make_log()
    print_table(
        f"A request of {N_CANDIDATES} candidates",
        ["Model", "Trees", "kB", "ONNX, µs", "Python, µs", "Faster by", "Largest gap"],
        [
            [name, *measure(model.fit(X[:200_000], y[:200_000]), X[200_000:])]
            for name, model in MODELS.items()
        ],
    )


if __name__ == "__main__":
    main()
