"""Calibrate three or more classes, one against the rest.

Temperature scaling comes first, since it learns from all classes at once. Each class's
probability is then corrected as a click's would be, and the row is normalised::

    p = softmax(slope * logits + shift)
    q[k] = map_k(logit(p[k]), fields)
    proba = q / sum(q)

See Zadrozny and Elkan, "Transforming Classifier Scores into Accurate Multiclass
Probability Estimates" (2002). They have no first step.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from skcalib._engine.rows import Rows, RowSource
from skcalib._fit.evidence import weigh_evidence
from skcalib._fit.global_curve import supported_share
from skcalib._fit.histogram import score_histogram
from skcalib._fit.softmax import fit_softmax
from skcalib._math.link import to_logit
from skcalib._math.sums import Keyed
from skcalib._model.curves import Curves
from skcalib._model.maps import CalibrationMap, ClassMaps, SoftmaxMap

#: The attributes of ``Rows`` that a fit may replace, and that each class needs afresh.
_KEPT = ("score", "y", "weight", "importance", "cluster")


def fit_class_maps(
    source: RowSource, n_classes: int, fit_binary: Callable[[], CalibrationMap]
) -> ClassMaps:
    """Call ``fit_binary`` for each class, while the source holds that class's rows.

    A class that no row has keeps the probability that temperature scaling gives it.
    """
    by_class, totals = source.sum(_class_sums)
    clustered = bool(totals["n_clustered"].item())
    source.advance(_put_aside)
    softmax, _ = fit_softmax(source, n_classes, None)
    source.advance(partial(_scale_kept_scores, softmax))
    maps = [CalibrationMap(Curves.line())] * n_classes
    for label in by_class.keys.tolist():
        source.advance(partial(_one_against_the_rest, label))
        weigh_evidence(source, binary=True, clustered=clustered)
        maps[label] = fitted = fit_binary()
        if fitted.scale == "logit" and not fitted.fields_read:
            maps[label] = _shrink_curve(source, fitted, n_classes)
    return ClassMaps(softmax, maps)


def _shrink_curve(
    source: RowSource, fitted: CalibrationMap, n_classes: int
) -> CalibrationMap:
    """Shrink a lone curve to the identity, or many curves' noise would add up."""
    curves, histogram = fitted.curves, score_histogram(source)
    share = supported_share(histogram, curves, Curves.line(), n_classes)
    shrunk = replace(curves, y=curves.x + share * (curves.y - curves.x))
    return replace(fitted, curves=shrunk if share else Curves.line())


def _class_sums(rows: Rows) -> list[Keyed]:
    by_class = Keyed(rows.y.astype(np.intp), rows.score.shape[1], {"n_rows": None})
    return [by_class, Keyed.totals(n_clustered=float(rows.cluster is not None))]


def _put_aside(rows: Rows) -> Rows:
    """Copy what the rows hold into their state, under names that start with "kept"."""
    arrays = {name: getattr(rows, name) for name in _KEPT} | {
        "codes": np.array(rows.codes, dtype=np.int32).reshape(-1, len(rows.y)).T,
        **{f"state {name}": values for name, values in rows.state.items()},
    }
    return rows.with_state(
        **{f"kept {k}": v for k, v in arrays.items() if v is not None}
    )


def _scale_kept_scores(softmax: SoftmaxMap, rows: Rows) -> Rows:
    scaled = to_logit(softmax.apply(rows.state["kept score"]))
    return rows.with_state(**{"kept score": scaled})


def _one_against_the_rest(label: int, rows: Rows) -> Rows:
    """Return the rows as they were put aside, with one class as the click."""
    kept = {k: v for k, v in rows.state.items() if k.startswith("kept ")}
    state = {k.removeprefix("kept state "): v for k, v in kept.items()} | kept
    return replace(
        rows,
        score=np.ascontiguousarray(kept["kept score"][:, label]),
        y=(kept["kept y"] == label).astype(np.float64),
        weight=kept.get("kept weight"),
        importance=kept.get("kept importance"),
        cluster=kept.get("kept cluster"),
        codes=list(kept["kept codes"].T),
        state=state,
        sampling=1.0,
        cluster_variance=0.0,
    )
