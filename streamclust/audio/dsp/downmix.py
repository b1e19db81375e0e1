"""Downmixing to mono without the cancellation and attenuation of a plain average."""

import numpy as np

from streamclust.core.types import Floats

_PERIODS_PER_SECOND = 5
_PROBES_PER_PERIOD = 800
# Per period, which gives the covariance a time constant of 10 s.
_COVARIANCE_DECAY = 0.98
# Hysteresis: polarities change only if that multiplies the power by this factor.
_MIN_FLIP_GAIN = 4.0
# A channel that never came within 30 dB of the loudest is unused.
_UNUSED_POWER_RATIO = 1e-3


class Downmixer:
    """Averages channels, inverting any that would cancel the others. Unused channels don't lower the level.

    The weights change at fixed counts of samples, and from earlier audio alone. So the result is causal, has no
    delay, and does not depend on block sizes.
    """

    def __init__(self, sample_rate: int, channels: int) -> None:
        self.channels = channels
        self._period = sample_rate // _PERIODS_PER_SECOND
        self._stride = self._period // _PROBES_PER_PERIOD
        self._position = 0
        self._probes = np.zeros((channels, -(-self._period // self._stride)), np.float32)
        self._covariance = np.zeros((channels, channels))
        self._peak_power = np.zeros(channels)
        self._signs = np.ones(channels)
        self._weights = [1 / channels] * channels

    def feed(self, samples: Floats) -> Floats:
        """Mix float32 `(samples, channels)` into `(samples,)`."""
        mono = np.empty(len(samples), np.float32)
        offset = 0
        while offset < len(samples):
            part = samples[offset : offset + self._period - self._position].T
            mixed = mono[offset : offset + part.shape[1]]
            np.multiply(part[0], self._weights[0], out=mixed)
            for channel in range(1, self.channels):
                mixed += part[channel] * self._weights[channel]
            self._collect_probes(part)
            offset += len(mixed)
        return mono

    def _collect_probes(self, part: Floats) -> None:
        probes = part[:, -self._position % self._stride :: self._stride]
        first = -(-self._position // self._stride)
        self._probes[:, first : first + probes.shape[1]] = probes
        self._position = (self._position + part.shape[1]) % self._period
        if self._position == 0:
            self._update_weights()

    def _update_weights(self) -> None:
        centred = self._probes - self._probes.sum(axis=1, keepdims=True) / self._probes.shape[1]
        latest = centred @ centred.T
        self._covariance = covariance = _COVARIANCE_DECAY * self._covariance + latest
        aligned = np.copysign(1.0, covariance[covariance.diagonal().argmax()])
        if aligned @ covariance @ aligned > _MIN_FLIP_GAIN * abs(self._signs @ covariance @ self._signs):
            self._signs = aligned * aligned[0]
        self._peak_power = np.maximum(self._peak_power, latest.diagonal())
        used = np.count_nonzero(self._peak_power >= _UNUSED_POWER_RATIO * self._peak_power.max())
        self._weights = (self._signs / used).tolist()
