"""Features beside the cepstrum: levels over the noise floor, tonality, stationarity and pitch."""

from typing import Any

import numpy as np

from streamclust.core.types import Floats, Ints
from streamclust.kernels import kernel
from streamclust.kernels.arithmetic import allocate_aligned, apply_affine, log, pack_weights
from streamclust.kernels.simd import LANES, load, maximum, minimum, reduce_max, reduce_sum, sqrt, store

# Column offsets in a frame of cues. Each band has a level, an SNR, a ripple, and correlations at two lags.
BAND_COUNT = 4
LEVEL, OVER_FLOOR, UNDER_PEAK = 0, 5, 10
RIPPLE, STEADY_SHORT, STEADY_LONG = 11, 15, 19
VOICING, PITCH = 23, 24
CUE_COUNT = 25
ALL_OVER_FLOOR = OVER_FLOOR + BAND_COUNT

_FIRST_BIN, _BINS, _SMOOTHING_RADIUS = 6, 128, 4
SPECTRUM_BINS = 144
_BAND_STARTS = (0, 16, 32, 64, 128)  # 190, 690, 1190, 2190 and 4190 Hz
_SHORT_LAG, _LONG_LAG, _HISTORY_FRAMES = 3, 10, 16
_FLOOR_RISE_DB, _PEAK_FALL_DB, _SMOOTHING = 0.015, 0.06, 0.15  # per frame
_MIN_POWER = 1e-8
_PITCHES_HZ = np.geomspace(62, 440, 64)
_OCTAVES_PER_STEP = float(np.log2(_PITCHES_HZ[1] / _PITCHES_HZ[0]))
_PITCH_BINS, _BIN_HZ = 64, 31.25
_BATCH_SIZE = 10


def _build_comb_filters() -> Floats:
    """Return packed weights that peak on the first dozen harmonics of each candidate pitch."""
    harmonic = (_FIRST_BIN + np.arange(_PITCH_BINS))[:, None] * _BIN_HZ / _PITCHES_HZ
    combs = np.cos(2 * np.pi * harmonic) * np.exp(-np.square(harmonic / 10))
    return pack_weights(combs / np.linalg.norm(combs, axis=0))


_COMBS = _build_comb_filters()


def create_cue_state() -> tuple[Floats, Floats, Floats, Floats, Ints]:
    """Return the state that `compute_cues` keeps between the calls for one stream."""
    return (
        _COMBS,
        allocate_aligned(_HISTORY_FRAMES, _BINS),
        allocate_aligned(_HISTORY_FRAMES, LANES),
        allocate_aligned(3, LANES),
        np.zeros(1, np.int64),
    )


