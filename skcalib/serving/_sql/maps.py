"""Evaluate the fitted maps of ``skcalib._model`` in SQL."""

import math
from collections.abc import Sequence

import numpy as np

from skcalib._math import link
from skcalib._model.curves import Curves
from skcalib._model.maps import (
    LOG_VALUE_LIMIT,
    MARGIN,
    CalibrationMap,
    ClassMaps,
    SoftmaxMap,
)
from skcalib._model.steps import StepCurves
from skcalib.serving._sql import lookups
from skcalib.serving._sql.query import Query
from skcalib.serving._sql.second_stage import add_second_stage
from skcalib.serving._sql.syntax import (
    Sql,
    call,
    case,
    cast,
    clip,
    exponential,
    is_null,
    literal,
    total,
)

#: How far a packed table may move a correction. Larger values make the query shorter.
#: These keep the sum over dozens of tables within 1e-9, at any likely logit.
TOLERANCES = {"shift": 2.0**-35, "slope": 2.0**-38}


def to_logit(query: Query, p: Sql) -> Sql:
    """Return a finite logit."""
    ends = (p <= 0, -link.INPUT_LIMIT), (p >= 1, link.INPUT_LIMIT)
    z = case(*ends, otherwise=call("LN", p / (1 - p)))
    return _compress(query, z, link.INPUT_BEND, link.INPUT_LIMIT)


def to_log(query: Query, x: Sql) -> Sql:
    """Return a finite logarithm."""
    z = case((x <= 0, -link.INPUT_LIMIT), otherwise=call("LN", x))
    return _compress(query, z, link.INPUT_BEND, link.INPUT_LIMIT)


def apply_map(
    query: Query, fitted: CalibrationMap, z: Sql, codes: Sequence[Sql], *, exact: bool
) -> Sql:
    """Return the output for a raw logit. ``codes`` ends with the score's bin.

    Unless ``exact``, the corrections may be rounded to make the query shorter.
    """
    # A sum of probabilities may come close to 0, where any rounding is a large share.
    exact |= fitted.scale == "identity"
    cells = [
        query.join(
            "cells",
            table,
            {f"code_{i}": codes[field] for i, field in enumerate(fields)},
            tolerances=None if exact else TOLERANCES,
        )
        for fields, table in lookups.cell_tables(fitted)
    ]

    def add(name: str, start: float) -> Sql:
        return total([literal(start), *(call("COALESCE", c[name], 0.0) for c in cells)])

    curve = _finest([found["curve"] for found in cells if "curve" in found])
    score = query.let(_to_scale(fitted, z))
    base = query.let(_apply_curves(query, fitted.curves, score, curve))
    summed = query.let(add("shift", 0) + add("slope", 1) * base)
    if (stage := fitted.second_stage) is not None:
        summed = add_second_stage(query, stage, base, summed, codes, exact=exact)
    output = _from_scale(query, fitted.scale, summed)
    if (cap := fitted.cap) is not None:
        centre = query.let(_apply_curves(query, cap.curve, z, literal(0)))
        link_scale = "value" if fitted.scale == "value" else "logit"
        low, high = (
            _from_scale(query, link_scale, centre + literal(float(bound)))
            for bound in (-cap.limit, cap.limit)
        )
        output = clip(output, low, high)
    return query.let(case((~is_null(z), output)))


def _to_scale(fitted: CalibrationMap, z: Sql) -> Sql:
    if fitted.scale == "identity":
        return _expit(z)
    if fitted.scale == "log":
        return call("LEAST", z, 0.0) - call("LN", 1 + exponential(-call("ABS", z)))
    return z


def _from_scale(query: Query, scale: str, z: Sql) -> Sql:
    if scale == "logit":
        limit = link.OUTPUT_BEND + math.expm1(link.OUTPUT_LIMIT - link.OUTPUT_BEND)
        return _expit(_compress(query, z, link.OUTPUT_BEND, limit))
    if scale == "value":
        return call("EXP", clip(z, -LOG_VALUE_LIMIT, LOG_VALUE_LIMIT))
    return clip(exponential(z) if scale == "log" else z, MARGIN, 1 - MARGIN)


