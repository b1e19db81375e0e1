"""The thread that answers subscribers' requests from the backlog."""

import os
import threading
import time
from collections.abc import Callable
from functools import partial

import msgspec
import zmq

from streamclust.messaging.keys import Keys, authenticate_peer, enable_curve_server
from streamclust.messaging.protocol import (
    DECODE_ERRORS,
    MAX_REQUEST_BYTES,
    ErrorReply,
    Page,
    SinceRequest,
    Snapshot,
    SnapshotRequest,
)
from streamclust.messaging.server.backlog import Backlog

_decode = msgspec.json.Decoder(SnapshotRequest | SinceRequest).decode
_MAX_QUEUED_PER_PEER = 8


class Responder:
    """Serves requests on `socket`, a ROUTER that the caller binds before `start`, until its context ends.

    With `keys`, it also authenticates the peers of `socket` and `events`.
    """

    def __init__(self, events: zmq.Socket, backlog: Backlog, keys: Keys | None, *, live: bool) -> None:
        self.socket = events.context.socket(zmq.ROUTER)
        self.socket.set(zmq.MAXMSGSIZE, MAX_REQUEST_BYTES)
        self.socket.set(zmq.LINGER, 0)
        self.socket.set_hwm(_MAX_QUEUED_PER_PEER)
        self._handlers: dict[zmq.Socket, Callable[[], None]] = {self.socket: self._handle_request}
        if keys:
            zap_socket = enable_curve_server(keys, events, self.socket)
            self._handlers[zap_socket] = partial(authenticate_peer, keys, zap_socket)
        self._backlog, self._live = backlog, live
        self._session = os.urandom(8).hex()
        self._start_time = time.monotonic()

    def start(self) -> None:
        """Start the request thread."""
        threading.Thread(target=self._serve, name="requests", daemon=True).start()

    def _serve(self) -> None:
        poller = zmq.Poller()
        for sock in self._handlers:
            poller.register(sock, zmq.POLLIN)
        try:
            while True:
                for sock, _ in poller.poll():
                    self._handlers[sock]()
        except zmq.ContextTerminated:
            for sock in self._handlers:
                sock.close()

    def _handle_request(self) -> None:
        peer, *frames = self.socket.recv_multipart()
        # A REQ socket puts an empty frame first and expects it back; a DEALER need not.
        envelope = [peer, b""] if len(frames) > 1 and not frames[0] else [peer]
        self.socket.send_multipart([*envelope, msgspec.json.encode(self._build_reply(frames[-1]))])

    def _build_reply(self, body: bytes) -> Snapshot | Page | ErrorReply:
        try:
            request = _decode(body)
        except DECODE_ERRORS as error:
            return ErrorReply(f"expected a `snapshot` or `since` request: {error}")
        if isinstance(request, SinceRequest):
            return Page(self._session, self._backlog.get_events_since(request.stream, request.index))
        return Snapshot(self._session, time.monotonic() - self._start_time, self._backlog.get_states(), self._live)
