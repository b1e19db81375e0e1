import numpy as np
import pytest
from hypothesis import given

from streamclust.features import cues
from streamclust.features.extractor import extract_features
from streamclust.features.frontend import MFCC_CONFIG, FrontEnd, TickAligner, compute_frames
from tests.support.blocks import block_sizes, split_blocks
from tests.support.recordings import read_demo_audio

NOISE = np.random.default_rng(0).normal(0, 0.01, 32000).astype(np.float32)


def generate_harmonic_tone(hertz):
    time = np.arange(32000) / 16000
    return sum(0.05 * np.sin(2 * np.pi * hertz * n * time) / n for n in range(1, 16)).astype(np.float32) + NOISE / 100


@given(block_sizes)
def test_block_sizes_do_not_affect_frames(sizes):
    samples, ticks, front_end = read_demo_audio()[16000:70001], TickAligner(), FrontEnd()
    streamed = np.concatenate([front_end.feed(ticks.feed(block)) for block in split_blocks(samples, sizes)])
    np.testing.assert_array_equal(streamed, compute_frames(samples))


def test_cepstra_match_extractor_with_two_frame_delay():
    frames = compute_frames(NOISE)
    assert len(frames) == 200
    np.testing.assert_array_equal(frames[4:, cues.CUE_COUNT :], extract_features(NOISE, MFCC_CONFIG)[2:198])


@pytest.mark.parametrize("hertz", [95, 130, 210, 330])
def test_pitch_estimate(hertz):
    frames = compute_frames(generate_harmonic_tone(hertz))[20:]
    assert 165 * 2 ** np.median(frames[:, cues.PITCH]) == pytest.approx(hertz, rel=0.04)
    assert frames[:, cues.VOICING].mean() > 1.5 * compute_frames(NOISE)[:, cues.VOICING].mean()


def test_tone_is_stationary_and_noise_is_not():
    assert compute_frames(generate_harmonic_tone(220))[20:, cues.STEADY_LONG].mean() > 0.9
    assert abs(compute_frames(NOISE)[20:, cues.STEADY_LONG].mean()) < 0.1


def test_noise_floor_adapts_within_a_minute():
    frames = compute_frames(np.concatenate([np.tile(NOISE, 5) / 100, np.tile(NOISE, 25)]))[:, cues.ALL_OVER_FLOOR]
    assert frames[1020] == pytest.approx(40, abs=4)
    assert frames[-100:].mean() < 2
