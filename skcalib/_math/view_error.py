"""The multi-view calibration error: mean residuals within random bins.

A *view* shuffles the rows and cuts them into bins of equal weight. Then::

    error = sqrt(mean over views of (mean over bins of |mean residual|) ** 2)

See Huang et al., "MBCT: Tree-Based Feature-Aware Binning for Individual Uncertainty
Calibration" (2022).
"""

from collections.abc import Iterable

import numpy as np


def sampled_view_error(
    residual: np.ndarray,
    weight: np.ndarray,
    shuffles: Iterable[np.ndarray],
    n_bins: int,
) -> float:
    """Return the root mean square, over views, of a view's mean absolute bin residual.

    Each shuffle lists row positions, and is cut into ``n_bins`` bins of equal
    weight. A row that straddles a cut is shared between its two bins. Candidates
    are comparable only if they get the same shuffles.
    """
    weighted, views = residual * weight, []
    for order in shuffles:
        mass = np.append(0, np.cumsum(weight.take(order)))
        total = np.append(0, np.cumsum(weighted.take(order)))
        at_cuts = np.interp(np.linspace(0, mass[-1], n_bins + 1), mass, total)
        views.append(np.abs(np.diff(at_cuts)).sum() / mass[-1])
    return float(np.sqrt(np.mean(np.square(views))))
