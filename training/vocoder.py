"""A source-filter vocoder that turns the corpus's read speech into song, shouts and whispers.

Song and shouts come from the same vocoder, so that a model can't tell song from speech by its artefacts.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, signal

from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE
from training.augment import Augmenter

MAJOR_SCALE = np.array([0, 2, 4, 5, 7, 9, 11])
_HOP = 256
_WINDOW = np.sin(np.pi * np.arange(2 * _HOP, dtype=np.float32) / (2 * _HOP))
_BIN_HZ = np.linspace(0, SAMPLE_RATE / 2, _HOP + 1, dtype=np.float32)
_MIN_LAG, _MAX_LAG = SAMPLE_RATE // 420, SAMPLE_RATE // 75
_ENVELOPE_BINS = 13


class _Frames(NamedTuple):
    envelopes: Floats  # (frames, bins) of power
    semitones: Floats  # (frames,) of pitch, above 110 Hz
    voicing: Floats  # (frames,) from 0 to 1


def convert_to_whisper(augmenter: Augmenter, speech: Floats) -> Floats:
    """Return `speech` with noise excitation and an attenuated first formant."""
    frames, corner_hz = _extract_frames(speech), augmenter.rng.uniform(400, 1400)
    envelopes = frames.envelopes / (1 + (corner_hz / (_BIN_HZ + 30)) ** 4)
    return _synthesize(augmenter, _Frames(envelopes, frames.semitones, 0 * frames.voicing), len(speech))


def convert_to_shout(augmenter: Augmenter, speech: Floats) -> Floats:
    """Return `speech` with a higher and wider pitch range, a flatter spectrum and slightly longer vowels."""
    rng, frames = augmenter.rng, _extract_frames(speech)
    median_pitch = np.median(frames.semitones)
    semitones = min(median_pitch + rng.uniform(2, 13), 25) + (frames.semitones - median_pitch).clip(
        -7, 7
    ) * rng.uniform(0.7, 1.6)
    tilt = 1 + (np.minimum(_BIN_HZ, 2500) / 500) ** 2
    louder = _Frames(frames.envelopes * tilt ** rng.uniform(0.2, 1), semitones, frames.voicing)
    return _synthesize(augmenter, _apply_time_stretch(louder, 1 + rng.uniform(0, 0.5) * frames.voicing), len(speech))


def convert_to_song(augmenter: Augmenter, speech: Floats) -> Floats:
    """Return the syllables of `speech` as a melody: each vowel is held on a note, with glides and vibrato."""
    rng, frames = augmenter.rng, _extract_frames(speech)
    vowels = ndimage.gaussian_filter1d(frames.envelopes[:, 8:80].sum(axis=1) ** 0.3 * frames.voicing, 1.5)
    nuclei = np.r_[0, signal.find_peaks(vowels, distance=7, height=0.25 * vowels.max())[0]]
    holds = np.zeros(len(vowels))
    holds[nuclei[1:]] = rng.choice([0.3, 1, 1, 1, 2, 3, 6], len(nuclei) - 1) * 2 * 9 ** rng.random()
    syllables = np.searchsorted((nuclei[1:] + nuclei[:-1]) / 2, np.arange(len(vowels)))
    degrees = np.rint(4 * np.sin(np.cumsum(rng.normal(0, 0.5, len(nuclei))))).astype(int)
    notes = (MAJOR_SCALE[degrees % 7] + 12 * (degrees // 7))[syllables] + rng.uniform(3, 23)
    spoken = (frames.semitones - np.median(frames.semitones)).clip(-4, 4)
    melody = frames._replace(semitones=notes + rng.uniform(0, 0.2) * spoken)
    song = _apply_time_stretch(melody, rng.uniform(1, 1.2) + ndimage.gaussian_filter1d(holds, 1.2))
    seconds = np.arange(len(song.semitones)) * _HOP / SAMPLE_RATE
    wobble = rng.uniform(0, 0.7) * np.sin(rng.uniform(28, 42) * seconds) * np.abs(np.sin(rng.uniform(1, 3) * seconds))
    drift = ndimage.gaussian_filter1d(rng.normal(0, rng.uniform(0.2, 1), len(seconds)), 4)
    semitones = ndimage.gaussian_filter1d(song.semitones, rng.uniform(0.5, 2)) + wobble + drift
    return _synthesize(augmenter, song._replace(semitones=semitones), len(speech))


def _compute_stft(samples: Floats, size: int = 2 * _HOP) -> Floats:
    padded = np.pad(samples.astype(np.float32), (_HOP, 2 * _HOP))
    return np.asarray(fft.rfft(np.lib.stride_tricks.sliding_window_view(padded, 2 * _HOP)[::_HOP] * _WINDOW, size))


def _compute_envelopes(power: Floats) -> Floats:
    return np.asarray(np.abs(ndimage.uniform_filter1d(power, _ENVELOPE_BINS)) + 1e-12)


def _extract_frames(speech: Floats) -> _Frames:
    """Return envelopes, pitch and voicing. The last two come from the autocorrelation of the band under 2 kHz."""
    power = np.abs(_compute_stft(speech, 4 * _HOP)) ** 2
    correlation = fft.irfft(power[:, : _HOP // 2] ** 0.7, 4 * _HOP)
    candidates = correlation[:, _MIN_LAG:_MAX_LAG] / (correlation[:, :1] + 1e-12)
    low_share = power[:, : _HOP // 2].sum(axis=1) / (power.sum(axis=1) + 1e-12)
    voiced = (candidates.max(axis=1) > 0.25) & (low_share > 0.4)
    voiced[0] |= not voiced.any()
    semitones = 12 * np.log2(SAMPLE_RATE / 110 / (_MIN_LAG + candidates.argmax(axis=1)))
    contour = np.interp(np.arange(len(power)), np.flatnonzero(voiced), ndimage.median_filter(semitones[voiced], 5))
    return _Frames(_compute_envelopes(power[:, ::2]), contour, ndimage.uniform_filter1d(voiced.astype(np.float32), 3))


def _apply_time_stretch(frames: _Frames, stretch_factors: Floats) -> _Frames:
    """Stretch each frame by its entry in `stretch_factors`, and truncate to the original length."""
    chosen = np.searchsorted(np.cumsum(stretch_factors), np.arange(len(stretch_factors)) + 0.5)
    return _Frames(*(values[chosen] for values in frames))


def _synthesize(augmenter: Augmenter, frames: _Frames, length: int) -> Floats:
    rng, count = augmenter.rng, len(frames.semitones)
    hertz = 110 * 2 ** ((frames.semitones + rng.normal(0, 0.06, count)) / 12)
    turns = np.cumsum(np.interp(np.arange(length) / _HOP, np.arange(count), hertz / SAMPLE_RATE))
    sharpness = np.float32((rng.uniform(2500, 6000) / hertz.mean()) ** 2)
    pulses = np.exp(-np.minimum(sharpness * np.square((turns % 1 - 0.5).astype(np.float32)), 30))
    pitched, breath = _compute_stft(pulses - pulses.mean()), _compute_stft(augmenter.generate_white_noise(length))
    periodic = frames.voicing[:, None] * rng.uniform(0.95, 1) / (1 + (_BIN_HZ / rng.uniform(3000, 9000)) ** 4)
    source = pitched * np.sqrt(periodic.clip(0, 1) / _compute_envelopes(np.abs(pitched) ** 2))
    source += breath * np.sqrt((1 - periodic).clip(0, 1) / _HOP)
    pieces = fft.irfft(source * np.sqrt(frames.envelopes)) * _WINDOW
    return np.asarray((pieces[:-1, _HOP:] + pieces[1:, :_HOP]).ravel()[:length], np.float32)
