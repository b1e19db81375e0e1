"""k-means, which initialises EM."""

import numpy as np

from streamclust.core.types import Floats, Ints

_ITERATIONS = 10
_MIN_RELATIVE_SIZE = 0.05


def fit_kmeans(points: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Return the cluster of each of `points` `(n, values)`, numbered from 0 with none empty.

    It starts as k-means++ does (Arthur and Vassilvitskii, 2007). Too few distinct points give fewer clusters.
    """
    points = (points - points.mean(axis=0)).astype(np.float32)
    centres = points[[rng.integers(len(points))]]
    distances = np.square(points - centres[0]).sum(axis=1, dtype=np.float64)
    while len(centres) < count and distances.any():
        centres = np.vstack([centres, points[rng.choice(len(points), p=distances / distances.sum())]])
        offsets = points - centres[-1]
        distances = np.minimum(distances, np.einsum("ij,ij->i", offsets, offsets))
    for iteration in range(_ITERATIONS):
        nearest = (points @ centres.T - 0.5 * np.square(centres).sum(axis=1)).argmax(axis=1)
        _, labels, sizes = np.unique(nearest, return_inverse=True, return_counts=True)
        centres = sum_by_cluster(points, labels).astype(np.float32) / sizes[:, None].astype(np.float32)
        if iteration < _ITERATIONS // 2:
            # In many dimensions a centre that starts on an outlier stays alone. Let it split a large cluster instead.
            small = np.flatnonzero(sizes < _MIN_RELATIVE_SIZE * sizes.mean())
            for small_cluster, large_cluster in zip(small, np.argsort(-sizes), strict=False):
                centres[small_cluster] = 0.9 * centres[large_cluster] + 0.1 * rng.choice(
                    points[labels == large_cluster]
                )
    return labels


def sum_by_cluster(points: Floats, labels: Ints) -> Floats:
    """Return the sum of each cluster's points. Shape `(labels.max() + 1, values)`."""
    return np.stack([np.bincount(labels, column) for column in points.T], axis=1)
