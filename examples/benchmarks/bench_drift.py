"""Measure how well and how fast RefineCalibrator tracks drift."""

import json
from copy import copy

import numpy as np
import pandas as pd
from reporting import cpu_seconds, excess_log_loss, make_parser, print_table
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from skcalib import MBCTCalibrator, RefineCalibrator, ScoreColumn
from skcalib.datasets import make_ctr_log

FIELDS = ["item", "category", "device"]
DRIFTS = ["none", "abrupt", "gradual", "by segment", "slope"]
WINDOWS = [1000, 10_000, 100_000]
#: The click rate, the rows and the rows in a block.
STREAMS = [(0.2, 50_000, 500), (0.005, 300_000, 3000)]
N_SEEDS = 3
TIMED_LOGS = ["flights", "oulad", "tafeng"]
BANK_FIELDS = ["contact", "poutcome", "job"]
#: The shares of a log on which a model is fitted once.
SHORT_FITS = [0.1, 0.25, 0.4]
#: How often the model learns. None is never.
PERIODS = {"Day": "1D", "Week": "7D", "30 days": "30D", "Never": None}


def refine(X, y, block, fields):
    """Predict each block, then learn from it."""
    model, parts = RefineCalibrator(ScoreColumn("pctr"), group_by=fields), []
    for start in range(0, len(y), block):
        rows = slice(start, start + block)
        parts.append(model.predict_proba(X[rows])[:, 1])
        model.partial_fit(X[rows], y[rows])
    return np.concatenate(parts)


def rolling_offset(X, y, block, window):
    """Shift each block's logits by what would have calibrated the rows before it."""
    score = logit(X["pctr"].to_numpy())
    shifted = score.copy()
    for start in range(block, len(y), block):
        past = slice(max(0, start - window), start)
        clicks = max(y[past].sum(), 0.5)
        shifted[start : start + block] += brentq(
            lambda shift, z, total: expit(z + shift).sum() - total,
            -20,
            20,
            args=(score[past], clicks),
            xtol=1e-4,
        )
    return expit(shifted)


def simulate(drift, ctr, n_rows, seed):
    """Return a log whose score is right at first, its clicks and their chances."""
    X = make_ctr_log(
        n_rows, ctr=ctr, miscalibration=0, as_frame=True, random_state=seed
    ).data
    rng, score = np.random.default_rng(seed), logit(X["pctr"].to_numpy())
    time = np.linspace(0, 1, n_rows)
    error = {
        "none": 0,
        "abrupt": 0.7 * (time > 0.3) - 1.2 * (time > 0.7),
        "gradual": 0.5 * np.sin(4 * np.pi * time),
        "by segment": rng.normal(0, 0.5, (3, 20))[
            (time * 2.999).astype(int), X["category"]
        ],
        "slope": -0.4 * (time > 0.3) * (score - score.mean()),
    }[drift]
    truth = expit(score + error)
    return X, (rng.random(n_rows) < truth).astype(int), truth


def bench_bank(folder):
    log = pd.read_parquet(folder / "drift_bank.parquet")
    X, y = log.rename(columns={"score": "pctr"}), log["label"].to_numpy()
    predictions = {
        "Raw score": X["pctr"],
        "Rolling offset, 1,000 rows": rolling_offset(X, y, 500, 1000),
        "Rolling offset, 500 rows": rolling_offset(X, y, 500, 500),
        "RefineCalibrator, no fields": refine(X, y, 500, []),
        "RefineCalibrator": refine(X, y, 500, BANK_FIELDS),
    }
    # Scored once the rolling offset's window is full.
    losses = {name: log_loss(y[1000:], p[1000:]) for name, p in predictions.items()}
    peer = losses["Rolling offset, 1,000 rows"]
    rows = [[n, f"{v:.4f}", f"{v / peer - 1:+.1%}"] for n, v in losses.items()]
    print_table("drift_bank", ["Method", "Log loss", "Against 1,000 rows"], rows)


def platt(past, future, score):
    peer = LogisticRegression(C=1e6).fit(logit(past[[score]]), past["label"])
    return peer.predict_proba(logit(future[[score]]))[:, 1]


def gains(log, score, ours, peer):
    """Write the falls in log loss from the raw score's, in percent."""
    raw = log_loss(log["label"], log[score])
    ours, peer = (100 * (1 - log_loss(log["label"], p) / raw) for p in (ours, peer))
    return f"{ours:.1f} ({peer:.1f})"


def serve_and_update(model, log, start, period):
    """Return the gains of a fitted model and of a refitted Platt, from ``start`` on."""
    future = log[log["time"] >= start]
    batch = (future["time"] - start) // pd.Timedelta(period or "10000D")
    ours, peer = [], []
    for _, rows in future.groupby(batch):
        peer.extend(platt(log[log["time"] < rows["time"].min()], rows, "gbdt"))
        ours.extend(model.predict_proba(rows)[:, 1])
        model.partial_fit(rows, rows["label"])
    return gains(future, "gbdt", ours, peer)


