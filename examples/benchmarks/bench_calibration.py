"""Accuracy of the calibrators, on real logs and against a simulated truth."""

import numpy as np
import pandas as pd
from large_cases import load_large_cases
from reporting import excess_log_loss, interval, make_parser, print_table
from scipy import stats
from scored_cases import load_cases
from simulated_cases import FIELDS, make_fields, make_steps
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss

from skcalib import (
    IsotonicGroupCalibrator,
    MBCTCalibrator,
    ScoreColumn,
    TemperatureScaler,
)

SCORE = ScoreColumn("score")


def isotonic(case, **params):
    return IsotonicGroupCalibrator(SCORE, group_by=case.hierarchy, **params)


def mbct(case, **params):
    return MBCTCalibrator(SCORE, split_by=case.fields, **params)


def print_gains(title, cases, methods):
    gains = np.array([[gain(case) for gain in methods.values()] for case in cases])
    peers = [[c.peer_gain("platt"), c.peer_gain("mcgrad")] for c in cases]
    platt, mcgrad = np.hsplit(np.array(peers), 2)
    rows = [(case.name, row) for case, row in zip(cases, gains, strict=True)]
    rows += [
        ("mean", gains.mean(axis=0)),
        ("worst, less Platt", (gains - platt).min(0)),
    ]
    cells = [[name, *(f"{gain:.2f}" for gain in row)] for name, row in rows]
    cells.append(["cases above MCGrad", *(gains > mcgrad).sum(axis=0)])
    print_table(title, ["Case", *methods], cells)


def large_logs(data, run_catboost=False):
    rows, ratios = [], []
    for case in load_large_cases(data):
        model = MBCTCalibrator(SCORE, split_by=case.fields + case.quantities)
        if case.time:
            model.set_params(time_column=case.time)
        both = case.calibrator_losses(model)
        tables = case.calibrator_losses(model.set_params(second_stage=None))
        peers = {name: case.recorded[name] for name in ("platt", "mcgrad", "catboost")}
        paired = [case.paired_gain(both, tables)]
        if run_catboost:
            catboost = case.catboost_losses()
            peers["catboost"] = catboost.mean()
            paired.append(case.paired_gain(both, catboost))
        losses = [*peers.values(), tables.mean(), both.mean()]
        _, *rivals, _, ours = gains = case.gain(np.array(losses))
        ratios.append(ours / max(rivals))
        rows.append([case.name, *(f"{x:.2f}" for x in (*gains, ratios[-1])), *paired])
    header = ["Case", "Platt", "MCGrad", "CatBoost", "Tables", "MBCT", "Ratio"]
    header += ["Over tables", "Over CatBoost"][: 1 + run_catboost]
    print_table("Gain in points on the large logs", header, rows)
    # The two scores of one log share its rows, so the interval is over the logs.
    by_log = np.log(ratios).reshape(-1, 2).mean(axis=1)
    ends = stats.t.interval(0.95, len(by_log) - 1, by_log.mean(), stats.sem(by_log))
    mean, low, high = np.exp([by_log.mean(), *ends])
    print(f"Geometric mean of the ratios: {mean:.2f} [{low:.2f}, {high:.2f}]")
    print(f"{np.sum(np.greater(ratios, 1))} wins; worst {min(ratios):.2f}\n")


def without_their_time(data):
    rows = []
    for case in load_large_cases(data):
        if case.time:
            model = MBCTCalibrator(SCORE, split_by=case.fields + case.quantities)
            both = case.calibrator_losses(model)
            tables = case.calibrator_losses(model.set_params(second_stage=None))
            gains = (f"{case.gain(losses.mean()):.2f}" for losses in (tables, both))
            rows.append([case.name, *gains, case.paired_gain(both, tables)])
    header = ["Case", "Tables", "MBCT", "Over tables"]
    print_table("Gain in points on the timed logs, with no time_column", header, rows)


def small_logs(data):
    cases = list(load_cases(data))
    defaults = {
        "Platt": lambda c: c.peer_gain("platt"),
        "Isotonic": lambda c: c.peer_gain("isotonic"),
        "MCGrad": lambda c: c.peer_gain("mcgrad"),
        "Group isotonic": lambda c: c.gain(isotonic(c)),
        "Tables": lambda c: c.gain(mbct(c, second_stage=None)),
        "MBCT": lambda c: c.gain(mbct(c)),
    }
    print_gains("Gain in points, with defaults", cases, defaults)


