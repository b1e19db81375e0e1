"""A stream's clock: callbacks that run at given ticks, and the events that they emit."""

import heapq
from collections.abc import Callable
from itertools import count

from streamclust.core.units import TICKS_PER_SECOND
from streamclust.events import AnyEvent

NEVER = 1 << 62
_TICK_MS = 1000 // TICKS_PER_SECOND


class Scheduler:
    """A discrete-event loop in stream time. `now` counts the ticks since the last `restart`.

    Callbacks of one tick run by ascending `priority`, so their order does not depend on when they were scheduled.
    """

    def __init__(self) -> None:
        self._events: list[AnyEvent] = []
        self._sequence = count()
        self.restart(0.0)

    def restart(self, origin_seconds: float) -> None:
        """Discard all callbacks, and make the stream time `origin_seconds` tick 0."""
        self.now = 0
        self._origin_ms, self._end_ms = round(1000 * origin_seconds), NEVER
        self._callbacks: list[tuple[int, int, int, Callable[[], None]]] = []

    def set_end(self, seconds: float) -> None:
        """Clamp all times to `seconds`, where the audio ends inside its last tick."""
        self._end_ms = round(1000 * seconds)

    def to_seconds(self, tick: int) -> float:
        """Return the stream time of `tick`."""
        return min(self._origin_ms + tick * _TICK_MS, self._end_ms) / 1000

    def to_tick(self, seconds: float) -> int:
        """Return the tick of the stream time `seconds`."""
        return round((1000 * seconds - self._origin_ms) / _TICK_MS)

    def call_at(self, tick: int, priority: int, callback: Callable[[], None]) -> None:
        """Schedule `callback` for `tick`."""
        heapq.heappush(self._callbacks, (tick, priority, next(self._sequence), callback))

    def run_until(self, tick: int) -> None:
        """Run the callbacks up to and including `tick`."""
        callbacks = self._callbacks
        while callbacks and callbacks[0][0] <= tick:
            self.now, _, _, callback = heapq.heappop(callbacks)
            callback()
        self.now = tick

    def emit(self, event: AnyEvent, tick: int | None = None) -> None:
        """Buffer `event` as decided at `tick`, which defaults to `now`."""
        event.at = self.to_seconds(self.now if tick is None else tick)
        self._events.append(event)

    def take_events(self) -> list[AnyEvent]:
        """Return the events emitted since the last call."""
        events, self._events = self._events, []
        return events


def round_probability(probability: float) -> float:
    """Round to the three decimals that events carry."""
    return int(probability * 1000 + 0.5) / 1000
