import os
import time
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pytest

import streamclust
from streamclust.api.replay import assign_stream_names
from streamclust.core.errors import StreamclustError
from streamclust.demo import CLIP
from streamclust.events import decode, encode
from streamclust.reports.timeline import Timeline, join_adjacent_spans
from tests.support.recordings import find_majority_label, read_demo_audio, write_recording


def get_label_spans(events):
    timeline = Timeline(events)
    return timeline.speakers(), timeline.conditions(), timeline.live_speakers(), timeline.live_conditions()


def write_exactly(path, samples, rate=16000):
    return write_recording(path, samples, rate, codec="pcm_f32le")


@pytest.fixture(scope="module")
def reference_events():
    return list(streamclust.replay(CLIP, voices=()))


def test_replay_equals_pipeline(reference_events):
    pipeline = streamclust.Pipeline(stream="demo")
    assert get_label_spans(reference_events) == get_label_spans(pipeline.feed(read_demo_audio()) + pipeline.flush())
    assert (reference_events[-1].type, reference_events[-1].reason, reference_events[-1].stream) == (
        "end",
        "finished",
        "demo",
    )
    assert (
        len(
            {
                find_majority_label(Timeline(reference_events).speakers(), voice)
                for voice in ("first", "second", "third")
            }
        )
        == 3
    )


def test_replay_is_deterministic_and_stateless(reference_events):
    assert list(streamclust.replay(CLIP)) == reference_events
    assert not Path(os.environ["STREAMCLUST_STATE_DIR"]).exists()


@pytest.mark.parametrize("cut", [2.3, 8.77, 15.5, 21.04, 35.0, 46.31])
def test_live_labels_are_causal(tmp_path, reference_events, cut):
    short = streamclust.replay(write_exactly(tmp_path / "a.wav", read_demo_audio()[: round(cut * 16000)]))
    limit = round(cut - 1, 3)
    for ours, theirs in zip(get_label_spans(short)[2:], get_label_spans(reference_events)[2:], strict=True):
        ours, theirs = (
            join_adjacent_spans((start, min(end, limit), label) for start, end, label in s) for s in (ours, theirs)
        )
        assert ours == theirs


def test_speed_paces_without_changing_labels(reference_events):
    began = time.monotonic()
    assert get_label_spans(streamclust.replay(CLIP, speed=100)) == get_label_spans(reference_events)
    assert time.monotonic() - began >= len(read_demo_audio()) / 16000 / 100


@pytest.mark.parametrize("gains", [(1, -1), (0, 1)])
def test_antiphase_and_single_channel_speech_is_detected(tmp_path, reference_events, gains):
    speakers = Timeline(
        streamclust.replay(write_exactly(tmp_path / "a.wav", np.outer(read_demo_audio(), gains)))
    ).speakers()
    assert len({find_majority_label(speakers, voice) for voice in ("first", "second", "third")}) == 3


@pytest.mark.parametrize(
    "cut",
    [np.zeros(80000), slice(21 * 16000, 27 * 16000), slice(32000, 32800), np.zeros(1), np.full(16000, np.nan)],
    ids=["silence", "music", "50 ms", "one sample", "NaN"],
)
def test_very_short_audio_is_valid(tmp_path, cut):
    samples = read_demo_audio()[cut] if isinstance(cut, slice) else cut
    timeline = Timeline(streamclust.replay(write_exactly(tmp_path / "a.wav", samples)))
    assert timeline.end.reason == "finished"
    assert timeline.seconds == pytest.approx(len(samples) / 16000, abs=0.1)
    assert sum(span.end - span.start for span in timeline.speakers()) < 0.1


def test_truncated_file_sets_end_reason(tmp_path):
    path = write_recording(tmp_path / "a.wav", read_demo_audio())
    os.truncate(path, 10 * 32000)
    timeline = Timeline(streamclust.replay(path.rename(tmp_path / "\udcff.wav")))
    assert decode(encode(timeline.end)) == timeline.end
    assert (timeline.end.reason, timeline.seconds) == ("truncated", pytest.approx(10, abs=0.1))
    assert "first 10.0 s" in timeline.end.detail
    assert timeline.speakers()


def test_stop_closes_stream():
    events = streamclust.replay(CLIP, speed=1000)
    next(event for event in events if event.type == "speaker" and event.speaking)
    events.stop()
    rest = list(events)
    assert (rest[-1].reason, rest[-1].at < 10) == ("stopped", True)
    assert any(event.type == "segment" and event.condition == "speech" for event in rest)


def test_times_are_relative_to_start_time():
    began = datetime(2026, 3, 1, 14, tzinfo=timezone(timedelta(hours=2)))
    event = next(e for e in streamclust.replay(CLIP, start_time=began, run="a") if e.type == "segment" and e.start)
    assert (event.time, event.time.tzinfo, event.run) == (began + timedelta(seconds=event.start), UTC, "a")


@pytest.mark.parametrize(
    "options", [{"stream": "a/b"}, {"stream": ""}, {"run": "\udcff"}, {"speed": 0}, {"speed": float("nan")}]
)
def test_invalid_options_raise_immediately(options):
    with pytest.raises(StreamclustError):
        streamclust.replay(CLIP, **options)


def test_equal_stems_get_distinct_streams():
    paths = map(Path, ["a-2.wav", "x/a.wav", "y/a.wav", "a.mp3", "x/a.wav", "\udcff.wav"])
    assert list(assign_stream_names(paths).values()) == ["a-2", "a", "a-3", "a-4", "\ufffd"]
