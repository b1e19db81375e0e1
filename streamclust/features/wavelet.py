"""The approximation band of a discrete wavelet transform, computed as samples arrive."""

import numpy as np

from streamclust.core.errors import StreamclustError
from streamclust.core.types import Floats
from streamclust.kernels import kernel


class WaveletBand:
    """One level: low-pass and halve the rate. Equal to `pywt.dwt(samples, wavelet, mode="zero")[0]`."""

    def __init__(self, wavelet: str) -> None:
        import pywt  # only wavelet models pay for the import

        try:
            self._taps = np.array(pywt.Wavelet(wavelet).dec_lo[::-1], np.float32)
        except (ValueError, TypeError):
            raise StreamclustError(f"unknown wavelet {wavelet!r}: use a discrete one, such as db4 or haar") from None
        self._pending: Floats = np.zeros(len(self._taps) - 2, np.float32)
        self._started = False

    def feed(self, samples: Floats) -> Floats:
        """Return the band samples that `samples` complete, about half as many."""
        self._started |= len(samples) > 0
        audio = np.concatenate((self._pending, samples), dtype=np.float32)
        band = np.zeros((len(audio) - len(self._taps) + 2) // 2, np.float32)
        _filter_and_decimate(audio, self._taps, band)
        self._pending = audio[2 * len(band) :].copy()
        return band

    def flush(self, samples: Floats) -> Floats:
        """Feed the last `samples`, and return the rest of the band, with the filter's tail."""
        band = self.feed(samples)
        return np.concatenate((band, self.feed(np.zeros(len(self._taps) - 1, np.float32)))) if self._started else band


@kernel
def _filter_and_decimate(audio: Floats, taps: Floats, band: Floats) -> None:
    for k in range(len(taps)):
        shifted, tap = audio[k:], taps[k]
        for i in range(len(band)):
            band[i] += tap * shifted[2 * i]
