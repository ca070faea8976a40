"""Replay bidders on real prices and clicks, and try to undo the censoring."""

import warnings

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from reporting import excess_log_loss, interval, make_parser, print_table
from scipy.special import logit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from skcalib import (
    BoostedWinRate,
    IPSWeighter,
    KaplanMeierWinRate,
    OutbidRate,
    SurvivalWinRate,
)
from skcalib.datasets import make_auction_log

#: For each replayed bidder: the noise in its log bid, its mean bid, and its replays.
BIDDERS = {"Noise 1": (1, 25, 12), "Noise 0.3": (0.3, 25, 12), "Noise 0": (0, 80, 1)}
PROPENSITIES = {
    "BoostedWinRate": BoostedWinRate(feature_columns=["pctr"]),
    "KaplanMeierWinRate": KaplanMeierWinRate(group_by=["pctr"]),
    "OutbidRate": OutbidRate(group_by=["pctr"]),
}
# scikit-learn 1.10 replaces C with its inverse, alpha.
WEAK = {"alpha": 1e-4} if "alpha" in LogisticRegression().get_params() else {"C": 1e4}
LINEAR = LogisticRegression(**WEAK, solver="newton-cholesky")
TREES = LGBMClassifier(
    n_estimators=100,
    num_leaves=12,
    learning_rate=0.07,
    min_child_samples=100,
    max_bin=63,
    n_jobs=1,
    verbose=-1,
)


def replay(market, seed, noise=1, level=25):
    """Return the log that the bidder would have kept, and which auctions it won."""
    factor = np.random.default_rng(seed).lognormal(0, noise, len(market))
    bid = level * market["pctr"] / market["pctr"].mean() * factor
    won = bid > market["market_price"]
    price = market["market_price"].where(won)
    return pd.DataFrame({"bid": bid, "price": price, "pctr": market["pctr"]}), won


def fit_each(estimator, names, auctions, won, click, features):
    """Yield the estimator fitted on the wins: plainly, and then with each weighting."""
    shown, clicked = auctions[["bid", "price", "pctr", *features]][won], click[won]
    yield "no weights", clone(estimator).fit(shown[features], clicked)
    for name in names:
        propensity = clone(PROPENSITIES[name]).fit(auctions, won)
        model = IPSWeighter(estimator, propensity=propensity, hide_columns=["pctr"])
        for correction in ("auto", "full"):
            model = clone(model).set_params(correction=correction)
            yield f"{name}, {correction}", model.fit(shown, clicked)


def click_rate(market):
    score, records = pd.DataFrame({"logit": logit(market["pctr"])}), []
    for bidder, (noise, level, n_replays) in BIDDERS.items():
        for seed in range(n_replays):
            auctions, won = replay(market, seed, noise, level)
            log = auctions.join(score), won, market["click"], ["logit"]
            for name, model in fit_each(LINEAR, PROPENSITIES, *log):
                ratio = model.predict_proba(score)[:, 1].mean() / market["click"].mean()
                records.append((name, bidder, ratio))
        print(
            f"{bidder}, last replay: {won.mean():.0%} won, with {log[2][won].sum()} "
            f"clicks; {model.propensity_.unwinnable_share_:.0%} unwinnable; OutbidRate "
            f"leaves {model.effective_sample_size_:,.0f} effective rows and "
            f"{model.effective_clicks_:.0f} effective clicks"
        )
    table = pd.DataFrame(records, columns=["name", "bidder", "ratio"])
    rows = [
        [name]
        + [
            f"{r.mean():.2f}" + (f" ({r.std():.2f})" if len(r) > 1 else "")
            for _, r in group.groupby("bidder", sort=False)["ratio"]
        ]
        for name, group in table.groupby("name", sort=False)
    ]
    title = "Predicted / true CTR: mean (standard deviation)"
    print_table(title, ["Propensity, correction", *BIDDERS], rows)


def share_beaten(market, bid, n_groups):
    """Return the share of its score quantile's prices that each bid beats."""
    share = np.empty(len(market))
    group = pd.qcut(market["pctr"], n_groups, labels=False, duplicates="drop")
    for _, prices in market["market_price"].groupby(group):
        below = np.searchsorted(np.sort(prices), bid[prices.index])
        share[prices.index] = below / len(prices)
    return share


def win_curves(market):
    models = {
        "BoostedWinRate": PROPENSITIES["BoostedWinRate"],
        "Kaplan-Meier by score": PROPENSITIES["KaplanMeierWinRate"],
        "Kaplan-Meier, pooled": KaplanMeierWinRate(),
        "SurvivalWinRate": SurvivalWinRate(feature_columns=["pctr"]),
    }
    (auctions, won), (later, won_later) = replay(market, 0), replay(market, 1)
    truths = [share_beaten(market, later["bid"], n) for n in (100, 10)]
    train = np.random.default_rng(2).random(len(market)) < 0.5
    rows = []
    for name, model in models.items():
        rate = model.fit(auctions[train], won[train]).predict_proba(later)[:, 1]
        brier = (rate - won_later.to_numpy()) ** 2
        errors = [*(abs(rate - truth) for truth in truths), brier]
        rows.append([name, *(f"{error[~train].mean():.3f}" for error in errors)])
    header = ["Model", "By percentile", "By decile", "Brier score"]
    print_table("Win-rate error", header, rows)
    print(f"The two references differ by {abs(truths[0] - truths[1]).mean():.3f}")


def simulated():
    settings = {
        "Noise 1": {},
        "Noise 0.3": {"bid_noise": 0.3},
        "Noise 1, no price signal": {"price_signal": 0},
    }
    features, columns = ["x0", "x1", "x2"], []
    names = ["KaplanMeierWinRate", "OutbidRate"]
    for options in settings.values():
        losses = {}
        for seed in range(5):
            log = make_auction_log(as_frame=True, random_state=seed, **options)
            data = log.data, log.target, log.click, features
            for name, model in fit_each(TREES, names, *data):
                proba = model.predict_proba(log.data[features])[:, 1]
                loss = 1000 * excess_log_loss(log.true_proba, proba)
                losses.setdefault(name, []).append(loss)
        plain = np.array(losses.pop("no weights"))
        columns.append([interval(loss - plain, 2) for loss in losses.values()])
    title = "Simulated: change in log loss on all auctions, x 1000"
    header = ["Propensity, correction", *settings]
    print_table(title, header, zip(losses, *columns, strict=True))


if __name__ == "__main__":
    folder = make_parser(__doc__).parse_args().data
    warnings.filterwarnings("ignore", "Poor overlap")
    if folder:
        market = pd.read_parquet(folder / "auctions_ipinyou.parquet")
        click_rate(market)
        win_curves(market)
    simulated()
