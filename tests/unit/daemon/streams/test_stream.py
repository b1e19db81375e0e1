"""The real ring buffer and pipeline, with a fake clock."""

from datetime import timedelta

import numpy as np
import pytest

from streamclust.audio.live import ring_buffer as ring_module
from streamclust.audio.live.ring_buffer import AudioBlock, Interruption, RingBuffer
from streamclust.daemon.streams import pacing
from streamclust.daemon.streams import stream as stream_module
from streamclust.daemon.streams.stream import MAX_LAG_SECONDS, Stream
from streamclust.daemon.streams.worker import StreamExecutor, WorkerPool
from streamclust.events import EPOCH
from streamclust.pipeline import Pipeline
from tests.support.daemon import assert_well_formed
from tests.support.recordings import read_demo_speech


class StreamHarness:
    def __init__(self):
        self.now = 0.0
        self.events = []
        self.ring = RingBuffer()
        self.ring.open(lambda: None)
        self._speech, self._sent = read_demo_speech("first"), 0

    def start(self):
        self.stream = Stream("main", Pipeline(), self.ring, lambda samples: None, StreamExecutor(WorkerPool()))

    def send(self, arrived=None, **flags):
        """Put 0.1 s of speech in the ring buffer."""
        samples = self._speech.take(np.arange(1600) + self._sent, mode="wrap")
        self._sent += 1600
        self.ring.put(AudioBlock(samples, self.now if arrived is None else arrived, **flags))

    def wait(self, seconds):
        for _ in range(round(seconds * 5)):
            self.now += 0.2
            self.events += self.stream.check()

    def play(self, seconds, block_interval=0.1, **first):
        for count in range(round(seconds * 10)):
            self.now += block_interval
            self.send(**{} if count else first)
            self.events += self.stream.advance()

    def get_statuses(self, **fields):
        return [e for e in self.events if e.type == "status" and all(getattr(e, k) == v for k, v in fields.items())]

    def end(self):
        self.events += self.stream.stop()
        assert_well_formed(self.events)
        return self.events[-1]


def get_seconds(event):
    return (event.time - EPOCH).total_seconds()


@pytest.fixture
def harness(monkeypatch):
    harness = StreamHarness()
    for module in (stream_module, ring_module, pacing):
        monkeypatch.setattr(module, "read_clock", lambda: harness.now)
    monkeypatch.setattr(stream_module, "to_utc", lambda moment: EPOCH + timedelta(seconds=moment))
    harness.start()
    return harness


def test_stalled_source_is_reported_within_2_seconds(harness):
    harness.play(3)
    harness.wait(60)
    lost = harness.get_statuses(source="lost")
    assert 3 < get_seconds(lost[0]) <= 5
    assert max(np.diff([get_seconds(status) for status in lost])) == pytest.approx(1, abs=0.01)
    harness.play(3, resumed=True)
    end = harness.end()
    assert (end.at, get_seconds(end)) == pytest.approx((66, 66), abs=0.11)
    segments = [event for event in harness.events if event.type == "segment"]
    assert sum(segment.end - segment.start for segment in segments) == pytest.approx(6, abs=0.21)
    assert [get_seconds(segment) for segment in segments] == pytest.approx([s.start for s in segments], abs=0.11)
    assert harness.get_statuses()[-1].dropped == 0


def test_source_without_audio_is_reported_within_2_seconds(harness):
    harness.wait(2)
    assert [status.source for status in harness.get_statuses()][::2] == ["connecting", "lost"]


@pytest.mark.parametrize("block_interval", [0.0995, 0.1005])
def test_times_follow_clock_drift(harness, block_interval):
    harness.play(120, block_interval)
    end = harness.end()
    assert end.at == pytest.approx(120)
    assert get_seconds(end) == pytest.approx(1200 * block_interval, abs=0.05)


def test_overload_drops_audio_and_bounds_lag(harness):
    harness.play(2)
    start_time = harness.now
    harness.now += 8
    for count in range(1, 81):
        harness.send(arrived=start_time + count / 10)
    harness.play(7)
    first, *_, last = [status for status in harness.get_statuses() if status.dropped]
    assert "dropped" in first.detail
    assert (last.dropped, last.detail, last.lag) == (pytest.approx(7.1, abs=0.11), None, 0)
    assert max(status.lag for status in harness.get_statuses()) <= MAX_LAG_SECONDS
    end = harness.end()
    assert (end.at, get_seconds(end)) == pytest.approx((17, 17), abs=0.11)


def test_upstream_backlog_is_dropped(harness):
    harness.play(2)
    harness.now += 20
    for _ in range(2):
        for _ in range(100):
            harness.send()
        harness.events += harness.stream.advance()
    harness.play(1)
    assert harness.get_statuses()[-1].dropped == pytest.approx(19, abs=0.11)
    assert get_seconds(harness.end()) == pytest.approx(23, abs=0.11)


