"""Incremental MFCC: pre-emphasis, Hann window, power spectrum, mel filters, decibels, DCT."""

from functools import cache
from typing import Any

import numpy as np

from streamclust.core.types import Floats, Ints
from streamclust.features.config import MfccConfig
from streamclust.kernels import kernel
from streamclust.kernels.arithmetic import allocate_aligned, log
from streamclust.kernels.simd import LANES, load, maximum, splat, store, transpose

_MIN_POWER = 1e-10
_PADDING = np.zeros(LANES, np.float32)  # the kernel reads LANES samples at a time


def compute_mel_edges(config: MfccConfig) -> Floats:
    """Return the low edge, each band's peak and the high edge in Hz, evenly spaced on HTK's mel scale."""
    low, high = np.log1p(config.low_hz / 700), np.log1p(min(config.high_hz, config.band_rate / 2) / 700)
    return np.asarray(700 * np.expm1(np.linspace(low, high, config.mel_bands + 2)))


def compute_mel_filters(config: MfccConfig) -> Floats:
    """Return `(bands, bins)` triangular filters of height 1."""
    edges = compute_mel_edges(config)
    hertz = np.arange(config.fft_size // 2 + 1) * config.band_rate / config.fft_size
    return np.array([np.interp(hertz, edges[i : i + 3], [0, 1, 0]) for i in range(config.mel_bands)])


def compute_dct_basis(config: MfccConfig) -> Floats:
    """Return the rows of the orthonormal DCT-II that the settings keep. Shape `(coefficients, bands)`."""
    orders = config.first_coefficient + np.arange(config.coefficients)[:, None]
    cosines = np.cos(np.pi * orders * (np.arange(config.mel_bands) + 0.5) / config.mel_bands)
    return np.asarray(cosines * np.sqrt(np.where(orders, 2, 1) / config.mel_bands))


@cache
def _build_tables(config: MfccConfig) -> tuple[Floats, Ints, Floats, Floats, Ints, Floats]:
    size = config.fft_size
    # The real FFT is a complex one of half the size; halving the window here undoes the doubling in `_compute_power`.
    window = 0.25 - 0.25 * np.cos(2 * np.pi * np.arange(config.frame_length) / config.frame_length)
    bits = size.bit_length() - 2
    bit_reversed = np.array([2 * int(f"{i // 2:0{bits}b}"[::-1], 2) + i % 2 for i in range(size)])
    angles = -2 * np.pi * np.arange(size // 2 + 1) / size
    filters = compute_mel_filters(config)
    spans = np.array([(bins[0], bins[-1] + 1) if len(bins) else (0, 0) for bins in map(np.flatnonzero, filters)])
    return (
        window.astype(np.float32),
        bit_reversed,
        np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32),
        filters.astype(np.float32),
        spans,
        np.pad(compute_dct_basis(config) * 10 / np.log(10), ((0, 3), (0, 0))).astype(np.float32),
    )


class Mfcc:
    """Converts samples at `config.band_rate` to cepstra.

    Frame `t` ends with sample `(t + 1) * frame_shift - 1`, so it never waits for later audio. The first frames are
    padded with copies of the first sample, so that a DC offset causes no click.
    """

    def __init__(self, config: MfccConfig) -> None:
        self._shift = config.frame_shift
        self._overlap = config.frame_length - config.frame_shift
        range_db = config.dynamic_range_db
        floor_ratio = 0.0 if range_db is None else 10 ** (-range_db / 10) / config.mel_bands
        work = allocate_aligned(config.fft_size + config.fft_size // 2 + 1 + config.mel_bands + LANES, LANES)
        self.arguments = (
            config.coefficients,
            self._shift,
            config.preemphasis,
            floor_ratio,
            work,
            *_build_tables(config),
        )
        self._pending: Floats = np.empty(0, np.float32)

    def feed(self, samples: Floats) -> Floats:
        """Return the `(frames, coefficients)` cepstra that `samples` complete."""
        return compute_cepstra(*self.buffer_samples(samples), 0, self.arguments)[0]

    def buffer_samples(self, samples: Floats) -> tuple[Floats, int]:
        """Return the audio of the frames that `samples` complete, and their count, for `compute_cepstra`."""
        if not len(self._pending):
            self._pending = np.repeat(samples[:1], self._overlap + 1)
        audio = np.concatenate((self._pending, samples, _PADDING), dtype=np.float32)
        frames = max(0, len(audio) - LANES - self._overlap - 1) // self._shift
        self._pending = audio[frames * self._shift : -LANES]
        return audio, frames

    def flush(self) -> Floats:
        """Return the incomplete last frame, padded with copies of the last sample."""
        missing = -max(0, len(self._pending) - self._overlap - 1) % self._shift
        return self.feed(np.repeat(self._pending[-1:], missing))


@kernel
def _compute_fft(work: Floats, size: int, twiddles: Floats) -> None:
    """Transform `size / 2` complex values in place. Rows alternate real and imaginary, in bit-reversed order."""
    half = 2
    while half < size:
        for offset in range(0, half, 2):
            twiddle_index = offset * size // (2 * half)
            cos, sin = splat(twiddles[twiddle_index, 0]), splat(twiddles[twiddle_index, 1])
            for a in range(offset, size, 2 * half):
                b = a + half
                ar, ai, br, bi = load(work, (a, 0)), load(work, (a + 1, 0)), load(work, (b, 0)), load(work, (b + 1, 0))
                real, imaginary = br * cos - bi * sin, br * sin + bi * cos
                store(work, (a, 0), ar + real)
                store(work, (a + 1, 0), ai + imaginary)
                store(work, (b, 0), ar - real)
                store(work, (b + 1, 0), ai - imaginary)
        half *= 2


@kernel
def _compute_power(work: Floats, size: int, twiddles: Floats) -> None:
    """Separate the even and odd samples' spectra, and write each bin's power from row `size` on."""
    for k in range(size // 4 + 1):
        a, b = 2 * k, (size - 2 * k) & (size - 1)
        ar, ai, br, bi = load(work, (a, 0)), load(work, (a + 1, 0)), load(work, (b, 0)), load(work, (b + 1, 0))
        even_real, even_imaginary = ar + br, ai - bi
        odd_real = (ai + bi) * twiddles[k, 0] - (br - ar) * twiddles[k, 1]
        odd_imaginary = (ai + bi) * twiddles[k, 1] + (br - ar) * twiddles[k, 0]
        real, imaginary = even_real + odd_real, even_imaginary + odd_imaginary
        store(work, (size + k, 0), real * real + imaginary * imaginary)
        real, imaginary = even_real - odd_real, even_imaginary - odd_imaginary
        store(work, (size + size // 2 - k, 0), real * real + imaginary * imaginary)


@kernel
def compute_cepstra(audio: Floats, frames: int, bins: int, arguments: tuple[Any, ...]) -> tuple[Floats, Floats]:
    """Return the cepstra of `Mfcc.buffer_samples`, and the power in their lowest `bins`, a multiple of `LANES`.

    Each lane holds one frame. The rows of `work` are the FFT, the power, the bands and a square of scratch.
    """
    coefficients, shift, preemphasis, floor_ratio, work, window, bit_reversed, twiddles, filters, spans, basis = (
        arguments
    )
    cepstra, spectra = np.empty((frames, coefficients), np.float32), np.empty((frames, bins), np.float32)
    size, bands = len(bit_reversed), len(filters)
    first_band, scratch = size + size // 2 + 1, len(work) - LANES
    for first in range(0, len(cepstra), LANES):
        count = min(LANES, len(cepstra) - first)
        previous = splat(0)
        for i in range(len(window) + 1):
            if i % LANES == 0:
                transpose(audio, (first * shift + i, shift, count), work, (scratch * LANES, LANES, LANES))
            sample = load(work, (scratch + i % LANES, 0))
            if i:
                store(work, (bit_reversed[i - 1], 0), (sample - previous * preemphasis) * window[i - 1])
            previous = sample
        for i in range(len(window), size):
            store(work, (bit_reversed[i], 0), splat(0))
        _compute_fft(work, size, twiddles)
        _compute_power(work, size, twiddles)
        for k in range(0, bins, LANES):
            transpose(work, ((size + k) * LANES, LANES, LANES), spectra, (first * bins + k, bins, count))
        all_bands = splat(0)
        for band in range(bands):
            energy = splat(0)
            for k in range(np.uint64(spans[band, 0]), np.uint64(spans[band, 1])):
                energy += load(work, (size + np.int64(k), 0)) * filters[band, k]
            store(work, (first_band + band, 0), energy)
            all_bands += energy
        for row in range(first_band, first_band + bands):
            store(work, (row, 0), log(maximum(load(work, (row, 0)) + all_bands * floor_ratio, _MIN_POWER)))
        # Four orders at a time, so that an addition need not wait for the one before.
        for order in range(0, cepstra.shape[1], 4):
            a = b = c = d = splat(0)
            for band in range(bands):
                level = load(work, (first_band + band, 0))
                a, b = a + level * basis[order, band], b + level * basis[order + 1, band]
                c, d = c + level * basis[order + 2, band], d + level * basis[order + 3, band]
            for row, coefficient in enumerate((a, b, c, d)):
                store(work, (scratch + row, 0), coefficient)
            for row in range(min(4, cepstra.shape[1] - order)):
                for lane in range(count):
                    cepstra[np.uint64(first + lane), np.uint64(order + row)] = work[np.uint64(scratch + row), lane]
    return cepstra, spectra
