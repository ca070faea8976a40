"""Put a report's figures into words and cells, and lay them out as plain text."""

import textwrap
from typing import NamedTuple

from skcalib.metrics._labels import one_line
from skcalib.metrics._report.audit import Audit, ModelAudit, Row

#: How many of a model's segments the text form prints.
N_PRINTED = 10


class Cells(NamedTuple):
    """A table as text. Its first ``n_labels`` columns are names, not numbers."""

    header: list[str]
    body: list[list[str]]
    n_labels: int


def _count(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value.is_integer() else f"{value:.3g}"


def _bounded(row: Row, name: str, style: str = "#.3g") -> list[str]:
    value, low, high = (
        f"{row[name + end]:{style}}".removesuffix(".") for end in ("", "_low", "_high")
    )
    return [value, f"[{low}, {high}]"]


def _p_value(value: float) -> str:
    return "<1e-99" if value < 1e-99 else f"{value:.2g}"


def headline(audit: Audit) -> str:
    """Say what the log holds."""
    rate = 100 * audit.clicks / audit.rows
    said = f"{_count(audit.rows)} rows, {_count(audit.clicks)} clicks ({rate:.3g}%)."
    if audit.reweighted:
        said += " Weights and copies of rows are not taken for evidence."
    return said


def verdict(model: ModelAudit, alpha: float) -> str:
    """Say whether a model is miscalibrated."""
    row = model.summary
    name, tested = one_line(row["model"]), f"{row['n_tested']:,}"
    p_value = f"p = {_p_value(row['p_value'])}".replace("= <", "< ")
    if row["p_value"] > alpha:
        return f"{name} shows no miscalibration ({p_value}). Segments tested: {tested}."
    said = (
        f"{name} is miscalibrated ({p_value}). Segments flagged: "
        f"{row['n_flagged']:,} of {tested}."
    )
    if row["pcoc_low"] > 1.05 or row["pcoc_high"] < 0.95:
        said += (
            f" It predicts {row['pcoc']:.3g} times the clicks overall, and every "
            "segment inherits that: calibrate it, then look again."
        )
    return said


def summary_cells(audit: Audit) -> Cells:
    """Tabulate each model's overall figures."""
    header = ["model", "PCOC", "interval", "log loss", "norm. entropy", "AUC"]
    body = [
        [
            one_line(row["model"]),
            *_bounded(row, "pcoc", ".3f"),
            f"{row['log_loss']:#.5g}",
            f"{row['normalized_entropy']:.4f}",
            f"{row['auc']:.4f}",
        ]
        for row in (model.summary for model in audit.models)
    ]
    return Cells(header, body, 1)


def comparison_cells(audit: Audit) -> Cells:
    """Tabulate each later model's change in log loss from the first."""
    first, *later = (model.summary for model in audit.models)
    body = []
    for row in later:
        better, worse = row["log_loss_change_high"] < 0, row["log_loss_change_low"] > 0
        word = "better" if better else "worse" if worse else "not distinguishable"
        change = _bounded(row, "log_loss_change", "+.3g")
        body.append([one_line(row["model"]), word, *change])
    against = f"against {one_line(first['model'])}"
    return Cells(["model", against, "log loss change", "paired interval"], body, 2)


def segment_cells(segments: list[Row]) -> Cells:
    """Tabulate segments."""
    header = ["field", "value", "rows", "clicks", "expected", "PCOC", "interval", "p"]
    body = [
        [
            *(one_line(row[name]) for name in ("field", "value")),
            *(_count(row[name]) for name in ("rows", "clicks", "expected")),
            *_bounded(row, "pcoc"),
            _p_value(row["p_value"]),
        ]
        for row in segments
    ]
    return Cells(header, body, 2)


def footnote(audit: Audit) -> str:
    """Say how to read the tables."""
    return (
        "PCOC is predicted over observed clicks. Intervals are at "
        f"{100 * (1 - audit.alpha):.10g}%. Those of segments, like their p-values, "
        "allow for the number of segments tested."
    )


def _align(cells: Cells) -> str:
    rows = [cells.header, *cells.body]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = "<" * cells.n_labels + ">" * (len(widths) - cells.n_labels)
    line = "  ".join(f"{{:{s}{w}}}" for s, w in zip(sides, widths, strict=True))
    return "\n".join(line.format(*row) for row in rows)


def to_text(audit: Audit) -> str:
    """Lay out the whole report."""
    parts = [textwrap.fill(f"Calibration report: {headline(audit)}", 80)]
    parts.append(_align(summary_cells(audit)))
    if len(audit.models) > 1:
        parts.append(_align(comparison_cells(audit)))
    for model in audit.models:
        parts.append(textwrap.fill(verdict(model, audit.alpha), 80))
        if n_shown := min(model.summary["n_flagged"], N_PRINTED):
            parts.append(_align(segment_cells(model.segments[:n_shown])))
    return "\n\n".join([*parts, textwrap.fill(footnote(audit), 80)])
