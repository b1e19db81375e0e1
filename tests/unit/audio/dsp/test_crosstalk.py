import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import fftconvolve

import streamclust
from streamclust.audio.dsp.crosstalk import suppress_crosstalk
from streamclust.reports.timeline import Timeline
from tests.support.recordings import read_demo_speech, write_recording

RATE = 16000


def make_speakers():
    """Return three speakers' signals: from 0 to 7 s, from 4 to 11 s, and from 12 to 15 s."""
    signals = np.zeros((3, 16 * RATE))
    for signal, voice, (start, end) in zip(
        signals, ("first", "second", "third"), ((0, 7), (4, 11), (12, 15)), strict=True
    ):
        signal[start * RATE : end * RATE] = read_demo_speech(voice)[: (end - start) * RATE]
    return signals


def record_in_room(signals, crosstalk_db):
    """Return a noisy channel for each signal, which has the others after 5 ms, with a reverberation time of 0.4 s."""
    rng = np.random.default_rng(0)
    channels = signals + rng.normal(0, 5e-4, signals.shape)
    for source, target in zip(*np.nonzero(1 - np.eye(len(signals))), strict=True):
        response = np.r_[np.zeros(80), 15, rng.normal(size=6400) * np.logspace(0, -3, 6400)]
        response *= 10 ** (crosstalk_db / 20) / np.linalg.norm(response)
        channels[target] += fftconvolve(signals[source], response)[: signals.shape[1]]
    return channels.astype(np.float32)


def apply_suppression(channels, cuts=()):
    blocks = map(list, np.split(channels, sorted(cuts), axis=1))
    return np.hstack(list(suppress_crosstalk(blocks, len(channels))))


def get_speakers(spans, seconds):
    return {span.label for span in spans if span.start <= seconds < span.end}


def test_each_turn_is_labelled_once_and_overlap_is_kept(tmp_path):
    path = write_recording(tmp_path / "room.flac", record_in_room(make_speakers(), -20).T)
    spans = Timeline(streamclust.replay(path, channel="each")).speakers()
    [first], [second], [third] = (get_speakers(spans, seconds) for seconds in (2, 9, 13.5))
    assert len({first, second, third} - {"unknown"}) == 3
    assert get_speakers(spans, 5.5) == {first, second}


@pytest.mark.parametrize(("crosstalk_db", "first_gain_db"), [(-10, 0), (-20, 0), (-20, 12), (-20, -12), (-30, 0)])
def test_crosstalk_is_muted_and_own_speech_is_kept(crosstalk_db, first_gain_db):
    signals = make_speakers()
    channels = record_in_room(signals, crosstalk_db)
    channels[0] *= 10 ** (first_gain_db / 20)
    kept = apply_suppression(channels) != 0
    assert ((signals**2 * kept).sum(axis=1) > 0.98 * (signals**2).sum(axis=1)).all()
    for channel, start, end in (0, 7.5, 11), (1, 0.5, 3.5), (2, 0.5, 11), (0, 12, 15), (1, 12, 15):
        assert kept[channel, round(start * RATE) : round(end * RATE)].mean() < 0.15


@pytest.mark.parametrize("noise_level", [0, 3e-3])
def test_channels_without_crosstalk_are_unchanged(noise_level):
    signals = make_speakers()
    hum = noise_level * np.sin(2 * np.pi * 300 * np.arange(signals.shape[1]) / RATE)
    channels = (signals + hum + np.random.default_rng(0).normal(0, noise_level, signals.shape)).astype(np.float32)
    assert np.array_equal(apply_suppression(channels), channels)


def test_identical_channels_are_heard_on_the_first_alone():
    speech = read_demo_speech("first")[: 5 * RATE]
    first, second = apply_suppression(np.stack([speech, speech]))
    assert np.array_equal(first, speech) and not second[RATE:].any()


@settings(max_examples=10, deadline=None)
@given(st.integers(1, 3 * RATE), st.lists(st.integers(0, 3 * RATE), max_size=20))
def test_block_sizes_do_not_affect_the_result(sample_count, cuts):
    channels = record_in_room(make_speakers()[:2, : 3 * RATE], -20)[:, :sample_count]
    expected = apply_suppression(channels)
    assert expected.shape == channels.shape
    assert np.array_equal(apply_suppression(channels, cuts), expected)
