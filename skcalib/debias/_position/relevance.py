"""Train the user's classifier on relevance, with the slots' effects taken out.

The curve is learned on a sample of a large log. The classifier is then fitted once, on
every row, with the weights of ``label_weights`` that give its loss the gradient of the
click model's likelihood.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from joblib import effective_n_jobs
from scipy.special import expit
from sklearn.base import BaseEstimator

from skcalib._base.folds import cover, restrict_splits
from skcalib._base.inner.fit_params import take_params
from skcalib._base.inner.scores import predict_logits
from skcalib._base.soft_fit import FoldedRows
from skcalib._data.frames import MatrixLike, take_rows
from skcalib._data.identity import row_keys
from skcalib._math.label_weights import offset_labels, product_labels, soft_labels
from skcalib._model.curves import Knots, interpolate
from skcalib.debias._position.curve import (
    Curve,
    Items,
    fit_curve,
    ranker_controls,
    score_controls,
)
from skcalib.debias._position.effects import (
    LINEAR,
    Controls,
    click_proba,
    fit_click_model,
)
from skcalib.debias._position.impressions import (
    Impressions,
    sample_by_click,
    sample_rows,
)
from skcalib.debias._position.overlap import measure_overlap, placement_overlap
from skcalib.debias._position.placement import placement_control, predict_height
from skcalib.debias._trees import Matrix, Trees, TreeSettings, append_column

#: The curve is learned from this many rows, or from this share of a larger log. More
#: would narrow its intervals, at the cost of two more fits and predictions of each row.
CURVE_ROWS, CURVE_SHARE = 100_000, 0.15
#: Items are compared on this many rows. They are drawn with no regard to the click,
#: since an item's few rows cannot be reweighted without bias.
ITEM_ROWS = 1_000_000
#: This many rows tell whether a log's rows recur.
PROBE_ROWS = 20_000
#: The weights need only a rough value for each row, and these trees predict it in a
#: fraction of the time of a full model, in blocks of so many rows.
ROUGH, BLOCK_ROWS = TreeSettings(n_trees=15, n_leaves=16, learning_rate=0.5), 50_000
#: Weights cannot carry a huge offset, so the tower's relevance is at most this many
#: logits above an average slot.
MAX_OFFSET = 2.0
#: An estimator is rescaled if its mean on so many rows is this far from the labels'.
LEVEL_ROWS, LEVEL_TOLERANCE = 20_000, 0.05
#: Where the features fix the slot, this share of rows is trained in a random one. More
#: would hide a real interaction, and less would let the slot stand in for relevance.
SCATTERED_SHARE = 0.65
#: Not a seed that people pick, or a simulated log could share the draws.
SCATTER_SEED = 1_618_033_988


@dataclass(frozen=True)
class RankerColumns:
    """Each row's item, as a number that is -1 for none, and its ranker's score."""

    item: np.ndarray | None
    score: np.ndarray | None


@dataclass(frozen=True)
class Effects:
    """Log effects by context and slot, what is known of them, and the logit's map.

    That map is ``intercept + slope * platt(sign * logit)``.
    """

    table: np.ndarray
    covariance: np.ndarray
    hidden_factor: float
    overlap: float
    intercept: float = 0.0
    slope: float = 1.0
    platt: Knots | None = None
    sign: float = 1.0

    def relevance(self, logit: np.ndarray) -> np.ndarray:
        """Turn the estimator's logit into that of relevance."""
        if self.platt is not None:
            logit = interpolate(self.platt, self.sign * logit)
        return self.intercept + self.slope * logit


def fit_against_score(
    X: MatrixLike,
    logit: np.ndarray,
    log: Impressions,
    folds: FoldedRows,
    ranker: RankerColumns,
    multiplicative: bool,
) -> Effects:
    """Fit the effects, and a Platt map of a score that is not to be refitted."""
    # The clicks settle which class the score is for. The first Platt map ignores the
    # position, and is there to keep stand-in scores such as 0 from bending the second.
    sign = (
        -1.0 if np.cov(expit(logit), log.click, aweights=log.weight)[0, 1] < 0 else 1.0
    )
    platt = folds.platt_curve(sign * logit, soft_labels(log.click))
    controls = Controls(interpolate(platt, sign * logit)[None], np.array([LINEAR]))
    with_ranker = None
    if ranker.score is not None:
        with_ranker = controls + ranker_controls(ranker.score, log.weight)
    if ranker.item is None:
        items = _equal_rows(X, log)
    else:
        items = Items(log, ranker.item, with_ranker or controls)
    curve = fit_curve(log, controls, multiplicative, with_ranker, items)
    model = curve.model
    if ranker.score is not None:
        model = fit_click_model(log, controls, multiplicative, known=model.table)
    return Effects(
        model.table,
        curve.model.covariance,
        curve.hidden_factor,
        measure_overlap(logit, log),
        model.intercept,
        float(model.coef[0]),
        platt,
        sign,
    )


