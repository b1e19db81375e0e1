"""A queue between the daemon and a consumer that may block, such as a terminal or a pipe."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from streamclust.events import AnyEvent

MAX_QUEUED_EVENTS = 10_000


class EventRelay:
    """Runs `consume` on its own thread, and drops events beyond `MAX_QUEUED_EVENTS`.

    `on_closed` is called if the consumer's output is closed, for example by `head`.
    """

    def __init__(self, consume: Callable[[Iterator[AnyEvent]], object], on_closed: Callable[[], object]) -> None:
        self._events: queue.SimpleQueue[AnyEvent | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, args=(consume, on_closed), name="relay", daemon=True)

    def put(self, events: Iterable[AnyEvent]) -> None:
        """Queue `events` without blocking. The first call starts the consumer."""
        if self._thread.ident is None:
            self._thread.start()
        if self._events.qsize() < MAX_QUEUED_EVENTS:
            for event in events:
                self._events.put(event)

    def close(self, timeout: float | None) -> None:
        """End the consumer's iterator and wait up to `timeout` seconds for its thread."""
        self._events.put(None)
        with suppress(RuntimeError):  # It never started.
            self._thread.join(timeout)

    def _run(self, consume: Callable[[Iterator[AnyEvent]], object], on_closed: Callable[[], object]) -> None:
        try:
            consume(iter(self._events.get, None))
        except OSError:
            on_closed()
