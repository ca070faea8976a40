"""Fit the effect of each slot on a click, given controls that stand for relevance.

With ``e`` the log effect of a row's context and slot, and ``z`` linear in its controls,

    P(click) = exp(e) * sigmoid(z)     in the multiplicative model (PAL), and
    P(click) = sigmoid(z + e)          in the additive one (the tower).

The effects are a power law in the rank, plus departures by slot and by context. Every
parameter has a Student t prior, which shrinks noise and keeps a departure that the
clicks show. The posterior's mode is found by Fisher scoring, and its covariance is the
inverse of the Hessian there.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu
from scipy.special import expit, logit

from skcalib.debias._position.impressions import Impressions

#: Prior scales, on the log of the effect: of the power law's exponent, of a slot's
#: departure from that law, and of a context's own level, exponent and departures.
#: Larger ones follow an irregular page more closely, and the noise too.
EXPONENT, SLOT, CONTEXT_LEVEL, CONTEXT_EXPONENT, CELL = 2.0, 0.2, 1.0, 0.4, 0.1
#: Prior scales of the intercept, of a control's coefficient, and of a curved term's.
INTERCEPT, LINEAR, CURVED = 100.0, 3.0, 0.1
DEGREES_OF_FREEDOM = 4
#: The fit stops at a step that gains less log-likelihood than this.
TOLERANCE, MAX_STEPS = 0.05, 50
#: No click is taken to be more certain than this.
CERTAIN = 1 - 1e-12

#: Maps parameters to the negative log-likelihood, and to a function that returns its
#: gradient and Hessian there.
Objective: TypeAlias = Callable[
    [np.ndarray], tuple[float, Callable[[], tuple[np.ndarray, sparse.spmatrix]]]
]


@dataclass(frozen=True)
class Controls:
    """One row of ``values`` for each control, and its coefficient's prior scale."""

    values: np.ndarray
    scales: np.ndarray

    def __add__(self, other: "Controls") -> "Controls":
        values = np.vstack([self.values, other.values])
        return Controls(values, np.append(self.scales, other.scales))


@dataclass(frozen=True)
class ClickModel:
    """Log effects of shape ``(n_contexts, n_slots + 1)``, and the logit of relevance.

    ``covariance`` is that of the slots' log effects, averaged over the contexts.
    """

    table: np.ndarray
    covariance: np.ndarray
    intercept: float
    coef: np.ndarray

    def relevance(self, controls: Controls) -> np.ndarray:
        """Return each row's logit of relevance."""
        return self.intercept + self.coef @ controls.values


def click_proba(
    relevance: np.ndarray, effect: np.ndarray | float, multiplicative: bool
) -> np.ndarray:
    """Join a logit of relevance and a log effect, as a product or as a sum."""
    if multiplicative:
        return (np.exp(effect) * expit(relevance)).clip(1e-300, CERTAIN)
    return expit(relevance + effect).clip(1e-300, CERTAIN)


def fit_click_model(
    log: Impressions,
    controls: Controls,
    multiplicative: bool,
    *,
    offset: np.ndarray | float = 0.0,
    known: np.ndarray | None = None,
) -> ClickModel:
    """Fit the effects jointly with a logit of relevance, ``offset`` plus the controls'.

    With a ``known`` table of effects, only each context's level is left to fit.
    """
    design, effect_scales = _effect_design(log) if known is None else _level_design(log)
    n_cells, n_effects = design.shape
    start_table = np.zeros(n_cells) if known is None else known.ravel()
    cell, weight, clicked = log.cell, log.evidence, log.click > 0
    features = np.vstack([np.ones(len(cell)), controls.values])
    expand = sparse.block_diag([design, sparse.identity(len(features))], format="csr")

    def objective(
        point: np.ndarray,
    ) -> tuple[float, Callable[[], tuple[np.ndarray, sparse.spmatrix]]]:
        relevance = offset + point[n_effects:] @ features
        effect = (start_table + design @ point[:n_effects])[cell]
        p = click_proba(relevance, effect, multiplicative)

        def derivatives() -> tuple[np.ndarray, sparse.spmatrix]:
            # A row's gradient and information are those in its log effect. The slopes
            # convert them to those in each coefficient of its relevance.
            gradient, information = weight * (p - log.click), weight * p
            if multiplicative:
                gradient /= 1 - p
                information /= (1 - p).clip(0.01)
                slopes = features * expit(-relevance)
            else:
                information, slopes = information * (1 - p), features
            weighted = slopes * information
            cross = np.array([np.bincount(cell, row, n_cells) for row in weighted])
            diagonal = sparse.diags(np.bincount(cell, information, n_cells))
            hessian = sparse.bmat([[diagonal, cross.T], [cross, weighted @ slopes.T]])
            total = np.append(np.bincount(cell, gradient, n_cells), slopes @ gradient)
            return expand.T @ total, expand.T @ hessian @ expand

        return -weight @ np.log(np.where(clicked, p, 1 - p)), derivatives

    scales = np.concatenate([effect_scales, [INTERCEPT], controls.scales])
    start = np.zeros(len(scales))
    start[n_effects] = logit(np.average(log.click, weights=weight)) - np.mean(offset)
    point, hessian = find_mode(objective, start, scales)
    share = log.traffic.sum(axis=1) / log.traffic.sum()
    average = (
        sparse.kron(sparse.csr_matrix(share), sparse.identity(log.n_slots + 1)) @ design
    )
    return ClickModel(
        (start_table + design @ point[:n_effects]).reshape(log.n_contexts, -1),
        posterior_covariance(hessian, sparse.csr_matrix(average)),
        float(point[n_effects]),
        point[n_effects + 1 :],
    )