def as_published(data):
    cases = list(load_cases(data))
    paper = {"shrinkage": None, "n_estimators": 8, "max_depth": 5, "random_state": 0}
    published = {
        "SIR": lambda c: c.gain(isotonic(c, shrinkage=None)),
        "SIR, 2000": lambda c: c.gain(isotonic(c, shrinkage=None, min_group_size=2000)),
        "Plain trees": lambda c: c.gain(mbct(c, **paper)),
        "Plain trees, views": lambda c: c.gain(mbct(c, n_views=20, **paper)),
    }
    print_gains("Gain in points, as published", cases, published)


def down_sampled(data, n_seeds=3):
    methods = {"Platt": lambda _: TemperatureScaler(SCORE, fit_intercept=True)}
    methods |= {"Group isotonic": isotonic, "MBCT": mbct}
    cases, rates = list(load_cases(data)), (10, 100)
    columns = [(make, rate) for rate in rates for make in methods.values()]
    gains = np.mean(
        [
            [[c.gain(make(c), 1 / r, seed) for make, r in columns] for c in cases]
            for seed in range(n_seeds)
        ],
        axis=0,
    )
    rows = [*zip((c.name for c in cases), gains, strict=True), ("mean", gains.mean(0))]
    print_table(
        "Gain in points, fitted on one in 10 or 100 of the commoner label",
        ["Case", *(f"{name}, {rate}" for rate in rates for name in methods)],
        [[name, *(f"{gain:.2f}" for gain in row)] for name, row in rows],
    )


def multiclass(data):
    log = pd.read_parquet(data / "multiclass_cifar10.parquet")
    X, y = log.drop(columns="label").astype(float), log["label"]
    score = ScoreColumn(list(X)).fit(X, y)
    models = {
        "raw": FrozenEstimator(score),
        "scikit-learn": CalibratedClassifierCV(
            FrozenEstimator(score), method="temperature"
        ),
        "TemperatureScaler": TemperatureScaler(score),
    }
    rows = []
    for name, model in models.items():
        model.fit(X[::2], y[::2])
        halves = (log_loss(y[i::2], model.predict_proba(X[i::2])) for i in (0, 1))
        rows.append([name, *(f"{loss:.6f}" for loss in halves)])
    print_table("CIFAR-10 log loss", ["Model", "Fitted half", "Other half"], rows)


def simulations(n_seeds=5):
    logs = {
        "Calibrated, 8 idle fields": (
            lambda s: make_fields(400_000, 0, seed=s),
            FIELDS,
        ),
        "Two staircases": (lambda s: make_steps(400_000, s), ["group"]),
    }
    rows = []
    for name, (simulate, fields) in logs.items():
        models = [
            TemperatureScaler(SCORE, fit_intercept=True),
            IsotonicGroupCalibrator(SCORE, group_by=fields[::-1]),
            MBCTCalibrator(SCORE, split_by=fields),
        ]
        losses = []
        for seed in range(n_seeds):
            X, y, truth = simulate(seed)
            half = len(y) // 2
            fits = (m.fit(X[:half], y[:half]).predict_proba(X[half:]) for m in models)
            losses.append([1e5 * excess_log_loss(truth[half:], p[:, 1]) for p in fits])
        rows.append([name, *(interval(column, 1) for column in np.transpose(losses))])
    header = ["Log", "Platt", "Group isotonic", "MBCT"]
    print_table("Excess log loss, in units of 1e-5", header, rows)


if __name__ == "__main__":
    parts = {
        "simulations": lambda _: simulations(),
        "large": lambda data: large_logs(data, args.run_catboost),
        "untimed": without_their_time,
        "small": small_logs,
        "published": as_published,
        "sampled": down_sampled,
        "multiclass": multiclass,
    }
    parser = make_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--run-catboost",
        action="store_true",
        help="fit CatBoost, for paired intervals, in place of its recorded results",
    )
    args = parser.parse_args()
    for name in args.only if args.data else ["simulations"]:
        parts[name](args.data)
