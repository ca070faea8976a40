"""Time one-row calls, and saving and loading against pickle."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from reporting import cpu_seconds, print_table
from serving_cases import SHAPE_COLUMNS, fit_models, make_parser, milliseconds
from sklearn.isotonic import IsotonicRegression

from skcalib import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    RefineCalibrator,
    ScoreColumn,
    TemperatureScaler,
    load,
    save,
)
from skcalib.datasets import make_ctr_log

SCORE = ScoreColumn("pctr")
HIERARCHY, FIELDS = ["item", "category"], ["item", "category", "device", "bid"]
MODELS = {
    "temperature": TemperatureScaler(SCORE),
    "group isotonic": IsotonicGroupCalibrator(SCORE, group_by=HIERARCHY),
    "MBCT": MBCTCalibrator(SCORE, split_by=FIELDS),
    "MBCT, shrinkage=None": MBCTCalibrator(SCORE, split_by=FIELDS, shrinkage=None),
    "refine": RefineCalibrator(SCORE, group_by=FIELDS),
}


def microseconds(function, arguments):
    """Return the mean CPU time of one call."""
    return 1e6 * cpu_seconds(list, map(function, arguments))[0] / len(arguments)


def one_row(model, peer, requests):
    """Time the model and its peer by turns, and return the medians of 9 rounds."""
    rows = requests.to_dict("records")
    scores = list(requests[[model.estimator.column]].to_numpy())
    gap = np.abs(
        list(map(model.calibrate_one, rows)) - model.predict_proba(requests)[:, 1]
    )
    rounds = [
        (microseconds(model.calibrate_one, rows), microseconds(peer.predict, scores))
        for _ in range(9)
    ]
    ours, theirs = np.median(rounds, axis=0)
    return f"{ours:.1f}", f"{theirs:.0f}", f"{theirs / ours:.1f} x", f"{gap.max():.0g}"


def in_file(model, X):
    """Return the file's size, and the times of save and load, each beside pickle's."""
    with tempfile.TemporaryDirectory() as folder:
        path, pickled = Path(folder, "model.json"), Path(folder, "model.pickle")
        times = [
            milliseconds(save, model, path),
            milliseconds(lambda: pickled.write_bytes(pickle.dumps(model))),
            milliseconds(load, path),
            milliseconds(lambda: pickle.loads(pickled.read_bytes())),
        ]
        same = np.array_equal(load(path).predict_proba(X), model.predict_proba(X))
        return f"{path.stat().st_size / 1e6:,.2f}", *times, same


def fit_groups(n_groups):
    """Return a group isotonic model with this many 64-bit ids, and a row of each."""
    rng = np.random.default_rng(0)
    item = rng.integers(2**63, size=n_groups)
    X = pd.DataFrame({"pctr": rng.beta(2, 20, n_groups), "item": item})
    rate = (X["pctr"] * rng.gamma(4, 0.25, n_groups)).clip(0, 1)
    clicks = rng.binomial(50, rate)
    model = IsotonicGroupCalibrator(SCORE, group_by=["item"])
    model.fit(
        pd.concat([X, X]), np.repeat([1, 0], n_groups), np.append(clicks, 50 - clicks)
    )
    return model, X


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--groups", type=int, nargs="*", default=[100_000, 1_000_000])
    arguments = parser.parse_args()
    n_rows = int(200_000 * arguments.scale)
    log = make_ctr_log(n_rows + 1000, n_items=10_000, as_frame=True, random_state=0)
    data = log.data[["pctr", *FIELDS]]
    X, y, requests = data[:n_rows], log.target[:n_rows], data[n_rows:]
    peer = IsotonicRegression(out_of_bounds="clip").fit(X["pctr"], y)
    models = {name: model.fit(X, y) for name, model in MODELS.items()}
    row_columns = ["calibrate_one, µs", "Isotonic, µs", "Faster by", "Largest gap"]
    print_table(
        "One row",
        ["Model", *row_columns],
        [[name, *one_row(m, peer, requests)] for name, m in models.items()],
    )
    fits = list(fit_models(arguments.scale))
    print_table(
        "One row of a default MBCT",
        [*SHAPE_COLUMNS, *row_columns],
        [[*shape, *one_row(m, peer, X[:1000])] for shape, X, m in fits],
    )
    file_columns = ["MB", "save", "pickle", "load", "unpickle", "Bit for bit"]
    print_table(
        "Files of a default MBCT, in ms",
        [*SHAPE_COLUMNS, *file_columns],
        [[*shape, *in_file(m, X[:1000])] for shape, X, m in fits],
    )
    print_table(
        "Files of group isotonic, in ms",
        ["Groups", *file_columns],
        [[f"{n:,}", *in_file(*fit_groups(n))] for n in arguments.groups],
    )


if __name__ == "__main__":
    main()
