"""Incremental deltas."""

import numpy as np

from streamclust.core.types import Floats
from streamclust.kernels import kernel


class Deltas:
    """Appends to each frame the slope of its last `columns` values, fitted over `width` frames on each side.

    Output lags input by `width` frames. The first and the last frame are repeated as padding.
    """

    def __init__(self, columns: int, width: int) -> None:
        self._columns, self._width = columns, width
        self._context: Floats | None = None

    def feed(self, frames: Floats) -> Floats:
        """Return `(m, values + columns)` frames for the `(n, values)` input `frames`."""
        if self._context is None or not len(self._context):
            self._context = np.repeat(frames[:1], self._width, axis=0)
        context_frames = np.concatenate((self._context, frames))
        out = append_deltas(context_frames, self._columns, self._width)
        self._context = context_frames[len(out) :].copy()
        return out

    def flush(self, frames: Floats) -> Floats:
        """Feed the last `frames`, and return all remaining output."""
        out = self.feed(frames)
        assert self._context is not None
        return np.concatenate((out, self.feed(np.repeat(self._context[-1:], self._width, axis=0))))


@kernel
def append_deltas(context_frames: Floats, columns: int, width: int) -> Floats:
    """Return the frames of `context_frames` that have `width` others on each side, each followed by its slopes."""
    values = context_frames.shape[1]
    out = np.empty((max(0, len(context_frames) - 2 * width), values + columns), np.float32)
    scale = 3 / (width * (width + 1) * (2 * width + 1))
    # Unsigned indices spare numba its check for negative ones, which would keep the loops scalar.
    source, target = np.uint64(values - columns), np.uint64(values)
    for t in range(len(out)):
        for j in range(values):
            out[t, j] = context_frames[t + width, j]
        for j in range(np.uint64(columns)):
            out[t, target + j] = 0
        for n in range(1, width + 1):
            weight = np.float32(n * scale)
            for j in range(np.uint64(columns)):
                out[t, target + j] += weight * (
                    context_frames[t + width + n, source + j] - context_frames[t + width - n, source + j]
                )
    return out
