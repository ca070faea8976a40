"""Train the user's classifier on relevance, with the slots' effects taken out.

The curve is learned on a sample of a large log. The classifier is then fitted once, on
every row, with the weights of ``label_weights`` that give its loss the gradient of the
click model's likelihood.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from scipy.special import expit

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
from skcalib.debias._position.placement import (
    Trees,
    TreeSettings,
    append_column,
    placement_control,
    predict_height,
)

#: The curve is learned from this many rows, or from this share of a larger log. More
#: would narrow its intervals, at the cost of two more fits and predictions of each row.
CURVE_ROWS, CURVE_SHARE = 100_000, 0.15
#: Items are compared on this many rows. They are drawn with no regard to the click,
#: since an item's few rows cannot be reweighted without bias.
ITEM_ROWS, PROBE_ROWS = 1_000_000, 20_000
#: The weights need only a rough value for each row, and these trees predict it in a
#: fraction of the time of a full model, in blocks of so many rows.
ROUGH, BLOCK_ROWS = TreeSettings(n_trees=15, n_leaves=16, learning_rate=0.5), 50_000
#: Weights cannot carry a huge offset, so the tower's relevance is at most this many
#: logits above an average slot.
MAX_OFFSET = 2.0
#: An estimator is rescaled if its mean on so many rows is this far from the labels'.
LEVEL_ROWS, LEVEL_TOLERANCE = 20_000, 0.05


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
    estimator: Any,
    X: MatrixLike,
    log: Impressions,
    folds: FoldedRows,
    ranker: RankerColumns,
    multiplicative: bool,
    dropout: float,
) -> tuple[Effects, np.ndarray]:
    """Return the effects, and the label weights that take them out of a fit."""
    n_rows = len(log.click)
    if ranker.item is None:
        rows, factor = sample_by_click(log, max(CURVE_ROWS, int(CURVE_SHARE * n_rows)))
    else:
        rows = sample_rows(log.weight > 0, ITEM_ROWS)
        factor = np.ones(len(rows))
    sample, sample_X = log.take(rows, factor), take_rows(X, rows)
    trees = Trees.for_table(sample_X, effective_n_jobs(folds.n_jobs))
    matrix, sample_folds = trees.read(sample_X), _restrict(folds, rows, log.click)

    def predict_out_of_fold(target: np.ndarray) -> np.ndarray:
        labels, observed = soft_labels(target, factor), target > 0.5
        return sample_folds.out_of_fold(estimator, sample_X, observed, labels)

    scores = [predict_out_of_fold(sample.click)]
    overlap = placement_overlap(trees, matrix, sample)
    share_below = 1 - sample.share_above[sample.slot]
    if not trees.complete and np.ptp(share_below):
        scores.append(predict_out_of_fold(share_below))
        overlap = min(overlap, measure_overlap(scores[-1], sample))

    height = predict_height(trees, matrix, sample)
    controls = score_controls([*scores, placement_control(height, scores, sample)])
    # Within an item the placement's control can move with the slot alone, and would
    # absorb its effect. So the comparison of items gets the predicted height.
    within_items, with_ranker = score_controls([*scores, height]), None
    if ranker.score is not None:
        ranks = ranker_controls(ranker.score[rows], sample.weight)
        height = predict_height(trees, append_column(matrix, ranks.values[0]), sample)
        control = placement_control(height, [*scores, *ranks.values], sample)
        with_ranker = score_controls([*scores, control]) + ranks
        within_items += ranks
    if ranker.item is None:
        items = _equal_rows(X, log)
    else:
        items = Items(sample, ranker.item[rows], within_items)
    curve = fit_curve(sample, controls, multiplicative, with_ranker, items)

    def for_all_rows(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function that predicts the sample's values for any rows."""
        predict = trees.regress(matrix, values, sample, ROUGH)
        return lambda block: predict(trees.read(take_rows(X, block)))

    table, origin = _from_best_slot(curve, log, multiplicative)
    # This is the expectation of dropout, in which a dropped row has the average effect.
    effects = np.exp(table)
    effects += dropout * (np.average(effects, weights=log.traffic) - effects)
    sampled = len(rows) < n_rows
    relevance = for_all_rows(curve.relevance) if sampled else curve.relevance.take
    usual_log_effect = None
    if curve.hidden_factor != 1:
        usual_log_effect = for_all_rows(np.log(effects[sample.context, sample.slot]))

    remove = product_labels if multiplicative else offset_labels
    labels = np.empty((n_rows, 2))
    for start in range(0, n_rows, BLOCK_ROWS):
        block = np.arange(start, min(start + BLOCK_ROWS, n_rows))
        effect = effects[log.context[block], log.slot[block]]
        guess = click_proba(relevance(block), origin, multiplicative)
        labels[block] = remove(log.click[block], effect, guess)
        if usual_log_effect:
            # Among rows with equal features, the better ones sit higher and would count
            # for more. Dividing by the effect evens that out, and multiplying by the
            # usual effect of such rows keeps the weights near 1.
            labels[block] *= (np.exp(usual_log_effect(block)) / effect)[:, None]
    return Effects(table, curve.model.covariance, curve.hidden_factor, overlap), labels


def match_estimator(
    effects: Effects,
    model: Any,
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
    model: Any, X: MatrixLike, labels: np.ndarray, weight: np.ndarray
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
