"""Empirical Bayes for the cells of one table: a level and a slope for each.

A cell adds ``shift + slope * base`` to the prediction ``z`` of its rows, where ``base``
is the global curve's output. Its *level* is that correction at its mean ``base``.

**Levels.** With ``O`` events observed in a cell and ``E`` expected, a prior with
standard deviation ``s`` multiplies the cell's prediction by::

    (O + a) / (E + a),    where a = 1 / s**2.

So the prior acts as ``a`` more events that went just as predicted: a cell with far
fewer keeps its prediction, and one with far more gets its own rate.
``_math/families.py`` has the exact form for each kind of target.

**Slopes** have a normal prior. With ``g`` and ``H`` the gradient of the log-likelihood
and its negative second derivative, both at a slope of 0::

    slope = g / (H + 1 / s**2)

**The prior is learned from the table's cells together.** Each ``s`` on a grid is
weighted by its marginal likelihood over all of them, against "no cell differs". The
logarithm of that Bayes factor is the table's *evidence*. See Efron, "Large-Scale
Inference" (2010), chapter 1, and docs/reference/method.rst.
"""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
from scipy.special import logit

from skcalib._engine.rows import Rows
from skcalib._math.clusters import clustered_importance
from skcalib._math.families import TINY, Conjugate, Family
from skcalib._math.sums import Keyed, Sums

#: The prior standard deviations that are tried for a level and for a slope.
LEVEL_PRIOR_SDS = np.array([0.03, 0.06, 0.12, 0.25, 0.5, 1.0, 2.0])[:, None]
SLOPE_PRIOR_SDS = np.array([0.03, 0.06, 0.12, 0.25, 0.5, 1.0])[:, None]
#: The heavy-tailed priors give this share of the cells a wide prior of their own, which
#: is this row of LEVEL_PRIOR_SDS.
OUTLIER_SHARE, OUTLIER_PRIOR = 0.005, 5
#: Out-of-fold scores are low in the fold that holds a cell's clicks, which biases the
#: slope's gradient by about -1. This extra variance keeps that from counting as
#: evidence. It also covers the gradient's heavy tails where clicks are few.
SLOPE_GRADIENT_NOISE = 2.0
#: One update moves a level and a slope no further than this, because the sums describe
#: the loss only near the present prediction. Smaller steps need more sweeps.
MAX_LEVEL_STEP, MAX_SLOPE_STEP = 4.0, 1.0
#: The pooled importance counts in each cell as about this many clicks would. Less lets
#: uneven sampling pass for an effect, and more hides the effects in light cells.
IMPORTANCE_PRIOR = 1.0
#: Cells are taken this many at a time, so that a grid of them stays in the cache.
CHUNK = 2**13


class RowStatistics:
    """The terms of :class:`CellSums`, for each row of one block.

    The other tables were fitted to each row's own label too, and so have moved its
    prediction by about ``variance * (O - E)``, where ``variance`` sums the posterior
    variances of their levels. Undoing that gives leave-one-out residuals, so that
    sparse ids neither hide nor fake the evidence for other fields.
    """

    def __init__(
        self, rows: Rows, family: Family, variance: np.ndarray, slopes: bool = True
    ) -> None:
        y, base, z = rows.y, rows.state["base"], rows.state["current"]
        if rows.importance is not None:
            rows = replace(rows, importance=rows.own_importance).as_drawn()
            z = z + np.log(rows.sampling)
            variance = variance * rows.importance
        mean = family.left_out_mean(z, y, variance)
        observed = rows.weighted(family.in_events(y, mean))
        expected = rows.weighted(family.in_events(mean, mean))
        self.rows, self.hessian = rows, family.hessian(mean)
        hessian, residual = rows.weighted(self.hessian), observed - expected
        self.terms = {
            "weight": rows.weight,
            "observed": observed,
            "expected": expected,
            "hessian": hessian,
        }
        if slopes:
            self.terms["hessian_base"] = hessian_base = hessian * base
            self.terms["hessian_base_squared"] = hessian_base * base
            self.terms["residual_base"] = residual * base
        #: The name of the term that is multiplied by the importance, and its factor.
        self.noise: tuple[str, np.ndarray] | None = None
        if not family.has_known_variance:
            # The row is left out of this table too, or a fit would hide its own noise.
            importance = 1.0 if rows.importance is None else rows.importance
            unseen = family.left_out_mean(z, y, rows.state["variance"] * importance)
            noise = rows.weighted(family.in_events(y - unseen, unseen) ** 2)
            self.noise = "squared_residual", noise
            self.terms["squared_residual"] = noise * importance
        elif rows.importance is not None:
            # A row's importance matters as far as the row adds noise. The expected and
            # the actual squared residual are added, as each can miss heavy rows.
            noise = hessian + residual * family.in_events(y - mean, mean)
            self.noise = "noise_importance", noise
            self.terms |= {"noise": noise, "noise_importance": noise * rows.importance}

    def by(self, cell: np.ndarray, size: int) -> Keyed:
        """Return the terms, to be summed by cell numbers below ``size``."""
        rows = self.rows
        if rows.cluster is None:
            return Keyed(cell, size, self.terms)
        assert self.noise is not None
        importance = clustered_importance(
            self.hessian,
            rows.weights(),
            rows.importances(),
            rows.cluster_variance,
            rows.cluster,
            cell,
        )
        name, noise = self.noise
        return Keyed(cell, size, self.terms | {name: noise * importance})


