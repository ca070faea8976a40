"""Apply the fitted forms of ``skcalib._model``, step by step as they do."""

from collections.abc import Sequence

import numpy as np

from skcalib._model.curves import Curves
from skcalib._model.maps import MARGIN, CalibrationMap, ClassMaps, SoftmaxMap
from skcalib._model.second_stage import SecondStage
from skcalib._model.steps import StepCurves
from skcalib._model.tables import ROOT, Cells
from skcalib.serving._onnx import links
from skcalib.serving._onnx.graph import Tensor, add_up, stack, take, where
from skcalib.serving._onnx.search import bisect, count_edges, look_up, sum_trees


def apply_map(
    fitted: CalibrationMap,
    score: Tensor,
    codes: Sequence[Tensor],
    score_bin: Tensor | None = None,
) -> Tensor:
    """Return the probability or the value of each row."""
    codes = [*codes, score_bin or count_edges(score, fitted.score_edges)]
    found = _locate([table.cells for table in fitted.tables], codes)
    curve: Tensor | None = None
    shifts, slopes = [], []
    for table, cell in zip(fitted.tables, found, strict=True):
        if table.curve is not None and table.curve.any():
            own = take(np.append(table.curve, 0), cell)
            curve = where(cell < len(table.curve), own, curve) if curve else own
        if table.shift.any():
            shifts.append(take(np.append(table.shift, 0.0), cell))
        if table.slope.any():
            slopes.append(take(np.append(table.slope, 0.0), cell))
    base = _interpolate(fitted.curves, links.to_scale(score, fitted.scale), curve)
    total = add_up([base, *shifts, *([add_up(slopes) * base] if slopes else [])])
    if fitted.second_stage is not None:
        total += _second_stage(fitted.second_stage, base, total, codes)
    output = links.from_scale(total, fitted.scale)
    if fitted.cap is None:
        return output
    centre, limit = _interpolate(fitted.cap.curve, score, None), fitted.cap.limit
    link = "value" if fitted.scale == "value" else "logit"
    low, high = (links.from_scale(z, link) for z in (centre - limit, centre + limit))
    return output.apply("Max", low).apply("Min", high)


def apply_softmax(fitted: SoftmaxMap, logits: Sequence[Tensor]) -> list[Tensor]:
    """Return a column of probabilities for each class."""
    if fitted.smoothing:
        logits = [(p + fitted.smoothing).apply("Log") for p in links.softmax(logits)]
    pairs = zip(logits, np.broadcast_to(fitted.shift, len(logits)), strict=True)
    proba = links.softmax([z * fitted.slope + shift for z, shift in pairs])
    return [p.clip(float(np.finfo(np.float64).tiny), 1 - MARGIN) for p in proba]


def apply_class_maps(
    fitted: ClassMaps, logits: Sequence[Tensor], codes: Sequence[Tensor]
) -> list[Tensor]:
    """Return a column of probabilities for each class."""
    pairs = zip(fitted.maps, apply_softmax(fitted.softmax, logits), strict=True)
    proba = [apply_map(each, links.to_logit(p), codes) for each, p in pairs]
    total = add_up(proba)
    return [(p / total).apply("Min", 1 - MARGIN) for p in proba]


def apply_steps(curves: StepCurves, at: Tensor, codes: Sequence[Tensor]) -> Tensor:
    """Read the step function of each row's finest group. ``codes`` is finest first."""
    keys, width = curves.groups.keys, curves.groups.width
    # A row that leaves the tree goes on from group -1, which has no children.
    group = reached = at.graph.constant(0, np.int64)
    parents = np.zeros(1, dtype=np.int64)
    for code in reversed(codes):
        level = np.flatnonzero(np.isin(keys // width, parents))
        parents = level + 1
        key = reached * width + code
        reached = look_up(key, keys[level].tolist(), parents.tolist(), -1)
        group = group.apply("Max", reached)
    # Each curve's start becomes a step of its own, before the others.
    starts = curves.offsets[:-1]
    x = curves.x if curves.inclusive else np.nextafter(curves.x, np.inf)
    first, n_steps = starts + np.arange(len(starts)), np.diff(curves.offsets)
    ends = take(first, group), take(first + n_steps, group)
    step = bisect(np.insert(x, starts, 0), at, *ends, max(n_steps.max(), 1))
    return take(np.insert(curves.y, starts, curves.start), step)


def _locate(nested: Sequence[Cells], codes: Sequence[Tensor]) -> list[Tensor]:
    """Return the rows' cells in each table: its length where they have none."""
    found: list[Tensor] = []
    for cells in nested:
        key, keys = codes[cells.field], cells.codes.astype(np.int64)
        if cells.parent != ROOT:
            width = len(nested[cells.parent]) + 1
            key, keys = key * width + found[cells.parent], keys * width + cells.parents
        found.append(look_up(key, keys.tolist(), range(len(cells)), len(cells)))
    return found


def _interpolate(curves: Curves, at: Tensor, curve: Tensor | None) -> Tensor:
    """Evaluate each row's curve, or curve 0 for all."""
    if curve is None:
        curves = Curves.pack([curves.knots(0)])
        start = count_edges(at, curves.x[1:-1])
    else:
        first, last = curves.offsets[:-1], curves.offsets[1:] - 2
        ends = take(first, curve), take(last, curve)
        start = bisect(curves.x, at, *ends, (last - first).max())
    run = at - take(curves.x, start)
    return take(curves.y, start) + take(curves.slopes, start) * run


def _second_stage(
    stage: SecondStage, base: Tensor, total: Tensor, codes: Sequence[Tensor]
) -> Tensor:
    """Return what the stage adds to ``total``."""
    found = _locate(stage.groupings, codes)
    features = [base, total, total - base]
    for lookup in stage.lookups:
        # The values are small whole numbers, so a narrow type keeps the model small.
        narrow = np.min_scalar_type(-int(np.abs(lookup.values).max()) - 1)
        values = base.graph.constant(lookup.values, narrow)
        features.append(values.apply("Gather", found[lookup.grouping]).cast(np.float64))
    return sum_trees(stack(features), stage.trees).clip(-stage.limit, stage.limit)
