"""A label set's features: for each tick, the spectral shape and its dynamics in a window around that tick.

Label sets that users have trained depend on every number here. A change needs a new `VERSION`, with this one kept.
"""

from typing import NamedTuple

import numpy as np

from streamclust.core.types import Floats, Ints
from streamclust.core.units import FRAMES_PER_TICK, SAMPLE_RATE, SAMPLES_PER_TICK
from streamclust.features.config import MfccConfig
from streamclust.features.extractor import extract_features
from streamclust.kernels import kernel

VERSION = 1
WAVELET = "db4"
MAX_CHUNK_SAMPLES = 10 * SAMPLE_RATE
CONTEXT_TICKS = 3  # on each side of a row's own tick
# A tick `PAUSE_DB` below the peak is a pause. Levels are clamped at `_FLOOR_DB` below the peak.
PAUSE_DB, _FLOOR_DB = 25, 60
# A frame that is this much quieter counts a tenth as much.
_WEIGHT_DB = 40
# The cepstral coefficients, how many of them have individual variance features, and each group's first index.
_COEFFICIENTS, _INDIVIDUAL_COEFFICIENTS = 40, 20
_GROUPS = (0, 1, 4, 8, 13, 18, 24, 32, _COEFFICIENTS)

VALUES = 99
# For each value, a difference too small to mean anything: cepstra are in decibels, and the rest are logarithms.
RESOLUTION = np.where(np.arange(VALUES) < _COEFFICIENTS - 1, 1.5, 0.1)


class FeatureChunk(NamedTuple):
    """At most `MAX_CHUNK_SAMPLES` of audio: its `rows` (ticks, VALUES), its length, and its levels in dBFS."""

    rows: Floats
    seconds: float
    floor_db: float
    peak_db: float


def create_mfcc_config(wavelet: str | None = None) -> MfccConfig:
    """Return the MFCC configuration of clip features."""
    return MfccConfig(
        frame_length_ms=32.0, mel_bands=64, first_coefficient=0, coefficients=_COEFFICIENTS, deltas=1, wavelet=wavelet
    )