def cross_fit_effects(
    estimator: BaseEstimator,
    X: MatrixLike,
    log: Impressions,
    folds: FoldedRows,
    ranker: RankerColumns,
    multiplicative: bool,
    dropout: float,
) -> tuple[Effects, np.ndarray]:
    """Return the effects, and the label weights that take them out of a fit."""
    sample = _Sample.draw(X, log, folds, by_click=ranker.item is None)
    scores, overlap = sample.score(estimator)
    controls, with_ranker, within_items = sample.controls(scores, ranker.score)
    if ranker.item is None:
        items = _equal_rows(X, log)
    else:
        items = Items(sample.log, ranker.item[sample.rows], within_items)
    curve = fit_curve(sample.log, controls, multiplicative, with_ranker, items)

    table, origin = _from_best_slot(curve, log, multiplicative)
    # This is the expectation of dropout, in which a dropped row has the average effect.
    effects = np.exp(table)
    effects += dropout * (np.average(effects, weights=log.traffic) - effects)
    relevance = curve.relevance
    if len(sample.rows) < len(log.click):
        relevance = sample.extend(relevance, X)
    effect = effects[log.context, log.slot]
    remove = product_labels if multiplicative else offset_labels
    labels = remove(log.click, effect, click_proba(relevance, origin, multiplicative))
    if curve.hidden_factor != 1:
        # Among rows with equal features, the better ones sit higher and would count for
        # more. Dividing by the effect evens that out, and multiplying by the usual
        # effect of such rows keeps the weights near 1.
        usual = np.exp(sample.extend(np.log(effect[sample.rows]), X))
        labels *= (usual / effect)[:, None]
    return Effects(table, curve.model.covariance, curve.hidden_factor, overlap), labels


