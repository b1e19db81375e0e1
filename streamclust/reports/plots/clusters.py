"""Scatter plot of a collection's clusters."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.distance import cdist

from streamclust.clustering.pca import Pca
from streamclust.collection.files import Collection
from streamclust.core.types import Floats, Ints
from streamclust.reports.plots.figures import create_figure, format_caption

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TITLES = {"speaker": "Speakers", "class": "Classes"}
_MAX_LABELLED_FILES, _MAX_UNCULLED_LABELS, _MAX_MDS_CLUSTERS = 12, 25, 400
_LABEL_SIZE = (0.12, 0.035)  # as fractions of the panel


def plot_clusters(path: Path, collection: Collection) -> None:
    """Plot a panel for each kind of recording, with one point for each file, colored by cluster."""
    sizes = Counter(summary.kind for summary in collection.summaries)
    main_kind, *other_kinds = (kind for kind, _ in sizes.most_common())
    with create_figure(path, 12 if other_kinds else 9, 7.5) as figure:
        grid = figure.add_gridspec(max(1, len(other_kinds)), 3 if other_kinds else 2)
        for kind, cell in zip(
            [main_kind, *other_kinds], [grid[:, :2], *(grid[i, 2] for i in range(len(other_kinds)))], strict=True
        ):
            members = [i for i, summary in enumerate(collection.summaries) if summary.kind == kind]
            _draw_panel(figure.add_subplot(cell), _TITLES.get(kind, kind.title()), collection, members)
        figure.supxlabel("Each dot is a file. Similar files lie near each other; the axes have no unit.", fontsize=9)


def _draw_panel(axes: "Axes", title: str, collection: Collection, members: list[int]) -> None:
    from matplotlib import colormaps
    from matplotlib.collections import LineCollection

    clusters = [collection.clusters[i] for i in members]
    names = [name for name, _ in Counter(clusters).most_common()]
    labels = np.array(list(map({name: index for index, name in enumerate(names)}.get, clusters)))
    centroids, points = _compute_layout(np.array([collection.summaries[i].vector for i in members]), labels)
    colors = colormaps["tab10"](labels % 10)
    centroid_lines = np.stack([centroids[labels], points], axis=1)
    axes.add_collection(LineCollection(list(centroid_lines), colors=colors, linewidths=0.8, alpha=0.6))
    size = 45 if len(points) < 200 else 14
    axes.scatter(points[:, 0], points[:, 1], c=colors, s=size, edgecolors="white", linewidths=0.5, zorder=2)
    middle, half_extent = (points.min(axis=0) + points.max(axis=0)) / 2, np.maximum(0.62 * np.ptp(points, axis=0), 1)
    xlim, ylim = zip(middle - half_extent, middle + half_extent, strict=True)
    axes.set(xlim=xlim, ylim=ylim, xticks=[], yticks=[])
    label_positions: list[Floats] = []
    for index, name in enumerate(names):
        point_indices = np.flatnonzero(labels == index)
        top, bottom = ((centroids[index, 0], edge(points[point_indices, 1])) for edge in (np.max, np.min))
        # With many clusters, skip a label that would overlap that of a larger cluster.
        position = np.array(top) / (2 * half_extent) / _LABEL_SIZE
        if (
            len(names) > _MAX_UNCULLED_LABELS
            and label_positions
            and (np.abs(label_positions - position).max(axis=1) < 1).any()
        ):
            continue
        label_positions.append(position)
        text = name if len(point_indices) == 1 else f"{name} ({len(point_indices)})"
        axes.annotate(text, top, (0, 6), textcoords="offset points", ha="center", weight="bold", fontsize=8)
        if len(collection.files) <= _MAX_LABELLED_FILES:
            files = "\n".join(format_caption(collection.files[members[i]].name, 28) for i in point_indices)
            axes.annotate(files, bottom, (0, -7), textcoords="offset points", ha="center", va="top", fontsize=7.5)
    axes.set_title(f"{title}: {_format_count(len(points), 'file')} in {_format_count(len(names), 'cluster')}")


def _compute_layout(vectors: Floats, labels: Ints) -> tuple[Floats, Floats]:
    """Return 2-D positions of the cluster centroids and of `vectors`."""
    means = np.array([vectors[labels == label].mean(axis=0) for label in range(labels.max() + 1)])
    centroids = _project_to_2d(means)
    if 2 < len(means) <= _MAX_MDS_CLUSTERS:
        # PCA projects many centroids onto each other. Stress majorization (MDS) restores their distances.
        target_distances = cdist(means, means)
        for _ in range(200):
            weights = target_distances / np.maximum(cdist(centroids, centroids), 1e-9)
            centroids = (weights.sum(axis=1)[:, None] * centroids - weights @ centroids) / len(means)
    points = centroids[labels]
    for label, mask in enumerate(labels == np.arange(len(means))[:, None]):
        # With many clusters, shrink each one so that they overlap less in 2-D.
        points[mask] = centroids[label] + _project_to_2d(vectors[mask]) * min(1, 1.5 / np.sqrt(len(means)))
    return centroids, points


def _project_to_2d(vectors: Floats) -> Floats:
    projected = Pca.fit(vectors, 2).project(vectors)
    return np.pad(projected, ((0, 0), (0, 2 - projected.shape[1])))


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
