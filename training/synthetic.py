"""Synthetic music, noise and room impulse responses, which supplement the corpus."""

import numpy as np

from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE
from training.augment import Augmenter, scale_to_dbfs
from training.vocoder import MAJOR_SCALE

_WAVETABLE_SIZE = 1024
# Test tones. Their periods fit the frame shift, so every frame is the same, as in digital silence.
_COMMON_TONES_HZ = (50, 100, 200, 400, 500, 1000, 2000, 3000, 4000, 6000)


def synthesize_music(augmenter: Augmenter, length: int) -> Floats:
    """Return 1 to 4 instruments playing random notes and chords in one scale and tempo, often with drums."""
    rng = augmenter.rng
    beat, key = int(rng.uniform(0.08, 0.3) * SAMPLE_RATE), 80 * 2 ** rng.uniform(0, 1.5)
    music = np.zeros(length, np.float32)
    for _ in range(rng.integers(1, 5)):
        part = augmenter.apply_random_filter(_synthesize_instrument(augmenter, length, beat, key), rng.uniform(0, 8))
        music += scale_to_dbfs(
            apply_random_gating(augmenter, part) if augmenter.sample_bool(0.4) else part, rng.uniform(-10, 0)
        )
    return scale_to_dbfs(music, 0) + scale_to_dbfs(
        synthesize_drums(augmenter, length, beat), rng.uniform(-15, 2)
    ) * augmenter.sample_bool(0.55)


def _synthesize_instrument(augmenter: Augmenter, length: int, beat: int, key_hz: float) -> Floats:
    rng = augmenter.rng
    step, lowest_hz = beat * augmenter.choose((1, 1, 2, 2, 4, 8)), key_hz * 2.0 ** rng.integers(-1, 3)
    seconds = np.arange(int(step * rng.uniform(0.6, 2.5)), dtype=np.float32) / SAMPLE_RATE
    envelope = np.minimum(1, seconds / rng.uniform(0.003, 0.1)) * np.exp(
        -seconds * rng.uniform(0, augmenter.choose((7, 7, 25)))
    )
    envelope *= np.minimum(1, seconds[::-1] / 0.02)
    bent = seconds + rng.uniform(0, 8e-4) * augmenter.sample_bool(0.4) * np.sin(35 * seconds)
    bent += rng.uniform(0, 0.004) * augmenter.sample_bool(0.25) * np.exp(-30 * seconds)  # slides up into each note
    harmonics = np.arange(1, int(SAMPLE_RATE / 4 / lowest_hz) + 1)
    strengths = rng.lognormal(0, 0.7, len(harmonics)) / harmonics ** rng.uniform(0.5, 2.5)
    bright, dull = (
        np.fft.irfft(np.r_[0, strengths / harmonics**fall], _WAVETABLE_SIZE) for fall in (0, rng.uniform(0, 2))
    )
    brightness, notes = np.exp(-seconds * rng.uniform(1, 15)), []
    for semitones in MAJOR_SCALE:
        phase = (bent * (lowest_hz * 2 ** (semitones / 12) * _WAVETABLE_SIZE)).astype(np.int64) % _WAVETABLE_SIZE
        notes.append(((dull[phase] + (bright - dull)[phase] * brightness) * envelope).astype(np.float32))
    part, chord = np.zeros(length, np.float32), augmenter.choose(((0,), (0,), (0, 4), (0, 2, 4)))
    for start in range(0, length, step):
        degree, loudness = rng.integers(len(notes)), rng.uniform(0.5, 1)
        for interval in chord if augmenter.sample_bool(0.85) else ():
            part[start : start + len(seconds)] += loudness * notes[(degree + interval) % len(notes)][: length - start]
    return np.tanh(scale_to_dbfs(part, rng.uniform(0, 30))) if augmenter.sample_bool(0.25) else part


