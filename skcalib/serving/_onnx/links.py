"""The functions of ``skcalib._math.link`` and the map's scales, as nodes."""

import math
from collections.abc import Sequence

import numpy as np

from skcalib._math import link
from skcalib._model.maps import LOG_VALUE_LIMIT, MARGIN
from skcalib._model.sources import LARGEST_LOGIT
from skcalib.serving._onnx.graph import Tensor, stack, where


def _compress(z: Tensor, bend: float, limit: float) -> Tensor:
    """Grow only logarithmically past ``bend``."""
    straight = z.clip(-bend, bend)
    beyond = z.clip(-limit, limit) - straight
    return straight + beyond.apply("Sign") * (abs(beyond) + 1).apply("Log")


def to_log(p: Tensor) -> Tensor:
    """Return finite logarithms of numbers that are not negative."""
    # Some runtimes give every subnormal number one logarithm. No root is subnormal.
    log = p.apply("Sqrt").apply("Log") * 2
    return _compress(log, link.INPUT_BEND, link.INPUT_LIMIT)


def to_logit(p: Tensor) -> Tensor:
    """Return finite logits."""
    return to_log(p / (1 - p))


def finite_logits(logits: Sequence[Tensor]) -> list[Tensor]:
    """Put an infinite logit as far beyond its row's others as 0 or 1 would be."""
    infinite = [z.apply("IsInf", dtype=bool) for z in logits]
    finite = [
        where(is_infinite, 0, z.clip(-LARGEST_LOGIT, LARGEST_LOGIT))
        for z, is_infinite in zip(logits, infinite, strict=True)
    ]
    high = finite[0].apply("Max", 0, *finite[1:]) + link.CERTAIN_LOGIT
    low = finite[0].apply("Min", 0, *finite[1:]) - link.CERTAIN_LOGIT
    return [
        where(is_infinite, where(z > 0, high, low), cut)
        for z, is_infinite, cut in zip(logits, infinite, finite, strict=True)
    ]


def softmax(logits: Sequence[Tensor]) -> list[Tensor]:
    """Return a column of probabilities for each column of logits."""
    matrix = stack(logits)
    proba = matrix.graph.add("Softmax", [matrix], np.float64, axis=1)
    return [proba.column(k) for k in range(len(logits))]


def _expit(z: Tensor) -> Tensor:
    """Do without ``Sigmoid``, which runtimes may approximate in the tails."""
    return ((-z).apply("Exp") + 1).apply("Reciprocal")


def to_scale(score: Tensor, scale: str) -> Tensor:
    """Move a map's score to the scale on which it is corrected."""
    if scale == "log":
        return score.apply("Min", 0) - ((-abs(score)).apply("Exp") + 1).apply("Log")
    return _expit(score) if scale == "identity" else score


def from_scale(total: Tensor, scale: str) -> Tensor:
    """Turn a corrected sum into a probability, or a value."""
    if scale == "logit":
        limit = link.OUTPUT_BEND + math.expm1(link.OUTPUT_LIMIT - link.OUTPUT_BEND)
        return _expit(_compress(total, link.OUTPUT_BEND, limit))
    if scale == "value":
        return total.clip(-LOG_VALUE_LIMIT, LOG_VALUE_LIMIT).apply("Exp")
    proba = total.apply("Min", 0).apply("Exp") if scale == "log" else total
    return proba.clip(MARGIN, 1 - MARGIN)
