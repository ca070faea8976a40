"""Learn relevance apart from the slot in which an item was shown."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from skcalib._base.classifier import atomic
from skcalib._base.external_score import ExternalScore
from skcalib._base.inner.nesting import is_fixed, unfreeze
from skcalib._base.inner.scores import predict_logits
from skcalib._base.parameters import CrossValidation, Label, check_choice, check_number
from skcalib._base.soft_fit import FoldedRows, check_keeps_weights, check_trainable
from skcalib._base.transformer import TransformingWrapper
from skcalib._data.columns import read_column, read_numbers
from skcalib._data.frames import (
    ColumnKey,
    MatrixLike,
    VectorLike,
    append_columns,
    as_column_list,
    column_names,
    is_frame,
    resolve_column,
    select_columns,
    take_rows,
)
from skcalib._data.identity import row_keys
from skcalib._data.slots import Slots
from skcalib.debias._position.contexts import Contexts
from skcalib.debias._position.curve import warn_of_hidden_quality
from skcalib.debias._position.effects import click_proba
from skcalib.debias._position.impressions import Impressions, sample_rows
from skcalib.debias._position.overlap import check_overlap
from skcalib.debias._position.relevance import (
    RankerColumns,
    cross_fit_effects,
    fit_against_score,
    match_estimator,
    scatter_slots,
)

MAX_POSITIONS, MAX_CELLS = 500, 100_000
#: The reported effects are averaged over this many rows.
SUMMARY_ROWS = 2000
#: A 95% interval reaches this many standard errors to each side.
INTERVAL_ERRORS = 1.96


class PositionDebiasWrapper(TransformingWrapper):
    """Separate an item's relevance from the effect of the slot it was shown in.

    With ``f`` the estimator's logit and ``k`` the position, P(click) is

    - ``"pal"``: ``seen[k] * sigmoid(f(x))``, as in Guo et al. (RecSys 2019);
    - ``"tower"``: ``sigmoid(f(x) + bias[k])``, as in Zhao et al. (RecSys 2019);
    - ``"interaction"``: ``sigmoid(f(x, k) + bias[k])``, the position-wise CTR of
      Huang et al. (SIGIR 2021), in which the effect may differ by item.

    Good items sit on top, so raw click rates overstate the effect. It is therefore
    estimated from the luck in each row's placement, and then taken out of the
    estimator's loss through sample weights. ``X`` must hold what the ranker knew,
    unless ``item_column`` or ``ranker_score_column`` makes up for it. A ``UserWarning``
    says when the log shows that it does not, and when like items are too seldom shown
    in different slots.

    Parameters
    ----------
    estimator : classifier
        The model of relevance. It does not see the position, except that
        ``"interaction"`` gives it as a last, numeric column, in which some training
        rows have a random slot. One that takes no weights is fitted on a resample. A
        ``FrozenEstimator`` or ``ScoreColumn`` is not refitted: the effects are learned
        jointly with a Platt map of its score, which must not depend on the position.
    position_column : str or int, default="position"
        Where each row was shown: at most 500 distinct numbers or names. More than 200
        fractions, or ones that hardly recur, are cut at deciles. A number not seen at
        fit counts as the nearest one that was.
    item_column : str or int, default=None
        The id of what was shown. The effects then come from comparing each item with
        itself in other slots, which no hidden quality of the item can bias.
    ranker_score_column : str or int, default=None
        The score that the list was sorted by, on any scale. The effects then come
        from comparing rows of equal score. Like ``item_column``, it serves the effects
        only, and predictions do not need it. The estimator sees neither column, unless
        its own parameters name it.
    method : {"pal", "tower", "interaction"}, default="pal"
        The click model.
    reference_position : position, default=None
        The slot that stands in where there is none. By default the first in order,
        passing over a placeholder: a rare leading value, or a lone negative one.
    context_by : list of str or int, default=()
        Columns, such as the device, each combination of whose values gets its own
        effects. Thin and unseen ones get the shared effects. Combinations times
        positions may not exceed 100,000.
    position_dropout : float, default=0.0
        For ``"tower"``, the share of each row that is trained as if its position
        were unknown. It moves relevance towards the raw click rate.
    cv : int or splitter, default=2
        The folds for out-of-fold predictions. An integer gives shuffled, stratified
        folds.
    n_jobs : int, default=None
        How many folds to fit at once, and the threads of the model of placement.
    hide_columns : list of str or int, default=()
        Further columns that the estimator must not see.
    pos_label : label, default=None
        The label of a click. String labels need it.

    Attributes
    ----------
    positions_ : ndarray of shape (n_positions,)
        The positions, in ascending order. Names follow their categories if those are
        ordered, and otherwise sort with their digits read as numbers.
    position_effect_ : ndarray of shape (n_positions,)
        The training items' mean CTR in each slot, over that in the reference slot.
    position_effect_interval_ : ndarray of shape (n_positions, 2)
        The low and high ends of its 95% intervals. They cover the noise in the clicks,
        and not quality that the log hides.
    contexts_ : ndarray of shape (n_contexts, len(context_by))
        The combinations seen at fit.
    context_effect_ : ndarray of shape (n_contexts, n_positions)
        The same ratio within each of them.
    overlap_ : float
        1 where the features say nothing of the position, and 0 where they fix it.
    estimator_ : classifier
        The fitted estimator.
    classes_ : ndarray of shape (2,)
        The labels.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skcalib import PositionDebiasWrapper
    >>> from skcalib.datasets import make_position_log
    >>> log = make_position_log(20_000, n_positions=3, as_frame=True, random_state=0)
    >>> model = PositionDebiasWrapper(LogisticRegression()).fit(log.data, log.target)
    >>> model.position_effect_.round(1), log.true_position_effect.round(1)
    (array([1. , 0.6, 0.5]), array([1. , 0.6, 0.5]))
    """

    __metadata_request__fit = {"sample_weight": True, "importance": True}  # noqa: RUF012

    overlap_: float

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        position_column: ColumnKey = "position",
        item_column: ColumnKey | None = None,
        ranker_score_column: ColumnKey | None = None,
        method: str = "pal",
        reference_position: Label = None,
        context_by: Sequence[ColumnKey] = (),
        position_dropout: float = 0.0,
        cv: CrossValidation = 2,
        n_jobs: int | None = None,
        hide_columns: Sequence[ColumnKey] = (),
        pos_label: Label = None,
    ) -> None:
        self.estimator = estimator
        self.position_column = position_column
        self.item_column = item_column
        self.ranker_score_column = ranker_score_column
        self.method = method
        self.reference_position = reference_position
        self.context_by = context_by
        self.position_dropout = position_dropout
        self.cv = cv
        self.n_jobs = n_jobs
        self.hide_columns = hide_columns
        self.pos_label = pos_label

    @atomic
    def fit(
        self,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike | None = None,
        *,
        importance: VectorLike | None = None,
        **params: Any,
    ) -> Self:
        """Learn the position effects, and the estimator without them.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The impressions. Those with a null position share an effect of their own.
        y : array-like of shape (n_samples,)
            Their clicks.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters, in any unit.
        importance : array-like of shape (n_samples,), default=None
            The factor of each ``sample_weight`` that comes from reweighting and not
            from repeated rows. ``IPSWeighter`` passes it.
        **params : dict
            ``groups`` goes to the splitter, and the rest to the estimator's ``fit``.

        Returns
        -------
        self
        """
        check_choice(self.method, "method", ["pal", "tower", "interaction"])
        check_number(self.position_dropout, "position_dropout", 0, 1)
        if self.method == "interaction":
            check_trainable(self.estimator, "method='interaction'")
        check_keeps_weights(self)
        X, click, weight = self._start_fit(X, y, sample_weight)
        self._fit_layout(X, weight)
        click = (click == self._positive_index()).astype(np.int8)
        inner = self._inner_input(X)
        params, groups = self._route(params)
        if sample_weight is not None:
            params["sample_weight"] = weight
        if importance is not None:
            params["importance"] = importance

        read = self._columns_read(X)
        folds = FoldedRows.split(self.cv, read, click, params, groups, self.n_jobs)
        inner, ranker = folds.take(inner), self._read_ranker(X, folds)
        log = self._read_impressions(X, click, folds)
        del weight  # The folds hold the weights from here on.
        if is_fixed(self.estimator):
            self._fit_fixed(inner, log, folds, ranker)
        else:
            self._fit_estimator(inner, log, folds, ranker)
        self.overlap_ = check_overlap(
            self._effects_.overlap,
            inner,
            self._inner_columns_ or [],
            log,
            ranker.item if ranker.score is None else None,
        )
        warn_of_hidden_quality(self._effects_.hidden_factor, bool(self._ranker_keys()))
        self._summarise(X, folds.rows, log)
        return self

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return the chance of a click in each row's position.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to predict. Where the position is null, or a frame lacks its
            column, the reference slot is used.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            One column for each of ``classes_``.
        """
        X = self._start_predict(X)
        return self._two_columns(self._predict(X, [self._slots_.read(X)])[:, 0])

    def predict_relevance(self, X: MatrixLike) -> np.ndarray:
        """Return the chance of a click in the reference slot: the score to rank by.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to predict. Their position is ignored, and a frame may lack it.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        X = self._start_predict(X)
        return self._predict(X, [self._slots_.reference])[:, 0]

    def predict_slots(self, X: MatrixLike) -> np.ndarray:
        """Return the chance of a click in every slot, as ``allocate_slots`` takes it.

        Parameters
        ----------
        X : dataframe, array or sparse matrix of shape (n_samples, n_features)
            The rows to predict. Their position is ignored, and a frame may lack it.

        Returns
        -------
        ndarray of shape (n_samples, n_positions)
            One column for each of ``positions_``.
        """
        X = self._start_predict(X)
        return self._predict(X, range(len(self.positions_)))

    def _hidden_columns(self) -> list[ColumnKey]:
        position = as_column_list([self.position_column], "position_column")
        return [*super()._hidden_columns(), *position]

    def _columns_read(self, X: MatrixLike) -> MatrixLike:
        keys = [self.position_column, *as_column_list(self.context_by, "context_by")]
        read = {
            resolve_column(X, key) for key in [*keys, *self._ranker_keys().values()]
        }
        read.update(self._inner_columns_ or [])
        return select_columns(X, [name for name in column_names(X) if name in read])

    def _ranker_keys(self) -> dict[str, ColumnKey]:
        """Return the columns that serve the effects only, by their parameters."""
        names = "item_column", "ranker_score_column"
        return {n: key for n in names if (key := getattr(self, n)) is not None}

    def _hide_ranker_columns(self, X: MatrixLike) -> None:
        """Take those columns from the estimator, unless it asks for them by name."""
        model = unfreeze(self.estimator)
        asked = list(model.get_params().values())
        if is_fixed(self.estimator):
            asked += list(getattr(model, "feature_names_in_", []))
        for parameter, key in self._ranker_keys().items():
            name = resolve_column(X, *as_column_list([key], parameter))
            if name == resolve_column(X, self.position_column):
                raise ValueError(f"{parameter}={key!r} is the position. Leave it out.")
            if not (is_frame(X) and isinstance(name, str) and _mentions(asked, name)):
                visible = self._inner_columns_ or []
                self._inner_columns_ = [other for other in visible if other != name]

    def _read_impressions(
        self, X: MatrixLike, click: np.ndarray, folds: FoldedRows
    ) -> Impressions:
        slots, n_slots = self._slots_, len(self.positions_)
        return Impressions(
            click=folds.take(click),
            weight=folds.weight,
            count=folds.count,
            slot=folds.take(slots.read(X, missing=n_slots).astype(np.int16)),
            context=folds.take(self._contexts_.read(X).astype(np.int32)),
            n_slots=n_slots,
            n_contexts=self._contexts_.size,
            top=0 if slots.named else slots.top,
            ordered=not slots.named,
        )

    def _read_ranker(self, X: MatrixLike, folds: FoldedRows) -> RankerColumns:
        item = score = None
        if self.item_column is not None:
            column = read_column(X, self.item_column)
            index = column.index[folds.rows].astype(np.intp)
            item = np.where(index < len(column.values), index, -1)
        if self.ranker_score_column is not None:
            score = read_numbers(X, self.ranker_score_column)[folds.rows]
        for parameter, absent in [
            ("item_column", item is not None and (item < 0).all()),
            ("ranker_score_column", score is not None and np.isnan(score).all()),
        ]:
            if absent:
                raise ValueError(
                    f"Every value of {parameter}={getattr(self, parameter)!r} is "
                    "missing. Fill the column, or leave the parameter out."
                )
        return RankerColumns(item, score)

    def _fit_layout(self, X: MatrixLike, weight: np.ndarray) -> None:
        """Learn the positions and the contexts."""
        self._hide_ranker_columns(X)
        if not self._inner_columns_:
            raise ValueError(
                f"X has n_features={X.shape[1]}, and none is left for the estimator "
                "once the position, item_column, ranker_score_column and hide_columns "
                "are set aside. Add features, or a copy of the item's column."
            )
        self._slots_ = Slots.fit(
            X, self.position_column, self.reference_position, weight
        )
        self.positions_ = self._slots_.positions
        if len(self.positions_) > MAX_POSITIONS:
            raise ValueError(
                f"Column {self.position_column!r} holds {len(self.positions_)} "
                f"positions, and the limit is {MAX_POSITIONS}. Merge the deep ones."
            )
        keys = as_column_list(self.context_by, "context_by")
        if self._slots_.name in [resolve_column(X, key) for key in keys]:
            raise ValueError(f"context_by={keys} lists the position. Leave it out.")
        self._contexts_ = Contexts.fit(X, keys, weight)
        if (cells := len(self.positions_) * self._contexts_.size) > MAX_CELLS:
            raise ValueError(
                f"context_by={keys} asks for {cells} effects, and the limit is "
                f"{MAX_CELLS}. Use coarser columns, or method='interaction'."
            )

    def _fit_fixed(
        self,
        inner: MatrixLike,
        log: Impressions,
        folds: FoldedRows,
        ranker: RankerColumns,
    ) -> None:
        self.estimator_, score = self.estimator, unfreeze(self.estimator)
        if isinstance(score, ExternalScore):
            self.estimator_ = score._unlabelled()
        logit = predict_logits(self.estimator_, inner)
        multiplicative = self.method == "pal"
        self._effects_ = fit_against_score(
            inner, logit, log, folds, ranker, multiplicative
        )

    def _fit_estimator(
        self,
        inner: MatrixLike,
        log: Impressions,
        folds: FoldedRows,
        ranker: RankerColumns,
    ) -> None:
        dropout = self.position_dropout if self.method == "tower" else 0
        multiplicative = self.method == "pal"
        effects, labels = cross_fit_effects(
            self.estimator, inner, log, folds, ranker, multiplicative, dropout
        )
        if self.method == "interaction":
            slot = np.where(log.slot < log.n_slots, log.slot, self._slots_.reference)
            if log.count.max() > 1.5:
                # A count of clicks must move together with its count of non-clicks.
                unit = row_keys(self._with_position(inner, slot), log.weight)
            else:
                unit = np.arange(len(slot))
            slot = scatter_slots(slot, unit, log.weight, effects.overlap)
            inner = self._with_position(inner, slot)
        self.estimator_ = folds.fit(self.estimator, inner, log.click, labels)
        self._effects_ = match_estimator(
            effects, self.estimator_, inner, log, folds, labels, multiplicative, dropout
        )

    def _with_position(self, inner: MatrixLike, slot: np.ndarray | int) -> MatrixLike:
        named = self._slots_.named
        values = np.arange(len(self.positions_)) if named else self.positions_
        column = values[np.broadcast_to(slot, inner.shape[0])]
        return append_columns(inner, {self._slots_.name: column})

    def _predict(self, X: MatrixLike, slots: Sequence[np.ndarray | int]) -> np.ndarray:
        """Return one column of click probabilities for each choice of slots."""
        inner, context = self._inner_input(X), self._contexts_.read(X)
        effects = self._effects_
        if self.method == "interaction":
            inputs = (self._with_position(inner, slot) for slot in slots)
            logit = np.array([predict_logits(self.estimator_, x) for x in inputs])
        else:
            logit = predict_logits(self.estimator_, inner)
        effect = np.array([effects.table[context, slot] for slot in slots])
        relevance = effects.relevance(logit)
        return click_proba(relevance, effect, self.method == "pal").T

    def _summarise(
        self, X: MatrixLike, source_rows: np.ndarray, log: Impressions
    ) -> None:
        """Average the predicted CTR of each slot, overall and in each context."""
        seen, first = np.unique(log.context, return_index=True)
        rows = np.union1d(sample_rows(log.weight > 0, SUMMARY_ROWS), first)
        index, weight = np.searchsorted(seen, log.context[rows]), log.weight[rows]
        slots = self.predict_slots(take_rows(X, source_rows[rows]))
        mean = np.zeros((len(seen), log.n_slots))
        np.add.at(mean, index, slots * weight[:, None])
        mean /= np.bincount(index, weight)[:, None]
        overall = log.traffic.sum(axis=1)[seen] @ mean
        reference = self._slots_.reference
        self.position_effect_ = overall / overall[reference]
        self.context_effect_ = mean / mean[:, [reference]]
        self.contexts_ = self._contexts_.labels(seen)
        covariance = self._effects_.covariance[:-1, :-1]
        variance = np.diag(covariance) - 2 * covariance[reference]
        error = np.sqrt((variance + covariance[reference, reference]).clip(0))
        factor = np.exp(np.outer(error, [-INTERVAL_ERRORS, INTERVAL_ERRORS]))
        self.position_effect_interval_ = self.position_effect_[:, None] * factor


def _mentions(value: object, name: str) -> bool:
    """Tell whether a parameter's value is a column's name, or lists it at any depth."""
    if isinstance(value, list | tuple):
        return any(_mentions(part, name) for part in value)
    return isinstance(value, str) and value == name
