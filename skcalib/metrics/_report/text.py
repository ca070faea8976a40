"""Put an audit's figures into words and cells."""

from skcalib.metrics._cells import (
    Cells,
    Row,
    bounded,
    count,
    interval_of,
    judge_change,
    to_paragraphs,
)
from skcalib.metrics._labels import WORDS, one_line
from skcalib.metrics._report.audit import Audit, ModelAudit, tested_pcoc

#: How many of a model's segments the text form prints.
N_PRINTED = 10
#: The overall figures that a summary may have: their headings and formats.
FIGURES = {
    "log_loss": ("log loss", "#.5g"),
    "deviance": ("deviance", "#.5g"),
    "normalized_entropy": ("norm. entropy", ".4f"),
    "auc": ("AUC", ".4f"),
}


def _p_value(value: float) -> str:
    return "<1e-99" if value < 1e-99 else f"{value:.2g}"


def headline(audit: Audit) -> str:
    """Say what the log holds."""
    observed, mean = count(audit.observed), audit.observed / audit.rows
    holds = {
        "click": f"{observed} clicks ({100 * mean:.3g}%)",
        "value": f"a total value of {observed} ({mean:.4g} a row)",
        "class": f"{observed} classes",
    }
    said = f"{count(audit.rows)} rows, {holds[audit.outcome]}."
    if audit.reweighted:
        said += " Weights and copies of rows are not taken for evidence."
    return said


def verdict(model: ModelAudit, audit: Audit) -> str:
    """Say whether a model is miscalibrated."""
    row, tolerance = model.summary, audit.settings.tolerance
    name, tested = one_line(row["model"]), f"{row['n_tested']:,}"
    p_value = f"p = {_p_value(row['p_value'])}".replace("= <", "< ")
    by = f" by more than {100 * tolerance:.10g}%" if tolerance else ""
    if row["passed"]:
        state = f"passes: no segment is shown to be off{by}"
        state = state if tolerance else "shows no miscalibration"
        return f"{name} {state} ({p_value}). Segments tested: {tested}."
    said = f"{name} is miscalibrated{by} ({p_value})."
    if not model.shared_errors:
        return f"{said} Segments flagged: {row['n_flagged']:,} of {tested}."
    beyond = row["n_flagged"] - len(model.shared_errors)
    return (
        f"{said} {_shared_error(model, audit)} Segments flagged beyond that: "
        f"{beyond:,} of {tested}."
    )


def _shared_error(model: ModelAudit, audit: Audit) -> str:
    """Describe the error of the whole score, with its slope where that is clear."""
    if audit.outcome == "class":
        names = ", ".join(one_line(row["class"]) for row in model.shared_errors)
        return f"The whole score is off for these classes: {names}."
    said = (
        f"The whole score is off: it predicts {model.summary['pcoc']:.3g} times the "
        f"{WORDS[audit.outcome].total} overall"
    )
    pcoc, low, high = model.reliability.pcoc()
    if low[0] > high[-1] or high[0] < low[-1]:
        said += (
            f", from {pcoc[0]:.3g} in its lowest decile to {pcoc[-1]:.3g} in its top"
        )
    return said + "."


def summary_cells(audit: Audit) -> Cells:
    """Tabulate each model's overall figures."""
    rows = [model.summary for model in audit.models]
    figures = {name: how for name, how in FIGURES.items() if name in rows[0]}
    pcoc = "top label's PCOC" if audit.outcome == "class" else "PCOC"
    header = ["model", pcoc, "interval", *(title for title, _ in figures.values())]
    body = [
        [
            one_line(row["model"]),
            *bounded(interval_of(row, "pcoc"), ".3f"),
            *(f"{row[name]:{style}}" for name, (_, style) in figures.items()),
        ]
        for row in rows
    ]
    return Cells(header, body, 1)


def comparison_cells(audit: Audit) -> Cells:
    """Tabulate each later model's change in loss from the first."""
    first, *later = (model.summary for model in audit.models)
    loss = WORDS[audit.outcome].loss
    body = [
        [
            one_line(row["model"]),
            judge_change(row, loss),
            *bounded(interval_of(row, f"{loss}_change"), "+.3g"),
        ]
        for row in later
    ]
    against = f"against {one_line(first['model'])}"
    change = f"{FIGURES[loss][0]} change"
    return Cells(["model", against, change, "paired interval"], body, 2)


def segment_cells(model: ModelAudit, segments: list[Row], audit: Audit) -> Cells:
    """Tabulate some of a model's segments."""
    names = [name for name in ("class", "field", "value") if name in segments[0]]
    totals = ["rows", WORDS[audit.outcome].observed, "expected"]
    ratios = ["PCOC", "relative"] if model.shared_errors else ["PCOC"]
    body = [
        [
            *(one_line(row[name]) for name in names),
            *(count(row[name]) for name in totals),
            *bounded(interval_of(row, "pcoc"))[: len(ratios) - 1],
            *bounded(tested_pcoc(row)),
            _p_value(row["p_value"]),
        ]
        for row in segments
    ]
    return Cells([*names, *totals, *ratios, "interval", "p"], body, len(names))


def footnote(audit: Audit) -> str:
    """Say how to read the tables."""
    said = (
        f"PCOC is predicted over observed {WORDS[audit.outcome].total}. Intervals are "
        f"at {100 * (1 - audit.settings.alpha):.10g}%. Those of segments, like their "
        "p-values, allow for the number of segments tested."
    )
    if any(model.shared_errors for model in audit.models):
        said += (
            " The relative PCOC is what would remain if the whole score's level and "
            "slope were put right."
        )
    return said


def to_text(audit: Audit) -> str:
    """Lay out the whole report."""
    parts: list[str | Cells] = [
        f"Calibration report: {headline(audit)}",
        summary_cells(audit),
    ]
    if len(audit.models) > 1:
        parts.append(comparison_cells(audit))
    for model in audit.models:
        parts.append(verdict(model, audit))
        if n_shown := min(model.summary["n_flagged"], N_PRINTED):
            parts.append(segment_cells(model, model.segments[:n_shown], audit))
    return to_paragraphs([*parts, footnote(audit)])
