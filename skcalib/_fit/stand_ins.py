"""Learn which values of a score are stand-ins, and what their rows' click rate is.

A stand-in is a value that says something other than its size: an exact 0 from a forest
or from rounding, or the constant that a server logs when its model times out. The rows
that share one value ``s`` have one click rate, with a spike-and-slab prior::

    logit(rate) ~ Normal(slope * s + shift, misfit**2)    if s is a real score
    rate        ~ a broad mixture of beta distributions   if s is a stand-in

``misfit`` is how far real scores stray from Platt's line, so a curved score is not
taken for a row of stand-ins. Exact 0 and 1 have no logit, and always get their own
rate. The most probable assignment is found by alternating between the line and the
assignment from several starts, like the concentration steps of Rousseeuw and Van
Driessen, "Computing LTS Regression for Large Data Sets" (2006).

Curves are then fitted to the real scores alone. One that may reorder rows gives each
stand-in its own rate (:meth:`StandIns.insert`). One that keeps the order levels off
towards the stand-ins at its ends, unless their clicks plainly contradict that order
(:meth:`StandIns.level_off`).

Among predicted values, such as revenue, the only stand-in is 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import betaln, entr, expit, log_expit

from skcalib._fit.histogram import Histogram
from skcalib._fit.platt import fit_platt
from skcalib._math.families import Tweedie
from skcalib._math.link import CERTAIN_LOGIT
from skcalib._model.curves import Knots, compose, interpolate, invert

#: The prior probability that a value is a stand-in. A larger one finds stand-ins on
#: fewer rows, and sets more real scores aside by chance.
PRIOR_PROBABILITY = 1e-4
#: Only the commonest values, and the outermost at each end, can bend a line. The rest
#: are taken as real, and pooled into quantile bins.
N_COMMONEST, N_OUTERMOST, N_POOLED = 32, 4, 64
#: The standard deviations around the line that are tried for real scores, in logits.
MISFITS = np.array([0, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8])
#: Levelling off towards a stand-in may raise the log loss of the real scores by this
#: share. More brings the stand-in nearer its rate, and flattens more of the curve.
LEVELLING_COST = 3e-4
#: A levelled end still rises by this many logits, so that it ties no scores.
LEVELLED_RISE = 2e-3
#: A stand-in leaves the order if its rate is this many standard errors beyond that of
#: the nearest of this many quantile bands of real scores.
CONTRADICTION, END_BANDS = 4.0, 5


@dataclass(frozen=True)
class StandIns:
    """A log's histogram, split into its ``real`` scores and the stand-ins ``found``.

    ``logit`` holds the posterior click rate of each stand-in, as a logit, or the
    logarithm of its mean value.
    """

    real: Histogram
    found: Histogram
    logit: np.ndarray

    def insert(self, curve: Knots) -> Knots:
        """Return ``curve`` with a narrow step to each stand-in's own rate."""
        if not len(self.logit):
            return curve
        low, high = (self.found.axis.upper_edge(self.found.bins - i) for i in (1, 0))
        ramp = 1e-4 * (high - low)
        x = np.unique(np.r_[curve[0], low, low + ramp, high - ramp, high])
        x = np.r_[x[0] - np.ptp(x), x, x[-1] + np.ptp(x)]
        y = interpolate(curve, x)
        for start, stop, logit in zip(low, high, self.logit, strict=True):
            y[(x > start) & (x < stop)] = logit
        return x, y

    def impute(self, curve: Knots, score: np.ndarray) -> np.ndarray:
        """Replace each stand-in by the score at which ``curve`` gives its rate."""
        if not len(self.logit):
            return score
        bins = self.found.axis.bin_of(score)
        at = np.searchsorted(self.found.bins[:-1], bins)
        equivalent = interpolate(invert(curve), self.logit)
        return np.where(self.found.bins[at] == bins, equivalent[at], score)

    def level_off(self, curve: Knots) -> Knots:
        """Return ``curve``, with its ends drawn to the stand-ins."""
        return self.level_off_each(curve, [curve])[0]

    def level_off_each(self, curve: Knots, curves: Sequence[Knots]) -> list[Knots]:
        """Do as :meth:`level_off` does, to curves that are corrections of ``curve``.

        Each still increases, but for a step to any stand-in that no order could serve.
        """
        apart = self._contradicts_order()
        ordered = self._subset(~apart)._ordered_scores(curve)
        equivalent = interpolate(invert(curve), self.logit[apart])
        return [
            StandIns(
                self.real, self.found[apart], interpolate(each, equivalent)
            ).insert(compose(each, ordered))
            for each in curves
        ]

    def _subset(self, kept: np.ndarray) -> "StandIns":
        return StandIns(self.real, self.found[kept], self.logit[kept])

    def _contradicts_order(self) -> np.ndarray:
        """Mark the stand-ins at an end whose rate belongs further in, such as timeouts.

        A low one is compared with the lowest real scores, and a high one with the
        highest. Observed rates are compared, so a curve's misfit plays no part.
        """
        found, (_, weight, clicks) = self.found, self.real.pooled(END_BANDS)
        low, high = self.real.quantiles(np.array([0.01, 0.99]))[[0, -1]]
        sign = (found.score < low).astype(int) - (found.score > high)
        end = np.where(sign > 0, 0, -1)
        own = found.count * found.observed / found.weight
        # Woolf's test of a log odds ratio, with half a row added to each count.
        table = np.array([own, found.count - own, clicks[end], (weight - clicks)[end]])
        table = table.clip(0) + 0.5
        log_odds_ratio = np.array([1, -1, -1, 1]) @ np.log(table)
        z = sign * log_odds_ratio / np.sqrt((1 / table).sum(axis=0))
        return np.asarray(z > CONTRADICTION)

    def _ordered_scores(self, curve: Knots) -> Knots | None:
        """Return a strictly increasing map of scores, to apply before ``curve``.

        It moves the stand-ins near either end as close to their rates as the order
        allows, and is the identity in between. None if it would move nothing.
        """
        if not len(self.logit):
            return None
        low, high = self._level_end(curve, 1), self._level_end(curve, -1)
        x, distinct = np.unique(np.r_[low[0], high[0]], return_index=True)
        y = np.r_[low[1], high[1]][distinct]
        if not len(x):
            return None
        # Beyond the stand-ins and the real scores, the curve's own slope resumes.
        reach = max(1.0, np.abs(x).max())
        return (
            np.r_[x[0] - reach, x, x[-1] + reach],
            np.r_[y[0] - reach, y, y[-1] + reach],
        )

    def _level_end(self, curve: Knots, sign: int) -> Knots:
        """Return the knots for the low end, or with ``sign=-1`` for the high end.

        Scores and logits are multiplied by ``sign``, so that either end is a floor.
        """
        curve = sign * curve[0][::sign], sign * curve[1][::sign]
        score, wanted = sign * self.found.score[::sign], sign * self.logit[::sign]
        size, edge = self.found.weight[::sign], (sign * self.real.score).min()
        beyond = score < edge
        if beyond.any():
            wanted[beyond] = isotonic_regression(wanted[beyond], weights=size[beyond]).x

        # Each floor lifts the real scores below it, and any stand-in among them. A
        # stand-in beyond them all gets its own rate, or the floor if that is lower.
        median = sign * self.real.quantiles(np.array([0.5]))[0]
        lowest, highest = interpolate(curve, np.array([edge, median]))
        floors = np.linspace(lowest, highest, 128)[:, None]
        real, weight, _ = self.real.pooled(256)
        fitted = interpolate(curve, sign * real)
        cost = _cross_entropy(fitted, np.maximum(fitted, floors)) @ weight
        lifted = np.maximum(interpolate(curve, score), floors)
        given = np.where(beyond, np.minimum(wanted, floors), lifted)
        total = cost + _cross_entropy(wanted, given) @ size
        total[cost > cost[0] * (1 + LEVELLING_COST)] = np.inf
        best = np.argmax(total <= total.min() * (1 + 1e-12))

        x, heights = score[beyond], given[best, beyond]
        if best:
            x, heights = np.append(x, edge), np.append(heights, floors[best])
        if not len(x):
            return x, x
        # The curve is followed down to the innermost height, if it gets there in time.
        joint = min(interpolate(invert(curve), heights[-1:])[0], median)
        joint = joint if joint > x[-1] else edge
        heights = heights - LEVELLED_RISE * np.arange(len(x), 0, -1)
        moved = interpolate(invert(curve), heights)
        return sign * np.append(x, joint), sign * np.append(moved, joint)


