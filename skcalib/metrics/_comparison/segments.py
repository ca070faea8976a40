"""The before-and-after table: each model's PCOC and loss in the same segments."""

from collections.abc import Sequence

import numpy as np

from skcalib._data.fields import Field
from skcalib.metrics._cells import Row
from skcalib.metrics._curve import over, rate_curve
from skcalib.metrics._inputs import Sample
from skcalib.metrics._labels import WORDS, name_values
from skcalib.metrics._loss import Interval
from skcalib.metrics._report.audit import WHOLE

#: A segment is ranked by the chi-square of its move, times ``n / (n + this)`` for ``n``
#: expected clicks. More favours segments whose PCOC can be read.
AMPLE_EVENTS = 20


def segment_rows(
    sample: Sample,
    predictions: dict[str, np.ndarray],
    changes: dict[str, np.ndarray],
    fields: Sequence[tuple[Field, np.ndarray]],
    n_segments: int,
    alpha: float,
) -> list[Row]:
    """Return a row for each model, in the whole log and in the chosen segments."""
    whole = np.zeros(len(sample.y), dtype=np.intp)
    chosen = _most_moved(sample, predictions, [c for _, c in fields], n_segments)
    views = {
        name: sample.top_label(p) if p.ndim == 2 else (sample, p)
        for name, p in predictions.items()
    }
    words, rows = WORDS[sample.outcome], []
    for i in dict.fromkeys([None, *(i for i, _ in chosen)]):
        codes = whole if i is None else fields[i][1]
        wanted = [0] if i is None else [code for j, code in chosen if j == i]
        labels = [WHOLE] if i is None else fields[i][0].labels()[wanted]
        # The segments that are not listed are summed as one, after those that are.
        number = np.full(codes.max() + 1, len(wanted))
        number[wanted] = np.arange(len(wanted))
        segment = number.take(codes)
        for order, (name, (view, score)) in enumerate(views.items()):
            curve = rate_curve(view, score, segment, alpha)
            change = np.bincount(segment, sample.weight * changes[name]) / curve.rows
            for at, (code, label) in enumerate(zip(wanted, labels, strict=True)):
                row = {
                    "field": WHOLE if i is None else str(fields[i][0].name),
                    "value": name_values([label]),
                    "model": name,
                    "rows": float(curve.rows[at]),
                    words.observed: float(
                        view.y[segment == at] @ view.weight[segment == at]
                    ),
                    "expected": float(curve.rows[at] * curve.predicted[at]),
                    **Interval(*curve.pcoc()[:, at]).named("pcoc"),
                    f"{words.loss}_change": float(change[at]),
                }
                rows.append((-1 if i is None else chosen.index((i, code)), order, row))
    return [row for *_, row in sorted(rows, key=lambda entry: entry[:2])]


def _most_moved(
    sample: Sample,
    predictions: dict[str, np.ndarray],
    columns: Sequence[np.ndarray],
    n_segments: int,
) -> list[tuple[int, int]]:
    """Return the field and code of the segments where the models disagree most.

    A segment's own labels play no part. Choosing the baseline's worst segments would
    flatter every other model, since some of those are only unlucky.
    """
    weight, found = sample.weight, []
    scores = [p.max(axis=1) if p.ndim == 2 else p for p in predictions.values()]
    # A change of the overall level would otherwise pick the largest segments.
    shares = [weight * p / (weight @ p or 1) for p in scores]
    n_events = np.count_nonzero(sample.y) if sample.outcome != "class" else len(weight)
    for i, codes in enumerate(columns):
        share = np.array([np.bincount(codes, s) for s in shares])
        if len(used := np.flatnonzero(np.bincount(codes))) < 2:
            continue
        share = share[:, used]
        events = n_events * share.mean(axis=0)
        # The small constant ranks segments by size where the models agree.
        moved = over(np.ptp(share, axis=0) ** 2, share.mean(axis=0) ** 2) + 1e-9
        rank = moved * events * events / (events + AMPLE_EVENTS)
        best = np.argsort(-rank, kind="stable")[:n_segments]
        found += [(-rank[at], i, int(used[at])) for at in best]
    return [(i, code) for _, i, code in sorted(found)[:n_segments]]
