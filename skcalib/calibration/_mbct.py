"""Boosted multi-way calibration trees."""

from collections.abc import Sequence

import numpy as np
from sklearn.utils.validation import check_random_state

from skcalib._base.calibrator import BaseCalibrator
from skcalib._base.parameters import (
    CrossValidation,
    Estimator,
    Label,
    check_choice,
    check_number,
    check_shrinkage,
)
from skcalib._data.fields import Field
from skcalib._data.frames import ColumnKey
from skcalib._data.views import Views
from skcalib._engine.rows import RowSource
from skcalib._fit.published.sampled_views import SampledViews
from skcalib._fit.published.trees import PlainTreeGrower
from skcalib._fit.trees import Forest, Growth
from skcalib._math.families import BINOMIAL
from skcalib.calibration._trees import TreesMixin

#: The smallest leaf without shrinkage, and twice the bin of a sampled view.
PLAIN_LEAF_SIZE = 1000


class MBCTCalibrator(TreesMixin, BaseCalibrator):
    """Find and correct the segments in which a score is wrong, with boosted trees.

    Multiple Boosting Calibration Trees (Huang et al., 2022) split multi-way, one child
    for each value of a field. The score's own decile is one more field. Starting from
    a smooth global curve, each leaf adds a level and a slope on the logit, shrunk by
    empirical Bayes. A split is made only where its Bayes factor supports it, so growth
    stops by itself, with no hold-out. Rows of one segment may be reordered.

    These trees are lookup tables. A second stage of small boosted trees then learns
    what they miss, such as that a rare id behaves unlike a common one.

    Three or more classes are :ref:`calibrated one against the rest <many-classes>`.

    Parameters
    ----------
    estimator : classifier
        Any classifier with ``predict_proba`` or ``decision_function``. It is
        cross-fitted, unless it is a ``FrozenEstimator`` or a :class:`ScoreColumn`.
    split_by : "auto" or list of str or int, default="auto"
        The columns to split on. A number or a date is both an id and an ordered
        quantity with a smooth effect, each used as far as the clicks support it.
        Missing is a value, and an unseen id stays with its parent. ``()`` fits one
        curve for all rows.

        ``"auto"`` takes every column with no other role, hidden ones included. It
        leaves out the score, a column that a ``*_column`` parameter names, a copy of
        the labels or weights, row numbers, unique text, lists, and all of a sparse
        matrix. Prediction then needs only the columns that were split on.
    second_stage : "auto" or None, default="auto"
        ``"auto"`` boosts binary trees on the tables' output, the quantities, and the
        counts and click rates of the ids and their pairs. It keeps them only if they
        gain on held-out rows. None keeps the lookup tables alone, which are smaller
        and several times faster. So do ``shrinkage=None`` and a ``max_depth`` below 2.
    criterion : {"mdce", "log_loss"}, default="mdce"
        What ranks the splits: the multi-view calibration error, or the log loss.
    n_views : int, default=None
        None uses MDCE's limit for many views, the expected fall in squared error. An
        integer samples that many shuffles, shared by the candidates. That is slow,
        and depends on the order of the rows.
    n_estimators : int, default=20
        The most trees. With shrinkage, all nodes of a level split on one field.
    max_depth : int, default=3
        The most fields on a path. With 1, the fields' corrections only add up.
    min_leaf_size : float, default=None
        A child with less total weight stays with its parent. By default 0, or 1000
        if ``shrinkage=None``.
    shrinkage : "auto" or None, default="auto"
        None grows the published trees, whose nodes multiply the probability by
        clicks over expected clicks. They overfit.
    max_correction : float, default=None
        The largest factor, up or down, on a row's odds after the global curve. It
        holds for both stages together. See :ref:`guide-explaining`.
    time_column : str or int, default=None
        When each row happened, as numbers or dates in any order. The fit then aims at
        the time after the log: it follows lasting drift, discounts passing shocks, and
        keeps what predicted later rows from earlier ones. Only ``fit`` needs it, and
        the estimator does not get it. See :ref:`guide-time`.
    cluster_column : str or int, default=None
        The user or session, whose rows are not independent evidence. Only ``fit``
        needs it.
    negative_rate : float, default=1.0
        The share of the non-clicks that the log given to ``fit`` and ``score`` kept.
    cv : int or splitter, default=5
        The folds of the cross-fitting. An integer gives shuffled, stratified folds.
    n_jobs : int, default=None
        The number of folds fitted at once, and of threads that search for splits.
        It does not change the result.
    hide_columns : list of str or int, default=()
        Columns of ``X`` that the estimator does not get.
    pos_label : label, default=None
        The class that counts as a click: the greater label by default.
    random_state : int, RandomState instance or None, default=None
        Seeds the shuffles of ``n_views``. Nothing else is random.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    split_by_ : list of str or int
        The columns that the fit could split on.
    feature_importances_ : ndarray of shape (n_split_columns,)
        Each column's share of the gain of both stages: all zero if none was used.
    estimator_ : classifier
        The fitted estimator whose scores are calibrated.
    classes_ : ndarray of shape (n_classes,)
        The labels.

    Examples
    --------
    >>> from skcalib import MBCTCalibrator, ScoreColumn
    >>> from skcalib.datasets import make_ctr_log
    >>> log = make_ctr_log(as_frame=True, random_state=0)
    >>> model = MBCTCalibrator(ScoreColumn("pctr"), split_by=["item", "bid"])
    >>> model.fit(log.data, log.target).feature_importances_.round(1)
    array([1., 0.])
    """

    _multiclass = True

    def __init__(
        self,
        estimator: Estimator,
        *,
        split_by: Sequence[ColumnKey] | str = "auto",
        second_stage: str | None = "auto",
        criterion: str = "mdce",
        n_views: int | None = None,
        n_estimators: int = 20,
        max_depth: int = 3,
        min_leaf_size: float | None = None,
        shrinkage: str | None = "auto",
        max_correction: float | None = None,
        time_column: ColumnKey | None = None,
        cluster_column: ColumnKey | None = None,
        negative_rate: float = 1.0,
        cv: CrossValidation = 5,
        n_jobs: int | None = None,
        hide_columns: Sequence[ColumnKey] = (),
        pos_label: Label = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.split_by = split_by
        self.second_stage = second_stage
        self.criterion = criterion
        self.n_views = n_views
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.min_leaf_size = min_leaf_size
        self.shrinkage = shrinkage
        self.max_correction = max_correction
        self.time_column = time_column
        self.cluster_column = cluster_column
        self.negative_rate = negative_rate
        self.cv = cv
        self.n_jobs = n_jobs
        self.hide_columns = hide_columns
        self.pos_label = pos_label
        self.random_state = random_state
        self.verbose = verbose

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice(self.criterion, "criterion", ["mdce", "log_loss"])
        check_shrinkage(self.shrinkage, self.time_column)
        if self.n_views is not None:
            check_number(self.n_views, "n_views", 1, integer=True)
            if self.criterion != "mdce":
                raise ValueError(
                    f"n_views={self.n_views} samples MDCE, but criterion is "
                    f"{self.criterion!r}. Leave n_views at None."
                )

    def _select_fields(self, views: Views) -> list[Field]:
        fields = super()._select_fields(views)
        return fields if self.shrinkage else fields[:1]

    def _grow_forest(self, source: RowSource) -> Forest:
        if self.shrinkage:
            return self._finish(self._grow_tables(source, self._growth(), BINOMIAL))
        sizes = [field.size for field in self.fields_]
        grower = PlainTreeGrower(source, sizes, self._growth())
        self._run(grower)
        return grower.result()

    def _growth(self) -> Growth:
        least = self.min_leaf_size
        if least is None:
            least = 0 if self.shrinkage else PLAIN_LEAF_SIZE
        views = None
        if self.n_views is not None:
            seed = check_random_state(self.random_state).randint(np.iinfo(np.int32).max)
            views = SampledViews(self.n_views, (least or PLAIN_LEAF_SIZE) / 2, seed)
        limits = self.n_estimators, self.max_depth, least
        return Growth(*limits, self.criterion, views, self._n_threads())
