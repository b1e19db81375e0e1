"""One-sided limits on condition accuracy, in percent. Each is two points worse than its figure in docs/accuracy.md."""

import shutil

import pytest

from benchmarks.conditions import ConditionBenchmark
from tests.support.needs import require, require_corpus


@pytest.fixture(scope="module")
def benchmark(scenes):
    require(shutil.which("ffmpeg"), "needs the ffmpeg command")
    return ConditionBenchmark(require_corpus().parent, scenes)


@pytest.mark.parametrize(
    ("set_name", "max_final_error", "max_live_error"),
    [("room", 3.1, 3.5), ("loud", 5.3, 4.9), ("real", 12.4, 13.2), ("calls", 3.5, 3.0)],
)
def test_speech_error(benchmark, set_name, max_final_error, max_live_error):
    errors = benchmark.measure_speech_error(set_name)
    assert errors["final"]["error"] <= max_final_error
    assert errors["live"]["error"] <= max_live_error


def test_six_condition_accuracy(benchmark):
    scores = benchmark.measure_condition_accuracy()
    assert scores["final"]["six"] >= 93.1
    assert scores["live"]["six"] >= 92.8


def test_music_is_not_speech(benchmark):
    assert benchmark.measure_music_as_speech() <= 5.8


def test_tones_are_noise(benchmark):
    assert benchmark.measure_tones_as_noise() >= 98


def test_8_khz_speech_is_telephone(benchmark):
    assert benchmark.measure_telephone_recall("loud") >= 98
