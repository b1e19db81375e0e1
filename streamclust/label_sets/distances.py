"""Projections and Mahalanobis distances whose result for a row is bit-identical in any batch."""

import numpy as np

from streamclust.core.types import Floats
from streamclust.kernels import kernel
from streamclust.kernels.arithmetic import PANEL_WIDTH, allocate_aligned, apply_affine, pack_weights
from streamclust.kernels.simd import LANES, load, reduce_sum, splat


def multiply_packed(rows: Floats, packed: Floats) -> Floats:
    """Return `rows` times a matrix from `pack`, including its padding columns."""
    if rows.shape[1] != packed.shape[1] - 1:
        raise ValueError(f"rows of {rows.shape[1]} values don't fit a matrix of {packed.shape[1] - 1}")
    out = np.empty((len(rows), len(packed) * PANEL_WIDTH), np.float32)
    apply_affine(np.ascontiguousarray(rows, np.float32), len(rows), packed, out)
    return out


def build_whitenings(means: Floats, precisions: Floats) -> Floats:
    """Return, for each Gaussian, the packed affine map to a standard normal distribution."""
    roots = np.linalg.cholesky(precisions.astype(np.float64))
    packed = [pack_weights(root, -mean @ root) for mean, root in zip(means, roots, strict=True)]
    whitenings = allocate_aligned(len(packed), *packed[0].shape)
    whitenings[:] = packed
    return whitenings


def compute_squared_distances(rows: Floats, whitenings: Floats) -> Floats:
    """Return the `(rows, Gaussians)` squared Mahalanobis distances, given the result of `build_whitenings`."""
    return _compute_squared_norms(np.ascontiguousarray(rows, np.float32), whitenings)


@kernel
def _compute_squared_norms(rows: Floats, whitenings: Floats) -> Floats:
    norms = np.empty((len(rows), len(whitenings)), np.float32)
    mapped = np.empty((len(rows), whitenings.shape[1] * PANEL_WIDTH), np.float32)
    for gaussian in range(len(whitenings)):
        apply_affine(rows, len(rows), whitenings[gaussian], mapped)
        for row in range(len(rows)):
            squares = splat(0)
            for k in range(0, mapped.shape[1], LANES):
                squares += load(mapped, (row, k)) * load(mapped, (row, k))
            norms[row, gaussian] = reduce_sum(squares)
    return norms
