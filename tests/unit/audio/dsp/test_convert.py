import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamclust.audio.dsp.convert import AudioConverter
from streamclust.core.errors import StreamclustError
from tests.support.recordings import estimate_frequency, generate_tone

RATES = [8000, 11025, 16000, 22050, 44100, 48000, 96000, 192000]


def convert(samples, rate=16000, cuts=(), **options):
    converter = AudioConverter(rate, **options)
    return np.concatenate([*map(converter.feed, np.split(samples, cuts)), converter.flush()])


def generate_noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, shape).astype(np.float32)


def generate_antiphase_channels(rate, channels):
    """Return a second and a half whose last channel turns against the first halfway, with a NaN in it."""
    samples = generate_noise(3 * rate // 2, channels) / 100
    samples[rate // 2 :, 0] = generate_noise(len(samples) - rate // 2, seed=1)
    samples[rate // 2 :, -1] = -samples[rate // 2 :, 0]
    samples[rate, 0] = np.nan
    return samples


@given(st.sampled_from(RATES), st.integers(1, 4), st.lists(st.floats(0, 1), max_size=20), st.integers(0, 40))
def test_block_sizes_do_not_affect_the_result(rate, channels, cut_fractions, single_samples):
    samples = generate_antiphase_channels(rate, channels)
    cuts = sorted([*range(single_samples), *(int(fraction * len(samples)) for fraction in cut_fractions)])
    assert np.array_equal(convert(samples, rate, cuts), convert(samples, rate))


@given(st.sampled_from(RATES), st.floats(0.1, 1))
def test_output_is_causal_with_low_latency(rate, fraction):
    samples = generate_antiphase_channels(rate, 2)
    kept = int(fraction * len(samples))
    early = AudioConverter(rate).feed(samples[:kept])
    assert np.array_equal(early, convert(samples, rate)[: len(early)])
    assert kept / rate - len(early) / 16000 < 0.003


@pytest.mark.parametrize("rate", RATES)
def test_resampling_keeps_length_level_and_phase(rate):
    result = convert(generate_tone(1, rate), rate)
    assert result.dtype == np.float32
    assert len(result) == 16000
    assert np.allclose(result[100:-100], generate_tone(1)[100:-100], atol=2e-3)


def test_resampling_does_not_alias():
    assert convert(generate_tone(1, 48000, hertz=12000), 48000)[100:-100].std() < 1e-4


def test_custom_target_rate():
    assert estimate_frequency(convert(generate_tone(1), target_rate=11025), 11025) == 440


@pytest.mark.parametrize(
    ("dtype", "zero", "scale"),
    [
        ("u1", 128, 2**7),
        ("i1", 0, 2**7),
        ("<i2", 0, 2**15),
        (">i2", 0, 2**15),
        ("i4", 0, 2**31),
        ("f2", 0, 1),
        ("f8", 0, 1),
    ],
)
def test_dtypes_share_full_scale(dtype, zero, scale):
    values = np.array([-1, -0.5, 0, 0.25])
    assert np.array_equal(convert((values * scale + zero).astype(dtype)), values)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 3e38, -1e12])
@pytest.mark.parametrize(("rate", "channels", "dtype"), [(16000, 1, "f4"), (44100, 2, "f4"), (48000, 1, "f8")])
def test_invalid_samples_become_zero(bad, rate, channels, dtype):
    clean = generate_noise(rate, channels).astype(dtype)
    clean[100:110] = 0
    dirty = clean.copy()
    dirty[100:110] = bad
    assert np.array_equal(convert(dirty, rate), convert(clean, rate))
    assert not np.array_equal(dirty, clean)


@pytest.mark.parametrize(
    "gains", [(1, 1), (1, 0), (0, 1), (1, -1), (0, 0, 0, 1, 0, 0), (1, -1, 1, -1), (0,) * 31 + (1,)]
)
def test_single_or_antiphase_channel_keeps_its_level(gains):
    sound = generate_noise(16000)
    result = convert(np.outer(sound, gains))
    assert np.allclose(np.abs(result[3200:]), np.abs(sound[3200:]), atol=1e-6)


def test_antiphase_is_detected_under_dc_offset():
    sound = generate_noise(16000) / 10
    assert convert(np.outer(sound, [1, -1]) + 0.2)[3200:].std() == pytest.approx(sound.std(), rel=0.05)


def test_quiet_channel_is_kept():
    quiet = generate_tone(2, hertz=1000, amplitude=0.01)
    result = convert(np.stack([generate_tone(2, hertz=50, amplitude=0.9), quiet], axis=1))
    assert abs(result @ quiet) / (quiet @ quiet) >= 0.49


def test_channel_selection():
    samples = generate_noise(1000, 3)
    assert np.array_equal(convert(samples, channel=2), samples[:, 1])
    assert np.array_equal(convert(samples[:, 0], channel=1), samples[:, 0])


def test_feed_after_flush_and_channel_change():
    converter = AudioConverter(48000)
    for channels in (2, 3, 1):
        assert len(converter.feed(generate_noise(4800, channels))) + len(converter.flush()) == 1600


@pytest.mark.parametrize(
    ("rate", "options", "samples", "message"),
    [
        (7999, {}, [], "sample rate"),
        (192001, {}, [], "sample rate"),
        (44100.5, {}, [], "whole number"),
        ("16000", {}, [], "sample rate"),
        (16000, {"channel": 0}, [], "counted from 1"),
        (16000, {"channel": 3}, generate_noise(10, 2), "the audio has 2"),
        (16000, {}, generate_noise(2, 1600), "transpose"),
        (16000, {}, generate_noise(2, 2, 2), "shape"),
        (16000, {}, b"\0\0", "not bytes"),
        (16000, {}, np.zeros(4, np.int64), "not int64"),
        (16000, {}, np.zeros(4, complex), "not complex"),
    ],
)
def test_invalid_input_is_rejected(rate, options, samples, message):
    with pytest.raises(StreamclustError, match=message):
        AudioConverter(rate, **options).feed(samples)


def test_passthrough_does_not_copy_or_import_av():
    script = """
import sys, numpy
from streamclust.audio.dsp.convert import AudioConverter
block = numpy.zeros(1600, "f4")
assert AudioConverter(16000).feed(block) is block and "av" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
