"""Data augmentation of 16 kHz audio: reverberation, channel filters and noise."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from scipy import fft

from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE
from training.corpus import Corpus

Item = TypeVar("Item")


def scale_to_dbfs(samples: Floats, dbfs: float) -> Floats:
    """Return `samples` scaled to an RMS level of `dbfs`."""
    samples = samples.astype(np.float32, copy=False)
    return samples * float(10 ** (dbfs / 20) / np.sqrt(samples @ samples / len(samples) + 1e-14))


def apply_speed(samples: Floats, speed: float) -> Floats:
    """Return `samples` resampled to play at `speed`, which shifts pitch and formants together."""
    size = fft.next_fast_len(len(samples), real=True)
    resampled = fft.irfft(fft.rfft(samples.astype(np.float32), size), fft.next_fast_len(int(size / speed), real=True))
    return np.asarray(resampled[: len(samples) * len(resampled) // size])


class Augmenter:
    """Random augmentations, all drawn from the generator `rng`. Lengths are in samples."""

    def __init__(self, corpus: Corpus, rng: np.random.Generator) -> None:
        self.corpus, self.rng = corpus, rng

    def sample_bool(self, probability: float) -> bool:
        """Return True with `probability`."""
        return self.rng.random() < probability

    def choose(self, items: Sequence[Item]) -> Item:
        """Return a random element of `items`."""
        return items[int(self.rng.integers(len(items)))]

    def sample_excerpt(self, samples: Floats, length: int) -> Floats:
        """Return a random excerpt of `length`, often speed-perturbed. `samples` is looped if it is too short."""
        speed = float(np.exp(self.rng.uniform(-0.35, 0.35))) if self.sample_bool(0.7) else 1.0
        input_length = int(length * speed) + 1
        start = self.rng.integers(len(samples) - input_length if len(samples) > input_length else len(samples))
        excerpt = np.resize(
            np.concatenate((samples[start : start + input_length], samples[: min(start, input_length)])), input_length
        )
        return np.resize(excerpt.astype(np.float32) if speed == 1 else apply_speed(excerpt, speed), length)

    def apply_random_filter(self, samples: Floats, std_db: float, *, room: Floats | None = None) -> Floats:
        """Apply a smooth random frequency response scaled by `std_db`, and the impulse response `room`."""
        knots = np.geomspace(60, SAMPLE_RATE / 2, 12)
        gains = self.rng.normal(0, 0.6, len(knots)) + np.cumsum(self.rng.normal(0, 0.5, len(knots)))
        return self._filter(samples, knots, gains * std_db, room)

    def apply_bandpass(self, samples: Floats, low_hz: float, high_hz: float) -> Floats:
        """Keep the band from `low_hz` to `high_hz`, with a random roll-off."""
        below, above = self.rng.uniform(1.6, 5), self.rng.uniform(1.05, 1.35)
        knots = np.array([low_hz / below, low_hz, high_hz, high_hz * above])
        return self._filter(samples, knots, np.array([-50.0, 0, 0, -80]), None)

    def simulate_telephone(self, samples: Floats) -> Floats:
        """Apply a telephone band-pass filter, often with the signal-dependent noise of companding."""
        if self.sample_bool(0.6):
            samples = samples * (1 + self.rng.uniform(0.005, 0.03) * self.generate_white_noise(len(samples)))
        return self.apply_bandpass(samples, self.rng.uniform(80, 380), self.rng.uniform(3100, 3800))

    def sample_measured_rir(self) -> Floats:
        """Return a measured room impulse response (RIR), with its tail randomly attenuated."""
        response = self.choose(self.corpus.responses).astype(np.float32)
        response = response[max(0, int(np.abs(response).argmax()) - 20) :]
        seconds = np.arange(len(response), dtype=np.float32) / SAMPLE_RATE
        tail = np.exp(-seconds * self.rng.uniform(0, 14)) * np.where(seconds > 0.004, self.rng.uniform(0.4, 1.8), 1)
        return np.asarray(response * tail, np.float32)

    def generate_white_noise(self, length: int) -> Floats:
        """Return white noise of unit variance."""
        return self.rng.standard_normal(length, np.float32)

    def generate_hum(self, length: int) -> Floats:
        """Return a harmonic tone, like mains hum or a motor."""
        period = int(
            SAMPLE_RATE / (self.choose((50, 60, 100, 120)) if self.sample_bool(0.6) else self.rng.uniform(40, 500))
        )
        harmonics = np.arange(1, period // 2 + 1)
        spectrum = self.rng.lognormal(0, 1, len(harmonics)) / harmonics ** self.rng.uniform(0.7, 2.5)
        return np.resize(fft.irfft(np.r_[0, spectrum], period).astype(np.float32), length)

    def sample_background(self, length: int) -> Floats:
        """Return stationary noise: room tone, or white or filtered noise with optional hum."""
        kind = self.rng.random()
        if kind < 0.35:
            return self.sample_excerpt(self.choose(self.corpus.room_tones), length)
        noise = (
            self.generate_white_noise(length)
            if kind < 0.55
            else self.apply_random_filter(self.generate_white_noise(length), 9)
        )
        if kind > 0.85:
            return scale_to_dbfs(noise, 0) + scale_to_dbfs(self.generate_hum(length), self.rng.uniform(-10, 20))
        return noise

    def _filter(self, samples: Floats, knots_hz: Floats, gains_db: Floats, room: Floats | None) -> Floats:
        size = fft.next_fast_len(len(samples) + (0 if room is None else len(room)) + 256, real=True)
        coarse = 10 ** (np.interp(np.log(np.linspace(1, SAMPLE_RATE / 2, 2048)), np.log(knots_hz), gains_db) / 20)
        spectrum = fft.rfft(samples.astype(np.float32, copy=False), size)
        spectrum *= coarse.astype(np.float32)[np.arange(len(spectrum)) * len(coarse) // len(spectrum)]
        if room is not None:
            spectrum *= fft.rfft(room, size)
        return np.asarray(fft.irfft(spectrum, size)[: len(samples)])
