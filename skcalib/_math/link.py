"""Move between probabilities and logits without infinities or ties at the ends.

The logit is ``z = log(p / (1 - p))``. Clipping it would tie extreme scores, so beyond a
``bend`` its size becomes ``bend + log(1 + |z| - bend)``, which keeps their order.
"""

import math

import numpy as np
from scipy.special import expit

#: Logits are exact down to a probability of 1e-16, and compressed beyond it.
INPUT_BEND = 37.0
#: The logit that stands for a probability of exactly 0 or 1, before compression.
INPUT_LIMIT = 750.0
#: Outputs are exact down to 7e-13, and compressed beyond it.
OUTPUT_BEND = 28.0
#: The largest logit whose probability is safely below 1 in float64.
OUTPUT_LIMIT = 36.0


def _compress(z: np.ndarray, bend: float, limit: float) -> np.ndarray:
    """Grow only logarithmically past ``bend``, which keeps the order."""
    if not z.size or (z.min() >= -bend and z.max() <= bend):
        return z
    size = np.minimum(np.abs(z), limit)
    return np.copysign(np.minimum(size, bend) + np.log1p((size - bend).clip(0)), z)


def to_logit(p: np.ndarray) -> np.ndarray:
    """Return finite logits: 0 and 1 land at about -43.6 and 43.6."""
    p = np.asarray(p, dtype=np.float64)
    z = np.asarray(1 - p)
    with np.errstate(divide="ignore"):
        np.log(np.divide(p, z, out=z), out=z)
    return _compress(z, INPUT_BEND, INPUT_LIMIT)


def to_log(p: np.ndarray) -> np.ndarray:
    """Return finite log-probabilities, the logits of a multiclass prediction."""
    with np.errstate(divide="ignore"):
        return _compress(np.log(p, dtype=np.float64), INPUT_BEND, INPUT_LIMIT)


def to_probability(z: np.ndarray) -> np.ndarray:
    """Return probabilities strictly inside (0, 1)."""
    limit = OUTPUT_BEND + math.expm1(OUTPUT_LIMIT - OUTPUT_BEND)
    return expit(_compress(np.asarray(z, dtype=np.float64), OUTPUT_BEND, limit))


def to_logit_one(p: float) -> float:
    """Do as :func:`to_logit` does, for one number."""
    if 1e-16 < p < 1:
        # math.log may round otherwise, and move a score that sits on a bin's edge.
        return float(np.log(p / (1 - p)))
    return float(to_logit(np.array([p]))[0])


#: The logit of a probability of exactly 1.
CERTAIN_LOGIT = to_logit_one(1.0)


def to_probability_one(z: float) -> float:
    """Do as :func:`to_probability` does, for one number."""
    if abs(z) <= OUTPUT_BEND:
        return 1 / (1 + math.exp(-z))
    return float(to_probability(np.array([z]))[0])
