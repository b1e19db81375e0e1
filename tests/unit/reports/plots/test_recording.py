from xml.etree import ElementTree

import numpy as np
import pytest

from streamclust.reports.plots.recording import plot_recording
from streamclust.reports.plots.spectrogram import Spectrogram
from streamclust.reports.timeline import Timeline
from tests.support.events import SPECIAL_CHARACTER_NAME, EventFactory
from tests.support.recordings import generate_tone


def test_long_spectrogram_keeps_size_times_and_levels():
    spectrogram = Spectrogram()
    for block in np.array_split(
        np.concatenate([generate_tone(60, hertz=1000), generate_tone(120, hertz=4000, amplitude=1)]), 37
    ):
        spectrogram.feed(block)
    decibels = spectrogram.to_decibels()
    assert decibels.shape[1] <= 3000
    assert np.mean(decibels.argmax(axis=0) == 32) == pytest.approx(1 / 3, abs=0.002)
    assert decibels[128, -1] == pytest.approx(0, abs=0.1)


def test_svg_keeps_names_and_limits_lanes(tmp_path):
    script = EventFactory()
    segments = [
        script.create_segment(0, 9, name=SPECIAL_CHARACTER_NAME),
        script.create_segment(9, 18, "voice-2", "$x^2$ 話者"),
    ]
    segments += [script.create_segment(n, n + 1, f"voice-{n}") for n in range(18, 48)]
    plot_recording(tmp_path / "a.svg", "<talk>", Timeline(segments), Spectrogram())
    texts = {text.text for text in ElementTree.parse(tmp_path / "a.svg").iterfind(".//{*}text")}
    assert texts >= {SPECIAL_CHARACTER_NAME, "$x^2$ 話者", "<talk>", "speech", "9 others"}


def test_plot_empty_recording(tmp_path):
    plot_recording(tmp_path / "a.PNG", "nothing", Timeline(), Spectrogram())
    assert (tmp_path / "a.PNG").read_bytes().startswith(b"\x89PNG")
