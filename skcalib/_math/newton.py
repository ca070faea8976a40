"""Newton's method, and the terms of the logistic loss that it most often minimises."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

#: Maps parameters to the loss, its gradient and its Hessian.
Objective = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]


def minimize(
    objective: Objective, start: np.ndarray, tolerance: float
) -> tuple[np.ndarray, float, np.ndarray]:
    """Minimise a smooth convex function. Returns the point, its value and Hessian.

    Stops once a step promises a gain below ``tolerance``, and takes that step.
    """
    point, (loss, gradient, hessian) = start, objective(start)
    for _ in range(100):
        scale = 1 / np.sqrt(np.diag(hessian).clip(1e-100))
        balanced = hessian * np.outer(scale, scale) + 1e-12 * np.eye(len(point))
        step = scale * np.linalg.solve(balanced, scale * gradient)
        if gradient @ step < tolerance:
            return (
                (point - step if gradient @ step < 1e-3 * loss else point),
                loss,
                hessian,
            )
        for _ in range(60):
            trial = objective(point - step)
            if trial[0] < loss:
                break
            step = step / 4
        else:
            break
        point, (loss, gradient, hessian) = point - step, trial
    return point, loss, hessian


def logistic_terms(
    logit: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the summed log loss, and its two derivatives in each row's logit."""
    tail = np.exp(-np.abs(logit))
    loss = weight @ (np.log1p(tail) + logit.clip(0) - y * logit)
    return float(loss), weight * (expit(logit) - y), weight * tail / (1 + tail) ** 2
