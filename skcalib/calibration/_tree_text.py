"""Write fitted calibration trees as text."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from skcalib._data.fields import Field
from skcalib._model.maps import CalibrationMap
from skcalib._model.second_stage import SCORE_FEATURES, SecondStage


def describe_trees(
    fitted: CalibrationMap,
    fields: Sequence[Field],
    leaves: Sequence[np.ndarray],
    max_leaves: int | None,
) -> str:
    """List each split that corrects something, with its most telling leaves."""
    edges = (np.exp if fitted.scale == "value" else expit)(fitted.score_edges)
    fields = [*fields, Field("(score)", "float", edges, True)]
    labels = [field.labels() for field in fields]
    labels[-1] = labels[-1][1:]  # The score's bins have no code for missing.
    unit = {"logit": "odds", "value": "value"}.get(fitted.scale, "probability")

    def condition(field: int, code: int) -> str:
        name, label = fields[field].name, labels[field][code]
        if label is None:
            return f"{name} is missing"
        binned = fields[field].binned
        return f"{name} in {label}" if binned else f"{name} = {label!r}"

    lines = []
    for i, (count, level) in enumerate(leaves):
        slope, path = fitted.tables[i].slope, fitted.path(i)
        if not (level.any() or slope.any()):
            continue
        names = ", then ".join(str(fields[field].name) for field, _ in path)
        lines.append(f"Split on {names}: {len(count):,} leaves")
        order = np.argsort(-count * (level**2 + slope**2), kind="stable")[:max_leaves]
        for leaf in order:
            where = " and ".join(condition(field, codes[leaf]) for field, codes in path)
            change = f"{unit} x {np.exp(level[leaf]):.2f}"
            if abs(slope[leaf]) >= 0.005:
                change += f", slope {slope[leaf]:+.2f}"
            lines.append(f"|--- {where}: {count[leaf]:,.0f} rows, {change}")
        if rest := len(count) - len(order):
            lines.append(f"|--- {rest:,} more")
    if fitted.second_stage is not None:
        lines += _describe_second_stage(fitted.second_stage, fields, max_leaves)
    return "\n".join(lines) or "No split: one curve serves all rows."


def _describe_second_stage(
    stage: SecondStage, fields: Sequence[Field], max_features: int | None
) -> list[str]:
    names = list(SCORE_FEATURES)
    for lookup in stage.lookups:
        read = " and ".join(
            str(fields[f].name) for f in stage.fields_of(lookup.grouping)
        )
        is_bin = lookup.statistic == "bin"
        names.append(read if is_bin else f"{lookup.statistic} by {read}")
    used = np.argsort(-stage.gains, kind="stable")[: np.count_nonzero(stage.gains)]
    listed = used[:max_features]
    lines = [f"Second stage: {len(stage.trees)} trees on {len(used)} features"]
    lines += [f"|--- {names[i]}: {stage.gains[i]:.0%} of its gain" for i in listed]
    if rest := len(used) - len(listed):
        lines.append(f"|--- {rest:,} more")
    return lines
