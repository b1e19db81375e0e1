"""Music features that do not depend on the instruments: rhythm and chroma."""

import numpy as np

from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE

_LAGS = slice(10, 300)  # frames
_WINDOW_SAMPLES = 4096
_LOW_HZ, _HIGH_HZ, _BINS_PER_OCTAVE = 100, 2500, 36
_FREQUENCIES = np.fft.rfftfreq(_WINDOW_SAMPLES, 1 / SAMPLE_RATE)
_BINS = slice(*np.searchsorted(_FREQUENCIES, [_LOW_HZ, _HIGH_HZ]))
_PITCH_CLASSES = np.rint(_BINS_PER_OCTAVE * np.log2(_FREQUENCIES[_BINS] / 440)).astype(int) % _BINS_PER_OCTAVE


def compute_rhythm(cepstra: Floats) -> Floats:
    """Return the autocorrelation of the onset strength in up to 20 s of `cepstra`, at lags of 0.1 to 3 s."""
    flux = np.linalg.norm(cepstra[2:] - cepstra[:-2], axis=1)
    onsets = _compute_moving_average(flux, 3) - _compute_moving_average(flux, 51)
    autocorrelation = np.fft.irfft(np.abs(np.fft.rfft(onsets, 4096)) ** 2)
    return autocorrelation[_LAGS] / (autocorrelation[0] + 1e-9)


def compute_chroma(samples: Floats) -> Floats:
    """Return the spectral peak strength of each pitch class (a third of a semitone), relative to its neighbours."""
    windows = np.resize(samples, (max(1, len(samples) // _WINDOW_SAMPLES), _WINDOW_SAMPLES))
    windows = windows * np.hanning(_WINDOW_SAMPLES).astype(np.float32)
    spectra = np.abs(np.fft.rfft(windows))[:, _BINS] + 1e-5
    peaks = np.maximum(spectra / _compute_moving_average(spectra, 25) - 1.5, 0).mean(axis=0)
    strengths = (peaks - _compute_moving_average(peaks, 31)) / np.sqrt(_FREQUENCIES[_BINS])
    return np.bincount(_PITCH_CLASSES, strengths).astype(float)


def _compute_moving_average(values: Floats, width: int) -> Floats:
    """Return the centred moving average of an odd `width` along the last axis of `values`."""
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(width // 2 + 1, width // 2)], "symmetric")
    sums = padded.cumsum(axis=-1, dtype=np.float64)
    return (sums[..., width:] - sums[..., :-width]) / width
