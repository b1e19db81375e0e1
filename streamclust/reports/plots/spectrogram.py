"""A fixed-size spectrogram of audio of any length."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamclust.core.types import Floats

_WINDOW = np.hanning(512).astype(np.float32)
_HOP_SAMPLES = 256
_MAX_COLUMNS = 3000


class Spectrogram:
    """Accumulates 16 kHz mono blocks. At `_MAX_COLUMNS`, adjacent columns are summed, so memory is constant."""

    def __init__(self) -> None:
        self._pending_samples = np.empty(0, np.float32)
        self._power = np.zeros((_MAX_COLUMNS, len(_WINDOW) // 2 + 1))
        self._frame_count = 0
        self._frames_per_column = 1

    def feed(self, samples: Floats) -> None:
        self._pending_samples = np.concatenate([self._pending_samples, samples], dtype=np.float32)
        if len(self._pending_samples) < len(_WINDOW):
            return
        frames = sliding_window_view(self._pending_samples, len(_WINDOW))[::_HOP_SAMPLES]
        self._pending_samples = self._pending_samples[len(frames) * _HOP_SAMPLES :]
        while self._frame_count + len(frames) > _MAX_COLUMNS * self._frames_per_column:
            halved = self._power[0::2] + self._power[1::2]
            self._power = np.concatenate([halved, np.zeros_like(halved)])
            self._frames_per_column *= 2
        columns = (self._frame_count + np.arange(len(frames))) // self._frames_per_column
        columns, first_indices = np.unique(columns, return_index=True)
        self._power[columns] += np.add.reduceat(np.abs(np.fft.rfft(frames * _WINDOW)) ** 2, first_indices)
        self._frame_count += len(frames)

    def to_decibels(self) -> Floats:
        """Return `(frequency_count, column_count)` power from 0 to 8 kHz, in dB relative to a full-scale sine."""
        columns = max(1, self._frame_count // self._frames_per_column)
        full_scale = self._frames_per_column * (_WINDOW.sum() / 2) ** 2
        return 10 * np.log10(self._power[:columns].T / full_scale + 1e-14)
