"""Publishing events, live or without loss."""

import math
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from types import TracebackType
from typing import Self

import zmq

from streamclust.core.errors import StreamclustError
from streamclust.core.settings import Settings
from streamclust.events import AnyEvent, encode
from streamclust.messaging.endpoint import Endpoint
from streamclust.messaging.keys import load_keys
from streamclust.messaging.protocol import MAX_REQUEST_BYTES
from streamclust.messaging.server.backlog import MAX_BYTES, Backlog
from streamclust.messaging.server.binding import bind_sockets
from streamclust.messaging.server.responder import Responder
from streamclust.messaging.server.subscribers import SubscriberTracker, has_unread_data

_LINGER_SECONDS = 1.0
_POLL_SECONDS = 0.01
_DRAIN_INTERVAL_SECONDS = 5.0
# A subscriber's topics arrive separately, with no marker after the last.
_SUBSCRIPTION_DELAY_SECONDS = 0.1


class Publisher:
    """Binds `settings.endpoint` until `close`. Thread-safe.

    By default `publish` never blocks: a stalled subscriber misses events, and can request the last `backlog_bytes` of
    them. If `lossless`, `publish` and `close` block on the slowest subscriber. `live` is `Snapshot.live`.
    """

    def __init__(
        self, settings: Settings, *, lossless: bool = False, live: bool = False, backlog_bytes: int = MAX_BYTES
    ) -> None:
        self.endpoint = Endpoint.from_settings(settings)
        keys = load_keys(self.endpoint.keys, "daemon") if self.endpoint.keys else None
        self._lossless = lossless
        self._backlog = Backlog(backlog_bytes)
        self._lock = threading.Lock()
        self._aborted = threading.Event()
        self._next_drain_time = 0.0
        self._cleanup = ExitStack()
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.XPUB)
        self._socket.set(zmq.MAXMSGSIZE, MAX_REQUEST_BYTES)
        self._socket.set(zmq.XPUB_NODROP, lossless)
        self._socket.set(zmq.SNDTIMEO, 100)
        self._subscribers = SubscriberTracker(self._socket)
        responder = Responder(self._socket, self._backlog, keys, live=live)
        mode = 0o660 if settings.group_access else 0o600
        try:
            bind_sockets(self.endpoint, self._socket, responder.socket, mode=mode, cleanup=self._cleanup)
        except BaseException:
            self._subscribers.close()
            self._context.destroy(linger=0)
            self._cleanup.close()
            raise
        responder.start()

    def wait_for_subscribers(self, count: int = 1, timeout: float = 30.0) -> None:
        """Return once `count` connections have subscribed, so that they get the first event."""
        deadline = time.monotonic() + timeout
        while not self._aborted.is_set():
            with self._lock:
                subscriber_count = 0 if self._socket.closed else self._subscribers.count()
            if subscriber_count >= count:
                time.sleep(_SUBSCRIPTION_DELAY_SECONDS if count else 0)
                return
            if time.monotonic() > deadline:
                raise StreamclustError(
                    f"{subscriber_count} of {count} subscribers came to {self.endpoint.events} within {timeout:g} s; "
                    "start one, such as `streamclust subscribe`"
                )
            time.sleep(_POLL_SECONDS)

    def publish(self, events: Iterable[AnyEvent]) -> None:
        """Send events, each stream's in the order of their `index`. After `close` or `abort` they are dropped."""
        for event in events:
            payload = encode(event)
            with self._lock:
                if self._socket.closed or self._aborted.is_set():
                    return
                self._backlog.add(event, payload)
                self._send(event.topic.encode(), payload)
                if (now := time.monotonic()) > self._next_drain_time:
                    self._next_drain_time = now + _DRAIN_INTERVAL_SECONDS
                    self._subscribers.count()

    def forget(self, ids: Collection[str]) -> None:
        """Erase the voices `ids` from the backlog."""
        self._backlog.forget(ids)

    def abort(self) -> None:
        """Unblock any thread that waits for subscribers. `close` must still be called."""
        self._aborted.set()

    def close(self) -> None:
        """Flush queued events and release the endpoint. Unless lossless, this takes at most 1 s."""
        with ExitStack() as cleanup:
            with self._lock:
                if self._socket.closed:
                    return
                descriptors = self._subscribers.duplicate_sockets(cleanup)
                self._subscribers.close()
                wait_for_delivery = self._lossless and not self._aborted.is_set()
                self._socket.close(linger=-1 if wait_for_delivery else round(_LINGER_SECONDS * 1000))
            self._cleanup.close()
            flush_thread = threading.Thread(target=self._context.term, name="flush", daemon=True)
            flush_thread.start()
            deadline = time.monotonic() + _LINGER_SECONDS
            while flush_thread.is_alive() or any(map(has_unread_data, descriptors)):
                if time.monotonic() > (math.inf if wait_for_delivery and not self._aborted.is_set() else deadline):
                    break
                time.sleep(_POLL_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error and not isinstance(error, Exception):  # An interrupt must not wait for a stalled subscriber.
            self.abort()
        self.close()

    def _send(self, topic: bytes, payload: bytes) -> None:
        while not self._aborted.is_set():
            try:
                self._socket.send(topic, zmq.SNDMORE)
                self._socket.send(payload)
                return
            except zmq.Again:
                continue
