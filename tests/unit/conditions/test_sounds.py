"""Condition labels of synthetic sounds and the demo clip, which need no corpus."""

import numpy as np
import pytest
from scipy.signal import fftconvolve, resample_poly

from benchmarks.conditions import compute_percent, sum_condition_seconds
from streamclust.events import SPEECH_CONDITIONS
from tests.support.noises import RATE, generate_noise
from tests.support.recordings import generate_tone, read_demo_audio, read_demo_speech
from training.augment import scale_to_dbfs

VOICES = ("first", "second", "third")


def add_reverberation(speech):
    response = np.random.default_rng(1).normal(size=RATE) * np.exp(-9 * np.arange(RATE) / RATE)
    return fftconvolve(speech, response)[: len(speech)]


@pytest.mark.parametrize("dbfs", [-6, -18, -36])
def test_loud_tone_is_neither_silence_nor_speech(dbfs):
    for hertz in (50, 60, 100, 233, 440, 1000, 2000, 3100, 5000, 7000):
        samples = scale_to_dbfs(generate_tone(20, hertz=hertz), dbfs)
        for heard in (samples, np.rint(samples * 32767).astype(np.int16)):
            assert compute_percent(sum_condition_seconds([heard]), ["silence", *SPEECH_CONDITIONS]) == 0, hertz


def test_hum_never_becomes_silence():
    seconds = sum_condition_seconds([generate_noise("hum", 180)])
    assert compute_percent(seconds, ["noise"]) > 95 and compute_percent(seconds, ["noise", "music"]) == 100


@pytest.mark.parametrize("level", [0, 1e-4, 2e-3])
def test_low_noise_is_silence(level):
    samples = np.random.default_rng(0).normal(0, level, 20 * RATE)
    assert compute_percent(sum_condition_seconds([samples]), ["silence"]) == 100


def test_8_khz_speech_is_telephone_over_music():
    speech = scale_to_dbfs(np.concatenate([read_demo_speech(voice) for voice in VOICES]), -26)
    music = scale_to_dbfs(np.resize(read_demo_audio()[21 * RATE : 27 * RATE], len(speech)), -36)
    for samples in (speech, speech + music):
        seconds = sum_condition_seconds([resample_poly(samples, 1, 2)], RATE // 2)
        assert compute_percent(seconds, SPEECH_CONDITIONS) > 90
        assert compute_percent(seconds, ["telephone"], SPEECH_CONDITIONS) > 98


def test_speech_is_detected_over_equally_loud_music():
    speech = np.concatenate([scale_to_dbfs(read_demo_speech(voice), -26) for voice in VOICES])
    music = scale_to_dbfs(np.resize(read_demo_audio()[21 * RATE : 27 * RATE], len(speech)), -26)
    assert compute_percent(sum_condition_seconds([speech + music]), SPEECH_CONDITIONS) > 85


@pytest.mark.parametrize("voice", VOICES)
def test_far_field_speech_is_detected(voice):
    far = scale_to_dbfs(add_reverberation(read_demo_speech(voice)), -46)
    samples = far + np.random.default_rng(0).normal(0, 2e-3, len(far))
    assert compute_percent(sum_condition_seconds([samples]), SPEECH_CONDITIONS) > 85


@pytest.mark.parametrize("voice", VOICES[1:])
def test_far_speech_after_near_speech_is_detected(voice):
    near, far = (
        scale_to_dbfs(read_demo_speech("first"), -24),
        scale_to_dbfs(add_reverberation(read_demo_speech(voice)), -42),
    )
    samples = np.concatenate((near, np.zeros(RATE), far))
    seconds = sum_condition_seconds([samples + np.random.default_rng(0).normal(0, 1e-3, len(samples))])
    assert compute_percent(seconds, SPEECH_CONDITIONS) > 85


@pytest.mark.parametrize("voice", VOICES)
def test_half_second_reply_is_detected(voice):
    samples = np.random.default_rng(0).normal(0, 5e-4, 6 * RATE)
    samples[3 * RATE :][: RATE // 2] += read_demo_speech(voice)[: RATE // 2]
    seconds = sum_condition_seconds([samples])
    assert 0.3 <= sum(seconds[label] for label in SPEECH_CONDITIONS) <= 0.9
