"""Clustering recordings' embeddings, without a given cluster count or bandwidth."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet, linkage
from scipy.spatial.distance import squareform

from streamclust.clustering.meanshift import compute_canonical_order, mean_shift
from streamclust.clustering.pca import Pca
from streamclust.collection.recordings import Kind, Summary
from streamclust.core.types import Floats, Ints

_EXPLAINED_VARIANCE = 0.98
# With fewer clusters than this, two are more likely to be one class, so the merge threshold rises above 1.
_REFERENCE_CLASS_COUNT, _THRESHOLD_EXPONENT = 20, 0.15
# Bounds the assumed cluster count from below, or the speakers of one microphone would merge into a few clusters.
_MAX_FILES_PER_CLASS = 5
# The threshold follows the median nearest-neighbour distance, which is large for recordings of different days.
_NEIGHBOUR_FACTOR = 4
_MAX_THRESHOLD_SCALES: dict[Kind, float] = {"speaker": 1.6, "telephone": 1.6, "class": 2.0}


class Grouping(NamedTuple):
    """The name of each recording's class, such as `speaker-1`, and the h0 that mean shift was given."""

    clusters: list[str]
    bandwidth: float


def cluster_summaries(summaries: Sequence[Summary], *, pca: bool, variable: bool, bandwidth: float | None) -> Grouping:
    """Cluster each kind of recording separately. Clusters are numbered by decreasing size, for any input order.

    With a `bandwidth`, the result is mean shift's. Without one, mean shift's clusters are merged agglomeratively.
    """
    # In high dimensions all speakers are about equidistant. At this h0, a point outweighs all points at distance 1.
    h0 = (2 * math.log(max(1, len(summaries))) + 3) ** -0.5 if bandwidth is None else bandwidth
    names = [""] * len(summaries)
    for kind in {summary.kind for summary in summaries}:
        members = np.flatnonzero([summary.kind == kind for summary in summaries])
        table = np.array([np.append(summaries[i].vector, summaries[i].error) for i in members.tolist()], np.float64)
        order = compute_canonical_order(table)
        vectors, errors = table[order, :-1], table[order, -1]
        points = _reduce_dimensions(vectors) if pca else vectors
        labels = mean_shift(points, bandwidth=h0, variable=variable).labels
        if bandwidth is None and labels.any():
            squares = _compute_squared_distances(points, errors)
            labels = _merge_clusters(labels, squares, _MAX_THRESHOLD_SCALES.get(kind, 1))
        for member, label in zip(members[order], labels, strict=True):
            names[member] = kind if kind == "silence" else f"{kind}-{label + 1}"
    return Grouping(names, h0)


def _reduce_dimensions(points: Floats) -> Floats:
    pca = Pca.fit(points, points.shape[1])
    dimension_count = np.searchsorted(np.cumsum(pca.variances), _EXPLAINED_VARIANCE * pca.variances.sum()) + 1
    return pca.project(points)[:, :dimension_count]


def _compute_squared_distances(points: Floats, errors: Floats) -> Floats:
    """Return the pairwise squared distances of `points`, minus their expected estimation `errors`."""
    centred = (points - points.mean(axis=0)).astype(np.float32)
    squared_norms = (np.vecdot(centred, centred) - errors).astype(np.float32)
    squares = centred @ (-2 * centred.T)
    squares += squared_norms
    squares += squared_norms[:, None]
    return np.maximum(squares, 0, out=squares)


def _merge_clusters(labels: Ints, squares: Floats, max_threshold_scale: float) -> Ints:
    """Return `labels` after average-linkage merging, which stops at a threshold on the squared distances `squares`."""
    np.fill_diagonal(squares, np.inf)
    nearest = float(np.median(squares.min(axis=1)))
    squares[labels[:, None] == labels] = 0
    count = len(labels)
    classes = DisjointSet(range(2 * count))
    for step, (one, other, square, _) in enumerate(linkage(squareform(squares, checks=False), "average")):
        class_count = max(count - step, count / _MAX_FILES_PER_CLASS)
        threshold = max(1, _REFERENCE_CLASS_COUNT / class_count) ** _THRESHOLD_EXPONENT
        if square > np.clip(_NEIGHBOUR_FACTOR * nearest, threshold, max_threshold_scale * threshold):
            break
        classes.merge(int(one), count + step)
        classes.merge(int(other), count + step)
    _, merged_labels, sizes = np.unique([classes[i] for i in range(count)], return_inverse=True, return_counts=True)
    return np.argsort(np.argsort(-sizes, kind="stable"))[merged_labels]
