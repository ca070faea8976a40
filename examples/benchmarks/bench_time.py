"""Measure what ``time_column`` gains on later rows, and what ``prune`` gives up."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from large_cases import load_large_cases
from reporting import cpu_seconds, excess_log_loss, make_parser, print_table
from scipy.special import expit
from scored_cases import load_cases
from sklearn.metrics import log_loss

from skcalib import IsotonicGroupCalibrator, MBCTCalibrator, ScoreColumn, save

N_DAYS, N_SERVED, N_ITEMS, N_SITES = 28, 4, 300, 8
SCORE = ScoreColumn("score")


def changes(rng, day, item, site):
    """Return each kind of change over time, as an error of the score's logit."""
    past, days = day < N_DAYS, N_DAYS + N_SERVED
    walk = rng.normal(0, 0.12, (days, N_ITEMS)).cumsum(axis=0)
    shocks = rng.normal(0, 0.3, (days, 1)) + rng.normal(0, 0.4, (days, N_SITES))
    flipped = np.where(day < N_DAYS / 2, -1, 1) * rng.normal(0, 0.5, N_SITES)[site]
    return {
        "None": 0.0,
        "Items drift": walk[day, item],
        "Sites change sign": flipped,
        "A step at 70%": 0.6 * (day > 0.7 * N_DAYS),
        "A steady trend": 0.8 * day / N_DAYS,
        # No fit can foresee the next shocks, so the served days have none.
        "Daily shocks": shocks[day, site] * past,
        "A shock on the last day": 1.5 * (day == N_DAYS - 1),
    }


def simulate(seed, n_rows=50_000):
    """Yield each change's name, and the excess loss without and with the time."""
    rng = np.random.default_rng(seed)
    time = rng.uniform(0, N_DAYS + N_SERVED, n_rows)
    day, past = time.astype(int), time < N_DAYS
    item = (N_ITEMS * rng.random(n_rows) ** 2).astype(int)
    site, logit = rng.integers(N_SITES, size=n_rows), rng.normal(-1.8, 0.8, n_rows)
    X = pd.DataFrame({"item": item, "site": site, "weekday": day % 7}).astype(str)
    model = MBCTCalibrator(SCORE, split_by=list(X))
    X = X.assign(score=expit(logit), time=time)
    lasting = rng.normal(0, 0.4, N_ITEMS)[item] + rng.normal(0, 0.2, N_SITES)[site]
    for name, change in changes(rng, day, item, site).items():
        truth = expit(logit + lasting + change)
        y, losses = rng.random(n_rows) < truth, []
        for time_column in None, "time":
            model.set_params(time_column=time_column).fit(X[past], y[past])
            proba = model.predict_proba(X[~past])[:, 1]
            losses.append(1000 * excess_log_loss(truth[~past], proba))
        yield name, losses


def simulated_table(seeds=range(100, 105)):
    runs = [dict(simulate(seed)) for seed in seeds]
    rows = []
    for name in runs[0]:
        losses = np.array([run[name] for run in runs])
        wins = f"{np.sum(losses[:, 1] < losses[:, 0])} of {len(runs)}"
        rows.append([name, *(f"{loss:.2f}" for loss in losses.mean(axis=0)), wins])
    header = ["Change", "Without", "With time", "Seeds won"]
    print_table("Excess log loss on the next days, times 1,000", header, rows)


def real_table(data):
    sets = pd.read_json(data / "large" / "sets.json")
    rows = []
    for case in load_large_cases(data):
        log, score = case.name.split()
        if case.time is None or score != "gbdt":
            continue
        models = {
            "MBCT": partial(MBCTCalibrator, split_by=case.fields + case.quantities),
            "Isotonic": partial(IsotonicGroupCalibrator, group_by=sets[log].hierarchy),
        }
        for name, make in models.items():
            (before, untimed), (after, timed) = (
                cpu_seconds(case.calibrator_losses, make(SCORE, time_column=time))
                for time in (None, case.time)
            )
            gains = [f"{case.gain(losses.mean()):.2f}" for losses in (untimed, timed)]
            change = case.paired_gain(timed, untimed)
            rows.append([log, name, *gains, change, f"{after / before:.1f}"])
    header = ["Log", "Model", "Without", "With time", "Difference", "CPU ratio"]
    print_table("Gain on later rows, in points", header, rows)


def megabytes(model):
    with tempfile.TemporaryDirectory() as folder:
        save(model, path := Path(folder) / "model.json")
        return path.stat().st_size / 1e6


def pruning_table(data):
    rows = []
    for case in load_cases(data):
        if not case.name.endswith("gbdt") or len(case.y) < 20_000:
            continue
        X, y, test = case.X, case.y, case.fold == 0
        model = MBCTCalibrator(SCORE).fit(X[~test], y[~test])
        models = model, model.prune(0.99), model.prune(0.97)
        raw = log_loss(y[test], X["score"][test])
        gains = [raw + each.score(X[test], y[test]) for each in models]
        sizes = list(map(megabytes, models))
        shares = [f"{v[i] / v[0]:.0%}" for i in (1, 2) for v in (sizes, gains)]
        rows.append([case.name.split()[0], f"{sizes[0]:.2f}", *shares])
    header = ["Log", "MB", "Size, 0.99", "Gain, 0.99", "Size, 0.97", "Gain, 0.97"]
    print_table("Shares of the unpruned model", header, rows)


if __name__ == "__main__":
    data = make_parser(__doc__).parse_args().data
    simulated_table()
    if data:
        pruning_table(data)
        real_table(data)
