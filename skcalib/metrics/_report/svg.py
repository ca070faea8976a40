"""Draw the audit's two plots as inline SVG."""

import numpy as np

from skcalib.metrics._cells import Row
from skcalib.metrics._labels import (
    WORDS,
    log_limits,
    one_line,
    ratio_limits,
    round_ticks,
    tick_label,
)
from skcalib.metrics._report.audit import WHOLE, Audit, ModelAudit, tested_pcoc
from skcalib.metrics._svg import COLOURS, WIDTH, LogAxis, dot, figure, line, text


def reliability_plot(audit: Audit) -> str:
    """Draw observed against predicted rates, with a band for each model."""
    curves = [model.reliability for model in audit.models]
    rates = np.concatenate([[*c.predicted, *c.observed, *c.high] for c in curves])
    least, most = log_limits(rates)
    x, y = LogAxis(least, most, 70, 470), LogAxis(least, most, 350, 10)
    parts = [line(x.start, y.start, x.end, y.end, 'class="ideal"')]
    for tick in round_ticks(x.low, x.high):
        label = tick_label(tick, audit.outcome)
        parts += [
            line(x(tick), y.start, x(tick), y.end, 'class="grid"'),
            line(x.start, y(tick), x.end, y(tick), 'class="grid"'),
            text(x(tick), y.start + 16, label),
            text(x.start - 6, y(tick) + 4, label, "end"),
        ]
    for i, (model, curve) in enumerate(zip(audit.models, curves, strict=True)):
        colour, across = COLOURS[i % len(COLOURS)], [x(p) for p in curve.predicted]
        low, seen, high = (
            [f"{at},{y(rate)}" for at, rate in zip(across, values, strict=True)]
            for values in (curve.low, curve.observed, curve.high)
        )
        band = " ".join(low + high[::-1])
        parts += [
            f'<polygon points="{band}" fill="{colour}" opacity=".2"/>',
            f'<polyline points="{" ".join(seen)}" fill="none" stroke="{colour}"/>',
            *(
                dot(at, y(rate), colour, pinned=not rate)
                for at, rate in zip(across, curve.observed, strict=True)
            ),
            dot(x.end + 24, 20 + 20 * i, colour),
            text(
                x.end + 34, 24 + 20 * i, one_line(model.summary["model"], 36), "start"
            ),
        ]
    mean = WORDS[audit.outcome].mean
    parts += [
        text(270, 388, f"Predicted {mean}"),
        '<g transform="rotate(-90)">' + text(-180, 12, f"Observed {mean}") + "</g>",
    ]
    return figure("Reliability diagram", 396, parts)


def _segment_name(row: Row) -> str:
    name = f"{one_line(row['field'], 22)} = {one_line(row['value'], 28)}"
    name = WHOLE if row["field"] == WHOLE else name
    return one_line(f"{row['class']}: {name}", 54) if "class" in row else name


def segment_plot(model: ModelAudit, alpha: float) -> str:
    """Draw each segment's PCOC and interval, in colour where it is flagged."""
    segments, ratios = model.segments, [tested_pcoc(row) for row in model.segments]
    least, most = ratio_limits(np.array(ratios).T)
    x = LogAxis(least, most, 340, WIDTH - 20)
    bottom = 20 * len(segments) + 10
    parts = [line(x(1), 0, x(1), bottom, 'class="ideal"')]
    for tick in round_ticks(x.low, x.high):
        parts.append(line(x(tick), 0, x(tick), bottom, 'class="grid"'))
        parts.append(text(x(tick), bottom + 16, f"{tick:.3g}"))
    for i, (row, (ratio, low, high)) in enumerate(zip(segments, ratios, strict=True)):
        at = 20 * i + 14
        colour = "#999" if row["p_value"] > alpha else COLOURS[ratio > 1]
        stroke = f'stroke="{colour}" stroke-width="2"'
        parts += [
            text(x.start - 10, at + 4, _segment_name(row), "end"),
            line(x(low), at, x(high), at, stroke),
            dot(x(ratio), at, colour, pinned=not x.low <= ratio <= x.high),
        ]
    name = "Relative PCOC" if model.shared_errors else "PCOC"
    label = f"{name}: under-predicted below 1, over-predicted above"
    parts.append(text((x.start + x.end) / 2, bottom + 36, label))
    return figure("PCOC of the worst segments", bottom + 44, parts)
