"""Time every estimator and metric beside its plain alternative.

Each part yields the name of some work, a function that does it, and the peer's name and
function. The part "growth" times the metrics on 10 and 100 times the rows instead.
"""

import argparse
from functools import cache, partial

import numpy as np
import pandas as pd
import polars as pl
from lifelines import KaplanMeierFitter, LogNormalAFTFitter
from lightgbm import LGBMClassifier, LGBMRegressor
from reporting import best_seconds, print_table
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone
from sklearn.calibration import calibration_curve
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import get_scorer, log_loss, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

import skcalib
from skcalib import datasets

FEATURES = ["x0", "x1", "x2"]
FIELDS = ["item", "category", "device"]
PLAIN = "LightGBM"


def lightgbm():
    return LGBMClassifier(n_jobs=1, verbose=-1)


def simulate(make_log, n):
    log = make_log(n, as_frame=True, random_state=0)
    return log, log.data, log.target


def fit_of(model, *data, **params):
    """Return the model's class name, and its fit as a function."""
    return type(model).__name__, partial(model.fit, *data, **params)


def calibrators(n):
    _, X, y = simulate(datasets.make_ctr_log, n)
    X, score = X[["pctr", *FIELDS]], skcalib.ScoreColumn("pctr")
    curve = "IsotonicRegression", partial(IsotonicRegression().fit, X["pctr"], y)
    trees = PLAIN, partial(lightgbm().fit, X, y)
    for model, peer in [
        (skcalib.TemperatureScaler(score), curve),
        (skcalib.IsotonicGroupCalibrator(score, group_by=["item"]), curve),
        (skcalib.MBCTCalibrator(score), trees),
        (skcalib.RefineCalibrator(score, group_by=FIELDS), trees),
    ]:
        yield *fit_of(model, X, y), *peer
    stack = "NumPy", lambda: np.column_stack([1 - X["pctr"], X["pctr"]])
    for model in score, skcalib.ScoreFunction(lambda X: X["pctr"]):
        yield type(model).__name__, partial(model.predict_proba, X), *stack


def scorers(n):
    _, X, y = simulate(datasets.make_ctr_log, n)
    X, model = X.assign(shown=0.5), skcalib.ScoreColumn("pctr")
    plain = "neg_log_loss", partial(get_scorer("neg_log_loss"), model, X, y)
    scorer = skcalib.make_column_scorer(skcalib.field_ece, groups="item")
    yield "make_column_scorer, field_ece", partial(scorer, model, X, y), *plain
    scorer = skcalib.make_ips_scorer(skcalib.ScoreColumn("shown"))
    yield "make_ips_scorer", partial(scorer, model, X, y), *plain
    ctr, bid = np.outer(X["pctr"], 1 / np.arange(1, 6)), X["bid"].to_numpy()
    plain = "SciPy", lambda: linear_sum_assignment(ctr * bid[:, None], maximize=True)
    yield "allocate_slots", partial(skcalib.allocate_slots, ctr, bid), *plain


def auctions(n):
    log, X, won = simulate(datasets.make_auction_log, n)
    won = np.asarray(won, dtype=bool)
    seen = X[FEATURES].assign(price=X["price"].fillna(X["bid"]), won=won)
    curve = "lifelines", partial(KaplanMeierFitter().fit, seen["price"], won)
    for model in skcalib.KaplanMeierWinRate(), skcalib.OutbidRate():
        yield *fit_of(model, X, won), *curve
    survival = skcalib.SurvivalWinRate(LogNormalAFTFitter(), feature_columns=FEATURES)
    plain = partial(LogNormalAFTFitter().fit, seen, "price", "won")
    yield *fit_of(survival, X, won), "lifelines", plain
    boosted = skcalib.BoostedWinRate(feature_columns=FEATURES, n_jobs=1)
    plain = partial(lightgbm().fit, X[["bid", *FEATURES]], won)
    yield *fit_of(boosted, X, won), PLAIN, plain
    win_rate, click = boosted.fit(X, won), np.asarray(log.click)[won]
    plain = partial(lightgbm().fit, X[won][["pctr", *FEATURES]], click)
    for correction in "auto", "full":
        model = skcalib.IPSWeighter(
            lightgbm(), propensity=win_rate, correction=correction
        )
        yield (
            f"IPSWeighter, {correction}",
            partial(model.fit, X[won], click),
            PLAIN,
            plain,
        )


