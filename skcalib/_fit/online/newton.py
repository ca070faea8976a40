"""Fit the terms of an online model to one step of rows, and return its Newton sums.

The step is a logistic regression in which each coefficient has a normal prior, from
the past. It is solved by backfitting, each term jointly with the level. What the rows
then say about a cell is a gradient and a Hessian, as in expectation propagation
(Minka, 2001). The Hessian leaves out what the level could explain just as well, so a
step that holds only one site says little about either.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

#: Backfitting stops when a pass moves the logits less than this.
TOLERANCE, MAX_PASSES = 0.02, 20
#: The chi-square beyond which a step is taken for a sudden change of the level, or of
#: one cell among many. The prior then widens, so that the change stays in its own term.
LEVEL_SURPRISE, CELL_SURPRISE = 4.0, 12.0


class Prior(NamedTuple):
    """What the past says of a term's cells."""

    mean: np.ndarray
    variance: np.ndarray
    #: The precision that a surprise cannot take away.
    firm: np.ndarray
    #: The cell's share of all rows so far. The level is that of the average row.
    share: np.ndarray


@dataclass(frozen=True)
class Term:
    """Adds ``coefficient[index] * x`` to the logits. None is one cell, or x = 1."""

    index: np.ndarray | None
    x: np.ndarray | None

    def spread(self, coefficient: np.ndarray) -> np.ndarray:
        """Return what the term adds to each row."""
        return self.times(
            coefficient if self.index is None else coefficient.take(self.index)
        )

    def times(self, values: np.ndarray) -> np.ndarray:
        """Multiply each row's value by its ``x``."""
        return values if self.x is None else values * self.x

    def add_up(self, values: np.ndarray) -> np.ndarray:
        """Return each cell's sum."""
        if self.index is None:
            return np.asarray(values.sum(keepdims=True))
        return np.bincount(self.index, values)


def newton_sums(
    offset: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    terms: Sequence[Term],
    priors: Sequence[Prior],
) -> list[np.ndarray]:
    """Return each term's ``G`` and ``H``, stacked. The first term is the level."""
    if not weight.any():
        return [np.zeros((2, len(prior.mean))) for prior in priors]
    means = [prior.mean for prior in priors]
    precisions = [1 / (prior.variance + 1e-9) for prior in priors]
    values = [mean.copy() for mean in means]
    logit = offset + sum(term.spread(m) for term, m in zip(terms, means, strict=True))

    def derivatives() -> tuple[np.ndarray, np.ndarray]:
        p = expit(logit)
        return weight * (y - p), weight * (p * (1 - p) + 1e-12)

    for i in range(MAX_PASSES):
        gradient, hessian = (part.sum(keepdims=True) for part in derivatives())
        if not i:
            precisions[0] = _widen(priors[0], gradient, hessian, LEVEL_SURPRISE)
        gradient -= precisions[0] * (values[0] - means[0])
        move = _damp(gradient / (hessian + precisions[0]))
        values[0] += move
        logit += move
        if abs(move[0]) < TOLERANCE:
            break

    sums = [np.empty(0)] * len(terms)
    # Small fields go first, so that items learn what their category has left.
    order = sorted(range(1, len(terms)), key=lambda t: len(means[t]))
    for i in range(MAX_PASSES):
        residual, curvature = derivatives()
        total, change, level_variance = curvature.sum() + 1e-100, np.zeros(len(y)), 0.0
        for t in order:
            term = terms[t]
            gradient = term.add_up(term.times(residual))
            hessian = cross = term.add_up(term.times(curvature))
            if term.x is not None:
                # A row that the score called impossible has a gradient but hardly a
                # Hessian, and would throw the slope far past its best value.
                impossible = np.abs(residual) > weight * (1 - 1e-5)
                hessian = term.add_up((curvature + weight * impossible / 4) * term.x**2)
            if not i:
                precisions[t] = _widen(priors[t], gradient, hessian, CELL_SURPRISE)
            # The Schur complement solves for the level and all cells at once.
            diagonal = hessian + precisions[t]
            gradient -= precisions[t] * (values[t] - means[t])
            explained = cross**2 / diagonal
            left = max(total - explained.sum(), 1e-9 * total)
            level_gradient = residual.sum() - precisions[0] * (values[0] - means[0])
            level_move = level_gradient - (cross * gradient / diagonal).sum()
            level_move /= left + precisions[0]
            move = (gradient - cross * level_move) / diagonal
            # A cell is confused with the level as far as it fills more of this step
            # than it usually does.
            unusual = cross / total - priors[t].share
            confused = np.minimum((unusual * total) ** 2, cross**2)
            of_level = (left + precisions[0] + explained) * hessian - cross**2
            own = hessian / (1 + confused / of_level.clip(1e-100))
            sums[t] = _sums(values[t] + move, means[t], precisions[t], own)
            contrast = (hessian - cross**2 / total).clip(0)
            level_variance += (unusual**2 / (contrast + precisions[t])).sum()
            move, level_move = _damp(move), _damp(level_move)
            values[t] += move
            values[0] += level_move
            moved = term.spread(move) + level_move
            residual -= curvature * moved
            change += moved
        logit += change
        if (curvature * change**2).sum() < TOLERANCE**2 * total:
            break
    own = np.array([1 / (1 / total + level_variance)])
    sums[0] = _sums(values[0], means[0], precisions[0], own)
    # What the cells have gained on the average row belongs to the level.
    sums[0][0] += own * sum(priors[t].share @ (values[t] - means[t]) for t in order)
    return sums


def _sums(
    value: np.ndarray, mean: np.ndarray, precision: np.ndarray, hessian: np.ndarray
) -> np.ndarray:
    """Return the ``G`` and ``H`` that move the prior's mean to ``value``."""
    return np.stack([precision * (value - mean) + hessian * value, hessian])


def _damp(move: np.ndarray) -> np.ndarray:
    """Shorten a long Newton step, which overshoots where clicks are rare."""
    size = np.abs(move)
    return np.asarray(np.copysign(np.minimum(size, np.log1p(2 * size)), move))


def _widen(
    prior: Prior, gradient: np.ndarray, hessian: np.ndarray, limit: float
) -> np.ndarray:
    """Return the prior's precision, lowered where the step plainly contradicts it."""
    variance, firm = prior.variance, prior.firm
    size = np.abs(gradient) + 1e-12
    chi_square = size**2 / (hessian + size / 2) / (1 + variance * hessian)
    extra = np.log1p(size / (hessian + 1e-12)) ** 2 * (1 - limit / chi_square).clip(0)
    return np.asarray(1 / (variance + extra / (1 + firm * extra) + 1e-9))
