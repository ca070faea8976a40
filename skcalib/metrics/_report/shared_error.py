"""The error that all of a score's rows share: a wrong level, and a wrong slope.

It is the generalised linear model

    link(true mean) = intercept + slope * link(score),

with the logit for clicks, which is Platt scaling, and the logarithm for values. It is
fitted to sums over a fixed grid of the linked score, by maximum quasi-likelihood.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from skcalib._math.sums import Keyed, Sums
from skcalib.metrics._inputs import Sample
from skcalib.metrics._types import Outcome

#: The grid has this many steps to one unit of the linked score.
GRID_STEPS = 64
#: The logarithm and the logit of a float lie within this of zero.
MAX_LINKED = 750
#: A slight penalty keeps the fit finite where the score separates the labels.
RIDGE = 1e-6


class Link(NamedTuple):
    """A canonical link. The derivative of its ``cumulant`` is its ``inverse``."""

    apply: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[np.ndarray], np.ndarray]
    cumulant: Callable[[np.ndarray], np.ndarray]


def _softplus(z: np.ndarray) -> np.ndarray:
    return np.asarray(np.logaddexp(0, z))


LINKS: dict[Outcome, Link] = {
    "click": Link(logit, expit, _softplus),
    "value": Link(np.log, np.exp, np.exp),
}


def grid_terms(link: Link, sample: Sample, score: np.ndarray) -> Keyed:
    """Return what each row adds to its step of the grid."""
    finite, linked = _finite_links(link, score)
    weight, y = sample.weight[finite], sample.y[finite]
    step = ((linked + MAX_LINKED) * GRID_STEPS).astype(np.intp)
    terms = {"rows": weight, "observed": weight * y, "linked": weight * linked}
    return Keyed(step, 2 * MAX_LINKED * GRID_STEPS, terms)


def _finite_links(link: Link, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mark and link the scores, but for those that claim certainty and fit no line."""
    with np.errstate(divide="ignore"):
        linked = link.apply(score)
    finite = np.isfinite(linked)
    return finite, linked[finite]


class SharedError(NamedTuple):
    """The line that takes a linked score to the linked truth."""

    link: Link
    intercept: float = 0.0
    slope: float = 1.0

    @classmethod
    def fit(cls, link: Link, sums: Sums) -> Self:
        """Take the sums of :func:`grid_terms`."""
        rows, observed = sums["rows"], sums["observed"]
        if not observed.any():
            return cls(link)
        linked = sums["linked"] / rows
        centre, total = np.average(linked, weights=rows), observed.sum()
        design = np.column_stack([np.ones(len(linked)), linked - centre])
        # Starting at the right level keeps the first steps from overflowing.
        start = np.array([link.apply(total / rows.sum() * (1 - 1e-9)), 0.0])

        def objective(line: np.ndarray) -> tuple[float, np.ndarray]:
            z, moved = design @ line, line - start
            loss = (rows @ link.cumulant(z) - observed @ z) / total
            gradient = (rows * link.inverse(z) - observed) @ design / total
            return loss + RIDGE * moved @ moved / 2, gradient + RIDGE * moved

        with np.errstate(over="ignore", invalid="ignore"):
            level, slope = minimize(objective, start, jac=True, tol=1e-9).x
        return cls(link, level - slope * centre, slope)

    def remove(self, score: np.ndarray) -> np.ndarray:
        """Return the corrected score."""
        (finite, linked), corrected = _finite_links(self.link, score), score.copy()
        corrected[finite] = self.link.inverse(self.intercept + self.slope * linked)
        return corrected
