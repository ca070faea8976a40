"""Keep the trees from learning the effects of single fields, which the tables own.

Trees would mostly learn to make each id's correction larger, for two wrong reasons:

- The refitted tables have had fewer rows and fewer sweeps than the served ones. What
  they lack is already in the served tables, and would be counted twice.
- Rows of one visit or one day move together. So a held-out row is more like its id's
  other rows than next week's will be, and nothing in a log without a time shows that.

So an additive model of the held-out labels is fitted first::

    z = total + offset + b0 + b1 * base + sum over j of f_j(x_j)

The ``x_j`` are the tables' correction and the mean label of each field of many ids, and
``f_j`` is a linear spline. The trees start from this ``z``, but the model itself is
never served. That leaves them the counts, the pairs, the interactions, and the fields
of few values, whose large cells span many visits.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skcalib._fit.second_stage.held_out import Sample, round_off
from skcalib._math.families import Family
from skcalib._math.newton import minimize

#: The quantiles at which a spline bends. Without bends, the trees would still learn
#: that the most extreme ids deserve more, which lasts least of all.
KNOT_QUANTILES = (0.25, 0.75)
#: The precision of the coefficients' normal prior. It only settles collinear terms.
PRIOR_PRECISION = 1.0
#: Newton's method stops once a step gains less log-likelihood than half of this.
TOLERANCE = 10.0


def offset_main_effects(
    sample: Sample, mean_labels: Sequence[np.ndarray], family: Family
) -> Sample:
    """Return the sample with the additive model in its ``offset``."""
    columns = [np.ones(len(sample.y)), sample.base]
    for x in (sample.total - sample.base, *mean_labels):
        columns += [x, *(np.maximum(x - k, 0) for k in np.quantile(x, KNOT_QUANTILES))]
    design, start = np.array(columns), sample.total + sample.offset
    prior = PRIOR_PRECISION * np.eye(len(design))

    def objective(b: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        z = start + b @ design
        loss, gradient, hessian = family.loss_terms(z, sample.y, sample.weight)
        root = design * np.sqrt(hessian)
        penalty = prior @ b
        return (
            loss + penalty @ b / 2,
            design @ gradient + penalty,
            root @ root.T + prior,
        )

    coefficients, _, _ = minimize(objective, np.zeros(len(design)), TOLERANCE)
    return replace(sample, offset=round_off(sample.offset + coefficients @ design))
