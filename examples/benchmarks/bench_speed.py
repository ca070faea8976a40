"""skcalib beside each peer, on one thread: time, ratio and peak memory.

Needs lifelines, and MCGrad: pip install psutil && pip install --no-deps mcgrad==0.1.5
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from lifelines import KaplanMeierFitter
from lightgbm import LGBMClassifier
from mcgrad.methods import MCGrad
from mcgrad.metrics import MulticalibrationError
from reporting import cpu_seconds, excess_log_loss, print_table
from resources import measure, wall_seconds
from scipy.special import softmax
from simulated_cases import FIELD_SIZES, FIELDS, make_fields, make_wide_fields
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.isotonic import IsotonicRegression

import skcalib

SCORE = skcalib.ScoreColumn("score")


def compare(work, peer, ours, theirs, step=0):
    """Return a row of the table."""
    a, b = ours.seconds[step], theirs.seconds[step]
    memory = [f"{cost.memory / 1e6:.0f}" for cost in (ours, theirs)]
    return [work, peer, f"{a:.3g}", f"{b:.3g}", f"{b / a:.3g}", *memory]


def fit_and_predict(model, X, y, X_test, repeats=3):
    return measure(
        lambda: model.fit(X, y),
        lambda: model.predict_proba(X_test)[:, 1],
        repeats=repeats,
    )


def lightgbm():
    return LGBMClassifier(n_estimators=100, n_jobs=1, verbose=-1)


def mbct(n):
    X, y, truth = make_fields(2 * n)
    model = skcalib.MBCTCalibrator(SCORE, split_by=FIELDS)
    costs = {"MBCT": fit_and_predict(model, X[:n], y[:n], X[n:])}
    tables = model.set_params(second_stage=None)
    costs["Tables"] = fit_and_predict(tables, X[:n], y[:n], X[n:])
    typed = X.astype(dict.fromkeys(FIELDS, "category"))
    costs["LightGBM"] = fit_and_predict(lightgbm(), typed[:n], y[:n], typed[n:], 1)
    text = X.astype(dict.fromkeys(FIELDS, str)).assign(label=y)
    train, test, peer = text[:n], text[n:].reset_index(drop=True), MCGrad()
    columns = {"categorical_feature_column_names": FIELDS}
    costs["MCGrad"] = measure(
        lambda: peer.fit(train, "score", "label", **columns),
        lambda: peer.predict(test, "score", **columns),
    )
    losses = {"raw": X["score"][n:]} | {name: c.result for name, c in costs.items()}
    row = [f"{excess_log_loss(truth[n:], p):.5f}" for p in losses.values()]
    print_table("Excess log loss on new rows", list(losses), [row])
    for step, work in enumerate(["MBCT fit", "MBCT predict"]):
        for name in "MCGrad", "LightGBM":
            yield compare(work, name, costs["MBCT"], costs[name], step)
        yield compare(
            f"{work}, tables", "MCGrad", costs["Tables"], costs["MCGrad"], step
        )


def second_stage(n):
    """What the stage costs where it finds little, and where rare ids differ."""
    X, y, truth = make_fields(n)
    # Ids in the order of their traffic would let the tables learn it as a quantity.
    X["f7"] = np.random.default_rng(0).permutation(FIELD_SIZES[-1])[X["f7"]]
    rare = X.groupby("f7")["f7"].transform("size") < n / 20_000
    shifted = np.random.default_rng(1).random(n) < truth * np.where(rare, 1, 0.4)
    rows, requests = [], X[:2000].to_dict("records")
    for name, clicks, stage in [
        ("Tables alone", shifted, None),
        ("Default, little to find", y, "auto"),
        ("Default, rare ids differ", shifted, "auto"),
    ]:
        model = skcalib.MBCTCalibrator(SCORE, split_by=FIELDS, second_stage=stage)
        fit, predict = (
            cpu_seconds(*call)[0]
            for call in [(model.fit, X, clicks), (model.predict, X)]
        )
        model.calibrate_one(requests[0])
        one = cpu_seconds(list, map(model.calibrate_one, requests))[0] / len(requests)
        trees = model.map_.second_stage.trees if model.map_.second_stage else ()
        rows.append(
            [name, len(trees), f"{fit:.1f}", f"{predict:.2f}", f"{1e6 * one:.0f}"]
        )
    header = ["MBCT", "Trees", "Fit, s", "Predict, s", "One row, µs"]
    print_table("The second stage", header, rows)
    return ()


def isotonic(n):
    X, y, _ = make_fields(n)
    score, curves = X["score"].to_numpy(), {}

    def fit():
        for group, rows in X.groupby("f7").indices.items():
            curve = IsotonicRegression(out_of_bounds="clip")
            curves[group] = curve.fit(score[rows], y[rows])

    def predict():
        proba = np.empty(n)
        for group, rows in X.groupby("f7").indices.items():
            proba[rows] = curves[group].predict(score[rows])

    model = skcalib.IsotonicGroupCalibrator(SCORE, group_by=["f7"])
    costs = fit_and_predict(model, X, y, X), measure(fit, predict)
    for step, work in enumerate(["Group isotonic fit", "Group isotonic predict"]):
        yield compare(work, "scikit-learn loop", *costs, step)
    pooled = measure(lambda: IsotonicRegression().fit(score, y), repeats=3)
    yield compare("Group isotonic fit", "one pooled curve", costs[0], pooled)


def temperature(n):
    X, y, _ = make_fields(n)
    rng = np.random.default_rng(0)
    z = rng.normal(0, 3, (n // 20, 100))
    labels = (z / 1.5 + rng.gumbel(size=z.shape)).argmax(axis=1)
    logs = {
        "binary": (SCORE, X, y),
        "100 classes": (skcalib.ScoreColumn(range(100)), softmax(z, axis=1), labels),
    }
    for name, (score, X, y) in logs.items():
        frozen = FrozenEstimator(score.fit(X, y))
        peer = CalibratedClassifierCV(frozen, method="temperature")
        models = skcalib.TemperatureScaler(frozen), peer
        costs = [fit_and_predict(model, X, y, X[:1]) for model in models]
        yield compare(f"Temperature fit, {name}", "scikit-learn", *costs)


def win_rates(n):
    rng = np.random.default_rng(0)
    group, (bid, price) = rng.integers(1000, size=n), rng.integers(1, 300, (2, n))
    won = bid > price
    X = pd.DataFrame({"g": group, "bid": bid, "price": np.where(won, price, np.nan)})

    def loop():
        last_seen = np.where(won, price, bid - 0.5)
        for rows in X.groupby("g").indices.values():
            KaplanMeierFitter().fit(last_seen[rows], won[rows])

    ours = fit_and_predict(skcalib.KaplanMeierWinRate(group_by=["g"]), X, won, X[:1])
    yield compare("Win rates fit", "lifelines loop", ours, measure(loop))


def group_auc(n):
    X, y, _ = make_fields(n)
    user = np.random.default_rng(0).integers(20_000, size=n)

    def by_ranks():
        rank = X["score"].groupby(user).rank()
        sums = pd.DataFrame({"n": 1, "k": y, "rank": rank * y}).groupby(user).sum()
        size, k, ranks = sums[(sums["k"] > 0) & (sums["k"] < sums["n"])].to_numpy().T
        return np.average((ranks - k * (k + 1) / 2) / (k * (size - k)), weights=size)

    ours = measure(lambda: skcalib.group_auc(y, X["score"], groups=user), repeats=3)
    theirs = measure(by_ranks, repeats=3)
    np.testing.assert_allclose(ours.result, theirs.result)
    yield compare("Group AUC", "pandas ranks", ours, theirs)


def multicalibration(n):
    X, y, _ = make_fields(n)
    text = X.astype(dict.fromkeys(FIELDS, str)).assign(label=y)
    columns = {"categorical_segment_columns": FIELDS}
    yield compare(
        "Multicalibration error",
        "MCGrad",
        measure(lambda: skcalib.multicalibration_error(y, X.score, groups=X[FIELDS])),
        measure(lambda: MulticalibrationError(text, "label", "score", **columns).mce),
    )


def refine(n):
    X, y, _ = make_fields(n)
    text = X.astype(dict.fromkeys(FIELDS, str))
    models = (
        skcalib.RefineCalibrator(SCORE, group_by=FIELDS),
        skcalib.MBCTCalibrator(SCORE, split_by=FIELDS, second_stage=None),
    )
    costs = [fit_and_predict(model, text, y, text[:1], 2) for model in models]
    yield compare("Refine fit, text ids", "MBCT's tables", *costs)


def scaling(n):
    """Ten times the rows, with a hundred or ten times the ids, and then text ids."""
    few = make_fields(n)[:2]
    many, large = (
        make_fields(rows, sizes=(*FIELD_SIZES[:-1], 3 * rows // 20))[:2]
        for rows in (n, 10 * n)
    )
    text = few[0].astype(dict.fromkeys(FIELDS, str)), few[1]
    models = {
        "MBCT's tables": skcalib.MBCTCalibrator(
            SCORE, split_by=FIELDS, second_stage=None
        ),
        "Group isotonic": skcalib.IsotonicGroupCalibrator(SCORE, group_by=["f7"]),
        "Temperature": skcalib.TemperatureScaler(SCORE),
    }
    rows = []
    for name, model in models.items():
        on_few, on_many, on_text = (
            fit_and_predict(model, X, y, X[:1], 2).seconds[0]
            for X, y in (few, many, text)
        )
        X, y = large
        big = fit_and_predict(model, X, y, X[:1], 2)
        read = X[["score", *model._field_columns()]].memory_usage().sum() + y.nbytes
        growth = big.seconds[0] / on_many, big.seconds[0] / on_few
        ratios = *growth, big.memory / read, on_text / on_few
        rows.append([name, *(f"{ratio:.1f}" for ratio in ratios)])
    ids = [f"{X['f7'].nunique():,} ids" for X, _ in (large, many, few)]
    header = ["Fit", *(f"Over {count}" for count in ids[1:]), "Memory", "Text ids"]
    print_table(f"{10 * n:,} rows with {ids[0]}, over {n:,} rows", header, rows)
    return ()


def shapes(n):
    """The default MBCT beside LightGBM, on short, long, narrow and wide logs."""
    short, medium = n // 1000, n // 10
    rows = []
    for n_rows, n_fields in [*product([short, medium], [3, 20, 100]), (10 * n, 3)]:
        X, y = make_wide_fields(n_rows, n_fields)
        typed = X.astype(dict.fromkeys(X.columns[:-1], "category"))
        repeats = 3 if n_rows == short else 1
        ours = fit_and_predict(skcalib.MBCTCalibrator(SCORE), X, y, X, repeats)
        theirs = fit_and_predict(lightgbm(), typed, y, typed, repeats)
        seconds = np.ravel([ours.seconds, theirs.seconds], order="F")
        rows.append([f"{n_rows:,}", n_fields, *(f"{s:.2g}" for s in seconds)])
    header = ["Rows", "Fields", "Fit", "LightGBM's", "Predict", "LightGBM's"]
    print_table("MBCT by the shape of the log, in seconds", header, rows)
    return ()


def threads(n):
    X, y, _ = make_fields(n)
    models = {
        "MBCT": skcalib.MBCTCalibrator(SCORE, split_by=FIELDS),
        "MBCT's tables": skcalib.MBCTCalibrator(
            SCORE, split_by=FIELDS, second_stage=None
        ),
        "Cross-fitting": skcalib.TemperatureScaler(
            lightgbm().set_params(n_estimators=20)
        ),
    }
    rows = []
    for name, model in models.items():
        seconds, proba = [], []
        for n_jobs in (1, 2) * 3:
            start = time.perf_counter()
            model.set_params(n_jobs=n_jobs).fit(X, y)
            seconds.append(time.perf_counter() - start)
            proba.append(model.predict_proba(X))
        speedup = min(seconds[::2]) / min(seconds[1::2])
        rows.append(
            [name, f"{speedup:.2f}", f"{np.abs(proba[1] - proba[0]).max():.0e}"]
        )
    fit = models["MBCT's tables"].set_params(n_jobs=1).fit
    alone, beside = (min(wall_seconds(k, fit, X, y) for _ in range(3)) for k in (1, 2))
    rows.append(["Two separate fits of the tables", f"{2 * alone / beside:.2f}", ""])
    print_table("n_jobs=2", ["Work", "Speed-up", "Largest difference"], rows)
    return ()


def run(n, part):
    return list(part(n))


if __name__ == "__main__":
    parts = [mbct, isotonic, temperature, win_rates, group_auc, multicalibration]
    parts += [refine, second_stage, shapes, scaling, threads]
    parts = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    # Memory that an earlier part had freed would hide what a later one needs.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        tables = pool.map(partial(run, args.rows), map(parts.get, args.only))
        rows = [row for table in tables for row in table]
    header = ["Work", "Peer", "Seconds", "Peer's", "Ratio", "MB", "Peer's"]
    if rows:
        print_table("CPU time and added peak memory", header, rows)
