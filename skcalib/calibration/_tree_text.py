"""Write fitted calibration trees as text, and their leaves as a table."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri

from skcalib._data.fields import Field
from skcalib._model.maps import CalibrationMap
from skcalib._model.second_stage import SCORE_FEATURES, SecondStage

#: The raw logits at which a curve is shown if the fit's own scores are not known.
DEFAULT_SCORES = np.array([-4.0, -2.0, 0.0])


class _Split(NamedTuple):
    """One table that corrects something. What a fit did not record is NaN."""

    path: list[tuple[Field, np.ndarray, np.ndarray]]
    slope: np.ndarray
    weight: np.ndarray
    level: np.ndarray
    sd: np.ndarray
    curve_change: np.ndarray

    @property
    def name(self) -> str:
        return ", then ".join(str(field.name) for field, _, _ in self.path)

    @property
    def order(self) -> np.ndarray:
        """The leaves, those that changed the most first."""
        return np.argsort(-self.weight * (self.level**2 + self.slope**2), kind="stable")

    def where(self, leaf: int) -> str:
        return " and ".join(
            _condition(field, labels[codes[leaf]]) for field, labels, codes in self.path
        )


def describe_trees(
    fitted: CalibrationMap,
    fields: Sequence[Field],
    leaves: Sequence[np.ndarray],
    max_leaves: int | None,
) -> str:
    """List the curve, then each split with its most telling leaves, then the rest."""
    unit = {"logit": "odds", "value": "value"}.get(fitted.scale, "probability")
    lines = []
    for split in _splits(fitted, fields, leaves):
        lines.append(f"Split on {split.name}: {len(split.weight):,} leaves")
        order = split.order[:max_leaves]
        for leaf in order:
            level, size = split.level[leaf], f"{split.weight[leaf]:,.0f} rows"
            change = f"{unit} x {_factor(level)}"
            if not np.isnan(curve_change := split.curve_change[leaf]):
                change += f" (x {_factor(level + curve_change)} with the curve)"
            if abs(split.slope[leaf]) >= 0.005:
                change += f", slope {split.slope[leaf]:+.2f}"
            lines.append(f"|--- {split.where(leaf)}: {size}, {change}")
        if rest := len(split.weight) - len(order):
            lines.append(f"|--- {rest:,} more")
    if fitted.second_stage is not None:
        lines += _describe_second_stage(fitted.second_stage, fields, max_leaves)
    if (cap := fitted.cap) is not None:
        what = "value" if fitted.scale == "value" else "odds"
        lines.append(f"Cap: {what} within x {_factor(cap.limit)} of its own curve")
        scores = _typical_scores(fitted)
        outputs = fitted.from_link(cap.curve.apply(scores))
        lines += _describe_points(fitted, scores, outputs, what)
    title = "Global curve, which comes before the splits"
    if not lines:
        title = "No split: the global curve serves all rows."
    return "\n".join([title, *_describe_curve(fitted, unit), *lines])


def tabulate_leaves(
    fitted: CalibrationMap,
    fields: Sequence[Field],
    leaves: Sequence[np.ndarray],
    alpha: float,
) -> dict[str, np.ndarray]:
    """Return the columns of ``leaf_table`` for one map."""
    text, numbers = [], [np.empty((6, 0))]
    for split in _splits(fitted, fields, leaves):
        text += [(split.name, split.where(leaf)) for leaf in split.order]
        margin = ndtri(1 - alpha / 2) * split.sd
        added = 0, -margin, margin, split.curve_change
        factors = [np.exp(split.level + each) for each in added]
        numbers.append(np.array([split.weight, *factors, split.slope])[:, split.order])
    names = "split leaf rows factor factor_low factor_high factor_with_curve slope"
    columns = *np.array(text, dtype=object).reshape(-1, 2).T, *np.hstack(numbers)
    return dict(zip(names.split(), columns, strict=True))


def _splits(
    fitted: CalibrationMap, fields: Sequence[Field], leaves: Sequence[np.ndarray]
) -> Iterator[_Split]:
    edges = _raw_outputs(fitted, fitted.score_edges)
    fields = [*fields, Field("(score)", "float", edges, True)]
    labels = [field.labels() for field in fields]
    labels[-1] = labels[-1][1:]  # The score's bins have no code for missing.
    for i, (count, level, *rest) in enumerate(leaves):
        if level.any() or fitted.tables[i].slope.any():
            path = [(fields[f], labels[f], codes) for f, codes in fitted.path(i)]
            sd, curve_change = rest or np.full((2, len(count)), np.nan)
            yield _Split(path, fitted.tables[i].slope, count, level, sd, curve_change)


def _condition(field: Field, label: object) -> str:
    if label is None:
        return f"{field.name} is missing"
    return f"{field.name} in {label}" if field.binned else f"{field.name} = {label!r}"


def _factor(log_factor: float) -> str:
    """Write a factor with two decimals, or with two digits if it is small or huge."""
    factor = np.exp(min(log_factor, 700))
    return f"{factor:.2f}" if 0.1 <= factor < 1e4 else f"{factor:.2g}"


def _raw_outputs(fitted: CalibrationMap, scores: np.ndarray) -> np.ndarray:
    return np.asarray((np.exp if fitted.scale == "value" else expit)(scores))


def _typical_scores(fitted: CalibrationMap) -> np.ndarray:
    """Return a low, a middle and a high raw logit: the edges are the fit's deciles."""
    edges = fitted.score_edges
    if not len(edges):
        return DEFAULT_SCORES
    return np.unique(edges[[0, len(edges) // 2, -1]])


def _describe_curve(fitted: CalibrationMap, unit: str) -> list[str]:
    scores = _typical_scores(fitted)
    outputs = CalibrationMap(fitted.curves, scale=fitted.scale).apply(scores)
    return _describe_points(fitted, scores, outputs, unit)


def _describe_points(
    fitted: CalibrationMap, scores: np.ndarray, outputs: np.ndarray, unit: str
) -> list[str]:
    raw, changes = _raw_outputs(fitted, scores), fitted.to_link(outputs) - scores
    if unit == "probability":
        changes = np.log(outputs / raw)
    return [
        f"|--- score {before:.3g} becomes {after:.3g}: {unit} x {_factor(change)}"
        for before, after, change in zip(raw, outputs, changes, strict=True)
    ]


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
