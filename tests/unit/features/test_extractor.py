import librosa
import numpy as np
import pytest
import pywt
from hypothesis import given, strategies

from streamclust.core.errors import StreamclustError
from streamclust.features.config import MfccConfig
from streamclust.features.extractor import FeatureExtractor, extract_features
from streamclust.features.wavelet import WaveletBand
from tests.support.blocks import block_sizes, split_blocks
from tests.support.recordings import read_demo_audio


def read_speech():
    return read_demo_audio()[32000:64000]


def compute_librosa_cepstra(samples, config):
    """librosa centres a window in its FFT frame, so the padding puts each window's end where ours is."""
    samples = np.r_[np.full(config.frame_length - config.frame_shift + 1, samples[0]), samples]
    emphasised = librosa.effects.preemphasis(samples, coef=config.preemphasis)[1:]
    margin = config.fft_size - config.frame_length
    power = librosa.feature.melspectrogram(
        y=np.pad(emphasised, (margin // 2, margin - margin // 2)),
        sr=config.band_rate,
        n_fft=config.fft_size,
        win_length=config.frame_length,
        hop_length=config.frame_shift,
        center=False,
        n_mels=config.mel_bands,
        fmin=config.low_hz,
        fmax=min(config.high_hz, config.band_rate / 2),
        htk=True,
        norm=None,
    )
    count = config.first_coefficient + config.coefficients
    return librosa.feature.mfcc(S=librosa.power_to_db(power, top_db=None), n_mfcc=count)[config.first_coefficient :].T


@pytest.mark.parametrize(
    "settings",
    [{}, {"frame_length_ms": 32, "mel_bands": 64, "first_coefficient": 0, "coefficients": 40}, {"sample_rate": 11025}],
)
def test_cepstra_and_deltas_agree_with_librosa(settings):
    config = MfccConfig(dynamic_range_db=None, **settings)
    samples = read_speech()[: 200 * config.frame_shift]
    cepstra = compute_librosa_cepstra(samples, config)
    deltas = librosa.feature.delta(cepstra, width=5, axis=0, mode="nearest")
    expected = np.hstack([cepstra, deltas, librosa.feature.delta(deltas, width=5, axis=0, mode="nearest")])
    np.testing.assert_allclose(extract_features(samples, config), expected, atol=0.01)


@given(strategies.sampled_from(["haar", "db4", "sym8", "bior2.2"]), strategies.integers(1, 4000), block_sizes)
def test_streaming_band_matches_pywavelets(wavelet, length, sizes):
    samples, band = read_speech()[:length], WaveletBand(wavelet)
    streamed = np.concatenate([*map(band.feed, split_blocks(samples, sizes)), band.flush(samples[:0])])
    np.testing.assert_allclose(streamed, pywt.dwt(samples, wavelet, mode="zero")[0], atol=1e-6)


@pytest.mark.parametrize("level", [1, 2])
def test_wavelet_mfcc_uses_approximation_band(level):
    config = MfccConfig(wavelet="db4", wavelet_level=level, deltas=0, dynamic_range_db=None)
    expected = compute_librosa_cepstra(pywt.wavedec(read_speech(), "db4", "zero", level)[0], config)
    np.testing.assert_allclose(extract_features(read_speech(), config)[: len(expected)], expected, atol=0.01)


@given(strategies.sampled_from([None, "db4"]), strategies.integers(0, 2), strategies.integers(0, 32000), block_sizes)
def test_block_sizes_do_not_affect_features(wavelet, deltas, length, sizes):
    config, samples = MfccConfig(wavelet=wavelet, deltas=deltas), read_speech()[:length]
    extractor = FeatureExtractor(config)
    streamed = np.concatenate([*map(extractor.feed, split_blocks(samples, sizes)), extractor.flush()])
    np.testing.assert_allclose(streamed, extract_features(samples, config), atol=1e-3)
    assert wavelet or len(streamed) == -(-length // 160)


def test_gain_affects_only_c0():
    np.testing.assert_allclose(
        extract_features(read_speech() / 10, MfccConfig()), extract_features(read_speech(), MfccConfig()), atol=1e-3
    )


def test_digital_silence_is_finite():
    assert np.isfinite(extract_features(np.zeros(1600), MfccConfig(first_coefficient=0))).all()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"coefficients": 26}, "coefficients"),
        ({"deltas": 3}, "deltas"),
        ({"frame_shift_ms": 50}, "shift"),
        ({"low_hz": 9000}, "low_hz"),
        ({"wavelet": "morl"}, "unknown wavelet"),
    ],
)
def test_invalid_settings_are_rejected(settings, cause):
    with pytest.raises(StreamclustError, match=cause):
        FeatureExtractor(MfccConfig(**settings))