@dataclass(frozen=True)
class _Sample:
    """The rows from which the curve is learned, also as a matrix for ``trees``.

    ``factor`` is one over the chance that each had of being drawn.
    """

    rows: np.ndarray
    factor: np.ndarray
    X: MatrixLike
    log: Impressions
    folds: FoldedRows
    trees: Trees
    matrix: Matrix

    @classmethod
    def draw(
        cls, X: MatrixLike, log: Impressions, folds: FoldedRows, *, by_click: bool
    ) -> Self:
        if by_click:
            size = max(CURVE_ROWS, int(CURVE_SHARE * len(log.click)))
            rows, factor = sample_by_click(log, size)
        else:
            rows = sample_rows(log.weight > 0, ITEM_ROWS)
            factor = np.ones(len(rows))
        X, folds = take_rows(X, rows), _restrict(folds, rows, log.click)
        trees = Trees.for_table(X, effective_n_jobs(folds.n_jobs))
        return cls(rows, factor, X, log.take(rows, factor), folds, trees, trees.read(X))

    def score(self, estimator: BaseEstimator) -> tuple[list[np.ndarray], float]:
        """Return the estimator's out-of-fold logits, and the overlap.

        They predict the click, and also the slot if the trees cannot read all of ``X``.
        """

        def predict(target: np.ndarray) -> np.ndarray:
            labels = soft_labels(target, self.factor)
            return self.folds.out_of_fold(estimator, self.X, target > 0.5, labels)

        scores = [predict(self.log.click)]
        overlap = placement_overlap(self.trees, self.matrix, self.log)
        share_below = 1 - self.log.share_above[self.log.slot]
        if not self.trees.complete and np.ptp(share_below):
            scores.append(predict(share_below))
            overlap = min(overlap, measure_overlap(scores[-1], self.log))
        return scores, overlap

    def controls(
        self, scores: list[np.ndarray], ranker_score: np.ndarray | None
    ) -> tuple[Controls, Controls | None, Controls]:
        """Return those of the features, those with the ranker, and those for items."""
        trees, log = self.trees, self.log
        height = predict_height(trees, self.matrix, log)
        controls = score_controls([*scores, placement_control(height, scores, log)])
        # Within an item the placement's control can move with the slot alone, and would
        # absorb its effect. So the comparison of items gets the predicted height.
        within_items = score_controls([*scores, height])
        if ranker_score is None:
            return controls, None, within_items
        ranks = ranker_controls(ranker_score[self.rows], log.weight)
        height = predict_height(trees, append_column(self.matrix, ranks.values[0]), log)
        control = placement_control(height, [*scores, *ranks.values], log)
        with_ranker = score_controls([*scores, control]) + ranks
        return controls, with_ranker, within_items + ranks

    def extend(self, values: np.ndarray, X: MatrixLike) -> np.ndarray:
        """Predict, for every row of ``X``, values that the sample's rows have."""
        trees, log = self.trees, self.log
        predict = trees.regress(self.matrix, values, log.weight, log.count, ROUGH)
        blocks = np.array_split(np.arange(X.shape[0]), X.shape[0] // BLOCK_ROWS + 1)
        return np.concatenate([predict(trees.read(take_rows(X, b))) for b in blocks])


def scatter_slots(
    slot: np.ndarray, unit: np.ndarray, weight: np.ndarray, overlap: float
) -> np.ndarray:
    """Give some rows a random slot, for an estimator that sees it as a feature.

    A ranker's slot predicts the click, so trees would split on it in place of the
    features, and know nothing of a poor item on top. The label weights have taken out
    the slots' average effect, so moving a row says that it has no effect beyond that.
    Rows of one ``unit`` move together.
    """
    rng, n_units = np.random.default_rng(SCATTER_SEED), unit.max() + 1
    moves = rng.random(n_units) < SCATTERED_SHARE * (1 - overlap)
    traffic = np.bincount(slot, weight)
    target = rng.choice(len(traffic), n_units, p=traffic / traffic.sum())
    return np.where(moves[unit], target[unit], slot)


def match_estimator(
    effects: Effects,
    model: BaseEstimator,
    X: MatrixLike,
    log: Impressions,
    folds: FoldedRows,
    labels: np.ndarray,
    multiplicative: bool,
    dropout: float,
) -> Effects:
    """Make the effects and the ``model`` fitted to ``labels`` add up to the clicks."""
    rescale = _misses_level(model, X, labels, log.weight)
    if not (rescale or dropout):
        return effects
    score = folds.out_of_fold(model, X, log.click, labels)
    if rescale:
        effects = replace(effects, platt=folds.platt_curve(score, labels))
    if not dropout:
        return effects
    # The model has taken in some of the effect, and the slots explain the rest.
    none = Controls(np.empty((0, len(score))), np.empty(0))
    rest = fit_click_model(log, none, multiplicative, offset=effects.relevance(score))
    return replace(effects, table=rest.table, intercept=rest.intercept)


def _misses_level(
    model: BaseEstimator, X: MatrixLike, labels: np.ndarray, weight: np.ndarray
) -> bool:
    """Tell whether a model is off the weighted click rate of its own training rows.

    One that minimises log loss is not. A forest with pure leaves is, since weights
    hardly move it, and so is a classifier whose scores are not probabilities.
    """
    rows, total = sample_rows(weight > 0, LEVEL_ROWS), weight @ labels
    proba = expit(predict_logits(model, take_rows(X, rows)))
    mean = np.average(proba, weights=weight[rows] * labels[rows].sum(axis=1))
    return bool(abs(mean * total.sum() / total[1] - 1) > LEVEL_TOLERANCE)


def _from_best_slot(
    curve: Curve, log: Impressions, multiplicative: bool
) -> tuple[np.ndarray, float]:
    """Return the table of log effects less the best slot's, and that slot's.

    Relevance is then the CTR in the best slot, since none is seen more than always.
    """
    table = curve.model.table
    origin = float(table[log.traffic > 0].max())
    if multiplicative:
        return (table - origin).clip(max=0), origin
    origin = min(origin, float(np.average(table, weights=log.traffic)) + MAX_OFFSET)
    return table - origin, origin


def _equal_rows(X: MatrixLike, log: Impressions) -> Items | None:
    """Take each distinct row of ``X`` for an item, if rows recur."""
    if len(log.click) > ITEM_ROWS:
        rows = sample_rows(log.weight > 0, ITEM_ROWS)
        X, log = take_rows(X, rows), log.take(rows)
    # A sample of a log whose rows recur has some pairs, and is quick to search.
    probe = row_keys(take_rows(X, sample_rows(log.weight > 0, PROBE_ROWS)))
    return Items(log, row_keys(X)) if np.bincount(probe).max() > 1 else None


def _restrict(folds: FoldedRows, rows: np.ndarray, click: np.ndarray) -> FoldedRows:
    """Return the folds of some of the rows."""
    if len(rows) == len(click):
        return folds
    return replace(
        folds,
        rows=folds.rows[rows],
        weight=folds.weight[rows],
        splits=cover(restrict_splits(folds.splits, rows, click), len(rows)),
        params=take_params(folds.params, rows, len(click)),
    )
