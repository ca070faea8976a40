"""Lay out an audit as HTML."""

from skcalib.metrics._labels import one_line
from skcalib.metrics._page import element, html_table
from skcalib.metrics._report import svg, text
from skcalib.metrics._report.audit import Audit


def to_parts(audit: Audit) -> list[str]:
    """Return the elements of the page, below its title."""
    parts = [element("p", text.headline(audit))]
    for model in audit.models:
        kind = "verdict" if model.summary["passed"] else "verdict failed"
        parts.append(element("p", text.verdict(model, audit), kind))
    parts.append(html_table(text.summary_cells(audit)))
    if len(audit.models) > 1:
        parts.append(html_table(text.comparison_cells(audit)))
    parts += ["<h3>Reliability</h3>", svg.reliability_plot(audit)]
    for model in audit.models:
        cells = text.segment_cells(model, model.segments, audit)
        parts += [
            element("h3", f"Worst segments of {one_line(model.summary['model'])}"),
            svg.segment_plot(model, audit.settings.alpha),
            html_table(cells, model.summary["n_flagged"]),
        ]
    note = " Grey segments are not flagged. Hollow points lie off the scale."
    return [*parts, element("p", text.footnote(audit) + note, "note")]