def apply_random_gating(augmenter: Augmenter, part: Floats) -> Floats:
    """Return `part`, muted for random intervals of a few seconds."""
    playing, offset = np.zeros(len(part), np.float32), augmenter.rng.integers(min(len(part) // 2, 4 * SAMPLE_RATE) + 1)
    while offset < len(part):
        played, rest = (augmenter.rng.uniform((0.8, 0.3), (8, 5)) * SAMPLE_RATE).astype(int)
        playing[offset : offset + played], offset = 1, offset + played + rest
    return part * playing


def generate_sample_loop(augmenter: Augmenter, sound: Floats, length: int) -> Floats:
    """Return a repeating bar made of short excerpts of `sound`."""
    rng, beat = augmenter.rng, int(augmenter.rng.uniform(0.08, 0.3) * SAMPLE_RATE)
    envelope = np.exp(-np.linspace(0, rng.uniform(0, 5), beat)) * np.minimum(1, np.arange(beat) / 40)
    pieces = [sound.take(rng.integers(len(sound)) + np.arange(beat), mode="wrap") for _ in range(rng.integers(2, 8))]
    bar = [
        scale_to_dbfs(augmenter.choose(pieces) * envelope, 0) * augmenter.sample_bool(0.85)
        for _ in range(augmenter.choose((4, 8, 16)))
    ]
    return np.resize(np.concatenate(bar), length)


def apply_filter_sweep(augmenter: Augmenter, sound: Floats) -> Floats:
    """Return `sound` through a time-varying filter, which makes an instrument resemble a voice."""
    share = 1 / (
        1
        + np.exp(-3 * _generate_random_curve(augmenter.rng, len(sound), augmenter.rng.uniform(1, 8)).astype(np.float32))
    )
    return scale_to_dbfs(sound, 0) * share + scale_to_dbfs(augmenter.apply_random_filter(sound, 10), 0) * (1 - share)


def synthesize_drums(augmenter: Augmenter, length: int, beat: int) -> Floats:
    """Return a kick, a snare and a hi-hat in a pattern of eight beats, each `beat` samples long."""
    rng, seconds = augmenter.rng, np.arange(SAMPLE_RATE // 3) / SAMPLE_RATE
    kick = np.sin(2 * np.pi * (rng.uniform(45, 80) * seconds - rng.uniform(1, 5) * np.exp(-40 * seconds)))
    snare, hat = (
        augmenter.apply_random_filter(augmenter.generate_white_noise(len(seconds)), 5),
        np.diff(augmenter.generate_white_noise(len(seconds) + 2), 2),
    )
    bar = np.zeros(8 * beat + len(seconds), np.float32)
    for sound, decay, density, dbfs in ((kick, 15, 0.3, 0), (snare, 25, 0.2, -5), (hat, 60, 0.8, -16)):
        hit = scale_to_dbfs(sound * np.exp(-seconds * decay * rng.uniform(0.5, 1.5)), dbfs + rng.uniform(-6, 4))
        for start in beat * np.r_[rng.integers(8), np.flatnonzero(rng.random(8) < density)]:
            bar[start : start + len(hit)] += hit
    return np.resize(bar[: 8 * beat], length)


def synthesize_tone(augmenter: Augmenter, length: int) -> Floats:
    """Return one or two sines of random frequency, or a hum."""
    if augmenter.sample_bool(0.3):
        return augmenter.generate_hum(length)
    tone = np.zeros(length, np.float32)
    for _ in range(1 + augmenter.sample_bool(0.2)):
        hertz = 30 * 260 ** augmenter.rng.random() if augmenter.sample_bool(0.7) else augmenter.choose(_COMMON_TONES_HZ)
        tone += np.sin((2 * np.pi * (np.arange(length) * (hertz / SAMPLE_RATE) % 1)).astype(np.float32))
    return tone


def synthesize_rir(augmenter: Augmenter) -> Floats:
    """Return a far-field room impulse response, with reverberation up to 14 dB above the direct sound."""
    rng, seconds = augmenter.rng, np.arange(SAMPLE_RATE, dtype=np.float32) / SAMPLE_RATE
    decay = 6.9 / (0.2 * 6 ** rng.random())
    low = augmenter.apply_bandpass(augmenter.generate_white_noise(len(seconds)), 40, rng.uniform(800, 3000)) * np.exp(
        -decay * seconds
    )
    tail = low + augmenter.generate_white_noise(len(seconds)) * np.exp(
        -decay * rng.uniform(1, 2.5) * seconds
    ) * rng.uniform(0.3, 1)
    response = tail / np.linalg.norm(tail)
    response[0] += 10 ** (rng.uniform(-14, 4) / 20)
    return np.asarray(response, np.float32)


def synthesize_noise(augmenter: Augmenter, length: int) -> Floats:
    """Return bursts, machine noise, chirps or amplitude-modulated noise."""
    rng, kind = augmenter.rng, augmenter.rng.random()
    if kind < 0.35:
        return _synthesize_bursts(augmenter, length, int(rng.uniform(0.06, 1.2) * SAMPLE_RATE), rng.uniform(0, 0.9))
    noise = scale_to_dbfs(augmenter.apply_random_filter(augmenter.generate_white_noise(length), 10), 0)
    if kind < 0.6:
        return noise + scale_to_dbfs(augmenter.generate_hum(length), rng.uniform(-10, 20))
    if kind < 0.75:
        hertz = rng.uniform(900, 5500) * np.exp(
            rng.uniform(0, 0.25) * _generate_random_curve(rng, length, rng.uniform(2, 40))
        )
        chirps = np.sin(np.cumsum(hertz) * (2 * np.pi / SAMPLE_RATE)) * np.maximum(
            _generate_random_curve(rng, length, 12), 0
        )
        return noise + scale_to_dbfs(chirps, rng.uniform(0, 30))
    return np.asarray(
        noise * np.exp(rng.uniform(0, 1.2) * _generate_random_curve(rng, length, 30 ** rng.random())), np.float32
    )


def _generate_random_curve(rng: np.random.Generator, length: int, knots_per_second: float) -> Floats:
    knots = rng.standard_normal(2 + int(length * knots_per_second / SAMPLE_RATE))
    return np.interp(np.linspace(0, len(knots) - 1, length), np.arange(len(knots)), knots)


def _synthesize_bursts(augmenter: Augmenter, length: int, period: int, jitter: float) -> Floats:
    rng, size = augmenter.rng, SAMPLE_RATE // 2
    decay = np.exp(-np.arange(size) / (SAMPLE_RATE * 0.003 * 40 ** rng.random()))
    hits = [
        scale_to_dbfs(augmenter.apply_random_filter(augmenter.generate_white_noise(size), 10), 0) * decay
        for _ in range(2)
    ]
    sound, start = np.zeros(length, np.float32), 0
    while start < length:
        sound[start : start + size] += augmenter.choose(hits)[: length - start] * rng.lognormal(0, jitter)
        start += int(period * (1 + rng.uniform(-jitter, jitter)))
    return sound
