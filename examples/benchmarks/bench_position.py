"""Recover position effects and relevance, on simulated and real lists."""

import warnings
from collections import defaultdict

import numpy as np
from lightgbm import LGBMClassifier
from position_peers import PEERS, TREE_SETTINGS
from reporting import excess_log_loss, make_parser, print_table
from scipy.stats import spearmanr
from sessions import LEARNERS, held_out, read_lists, session_losses
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from skcalib import PositionDebiasWrapper, group_auc
from skcalib.datasets import make_position_log

METHODS = ["pal", "tower", "interaction"]
SETTINGS = {
    "shuffled": {"ranker_noise": 100},
    "noisy ranker": {},
    "good ranker": {"ranker_noise": 0.3},
    "perfect, new items": {"ranker_noise": 0, "n_queries": None},
    "perfect, fixed lists": {"ranker_noise": 0},
    "hidden quality": {"ranker_noise": 0.5, "hidden_quality": 0.7},
    "hidden, fixed lists": {"ranker_noise": 0, "hidden_quality": 0.7},
    "trust bias": {"trust_bias": 0.15},
    "device effects": {"device_interaction": 0.8},
    "item effects": {"item_interaction": 0.8},
}


def simulate(n_samples, seed, **options):
    return make_position_log(n_samples, as_frame=True, random_state=seed, **options)


def wrapped(log, new, **options):
    """Return the wrapper's relevance for new rows."""
    X = log.data
    if "item_column" in options:
        X = X.assign(item=log.item, ranker=log.ranker_score)
    model = PositionDebiasWrapper(LGBMClassifier(**TREE_SETTINGS), **options)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return model.fit(X, log.target).predict_relevance(new)


OURS = {
    "pal": {},
    "pal+": {
        "item_column": "item",
        "ranker_score_column": "ranker",
        "context_by": ["device"],
    },
    "inter.": {"method": "interaction"},
}


def predict(name, learner, X, y, new):
    """Return the CTR in the logged slot and in the first, side by side."""
    if name == "ignoring position":
        X, new = X.drop(columns="position"), new.drop(columns="position")
        return clone(learner).fit(X, y).predict_proba(new)[:, [1, 1]]
    model = PositionDebiasWrapper(learner, method=name) if name in METHODS else learner
    model = clone(model).fit(X, y)
    inputs = new, new.assign(position=1)
    return np.column_stack([model.predict_proba(x)[:, 1] for x in inputs])


def effects():
    rows = []
    for noise in (100, 1, 0):
        raw, found, covered, overlap = [], [], [], []
        for seed in range(5):
            log = simulate(300_000, seed, ranker_noise=noise)
            truth = log.true_position_effect
            model = PositionDebiasWrapper(LogisticRegression()).fit(
                log.data, log.target
            )
            clicks = np.bincount(log.data["position"] - 1, log.target)
            low, high = model.position_effect_interval_.T
            raw.append(clicks / clicks[0] / truth)
            found.append(model.position_effect_ / truth)
            covered.append(((low <= truth) & (truth <= high))[1:])
            overlap.append(model.overlap_)
        last = [f"{np.mean(ratios, axis=0)[-1]:.2f}" for ratios in (raw, found)]
        worst, cover = np.abs(np.array(found) - 1).max(), np.mean(covered)
        rows.append(
            (noise, f"{np.mean(overlap):.2f}", *last, f"{worst:.0%}", f"{cover:.0%}")
        )
    header = ["Ranker noise", "Overlap", "Last, raw", "Last, pal", "Worst", "Covered"]
    print_table("Effects", header, rows)


def relevance(n_rows, n_seeds):
    losses, orders = [], []
    for setting, changes in SETTINGS.items():
        options = {"nonlinear": True, "n_queries": n_rows // 60} | changes
        new = simulate(5000, 100, **options | {"n_queries": None})
        items, truth = new.data.drop(columns="position"), new.expected_relevance
        loss, order = defaultdict(list), defaultdict(list)
        for seed in range(n_seeds):
            log = simulate(n_rows, seed, **options)
            found = {name: peer(log, items) for name, peer in PEERS.items()}
            found |= {name: wrapped(log, items, **ours) for name, ours in OURS.items()}
            for name, p in found.items():
                loss[name].append(np.nan if p is None else excess_log_loss(truth, p))
                order[name].append(np.nan if p is None else spearmanr(truth, p)[0])
        losses.append([setting, *(f"{1000 * np.mean(v):.1f}" for v in loss.values())])
        orders.append([setting, *(f"{np.mean(v):.2f}" for v in order.values())])
    for title, rows in ("Relevance loss", losses), ("Rank correlation", orders):
        cells = [[cell.replace("nan", "n/a") for cell in row] for row in rows]
        print_table(title, ["Setting", *PEERS, *OURS], cells)


def real(folder, source):
    (log, X), rows = read_lists(folder, source), []
    y, session = log["click"], log["session_id"]
    for title, learner in LEARNERS.items():
        baseline = None
        for name in ["ignoring position", "position as a feature", *METHODS]:

            def fit_predict(train, test, name=name, learner=learner):
                return predict(name, learner, X[train], y[train], X[test])

            logged, top = held_out(log, fit_predict).T
            loss = session_losses(log, "click", logged).mean()
            baseline = baseline or loss
            auc = group_auc(y, top, groups=session)
            gain = f"{1 - loss / baseline:.1%}"
            rows.append((title, name, f"{loss:.4f}", gain, f"{auc:.3f}"))
    print_table(source, ["Learner", "Model", "Log loss", "Gain", "Session AUC"], rows)


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--rows", type=int, default=30_000, help="rows of each log")
    parser.add_argument("--seeds", type=int, default=3, help="logs of each setting")
    arguments = parser.parse_args()
    folder = arguments.data
    relevance(arguments.rows, arguments.seeds)
    effects()
    if folder:
        real(folder, "trivago")
        real(folder, "expedia")
