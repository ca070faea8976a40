"""Gather the figures of a report, as plain rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from skcalib._data.fields import N_BINS, Field, encode_values
from skcalib._math.ranks import quantile_bins
from skcalib.metrics._cells import Row, interval_of
from skcalib.metrics._curve import RateCurve, over, rate_curve
from skcalib.metrics._inputs import Sample
from skcalib.metrics._labels import WORDS, name_values
from skcalib.metrics._loss import Interval, paired_change, row_loss
from skcalib.metrics._ranking import group_auc
from skcalib.metrics._report.row_sums import RowSums
from skcalib.metrics._report.scan import Finding, ScanResult, Settings, scan_segments
from skcalib.metrics._types import Outcome

#: The ``field`` and ``value`` of the segment that holds every row.
WHOLE = "(all)"
#: The ``class`` of the test of whether the likeliest class is right.
TOP_LABEL = "(top label)"


@dataclass(frozen=True)
class ModelAudit:
    """What was found for one model."""

    summary: Row
    segments: list[Row]
    reliability: RateCurve
    #: The leading rows of ``segments``, each of which stands for a whole score's error.
    shared_errors: list[Row]


@dataclass(frozen=True)
class Audit:
    """What was found for all the models, on the same rows."""

    models: list[ModelAudit]
    settings: Settings
    outcome: Outcome
    rows: float
    #: The total of the clicks or the values, or the number of classes.
    observed: float
    reweighted: bool


def audit_models(
    sample: Sample,
    scores: dict[str, np.ndarray],
    fields: list[tuple[Field, np.ndarray]],
    settings: Settings,
) -> Audit:
    """Scan each model's segments, and compare its loss with the first model's."""
    baseline, models = row_loss(sample, next(iter(scores.values()))), []
    for name, p in scores.items():
        views = _views(sample, p)
        scans = {}
        for label, (view, score) in views.items():
            others = [field for field in fields if field[0].name != name]
            deciles = encode_values(score, name, sample.weight)
            scanned, codes = zip(deciles, *others, strict=True)
            sums = RowSums(view, score, scanned, codes)
            scans[label] = scan_segments(sums, settings, 1 / len(views)), sums.fields
        view, score = next(iter(views.values()))
        bins = quantile_bins(score, sample.weight, N_BINS)
        reliability = rate_curve(view, score, bins, settings.alpha)
        loss = row_loss(sample, p)
        figures = overall_figures(sample, p, loss, settings.alpha)
        if sample.outcome != "value":
            figures |= ranking_figures(sample, p, figures["log_loss"])
        if len(scores) > 1:
            change = paired_change(sample, loss - baseline, settings.alpha)
            figures |= change.named(f"{WORDS[sample.outcome].loss}_change")
        models.append(
            describe_model(name, scans, figures, reliability, sample.outcome, settings)
        )
    observed = len(sample.classes) or sample.weight @ sample.y
    return Audit(
        models=models,
        settings=settings,
        outcome=sample.outcome,
        rows=float(sample.weight.sum()),
        observed=float(observed),
        reweighted=sample.importance is not None,
    )


def _views(sample: Sample, p: np.ndarray) -> dict[str, tuple[Sample, np.ndarray]]:
    """Return the scores to scan, by class. The first stands for the whole model."""
    if sample.outcome != "class":
        return {"": (sample, p)}
    classes = {str(c): sample.one_class(p, k) for k, c in enumerate(sample.classes)}
    return {TOP_LABEL: sample.top_label(p), **classes}


def describe_model(
    name: str,
    scans: dict[str, tuple[ScanResult, Sequence[Field]]],
    figures: Row,
    reliability: RateCurve,
    outcome: Outcome,
    settings: Settings,
) -> ModelAudit:
    """Merge the scans of a model's classes, or take its only one. No row is read."""
    ranked = []
    for label, (scan, fields) in scans.items():
        used = {i for finding in scan.findings for i in finding.grouping}
        levels = {i: (fields[i].name, fields[i].labels()) for i in used}
        start = (
            {"model": name, "class": label} if outcome == "class" else {"model": name}
        )
        for place, finding in enumerate(scan.findings):
            is_shared = scan.has_shared_error and not place
            row = start | _describe(finding, levels, WORDS[outcome].observed)
            ranked.append((not is_shared, finding.log_p_value, row))
    ranked = sorted(ranked, key=lambda entry: entry[:2])[: settings.n_segments]
    results = [scan for scan, _ in scans.values()]
    p_value = math.exp(min(0, *(scan.log_p_value for scan in results)))
    summary = {
        "model": name,
        "passed": p_value > settings.alpha,
        "p_value": p_value,
        "n_tested": sum(scan.n_tested for scan in results),
        "n_flagged": sum(scan.n_flagged for scan in results),
    }
    shared = [row for is_own, _, row in ranked if not is_own]
    segments = [row for *_, row in ranked]
    return ModelAudit(summary | figures, segments, reliability, shared)


def _describe(
    finding: Finding, levels: dict[int, tuple[str | int, np.ndarray]], observed: str
) -> Row:
    """Name a segment, given each field's name and the label of each of its codes."""
    fields = [levels[i] for i in finding.grouping]
    values = [v[code] for (_, v), code in zip(fields, finding.codes, strict=True)]
    totals = np.array([finding.observed, finding.high, finding.low])
    return {
        "field": " & ".join(str(name) for name, _ in fields) or WHOLE,
        "value": name_values(values) if values else WHOLE,
        "rows": float(finding.rows),
        observed: float(finding.observed),
        "expected": float(finding.given_expected),
        **Interval(*over(finding.given_expected, totals)).named("pcoc"),
        "relative_pcoc": float(over(finding.tested_expected, totals)[0]),
        "p_value": math.exp(min(finding.log_p_value, 0)),
        "relative_expected": float(finding.tested_expected),
    }


def tested_pcoc(row: Row) -> Interval:
    """Return a segment's PCOC and its bounds, less any error of the whole score."""
    factor = row["relative_expected"] / row["expected"] if row["expected"] else 1.0
    return Interval(*(factor * ratio for ratio in interval_of(row, "pcoc")))


def overall_figures(
    sample: Sample, p: np.ndarray, loss: np.ndarray, alpha: float
) -> Row:
    """Return the PCOC of the whole log with its bounds, and the mean loss."""
    view, score = sample.top_label(p) if p.ndim == 2 else (sample, p)
    whole = rate_curve(view, score, np.zeros(len(p), dtype=np.intp), alpha)
    mean_loss = float(np.average(loss, weights=sample.weight))
    figures = Interval(*whole.pcoc()[:, 0]).named("pcoc")
    return figures | {WORDS[sample.outcome].loss: mean_loss}


def ranking_figures(sample: Sample, p: np.ndarray, log_loss: float) -> Row:
    """Return the normalized entropy, and the AUC or its mean over the classes."""
    weight, whole = sample.weight, np.zeros(len(p), dtype=np.intp)
    totals = np.bincount(sample.y.astype(np.intp), weight)
    if len(present := np.flatnonzero(totals).tolist()) < 2:
        return {"normalized_entropy": math.inf, "auc": math.nan}
    views = [(sample, p)] if p.ndim == 1 else [sample.one_class(p, k) for k in present]
    aucs = [group_auc(v.y, s, groups=whole, sample_weight=weight) for v, s in views]
    entropy = float(entr(totals / totals.sum()).sum())
    return {"normalized_entropy": log_loss / entropy, "auc": float(np.mean(aucs))}
