"""Assigning each event its stream, sequence numbers and capture time."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from operator import attrgetter

from streamclust.core.errors import StreamclustError
from streamclust.events import AnyEvent


class EventSequencer:
    """Fills in `stream`, `run`, `index`, `seq` and `time`."""

    def __init__(self, stream: str, run: str, start_time: datetime) -> None:
        if not stream or "/" in stream:
            raise StreamclustError(f"invalid stream name {stream!r}: it must not be empty or contain a slash")
        self._stream, self._run = stream, run
        self._index = 0
        self._counts: Counter[type] = Counter()
        self.set_clock(0.0, start_time)

    def set_clock(self, seconds: float, when: datetime) -> None:
        """Record that the stream time `seconds` was captured at `when`, which is local time if it has no zone."""
        self._origin_time = when.astimezone(UTC) - timedelta(seconds=seconds)

    def sequence_events(self, events: list[AnyEvent]) -> list[AnyEvent]:
        """Sort `events` by `at` and fill in their fields, in place, continuing the previous call's numbering."""
        events.sort(key=attrgetter("at"))
        for event in events:
            event_type = type(event)
            event.stream, event.run = self._stream, self._run
            event.index, event.seq = self._index, self._counts[event_type]
            event.time = self._origin_time + timedelta(0, getattr(event, "start", event.at))
            self._counts[event_type] += 1
            self._index += 1
        return events
