import numpy as np
import pytest

from streamclust.audio.live.silence_detector import SilenceDetector
from tests.support.recordings import read_demo_speech


def detect_silence(samples, channels=1):
    detector = SilenceDetector(16000, 1600, channels)
    return np.array([detector.update(block.tobytes()) for block in np.float32(samples).reshape(-1, 1600 * channels)])


def generate_noise(level, seconds=10):
    return np.random.default_rng(0).normal(0, level, seconds * 16000)


@pytest.mark.parametrize(
    ("level", "offset", "is_silent"), [(0, 0, True), (1e-3, 0, True), (1e-3, 0.2, True), (0.03, 0, False)]
)
def test_only_low_level_noise_is_silence(level, offset, is_silent):
    assert set(detect_silence(generate_noise(level) + offset)[30:]) == {is_silent}


@pytest.mark.parametrize("channels", [1, 2, 6])
def test_faint_speech_on_any_channel_ends_silence(channels):
    speech = read_demo_speech("first")
    speech = speech[np.argmax(np.abs(speech) > 0.05) :][:48000]
    samples = np.repeat(generate_noise(2e-4)[:, np.newaxis], channels, axis=1)
    samples[80000:128000, -1] += 0.003 * speech / speech.std()
    is_silent = detect_silence(samples, channels)
    assert is_silent[30:50].all()
    assert not is_silent[51:90].any()


def test_click_and_digital_silence_affect_one_block():
    samples = generate_noise(1e-3)
    samples[:16000] = 0
    samples[128000:129600] *= 10
    assert [*np.flatnonzero(~detect_silence(samples)[60:]) + 60] == [80]
