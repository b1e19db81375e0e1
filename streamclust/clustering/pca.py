"""Principal component analysis: decorrelate and shorten vectors."""

from dataclasses import dataclass

import numpy as np

from streamclust.core.types import Floats
from streamclust.kernels import kernel

# An axis with less than this share of the largest variance is rounding error.
_MIN_VARIANCE_RATIO = 1e-12
_ITERATION_COUNT = 5
_MIN_NORM = 1e-4  # a shorter remainder of an axis is float32 rounding error


@dataclass(frozen=True, eq=False)
class Pca:
    """`mean` (values,), orthonormal `axes` (values, dimensions) and the `variances` along them, largest first."""

    mean: Floats
    axes: Floats
    variances: Floats

    @classmethod
    def fit(cls, points: Floats, dimensions: int) -> "Pca":
        """Find the `dimensions` axes along which `points` (count, values) vary most.

        There are fewer if the points span fewer, and none if all are equal. An axis's largest entry is positive.
        The cost is cubic in the smaller of count and values, and linear in the larger.
        """
        mean = points.mean(axis=0, dtype=np.float64)
        centred = points - mean
        use_gram_matrix = len(points) < points.shape[1]
        scatter, vectors = np.linalg.eigh(centred @ centred.T if use_gram_matrix else centred.T @ centred)
        floor = _MIN_VARIANCE_RATIO * max(scatter[-1], _MIN_VARIANCE_RATIO * mean @ mean)
        axis_count = min(dimensions, int(np.count_nonzero(scatter > floor)))
        scatter, axes = scatter[::-1][:axis_count], vectors[:, ::-1][:, :axis_count]
        if use_gram_matrix:
            axes = centred.T @ axes / np.sqrt(scatter)
        signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axis_count)])
        return cls(mean, axes * signs, scatter / len(points))

    def project(self, points: Floats) -> Floats:
        """Return the coordinates (count, dimensions) of `points` on the axes, without whitening."""
        return (points - self.mean) @ self.axes


@kernel
def project_on_leading_axes(points: Floats, dimensions: int) -> Floats:
    """Return the coordinates of float32 `points` in about the subspace of their `dimensions` principal axes.

    This is subspace iteration from evenly spaced points. For 240 points of 224 values it takes a twentieth of the
    time of `Pca.fit`, and starts no BLAS threads. Distances do not depend on the axes within the subspace.
    """
    count, size = points.shape
    mean = np.zeros(size, np.float32)
    for point in points:
        _add_scaled(mean, point, 1 / count)
    centred = points.copy()
    for point in centred:
        _add_scaled(point, mean, -1.0)
    coordinates, axes = np.zeros((count, dimensions), np.float32), np.empty((dimensions, size), np.float32)
    for axis in range(dimensions):
        coordinates[axis * count // dimensions, axis] = 1
    for _ in range(_ITERATION_COUNT + 1):
        axes[:] = 0
        for axis in range(dimensions):
            for index in range(count):
                _add_scaled(axes[axis], centred[index], coordinates[index, axis])
            for earlier in range(axis):
                _add_scaled(axes[axis], axes[earlier], -_compute_dot(axes[axis], axes[earlier]))
            norm = np.sqrt(_compute_dot(axes[axis], axes[axis]))
            _add_scaled(axes[axis], axes[axis], 1 / norm - 1 if norm > _MIN_NORM else -1.0)
            for index in range(count):
                coordinates[index, axis] = _compute_dot(centred[index], axes[axis])
    return coordinates


@kernel
def _add_scaled(target: Floats, source: Floats, scale: float) -> None:
    for index in range(len(target)):
        target[index] += source[index] * np.float32(scale)


@kernel
def _compute_dot(first: Floats, second: Floats) -> float:
    product = np.float32(0)
    for index in range(len(first)):
        product += first[index] * second[index]
    return float(product)