@pytest.mark.parametrize("resumed", [False, True])
def test_recording_is_never_dropped(harness, resumed):
    harness.send(recorded=True, resumed=True)
    harness.wait(1)
    harness.now += 20
    for count in range(80):
        harness.send(recorded=True, resumed=resumed and not count, arrived=harness.now - 19 * (not resumed))
    harness.wait(1)
    harness.end()
    assert sum(e.end - e.start for e in harness.events if e.type == "segment") == pytest.approx(8.1, abs=0.11)
    assert harness.get_statuses()[-1].dropped == 0


def test_overflow_duration_is_measured(harness):
    harness.play(2)
    harness.now += 0.7
    harness.play(2, resumed=True, overflowed=True)
    assert harness.get_statuses()[-1].dropped == pytest.approx(0.7)
    assert harness.end().at == pytest.approx(4.7, abs=0.11)


def test_timeout_adapts_to_bursts(harness):
    for _ in range(5):
        for count in range(60):
            harness.send(resumed=not count)
        harness.wait(6)
    assert max(get_seconds(status) for status in harness.get_statuses(source="lost")) < 6.3
    harness.ring.put(Interruption("finished"))
    assert harness.end().at == pytest.approx(30)


def get_segment_times(harness):
    """Return each segment's wall-clock start and end, in seconds."""
    return np.array([(get_seconds(e), get_seconds(e) + e.end - e.start) for e in harness.events if e.type == "segment"])


def send_burst(harness, seconds, block_interval=1e-4, **first):
    """Send `seconds` of audio, one block every `block_interval` seconds."""
    for count in range(round(seconds * 10)):
        harness.now += block_interval
        harness.send(**{} if count else first)
        if count % 50 == 49 or block_interval > 1e-3:
            harness.events += harness.stream.advance()
            assert all(event.time <= EPOCH + timedelta(seconds=harness.now) for event in harness.events[-30:])


@pytest.mark.parametrize(("pause", "buffered_seconds"), [(30, 30), (30, 2), (30, 15), (200, 200), (200, 70)])
@pytest.mark.parametrize("block_interval", [1e-4, 0.01])
def test_process_stall_keeps_times_and_counts_drops(harness, pause, buffered_seconds, block_interval):
    harness.play(3)
    harness.now += pause
    harness.events += harness.stream.check()
    send_burst(harness, buffered_seconds / (1 - 10 * block_interval), block_interval, resumed=True)
    harness.play(5)
    end = harness.end()
    assert (end.at, get_seconds(end)) == pytest.approx((harness.now, harness.now), abs=0.25)
    start_time, ended = get_segment_times(harness).T
    assert (start_time[1:] - ended[:-1]).min() > -0.11
    dropped = harness.get_statuses()[-1].dropped
    assert dropped > pause - 2
    assert dropped + (ended - start_time).sum() == pytest.approx(end.at, abs=0.25)
    assert not harness.get_statuses(source="lost")


def test_network_stall_drops_nothing(harness):
    harness.play(3)
    harness.wait(25)
    send_burst(harness, 25, resumed=True)
    harness.play(3)
    end = harness.end()
    assert (end.at, get_seconds(end), harness.get_statuses()[-1].dropped) == pytest.approx((31, 31, 0), abs=0.15)
    assert np.diff(get_segment_times(harness).ravel()).min() > -0.11


@pytest.mark.parametrize("block_interval", [1e-4, 0.025])
def test_fast_input_times_are_ordered_and_not_in_future(harness, block_interval):
    send_burst(harness, 200, block_interval, resumed=True)
    assert (harness.end().at, harness.get_statuses()[-1].dropped) == (pytest.approx(200), 0)
    start_time, ended = get_segment_times(harness).T
    assert np.diff(start_time).min() > 0
    assert ended.max() <= harness.now + 1e-6


def test_playlist_is_backdated_without_gaps(harness):
    harness.now = 100
    for count, pause in enumerate([6, 8.8, 3.2, 6, 8.8, 3.2, 6]):
        send_burst(harness, 6 if count else 18, resumed=True)
        harness.wait(pause)
    harness.ring.put(Interruption("finished"))
    assert harness.end().at == pytest.approx(54)
    assert get_segment_times(harness)[0, 0] == pytest.approx(82, abs=0.1)
    assert np.diff(get_segment_times(harness).ravel()).min() > -0.11


@pytest.mark.parametrize("recorded", [False, True])
def test_backlog_from_pause_is_skipped_unless_recorded(harness, recorded):
    harness.play(3)
    harness.ring.pause(Interruption("paused"))
    harness.play(60)
    assert len(harness.get_statuses(paused=True)) == 1
    harness.ring.resume()
    harness.wait(1)
    for _ in range(200):
        harness.send(recorded=recorded)
    harness.wait(1)
    harness.end()
    first = next(event for event in harness.events if event.type == "segment" and event.start >= 3)
    assert get_seconds(first) == pytest.approx(44 if recorded else 63, abs=0.15)
    assert harness.get_statuses()[-1].dropped == 0