def position(n):
    _, X, y = simulate(datasets.make_position_log, n)
    plain = PLAIN, partial(lightgbm().fit, X, y)
    for method in "pal", "tower", "interaction":
        model = skcalib.PositionDebiasWrapper(lightgbm(), method=method)
        yield f"PositionDebiasWrapper, {method}", partial(model.fit, X, y), *plain
    model = skcalib.PrivilegedDistiller(lightgbm(), privileged_columns=["position"])
    yield *fit_of(model, X, y), *plain


def conversion(n):
    log, X, y = simulate(datasets.make_conversion_log, n)
    plain = PLAIN, partial(lightgbm().fit, X, y)
    logged = {"ctr_estimator": skcalib.ScoreColumn("ctr"), "hide_columns": ["ctr"]}
    for name, table, params in [
        ("esmm", X, {}),
        ("esmm, cv=2", X, {"cv": 2}),
        ("ips", X, {"method": "ips"}),
        ("dr", X, {"method": "dr"}),
        ("ips, logged CTR", X.assign(ctr=log.true_ctr), {"method": "ips", **logged}),
    ]:
        model = skcalib.ESMMClassifier(lightgbm(), **params)
        fit = partial(model.fit, table, y, clicked=log.clicked)
        yield f"ESMMClassifier, {name}", fit, *plain


def delay(n):
    _, X, y = simulate(datasets.make_delayed_log, n)
    model = skcalib.DelayedFeedbackWrapper(
        lightgbm(), age_column="age", delay_column="delay"
    )
    plain = partial(lightgbm().fit, X.drop(columns=["age", "delay"]), y)
    yield *fit_of(model, X, y), PLAIN, plain


def ranking(n):
    _, X, y = simulate(datasets.make_ctr_log, n)
    model = skcalib.ECPMPairwiseClassifier(session_column="session", n_jobs=1)
    fit = fit_of(model, X[["session", "bid", *FEATURES]], y)
    yield *fit, PLAIN, partial(lightgbm().fit, X[FEATURES], y)
    yield (
        *fit_of(skcalib.PopularityPropensity("item"), X),
        "pandas",
        X.item.value_counts,
    )
    values = X[["item", "category", "device"]].assign(expected=X["pctr"] * X["bid"])
    model = skcalib.MBCTRegressor(skcalib.ScoreColumn("expected", kind="value"))
    tweedie = LGBMRegressor(objective="tweedie", n_jobs=1, verbose=-1)
    revenue = y * X["bid"]
    yield *fit_of(model, values, revenue), PLAIN, partial(tweedie.fit, values, revenue)


