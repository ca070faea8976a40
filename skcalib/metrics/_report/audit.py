"""Gather the figures of a report, as plain rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from skcalib._data.fields import N_BINS, Field, encode_values
from skcalib._math.ranks import quantile_bins
from skcalib.metrics._curve import RateCurve, rate_curve
from skcalib.metrics._inputs import Sample
from skcalib.metrics._labels import name_values
from skcalib.metrics._overall import normalized_entropy, row_log_loss
from skcalib.metrics._ranking import group_auc
from skcalib.metrics._report.scan import Finding, scan_segments
from skcalib.metrics._segments import Totals

Row = dict[str, Any]
#: The ``field`` and ``value`` of the segment that holds every row.
WHOLE = "(all)"


@dataclass(frozen=True)
class ModelAudit:
    """What was found for one column of scores."""

    summary: Row
    segments: list[Row]
    reliability: RateCurve


@dataclass(frozen=True)
class Audit:
    """What was found for all the columns of scores, on the same rows."""

    models: list[ModelAudit]
    rows: float
    clicks: float
    alpha: float
    reweighted: bool


def audit_models(
    sample: Sample,
    scores: dict[str, np.ndarray],
    fields: list[tuple[Field, np.ndarray]],
    *,
    pairs: bool,
    n_segments: int,
    alpha: float,
) -> Audit:
    """Scan each model's segments, and compare its log loss with the first model's."""
    y, weight = sample.y, sample.weight
    baseline, models = row_log_loss(y, next(iter(scores.values()))), []
    for name, p in scores.items():
        others = [field for field in fields if field[0].name != name]
        scanned, codes = zip(encode_values(p, name, weight), *others, strict=True)
        evidence = sample.evidence(p)
        names = [field.name for field in scanned]
        ids_of = {i: i - 1 for i in range(2, len(names)) if names[i] == names[i - 1]}
        findings, n_tested, n_failed = scan_segments(
            evidence, codes, ids_of=ids_of, pairs=pairs, n_kept=n_segments, alpha=alpha
        )
        segments = _describe(name, findings, scanned, alpha)
        summary = {
            "model": name,
            "p_value": segments[0]["p_value"],
            "n_tested": n_tested,
            "n_flagged": n_failed,
            **_overall(sample, p, alpha),
        }
        if len(scores) > 1:
            change = row_log_loss(y, p) - baseline
            summary |= _paired_change(sample, change, alpha)
        bins = quantile_bins(p, weight, N_BINS)
        reliability = rate_curve(sample, p, bins, alpha)
        models.append(ModelAudit(summary, segments, reliability))
    reweighted = sample.importance is not None
    return Audit(models, float(weight.sum()), float(weight @ y), alpha, reweighted)


def _describe(
    model: str, findings: list[Finding], fields: tuple[Field, ...], alpha: float
) -> list[Row]:
    """Name each segment, and give it an interval at its own share of the level."""
    totals = Totals(*np.array([finding.totals for finding in findings]).T)
    level = alpha * np.array([finding.share for finding in findings])
    ratios = RateCurve.from_totals(np.arange(len(findings)), totals, level).pcoc()
    labels = [field.labels() for field in fields]
    rows = []
    for finding, ratio in zip(findings, ratios.T, strict=True):
        at = list(zip(finding.fields, finding.codes, strict=True))
        n_rows, clicks, expected = map(float, finding.totals[:3])
        rows.append(
            {
                "model": model,
                "field": " & ".join(str(fields[i].name) for i, _ in at) or WHOLE,
                "value": name_values([labels[i][code] for i, code in at])
                if at
                else WHOLE,
                "rows": n_rows,
                "clicks": clicks,
                "expected": expected,
                **_with_bounds("pcoc", *ratio),
                "p_value": math.exp(min(finding.log_p_value, 0)),
            }
        )
    return rows


def _with_bounds(name: str, value: float, low: float, high: float) -> Row:
    return {name: float(value), f"{name}_low": float(low), f"{name}_high": float(high)}


def _overall(sample: Sample, p: np.ndarray, alpha: float) -> Row:
    y, weight, whole = sample.y, sample.weight, np.zeros(len(p), dtype=np.intp)
    ratio = rate_curve(sample, p, whole, alpha).pcoc()[:, 0]
    auc = group_auc(y, p, groups=whole, sample_weight=weight) if np.ptp(y) else math.nan
    return {
        **_with_bounds("pcoc", *ratio),
        "log_loss": float(np.average(row_log_loss(y, p), weights=weight)),
        "normalized_entropy": normalized_entropy(y, p, sample_weight=weight),
        "auc": auc,
    }


def _paired_change(sample: Sample, change: np.ndarray, alpha: float) -> Row:
    """Return the mean of the rows' changes in log loss, with its t interval."""
    weight, mean = sample.weight, np.average(change, weights=sample.weight)
    if sample.cluster is None:
        importance = 1 if sample.importance is None else sample.importance
        squares = (weight * importance) @ (change - mean) ** 2
        freedom = np.sum(weight / importance) - 1
    else:
        squares = np.sum(np.bincount(sample.cluster, weight * (change - mean)) ** 2)
        # A few heavy clusters hold most of the variance, and leave it less certain.
        size = np.bincount(sample.cluster, weight)
        freedom = size.sum() ** 2 / (size @ size) - 1
    half = math.inf
    if freedom > 1e-9:
        error = np.sqrt(squares * (1 + 1 / freedom)) / weight.sum()
        half = stats.t.isf(alpha / 2, freedom) * error
    return _with_bounds("log_loss_change", mean, mean - half, mean + half)
