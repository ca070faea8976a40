"""Gather the figures of a report, as plain rows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from skcalib._data.fields import Field
from skcalib.metrics._cells import Row, interval_of
from skcalib.metrics._curve import RateCurve, over
from skcalib.metrics._inputs import Sample
from skcalib.metrics._labels import WHOLE, WORDS, name_values
from skcalib.metrics._loss import Interval, over_entropy, paired_change, row_loss
from skcalib.metrics._ranking import concordance
from skcalib.metrics._report.scan import Finding, ScanResult, Settings, scan_segments
from skcalib.metrics._report.sums import (
    BY_SCORE,
    WHOLE_LOG,
    Grouping,
    ScoredRows,
    SegmentSums,
    score_deciles,
)
from skcalib.metrics._types import Label, Outcome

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
    """Audit rows in memory, and compare each model's loss with the first model's."""

    def sums(name: str, view: Sample, score: np.ndarray) -> SegmentSums:
        deciles = score_deciles(name, score, sample.weight)
        return SegmentSums(ScoredRows.of(view, score, deciles, fields))

    losses = {name: row_loss(sample, p) for name, p in scores.items()}
    baseline, loss_name = next(iter(losses.values())), WORDS[sample.outcome].loss
    models = []
    for name, p in scores.items():
        loss = float(np.average(losses[name], weights=sample.weight))
        figures = {loss_name: loss} | ranking_figures(sample, p, loss)
        if len(scores) > 1:
            change = paired_change(sample, losses[name] - baseline, settings.alpha)
            figures |= change.named(f"{loss_name}_change")
        views = [sample.top_label(p)]
        views += [sample.one_class(p, k) for k in range(len(sample.classes))]
        each = (sums(name, *view) for view in views)
        models.append(audit_model(name, each, figures, settings, sample.classes))
    observed = len(sample.classes) or sample.weight @ sample.y
    return Audit(
        models=models,
        settings=settings,
        outcome=sample.outcome,
        rows=float(sample.weight.sum()),
        observed=float(observed),
        reweighted=sample.importance is not None,
    )


def audit_model(
    name: str,
    scores: Iterable[SegmentSums],
    figures: Row,
    settings: Settings,
    classes: Sequence[Label] = (),
) -> ModelAudit:
    """Scan a model's score. With many classes, scan the top label's and then each's."""
    labels, ranked = [TOP_LABEL, *map(str, classes)], []
    results: list[ScanResult] = []
    for label, sums in zip(labels, scores, strict=True):
        scan = scan_segments(sums, settings, 1 / len(labels))
        if not results:  # The first score stands for the whole model.
            reliability = _curve(sums, BY_SCORE, settings.alpha)
            pcoc = _curve(sums, WHOLE_LOG, settings.alpha).pcoc()[:, 0]
        results.append(scan)
        fields, outcome = sums.fields, "class" if classes else sums.rows.sample.outcome
        used = {i for finding in scan.findings for i in finding.grouping}
        levels = {i: (fields[i].name, fields[i].labels()) for i in used}
        start = {"model": name, "class": label} if classes else {"model": name}
        for place, finding in enumerate(scan.findings):
            is_shared = scan.has_shared_error and not place
            row = start | _describe(finding, levels, WORDS[outcome].observed)
            ranked.append((not is_shared, finding.log_p_value, row))
    ranked = sorted(ranked, key=lambda entry: entry[:2])[: settings.n_segments]
    p_value = math.exp(min(0, *(scan.log_p_value for scan in results)))
    summary = {
        "model": name,
        "passed": p_value > settings.alpha,
        "p_value": p_value,
        "n_tested": sum(scan.n_tested for scan in results),
        "n_flagged": sum(scan.n_flagged for scan in results),
        **Interval(*pcoc).named("pcoc"),
    }
    shared = [row for is_own, _, row in ranked if not is_own]
    segments = [row for *_, row in ranked]
    return ModelAudit(summary | figures, segments, reliability, shared)


def _curve(sums: SegmentSums, grouping: Grouping, alpha: float) -> RateCurve:
    totals = sums.by(grouping).totals
    return RateCurve.of(np.arange(len(totals.rows)), totals, alpha)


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


def ranking_figures(sample: Sample, p: np.ndarray, log_loss: float) -> Row:
    """Return the normalized entropy, and the AUC or its mean over the classes."""
    if sample.outcome == "value":
        return {}
    weight, whole = sample.weight, np.zeros(len(p), dtype=np.intp)
    totals = np.bincount(sample.y.astype(np.intp), weight)
    views = [sample.one_class(p, k) for k in range(len(sample.classes))] or [
        (sample, p)
    ]
    aucs = np.hstack([concordance(v.y, weight, score, whole).auc for v, score in views])
    auc = float(aucs.mean()) if len(aucs) else math.nan
    return {"normalized_entropy": over_entropy(log_loss, totals), "auc": auc}
