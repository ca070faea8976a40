"""Lay out an audit as HTML."""

import numpy as np

from skcalib.metrics import _svg as svg
from skcalib.metrics._labels import WHOLE, one_line, ratio_limits
from skcalib.metrics._page import element, html_table
from skcalib.metrics._report import text
from skcalib.metrics._report.audit import Audit, ModelAudit, tested_pcoc


def to_parts(audit: Audit) -> list[str]:
    """Return the elements of the page, below its title."""
    parts = [element("p", text.headline(audit))]
    for model in audit.models:
        kind = "verdict" if model.summary["passed"] else "verdict failed"
        parts.append(element("p", text.verdict(model, audit), kind))
    parts.append(html_table(text.summary_cells(audit)))
    if len(audit.models) > 1:
        parts.append(html_table(text.comparison_cells(audit)))
    curves = {model.summary["model"]: model.reliability for model in audit.models}
    parts += ["<h3>Reliability</h3>", svg.reliability_plot(curves, audit.outcome)]
    for model in audit.models:
        cells = text.segment_cells(model, model.segments, audit)
        parts += [
            element("h3", f"Worst segments of {one_line(model.summary['model'])}"),
            _segment_plot(model, audit.settings.alpha),
            html_table(cells, model.summary["n_flagged"]),
        ]
    note = " Grey segments are not flagged. Hollow points lie off the scale."
    return [*parts, element("p", text.footnote(audit) + note, "note")]


def _segment_plot(model: ModelAudit, alpha: float) -> str:
    """Draw each segment's PCOC and interval, in colour where it is flagged."""
    bars, ratios = [], [tested_pcoc(row) for row in model.segments]
    for row, ratio in zip(model.segments, ratios, strict=True):
        name = f"{one_line(row['field'], 22)} = {one_line(row['value'], 28)}"
        name = WHOLE if row["field"] == WHOLE else name
        name = one_line(f"{row['class']}: {name}", 54) if "class" in row else name
        colour = svg.RED if ratio.value > 1 else svg.BLUE
        bars.append(
            svg.Bar(name, *ratio, svg.GREY if row["p_value"] > alpha else colour)
        )
    name = "Relative PCOC" if model.shared_errors else "PCOC"
    label = f"{name}: under-predicted below 1, over-predicted above"
    limits = ratio_limits(np.array(ratios).T).tolist()
    return svg.interval_plot(
        "PCOC of the worst segments", bars, limits, label, log=True
    )
