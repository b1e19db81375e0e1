"""The feature chain: wavelet band, MFCC, deltas."""

import numpy as np

from streamclust.core.types import Floats
from streamclust.features.config import MfccConfig
from streamclust.features.deltas import Deltas
from streamclust.features.mfcc import Mfcc
from streamclust.features.wavelet import WaveletBand


class FeatureExtractor:
    """Converts mono samples at `config.sample_rate` to float32 frames `(frames, config.values)`.

    Block sizes do not affect the frames. They lag the samples by `config.deltas * config.delta_width` frames until
    `flush`, which ends the stream.
    """

    def __init__(self, config: MfccConfig) -> None:
        self.config = config
        self._bands = [WaveletBand(config.wavelet) for _ in range(config.wavelet_level)] if config.wavelet else []
        self._mfcc = Mfcc(config)
        self._deltas = [Deltas(config.coefficients, config.delta_width) for _ in range(config.deltas)]

    def feed(self, samples: Floats) -> Floats:
        """Return the frames that these samples complete."""
        for band in self._bands:
            samples = band.feed(samples)
        frames = self._mfcc.feed(samples)
        for deltas in self._deltas:
            frames = deltas.feed(frames)
        return frames

    def flush(self) -> Floats:
        """Return the frames that were waiting for later samples."""
        samples: Floats = np.empty(0, np.float32)
        for band in self._bands:
            samples = band.flush(samples)
        frames = np.concatenate((self._mfcc.feed(samples), self._mfcc.flush()))
        for deltas in self._deltas:
            frames = deltas.flush(frames)
        return frames


def extract_features(samples: Floats, config: MfccConfig) -> Floats:
    """Return the features of a whole recording.

    >>> extract_features(np.zeros(16000, np.float32), MfccConfig()).shape
    (100, 36)
    """
    extractor = FeatureExtractor(config)
    step = 10 * config.sample_rate  # keeps the intermediate arrays in the CPU's cache
    blocks = [extractor.feed(samples[start : start + step]) for start in range(0, len(samples), step)]
    return np.concatenate((*blocks, extractor.flush()))
