import json
import time

import pytest

import streamclust
from streamclust.demo import CLIP
from streamclust.events import RevisedSegment, Revision, encode
from streamclust.formats import saved_events
from streamclust.testing import replay_endpoint
from tests.support.commands import run_cli, run_cli_error, start_process
from tests.support.events import EventFactory


def write_events(tmp_path, events):
    (path := tmp_path / "events.jsonl").write_bytes(b"".join(encode(event) + b"\n" for event in events))
    return path


def test_saved_replay_is_published_byte_for_byte(tmp_path):
    path = write_events(tmp_path, streamclust.replay(CLIP))
    with start_process("replay", path.rename(tmp_path / "no-suffix"), "--publish") as process:
        assert run_cli("subscribe", "--wait", 60).stdout == (tmp_path / "no-suffix").read_text()
        assert (process.wait(), "voice-1" in process.stdout.read()) == (0, True)


def test_partial_file_is_renumbered_and_ended(tmp_path):
    hall, door = EventFactory("hall"), EventFactory("door")
    hall.create_segments(50)
    revision = Revision(segments=[RevisedSegment(50, "voice-2", "Host")], merged=[])
    events = [
        hall.create_segment(50, 51),
        door.create_status(source="lost"),
        door.create_end("failed"),
        hall.assign_sequence(revision),
    ]
    with replay_endpoint(write_events(tmp_path, events)) as endpoint:
        received = list(streamclust.subscribe(endpoint=endpoint, notices=True))
    assert [(event.stream, event.type, event.index) for event in received] == [
        ("hall", "segment", 0),
        ("door", "status", 0),
        ("door", "end", 1),
        ("hall", "revision", 1),
        ("hall", "end", 2),
    ]
    assert (received[1].source, received[3].segments) == ("lost", revision.segments)


def test_handwritten_events(tmp_path):
    text = '\ufeff{"type": "condition", "start": 2, "label": "music", "confidence": 1}\r\n\r\n{"type": "status"}'
    (path := tmp_path / "test.jsonl").write_text(text)
    assert [(e.stream, e.type, e.at) for e in streamclust.replay(path)][:2] == [
        ("test", "condition", 2),
        ("test", "status", 0),
    ]
    assert {event.stream for event in streamclust.replay(path, stream="hall")} == {"hall"}


def test_pacing_skips_snapshot_age(tmp_path, monkeypatch):
    class FakeClock:
        now = time.monotonic()

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds + 1e-6

    script = EventFactory()
    old = script.create_condition(start=1)
    script.create_segments(3599)
    events = streamclust.replay(
        write_events(tmp_path, [old, *(script.create_status(at=3600 + n) for n in (0, 1, 3, 9))]), speed=2
    )
    monkeypatch.setattr(saved_events, "time", clock := FakeClock())
    assert [round(clock.now - FakeClock.now, 2) for _ in zip(range(4), events, strict=False)] == [0.5, 0.5, 1, 2]
    events.stop()
    assert [(event.type, event.reason) for event in events] == [("end", "stopped")]


@pytest.mark.parametrize(
    ("line", "arguments", "message"),
    [
        ({"type": "staus"}, [], "line 2, is not an event: Invalid value 'staus'"),
        ({"type": "status", "stream": "a/b"}, [], "can't hold a /"),
        ({"type": "status", "stream": "other"}, ["--stream", "hall"], "holds 2 streams"),
        ({"type": "status"}, ["--channel", 1], "take no channel"),
        ({"type": "status"}, ["--plot", "a.png"], "holds only events"),
    ],
)
def test_invalid_file_or_option_fails_before_output(tmp_path, line, arguments, message):
    (tmp_path / "a.jsonl").write_text(f'{{"type": "status"}}\n{json.dumps(line)}\n')
    assert message in run_cli_error("replay", "a.jsonl", "--json", *arguments, cwd=tmp_path)


def test_time_is_converted_to_utc(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"type": "status", "time": "2026-01-01T05:30:00+05:30"}')
    assert json.loads(encode(next(streamclust.replay(path))))["time"] == "2026-01-01T00:00:00Z"
