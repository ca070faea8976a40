"""Newton's method with a backtracking line search, for small convex problems.

Each step is ``-inverse(Hessian) @ gradient``, and is cut to a quarter until the loss
falls. It stops on the Newton decrement, ``gradient @ inverse(Hessian) @ gradient``. See
Boyd and Vandenberghe, "Convex Optimization" (2004), section 9.5.
"""

from collections.abc import Callable

import numpy as np

#: Maps parameters to the loss, its gradient and its Hessian.
Objective = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]


def minimize(
    objective: Objective, start: np.ndarray, tolerance: float
) -> tuple[np.ndarray, float, np.ndarray]:
    """Minimise a smooth convex function. Returns the point, its value and Hessian.

    Stops once a step promises a gain below ``tolerance``, and takes that step.
    """
    point, (loss, gradient, hessian) = start, objective(start)
    ridge = 1e-12 * np.eye(len(point))
    for _ in range(100):
        # A unit diagonal makes the small ridge mean the same for every parameter.
        scale = 1 / np.sqrt(np.maximum(hessian.diagonal(), 1e-100))
        balanced = hessian * (scale[:, None] * scale) + ridge
        step = scale * np.linalg.solve(balanced, scale * gradient)
        if gradient @ step < tolerance:
            # Separable rows take the loss to 0, where an unchecked step is not safe.
            is_safe = gradient @ step < 1e-3 * loss
            return (point - step if is_safe else point), loss, hessian
        for _ in range(60):
            trial = objective(point - step)
            if trial[0] < loss:
                break
            step = step / 4
        else:
            break
        point, (loss, gradient, hessian) = point - step, trial
    return point, loss, hessian
