"""Find the scores of a stream that stand in for a real one.

An exact 0 or 1, or the constant that is logged while a model is down, does not lie on
the line through the real scores. Such a value gets a click rate of its own, so that it
neither bends that line nor is served from it.

``_fit.stand_ins`` fits a line to a whole log to find them. A batch may be one row, so
here each score is held against the line that the stream has already learned.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit, rel_entr

from skcalib._engine.rows import Rows
from skcalib._fit.online.state import LEVEL, SAME_SCORE, SLOPE, StreamState
from skcalib._math.link import CERTAIN_LOGIT

#: A stream keeps at most this many stand-ins, which bounds the size of its map.
MOST_STAND_INS = 16
#: A score other than 0 or 1 must fill this many rows of a batch, and their clicks must
#: be this far from the line, in logits and in deviance. Lower limits would give rounded
#: scores rates of their own, which costs them a little precision.
LEAST_ROWS, LEAST_SHIFT, LEAST_DEVIANCE = 5.0, 1.5, 25.0
#: It must also lie this many standard deviations from the other scores. Among them it
#: does not bend the line, and a tree model's ties would be taken for stand-ins.
LEAST_DISTANCE = 2.5


def stand_in_codes(state: StreamState, score: np.ndarray) -> np.ndarray:
    """Return 0 for a real score, and otherwise the stand-in's number, from 1."""
    codes = np.zeros(len(score), dtype=np.int8)
    for code, value in enumerate(state.stand_ins, 1):
        codes[np.abs(score - value) < SAME_SCORE] = code
    return codes


def admit_stand_ins(state: StreamState, rows: Rows, sampling: float) -> StreamState:
    """Add the batch's new stand-ins, the plainest first, each with a first estimate."""
    scores, index = np.unique(rows.score, return_inverse=True)
    total = np.bincount(index, rows.weight)
    is_certain = np.abs(scores) == CERTAIN_LOGIT
    # A stream's only score has no line to lie off. The level corrects it.
    is_only_score = len(scores) == 1 and (
        not state.count or abs(scores[0] - state.centre) < SAME_SCORE
    )
    at = np.flatnonzero(is_certain | (total >= LEAST_ROWS) & (not is_only_score))
    if not len(at):
        return state
    clicks = np.bincount(index, rows.weighted(rows.y))
    level, slope = state.values[LEVEL] + sampling, state.values[SLOPE]
    line = (scores + level + slope * (scores - state.centre)).clip(-30, 30)
    # Their ratio is the Mantel-Haenszel estimate of a shift from the line.
    odds = np.array([clicks * expit(-line), (total - clicks).clip(0) * expit(line)])
    rate = (clicks[at] / total[at]).clip(0, 1)
    prior_skips = 0.5 * np.exp(-np.clip(state.centre + level, -30, 30))
    own = np.log((clicks[at] + 0.5) / (total[at] * (1 - rate) + prior_skips))

    while len(state.stand_ins) < MOST_STAND_INS:
        is_real = stand_in_codes(state, scores) == 0
        # The whole line may have moved, so each score is held against all the others.
        others = ((odds * is_real).sum(axis=1)[:, None] - odds[:, at]).clip(0) + 1
        expected = (line[at] + np.log(others[0] / others[1])).clip(-30, 30)
        p = expit(expected)
        deviance = 2 * total[at] * (rel_entr(rate, p) + rel_entr(1 - rate, 1 - p))
        deviance *= np.abs(own - expected) > LEAST_SHIFT
        deviance *= _stands_apart(scores, total * is_real, at)
        deviance[is_certain[at]] = np.inf
        distance = np.abs(scores[at, None] - state.stand_ins)
        deviance[(distance <= 3 * SAME_SCORE).any(axis=1)] = 0
        if deviance[best := deviance.argmax()] < LEAST_DEVIANCE:
            break
        state = replace(
            state,
            stand_ins=np.append(state.stand_ins, scores[at[best]]),
            substitutes=np.append(state.substitutes, own[best] - level),
        )
    return state


def _stands_apart(scores: np.ndarray, weight: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Tell which of the scores ``at`` lie far from the weighted mean of all others."""
    moments = np.array([weight, weight * scores, weight * scores**2])
    total, first, second = moments.sum(axis=1, keepdims=True) - moments[:, at]
    mean, square = np.array([first, second]) / total.clip(1e-9)
    return np.asarray((scores[at] - mean) ** 2 > LEAST_DISTANCE**2 * (square - mean**2))
