"""From frames to the shift that MAP adaptation gives a background model's means."""

from typing import Any

import numpy as np

from streamclust.core.types import Floats
from streamclust.features.cues import ALL_OVER_FLOOR, CUE_COUNT, UNDER_PEAK, VOICING
from streamclust.features.frontend import MFCC_CONFIG
from streamclust.gmm.adapt import adapt_means
from streamclust.gmm.mixture import Gmm, score_frames
from streamclust.kernels import kernel
from streamclust.kernels.simd import LANES, load, splat, store

# The background model covers voicing, pitch, the cepstrum and its first deltas.
WIDTH = 64
COLUMNS = slice(VOICING, VOICING + WIDTH)
_GAIN = CUE_COUNT - VOICING  # c0, which follows the microphone's gain and so is never used
# Frames are aligned to components by the spectral envelope alone, which depends more on the phone than the speaker.
ENVELOPE_COLUMNS = np.r_[
    _GAIN + 1 : _GAIN + 25, _GAIN + MFCC_CONFIG.coefficients : _GAIN + MFCC_CONFIG.coefficients + 16
]
_RELEVANCE = 4.0


class Ubm:
    """A universal background model over `COLUMNS` of the front end's frames."""

    def __init__(self, gmm: Gmm) -> None:
        self.gmm = gmm
        envelope = Gmm(gmm.weights, gmm.means[:, ENVELOPE_COLUMNS], gmm.variances[:, ENVELOPE_COLUMNS])
        columns, means = (ENVELOPE_COLUMNS + VOICING).astype(np.uint32), gmm.means.astype(np.float32)
        scales = (1 / np.sqrt(gmm.variances * gmm.weights[:, None])).astype(np.float32)
        scales[:, _GAIN] = 0
        self._weights = gmm.weights.astype(np.float32)
        self.arrays = columns, envelope.centre, envelope.terms, means, scales, self._weights

    def compute_statistics(self, frames: Floats, group_size: int) -> tuple[Floats, Floats]:
        """Return the Baum-Welch statistics of each `group_size` frames: counts, and scaled, centred first-order sums.

        The shapes are `(groups, components)` and `(groups, components * WIDTH)`. Both are additive over groups.
        """
        return _compute_statistics(frames, group_size, self.arrays)

    def adapt(self, counts: Floats, sums: Floats) -> Floats:
        """Turn `sums`, in place, into each group's MAP shift of the means, times the frames behind it."""
        adapt_means(counts, sums, self._weights, _RELEVANCE)
        return sums


@kernel
def compute_frame_weights(frames: Floats) -> Floats:
    """Return each frame's weight: 1, or less near the noise floor or far below the recent peak."""
    weights = np.empty(len(frames), np.float32)
    for t in range(len(frames)):
        under_peak, over_floor = frames[t, UNDER_PEAK], frames[t, ALL_OVER_FLOOR]
        weights[t] = min(max(under_peak / 10 + 4.5, 0), 1) * min(max(over_floor / 6 + 0.3, 0), 1)
    return weights


@kernel
def compute_shifts(frames: Floats, group_size: int, arrays: tuple[Any, ...]) -> tuple[Floats, Floats]:
    """Return the result of `Ubm.compute_statistics` and `Ubm.adapt`, for a kernel that has `Ubm.arrays`."""
    counts, sums = _compute_statistics(frames, group_size, arrays)
    adapt_means(counts, sums, arrays[-1], _RELEVANCE)
    return counts, sums


@kernel
def _compute_statistics(frames: Floats, group_size: int, arrays: tuple[Any, ...]) -> tuple[Floats, Floats]:
    columns, centre, terms, means, scales, _ = arrays
    envelopes = np.empty((len(frames), len(columns)), np.float32)
    for t in range(len(frames)):
        for j in range(len(columns)):
            envelopes[t, j] = frames[t, columns[j]]
    posteriors, weights = score_frames(envelopes, centre, terms, len(frames))[1], compute_frame_weights(frames)
    groups, components, first = len(frames) // group_size, len(means), VOICING
    counts, sums = np.empty((groups, components), np.float32), np.empty((groups, components * WIDTH), np.float32)
    for g in range(groups):
        for k in range(components):
            count = np.float32(0)
            a = b = c = d = splat(0)
            for t in range(np.uint64(g * group_size), np.uint64((g + 1) * group_size)):
                weight = posteriors[t, k] * weights[t]
                count += weight
                a, b = a + load(frames, (t, first)) * weight, b + load(frames, (t, first + LANES)) * weight
                c = c + load(frames, (t, first + 2 * LANES)) * weight
                d = d + load(frames, (t, first + 3 * LANES)) * weight
            counts[g, k] = count
            for j, part in ((0, a), (LANES, b), (2 * LANES, c), (3 * LANES, d)):
                store(sums, (g, k * WIDTH + j), (part - load(means, (k, j)) * count) * load(scales, (k, j)))
    return counts, sums
