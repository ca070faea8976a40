from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit


@pytest.fixture(scope="session")
def log():
    """Rows with three numeric features, their labels and their true probabilities."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(3000, 3)), columns=["a", "b", "c"])
    truth = expit(-1.5 + X["a"] - 0.7 * X["b"]).to_numpy()
    return SimpleNamespace(X=X, y=(rng.random(3000) < truth).astype(int), truth=truth)


@pytest.fixture
def catboost():
    module = pytest.importorskip("catboost")
    quiet = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    small = {"iterations": 25, "depth": 3}
    return lambda **options: module.CatBoostClassifier(**quiet, **(small | options))


@pytest.fixture
def xgboost():
    return pytest.importorskip("xgboost")
