"""Playback of events from a JSON Lines file."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC
from itertools import count
from pathlib import Path

from streamclust.audio.files import STANDARD_INPUT
from streamclust.core.errors import StreamclustError
from streamclust.events import AnyEvent, End, decode
from streamclust.messaging.protocol import DECODE_ERRORS

MAX_LINE_CHARACTERS = 16 << 20
MAX_STREAMS = 1000
_SUFFIXES = (".jsonl", ".ndjson", ".json")
_STOP_POLL_SECONDS = 0.1


def is_event_file(path: Path) -> bool:
    """Return whether `path` is a JSON file, judged by its suffix or its first bytes."""
    if str(path) == STANDARD_INPUT or not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() in _SUFFIXES or file.read(64).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b'{"')


@dataclass
class _PlaybackState:
    """One stream's state. `counts` holds played events by type; `origin` is the playback position of `at` = 0."""

    last: AnyEvent
    origin: float
    saved_index: int = -1
    counts: Counter[str] = field(default_factory=Counter)

    def renumber(self, event: AnyEvent) -> AnyEvent:
        self.last, self.saved_index = event, event.index
        event.index, event.seq = self.counts.total(), self.counts[event.type]
        self.counts[event.type] += 1
        return event


class SavedEvents:
    """An event file, validated in full on construction and read again by `play`.

    `streams` lists its stream names. An event without one gets `default_stream`. `stream_override` renames the only
    stream.
    """

    def __init__(self, path: Path, default_stream: str, stream_override: str | None) -> None:
        self._path, self._default_stream, self._stream_override = path, default_stream, None
        streams: dict[str, None] = {}
        self.seconds = 0.0
        for event in self._read_events():
            streams[event.stream], self.seconds = None, max(self.seconds, event.at)
            if len(streams) > MAX_STREAMS:
                raise StreamclustError(f"{path} holds over {MAX_STREAMS} streams; split it")
        if not streams:
            raise StreamclustError(f"{path} holds no events")
        if stream_override and len(streams) > 1:
            raise StreamclustError(
                f"{path} holds {len(streams)} streams, which can't all be called {stream_override!r}"
            )
        self._stream_override = stream_override
        self.streams = [stream_override] if stream_override else list(streams)

    def play(self, speed: float | None, is_stopped: Callable[[], bool]) -> Iterator[AnyEvent]:
        """Yield the events in file order, paced by their `at` if `speed` is set.

        A saved file may start late, be filtered or be truncated. So that a subscriber neither reports losses nor waits
        indefinitely, `index` and `seq` are renumbered, and a stream that lacks an `end` event gets one.
        """
        streams: dict[str, _PlaybackState] = {}
        started_at, position = time.monotonic(), 0.0
        for event in self._read_events():
            stream = streams.setdefault(event.stream, _PlaybackState(event, position))
            # A subscription begins with the latest event of each type, which may be hours apart.
            from_snapshot = event.type not in stream.counts and event.index > stream.saved_index + 1
            if from_snapshot or event.run != stream.last.run or isinstance(stream.last, End):
                stream.origin = position - event.at
            position = max(position, stream.origin + event.at)
            while speed and not is_stopped() and (delay := started_at + position / speed - time.monotonic()) > 0:
                time.sleep(min(delay, _STOP_POLL_SECONDS))
            if is_stopped():
                break
            yield stream.renumber(event)
        for stream in streams.values():
            if not (stream.counts and isinstance(stream.last, End)):
                last = stream.last
                end = End(stream=last.stream, run=last.run, time=last.time, at=last.at, reason="finished")
                end.reason = "stopped" if is_stopped() else end.reason
                yield stream.renumber(end)

    def _read_events(self) -> Iterator[AnyEvent]:
        try:
            with self._path.open(encoding="utf-8-sig") as file:
                for line_number in count(1):
                    if not (line := file.readline(MAX_LINE_CHARACTERS)):
                        return
                    if line := line.strip():
                        yield self._parse_event(line, line_number)
        except OSError as error:
            raise StreamclustError(f"cannot read {self._path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise StreamclustError(f"{self._path} is not UTF-8 text; save it as UTF-8") from None

    def _parse_event(self, line: str, line_number: int) -> AnyEvent:
        try:
            event = decode(line)
            if "/" in event.stream:
                raise ValueError("a stream's name can't hold a /")
            if event.time.tzinfo is None:
                raise ValueError("its `time` has no zone, such as Z")
            event.time = event.time.astimezone(UTC)
        except (*DECODE_ERRORS, ValueError, OverflowError) as error:
            raise StreamclustError(
                f"{self._path}, line {line_number}, is not an event: {error}; expected the format of `replay --json`"
            ) from None
        event.stream = self._stream_override or event.stream or self._default_stream
        # A handwritten line may omit `at`, and give only `start` or `end`.
        event.at = event.at or getattr(event, "end", getattr(event, "start", 0.0))
        return event
