"""State a training objective as the weight with which each row has each label.

Every function returns shape (n, 2): the weights of label 0 and of label 1.
"""

import numpy as np


def soft_labels(target: np.ndarray, weight: np.ndarray | float = 1.0) -> np.ndarray:
    """Fit the cross-entropy against a target between 0 and 1."""
    return np.column_stack([(1 - target) * weight, target * weight])


def offset_labels(y: np.ndarray, ratio: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Fit ``r`` in ``odds(y = 1) = ratio * odds(r)``, as a logit offset would.

    Weighting negatives by ``ratio`` is right whatever the ``guess`` at ``r``. The
    guess scales each row so that it counts as it does in the offset's likelihood.
    """
    guess = guess.clip(max=0.99)
    return soft_labels(y, np.where(y, 1, ratio) / (1 - guess + ratio * guess))


def product_labels(y: np.ndarray, gate: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Fit ``r`` in ``P(y = 1) = gate * r``, given a first ``guess`` at it.

    A negative row counts by the chance that its gate was open. This is a step of EM
    in which only the gate is hidden: where ``r`` equals the guess, the weighted log
    loss has the gradient of the product's likelihood. The weights barely depend on
    the guess while ``r`` is small, so one step does the work.
    """
    guess = guess.clip(max=0.99)
    return soft_labels(y, np.where(y, 1, gate * (1 - guess) / (1 - gate * guess)))