def bench_periods(folder):
    sets, rows = json.loads((folder / "large/sets.json").read_text()), []
    for name in TIMED_LOGS:
        log = pd.read_parquet(folder / f"large/{name}.parquet").astype({"gbdt": float})
        for share in (0.5, 0.75):
            start = log["time"].iloc[int(share * len(log))].floor("D")
            past = log[log["time"] < start]
            model = RefineCalibrator(
                ScoreColumn("gbdt"), group_by=sets[name]["fields"], time_column="time"
            ).fit(past, past["label"])
            cells = [
                serve_and_update(copy(model), log, start, period)
                for period in PERIODS.values()
            ]
            rows.append([name, f"{share:.0%}", *cells])
    print_table("Gain, and Platt's, by update period", ["Log", "Fit", *PERIODS], rows)


def bench_frozen(folder):
    """Fit on the first rows of each log, and serve all the others unchanged."""
    sets = json.loads((folder / "large/sets.json").read_text())
    logs = {
        name: (f"large/{name}", "gbdt", sets[name]["fields"], "time")
        for name in TIMED_LOGS
    } | {"drift_bank": ("drift_bank", "score", BANK_FIELDS, None)}
    rows = []
    for name, (path, score, fields, time) in logs.items():
        log = pd.read_parquet(folder / f"{path}.parquet").astype({score: float})
        model = RefineCalibrator(ScoreColumn(score), group_by=fields, time_column=time)
        rows.append([name])
        for share in SHORT_FITS:
            past, future = log[: int(share * len(log))], log[int(share * len(log)) :]
            ours = model.fit(past, past["label"]).predict_proba(future)[:, 1]
            rows[-1].append(gains(future, score, ours, platt(past, future, score)))
    header = ["Log", *(f"{share:.0%}" for share in SHORT_FITS)]
    print_table("Gain, and Platt's, after a short fit", header, rows)


def bench_simulated():
    rows = []
    for ctr, n_rows, block in STREAMS:
        for drift in DRIFTS:
            excess = []
            for seed in range(N_SEEDS):
                X, y, truth = simulate(drift, ctr, n_rows, seed)
                rolled = [rolling_offset(X, y, block, window) for window in WINDOWS]
                methods = [X["pctr"], *rolled, refine(X, y, block, FIELDS)]
                least = log_loss(y, truth)
                excess.append([excess_log_loss(truth, p) / least for p in methods])
            means = [f"{100 * abs(mean):.3f}" for mean in np.mean(excess, axis=0)]
            rows.append([f"{ctr:.1%}", drift, *means])
    header = ["CTR", "Drift", "Raw", *(f"Last {w:,}" for w in WINDOWS), "Refine"]
    print_table("Log loss above the truth's, in percent", header, rows)


def bench_calibrated():
    rows = []
    for ctr, n_rows, block in [
        (0.2, 20_000, 500),
        (0.02, 20_000, 500),
        (0.001, 200_000, 5000),
    ]:
        ratios = []
        for seed in range(10):
            X, y, truth = simulate("none", ctr, n_rows, seed)
            ratios.append(log_loss(y, refine(X, y, block, FIELDS)) / log_loss(y, truth))
        changes = [f"{pick(ratios) - 1:+.3%}" for pick in (np.mean, np.max)]
        rows.append([f"{ctr:.1%}", f"{n_rows:,}", f"{block:,}", *changes])
    header = ["CTR", "Rows", "Block", "Mean", "Worst of 10"]
    print_table("Change in the log loss of a calibrated stream", header, rows)


def bench_speed():
    log = make_ctr_log(1_010_000, n_items=100_000, as_frame=True, random_state=0)
    X, y = log.data.astype(dict.fromkeys(FIELDS, str)), log.target
    model, n = RefineCalibrator(ScoreColumn("pctr"), group_by=FIELDS), 1_000_000
    peer = MBCTCalibrator(ScoreColumn("pctr"), split_by=FIELDS)
    seconds = {
        "MBCTCalibrator.fit": cpu_seconds(peer.fit, X[:n], y[:n])[0],
        "fit": cpu_seconds(model.fit, X[:n], y[:n])[0],
    }
    for size in (10_000, 200, 1):
        batch = X[-size:], y[-size:]
        seconds[f"partial_fit, {size:,}"] = cpu_seconds(model.partial_fit, *batch)[0]
    rows = [[name, f"{value:.3f}"] for name, value in seconds.items()]
    print_table("CPU time", ["Call", "Seconds"], rows)


if __name__ == "__main__":
    if data := make_parser(__doc__).parse_args().data:
        bench_periods(data)
        bench_frozen(data)
        bench_bank(data)
    bench_calibrated()
    bench_simulated()
    bench_speed()
