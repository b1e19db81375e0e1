"""Decimation of a microphone's samples by an integer factor.

It replaces `Resampler` for microphones, which run all day. Measured at 48 kHz on x86-64, a block of 0.1 s takes 17 us
of CPU time here and 61 us through PyAV, and loading FFmpeg adds 19 MB to a daemon that otherwise does not need it.
"""

import numpy as np

from streamclust.core.types import Floats

# The parameters of FFmpeg's filter, so that microphones and files give the same features.
_TAPS_PER_PHASE = 32
_CUTOFF = 0.97
_KAISER_BETA = 9


class Decimator:
    """Low-pass filters float32 mono and keeps every `factor`-th sample, with a delay of 1 ms."""

    def __init__(self, factor: int) -> None:
        self._row_size = row_size = _TAPS_PER_PHASE * factor
        taps = np.sinc((np.arange(row_size + 1) - row_size / 2) * _CUTOFF / factor) * np.kaiser(
            row_size + 1, _KAISER_BETA
        )
        # The filter as a matrix from two rows of input to the later one's output, so a block is one product.
        matrix = np.zeros((2 * row_size, _TAPS_PER_PHASE), np.float32)
        for output in range(_TAPS_PER_PHASE):
            matrix[output * factor : output * factor + row_size + 1, output] = taps / taps.sum()
        self._filter_matrix = np.hstack([matrix[:row_size], matrix[row_size:]])
        self._history = np.zeros(row_size, np.float32)

    def feed(self, samples: Floats) -> Floats:
        """Return the output that `samples` complete, in steps of 2 ms."""
        joined = np.concatenate([self._history, samples])
        complete_size = len(joined) - len(joined) % self._row_size
        rows = joined[:complete_size].reshape(-1, self._row_size)
        self._history = joined[complete_size - self._row_size :]
        products = rows.dot(self._filter_matrix)
        return (products[:-1, :_TAPS_PER_PHASE] + products[1:, _TAPS_PER_PHASE:]).ravel()
