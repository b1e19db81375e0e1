"""The subscriber, for blocking and asyncio code. It imports neither numpy, numba nor PortAudio."""

import logging
import math
import time
from collections.abc import Collection, Generator
from contextlib import suppress
from pathlib import Path
from typing import Self

import zmq

from streamclust.core.errors import StreamclustError
from streamclust.core.settings import Settings, load_settings
from streamclust.events import EVENT_TYPES, AnyEvent
from streamclust.messaging import DAEMON_WAIT_SECONDS
from streamclust.messaging.client.connection import (
    REPLY_TIMEOUT_SECONDS,
    Connection,
    NoDaemonError,
    ReplyTimeoutError,
    Wait,
    create_connection_error,
    send_request,
)
from streamclust.messaging.client.recovery import Notice, Recovery, Steps
from streamclust.messaging.endpoint import Endpoint
from streamclust.messaging.protocol import Snapshot, SnapshotRequest

_RETRY_SECONDS = 0.1
_IDLE_TIMEOUT_SECONDS = 2.0
_WAITING_NOTICE_SECONDS = 0.5

_log = logging.getLogger("streamclust")


def subscribe(
    *types: str,
    endpoint: str | None = None,
    keys: str | Path | None = None,
    streams: Collection[str] = (),
    from_start: bool = False,
    wait: float | None = None,
    follow: bool = False,
    notices: bool = False,
) -> "Subscription":
    """Iterate, with `for` or `async for`, over a daemon's events of these `types` and `streams` (default: all).

    The current state comes first, or with `from_start` every event that the daemon still keeps. Missed events are
    fetched, so each stream's come in order. Iteration ends when the daemon ends cleanly. If there is none for `wait`
    seconds (8), at first or after it died, `NoDaemonError` is raised. With `follow`, iteration goes on from one
    daemon to the next, and only a `wait` that is given limits the wait for the first.

    Lost events and a dead or restarted daemon are logged as warnings, or with `notices` given as `Notice` objects
    among the events. `endpoint` and `keys` default to the settings.

        for event in subscribe("speaker"):
            print(event.name or event.speaker)
    """
    settings = load_settings(endpoint=endpoint, keys=keys)
    return Subscription(
        settings, types=types, streams=streams, from_start=from_start, wait=wait, follow=follow, notices=notices
    )


def fetch_snapshot_and_state(settings: Settings) -> tuple[Snapshot, list[AnyEvent]]:
    """Return the publisher's snapshot and its decoded state events. Raises `NoDaemonError`."""
    endpoint = Endpoint.from_settings(settings)
    snapshots = []

    def generate_steps() -> Steps:
        snapshots.append(snapshot := (yield from send_request(endpoint, SnapshotRequest(), Snapshot)))
        yield from Recovery(endpoint, snapshot.session).skip_to(snapshot)

    state = []
    for step in generate_steps():
        if isinstance(step, Wait):
            step.wait()
        elif not isinstance(step, Notice):
            state.append(step)
    return snapshots[0], state


def fetch_state(settings: Settings) -> list[AnyEvent]:
    """Return each stream's latest event of each state type. Raises `NoDaemonError`."""
    return fetch_snapshot_and_state(settings)[1]


class Subscription:
    """The iterator that `subscribe` returns, with the same options. It connects lazily and is not thread-safe."""

    def __init__(
        self,
        settings: Settings,
        *,
        types: Collection[str] = (),
        streams: Collection[str] = (),
        from_start: bool = False,
        wait: float | None = None,
        follow: bool = False,
        notices: bool = False,
    ) -> None:
        for event_type in types:
            if event_type not in EVENT_TYPES:
                raise StreamclustError(f"there is no event type {event_type!r}; the types are {', '.join(EVENT_TYPES)}")
        self._types = types or EVENT_TYPES
        self._streams = {streams} if isinstance(streams, str) else set(streams)
        self._notices = notices
        if wait is None:
            wait = math.inf if follow else DAEMON_WAIT_SECONDS
        self._steps = _ReconnectingClient(Endpoint.from_settings(settings), from_start, wait, follow).generate_steps()

    def close(self) -> None:
        """Disconnect. Leaving a `with` block, or dropping the subscription, does so too."""
        self._steps.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> AnyEvent | Notice:
        for step in self._steps:
            if isinstance(step, Wait):
                step.wait()
            elif self._filter_item(step):
                return step
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> AnyEvent | Notice:
        """Return the next item. Cancellation, as by a timeout, loses no event."""
        import asyncio

        while True:
            await asyncio.sleep(0)  # A burst of events must not starve other tasks.
            step = next(self._steps, None)
            if step is None:
                raise StopAsyncIteration
            if isinstance(step, Wait):
                await step.wait_async()
            elif self._filter_item(step):
                return step

    def _filter_item(self, item: AnyEvent | Notice) -> bool:
        if self._streams and item.stream is not None and item.stream not in self._streams:
            return False
        if not isinstance(item, Notice):
            return item.type in self._types
        if not self._notices:
            _log.warning(item.text)
        return self._notices


