"""Evaluate the fitted maps of ``skcalib._model`` in SQL."""

import math
from collections.abc import Sequence

import numpy as np

from skcalib._math import link
from skcalib._model.curves import Curves
from skcalib._model.maps import MARGIN, CalibrationMap, SoftmaxMap
from skcalib._model.steps import StepCurves
from skcalib.serving._sql import lookups
from skcalib.serving._sql.query import Query
from skcalib.serving._sql.second_stage import add_second_stage
from skcalib.serving._sql.syntax import Sql, call, case, clip, is_null, literal, total


def to_logit(query: Query, p: Sql) -> Sql:
    """Return a finite logit."""
    ends = (p <= 0, -link.INPUT_LIMIT), (p >= 1, link.INPUT_LIMIT)
    (z,) = query.let(case(*ends, otherwise=call("LN", p / (1 - p))))
    return _compress(z, link.INPUT_BEND, link.INPUT_LIMIT)


def to_logs(query: Query, proba: Sequence[Sql]) -> list[Sql]:
    """Return finite logarithms."""
    logs = (case((p <= 0, -link.INPUT_LIMIT), otherwise=call("LN", p)) for p in proba)
    return [_compress(z, link.INPUT_BEND, link.INPUT_LIMIT) for z in query.let(*logs)]


def apply_map(
    query: Query, fitted: CalibrationMap, logit: Sql, codes: Sequence[Sql]
) -> Sql:
    """Return the probability. ``codes`` ends with the score's bin."""
    cells = [
        query.join(
            "cells", table, {f"code_{i}": codes[f] for i, f in enumerate(fields)}
        )
        for fields, table in lookups.cell_tables(fitted)
    ]

    def add(name: str, start: float) -> Sql:
        return total([literal(start), *(call("COALESCE", c[name], 0.0) for c in cells)])

    curve = _finest([found["curve"] for found in cells if "curve" in found])
    score = logit
    if fitted.scale == "identity":
        score = _expit(logit)
    elif fitted.scale == "log":
        tail = call("LN", 1 + call("EXP", -call("ABS", logit)))
        score = call("LEAST", logit, 0.0) - tail
    score, curve, shift, slope = query.let(
        score, curve, add("shift", 0), add("slope", 1)
    )
    base = _apply_curves(query, fitted.curves, score, curve)
    if fitted.second_stage is None:
        (z,) = query.let(shift + slope * base)
    else:
        base, z = query.let(base, shift + slope * base)
        z = add_second_stage(query, fitted.second_stage, base, z, codes)
    if fitted.scale == "logit":
        limit = link.OUTPUT_BEND + math.expm1(link.OUTPUT_LIMIT - link.OUTPUT_BEND)
        proba = _expit(_compress(z, link.OUTPUT_BEND, limit))
    else:
        p = call("EXP", call("LEAST", z, 0.0)) if fitted.scale == "log" else z
        proba = clip(p, MARGIN, 1 - MARGIN)
    return case((~is_null(logit), proba))


def apply_softmax(query: Query, fitted: SoftmaxMap, logits: Sequence[Sql]) -> list[Sql]:
    """Return each class's probability."""
    if fitted.smoothing:
        weights, whole = _exponentiate(query, logits)
        logits = [call("LN", w / whole + literal(fitted.smoothing)) for w in weights]
    pairs = zip(logits, fitted.shift.tolist(), strict=True)
    zs = query.let(*(literal(fitted.slope) * z + literal(shift) for z, shift in pairs))
    weights, whole = _exponentiate(query, zs)
    tiny = float(np.finfo(np.float64).tiny)
    return [case((~is_null(whole), clip(w / whole, tiny, 1 - MARGIN))) for w in weights]


def _exponentiate(query: Query, logits: Sequence[Sql]) -> tuple[Sequence[Sql], Sql]:
    """Return the numerators of a softmax, and their sum."""
    (largest,) = query.let(call("GREATEST", *logits))
    weights = query.let(*(call("EXP", z - largest) for z in logits))
    return weights, query.let(total(weights))[0]


def apply_steps(query: Query, curves: StepCurves, at: Sql, codes: Sequence[Sql]) -> Sql:
    """Return the value of each row's step function. ``codes`` is finest first."""
    found = [literal(0)]
    for code, table in zip(
        codes[::-1], lookups.group_tables(curves.groups), strict=False
    ):
        keys = {"parent": found[-1], "code": code}
        found.append(query.join("groups", table, keys)["curve"])
    (curve,) = query.let(_finest(found[1:]))
    segments = lookups.step_segments(curves)
    return _find_segment(query, *segments, at, curve, inclusive=curves.inclusive)["y"]


def _apply_curves(query: Query, curves: Curves, at: Sql, curve: Sql) -> Sql:
    buckets, table = lookups.line_segments(curves)
    if len(curves.x) == 2:
        piece = {name: literal(column.item(0)) for name, column in table.items()}
    else:
        piece = _find_segment(query, buckets, table, at, curve, inclusive=True)
    return piece["y"] + piece["slope"] * (at - piece["x"])


def _find_segment(
    query: Query,
    buckets: lookups.Buckets,
    table: lookups.Columns,
    at: Sql,
    curve: Sql,
    *,
    inclusive: bool,
) -> dict[str, Sql]:
    scaled = clip(at, buckets.low, buckets.high) * literal(buckets.scale)
    keys = {"curve": curve, "bucket": call("FLOOR", scaled)}
    piece = query.join("segments", table, keys)
    if inclusive:
        query.narrow(piece["low"] <= at, at < piece["high"])
    else:
        query.narrow(piece["low"] < at, at <= piece["high"])
    return piece


def _finest(curves: Sequence[Sql]) -> Sql:
    return call("COALESCE", *reversed(curves), 0) if curves else literal(0)


def _expit(z: Sql) -> Sql:
    return 1 / (1 + call("EXP", call("LEAST", -z, 700.0)))


def _compress(z: Sql, bend: float, limit: float) -> Sql:
    size = call("ABS", z)
    bent = literal(bend) + call("LN", call("LEAST", size, limit) - literal(bend - 1))
    return case((size > literal(bend), call("SIGN", z) * bent), otherwise=z)
