"""Measure how sampling and clusters have thinned the rows' evidence, before a fit.

Two numbers describe all the rows, and are stored in each block of them::

    sampling         = mean importance of a non-click / mean importance of a click
    cluster_variance = sum(r r') / sum(H H'), over the pairs of rows in one cluster

Here ``r`` is a row's residual from the mean of its band of scores, and ``H`` its
Hessian. ``_math/clusters.py`` says how that variance discounts a segment's evidence.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from skcalib._engine.memory import MemorySource
from skcalib._engine.rows import OWN_IMPORTANCE, Rows, RowSource
from skcalib._fit.histogram import score_histogram
from skcalib._math.clusters import cluster_variance, clustered_importance, pair_products
from skcalib._math.families import BINOMIAL, Family
from skcalib._math.sums import Keyed, Sums

#: Clusters are compared with the click rate in this many bands of the score.
N_BANDS = 10
#: In a field with more codes than this, one code may hold several clusters: a field
#: gives all missing values one code, and clusters do not.
MANY_CODES = 10


def weigh_evidence(source: RowSource, *, binary: bool, clustered: bool) -> float:
    """Set ``sampling`` and ``cluster_variance`` in the rows.

    With clusters, ``importance`` becomes the one that holds within a band of scores,
    which suits the global curve. Tables work out their own, cell by cell. Returns
    the number of observations.
    """
    (sums,) = source.sum(_label_sums)
    if binary and clustered:
        allow_for_clusters(source, BINOMIAL)
    elif not clustered:
        source.advance(partial(replace, cluster=None))
    if binary:
        source.advance(partial(replace, sampling=_sampling(sums)))
    return float(sums["n_observations"].sum())


def with_sampling(rows: Rows) -> Rows:
    """Set ``sampling`` in a log of clicks that is held as one block."""
    return replace(rows, sampling=_sampling(_label_sums(rows)[0].sum()))


def allow_for_clusters(source: RowSource, family: Family) -> None:
    """Set ``cluster_variance``, and raise each row's importance by it."""
    source.advance(partial(_discount, family, *_measure_clusters(source, family)))


def discount_clusters(
    score: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    importance: np.ndarray,
    cluster: np.ndarray,
) -> np.ndarray:
    """Return an importance that allows for the clusters in any segment."""
    source = MemorySource(Rows(score, y, weight, importance, cluster=cluster))
    edges, rates, variance = _measure_clusters(source, BINOMIAL)
    p = rates[np.searchsorted(edges, score)]
    return clustered_importance(p * (1 - p), weight, importance, variance, cluster)


def cluster_is_a_field(source: RowSource, sizes: Mapping[int, int]) -> bool:
    """Tell whether a field groups the rows as their clusters do.

    Such a field gives each cluster its own effect, which leaves the rows independent.
    ``sizes`` maps the position of each field to try to its number of codes.
    """
    return bool(sizes) and any(map(_matches, source.sum(partial(_by_code, sizes))))


def _by_code(sizes: Mapping[int, int], rows: Rows) -> Iterator[Keyed]:
    """Count the clusters of each code, by taking one row to stand for each cluster."""
    assert rows.cluster is not None
    position = np.arange(len(rows.y))
    example = np.empty(rows.cluster.max() + 1, dtype=np.intp)
    example[rows.cluster] = position
    example = example.take(rows.cluster)
    for field, size in sizes.items():
        codes = rows.codes[field]
        counts = {
            "n_clusters": example == position,
            "n_strays": codes[example] != codes,
        }
        yield Keyed(codes, size, {"n_rows": None, **counts})


def _matches(sums: Sums) -> bool:
    n_shared = int(np.count_nonzero(sums["n_clusters"] > 1))
    return not sums["n_strays"].any() and n_shared <= int(sums.keys[-1] > MANY_CODES)


def _sampling(by_label: Sums) -> float:
    non_click, click = by_label["weight"] / by_label["n_observations"]
    return float(non_click / click)


def _label_sums(rows: Rows) -> list[Keyed]:
    """Sum the weight, and then the observations, of the non-clicks and the clicks."""
    clicked = np.minimum(rows.y, 1.0)
    by_label = 1 - clicked, clicked
    total = np.array([rows.weighted(label).sum() for label in by_label])
    count = np.dot(by_label, rows.observations())
    return [Keyed.totals(weight=total, n_observations=count)]


def _measure_clusters(
    source: RowSource, family: Family
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return bands of the score, their mean ``y``, and the clusters' variance."""
    histogram = score_histogram(source, family=family)
    edges = histogram.edges(N_BANDS)
    band = np.searchsorted(edges, histogram.score)
    clicks, weight = (
        np.bincount(band, values, len(edges) + 1)
        for values in (histogram.observed, histogram.weight)
    )
    rates = clicks / weight.clip(1e-300)
    (sums,) = source.sum(partial(_pair_sums, family, edges, rates))
    pairs = sums["residual_pairs"].item(), sums["hessian_pairs"].item()
    return edges, rates, cluster_variance(*pairs)


def _pair_sums(
    family: Family, edges: np.ndarray, rates: np.ndarray, rows: Rows
) -> list[Keyed]:
    assert rows.cluster is not None
    mean = rates[np.searchsorted(edges, rows.score)]
    residual, hessian = (
        pair_products(values, rows.weights(), rows.importances(), rows.cluster)
        for values in (family.in_events(rows.y - mean, mean), family.hessian(mean))
    )
    return [Keyed.totals(residual_pairs=residual, hessian_pairs=hessian)]


def _discount(
    family: Family, edges: np.ndarray, rates: np.ndarray, variance: float, rows: Rows
) -> Rows:
    assert rows.cluster is not None
    band = np.searchsorted(edges, rows.score)
    weight, own = rows.weights(), rows.importances()
    hessian = family.hessian(rates[band])
    importance = clustered_importance(
        hessian, weight, own, variance, rows.cluster, band
    )
    rows = replace(
        rows, weight=weight, importance=importance, cluster_variance=variance
    )
    return rows.with_state(**{OWN_IMPORTANCE: own})
