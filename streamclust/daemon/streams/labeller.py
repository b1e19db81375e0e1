"""The single-threaded loop that runs every stream's pipeline, so pipelines need no locks."""

import queue
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from streamclust.audio.clock import read_clock, to_utc
from streamclust.core.voice import Voice
from streamclust.daemon.store_writer import WRITE_INTERVAL_SECONDS, StoreWriter
from streamclust.daemon.streams.stream import Stream
from streamclust.daemon.systemd import Watchdog
from streamclust.daemon.voice_changes import VoiceChange
from streamclust.events import AnyEvent, End, Status
from streamclust.messaging.server.publisher import Publisher

# A wakeup costs more than a check, so checks follow a stream's step where possible.
_MIN_CHECK_SECONDS, _TARGET_CHECK_SECONDS, _MAX_CHECK_SECONDS = 0.2, 0.75, 1.2

Observer = Callable[[Sequence[AnyEvent]], None]


class Labeller:
    """Schedules the streams and sends their events to `publisher`, `writer` and `observe`.

    `share_voices` passes one stream's unnamed voices to the other streams.
    """

    def __init__(
        self,
        streams: Mapping[str, Stream],
        publisher: Publisher,
        writer: StoreWriter,
        observe: Observer,
        share_voices: Callable[[list[Voice]], None] = lambda voices: None,
    ) -> None:
        self._streams = streams
        self._publisher = publisher
        self._writer = writer
        self._observe = observe
        self._share_voices = share_voices
        self._ready_streams: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._last_events: dict[str, AnyEvent] = {}
        self._watchdog = Watchdog()
        self._next_save_time = 0.0

    def schedule(self, name: str | None = None) -> None:
        """Schedule stream `name`, or a check of all streams if None. Thread-safe and signal-safe."""
        self._ready_streams.put(name)

    def run(self, should_stop: Callable[[], bool]) -> None:
        """Run until every stream has ended or `should_stop` returns True, then stop all streams."""
        self._step_all(lambda stream: [stream.create_status()])
        while not should_stop():
            self._check_streams()
            if all(stream.ended for stream in self._streams.values()):
                break
            self._run_ready_streams()
        self._step_all(Stream.stop)

    def _run_ready_streams(self) -> None:
        """Advance the scheduled streams until the next check is due."""
        start_time = read_clock()
        deadline = start_time + min(_MAX_CHECK_SECONDS, self._watchdog.interval)
        check_times = (stream.next_check_time for stream in self._streams.values() if not stream.ended)
        next_check_time = min(deadline, *check_times)
        with suppress(queue.Empty):
            while (timeout := max(next_check_time, start_time + _MIN_CHECK_SECONDS) - read_clock()) > 0:
                if (name := self._ready_streams.get(timeout=timeout)) is None:
                    return
                self._step_stream(name, Stream.advance)
                if self._streams[name].ended or read_clock() > start_time + _TARGET_CHECK_SECONDS:
                    return
                next_check_time = min(next_check_time, self._streams[name].next_check_time)

    def _check_streams(self) -> None:
        self._watchdog.feed()
        while not self._writer.changes.empty():
            change = self._writer.changes.get()
            self._step_all(partial(_update_voices, change))
            self._publisher.forget({id for id, successor in change.retired.items() if successor is None})
        self._step_all(Stream.check)
        if read_clock() >= self._next_save_time:
            self._next_save_time = read_clock() + WRITE_INTERVAL_SECONDS
            self._step_all(self._save_voices)

    def _step_all(self, step: Callable[[Stream], list[AnyEvent]]) -> None:
        for name in self._streams:
            self._step_stream(name, step)

    def _step_stream(self, name: str, step: Callable[[Stream], list[AnyEvent]]) -> None:
        stream = self._streams[name]
        if stream.ended:
            return
        try:
            events = step(stream)
            if stream.ended:
                self._save_voices(stream)
        except Exception as error:  # An error in one pipeline must not end the other streams.
            with suppress(OSError):
                traceback.print_exc()
            events = self._fail_stream(name, f"labelling failed with {type(error).__name__}: {error}")
        if not events:
            return
        for event in events:
            if isinstance(event, Status):
                event.storage = self._writer.error_message
        self._publisher.publish(events)
        self._writer.queue_events(events)
        self._observe(events)
        self._last_events[name] = events[-1]

    def _save_voices(self, stream: Stream) -> list[AnyEvent]:
        self._writer.queue_voices(stream.name, voices := stream.pipeline.heard_voices())
        self._share_voices(voices)
        return []

    def _fail_stream(self, name: str, detail: str) -> list[AnyEvent]:
        """End stream `name` by flushing its pipeline, or with only an `end` event if that fails too."""
        stream, last = self._streams[name], self._last_events[name]
        events: list[AnyEvent] = []
        with suppress(Exception):
            events = stream.end("failed", detail)
        if not events:
            stream.ended = End(reason="failed", detail=detail, stream=name, run=last.run, at=last.at)
            stream.ended.time = to_utc(read_clock())
            events = [stream.ended]
        # The failed step may have used indices for events that were never published.
        for index, event in enumerate(events, last.index + 1):
            event.index = index
        return events


def _update_voices(change: VoiceChange, stream: Stream) -> list[AnyEvent]:
    return stream.pipeline.update_voices(change.enrolled, change.retired, change.restored.get(stream.name, ()))
