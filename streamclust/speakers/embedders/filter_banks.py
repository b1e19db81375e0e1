"""Kaldi's log-mel filter banks, which the pretrained voice model was trained on."""

import numpy as np

from streamclust.core.types import Floats
from streamclust.core.units import FRAMES_PER_SECOND, SAMPLE_RATE
from streamclust.kernels.arithmetic import PANEL_WIDTH, apply_affine, pack_weights

BANDS = 80
_FRAME_LENGTH, _FRAME_SHIFT, _FFT_SIZE = 400, SAMPLE_RATE // FRAMES_PER_SECOND, 512
_PREEMPHASIS, _LOW_HZ = 0.97, 20
_POVEY_WINDOW = (np.hanning(_FRAME_LENGTH) ** 0.85).astype(np.float32)


def _build_filters() -> Floats:
    """Return `(bins, BANDS)` filters that are triangular on the mel scale."""
    edges = np.linspace(np.log1p(_LOW_HZ / 700), np.log1p(SAMPLE_RATE / 2 / 700), BANDS + 2)
    mels = np.log1p(np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE) / 700)
    return np.array([np.interp(mels, edges[band : band + 3], [0, 1, 0]) for band in range(BANDS)], np.float32).T


_FILTERS = pack_weights(_build_filters())


def compute_mel_energies(samples: Floats) -> Floats:
    """Return the `(frames, BANDS)` energies of each whole 25 ms frame of `samples`, 10 ms apart."""
    frames = np.lib.stride_tricks.sliding_window_view(samples, _FRAME_LENGTH)[::_FRAME_SHIFT]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames[:, 1:] -= _PREEMPHASIS * frames[:, :-1]
    spectra = np.fft.rfft(frames * _POVEY_WINDOW, _FFT_SIZE)
    energies = np.empty((len(frames), len(_FILTERS) * PANEL_WIDTH), np.float32)
    powers = np.square(spectra.real) + np.square(spectra.imag)
    apply_affine(powers, len(frames), _FILTERS, energies)  # BLAS's idle threads would busy-wait
    return energies[:, :BANDS]
