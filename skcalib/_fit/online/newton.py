"""Fit the terms of an online model to one step of rows, and return its Newton sums.

The step is a logistic regression in which each coefficient has a normal prior, from
the past. It is solved by backfitting, each term jointly with the level: a field has too
many cells for the dense steps of ``_math.newton``. What the rows then say about a cell
is a gradient ``G`` and a Hessian ``H``, as in expectation propagation (Minka, 2001)::

    (precision * mean + G) / (precision + H) = the cell's fitted value

The Hessian leaves out what the level could explain just as well, so a step that holds
only one site says little about either.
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
    least_precision: np.ndarray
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


class _JointStep(NamedTuple):
    """What a term's latest Newton step, together with the level, found."""

    #: Where the undamped step leads.
    value: np.ndarray
    #: The rows' second derivatives in each cell, and across it and the level.
    hessian: np.ndarray
    cross: np.ndarray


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
    fit = _Backfit(offset, y, weight, terms, priors)
    fit.solve_level()
    for _ in range(MAX_PASSES):
        if fit.make_pass() < TOLERANCE:
            break
    return fit.sums()


class _Backfit:
    """The terms' values, and the logits that follow from them."""

    def __init__(
        self,
        offset: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        terms: Sequence[Term],
        priors: Sequence[Prior],
    ) -> None:
        self.y, self.weight, self.terms, self.priors = y, weight, terms, priors
        self.values = [prior.mean.copy() for prior in priors]
        self.logit = offset + sum(map(Term.spread, terms, self.values))
        # Small fields go first, so that items learn what their category has left.
        self.order = sorted(range(1, len(terms)), key=lambda t: len(self.values[t]))
        self.precisions: dict[int, np.ndarray] = {}
        self.latest: dict[int, _JointStep] = {}
        self.level_hessian = 0.0

    def solve_level(self) -> None:
        """Fit the level alone, so that no cell is surprised by a shift of all rows."""
        for _ in range(MAX_PASSES):
            gradient, hessian = (d.sum(keepdims=True) for d in self._derivatives())
            gradient, hessian = self._with_prior(0, gradient, hessian)
            move = _damp(gradient / hessian)
            self.values[0] += move
            self.logit += move
            if abs(move[0]) < TOLERANCE:
                break

    def make_pass(self) -> float:
        """Take a Newton step in each term, and return how far the logits moved."""
        gradient, hessian = self._derivatives()
        self.level_hessian, change = hessian.sum() + 1e-100, np.zeros(len(hessian))
        for t in self.order:
            moved = self._step(t, gradient, hessian)
            gradient -= hessian * moved
            change += moved
        self.logit += change
        return float(np.sqrt((hessian * change**2).sum() / self.level_hessian))

    def sums(self) -> list[np.ndarray]:
        """Return each term's ``G`` and ``H``."""
        total, sums, level_variance, gained = self.level_hessian, {}, 0.0, 0.0
        for t, (value, hessian, cross) in self.latest.items():
            prior, precision = self.priors[t], self.precisions[t]
            # A cell is confused with the level as far as it fills more of this step
            # than it usually does.
            unusual = cross / total - prior.share
            confused = np.minimum((unusual * total) ** 2, cross**2)
            explained = cross**2 / (hessian + precision)
            of_level = self._level_precision(explained) + explained
            determinant = np.maximum(of_level * hessian - cross**2, 1e-100)
            own = hessian / (1 + confused / determinant)
            sums[t] = _sums(value, prior.mean, precision, own)
            contrast = np.maximum(hessian - cross**2 / total, 0)
            level_variance += (unusual**2 / (contrast + precision)).sum()
            gained += prior.share @ (self.values[t] - prior.mean)
        own = np.array([1 / (1 / total + level_variance)])
        sums[0] = _sums(self.values[0], self.priors[0].mean, self.precisions[0], own)
        # What the cells have gained on the average row belongs to the level.
        sums[0][0] += own * gained
        return [sums[t] for t in range(len(sums))]

    def _derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's gradient and Hessian of the log likelihood."""
        p = expit(self.logit)
        return self.weight * (self.y - p), self.weight * (p * (1 - p) + 1e-12)

    def _with_prior(
        self, t: int, gradient: np.ndarray, hessian: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add a term's prior, which the first derivatives that it meets may widen."""
        if t not in self.precisions:
            limit = CELL_SURPRISE if t else LEVEL_SURPRISE
            self.precisions[t] = _widen(self.priors[t], gradient, hessian, limit)
        precision, distance = self.precisions[t], self.values[t] - self.priors[t].mean
        return gradient - precision * distance, hessian + precision

    def _level_precision(self, explained: np.ndarray) -> np.ndarray:
        """Return the Schur complement: what a term's cells leave of the level's."""
        total = self.level_hessian
        return self.precisions[0] + max(total - explained.sum(), 1e-9 * total)

    def _step(self, t: int, of_rows: np.ndarray, row_hessian: np.ndarray) -> np.ndarray:
        """Move a term and the level at once, and return the change of the logits."""
        term = self.terms[t]
        hessian = cross = term.add_up(term.times(row_hessian))
        if term.x is not None:
            # A row that the score called impossible has a gradient but hardly a
            # Hessian, and would throw the slope far past its best value.
            impossible = np.abs(of_rows) > self.weight * (1 - 1e-5)
            bounded = row_hessian + self.weight * impossible / 4
            hessian = term.add_up(bounded * term.x**2)
        gradient = term.add_up(term.times(of_rows))
        gradient, diagonal = self._with_prior(t, gradient, hessian)
        level_gradient, _ = self._with_prior(0, of_rows.sum(), np.zeros(1))
        coupling = cross / diagonal
        level_move = level_gradient - (coupling * gradient).sum()
        level_move /= self._level_precision(coupling * cross)
        move = gradient / diagonal - coupling * level_move
        self.latest[t] = _JointStep(self.values[t] + move, hessian, cross)
        move, level_move = _damp(move), _damp(level_move)
        self.values[t] += move
        self.values[0] += level_move
        return np.asarray(term.spread(move) + level_move)


def _sums(
    value: np.ndarray, mean: np.ndarray, precision: np.ndarray, hessian: np.ndarray
) -> np.ndarray:
    """Return the ``G`` and ``H`` that move the prior's mean to ``value``."""
    return np.array([precision * (value - mean) + hessian * value, hessian])


def _damp(move: np.ndarray) -> np.ndarray:
    """Shorten a long Newton step, which overshoots where clicks are rare."""
    size = np.abs(move)
    return np.asarray(np.copysign(np.minimum(size, np.log1p(2 * size)), move))


def _widen(
    prior: Prior, gradient: np.ndarray, hessian: np.ndarray, limit: float
) -> np.ndarray:
    """Return the prior's precision, lowered where the step plainly contradicts it."""
    size = np.abs(gradient) + 1e-12
    chi_square = size**2 / (hessian + size / 2) / (1 + prior.variance * hessian)
    jump = np.log1p(size / (hessian + 1e-12))
    extra = jump**2 * np.maximum(1 - limit / chi_square, 0)
    variance = prior.variance + 1e-9
    return np.asarray(
        np.clip(prior.least_precision, 1 / (variance + extra), 1 / variance)
    )
