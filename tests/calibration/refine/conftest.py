import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit


@pytest.fixture
def make_stream():
    """Simulate rows whose true logit is the score's plus ``error(X)``."""

    def make(n_rows, error=lambda X: 0, ctr=0.1, seed=0):
        rng = np.random.default_rng(seed)
        score = logit(ctr) + rng.normal(0, 0.7, n_rows)
        X = pd.DataFrame(
            {
                "pctr": expit(score),
                "item": rng.integers(0, 200, n_rows),
                "site": rng.choice(["a", "b", "c"], n_rows),
                "bid": rng.lognormal(size=n_rows),
                "time": np.arange(n_rows, dtype=float),
            }
        )
        truth = expit(score + np.asarray(error(X)))
        return X, (rng.random(n_rows) < truth).astype(int), truth

    return make


@pytest.fixture
def replay():
    """Predict each block, then learn from it."""

    def run(model, X, y, block):
        parts = []
        for start in range(0, len(y), block):
            rows = slice(start, start + block)
            parts.append(model.predict_proba(X[rows])[:, 1])
            model.partial_fit(X[rows], y[rows])
        return np.concatenate(parts)

    return run
