"""k-means on unit vectors. It always starts from given centroids, so that MLlib and SciPy find the same clusters."""

import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from claims_spark.common.arrays import Array

Points = NDArray[np.float64]
Labels = NDArray[np.intp]
#: Lloyd's algorithm: maps `(points, initial_centroids)` to the final centroids.
Lloyd = Callable[[Points, Points], Points]

NEW_POINT = -1
# A warm start is kept unless its inertia exceeds a cold start's by more than this factor.
_MAX_INERTIA_RATIO = 1.02
# Ward's method needs memory quadratic in the number of points.
_MAX_WARD_POINTS = 3000
_MIN_POINTS_PER_CLUSTER = 4


def get_default_k(point_count: int) -> int:
    """Return `2 * sqrt(point_count)`, or less if the clusters would be tiny."""
    return max(1, min(round(2 * math.sqrt(point_count)), point_count // _MIN_POINTS_PER_CLUSTER))


def compute_means(points: Points, labels: Array) -> Points:
    """Return the mean of the points with each distinct label, in label order."""
    _, cluster_indices = np.unique(labels, return_inverse=True)
    sums = np.zeros((cluster_indices.max() + 1, points.shape[1]))
    np.add.at(sums, cluster_indices, points)
    return np.asarray(sums / np.bincount(cluster_indices)[:, None])


def compute_group_centroids(points: Points, groups: Sequence[str | None]) -> Points:
    grouped = [index for index, group in enumerate(groups) if group]
    return compute_means(points[grouped], np.array([groups[index] for index in grouped]))


def compute_ward_centroids(points: Points, k: int) -> Points:
    """Return the means of `k` Ward clusters of the first points, which should be the most common codes."""
    from scipy.cluster.hierarchy import fcluster, ward

    leading = points[: max(_MAX_WARD_POINTS, 2 * k)]
    return compute_means(leading, fcluster(ward(leading), k, "maxclust"))


def sample_plus_plus_centroids(points: Points, k: int, seed: int) -> Points:
    """Sample `k` centroids by k-means++, with probability proportional to squared distance from those before."""
    from sklearn.cluster import kmeans_plusplus

    return np.asarray(kmeans_plusplus(points, k, random_state=seed, n_local_trials=1)[0])


def build_scipy_lloyd(iterations: int) -> Lloyd:
    """Return SciPy's k-means, which like MLlib's does not move the centroid of an empty cluster."""
    from scipy.cluster.vq import kmeans2

    def run(points: Points, centroids: Points) -> Points:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            final_centroids, _ = kmeans2(points, centroids, iterations, minit="matrix", missing="warn")
        return np.asarray(final_centroids)

    return run


def assign_clusters(points: Points, centroids: Points) -> Labels:
    """Label each point with its nearest centroid, relabeled so that no cluster is empty."""
    from scipy.cluster.vq import vq

    return np.unique(vq(points, centroids)[0], return_inverse=True)[1]


def compute_inertia(points: Points, labels: Labels) -> float:
    """Return the sum of squared distances from the points to their cluster means."""
    _, cluster_indices = np.unique(labels, return_inverse=True)
    return float(((points - compute_means(points, labels)[cluster_indices]) ** 2).sum())


def count_overlaps(labels: Labels, others: Labels) -> NDArray[np.int64]:
    """Return the contingency table of two labelings."""
    table = np.zeros((labels.max() + 1, others.max() + 1), np.int64)
    np.add.at(table, (labels, others), 1)
    return table


def align_labels(labels: Labels, previous: Labels) -> Labels:
    """Relabel the clusters so that the most points keep their `previous` label, which may be NEW_POINT."""
    from scipy.optimize import linear_sum_assignment

    overlap_counts = count_overlaps(labels, previous - NEW_POINT)[:, 1:]
    new_labels = np.full(len(overlap_counts), NEW_POINT)
    for cluster, previous_label in zip(*linear_sum_assignment(overlap_counts, maximize=True), strict=True):
        if overlap_counts[cluster, previous_label]:
            new_labels[cluster] = previous_label
    is_new = new_labels == NEW_POINT
    new_labels[is_new] = overlap_counts.shape[1] + np.arange(is_new.sum())
    return new_labels[labels]


def _warm_start(points: Points, previous: Labels, k: int, lloyd: Lloyd) -> Labels:
    """Cluster from the means of the `previous` clusters, adding centroids at the farthest points to reach `k`."""
    from scipy.cluster.vq import vq

    centroids = compute_means(points[previous != NEW_POINT], previous[previous != NEW_POINT])
    farthest = np.argsort(-vq(points, centroids)[1])[: max(0, k - len(centroids))]
    return assign_clusters(points, lloyd(points, np.concatenate([centroids, points[farthest]])))


def fit_clusters(points: Points, centroids: Points, lloyd: Lloyd, previous: Labels | None = None) -> Labels:
    """Cluster from `centroids`, or warm-start from the `previous` labels unless that is over 2% worse."""
    cold_labels = assign_clusters(points, lloyd(points, centroids))
    if previous is None or (previous == NEW_POINT).all():
        return cold_labels
    warm_labels = _warm_start(points, previous, int(cold_labels.max()) + 1, lloyd)
    keeps_warm_start = compute_inertia(points, warm_labels) <= _MAX_INERTIA_RATIO * compute_inertia(points, cold_labels)
    return align_labels(warm_labels if keeps_warm_start else cold_labels, previous)
