"""Grade the candidates of a search on one and the same reweighted log."""

from collections.abc import Callable
from dataclasses import dataclass

from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.metrics import check_scoring, get_scorer
from sklearn.utils.metadata_routing import MetadataRequest

from skcalib._base.classifier import BaseClassifier
from skcalib._base.inner.nesting import last_step
from skcalib._base.parameters import check_number
from skcalib._data.frames import ColumnKey, MatrixLike, VectorLike, as_matrix_like
from skcalib._data.vectors import check_weights
from skcalib.debias._ips.given_propensity import (
    check_propensity,
    fit_propensity,
    keep_shown,
)
from skcalib.debias._ips.inverse_weights import MIN_PROPENSITY, Selection
from skcalib.debias._ips.weighter import IPSWeighter


def make_ips_scorer(
    propensity: BaseEstimator | ColumnKey,
    *,
    scoring: str | Callable[..., float] | None = "neg_log_loss",
    min_propensity: float = MIN_PROPENSITY,
) -> Callable[..., float]:
    """Make a scorer that weights the held-out impressions by inverse propensity.

    An unweighted score favours whichever candidate corrects the least, and a score by
    each candidate's own weights compares different things. These weights are fixed.
    With a win rate as the propensity, they also allow for a price that predicts clicks.

    Parameters
    ----------
    propensity : classifier, str or int
        As in :class:`IPSWeighter`. An unfitted one is learned from the scored rows.
    scoring : str, callable or None, default="neg_log_loss"
        The name of a scikit-learn scorer, or any scorer that takes ``sample_weight``.
        None means the estimator's own ``score``.
    min_propensity : float, default=0.01
        Smaller propensities are raised to this.

    Returns
    -------
    callable
        ``scorer(estimator, X, y, sample_weight=None)``, for any classifier. It can be
        pickled, and works with metadata routing on or off.

    Examples
    --------
    >>> import pandas as pd
    >>> from skcalib import ScoreColumn, make_ips_scorer
    >>> shown = pd.DataFrame({"pctr": [0.2, 0.2], "propensity": [0.8, 0.2]})
    >>> scorer = make_ips_scorer(ScoreColumn("propensity"))
    >>> round(scorer(ScoreColumn("pctr"), shown, [1, 0]), 4)
    -0.5004
    """
    check_number(min_propensity, "min_propensity", 0, 1)
    return _IPSScorer(check_propensity(propensity), min_propensity, get_scorer(scoring))


@dataclass(frozen=True, eq=False)
class _IPSScorer:
    propensity: BaseEstimator | ColumnKey
    min_propensity: float
    scorer: Callable[..., float] | None

    def __call__(
        self,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike | None = None,
    ) -> float:
        X = as_matrix_like(X)
        weight = check_weights(sample_weight, X.shape[0])
        fitted = fit_propensity(self.propensity, X, weight)
        X, y, weight = keep_shown(self.propensity, X, y, weight)
        weight = Selection(fitted, X).scoring_weights(self.min_propensity, y, weight)
        if self.scorer is None and isinstance(
            (last := last_step(estimator, X))[0], IPSWeighter
        ):
            # Its own score would apply a second set of inverse propensities.
            return BaseClassifier.score(*last, y, weight)
        # With routing off, a scorer takes the weights without having requested them.
        with config_context(enable_metadata_routing=False):
            scorer = check_scoring(estimator, self.scorer)
            return float(scorer(estimator, X, y, sample_weight=weight))

    def _accept_sample_weight(self) -> bool:
        """Answer what a search asks of each of several scorers, with routing off."""
        return True

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for ``sample_weight``."""
        request = MetadataRequest(owner="make_ips_scorer")
        request.score.add_request(param="sample_weight", alias=True)
        return request