class _ReconnectingClient:
    """Receives from successive daemons on an endpoint, as a generator of non-blocking steps."""

    def __init__(self, endpoint: Endpoint, from_start: bool, wait: float, follow: bool) -> None:
        self._endpoint = endpoint
        self._from_start = from_start
        self._wait = wait
        self._follow = follow
        self._recovery: Recovery | None = None

    def generate_steps(self) -> Steps:
        disconnected_at, announced = time.monotonic(), False
        while True:
            try:
                with Connection(zmq.SUB, self._endpoint.events, self._endpoint) as connection:
                    recovery = yield from self._start_session(connection, disconnected_at)
                    reason = yield from self._receive_events(connection, recovery)
            except NoDaemonError as error:
                waited = time.monotonic() - disconnected_at
                if waited >= self._wait and not (self._follow and self._recovery):
                    raise
                if waited > _WAITING_NOTICE_SECONDS and not announced:
                    announced = True
                    yield Notice("waiting", f"{error} (waiting)")
                yield Wait((), _RETRY_SECONDS)
                continue
            if recovery.ended and not self._follow:
                return
            yield Notice("gone", f"the daemon on {self._endpoint.events} {reason}")
            disconnected_at, announced = time.monotonic(), True

    def _start_session(
        self, connection: Connection, disconnected_at: float
    ) -> Generator[AnyEvent | Notice | Wait, None, Recovery]:
        deadline = time.monotonic() + REPLY_TIMEOUT_SECONDS
        while not connection.is_connected:
            if connection.is_closed or time.monotonic() > deadline:
                raise create_connection_error(self._endpoint, connection)
            yield connection.create_wait(deadline - time.monotonic())
        # Request the snapshot before subscribing, because a replay starts on subscription. Gaps are recovered later.
        try:
            snapshot = yield from send_request(self._endpoint, SnapshotRequest(), Snapshot)
        except NoDaemonError as error:
            if connection.is_closed or isinstance(error, ReplyTimeoutError):
                raise
            snapshot = None  # No request socket, as with a proxy: gaps are reported but not recovered.
        started_while_waiting = snapshot and snapshot.uptime < time.monotonic() - disconnected_at
        connection.socket.subscribe(b"")

        previous, session = self._recovery, snapshot.session if snapshot else None
        if previous and session and previous.session == session:
            recovery = previous
            yield Notice("back", f"the daemon on {self._endpoint.events} answers again")
        else:
            recovery = self._recovery = Recovery(self._endpoint, session)
            if previous:
                yield Notice("restarted", f"a new daemon runs on {self._endpoint.events}")
        if snapshot and (previous or started_while_waiting or self._from_start):
            yield from recovery.recover_until(snapshot)
        elif snapshot:
            yield from recovery.skip_to(snapshot)
        return recovery

    def _receive_events(
        self, connection: Connection, recovery: Recovery
    ) -> Generator[AnyEvent | Notice | Wait, None, str]:
        """Yield events until the daemon is gone, then return the reason."""
        idle_deadline = time.monotonic() + _IDLE_TIMEOUT_SECONDS
        while True:
            if connection.socket.poll(0):
                yield from recovery.receive(connection.socket.recv_multipart()[-1])
                idle_deadline = time.monotonic() + _IDLE_TIMEOUT_SECONDS
            elif connection.is_closed:
                yield Wait((connection.socket,), _RETRY_SECONDS)  # The disconnect can precede the last messages.
                if not connection.socket.poll(0):
                    return "has stopped" if recovery.ended else "went away without ending its streams"
            elif recovery.session is None or time.monotonic() < idle_deadline:
                yield connection.create_wait(_IDLE_TIMEOUT_SECONDS)
            else:
                # An idle socket may mean that the daemon is hung, or that the last events were dropped.
                snapshot = None
                with suppress(NoDaemonError):
                    snapshot = yield from send_request(self._endpoint, SnapshotRequest(), Snapshot)
                if snapshot and snapshot.session == recovery.session:
                    yield from recovery.recover_until(snapshot)
                elif not (connection.socket.poll(0) or connection.is_closed):
                    return "does not answer"
                idle_deadline = time.monotonic() + _IDLE_TIMEOUT_SECONDS