def extract_chunks(samples: Floats, features: MfccConfig) -> list[FeatureChunk]:
    """Split 16 kHz mono `samples` into equal chunks, and return the features of each."""
    parts = np.array_split(samples, -(-len(samples) // MAX_CHUNK_SAMPLES)) if len(samples) else []
    return [
        FeatureChunk(_extract_rows(part, features), len(part) / SAMPLE_RATE, *_compute_level_range(part))
        for part in parts
    ]


def compute_tick_levels(samples: Floats) -> Floats:
    """Return the level in dBFS of each tick of `samples`, which must be whole ticks."""
    return np.asarray(10 * np.log10(samples.reshape(-1, SAMPLES_PER_TICK).var(axis=1) + 1e-12))


def compute_window_bounds(ticks: Ints, frame_count: int) -> Ints:
    """Return the `(ticks, 2)` start and end frames of each tick's window, clipped to `frame_count`."""
    return np.clip((ticks[:, None] + np.array([-CONTEXT_TICKS, CONTEXT_TICKS + 1])) * FRAMES_PER_TICK, 0, frame_count)


def compute_feature_rows(frames: Floats, windows: Ints, peaks: Floats, features: MfccConfig) -> Floats:
    """Return the `(windows, VALUES)` features of `windows` in `frames`. `peaks` is the maximum c0 near each window.

    A row has the weighted means and deviations of the cepstra and deltas, and statistics of the level's envelope. All
    are invariant to gain.
    """
    return _compute_window_features(frames, windows, peaks, features.mel_bands**0.5)


def _compute_level_range(samples: Floats) -> tuple[float, float]:
    """Return the minimum and maximum tick level in dBFS."""
    levels = compute_tick_levels(np.resize(samples, max(1, len(samples) // SAMPLES_PER_TICK) * SAMPLES_PER_TICK))
    return float(levels.min()), float(levels.max())


def _extract_rows(samples: Floats, features: MfccConfig) -> Floats:
    """Return one feature row for each tick that is not a pause, and at least one."""
    frames = extract_features(samples, features)
    frames = np.resize(frames, (max(1, len(frames) // FRAMES_PER_TICK) * FRAMES_PER_TICK, features.values))
    peaks = frames[:, 0].reshape(-1, FRAMES_PER_TICK).max(axis=1)
    ticks = np.flatnonzero(peaks > peaks.max() - PAUSE_DB * features.mel_bands**0.5)
    return compute_feature_rows(
        frames, compute_window_bounds(ticks, len(frames)), np.full(len(ticks), peaks.max()), features
    )


@kernel
def _compute_window_features(frames: Floats, windows: Ints, peaks: Floats, c0_per_db: float) -> Floats:
    rows, size = np.empty((len(windows), VALUES), np.float32), np.uint64(_COEFFICIENTS)
    mean, square, delta_square, step_square = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    for row in range(len(windows)):
        first, end = windows[row]
        for j in range(size):
            mean[j] = square[j] = delta_square[j] = step_square[j] = 0
        # The level's sums, with weights and without.
        weights = weighted_level = weighted_square = weighted_step = 0.0
        level_sum = level_square = slope_magnitude = slope_square = slope_cube = 0.0
        for t in range(first, end):
            frame, previous = frames[t], frames[max(0, t - 1)]
            level, slope = max((frame[0] - peaks[row]) / c0_per_db, -_FLOOR_DB), frame[size] / c0_per_db
            step = level - max((previous[0] - peaks[row]) / c0_per_db, -_FLOOR_DB)
            weight = np.exp(level * (np.log(10) / _WEIGHT_DB))
            for j in range(size):
                mean[j] += weight * frame[j]
                square[j] += weight * frame[j] * frame[j]
                delta_square[j] += weight * frame[size + j] * frame[size + j]
                step_square[j] += weight * (frame[j] - previous[j]) ** 2
            weights += weight
            weighted_level += weight * level
            weighted_square += weight * level**2
            weighted_step += weight * step**2
            level_sum, level_square = level_sum + level, level_square + level**2
            slope_magnitude += abs(slope)
            slope_square, slope_cube = slope_square + slope**2, slope_cube + slope**3
        mean[0] = weighted_level * c0_per_db
        square[0], step_square[0] = weighted_square * c0_per_db**2, weighted_step * c0_per_db**2
        out, count, column = rows[row], end - first, _COEFFICIENTS - 1
        for j in range(column):
            out[j] = mean[j + 1] / weights
        for j in range(_INDIVIDUAL_COEFFICIENTS):
            out[column + j] = square[j] / weights - (mean[j] / weights) ** 2
            out[column + _INDIVIDUAL_COEFFICIENTS + j] = delta_square[j] / weights
        column += 2 * _INDIVIDUAL_COEFFICIENTS
        for sums, first_group in ((square, 3), (delta_square, 5), (step_square, 0)):
            for group in range(first_group, len(_GROUPS) - 1):
                members = sums[_GROUPS[group] : _GROUPS[group + 1]]
                out[column] = sum(members) / len(members) / weights  # numba's `mean` would load 20 MB of SciPy
                column += 1
        out[column] = (level_square / count - (level_sum / count) ** 2) * c0_per_db**2
        out[column + 1] = ((weighted_level / weights - level_sum / count) * c0_per_db) ** 2
        out[column + 2] = (slope_magnitude / count * c0_per_db) ** 2
        for j in range(_COEFFICIENTS - 1, VALUES - 1):
            out[j] = np.log1p(np.sqrt(max(out[j], 0)))
        out[VALUES - 1] = slope_cube / count / (slope_square / count + 1e-3) ** 1.5  # the attack
    return rows