def find_stand_ins(histogram: Histogram) -> StandIns:
    """Split a histogram into its real scores and its stand-ins."""
    if isinstance(histogram.family, Tweedie):
        return _split_off_zeros(histogram)
    n_bins = len(histogram.bins)
    commonest = np.argsort(-histogram.weight, kind="stable")[:N_COMMONEST]
    outermost = np.r_[:N_OUTERMOST, n_bins - N_OUTERMOST : n_bins].clip(0, n_bins - 1)
    candidates = np.union1d(commonest, outermost)
    values = _pool_others(histogram, candidates)

    position = np.arange(len(values.score))
    is_candidate = position < len(candidates)
    is_certain = is_candidate & np.isclose(np.abs(values.score), CERTAIN_LOGIT, 1e-9)
    # A line through a far or common stand-in fits it well, and so hides it. Each start
    # leaves out some of those.
    ends = candidates[[0, -1]]
    starts = ends[:0], ends[:1], ends[1:], ends, commonest[:1], outermost, candidates
    best_cost, best, tried = np.inf, None, set()
    for start in starts:
        aside = is_certain.copy()
        aside[np.searchsorted(candidates, start)] = True
        while aside.tobytes() not in tried and _has_both_labels(values[~aside]):
            tried.add(aside.tobytes())
            as_real, as_stand_in, logit = _costs(values, aside)
            total = as_real[:, ~aside].sum(axis=1) + as_stand_in[aside].sum()
            if total.min() < best_cost:
                best_cost, best = total.min(), (np.flatnonzero(aside), logit[aside])
            as_stand_in = np.where(is_candidate, as_stand_in, np.inf)
            cheaper = np.minimum(as_real, as_stand_in)[:, ~is_certain]
            aside = is_certain | (as_stand_in < as_real[cheaper.sum(axis=1).argmin()])

    chosen, logit = best or (position[:0], np.empty(0))
    found = np.isin(np.arange(n_bins), candidates[chosen])
    return StandIns(histogram[~found], histogram[found], logit)


