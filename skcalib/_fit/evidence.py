"""Measure how sampling and clusters have thinned a log's evidence, before a fit."""

from dataclasses import replace
from functools import partial

import numpy as np

from skcalib._engine.memory import MemorySource
from skcalib._engine.rows import Rows, RowSource
from skcalib._fit.histogram import score_histogram
from skcalib._math.clusters import cluster_variance, clustered_importance, pair_products
from skcalib._math.sums import Keyed

#: Where ``Rows.state`` keeps each row's importance as it was before clusters raised it.
OWN_IMPORTANCE = "own importance"
#: Clusters are compared with the click rate in this many bands of the score.
N_BANDS = 10


def weigh_evidence(source: RowSource, *, binary: bool, clustered: bool) -> float:
    """Set ``sampling`` and ``cluster_variance`` in the rows of a log.

    With clusters, ``importance`` becomes the one that holds within a band of scores,
    which suits the global curve. Tables work out their own, cell by cell. Returns
    the number of observations.
    """
    weight, count = source.sum(_label_sums)[0].values[1:].reshape(2, 2)
    if binary and clustered:
        edges, rates, variance = _measure_clusters(source)
        source.advance(partial(_discount, edges, rates, variance))
    else:
        source.advance(partial(replace, cluster=None))
    if binary:
        source.advance(partial(replace, sampling=float(np.divide(*(weight / count)))))
    return float(count.sum())


def discount_clusters(
    score: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    importance: np.ndarray,
    cluster: np.ndarray,
) -> np.ndarray:
    """Return an importance that allows for the clusters in any segment."""
    source = MemorySource(Rows(score, y, weight, importance, cluster=cluster))
    edges, rates, variance = _measure_clusters(source)
    p = rates[np.searchsorted(edges, score)]
    return clustered_importance(p * (1 - p), weight, importance, variance, cluster)


def _label_sums(rows: Rows) -> list[Keyed]:
    """Sum the weight, and then the observations, of the non-clicks and the clicks."""
    weight, importance = _weights(rows)
    parts = weight, weight / importance
    clicked = np.minimum(rows.y, 1.0)
    totals = np.array([[part @ (1 - clicked), part @ clicked] for part in parts])
    return [Keyed(np.arange(2), 2, [None, *totals])]


def _weights(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    ones = np.ones(len(rows.y))
    return rows.weighted(ones), ones if rows.importance is None else rows.importance


def _measure_clusters(source: RowSource) -> tuple[np.ndarray, np.ndarray, float]:
    """Return bands of the score, their click rates, and the clusters' variance."""
    histogram = score_histogram(source)
    edges = histogram.edges(N_BANDS)
    band = np.searchsorted(edges, histogram.score)
    clicks, weight = (
        np.bincount(band, values, len(edges) + 1)
        for values in (histogram.clicks, histogram.weight)
    )
    rates = clicks / weight.clip(1e-300)
    (sums,) = source.sum(partial(_pair_sums, edges, rates))
    return edges, rates, cluster_variance(*sums.values[1:, 0])


def _pair_sums(edges: np.ndarray, rates: np.ndarray, rows: Rows) -> list[Keyed]:
    assert rows.cluster is not None
    p = rates[np.searchsorted(edges, rows.score)]
    pairs = [
        np.array([pair_products(values, *_weights(rows), rows.cluster)])
        for values in (rows.y - p, p * (1 - p))
    ]
    return [Keyed(np.zeros(1, dtype=np.intp), 1, [None, *pairs])]


def _discount(
    edges: np.ndarray, rates: np.ndarray, variance: float, rows: Rows
) -> Rows:
    assert rows.cluster is not None
    band, (weight, own) = np.searchsorted(edges, rows.score), _weights(rows)
    hessian = rates[band] * (1 - rates[band])
    importance = clustered_importance(
        hessian, weight, own, variance, rows.cluster, band
    )
    rows = replace(
        rows, weight=weight, importance=importance, cluster_variance=variance
    )
    return rows.with_state(**{OWN_IMPORTANCE: own})
