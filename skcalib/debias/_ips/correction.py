"""Cross-fit a weighter's estimator, to learn what the weights should change."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from skcalib._base.folds import Folds, make_hashed_folds, out_of_fold_logits
from skcalib._base.inner.fit_params import take_params
from skcalib._base.inner.fitting import fit_clone
from skcalib._base.inner.scores import predict_logits
from skcalib._data.frames import MatrixLike, take_rows
from skcalib._data.weights import Weights
from skcalib._fit.boosted_logit import level_shift
from skcalib._math.link import to_logit
from skcalib.debias._auction.price_effect import MarketPosition
from skcalib.debias._ips.level import Labels, find_correction, is_clearly_better

#: More folds judge models that are nearer to the final one, and cost more fits.
N_FOLDS = 3


class Choice(NamedTuple):
    """A factor on each row's weight in the final fit, and a shift of its logits."""

    correction: str
    factor: np.ndarray | None
    shift: float = 0.0


@dataclass(frozen=True, eq=False)
class Training:
    """An estimator, with all that its ``fit`` is given."""

    estimator: Any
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
        X, y = take_rows(self.X, rows), self.y[rows]
        arrived = None
        if hasattr(self.estimator, "arrived_share"):
            with warnings.catch_warnings(action="ignore"):
                arrived = self.fit().arrived_share(X)

        def cross_fit(factor: np.ndarray | None) -> np.ndarray:
            params = take_params(self._fit_params(factor), rows, len(weight))
            if (share < 1).any():
                params["sample_weight"] = params.get("sample_weight", 1) * share
                params.setdefault("importance", np.ones(len(share)))
            # The final fit warns about the whole log, so the folds need not.
            with warnings.catch_warnings(action="ignore"):
                logit, _ = out_of_fold_logits(
                    self.estimator, X, y, splits, params, positive=self.positive
                )
            # Labels that are not final are compared with the chance of one so far.
            return logit if arrived is None else to_logit(expit(logit) * arrived)

        labels = Labels(self.clicked[rows], weight[rows] * share, count[rows] * share)
        if market is not None:
            market = MarketPosition(*(part[rows] for part in market))
        unweighted = cross_fit(None)
        shift, factor = find_correction(unweighted, labels, ips[rows], market)
        if try_full:
            full = np.bincount(rows, factor * share)
            target = labels.weight * factor
            if is_clearly_better(cross_fit(full), unweighted, labels, target):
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
