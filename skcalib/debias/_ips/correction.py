"""Cross-fit a weighter's estimator, to learn what the weights should change."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator

from skcalib._base.folds import Folds, Splits, make_hashed_folds, out_of_fold_logits
from skcalib._base.inner.fit_params import take_params
from skcalib._base.inner.fitting import fit_clone
from skcalib._base.inner.scores import predict_logits
from skcalib._data.frames import MatrixLike, take_rows
from skcalib._data.weights import Weights
from skcalib._fit.boosted_logit import level_shift
from skcalib._math.link import to_logit
from skcalib.debias._auction.price_effect import MarketPosition
from skcalib.debias._ips.level import Labels, find_correction, loss_advantage

#: More folds judge models that are nearer to the final one, and cost more fits.
N_FOLDS = 3
#: How many standard errors the fully weighted fit must win by. The weighted loss is
#: noisy, and wrongly choosing full weights costs far more than wrongly declining them.
STANDARD_ERRORS_TO_WIN = 2.0
#: One that trails by this many will hardly win, so its other folds are not fitted.
STANDARD_ERRORS_TO_GIVE_UP = 0.5


class Choice(NamedTuple):
    """A factor on each row's weight in the final fit, and a shift of its logits."""

    correction: str
    factor: np.ndarray | None
    shift: float = 0.0


@dataclass(frozen=True, eq=False)
class Training:
    """An estimator, with all that its ``fit`` is given."""

    estimator: BaseEstimator
    X: MatrixLike
    y: np.ndarray
    clicked: np.ndarray
    positive: int
    weights: Weights
    params: Mapping[str, Any]

    def fit(self, factor: np.ndarray | None = None) -> Any:
        """Fit a clone on all rows, with their weights multiplied by ``factor``."""
        return fit_clone(self.estimator, self.X, self.y, **self._fit_params(factor))

    def deal_folds(self, X: MatrixLike) -> Folds:
        """Split the impressions, telling rows apart by all the columns of ``X``."""
        return make_hashed_folds(X, self.clicked, self.weights, N_FOLDS)

    def correct_fixed(self, ips: np.ndarray, market: MarketPosition | None) -> Choice:
        """Move a fixed score to the logged click rate, and on to the true one."""
        logit = predict_logits(self.fit(), self.X, self.positive)
        labels = Labels(self.clicked, self.weights.weight, self.weights.count)
        shift = find_correction(logit, labels, ips, market).shift
        return Choice(
            "level", None, shift + level_shift(logit, labels.y, labels.weight)
        )

    def choose(
        self,
        folds: Folds,
        ips: np.ndarray,
        market: MarketPosition | None,
        *,
        try_full: bool,
    ) -> Choice:
        """Correct the level, unless weighting the whole fit is clearly better."""
        weight, count = self.weights.weight, self.weights.count
        rows, share, splits = folds
        X, y = self.X, self.y
        labels = Labels(self.clicked, weight, count)
        if is_divided := len(rows) > len(y):
            # Rows that count several impressions have a part in several folds.
            X, y, ips = take_rows(X, rows), y[rows], ips[rows]
            labels = Labels(labels.y[rows], weight[rows] * share, count[rows] * share)
            if market is not None:
                market = MarketPosition(*(column[rows] for column in market))
        arrived = None
        if hasattr(self.estimator, "arrived_share"):
            with warnings.catch_warnings(action="ignore"):
                arrived = self.fit().arrived_share(X)

        def cross_fit(factor: np.ndarray | None, splits: Splits) -> np.ndarray:
            params = self._fit_params(factor)
            if is_divided:
                params = take_params(params, rows, len(weight))
                params["sample_weight"] = params.get("sample_weight", 1) * share
                params.setdefault("importance", np.ones(len(share)))
            # The final fit warns about the whole log, so the folds need not.
            with warnings.catch_warnings(action="ignore"):
                logit, _ = out_of_fold_logits(
                    self.estimator, X, y, splits, params, positive=self.positive
                )
            # Labels that are not final are compared with the chance of one so far.
            return logit if arrived is None else to_logit(expit(logit) * arrived)

        unweighted = cross_fit(None, splits)
        shift, factor = find_correction(unweighted, labels, ips, market)
        if not try_full:
            return Choice("level", None, shift)
        full, target = np.bincount(rows, factor * share), labels.weight * factor
        unweighted += level_shift(unweighted, labels.y, target)
        weighted = unweighted.copy()
        for train, test in splits:
            weighted[test] = cross_fit(full, [(train, test)])[test]
            advantage = loss_advantage(weighted, unweighted, labels, target)
            if advantage < -STANDARD_ERRORS_TO_GIVE_UP:
                break
        if advantage > STANDARD_ERRORS_TO_WIN:
            return Choice("full", full)
        return Choice("level", None, shift)

    def _fit_params(self, factor: np.ndarray | None) -> dict[str, Any]:
        weight, count = self.weights.weight, self.weights.count
        weight = weight if factor is None else weight * factor
        # One unit of weight for each impression keeps a penalty's meaning.
        weight = weight * (count.sum() / weight.sum())
        if factor is None and (weight == 1).all() and (count == 1).all():
            return dict(self.params)
        return {"sample_weight": weight, "importance": weight / count, **self.params}
