"""The 11 real cases on which calibrators are compared, and their protocol."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit


@dataclass(frozen=True)
class Case:
    """One score column of one log. ``X`` holds it as ``"score"``, and the fields."""

    name: str
    X: pd.DataFrame
    y: np.ndarray
    fold: np.ndarray
    fields: list
    hierarchy: list
    recorded: dict

    def gain(self, model, rate=1.0, seed=0):
        """Predict each fold from the other four, and return the gain in points.

        The fits get a share ``rate`` of the commoner label, weighted to make up for it.
        """
        common = self.y == (self.y.mean() > 0.5)
        kept = ~common | (np.random.default_rng(seed).random(len(common)) < rate)
        proba, weight = np.empty(len(self.y)), np.where(common, 1 / rate, 1)
        for train, test in PredefinedSplit(self.fold).split():
            train = train[kept[train]]
            weights = {"sample_weight": weight[train]} if rate < 1 else {}
            fitted = clone(model).fit(self.X.iloc[train], self.y[train], **weights)
            proba[test] = fitted.predict_proba(self.X.iloc[test])[:, 1]
        return 100 * (1 - log_loss(self.y, proba) / self.recorded["raw"])

    def peer_gain(self, peer):
        """Return the gain of "platt", "isotonic" or "mcgrad", as the data records."""
        return 100 * (1 - self.recorded[peer] / self.recorded["raw"])


def load_cases(data):
    """Yield the cases in the folder ``data / "scored"``."""
    sets = json.loads((data / "scored" / "sets.json").read_text())
    for name, about in sets.items():
        log = pd.read_parquet(data / "scored" / f"{name}.parquet")
        y, fold = log["label"].to_numpy(), log["fold"].to_numpy()
        for score, recorded in about["log_loss"].items():
            X = log[about["fields"]].assign(score=log[score])
            columns = about["fields"], about["hierarchy"]
            yield Case(f"{name} {score}", X, y, fold, *columns, recorded)