@kernel
def compute_cues(spectra: Floats, cepstra: Floats, state: tuple[Any, ...], out: Floats) -> None:
    """Write each frame's cues into `out`, then its cepstrum. `spectra` are `SPECTRUM_BINS` powers of 512 at 16 kHz.

    Levels are in decibels, for each band and then for all. A floor follows its level down at once and up at
    1.5 dB/s; the peak follows up at once and down at 6 dB/s, so both forget within a minute. Ripple is the spectrum
    over its local mean, and steadiness its correlation with the ripple of 30 and 100 ms before. Pitch is in octaves
    from the middle of its range, and voicing is how well its harmonics match the ripple.
    """
    # `ripples` and their `norms` are ring buffers of recent frames. `levels` is the smoothed level, floor and peak.
    combs, ripples, norms, levels, frame_count = state
    magnitudes, sums = np.empty((1, SPECTRUM_BINS), np.float32), np.zeros((5, LANES), np.float32)
    batch_ripples = np.empty((_BATCH_SIZE, _BINS), np.float32)
    matches = np.empty((_BATCH_SIZE, _PITCH_BINS), np.float32)
    for first in range(0, len(out), _BATCH_SIZE):
        count = min(_BATCH_SIZE, len(out) - first)
        for row in range(count):
            t, slot = first + row, frame_count[0] & (_HISTORY_FRAMES - 1)
            short, long = (slot - _SHORT_LAG) & (_HISTORY_FRAMES - 1), (slot - _LONG_LAG) & (_HISTORY_FRAMES - 1)
            for k in range(0, SPECTRUM_BINS, LANES):
                store(magnitudes, (0, k), sqrt(load(spectra, (t, k)) + _MIN_POWER))
            sums[0, BAND_COUNT] = 0
            for band in range(BAND_COUNT):
                power = square = short_product = long_product = load(levels, (0, 0)) * 0
                for k in range(_BAND_STARTS[band], _BAND_STARTS[band + 1], LANES):
                    magnitude = local_sum = load(magnitudes, (0, _FIRST_BIN + k))
                    for step in range(1, _SMOOTHING_RADIUS + 1):
                        local_sum += load(magnitudes, (0, _FIRST_BIN + k - step)) + load(
                            magnitudes, (0, _FIRST_BIN + k + step)
                        )
                    ripple = magnitude * (2 * _SMOOTHING_RADIUS + 1) / local_sum - 1
                    store(ripples, (slot, k), ripple)
                    store(batch_ripples, (row, k), ripple)
                    power += magnitude * magnitude
                    square += ripple * ripple
                    short_product += ripple * load(ripples, (short, k))
                    long_product += ripple * load(ripples, (long, k))
                scale = np.float32(1 / (_BAND_STARTS[band + 1] - _BAND_STARTS[band]))
                sums[0, band], sums[1, band] = reduce_sum(power), reduce_sum(square) * scale
                sums[2, band], sums[3, band] = reduce_sum(short_product) * scale, reduce_sum(long_product) * scale
                sums[0, BAND_COUNT] += sums[0, band]
            level = log(load(sums, (0, 0)) + _MIN_POWER) * (10 / np.log(10))
            if not frame_count[0]:
                for state_row in range(3):
                    store(levels, (state_row, 0), level)
            smooth = load(levels, (0, 0)) * (1 - _SMOOTHING) + level * _SMOOTHING
            floor = minimum(load(levels, (1, 0)) + _FLOOR_RISE_DB, smooth)
            peak = maximum(load(levels, (2, 0)) - _PEAK_FALL_DB, level)
            norm = sqrt(load(sums, (1, 0)))
            store(levels, (0, 0), smooth)
            store(levels, (1, 0), floor)
            store(levels, (2, 0), peak)
            store(norms, (slot, 0), norm)
            # Each store runs past its own columns, into those that a later one fills.
            store(out, (t, LEVEL), level)
            store(out, (t, OVER_FLOOR), level - floor)
            out[t, UNDER_PEAK] = out[t, LEVEL + BAND_COUNT] - levels[2, BAND_COUNT]
            store(out, (t, RIPPLE), norm)
            store(out, (t, STEADY_SHORT), load(sums, (2, 0)) / (norm * load(norms, (short, 0)) + 0.01))
            store(out, (t, STEADY_LONG), load(sums, (3, 0)) / (norm * load(norms, (long, 0)) + 0.01))
            for j in range(cepstra.shape[1]):
                out[t, np.uint64(CUE_COUNT + j)] = cepstra[t, j]
            frame_count[0] += 1
        apply_affine(batch_ripples, count, combs, matches)
        for row in range(count):
            peaks = load(matches, (row, 0))
            for k in range(LANES, _PITCH_BINS, LANES):
                peaks = maximum(peaks, load(matches, (row, k)))
            voicing, best = reduce_max(peaks), 0
            while best < _PITCH_BINS - 1 and matches[row, best] < voicing:
                best += 1
            out[first + row, VOICING], out[first + row, PITCH] = voicing, (best - _PITCH_BINS // 2) * _OCTAVES_PER_STEP