def find_mode(
    objective: Objective, point: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, SuperLU]:
    """Return the posterior's mode under Student t priors, and its factored Hessian."""
    squared_scale = DEGREES_OF_FREEDOM * scales**2

    def penalty(at: np.ndarray) -> float:
        return (
            (DEGREES_OF_FREEDOM + 1) / 2 * float(np.log1p(at**2 / squared_scale).sum())
        )

    loss, derivatives = objective(point)
    for _ in range(MAX_STEPS):
        gradient, hessian = derivatives()
        precision = (DEGREES_OF_FREEDOM + 1) / (squared_scale + point**2)
        # The parameters run from the most local to the most shared, so factoring them
        # in their own order causes no fill-in.
        penalised = sparse.csc_matrix(hessian + sparse.diags(precision))
        factors = splu(penalised, "NATURAL", diag_pivot_thresh=0)
        step = factors.solve(gradient + precision * point)
        step /= max(1, np.abs(step).max() / 2)
        before = loss + penalty(point)
        for step_size in 3.0 ** -np.arange(10):
            candidate = point - step_size * step
            loss, derivatives = objective(candidate)
            if (gain := before - loss - penalty(candidate)) > 0:
                point = candidate
                break
        if not gain >= TOLERANCE:
            break
    return point, factors


def posterior_covariance(hessian: SuperLU, design: sparse.csr_matrix) -> np.ndarray:
    """Return the covariance of ``design`` times the leading parameters."""
    n_used = design.shape[1]
    padding = (0, hessian.shape[0] - n_used)
    # One row at a time, since a dense copy of the design could take gigabytes.
    solved = (hessian.solve(np.pad(row.toarray()[0], padding)) for row in design)
    return np.array([design @ column[:n_used] for column in solved])


def shared_design(log: Impressions) -> np.ndarray:
    """Map the slots' departures and the exponent to each slot's log effect.

    That of the best slot is 0, so relevance is about the click rate there.
    """
    shared = np.column_stack([np.eye(log.n_slots + 1), log.depth])
    return shared - shared[log.top + log.click_rate[log.top :].argmax()]


def _effect_design(log: Impressions) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Map the parameters to each cell's log effect, and give their prior scales."""
    size, depth = log.n_slots + 1, log.depth
    parts = [
        sparse.kron(sparse.csr_matrix(np.ones((log.n_contexts, 1))), shared_design(log))
    ]
    scales = [SLOT] * size + [EXPONENT]
    if log.n_contexts > 1:
        own = np.column_stack([np.eye(size), np.ones(size), depth - depth.mean()])
        parts.insert(0, sparse.kron(sparse.identity(log.n_contexts), own, "csr"))
        own_scales = [CELL] * size + [CONTEXT_LEVEL, CONTEXT_EXPONENT]
        scales = own_scales * log.n_contexts + scales
    return sparse.hstack(parts, format="csr"), np.array(scales)


def _level_design(log: Impressions) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Do the same for one level in each context. A lone context needs none."""
    level = np.full((log.n_slots + 1, 1), float(log.n_contexts > 1))
    design = sparse.kron(sparse.identity(log.n_contexts), level, "csr")
    return design, np.full(log.n_contexts, CONTEXT_LEVEL)
