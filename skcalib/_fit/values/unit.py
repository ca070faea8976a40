"""Fit values in the unit of their typical prediction, so that cents equal dollars.

The loss has no unit, but the bins of the score, the hashes that choose the second
stage's folds and the rounding of its features do. So the values and the predictions are
divided by the predictions' geometric mean before the fit.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from skcalib._engine.rows import Rows, RowSource
from skcalib._math.link import CERTAIN_LOGIT
from skcalib._math.sums import Keyed
from skcalib._model.maps import CalibrationMap

#: A prediction of 0 is 0 in any unit. So its score stays where it is, and so do the
#: knots within this distance, which give those rows their own mean.
ZERO_MARGIN = 0.1


def typical_score(source: RowSource) -> float:
    """Return the mean logarithm of the predictions above 0."""
    (sums,) = source.sum(_score_totals)
    return float(sums["score"].item() / (sums["weight"].item() or 1))


def scale_rows(source: RowSource, log_factor: float) -> None:
    """Multiply the rows' values and predictions by ``exp(log_factor)``."""
    source.advance(partial(_scale_block, log_factor))


def scale_map(fitted: CalibrationMap, log_factor: float) -> CalibrationMap:
    """Return the same map for values and predictions ``exp(log_factor)`` as large."""
    x = _scale_scores(fitted.curves.x, log_factor)
    order = np.argsort(x)
    curves = replace(fitted.curves, x=x[order], y=fitted.curves.y[order] + log_factor)
    tables = [replace(t, shift=t.shift - t.slope * log_factor) for t in fitted.tables]
    stage = fitted.second_stage
    return replace(
        fitted,
        curves=curves,
        tables=tables,
        score_edges=fitted.score_edges + log_factor,
        second_stage=stage and stage.with_scores_shifted(log_factor),
    )


def is_zero(score: np.ndarray) -> np.ndarray:
    """Tell which scores stand for a prediction of 0."""
    return np.asarray(np.abs(score + CERTAIN_LOGIT) < ZERO_MARGIN)


def _scale_scores(score: np.ndarray, log_factor: float) -> np.ndarray:
    return np.where(is_zero(score), score, score + log_factor)


def _score_totals(rows: Rows) -> list[Keyed]:
    weight = rows.weighted(1.0 - is_zero(rows.score))
    return [Keyed.totals(weight=weight.sum(), score=weight @ rows.score)]


def _scale_block(log_factor: float, rows: Rows) -> Rows:
    score = _scale_scores(rows.score, log_factor)
    return replace(rows, score=score, y=rows.y * np.exp(log_factor))
