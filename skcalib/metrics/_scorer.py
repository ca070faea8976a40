"""Scorers that read a metric's groups and bids from the columns of ``X``."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRequest

from skcalib._data.frames import MatrixLike, VectorLike, as_column_list
from skcalib.metrics._binned import cal_n, expected_calibration_error, gc_n
from skcalib.metrics._estimator import predict_clicks, predicts_values, read_named
from skcalib.metrics._field import field_ece, field_rce
from skcalib.metrics._multicalibration import multicalibration_error
from skcalib.metrics._overall import mdce, normalized_entropy, pcoc
from skcalib.metrics._ranking import ecpm_group_auc, group_auc
from skcalib.metrics._types import Label

#: The parameters of a metric that a scorer takes as names of columns.
COLUMN_PARAMETERS = ("groups", "bids", "importance", "clusters")
#: The direction of each metric, where None is a ratio that is best at 1. A metric that
#: is not listed is refused until its direction is given.
GREATER_IS_BETTER: dict[Callable[..., float], bool | None] = {
    cal_n: False,
    ecpm_group_auc: True,
    expected_calibration_error: False,
    field_ece: False,
    field_rce: False,
    gc_n: False,
    group_auc: True,
    mdce: False,
    multicalibration_error: False,
    normalized_entropy: False,
    pcoc: None,
}


def make_column_scorer(
    metric: Callable[..., float],
    *,
    greater_is_better: bool | None = None,
    pos_label: Label | None = None,
    **params: Any,
) -> Callable[..., float]:
    """Make a scorer of a metric whose groups or bids are columns of ``X``.

    The scorer can be pickled, and works in ``GridSearchCV`` and ``cross_validate``
    with metadata routing on or off. It asks for ``sample_weight``. A regressor is
    scored by its ``predict``.

    Parameters
    ----------
    metric : callable
        A function ``metric(y_true, y_prob, ...)``, from this package or not.
    greater_is_better : bool, default=None
        Needed only for metrics from elsewhere. Errors are negated, so that a higher
        score is always better. :func:`pcoc` is scored as ``-abs(log(pcoc))``.
    pos_label : label, default=None
        The label of a click. By default it is the estimator's, or the greater one.
    **params : dict
        ``groups`` names a column of ``X`` or a list of them, and ``bids``,
        ``importance`` and ``clusters`` one each. The rest go to the metric as they are.

    Returns
    -------
    callable
        ``scorer(estimator, X, y, sample_weight=None)``.

    Examples
    --------
    >>> import pandas as pd
    >>> from skcalib import ScoreColumn
    >>> from skcalib.metrics import field_ece, make_column_scorer
    >>> X = pd.DataFrame({"pctr": [0.3, 0.3, 0.1, 0.1], "site": list("aabb")})
    >>> scorer = make_column_scorer(field_ece, groups="site")
    >>> round(scorer(ScoreColumn("pctr"), X, [1, 0, 0, 0]), 4)
    -0.15
    """
    if not callable(metric):
        raise TypeError(f"metric must be a function such as field_ece, got {metric!r}.")
    try:
        signature(metric).bind(None, None, **params)
    except TypeError as error:
        raise TypeError(f"Cannot call {_name(metric)}: {error}.") from None
    if greater_is_better is None:
        if metric not in GREATER_IS_BETTER:
            raise ValueError(
                f"It is unclear which way {_name(metric)} is better. Pass "
                "greater_is_better=True or False."
            )
        greater_is_better = GREATER_IS_BETTER[metric]
    for name in COLUMN_PARAMETERS:
        if len(as_column_list(params.get(name), name)) > 1 and name != "groups":
            raise ValueError(f"{name} must name one column, got {params[name]!r}.")
    return _ColumnScorer(metric, greater_is_better, pos_label, params)


def _name(metric: Callable[..., float]) -> str:
    return getattr(metric, "__name__", repr(metric))


@dataclass(frozen=True, eq=False, repr=False)
class _ColumnScorer:
    metric: Callable[..., float]
    #: None stands for a ratio that is best at 1.
    greater_is_better: bool | None
    pos_label: Label | None
    params: dict[str, Any]

    def __call__(
        self,
        estimator: BaseEstimator,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike | None = None,
    ) -> float:
        params = dict(self.params)
        for name in COLUMN_PARAMETERS:
            if columns := read_named(X, params.get(name), name):
                params[name] = columns if len(columns) > 1 else columns.popitem()[1]
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        taken = signature(self.metric).parameters
        if predicts_values(estimator):
            if "kind" in taken:
                params.setdefault("kind", "value")
            value = self.metric(y, estimator.predict(X), **params)
        elif len(estimator.classes_) > 2:
            if "labels" in taken:
                params.setdefault("labels", estimator.classes_)
            value = self.metric(y, estimator.predict_proba(X), **params)
        else:
            clicked, p = predict_clicks(estimator, X, y, self.pos_label)
            value = self.metric(clicked, p, **params)
        if self.greater_is_better is None:
            return -abs(math.log(value)) if value else -math.inf
        return value if self.greater_is_better else -value

    def _accept_sample_weight(self) -> bool:
        """Answer what a search asks of each of several scorers, with routing off."""
        return "sample_weight" in signature(self.metric).parameters

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for ``sample_weight``, if the metric takes it."""
        request = MetadataRequest(owner=repr(self))
        if self._accept_sample_weight():
            request.score.add_request(param="sample_weight", alias=True)
        return request

    def __repr__(self) -> str:
        params = "".join(f", {name}={value!r}" for name, value in self.params.items())
        return f"make_column_scorer({_name(self.metric)}{params})"