def apply_softmax(query: Query, fitted: SoftmaxMap, logits: Sequence[Sql]) -> list[Sql]:
    """Return each class's probability."""
    if fitted.smoothing:
        smoothing = literal(fitted.smoothing)
        logits = [call("LN", p + smoothing) for p in _softmax(query, logits)]
    pairs = zip(logits, fitted.shift.tolist(), strict=True)
    zs = [query.let(literal(fitted.slope) * z + literal(shift)) for z, shift in pairs]
    tiny = float(np.finfo(np.float64).tiny)
    return [_clip_known(query, p, tiny) for p in _softmax(query, zs)]


def apply_classes(
    query: Query,
    fitted: ClassMaps,
    logits: Sequence[Sql],
    codes: Sequence[Sql],
    *,
    exact: bool,
) -> list[Sql]:
    """Return each class's probability, after its own map."""
    corrected = []
    proba = apply_softmax(query, fitted.softmax, logits)
    for each, p in zip(fitted.maps, proba, strict=True):
        z = to_logit(query, p)
        score_bin = query.count_edges(z, each.score_edges.tolist())
        corrected.append(apply_map(query, each, z, [*codes, score_bin], exact=exact))
    whole = query.let(total(corrected))
    return [_clip_known(query, p / whole, 0.0) for p in corrected]


def _softmax(query: Query, logits: Sequence[Sql]) -> list[Sql]:
    largest = query.let(call("GREATEST", *logits))
    weights = [
        query.let(case((~is_null(z - largest), exponential(z - largest))))
        for z in logits
    ]
    whole = query.let(total(weights))
    return [weight / whole for weight in weights]


def _clip_known(query: Query, p: Sql, low: float) -> Sql:
    """Keep a probability below 1, and NULL as it is."""
    return query.let(case((~is_null(p), clip(p, low, 1 - MARGIN))))


def apply_steps(query: Query, curves: StepCurves, at: Sql, codes: Sequence[Sql]) -> Sql:
    """Return the value of each row's step function. ``codes`` is finest first."""
    found = [literal(0)]
    for code, table in zip(
        codes[::-1], lookups.group_tables(curves.groups), strict=False
    ):
        keys = {"parent": found[-1], "code": code}
        found.append(query.join("groups", table, keys)["curve"])
    segments, closed = lookups.step_segments(curves), ["high", "low"][curves.inclusive]
    return _find_segment(query, *segments, at, _finest(found[1:]), closed)["y"]


def _apply_curves(query: Query, curves: Curves, at: Sql, curve: Sql) -> Sql:
    buckets, table = lookups.line_segments(curves)
    if len(curves.x) == 2:
        piece = {name: literal(column.item(0)) for name, column in table.items()}
    else:
        piece = _find_segment(query, buckets, table, at, curve, "low")
    return piece["y"] + piece["slope"] * (at - piece["x"])


def _find_segment(
    query: Query,
    buckets: lookups.Buckets,
    table: lookups.Columns,
    at: Sql,
    curve: Sql,
    closed: str,
) -> dict[str, Sql]:
    scaled = clip(at, buckets.low, buckets.high) * literal(buckets.scale)
    keys = {"curve": curve, "bucket": cast(call("FLOOR", scaled), "BIGINT")}
    return query.join("segments", table, keys, within=at, closed=closed)


def _finest(curves: Sequence[Sql]) -> Sql:
    return call("COALESCE", *reversed(curves), 0) if curves else literal(0)


def _expit(z: Sql) -> Sql:
    return 1 / (1 + exponential(-z))


def _compress(query: Query, z: Sql, bend: float, limit: float) -> Sql:
    z = query.let(z)
    size = call("ABS", z)
    bent = literal(bend) + call("LN", call("LEAST", size, limit) - literal(bend - 1))
    return query.let(case((size > literal(bend), call("SIGN", z) * bent), otherwise=z))
