"""Platt scaling: one straight line from the score to the prediction.

Platt's line is ``logit(p) = slope * score + shift``, fitted by maximum likelihood with
a positive slope (Platt, "Probabilistic Outputs for Support Vector Machines", 1999).
Unlike the paper, it does not smooth the labels. Temperature scaling has no shift.
"""

import numpy as np
from scipy.special import chdtrc

from skcalib._fit.histogram import Histogram
from skcalib._math.newton import minimize

#: Bounds on the slope times the scores' standard deviation. The lower keeps a useless
#: score's order, and the upper keeps the line finite where the labels are separable.
MIN_SHARPNESS, MAX_SHARPNESS = 1e-4, 1e4
#: Scores with a smaller standard deviation, in logits, are nearly a constant: their
#: slope is mostly noise, and would be carried far beyond them.
NARROW_SD = 0.25
#: They keep the default slope unless the labels reject it by this many standard errors.
SLOPE_REJECTION = 3.0
#: A constant score is believed where it is within about this many logits of the click
#: rate. More would let a placeholder scale real scores by a larger wrong factor.
CONSTANT_TOLERANCE = 0.5
#: An intercept is fitted where chance would call for one less often than this.
INTERCEPT_SIGNIFICANCE = 0.01


def default_slope(offset: float) -> float:
    """Return the slope for a constant score, ``offset`` logits from the click rate.

    A constant that is about right may be a real score, and keeps a slope near 1. One
    that is far off says nothing of real scores, which then all get the click rate.
    """
    distance = min(abs(offset) / CONSTANT_TOLERANCE, 10)
    return max(float(np.exp(-(distance**2) / 2)), MIN_SHARPNESS)


def needs_intercept(histogram: Histogram) -> bool:
    """Say whether a temperature alone leaves the level wrong, by a likelihood ratio.

    Nearly constant scores cannot tell the two apart. They get the intercept, since a
    temperature that moved their level would distort every other score.
    """
    score, weight, family = histogram.score, histogram.weight, histogram.family
    centre = np.average(score, weights=weight)
    if np.average((score - centre) ** 2, weights=weight) < NARROW_SD**2:
        return True
    lines = (fit_platt(histogram, intercept=choice) for choice in (False, True))
    without, with_ = (
        family.loss_terms(slope * score + shift, histogram.observed / weight, weight)[0]
        for slope, shift, _ in lines
    )
    return bool(chdtrc(1, 2 * max(without - with_, 0)) < INTERCEPT_SIGNIFICANCE)


def fit_platt(
    histogram: Histogram, *, intercept: bool = True
) -> tuple[float, float, bool]:
    """Fit ``slope * logit + shift`` by maximum likelihood, with a positive slope.

    Returns the slope, the shift, and whether the slope stopped at its lower bound.
    Scores that are too alike to show a slope get :func:`default_slope`.
    """
    y, family = histogram.observed / histogram.weight, histogram.family
    weight = histogram.weight / histogram.weight.sum()
    centre = float(weight @ histogram.score) if intercept else 0.0
    score_sd = float(np.sqrt(weight @ (histogram.score - centre) ** 2))
    rate = weight @ y
    level = family.best_constant(y, weight) if intercept else 0.0
    default = default_slope(level - centre)
    if score_sd <= 1e-12 * max(1, abs(centre)):
        return default, level - default * centre, False
    # The line is fitted to standardised scores, so that their scale does not matter.
    x = (histogram.score - centre) / score_sd
    tolerance = 1e-11 * family.n_events(1.0, rate)

    def fit(
        design: np.ndarray, offset: np.ndarray | float, start: list[float]
    ) -> np.ndarray:
        def objective(theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            loss, gradient, hessian = family.loss_terms(
                offset + theta @ design, y, weight
            )
            return loss, design @ gradient, (design * hessian) @ design.T

        return minimize(objective, np.array(start), tolerance)[0]

    ones = np.ones_like(x)
    if intercept:
        free, level = fit(np.array([x, ones]), 0, [0, level])
    else:
        (free,) = fit(x[None], 0, [0])
    lowest = MIN_SHARPNESS * min(1, score_sd)
    slope, bounded = float(np.clip(free, lowest, MAX_SHARPNESS)), bool(free < lowest)
    if intercept and score_sd < NARROW_SD:
        root_information = np.sqrt(histogram.weight.sum() * family.hessian(rate))
        if abs(free - default * score_sd) * root_information < SLOPE_REJECTION:
            slope, bounded = default * score_sd, False
    if slope != free and intercept:
        (level,) = fit(ones[None], slope * x, [family.best_constant(y, weight)])
    return slope / score_sd, float(level - slope / score_sd * centre), bounded
