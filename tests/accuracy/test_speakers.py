"""Floors on the figures of docs/accuracy.md, with two points of tolerance. A better model passes them too."""

import pytest

from benchmarks.accuracy import Bench
from benchmarks.scenes import link_pretrained_models
from tests.support.needs import require_corpus, require_segmentation_model, require_voice_model

TOLERANCE = 2
# Diarization error after revisions, and live. The pretrained models are slow, so they get the real sets alone.
MAX_ERRORS = {
    ("builtin", "talk"): (7.7, 10.7),
    ("builtin", "moves"): (11.9, 21.9),
    ("builtin", "situations"): (10.6, 16.5),
    ("builtin", "real"): (18.2, 20.0),
    ("builtin", "calls"): (3.8, 15.5),
    ("builtin", "bank"): (6.9, 19.4),
    ("builtin", "telephone"): (12.4, 27.5),
    ("builtin", "studio"): (1.6, 5.4),
    ("builtin", "room"): (3.5, 4.2),
    ("builtin", "onemic"): (18.4, 24.3),
    ("builtin", "edges"): (7.9, 11.0),
    ("pretrained", "real"): (13.7, 18.2),
    ("pretrained", "calls"): (2.3, 5.8),
    ("pretrained", "bank"): (2.9, 13.8),
}
# The shares that are right, wrong, and strangers' speech given a name.
HOME_NAMES = {
    "builtin": {"home": (48.5, 0.1, 3.5), "live": (39.2, 0.8, 2.5), "commands": (50.8, 0.0, 1.7)},
    "pretrained": {"home": (94.0, 0.7, 0.3), "live": (86.0, 0.4, 0.7), "commands": (95.8, 0.0, 0.0)},
}
KNOWN_NAMES = {"same-day": (84.4, 0.0, 0.0), "other-day": (60.5, 1.4, 0.0)}


@pytest.fixture
def bench(model, scenes, tmp_path, monkeypatch):
    if model == "pretrained":
        require_voice_model(), require_segmentation_model()
        monkeypatch.setenv("XDG_DATA_HOME", link_pretrained_models(tmp_path))
    return Bench(require_corpus().parent, scenes, tmp_path, model)


def assert_names(figures, expected):
    right, wrong, stranger_named = figures
    assert right >= expected[0] - TOLERANCE, figures
    assert wrong <= min(2, expected[1] + TOLERANCE) and stranger_named <= min(4, expected[2] + TOLERANCE), figures


@pytest.mark.parametrize(("model", "name"), MAX_ERRORS)
def test_diarization_error(bench, model, name):
    figures, (final, live) = bench.measure_speakers(name), MAX_ERRORS[model, name]
    assert figures["error"] <= final + TOLERANCE and figures["live"] <= live + TOLERANCE, figures


@pytest.mark.timeout(900)
@pytest.mark.parametrize("model", HOME_NAMES)
def test_names_at_home(bench, model):
    for name, figures in bench.measure_homes().items():
        assert_names(list(figures.values()), HOME_NAMES[model][name])


@pytest.mark.parametrize("model", ["builtin"])
def test_names_on_another_day(bench, model):
    bench.enroll_directory(bench.get_directory("known"), "known")
    figures = bench.measure_known("known")
    for day, expected in KNOWN_NAMES.items():
        assert_names([figures[f"{day} {part}"] for part in ("right", "wrong", "stranger named")], expected)