def _split_off_zeros(histogram: Histogram) -> StandIns:
    """Give predicted values of 0, which have no logarithm, their own mean."""
    is_zero = np.isclose(histogram.score, -CERTAIN_LOGIT, 1e-9)
    is_zero &= histogram.observed[~is_zero].any()
    zeros, family = histogram[is_zero], histogram.family
    overall = np.array([histogram.observed.sum() / histogram.weight.sum()])
    # The prior is worth one event at the overall mean.
    prior_weight = 1 / family.hessian(overall)
    mean = (zeros.observed + prior_weight * overall) / (zeros.weight + prior_weight)
    return StandIns(histogram[~is_zero], zeros, np.log(mean))


def _pool_others(histogram: Histogram, candidates: np.ndarray) -> Histogram:
    """Return the candidates' bins, followed by quantile bins of all other scores."""
    kept = histogram[candidates]
    others = histogram[~np.isin(np.arange(len(histogram.bins)), candidates)]
    if not len(others.bins):
        return kept
    pooled = others.pooled(N_POOLED)
    own = kept.score, kept.weight, kept.observed
    score, weight, clicks = map(np.concatenate, zip(own, pooled, strict=True))
    count = np.append(kept.count, pooled[1])
    return Histogram(kept.axis, kept.axis.bin_of(score), score, weight, clicks, count)


def _has_both_labels(values: Histogram) -> bool:
    return bool(0 < values.observed.sum() < values.weight.sum() * (1 - 1e-12))


def _costs(
    values: Histogram, aside: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit the line to the values not set ``aside``, and judge every value by it.

    Returns the negative log posterior of each as a real score (a row for each misfit)
    and as a stand-in, and its rate as a stand-in, as a logit.
    """
    real = values[~aside]
    slope, shift, _ = fit_platt(real)
    weight, clicks = values.count, values.count * values.observed / values.weight
    misses = (weight - clicks).clip(0)
    saturated = weight * (entr(clicks / weight) + entr(misses / weight))

    # The normal offset from the line is integrated out in Laplace's approximation.
    line = slope * values.score + shift
    half_deviance = -clicks * log_expit(line) - misses * log_expit(-line) - saturated
    information = (clicks + 0.5) * (misses + 0.5) / (weight + 1)
    inflation = 1 + MISFITS[:, None] ** 2 * information
    as_real = half_deviance / inflation + np.log(inflation) / 2

    # A stand-in's rate is like that of the nearest real score, or like that of all
    # rows, or anything. Each beta prior holds about one row of the rarer label.
    nearest = slope * values.score.clip(real.score.min(), real.score.max()) + shift
    overall = np.log(values.observed.sum() / (values.weight - values.observed).sum())
    means = np.array(np.broadcast_arrays(nearest.clip(-20, 20), overall, 0.0))
    alpha, beta = 1 / expit(-means), 1 / expit(means)
    evidence = betaln(alpha + clicks, beta + misses) - betaln(alpha, beta)
    prior = PRIOR_PROBABILITY / len(means)
    marginal = np.logaddexp.reduce(evidence, axis=0)
    as_stand_in = -marginal - np.log(prior) - saturated
    share = np.exp(evidence - marginal) / (alpha + beta + weight)
    odds = (share * (alpha + clicks)).sum(axis=0) / (share * (beta + misses)).sum(
        axis=0
    )
    return as_real, as_stand_in, np.log(odds)


def _cross_entropy(truth: np.ndarray, logit: np.ndarray) -> np.ndarray:
    """Return the expected log loss of predicting ``logit`` where ``truth`` is right."""
    return np.asarray(np.logaddexp(0, logit) - expit(truth) * logit)
