"""Each neural method against the same network without it, on simulated logs.

Every experiment yields ``(setting, measure, without, with)`` for one seed.
"""

import argparse
import warnings
from collections import defaultdict

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from reporting import excess_log_loss, interval, print_table
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from skcalib import PositionDebiasWrapper
from skcalib.datasets import make_conversion_log, make_ctr_log, make_position_log
from skcalib.neural import (
    AdversarialPositionRemoval,
    AdversarialSmoothing,
    CTRNetClassifier,
    DPINClassifier,
    ESMMNetClassifier,
    ExposureContrast,
)

NUMBERS = ["x0", "x1", "x2"]


def paired(setting, measure, without, with_method):
    """Line up the named figures of two models."""
    before, after = measure(without), measure(with_method)
    return [(setting, name, before[name], after[name]) for name in before]


def loss(truth, proba):
    return 1000 * excess_log_loss(truth.clip(1e-12), proba)


def ranked_by_bid(n_rows, seed):
    """Return lists of ten that are sorted by x4, which has no effect on relevance."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 5))
    session, slot = np.divmod(np.arange(n_rows), 10)
    x = x[np.lexsort((rng.normal(-x[:, 4], 0.5), session))]
    relevance = expit(x[:, :4] @ [0.8, -0.5, 0.3, 0.2] - 2)
    click = rng.random(n_rows) < relevance * (slot + 1) ** -0.7
    return pd.DataFrame(x).add_prefix("x").assign(position=slot + 1), click, relevance


def ranked_by_relevance(n_rows, seed):
    log = make_position_log(n_rows, as_frame=True, random_state=seed)
    return log.data, log.target, log.true_relevance


def removal(seed, n=20_000):
    for setting, simulate in [
        ("ranked by bid", ranked_by_bid),
        ("ranked by relevance", ranked_by_relevance),
    ]:
        X, y, relevance = simulate(n + 10_000, seed)

        def measure(weight, X=X, y=y, relevance=relevance):
            losses = [AdversarialPositionRemoval(**weight)]
            net = CTRNetClassifier(losses=losses, random_state=seed).fit(X[:n], y[:n])
            test, position = X[n:].drop(columns="position"), X["position"][n:]
            z = pd.DataFrame(net.predict_representation(test))
            probe = LGBMRegressor(n_estimators=50, n_jobs=1, verbose=-1)
            probe.fit(z[:5000], position[:5000])
            return {
                "probe R2, %": 100 * probe.score(z[5000:], position[5000:]),
                "relevance loss": loss(relevance[n:], net.predict_proba(test)[:, 1]),
            }

        yield from paired(setting, measure, {"weight": 0}, {})


def smoothing(seed, n=2000):
    log = make_ctr_log(n + 10_000, ctr=0.1, as_frame=True, random_state=seed)
    fields = ["item", "category", "device"]
    X, y = log.data[fields + NUMBERS], log.target
    moved = X[n:].copy()
    moved[NUMBERS] += np.random.default_rng(seed).normal(0, 0.2, (len(moved), 3))
    for setting, options in [
        ("overfitted", {"early_stopping": False, "max_epochs": 30}),
        ("stopped early", {}),
    ]:

        def measure(losses, options=options):
            net = CTRNetClassifier(
                field_columns=fields, losses=losses, random_state=seed, **options
            ).fit(X[:n], y[:n])
            proba, other = (net.predict_proba(rows)[:, 1] for rows in (X[n:], moved))
            return {
                "change, 0.001": 1000 * np.abs(other - proba).mean(),
                "test loss": loss(log.true_proba[n:], proba),
            }

        yield from paired(setting, measure, [], [AdversarialSmoothing()])


def contrast(seed):
    log = make_ctr_log(
        20_000, ctr=0.1, miscalibration=1.5, as_frame=True, random_state=seed
    )
    X = log.data[["item", "category", *NUMBERS]]
    shown = (X["item"] % 3 != 2).to_numpy()
    for setting, fields in [
        ("category not an input", ["item"]),
        ("category an input", ["item", "category"]),
    ]:

        def measure(weight, fields=fields):
            losses = [ExposureContrast(similar_by=["category"], **weight)]
            net = CTRNetClassifier(
                field_columns=fields, losses=losses, random_state=seed
            ).fit(X[shown], log.target[shown], unshown=X[~shown])
            proba = net.predict_proba(X[~shown])[:, 1]
            return {"never-shown loss": loss(log.true_proba[~shown], proba)}

        yield from paired(setting, measure, {"weight": 0}, {})


def dpin(seed, n=30_000):
    for setting, interaction in [("effect differs by item", 0.8), ("one effect", 0)]:
        log = make_position_log(
            n + 5000, item_interaction=interaction, as_frame=True, random_state=seed
        )

        def measure(model, log=log):
            slots = model.fit(log.data[:n], log.target[:n]).predict_slots(log.data[n:])
            return {"slot loss": loss(log.true_slot_proba[n:], slots)}

        pal = PositionDebiasWrapper(CTRNetClassifier(random_state=seed), method="pal")
        yield from paired(setting, measure, pal, DPINClassifier(random_state=seed))


def esmm(seed, n=40_000):
    log = make_conversion_log(n + 20_000, cvr=0.05, as_frame=True, random_state=seed)
    X, y, clicked = log.data[:n], log.target[:n], log.clicked[:n] == 1
    test, truth = log.data[n:], log.true_cvr[n:]
    options = {"field_columns": ["item", "user"], "random_state": seed}

    def measure(cvr):
        # Each test row converts with its true chance, which takes out label noise.
        labels, weight = np.repeat([1, 0], len(cvr)), np.append(truth, 1 - truth)
        auc = roc_auc_score(labels, np.tile(cvr, 2), sample_weight=weight)
        return {"CVR AUC, %": 100 * auc, "CVR loss": loss(truth, cvr)}

    clicked_only = CTRNetClassifier(**options).fit(X[clicked], y[clicked])
    baseline = clicked_only.predict_proba(test)[:, 1]
    for method in ["esmm", "ips", "dr"]:
        net = ESMMNetClassifier(method=method, **options).fit(X, y, clicked=clicked)
        yield from paired(method, measure, baseline, net.predict_cvr(test))


EXPERIMENTS = {f.__name__: f for f in [removal, smoothing, contrast, dpin, esmm]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=EXPERIMENTS)
    parser.add_argument("--seeds", type=int, default=16)
    args = parser.parse_args()
    # The contrast's baseline is asked about items that it never saw, on purpose.
    warnings.filterwarnings("ignore", "Nearly all rows of column 'item'")
    for name in args.only:
        results = defaultdict(list)
        for seed in range(100, 100 + args.seeds):
            for setting, measure, *pair in EXPERIMENTS[name](seed):
                results[setting, measure].append(pair)
        rows = []
        for key, pairs in results.items():
            before, after = np.transpose(pairs)
            means = f"{before.mean():.1f}", f"{after.mean():.1f}"
            rows.append([*key, *means, interval(after - before, 1)])
        print_table(name, ["Setting", "Measure", "Without", "With", "Difference"], rows)


if __name__ == "__main__":
    main()
