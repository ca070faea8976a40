"""Tell the effect of a slot from the quality of the items that are put in it.

The first curve holds fixed what the features say of each row. It is too steep where
the ranker knew more than they do. Two kinds of evidence can show that and correct it:
the ranker's logged score, as a further control, and the same item in several slots.
"""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from skcalib._math.ranks import centred_ranks
from skcalib.debias._position.effects import (
    CURVED,
    LINEAR,
    ClickModel,
    Controls,
    click_proba,
    fit_click_model,
)
from skcalib.debias._position.impressions import Impressions
from skcalib.debias._position.items import compare_within_items

#: A second curve contradicts the first if, from the top of the page to its foot, they
#: part by this many standard errors.
MIN_STANDARD_ERRORS = 3.0
#: The user hears of it from this factor on, so that a huge log does not raise the alarm
#: over a slight bias.
WARNING_FACTOR = 1.3
#: The ranker's score enters as a broken line, with knots at these normal scores.
RANKER_KNOTS = (-1.0, 0.0, 1.0)


@dataclass(frozen=True)
class Items:
    """Rows with the number of their item, for a comparison within items.

    The items of a user's column have ``controls``, for what varies within an item.
    Without one, equal rows of ``X`` count as one item, within which nothing varies.
    """

    log: Impressions
    item: np.ndarray
    controls: Controls | None = None


@dataclass(frozen=True)
class Curve:
    """A click model, with each row's logit of relevance.

    ``hidden_factor`` is 1, unless a second curve contradicted the first. Then it says
    how many times better the foot of the page is than the features made it look.
    """

    model: ClickModel
    relevance: np.ndarray
    hidden_factor: float = 1.0


def score_controls(scores: list[np.ndarray]) -> Controls:
    """Return the standardised scores, with their squares and products."""
    clipped = [score.clip(-12, 12) for score in scores]
    linear = [((s - s.mean()) / (s.std() + 1e-2)).clip(-5, 5) for s in clipped]
    products = [a * b for i, a in enumerate(linear) for b in linear[: i + 1]]
    scales = [LINEAR] * len(linear) + [CURVED] * len(products)
    return Controls(np.array(linear + products), np.array(scales))


def ranker_controls(score: np.ndarray, weight: np.ndarray) -> Controls:
    """Return a broken line in the score's rank, so that its scale does not matter.

    The first control is that rank as a normal score, which is 0 for a missing one.
    """
    known, normal = ~np.isnan(score), np.zeros(len(score))
    one_group = np.zeros(known.sum(), dtype=np.intp)
    ranks = centred_ranks(score[known], weight[known], one_group) / weight[known].sum()
    normal[known] = ndtri(((1 + ranks) / 2).clip(1e-4, 1 - 1e-4))
    bends = [np.maximum(normal - knot, 0) for knot in RANKER_KNOTS]
    scales = [LINEAR, LINEAR] + [2 * CURVED] * len(bends)
    return Controls(np.array([normal, ~known, *bends]), np.array(scales))


def fit_curve(
    log: Impressions,
    controls: Controls,
    multiplicative: bool,
    with_ranker: Controls | None,
    items: Items | None,
) -> Curve:
    """Fit the effects, by the best evidence that the log holds.

    ``with_ranker`` are the controls that include the ranker's score, if there is one.
    """
    first = model = fit_click_model(log, controls, multiplicative)
    if with_ranker is not None:
        controls = with_ranker
        model = fit_click_model(log, controls, multiplicative)
    if items is not None:
        # A ranker's score identifies the curve even where items never move. So then, as
        # where the user named no items, they must contradict the curve to replace it.
        always = items.controls is not None and with_ranker is None
        model = _correct_by_items(model, log, controls, multiplicative, items, always)
    change = np.average(model.table - first.table, 0, log.traffic.sum(axis=1))
    hidden_factor = _hidden_factor(log, change, model.covariance)
    return Curve(model, model.relevance(controls), hidden_factor)


def _correct_by_items(
    model: ClickModel,
    log: Impressions,
    controls: Controls,
    multiplicative: bool,
    items: Items,
    always: bool,
) -> ClickModel:
    """Give a model the items' curve: ``always``, or if that contradicts its own."""
    quantiles = np.quantile(model.relevance(controls), np.linspace(0.025, 0.975, 20))

    def log_rates(table: np.ndarray) -> np.ndarray:
        rates = click_proba(quantiles[:, None, None], table, multiplicative)
        return np.log(rates.mean(axis=0))

    table, base = model.table, log_rates(model.table)
    change, covariance = compare_within_items(
        items.log, items.item, base, items.controls
    )
    if not always and _hidden_factor(log, change, covariance) == 1:
        return model
    # The change is in log click rates, which the tower's logits only approximate.
    for _ in range(5):
        table = table + base + change - log_rates(table)
    model = fit_click_model(log, controls, multiplicative, known=table)
    return replace(model, covariance=covariance)


def warn_of_hidden_quality(factor: float, columns_given: bool) -> None:
    """Say that the features miss what the ranker knew, if the evidence showed it."""
    if abs(np.log(factor)) < np.log(WARNING_FACTOR):
        return
    remedy = "Add the ranker's inputs to X" + (
        "." if columns_given else ", or set item_column or ranker_score_column."
    )
    warnings.warn(
        "X misses something that the ranker knew: the foot of the page is worth "
        f"{factor:.2g} times what the features alone suggest. position_effect_ and "
        "predict_relevance are corrected for that. predict_proba says what a row would "
        "get if it were moved to its slot, so it will not match the logged click rate "
        f"of each slot. {remedy}",
        stacklevel=4,
    )


def _hidden_factor(
    log: Impressions, change: np.ndarray, covariance: np.ndarray
) -> float:
    """Return the factor by which a change lifts the foot of the page, if it is clear.

    That is read from the change's slope in depth, which thin slots hardly move.
    """
    shown = log.traffic.sum(axis=0)
    centred = log.depth - np.average(log.depth, weights=shown)
    contrast = shown * centred * np.ptp(log.depth) / max(shown @ centred**2, 1e-300)
    rise, error = contrast @ change, np.sqrt(abs(contrast @ covariance @ contrast))
    clear = abs(rise) > max(MIN_STANDARD_ERRORS * error, 1e-9)
    return float(np.exp(rise)) if clear else 1.0
