"""Time one-row calls, and saving and loading a large model."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from reporting import cpu_seconds, make_parser, print_table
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
    rows, scores = requests.to_dict("records"), list(requests[["pctr"]].to_numpy())
    gap = np.abs(
        list(map(model.calibrate_one, rows)) - model.predict_proba(requests)[:, 1]
    )
    rounds = [
        (microseconds(model.calibrate_one, rows), microseconds(peer.predict, scores))
        for _ in range(9)
    ]
    ours, theirs = np.median(rounds, axis=0)
    return f"{ours:.1f}", f"{theirs:.0f}", f"{theirs / ours:.1f} x", f"{gap.max():.0g}"


def in_file(n_groups):
    """Save and load a group isotonic model with this many 64-bit ids."""
    rng = np.random.default_rng(0)
    item = rng.integers(2**63, size=n_groups)
    X = pd.DataFrame({"pctr": rng.beta(2, 20, n_groups), "item": item})
    rate = (X["pctr"] * rng.gamma(4, 0.25, n_groups)).clip(0, 1)
    clicks = rng.binomial(50, rate)
    model = IsotonicGroupCalibrator(SCORE, group_by=["item"])
    model.fit(
        pd.concat([X, X]), np.repeat([1, 0], n_groups), np.append(clicks, 50 - clicks)
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        saving, _ = cpu_seconds(save, model, path)
        loading, loaded = cpu_seconds(load, path)
        size = path.stat().st_size
    same = np.array_equal(loaded.predict_proba(X), model.predict_proba(X))
    return (
        f"{n_groups:,}",
        f"{size / 1e6:,.0f}",
        f"{saving:.1f}",
        f"{loading:.1f}",
        same,
    )


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--groups", type=int, nargs="*", default=[100_000, 1_000_000])
    arguments = parser.parse_args()
    log = make_ctr_log(1_200_000, n_items=10_000, as_frame=True, random_state=0)
    data = log.data[["pctr", *FIELDS]]
    X, y, requests = data[:200_000], log.target[:200_000], data[200_000:]
    peer = IsotonicRegression(out_of_bounds="clip").fit(X["pctr"], y)
    models = {name: model.fit(X, y) for name, model in MODELS.items()}
    print_table(
        "One row",
        ["Model", "calibrate_one, µs", "Isotonic, µs", "Faster by", "Largest gap"],
        [[name, *one_row(m, peer, requests[:1000])] for name, m in models.items()],
    )
    print_table(
        "Files",
        ["Groups", "MB", "save, s", "load, s", "Bit for bit"],
        list(map(in_file, arguments.groups)),
    )


if __name__ == "__main__":
    main()