@dataclass(frozen=True)
class CellSums:
    """Weighted sums over each cell's rows, scaled to the evidence that they hold.

    All were divided by ``importance``, the mean weight of one observation in the cell,
    so ``weight`` counts observations. For values it also grows with the cell's noise.
    The last three sum products with ``base``, and are 0 unless ``has_slopes``.
    """

    importance: np.ndarray
    has_slopes: bool
    weight: np.ndarray
    observed: np.ndarray
    expected: np.ndarray
    hessian: np.ndarray
    hessian_base: np.ndarray | float = 0.0
    hessian_base_squared: np.ndarray | float = 0.0
    residual_base: np.ndarray | float = 0.0

    @classmethod
    def of(cls, sums: Sums) -> Self:
        """Read the sums of :class:`RowStatistics`."""
        named = dict(zip(sums.names, sums.values, strict=True))
        importance = np.broadcast_to(1.0, len(sums.keys))
        if "noise" in named:
            noise, total = (
                named.pop(n) + 1e-300 for n in ("noise", "noise_importance")
            )
            # A thin cell may have drawn none of its heavy rows, and so look surer than
            # it is. A mean below that of all the cells is therefore shrunk towards it.
            pooled = total.sum() / noise.sum()
            prior = IMPORTANCE_PRIOR * pooled
            shrunk = (total + prior * pooled) / (noise + prior)
            importance = np.maximum(total / noise, shrunk)
        elif "squared_residual" in named:
            # A count's variance is its mean, so the sums are divided by the variance
            # that the residuals show over that mean. One large value is then a single
            # event, and evidence takes several rows that agree.
            squares, hessian = named.pop("squared_residual"), named["hessian"] + 1e-300
            pooled = max(squares.sum() / hessian.sum(), TINY)
            own = squares / np.maximum(hessian, named["observed"])
            importance = np.maximum(own, pooled)
        if len(named) < len(sums.names):
            named = {name: values / importance for name, values in named.items()}
        return cls(importance, "residual_base" in named, **named)

    @property
    def residual(self) -> np.ndarray:
        """The gradient of the log-likelihood in each cell's level."""
        return np.asarray(self.observed - self.expected)

    def likelihood(
        self, family: Family, level: np.ndarray, part: slice = slice(None)
    ) -> Conjugate:
        """Return the likelihood of some cells' levels, which are now at ``level``."""
        sums = self.weight, self.observed, self.expected, self.hessian, level
        return family.conjugate(*(values[part] for values in sums))


@dataclass(frozen=True)
class CellEstimates:
    """Posterior corrections ``shift + slope * base`` of one table's cells.

    ``variance`` is that of the ``level``, and ``slope_hessian`` says how much a cell
    can tell about its slope. ``evidence`` is the log Bayes factor against no
    correction, and ``gains`` holds the expected improvement in each criterion.
    """

    shift: np.ndarray
    slope: np.ndarray
    level: np.ndarray
    variance: np.ndarray
    slope_hessian: np.ndarray
    evidence: float
    gains: dict[str, float]
    #: The level's posterior standard deviation, which has no unit of the weights in it.
    sd: np.ndarray


