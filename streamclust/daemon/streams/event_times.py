"""Keeps a live stream's event times monotonic and not in the future, at any input rate."""

from datetime import datetime, timedelta

from streamclust.events import AnyEvent, Segment

# A segment that started this long ago has ended.
_MAX_SEGMENT_DURATION = timedelta(seconds=10)
_TIME_RESOLUTION = timedelta(microseconds=1)


class EventTimeCorrector:
    """Restores the order of event times.

    Audio that is faster than real time is timestamped on arrival, so consecutive blocks would otherwise overlap.
    """

    def __init__(self) -> None:
        self._last_by_type: dict[type, tuple[float, datetime]] = {}

    def correct_time(self, event: AnyEvent, now: datetime, *, is_far_ahead: bool) -> None:
        """Adjust `event.time` in place. `is_far_ahead` means that the audio is far ahead of the wall clock."""
        position, time = getattr(event, "start", event.at), event.time
        if is_far_ahead and isinstance(event, Segment):
            time = min(time, now - _MAX_SEGMENT_DURATION)
        if (last := self._last_by_type.get(type(event))) and position > last[0]:
            time = max(time, last[1] + _TIME_RESOLUTION)
        event.time = min(time, now)
        self._last_by_type[type(event)] = position, event.time
