"""The before-and-after table: each model's PCOC and loss in the same segments."""

from collections.abc import Sequence

import numpy as np

from skcalib._data.fields import Field
from skcalib.metrics._cells import Row
from skcalib.metrics._curve import over, rate_curve
from skcalib.metrics._inputs import Sample
from skcalib.metrics._labels import WHOLE, WORDS, name_values
from skcalib.metrics._loss import Interval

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
    chosen = _most_moved(sample, predictions, [c for _, c in fields], n_segments)
    whole = np.zeros(len(sample.y), dtype=np.intp)
    (rows,) = _describe(sample, predictions, changes, whole, WHOLE, [WHOLE], alpha)
    described: dict[tuple[int, int], list[Row]] = {}
    for i in {i for i, _ in chosen}:
        (field, codes), wanted = fields[i], [code for j, code in chosen if j == i]
        # The segments that are not listed are summed as one, after those that are.
        number = np.full(field.size, len(wanted))
        number[wanted] = np.arange(len(wanted))
        names = str(field.name), [name_values([v]) for v in field.labels()[wanted]]
        found = _describe(sample, predictions, changes, number[codes], *names, alpha)
        described |= {(i, code): own for code, own in zip(wanted, found, strict=True)}
    return rows + [row for segment in chosen for row in described[segment]]


def _describe(
    sample: Sample,
    predictions: dict[str, np.ndarray],
    changes: dict[str, np.ndarray],
    segment: np.ndarray,
    field: str,
    values: list[str],
    alpha: float,
) -> list[list[Row]]:
    """Return a row for each model, in each of the first segments, named ``values``."""
    words = WORDS[sample.outcome]
    rows: list[list[Row]] = [[] for _ in values]
    for name, p in predictions.items():
        view, score = sample.top_label(p)
        curve = rate_curve(view, score, segment, alpha)
        observed = np.bincount(segment, sample.weight * view.y)
        change = np.bincount(segment, sample.weight * changes[name]) / curve.rows
        for at, value in enumerate(values):
            row = {
                "field": field,
                "value": value,
                "model": name,
                "rows": float(curve.rows[at]),
                words.observed: float(observed[at]),
                "expected": float(curve.rows[at] * curve.predicted[at]),
                **Interval(*curve.pcoc()[:, at]).named("pcoc"),
                f"{words.loss}_change": float(change[at]),
            }
            rows[at].append(row)
    return rows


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
    scores = [sample.top_label(p)[1] for p in predictions.values()]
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
