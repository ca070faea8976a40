"""Time every other estimator, and every metric, beside its plain alternative.

Each part yields the name of some work, a function that does it, and the peer's name and
function. The calibrators are in bench_speed.py and bench_interfaces.py.
"""

import argparse
from functools import cache, partial

import numpy as np
from lifelines import KaplanMeierFitter, LogNormalAFTFitter
from lightgbm import LGBMClassifier, LGBMRegressor
from reporting import best_seconds, print_table
from sklearn.base import clone
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

import skcalib
from skcalib import datasets

FEATURES = ["x0", "x1", "x2"]
PLAIN = "LightGBM"


def lightgbm():
    return LGBMClassifier(n_jobs=1, verbose=-1)


def simulate(make_log, n):
    log = make_log(n, as_frame=True, random_state=0)
    return log, log.data, log.target


def fit_of(model, *data, **params):
    """Return the model's class name, and its fit as a function."""
    return type(model).__name__, partial(model.fit, *data, **params)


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
    """Two epochs on a tenth of the rows. Needs PyTorch."""
    from skcalib import neural

    short = {"max_epochs": 2, "early_stopping": False, "random_state": 0}

    def plain(X, y):
        peer = MLPClassifier((64, 32), batch_size=512)
        epoch = partial(peer.partial_fit, X, y, classes=[0, 1])
        return "MLPClassifier", lambda: [epoch() for _ in range(2)]

    _, X, y = simulate(datasets.make_ctr_log, n // 10)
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
    _, X, y = simulate(datasets.make_position_log, n // 10)
    yield *fit_of(neural.DPINClassifier(**short), X, y), *plain(X, y)
    log, X, y = simulate(datasets.make_conversion_log, n // 10)
    model = neural.ESMMNetClassifier(field_columns=["item", "user"], **short)
    yield *fit_of(model, X, y, clicked=log.clicked), *plain(X[FEATURES], y)


def metrics(n):
    _, X, y = simulate(datasets.make_ctr_log, n)
    p, fields = X["pctr"], X[["item", "category", "device"]]
    item, session = {"groups": X["item"]}, {"groups": X["session"]}
    loss = "log_loss", partial(log_loss, y, p)
    auc = "roc_auc_score", partial(roc_auc_score, y, p)
    curve = partial(calibration_curve, y, p, n_bins=10, strategy="quantile")
    curve = "calibration_curve", curve
    means = "pandas groupby", lambda: (p - y).groupby(X["item"]).mean()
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
        (skcalib.multicalibration_error, {"groups": fields}, curve),
        (skcalib.calibration_report, {"groups": fields}, curve),
    ]:
        yield metric.__name__, partial(metric, y, p, **params), *peer
    model = skcalib.TemperatureScaler(skcalib.ScoreColumn("pctr"))
    ours = partial(skcalib.compare_calibrators, {"temperature": model}, X, y)
    plain = partial(cross_val_predict, model, X, y, method="predict_proba")
    yield "compare_calibrators", ours, "cross_val_predict", plain


def main():
    parts = auctions, position, conversion, delay, ranking, networks, metrics
    parts = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    seconds, rows = cache(best_seconds), []
    for name in args.only:
        for work, ours, peer, theirs in parts[name](args.rows):
            a, b = seconds(ours), seconds(theirs)
            rows.append(
                [work, f"{1e3 * a:,.1f}", peer, f"{1e3 * b:,.1f}", f"{a / b:.2f}"]
            )
    header = ["Work", "ms", "Plain alternative", "Its ms", "Ratio"]
    print_table(f"{args.rows:,} rows", header, rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
