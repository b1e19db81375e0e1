import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.label_sets import PairBenchmark, read_examples, sum_labelled_seconds
from streamclust import LabelSet
from streamclust.label_sets.live import LiveLabels
from tests.support.label_sets import train_label_set
from tests.support.needs import require_corpus, require_shared
from tests.support.noises import RATE, generate_noise
from tests.support.recordings import read_demo_audio, read_demo_speech

TICK = RATE // 10
NO_SAMPLES = np.empty(0, np.float32)


def generate_room_noise(seconds, level=5e-4):
    return np.random.default_rng(0).normal(0, level, round(seconds * RATE)).astype(np.float32)


def run_label_sets(label_sets, samples, cuts=(), origin=0.0):
    live = LiveLabels(label_sets, origin)
    events = [event for block in np.split(samples, [TICK * cut for cut in sorted(cuts)]) for event in live.feed(block)]
    return live, events + live.close(NO_SAMPLES, origin + len(samples) / RATE)


@pytest.mark.parametrize("level", [0, 5e-4, 3e-3])
@pytest.mark.parametrize(("kind", "seconds"), [("hum", 0.6), ("hum", 25), ("hiss", 1), ("beeps", 3)])
def test_start_is_published_within_a_second_and_end_after_the_hold(label_set, kind, seconds, level):
    samples = np.concatenate(
        [generate_room_noise(2, level), generate_noise(kind, seconds, seed=9), generate_room_noise(4, level)]
    )
    _, (began, ended) = run_label_sets([label_set], samples, origin=100.25)
    assert (began.set, began.label, began.labels) == ("sounds", kind, {"sounds": kind})
    assert (ended.label, ended.labels) == (None, {})
    for event, truth, hold_seconds in ((began, 102.25, 0), (ended, 102.25 + seconds, 2)):
        assert truth < event.at - hold_seconds <= truth + 1.0001 and event.start == pytest.approx(truth, abs=0.41)
        assert 0 <= event.at - event.start - hold_seconds <= 0.6001


@pytest.mark.parametrize(
    ("gap_seconds", "second_kind", "expected"),
    [
        (1, "hum", ["hum", None]),
        (2, "hum", ["hum", None]),
        (3, "hum", ["hum", None, "hum", None]),
        (1.5, "hiss", ["hum", None, "hiss", None]),
    ],
)
def test_label_is_held_through_gaps_of_two_seconds(label_set, gap_seconds, second_kind, expected):
    sounds = [generate_noise(kind, 1, seed=9) for kind in ("hum", second_kind)]
    samples = np.concatenate(
        [generate_room_noise(1), sounds[0], generate_room_noise(gap_seconds), sounds[1], generate_room_noise(4)]
    )
    live, events = run_label_sets([label_set], samples)
    assert [event.label for event in events] == expected
    assert events[-1].start == pytest.approx(3 + gap_seconds, abs=0.41)
    assert events == run_label_sets([label_set], samples, range(len(samples) // TICK))[1]
    assert live.get_labels(2.3, 1.9 + gap_seconds) == {}


def test_label_switches_and_ends_with_stream(label_set):
    live = LiveLabels([label_set], 0)
    events = live.feed(np.concatenate([generate_noise("hum", seed=9), generate_noise("hiss", seed=9)]))
    events += live.close(generate_noise("hiss", 0.1), 4.03)
    assert [event.label for event in events if event.label] == ["hum", "hiss"]
    assert (events[-1].label, events[-1].start, events[-1].at) == (None, 4.03, 4.03)
    assert events[-2].at <= 3


@pytest.mark.parametrize("ticks", range(5))
def test_very_short_stream(label_set, ticks):
    _, events = run_label_sets([label_set], generate_noise("hum", 1)[: ticks * TICK])
    assert not events or events[-1].label is None


@pytest.fixture(scope="module")
def two_sets(label_set):
    takes = {kind: lambda n, kind=kind: generate_noise(kind, seed=n) for kind in ("siren", "hum")}
    return [label_set, replace(train_label_set(takes, "db4"), name="alarms")]


@pytest.fixture(scope="module")
def mixed_audio():
    sounds = [generate_noise(kind, seed=7) for kind in ("beeps", "hum", "siren", "hiss")]
    return np.concatenate([*sounds[:2], generate_room_noise(1), *sounds[2:], read_demo_audio()[: 4 * RATE]])


@settings(max_examples=15, deadline=None)
@given(st.lists(st.integers(0, 130), max_size=40) | st.just(range(130)))
def test_block_sizes_change_no_event(two_sets, mixed_audio, cuts):
    assert run_label_sets(two_sets, mixed_audio, cuts)[1] == run_label_sets(two_sets, mixed_audio)[1]


def test_events_list_all_sets_and_match_segments(two_sets, mixed_audio):
    live, events = run_label_sets(two_sets, mixed_audio)
    holding = {}
    for event in events:
        holding[event.set] = event.label
        assert event.labels == {name: label for name, label in holding.items() if label}
    assert {"sounds": "hum", "alarms": "hum"} in [event.labels for event in events]
    for event, following in pairwise(events):
        assert event.start <= following.start and event.at <= following.at
        if event.start < following.start:
            # Events may hold a label that has stopped sounding, but never the one that they start.
            segment_labels = live.get_labels(event.start, following.start)
            assert segment_labels.items() <= event.labels.items()
            assert segment_labels.get(event.set) == event.label


def test_short_overlap_does_not_label_segment(label_set):
    live, _ = run_label_sets([label_set], np.concatenate([generate_noise("hum", 2, seed=9), generate_room_noise(8)]))
    assert [live.get_labels(0, 1.7), live.get_labels(1.7, 10)] == [{"sounds": "hum"}, {}]


@pytest.mark.parametrize("unknown_sound", ["siren", "speech", "silence", "a room after digital silence"])
def test_unknown_sounds_get_no_event(label_set, unknown_sound):
    samples = {
        "siren": lambda: generate_noise("siren", 5),
        "speech": lambda: read_demo_speech("first")[: 8 * RATE],
        "silence": lambda: generate_room_noise(3, 0),
        "a room after digital silence": lambda: np.concatenate(
            [generate_room_noise(1, 0), np.diff(generate_room_noise(3.1))[: 3 * RATE]]
        ),
    }[unknown_sound]()
    assert run_label_sets([label_set], samples)[1] == []


def test_history_is_bounded_without_queries(label_set):
    live, block = (
        LiveLabels([label_set], 0),
        np.tile(np.concatenate([generate_noise("hum", 1), generate_room_noise(4)]), 2),
    )
    tracemalloc.start()
    held = []
    for _ in range(40):
        assert live.feed(block)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] < held[15] + 15_000


def test_version_1_set_detects_only_its_sounds():
    parts = LabelSet.load(require_shared("released") / "12fc2d9/parts.npz")
    assert sum_labelled_seconds(parts, read_demo_audio()[2 * RATE : 20 * RATE])["talk"] > 12
    assert sum_labelled_seconds(parts, read_demo_audio()[21 * RATE : 26 * RATE])["tune"] > 4
    assert not any(sum_labelled_seconds(parts, generate_noise(kind, 5)) for kind in ("hiss", "beeps", "siren"))


def test_real_sounds_are_detected_and_others_rejected():
    figures = PairBenchmark(read_examples(require_corpus()), stride=3).measure(("baby_cry", "dog_bark"))
    assert figures["own clips"] >= 80, figures
    assert figures["speech"] <= 2 and figures["music"] <= 5 and figures["other classes"] <= 15, figures
