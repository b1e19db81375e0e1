"""The built-in speaker embedder: a small frame-level convolutional network (CNN).

Each frame gives a vector, and the embedding of any span is their normalized sum, so no audio is processed twice. A
wider receptive field overfits the training speakers' words.
"""

import hashlib
from typing import Any

import numpy as np

from streamclust.core.types import Floats
from streamclust.core.units import FRAMES_PER_TICK
from streamclust.features.cues import ALL_OVER_FLOOR, CUE_COUNT, PITCH, UNDER_PEAK, VOICING
from streamclust.features.frontend import MFCC_CONFIG
from streamclust.gmm.model_file import ModelFile
from streamclust.kernels import kernel
from streamclust.kernels.arithmetic import apply_affine, compress_weights, pack_weights
from streamclust.kernels.simd import LANES, load, maximum, store

KIND = "embedder"
# The columns of a frame that the network reads: four cues, then the cepstrum and its deltas without c0, the gain.
INPUT_CUES, ORDERS = (UNDER_PEAK, ALL_OVER_FLOOR, VOICING, PITCH), MFCC_CONFIG.coefficients - 1
INPUTS = np.r_[
    INPUT_CUES, CUE_COUNT + 1 + np.arange(ORDERS), CUE_COUNT + MFCC_CONFIG.coefficients + 1 + np.arange(ORDERS)
]
# Two convolutions run along the mel bands. The first reads `PATCH` bands at each of `POSITIONS`, and the second reads
# `TAPS` of those positions with a stride of 2. Both pad with zeros.
PATCH, POSITIONS, TAPS, CHANNELS = 12, 16, 4, 64
HOP = MFCC_CONFIG.mel_bands // POSITIONS
PADDING = (PATCH - HOP) // 2
WIDTH, LAST_WIDTH, DIMENSIONS = 256, 512, 128
_LAYERS = ("bands", "first", "second", "narrow", "widen", "out")
_FRAMES = (2, 7)  # of each tick; using all ten is no more accurate
_COHORT_NEIGHBOR_COUNT, _TYPICAL_COHORT_COSINE = 15, 0.5
_BATCH_TICKS = 5  # small enough to stay in the L1 cache


class EmbeddingNetwork:
    """A model file's layers, each `(inputs + 1, outputs)` with the bias last.

    `bands` is linear. It gives the padded mel bands, each followed by its delta, and then the standardised cues.
    The file's `cohort` holds the embeddings of some training voices.
    """

    def __init__(self, file: ModelFile) -> None:
        layers = (file.arrays[name] for name in _LAYERS)
        self._weights = tuple(compress_weights(pack_weights(weights[:-1], weights[-1])) for weights in layers)
        self._cohort = file.arrays["cohort"]
        self.fingerprint = hashlib.sha256(file.arrays["out"].tobytes()).hexdigest()[:16]

    def run(self, frames: Floats) -> Floats:
        """Return `(ticks, DIMENSIONS)` vectors, one for each whole tick of the front end's `frames`."""
        return _run(frames, self._weights)

    def compute_cohort_offsets(self, embeddings: Floats) -> Floats:
        """Return how far each unit embedding's mean cosine to its nearest cohort voices exceeds the typical one, or 0.

        This is adaptive Z-norm: a common kind of voice has more impostors nearby, so it needs a higher threshold.
        """
        cosines = embeddings @ self._cohort.T.astype(np.float32)
        return np.maximum(np.sort(cosines)[:, -_COHORT_NEIGHBOR_COUNT:].mean(axis=1) - _TYPICAL_COHORT_COSINE, 0)


@kernel
def _apply_dense_relu(x: Floats, packed: Floats, width: int) -> Floats:
    out = np.empty((len(x), width), np.float32)
    apply_affine(x, len(x), packed, out)
    for row in range(len(out)):
        for k in range(0, width, LANES):
            store(out, (row, k), maximum(load(out, (row, k)), 0))
    return out


@kernel
def _apply_convolutions(inputs: Floats, bands: Floats, first: Floats, second: Floats) -> Floats:
    """Return, for each row of `inputs`, the second convolution's channels at each position, then the cues."""
    rows, cues = len(inputs), 2 * (POSITIONS * HOP + 2 * PADDING)
    spectra, patches = np.empty((rows, cues + LANES), np.float32), np.empty((rows * POSITIONS, 2 * LANES), np.float32)
    apply_affine(inputs, rows, bands, spectra)
    for row in range(rows):
        for position in range(POSITIONS):
            for k in (0, LANES):
                store(patches, (row * POSITIONS + position, k), load(spectra, (row, 2 * HOP * position + k)))
    first_output = _apply_dense_relu(patches, first, CHANNELS)
    taps = np.empty((rows * POSITIONS // 2, TAPS * CHANNELS), np.float32)
    for row in range(len(taps)):
        for tap in range(TAPS):
            inside = int(0 <= 2 * row % POSITIONS + tap - 1 < POSITIONS)
            for k in range(0, CHANNELS, LANES):
                store(taps, (row, tap * CHANNELS + k), load(first_output, (2 * row + (tap - 1) * inside, k)) * inside)
    second_output = _apply_dense_relu(taps, second, CHANNELS)
    out = np.empty((rows, POSITIONS // 2 * CHANNELS + LANES), np.float32)
    for row in range(rows):
        for k in range(0, POSITIONS // 2 * CHANNELS, LANES):
            store(out, (row, k), load(second_output, (row * POSITIONS // 2, k)))
        store(out, (row, POSITIONS // 2 * CHANNELS), load(spectra, (row, cues)))
    return out


@kernel
def _run(frames: Floats, weights: tuple[Any, ...]) -> Floats:
    bands, first, second, narrow, widen, out = weights
    vectors = np.empty((len(frames) // FRAMES_PER_TICK, DIMENSIONS), np.float32)
    for start in range(0, len(vectors), _BATCH_TICKS):
        ticks = min(_BATCH_TICKS, len(vectors) - start)
        inputs = np.empty((2 * ticks, len(INPUTS)), np.float32)
        for row in range(len(inputs)):
            frame = (start + row // 2) * FRAMES_PER_TICK + _FRAMES[row % 2]
            for j in range(len(INPUTS)):
                inputs[row, j] = frames[frame, np.uint64(INPUTS[j])]
        bottleneck = _apply_dense_relu(_apply_convolutions(inputs, bands, first, second), narrow, WIDTH)
        hidden = _apply_dense_relu(bottleneck, widen, LAST_WIDTH)
        for tick in range(ticks):
            for k in range(0, LAST_WIDTH, LANES):
                store(hidden, (tick, k), (load(hidden, (2 * tick, k)) + load(hidden, (2 * tick + 1, k))) * 0.5)
        apply_affine(hidden, ticks, out, vectors[start:])
    return vectors
