"""A click model that is also trained to rank a session's ads by bid x pCTR."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils import Tags, check_random_state

from skcalib._base.classifier import BaseClassifier, atomic
from skcalib._base.folds import make_folds
from skcalib._base.parameters import (
    CrossValidation,
    Label,
    Seed,
    check_choice,
    check_flag,
    check_number,
)
from skcalib._data.auctions import check_money, read_bids
from skcalib._data.columns import as_numbers
from skcalib._data.features import Features
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    VectorLike,
    as_column_list,
    column_names,
    resolve_column,
)
from skcalib._data.vectors import check_length
from skcalib._data.weights import Weights
from skcalib._math.link import to_probability
from skcalib._model.curves import interpolate
from skcalib.objectives._ecpm_boosting import add_parameters
from skcalib.objectives._ecpm_training import ECPMTrainer, SessionLog, read_sessions


class ECPMPairwiseClassifier(BaseClassifier):
    r"""Boost LightGBM trees on log loss plus a pairwise loss on eCPM.

    With the eCPM :math:`e_i = \text{bid}_i \, p_i`, in units of the mean bid times the
    click rate, and costs :math:`c_i`, the loss is

    .. math::

        \sum_i \text{logloss}_i + \lambda \sum_{i, j \text{ in a session}}
        (c_i - c_j)_+ \, (\text{margin} - (e_i - e_j))_+ .

    :math:`\lambda` makes the pairs together weigh ``pair_weight`` times the rows that
    lead one, so the currency does not matter. The pair term steers the trees towards
    the errors that misorder valuable ads. It also shifts the scale, which a smooth
    increasing curve, learned out of fold, then restores.

    The features are all columns but the session, the bid and ``hide_columns``. Text
    and categoricals are split as categories, and numbers and times as quantities. Any
    of them may be missing.

    Read more in the :ref:`guide <guide-ecpm>`.

    Parameters
    ----------
    session_column : str or int
        Rows that share its value were ranked together. A row with none is not paired.
    bid_column : str or int, default="bid"
        What a click on each row earns.
    pair_weight : float, default=0.3
        The weight of the pair term. 0 leaves plain log loss.
    margin : float, default=1.0
        The lead that a costlier row should have, in mean eCPMs.
    pair_loss : {"hinge", "logistic"}, default="hinge"
        ``"logistic"`` is :math:`m \log(1 + e^{-(e_i - e_j) / m})`, for the margin
        :math:`m`.
    max_pairs : int, default=256
        The most pairs that one session gives. Beyond it they are sampled.
    n_estimators : int, default=100
        The number of trees.
    learning_rate : float, default=0.05
        The factor by which each tree is shrunk.
    num_leaves : int, default=15
        The most leaves in a tree.
    max_depth : int, default=-1
        The greatest depth of a tree, or -1 for any.
    min_child_samples : int, default=20
        About the fewest rows in a leaf.
    reg_lambda : float, default=1.0
        The L2 penalty on the leaves' values.
    lightgbm_params : dict, default=None
        Other LightGBM parameters by their main names, as in
        ``{"feature_fraction": 0.8}``. Aliases and unknown names are refused.
    calibrate : bool, default=True
        Whether to recalibrate out of fold, which costs one more fit for each fold.
    cv : int or splitter, default=5
        The folds for that. An integer deals out whole sessions, if there are enough.
        A splitter that takes groups, such as ``GroupKFold``, gets the sessions.
    hide_columns : list of str or int, default=()
        Other columns that are not features.
    pos_label : label, default=None
        The label of a click: the greater by default. String labels need it.
    n_jobs : int, default=None
        LightGBM's threads. None means 1, and -1 means all.
    random_state : int, RandomState instance or None, default=0
        Seeds the sampled pairs and LightGBM.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels.
    n_pairs_ : int
        The number of pairs formed. With none, the loss was plain log loss.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share of the gain from splits. It is 0 for those not used.

    Examples
    --------
    >>> from skcalib import ECPMPairwiseClassifier
    >>> from skcalib.datasets import make_ctr_log
    >>> log = make_ctr_log(5000, as_frame=True, random_state=0)
    >>> X = log.data[["session", "bid", "x0", "x1", "x2"]]
    >>> model = ECPMPairwiseClassifier(session_column="session", n_estimators=20)
    >>> proba = model.fit(X, log.target).predict_proba(X[["x0", "x1", "x2"]])
    >>> model.n_pairs_, proba[:, 1].mean().round(2).item()
    (2106, 0.05)
    """

    __metadata_request__fit = {  # noqa: RUF012
        "sample_weight": True,
        "cost": True,
        "importance": True,
    }

    def __init__(
        self,
        *,
        session_column: ColumnKey,
        bid_column: ColumnKey = "bid",
        pair_weight: float = 0.3,
        margin: float = 1.0,
        pair_loss: str = "hinge",
        max_pairs: int = 256,
        n_estimators: int = 100,
        learning_rate: float = 0.05,
        num_leaves: int = 15,
        max_depth: int = -1,
        min_child_samples: int = 20,
        reg_lambda: float = 1.0,
        lightgbm_params: Mapping[str, Any] | None = None,
        calibrate: bool = True,
        cv: CrossValidation = 5,
        hide_columns: Sequence[ColumnKey] = (),
        pos_label: Label = None,
        n_jobs: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.session_column = session_column
        self.bid_column = bid_column
        self.pair_weight = pair_weight
        self.margin = margin
        self.pair_loss = pair_loss
        self.max_pairs = max_pairs
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.num_leaves = num_leaves
        self.max_depth = max_depth
        self.min_child_samples = min_child_samples
        self.reg_lambda = reg_lambda
        self.lightgbm_params = lightgbm_params
        self.calibrate = calibrate
        self.cv = cv
        self.hide_columns = hide_columns
        self.pos_label = pos_label
        self.n_jobs = n_jobs
        self.random_state = random_state

    @atomic
    def fit(
        self,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike | None = None,
        *,
        cost: VectorLike | None = None,
        importance: VectorLike | None = None,
    ) -> Self:
        """Grow the trees, and learn their recalibration.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            The impressions in any order, with their session and bid.
        y : array-like of shape (n_samples,)
            Their clicks.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts. A pair counts by its two rows' product.
        cost : array-like of shape (n_samples,), default=None
            What each row earned, in any unit. None means click x bid.
        importance : array-like of shape (n_samples,), default=None
            The factor of each ``sample_weight`` that adds no evidence to the
            recalibration. ``IPSWeighter`` passes it.

        Returns
        -------
        self
        """
        self._check_parameters()
        X, target, weight = self._start_fit(X, y, sample_weight)
        click = (target == self._positive_index()).astype(np.float64)
        counted = weight > 0
        session = read_sessions(X, self.session_column)
        bid = read_bids(X, self.bid_column, counted)
        cost = click * np.nan_to_num(bid) if cost is None else as_numbers(cost, "cost")
        check_length(cost, len(click), "cost")
        check_money(cost, "cost", "A row that earned nothing costs 0.", counted)
        self._features_ = Features.fit(X, self._feature_columns(X), weight)
        matrix = self._features_.read(X)
        weights = Weights.check(len(click), sample_weight, importance, session)
        weights = weights.read_table(X, target).in_natural_unit(target)
        log = SessionLog(
            matrix, click, weights.weight, weights.per_observation, session, bid, cost
        )

        trainer = self._trainer()
        self._trees_, self.n_pairs_ = trainer.boost(log)
        self._curve_ = None
        if self.calibrate:
            splits = make_folds(self.cv, X, target, weights, whole_rows=True).splits
            self._curve_ = trainer.recalibrate(self._trees_, log, splits)
        self.feature_importances_ = self._importances(column_names(X))
        return self

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return click probabilities, strictly inside (0, 1). Rank by bid times these.

        Parameters
        ----------
        X : dataframe or array of shape (n_samples, n_features)
            The rows to predict. A frame needs neither the session nor the bid.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            One column for each of ``classes_``.
        """
        X = self._start_predict(X)
        logit = self._trees_.predict(self._features_.read(X), self._n_threads())
        if self._curve_ is not None:
            logit = interpolate(self._curve_, logit)
        return self._two_columns(to_probability(logit))

    def _check_parameters(self) -> None:
        check_choice(self.pair_loss, "pair_loss", ["hinge", "logistic"])
        check_number(self.pair_weight, "pair_weight", 0)
        check_number(self.margin, "margin", 0, above=self.pair_loss == "logistic")
        check_number(self.max_pairs, "max_pairs", 1, integer=True)
        check_number(self.n_estimators, "n_estimators", 1, integer=True)
        check_number(self.learning_rate, "learning_rate", 0, above=True)
        check_number(self.num_leaves, "num_leaves", 2, 2**17, integer=True)
        check_number(self.max_depth, "max_depth", -1, integer=True)
        check_number(self.min_child_samples, "min_child_samples", 0, integer=True)
        check_number(self.reg_lambda, "reg_lambda", 0)
        check_flag(self.calibrate, "calibrate")

    def _feature_columns(self, X: MatrixLike) -> list[ColumnKey]:
        keys = as_column_list(self.hide_columns, "hide_columns")
        keys += [self.session_column, self.bid_column]
        hidden = {resolve_column(X, key) for key in keys}
        if names := [name for name in column_names(X) if name not in hidden]:
            return names
        raise ValueError(
            f"X has {X.shape[1]} feature(s), and none beside {keys}. Add the columns "
            "that predict a click."
        )

    def _trainer(self) -> ECPMTrainer:
        own = {
            "learning_rate": self.learning_rate,
            "num_leaves": self.num_leaves,
            "max_depth": self.max_depth,
            "min_data_in_leaf": self.min_child_samples,
            "lambda_l2": self.reg_lambda,
            "num_threads": self._n_threads(),
            "seed": int(check_random_state(self.random_state).randint(2**31 - 1)),
        }
        return ECPMTrainer(
            self.pair_weight,
            self.margin,
            self.pair_loss == "hinge",
            self.max_pairs,
            self.n_estimators,
            self._features_.categorical,
            add_parameters(own, self.lightgbm_params),
        )

    def _importances(self, columns: list[ColumnKey]) -> np.ndarray:
        gain = np.zeros(len(columns))
        if self._trees_.booster is not None:
            at = [columns.index(name) for name in self._features_.names]
            gain[at] = self._trees_.booster.feature_importance("gain")
        return gain / (gain.sum() or 1.0)

    def _n_threads(self) -> int:
        return int(effective_n_jobs(self.n_jobs))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        return tags
