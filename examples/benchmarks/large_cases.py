"""The 14 large cases, with quantities, users and time, and their protocol."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.base import clone


@dataclass(frozen=True)
class LargeCase:
    """One score column of one log. ``log`` holds it as ``"score"``."""

    name: str
    log: pd.DataFrame
    fields: list
    quantities: list
    time: str | None
    user: str | None
    recorded: dict

    def splits(self):
        """Yield masks of the rows to fit and to test.

        A log with a time is predicted forward, a tenth at a time from 70% on. The
        others are fitted on three folds of five.
        """
        if self.time is None:
            tested = self.log["fold"].to_numpy() < 2
            yield ~tested, tested
            return
        time = self.log[self.time]
        starts = [time.iloc[int(share * len(time))] for share in (0.7, 0.8, 0.9)]
        step = np.sum([time >= start for start in starts], axis=0)
        for tested in 1, 2, 3:
            yield step < tested, step == tested

    @property
    def tested(self):
        """The test rows, in the order of :meth:`losses`."""
        return pd.concat([self.log[test] for _, test in self.splits()])

    def losses(self, fit_and_predict):
        """Return the log loss of each test row, given a function of two frames."""
        parts = [fit_and_predict(self.log[a], self.log[b]) for a, b in self.splits()]
        proba = np.concatenate(parts)
        return -np.log(np.where(self.tested["label"], proba, 1 - proba))

    def calibrator_losses(self, model):
        """Do as :meth:`losses` does, for one of skcalib's calibrators."""
        columns = ["score", *self.fields, *self.quantities]
        columns += [self.time] if self.time else []

        def fit_and_predict(train, test):
            fitted = clone(model).fit(train[columns], train["label"])
            return fitted.predict_proba(test[columns])[:, 1]

        return self.losses(fit_and_predict)

    def catboost_losses(self):
        """Boost from the score's logit, and stop early on a fifth of the rows."""
        from catboost import CatBoostClassifier, Pool

        def as_pool(rows):
            start = logit(rows["score"].to_numpy())
            X = rows[self.fields + self.quantities].assign(logit=start)
            return Pool(X, rows["label"], cat_features=self.fields, baseline=start)

        def fit_and_predict(train, test):
            model = CatBoostClassifier(400, learning_rate=0.06, random_seed=0)
            model.set_params(thread_count=1, verbose=0, allow_writing_files=False)
            aside = np.random.default_rng(0).random(len(train)) < 0.2
            stopping = {"eval_set": as_pool(train[aside]), "early_stopping_rounds": 30}
            model.fit(as_pool(train[~aside]), **stopping)
            return expit(model.predict(as_pool(test), "RawFormulaVal"))

        return self.losses(fit_and_predict)

    def gain(self, loss):
        """Return the fall from the raw score's log loss to this one, in points."""
        return 100 * (1 - loss / self.recorded["raw"])

    def paired_gain(self, losses, baseline):
        """Format the gain of one model's rows over another's, with a 95% interval.

        The rows of one user are not independent, so the standard error is by user, or
        failing that by each hundredth of the time.
        """
        fall = 100 * (baseline - losses) / self.recorded["raw"]
        centred = pd.Series(fall - fall.mean())
        if self.user:
            centred = centred.groupby(self.tested[self.user].to_numpy()).sum()
        elif self.time:
            centred = centred.groupby(100 * centred.index // len(fall)).sum()
        return f"{fall.mean():.2f} ± {1.96 * np.linalg.norm(centred) / len(fall):.2f}"


def load_large_cases(data):
    """Yield the cases of clicks in the folder ``data / "large"``."""
    sets = json.loads((data / "large" / "sets.json").read_text())
    peers = json.loads((data / "large" / "peers.json").read_text())
    for name, about in sorted(sets.items(), key=lambda item: bool(item[1]["time"])):
        if about["kind"] != "binary":
            continue
        log = pd.read_parquet(data / "large" / f"{name}.parquet")
        log = log.astype(dict.fromkeys(about["fields"], str))
        columns = [about[key] for key in ("fields", "numeric", "time", "user")]
        for score in "gbdt", "linear":
            scored = log.assign(score=log[score].astype(float).clip(1e-9, 1 - 1e-9))
            recorded = peers[f"{name}/{score}"]["log_loss"]
            yield LargeCase(f"{name} {score}", scored, *columns, recorded)
