"""Discount the evidence of rows that share a cluster, such as one user's impressions.

Each cluster has an effect of its own on the logit, with variance ``tau2``. With weight
``w``, importance ``m`` and Hessian ``h = p (1 - p)``, the summed residual of a segment
then has the variance

    sum(w h m) + tau2 * sum(w h w' h'),

where the second sum runs over the pairs of rows that share a cluster.

That is the variance of independent rows whose importance is

    m + tau2 * (H - m h),

where ``H`` sums ``w h`` over the rows of the same cluster *in that segment*. So a heavy
user costs evidence about their city, and little about each item that they saw once.
This is Kish's design effect (Survey Sampling, 1965), with ``tau2`` estimated by the
method of moments.
"""

import numpy as np

from skcalib._math.sums import unique_inverse

#: With very few pairs the estimate is a ratio of tiny numbers, so it is capped. Bots
#: that always click, among users who rarely do, stay below this.
MAX_VARIANCE = 1e4


def sum_with_mates(
    values: np.ndarray, cluster: np.ndarray, segment: np.ndarray | None = None
) -> np.ndarray:
    """Give each row the sum of ``values`` over its cluster, within its segment."""
    keys = cluster.astype(np.int64) - cluster.min()
    if segment is not None:
        keys = keys * (int(segment.max()) + 1) + segment
    index = unique_inverse(keys, int(keys.max()) + 1)[1]
    return np.bincount(index, values).take(index)


def pair_products(
    values: np.ndarray,
    weight: np.ndarray,
    importance: np.ndarray | float,
    cluster: np.ndarray,
) -> float:
    """Sum the products of ``values`` over all pairs of observations in one cluster."""
    weighted = weight * values
    return float(weighted @ (sum_with_mates(weighted, cluster) - importance * values))


def cluster_variance(residual_pairs: float, hessian_pairs: float) -> float:
    """Return ``tau2``, from :func:`pair_products` of the residuals and the Hessians."""
    if min(residual_pairs, hessian_pairs) <= 0:
        return 0.0
    return min(residual_pairs / hessian_pairs, MAX_VARIANCE)


def clustered_importance(
    hessian: np.ndarray,
    weight: np.ndarray,
    importance: np.ndarray | float,
    variance: float,
    cluster: np.ndarray,
    segment: np.ndarray | None = None,
) -> np.ndarray:
    """Return the importance at which independent rows would be as noisy as these.

    Without segments it holds for the whole log, and is cautious for any part of it.
    """
    mates = sum_with_mates(weight * hessian, cluster, segment) - importance * hessian
    return np.asarray(importance + variance * mates.clip(0))


def variance_of_clusters(
    y: np.ndarray,
    p: np.ndarray,
    weight: np.ndarray,
    importance: np.ndarray | float,
    cluster: np.ndarray,
) -> float:
    """Return ``tau2`` around a score, less the error that all of its rows share."""
    expected, observed = np.average(p, weights=weight), np.average(y, weights=weight)
    if not (0 < expected < 1 and 0 < observed < 1):
        return 0.0
    odds = p * observed / (1 - observed) * (1 - expected) / expected
    p = odds / (odds + 1 - p)
    pairs = (
        pair_products(v, weight, importance, cluster) for v in (y - p, p * (1 - p))
    )
    return cluster_variance(*pairs)