def networks(n):
    """Two epochs on a tenth of the rows, or 1,000. Needs PyTorch."""
    from skcalib import neural

    short = {"max_epochs": 2, "early_stopping": False, "random_state": 0}

    def plain(X, y):
        peer = MLPClassifier((64, 32), batch_size=512)
        epoch = partial(peer.partial_fit, X, y, classes=[0, 1])
        return "MLPClassifier", lambda: [epoch() for _ in range(2)]

    _, X, y = simulate(datasets.make_ctr_log, max(n // 10, 1000))
    X, peer = X[["pctr", "item", *FEATURES]], plain(X[FEATURES], y)
    net = neural.CTRNetClassifier(field_columns=["item"], **short)
    net.fit(X[:1000], y[:1000])  # PyTorch loads much of itself on first use.
    score = skcalib.ScoreColumn("pctr")
    for model in [
        net,
        neural.NeuralCalibrator(score, field_columns=["item"], **short),
        neural.AGEExplorer(clone(net), item_columns=["item"]),
    ]:
        yield *fit_of(model, X, y), *peer
    _, X, y = simulate(datasets.make_position_log, max(n // 10, 1000))
    yield *fit_of(neural.DPINClassifier(**short), X, y), *plain(X, y)
    log, X, y = simulate(datasets.make_conversion_log, max(n // 10, 1000))
    model = neural.ESMMNetClassifier(field_columns=["item", "user"], **short)
    yield *fit_of(model, X, y, clicked=log.clicked), *plain(X[FEATURES], y)


def mean_gap(y, p, groups, sample_weight):
    gap = p - y if sample_weight is None else sample_weight * (p - y)
    return gap.groupby(groups).mean()


def metrics(n, table="pandas", text=False, weights=False, n_fields=3):
    _, X, y = simulate(datasets.make_ctr_log, n)
    rng = np.random.default_rng(0)
    more = {f"f{i}": (100 ** rng.random(n)).astype(int) for i in range(3, n_fields)}
    X, fields = X.join(pd.DataFrame(more)), [*FIELDS, *more][:n_fields]
    if text:
        X = X.astype(dict.fromkeys([*fields, "item", "category", "session"], str))
    weight = {"sample_weight": rng.lognormal(size=n) if weights else None}
    means = "pandas groupby", partial(mean_gap, y, X["pctr"], X["item"], **weight)
    if table == "polars":
        X, y = pl.from_pandas(X), pl.Series(y)
    p, item, session = X["pctr"], {"groups": X["item"]}, {"groups": X["session"]}
    loss = "log_loss", partial(log_loss, y, p, **weight)
    auc = "roc_auc_score", partial(roc_auc_score, y, p, **weight)
    curve = partial(calibration_curve, y, p, n_bins=10, strategy="quantile")
    curve = "calibration_curve", curve
    for metric, params, peer in [
        (skcalib.pcoc, {}, loss),
        (skcalib.normalized_entropy, {}, loss),
        (skcalib.expected_calibration_error, {}, curve),
        (skcalib.cal_n, {}, curve),
        (skcalib.gc_n, {"groups": X["category"]}, curve),
        (skcalib.mdce, {}, curve),
        (skcalib.field_ece, item, means),
        (skcalib.field_rce, item, means),
        (skcalib.group_auc, session, auc),
        (skcalib.ecpm_group_auc, session | {"bids": X["bid"]}, auc),
        (skcalib.multicalibration_error, {"groups": X[fields]}, curve),
        (skcalib.calibration_report, {"groups": X[fields]}, curve),
    ]:
        yield metric.__name__, partial(metric, y, p, **params, **weight), *peer
    model = skcalib.TemperatureScaler(skcalib.ScoreColumn("pctr"))
    X, params = X[["pctr", *fields]], weight if weights else {}
    ours = partial(skcalib.compare_calibrators, {"temperature": model}, X, y, **params)
    plain = partial(
        cross_val_predict, model, X, y, method="predict_proba", params=params
    )
    yield "compare_calibrators", ours, "cross_val_predict", plain


def print_ratios(parts, n):
    """Print a table of the parts' work, and return the public names in it."""
    seconds, rows = cache(best_seconds), []
    for part in parts:
        for work, ours, peer, theirs in part(n):
            a, b = seconds(ours), seconds(theirs)
            rows.append([work, milliseconds(a), peer, milliseconds(b), f"{a / b:.2f}"])
    header = ["Work", "ms", "Plain alternative", "Its ms", "Ratio"]
    print_table(f"{n:,} rows", header, rows)
    return {work.split(",")[0] for work, *_ in rows}


def print_growth(part, n):
    sizes, times = [n, 10 * n, 100 * n], {}
    for size in sizes:
        for work, ours, *_ in part(size):
            times.setdefault(work, []).append(best_seconds(ours, budget=4))
    rows = [
        [work, *map(milliseconds, (a, b, c)), f"{b / a:.1f}", f"{c / b:.1f}"]
        for work, (a, b, c) in times.items()
    ]
    header = ["Metric", *(f"{size:,} rows" for size in sizes), "Growth", "Again"]
    print_table("Milliseconds, and their growth at ten times the rows", header, rows)


def milliseconds(seconds):
    return f"{1e3 * seconds:,.{2 if seconds < 0.01 else 1}f}"


def main():
    parts = calibrators, auctions, position, conversion, delay, ranking, networks
    parts = {part.__name__: part for part in (*parts, scorers, metrics)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000])
    parser.add_argument("--only", nargs="+", choices=[*parts, "growth"])
    inputs = parser.add_argument_group("what the metrics are given")
    inputs.add_argument("--table", choices=["pandas", "polars"], default="pandas")
    inputs.add_argument("--text", action="store_true", help="ids as text")
    inputs.add_argument("--weights", action="store_true")
    inputs.add_argument("--fields", type=int, default=3)
    args = parser.parse_args()
    given = {"table": args.table, "text": args.text, "weights": args.weights}
    parts["metrics"] = partial(metrics, **given, n_fields=args.fields)
    timed = set()
    if chosen := [parts[name] for name in args.only or parts if name != "growth"]:
        for n in args.rows:
            timed |= print_ratios(chosen, n)
    if not args.only or "growth" in args.only:
        print_growth(parts["metrics"], max(args.rows))
    if not args.only:
        print("Public names not timed here:", *sorted(set(skcalib.__all__) - timed))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