class Prior(Protocol):
    """How the cells of a table are expected to differ from one another."""

    def shrink_levels(
        self, sums: CellSums, family: Family, old_level: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Return levels, their variances and the evidence, from sums at old levels."""

    def shrink_slopes(
        self, gradient: np.ndarray, hessian: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Return the slopes and their evidence, from derivatives at a slope of 0."""


class IndependentPrior:
    """The prior of ids, which have no order: each cell is drawn on its own.

    The plain priors give all cells one standard deviation. The heavy-tailed ones let a
    few be outliers, so that one broken id is not shrunk as if it were like the rest.
    """

    def shrink_levels(
        self, sums: CellSums, family: Family, old_level: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        chunks = [sums.likelihood(family, old_level, p) for p in _chunks(old_level)]
        judged = [_judge_priors(chunk.evidence(LEVEL_PRIOR_SDS)) for chunk in chunks]
        weights, evidence = weigh_priors(np.sum([total for total, _ in judged], axis=0))
        plain, tailed = np.split(weights[:, None], [len(LEVEL_PRIOR_SDS)])
        posteriors = []
        for chunk, (_, outlier) in zip(chunks, judged, strict=True):
            # In each cell, a heavy-tailed prior divides its weight between its narrow
            # part and the wide one. The narrow part of the first is "no difference".
            mixture = np.repeat(plain, outlier.shape[1], axis=1)
            mixture[: OUTLIER_PRIOR - 1] += (tailed * (1 - outlier))[1:]
            mixture[OUTLIER_PRIOR] += tailed[:, 0] @ outlier
            posteriors.append(chunk.posterior(LEVEL_PRIOR_SDS, mixture))
        level, variance = np.hstack(posteriors)
        return level, variance, evidence

    def shrink_slopes(
        self, gradient: np.ndarray, hessian: np.ndarray
    ) -> tuple[np.ndarray, float]:
        variances, parts = SLOPE_PRIOR_SDS**2, _chunks(gradient)
        totals = np.zeros(len(variances))
        for part in parts:
            ratio = hessian[part] * variances
            gain = gradient[part] ** 2 * variances / (1 + ratio)
            totals += (gain - np.log1p(ratio)).sum(axis=1)
        weights, evidence = weigh_priors(totals / 2)
        factors = [weights @ (variances / (1 + hessian[p] * variances)) for p in parts]
        return gradient * np.concatenate(factors), evidence


INDEPENDENT = IndependentPrior()


def estimate_cells(
    sums: CellSums,
    family: Family,
    prior: Prior = INDEPENDENT,
    shift: np.ndarray | float = 0.0,
    slope: np.ndarray | float = 0.0,
    lowest_slope: np.ndarray | float = -np.inf,
) -> CellEstimates:
    """Estimate corrections from sums taken with ``shift`` and ``slope`` in place."""
    hessian = sums.hessian + TINY * sums.weight
    # Around a cell's mean base, its level and its slope can be estimated separately.
    mean_base = sums.hessian_base / hessian
    old_level = shift + slope * mean_base
    level, variance, evidence = prior.shrink_levels(sums, family, old_level)
    step = (level - old_level).clip(-MAX_LEVEL_STEP, MAX_LEVEL_STEP)
    level = old_level + step
    gain = hessian * level**2
    new_slope = slope_hessian = np.zeros(len(level))

    if sums.has_slopes:
        centred = sums.hessian_base_squared - sums.hessian_base * mean_base
        # While a level is still far off, the slope's Hessian may be much too small.
        slope_hessian = centred.clip(0) * (1 + np.abs(step))
        gradient = sums.residual_base - mean_base * sums.residual
        gradient = gradient + slope_hessian * slope
        signal = slope_hessian / (slope_hessian + SLOPE_GRADIENT_NOISE)
        new_slope, of_slopes = prior.shrink_slopes(
            gradient * signal, slope_hessian * signal
        )
        new_slope = slope + (new_slope - slope).clip(-MAX_SLOPE_STEP, MAX_SLOPE_STEP)
        new_slope = np.maximum(new_slope, lowest_slope)
        gain += slope_hessian * new_slope**2
        # The levels alone, the slopes alone or both may differ between the cells.
        cases = [evidence, of_slopes, evidence + of_slopes]
        evidence = np.logaddexp.reduce(cases) - np.log(len(cases))

    gain *= sums.importance
    gains = {"log_loss": gain.sum() / 2, "mdce": gain @ (hessian / sums.weight)}
    sd = np.sqrt(variance.clip(0))
    shift, variance = level - new_slope * mean_base, variance / sums.importance
    return CellEstimates(
        shift, new_slope, level, variance, slope_hessian, evidence, gains, sd
    )


def weigh_priors(evidence: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the priors' mixture weights, and their joint log Bayes factor.

    Half of the prior belief is that nothing differs, so the weights sum below 1.
    """
    shares = evidence - np.log(len(evidence))
    total = float(np.logaddexp.reduce(shares))
    return np.exp(shares - np.logaddexp(total, 0)), total


def _chunks(values: np.ndarray) -> list[slice]:
    return [slice(start, start + CHUNK) for start in range(0, len(values), CHUNK)]


def _judge_priors(evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Total the cells' ``evidence`` under the plain priors, then the heavy-tailed ones.

    Also returns each cell's chance of being an outlier under each heavy-tailed prior.
    """
    narrow = np.vstack([np.zeros(evidence.shape[1]), evidence[: OUTLIER_PRIOR - 1]])
    log_odds = evidence[OUTLIER_PRIOR] - narrow + logit(OUTLIER_SHARE)
    odds = np.exp(np.minimum(log_odds, 40))
    tailed = narrow + np.log1p(odds) + np.maximum(log_odds - 40, 0)
    ordinary = evidence.shape[1] * np.log1p(-OUTLIER_SHARE)
    totals = np.append(evidence.sum(axis=1), tailed.sum(axis=1) + ordinary)
    return totals, odds / (1 + odds)
