"""The GMM voice model: a universal background model (UBM), and a projection of its MAP-adapted means."""

import hashlib
from typing import Any

import numpy as np

from streamclust.core.types import Floats
from streamclust.gmm.model_file import ModelFile
from streamclust.kernels import kernel
from streamclust.kernels.arithmetic import apply_affine, compress_weights, pack_weights
from streamclust.speakers.embedders.ubm import Ubm, compute_shifts

KIND = "voices"
DIMENSIONS = 96


class GmmModel:
    """A model file's mixture `background`, and its arrays: the `mean` shift of its means, and the `projection`
    from a shift to an embedding.
    """

    def __init__(self, file: ModelFile) -> None:
        self.ubm = Ubm(file.mixtures["background"])
        projection, mean = file.arrays["projection"], file.arrays["mean"]
        self._centre = (mean @ projection).astype(np.float32)
        self._projection = compress_weights(pack_weights(projection))
        self.fingerprint = hashlib.sha256(projection.tobytes()).hexdigest()[:16]

    def compute_sums(self, frames: Floats, group_size: int) -> Floats:
        """Return `(groups, DIMENSIONS + 1)`: each `group_size` frames' weighted vector, then its weight.

        The weight is the frame count, in which quiet frames count for less than 1. Rows are additive.
        """
        return _compute_sums(frames, group_size, self.ubm.arrays, self._projection, self._centre)


@kernel
def _compute_sums(frames: Floats, group_size: int, ubm: tuple[Any, ...], projection: Floats, centre: Floats) -> Floats:
    counts, shifts = compute_shifts(frames, group_size, ubm)
    rows = np.empty((len(shifts), DIMENSIONS + 1), np.float32)
    apply_affine(shifts, len(shifts), projection, rows)
    for row in range(len(rows)):
        total_count = np.float32(0)
        for count in counts[row]:
            total_count += count
        for k in range(DIMENSIONS):
            rows[row, k] -= total_count * centre[k]
        rows[row, DIMENSIONS] = total_count
    return rows
