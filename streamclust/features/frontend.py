"""The frames that the bundled models share: cues, cepstra and deltas, a whole tick at a time."""

from typing import Any

import numpy as np

from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE, SAMPLES_PER_TICK
from streamclust.features.config import MfccConfig
from streamclust.features.cues import CUE_COUNT, SPECTRUM_BINS, compute_cues, create_cue_state
from streamclust.features.deltas import append_deltas
from streamclust.features.mfcc import Mfcc, compute_cepstra
from streamclust.kernels import kernel

MFCC_CONFIG = MfccConfig(frame_length_ms=32, mel_bands=64, first_coefficient=0, coefficients=40, deltas=1)
CEPSTRA = slice(CUE_COUNT, CUE_COUNT + MFCC_CONFIG.coefficients)
FEATURE_COUNT = CUE_COUNT + MFCC_CONFIG.values
_DELTA_WIDTH = MFCC_CONFIG.delta_width
_NO_SAMPLES = np.empty(0, np.float32)


class TickAligner:
    """Buffers samples until they complete a tick."""

    def __init__(self) -> None:
        self.pending: Floats = _NO_SAMPLES

    def feed(self, samples: Floats) -> Floats:
        """Return the samples of the ticks that are now complete."""
        if len(self.pending):
            samples, self.pending = np.concatenate((self.pending, samples)), _NO_SAMPLES
        if remainder := len(samples) % SAMPLES_PER_TICK:
            samples, self.pending = samples[:-remainder], samples[-remainder:].copy()
        return samples

    def flush(self) -> Floats:
        """Return the incomplete tick, if any, padded by reflection."""
        return np.pad(self.pending, (0, -len(self.pending) % SAMPLES_PER_TICK), "symmetric")


class FrontEnd:
    """Converts each tick of 16 kHz mono samples to `FRAMES_PER_TICK` frames of `FEATURE_COUNT` values.

    Deltas need two later frames. So that a tick need not wait for the next, its frames start two frames early.
    """

    def __init__(self) -> None:
        self._mfcc, self._cues = Mfcc(MFCC_CONFIG), create_cue_state()
        self._history = np.empty((2 * _DELTA_WIDTH, CEPSTRA.stop), np.float32)
        self._has_started = False

    def feed(self, samples: Floats) -> Floats:
        """Return the frames of a whole number of ticks."""
        audio, count = self._mfcc.buffer_samples(samples)
        frames = _compute_frame_block(audio, count, self._mfcc.arguments, self._cues, self._history, self._has_started)
        self._has_started |= count > 0
        return frames


def compute_frames(samples: Floats) -> Floats:
    """Return the frames of a recording's whole ticks. Shape `(frames, FEATURE_COUNT)`."""
    front_end, step, aligned = FrontEnd(), 10 * SAMPLE_RATE, TickAligner().feed(samples)
    return np.concatenate([front_end.feed(aligned[start : start + step]) for start in range(0, len(aligned) + 1, step)])


@kernel
def _compute_frame_block(
    audio: Floats, count: int, mfcc: tuple[Any, ...], cues: tuple[Any, ...], history: Floats, has_started: bool
) -> Floats:
    """`history` keeps the last frames, without deltas. At the start of a stream the first frames fill it."""
    cepstra, spectra = compute_cepstra(audio, count, SPECTRUM_BINS, mfcc)
    history_size, values = history.shape
    context_frames = np.empty((history_size + count, values), np.float32)
    compute_cues(spectra, cepstra, cues, context_frames[history_size:])
    for t in range(history_size if count else 0):
        previous = history[t] if has_started else context_frames[history_size + max(0, t - _DELTA_WIDTH)]
        for j in range(values):
            context_frames[t, j], history[t, j] = previous[j], context_frames[count + t, j]
    return append_deltas(context_frames, cepstra.shape[1], history_size // 2)
