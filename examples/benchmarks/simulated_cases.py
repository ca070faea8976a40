"""Simulated logs with a known truth, for the calibrators' benchmarks."""

import numpy as np
import pandas as pd
from scipy.special import expit

FIELD_SIZES = (3, 10, 30, 100, 300, 1000, 3000, 10_000)
FIELDS = [f"f{i}" for i in range(len(FIELD_SIZES))]


def zipf_ids(rng, n_values, n_rows):
    """Draw ids whose traffic falls as one over their rank."""
    share = 1 / np.arange(1, n_values + 1)
    return rng.choice(n_values, n_rows, p=share / share.sum())


def make_fields(n_rows, error=1.0, sizes=FIELD_SIZES, seed=0):
    """Return a log with 8 long-tailed fields, its clicks and the true probability.

    The score misses the effects of four fields, two interactions and a slope that
    differs by field. With ``error=0`` it is the truth.
    """
    rng = np.random.default_rng(seed)
    ids = [zipf_ids(rng, size, n_rows) for size in sizes]
    score = rng.normal(-3.3, 1, n_rows)
    missed = sum(rng.normal(0, 0.3, sizes[f])[ids[f]] for f in (1, 3, 5, 7))
    for a, b in (0, 2), (1, 4):
        missed += rng.normal(0, 0.2, (sizes[a], sizes[b]))[ids[a], ids[b]]
    missed += rng.normal(-0.1, 0.1, sizes[2])[ids[2]] * (score + 3.3)
    truth = expit(score + error * missed)
    X = pd.DataFrame(dict(zip(FIELDS, ids, strict=True)) | {"score": expit(score)})
    return X, (rng.random(n_rows) < truth).astype(int), truth


def make_wide_fields(n_rows, n_fields):
    """Return such a log and its clicks, with its last fields or with more idle ones."""
    X, y, _ = make_fields(n_rows)
    rng = np.random.default_rng(1)
    idle = {
        f"f{i}": zipf_ids(rng, FIELD_SIZES[i % len(FIELDS)], n_rows)
        for i in range(len(FIELDS), n_fields)
    }
    return pd.DataFrame(idle | dict(X.iloc[:, -n_fields - 1 :].items())), y


def make_steps(n_rows, seed=0):
    """Return two groups whose true rates are different staircases of the score."""
    rng = np.random.default_rng(seed)
    score, group = rng.uniform(0.01, 0.6, n_rows), np.arange(n_rows) % 2
    first = np.array([0.03, 0.25, 0.6])[np.searchsorted([0.15, 0.4], score)]
    second = np.array([0.1, 0.15, 0.4, 0.5])[np.searchsorted([0.1, 0.3, 0.5], score)]
    truth = np.where(group, second, first)
    X = pd.DataFrame({"group": group, "score": score})
    return X, (rng.random(n_rows) < truth).astype(int), truth
