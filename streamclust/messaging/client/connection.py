"""A subscriber's connections, and the wait steps that blocking and asyncio code share."""

import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import msgspec
import zmq

from streamclust.core.errors import StreamclustError
from streamclust.messaging.endpoint import Endpoint, get_socket_path, is_listening
from streamclust.messaging.keys import load_keys
from streamclust.messaging.monitor import SocketMonitor
from streamclust.messaging.protocol import DECODE_ERRORS, SinceRequest, SnapshotRequest

T = TypeVar("T")

REPLY_TIMEOUT_SECONDS = 5.0
_FAILURE_EVENTS = zmq.EVENT_CONNECT_RETRIED | zmq.EVENT_DISCONNECTED
_NO_RECONNECT_MS = 2**29


class NoDaemonError(StreamclustError):
    """No publisher is on the endpoint, or it has exited or hung."""


class NotRunningError(NoDaemonError):
    """No process listens on the endpoint."""


class ReplyTimeoutError(NoDaemonError):
    """A process listens on the endpoint but does not reply within `REPLY_TIMEOUT_SECONDS`."""


@dataclass(frozen=True)
class Wait:
    """A step that waits until one of `sockets` is readable, for at most `seconds`."""

    sockets: tuple[zmq.Socket, ...]
    seconds: float

    def wait(self) -> None:
        """Block the calling thread."""
        if self.sockets:
            self._poll(zmq.Poller())
        else:
            time.sleep(self.seconds)

    async def wait_async(self) -> None:
        """Wait in the running event loop."""
        import asyncio

        from zmq.asyncio import Poller

        await (self._poll(Poller()) if self.sockets else asyncio.sleep(self.seconds))

    def _poll(self, poller: zmq.Poller) -> Any:
        for sock in self.sockets:
            poller.register(sock, zmq.POLLIN)
        return poller.poll(max(1, round(self.seconds * 1000)))


class Connection:
    """One connection to one publisher. It never reconnects, so two publishers' messages are never mixed."""

    def __init__(self, socket_type: int, address: str, endpoint: Endpoint) -> None:
        keys = load_keys(endpoint.keys, "subscriber") if endpoint.keys else None
        self.socket: zmq.Socket = zmq.Context.instance().socket(socket_type)
        self.socket.set(zmq.LINGER, 0)
        self.socket.set(zmq.RECONNECT_IVL, _NO_RECONNECT_MS)
        self.socket.set(zmq.IPV6, address.startswith("tcp://["))
        if keys:
            self.socket.set(zmq.CURVE_PUBLICKEY, keys.public.encode())
            self.socket.set(zmq.CURVE_SECRETKEY, keys.secret.encode())
            self.socket.set(zmq.CURVE_SERVERKEY, keys.peer.encode())
        self._monitor = SocketMonitor(self.socket, _FAILURE_EVENTS | zmq.EVENT_HANDSHAKE_SUCCEEDED)
        self._event_mask = 0
        # Map a wildcard bind address to loopback.
        self.socket.connect(address.replace("tcp://0.0.0.0:", "tcp://127.0.0.1:").replace("tcp://[::]", "tcp://[::1]"))

    @property
    def is_connected(self) -> bool:
        """Whether the handshake has succeeded."""
        return self._has_event(zmq.EVENT_HANDSHAKE_SUCCEEDED)

    @property
    def is_closed(self) -> bool:
        """Whether connecting failed or the connection has ended. Messages may still be queued."""
        return self._has_event(_FAILURE_EVENTS)

    @property
    def was_rejected(self) -> bool:
        """Whether the peer disconnected during the handshake."""
        return self._has_event(zmq.EVENT_DISCONNECTED) and not self.is_connected

    def create_wait(self, seconds: float) -> Wait:
        """Return a step that waits up to `seconds` for a message or a connection event."""
        return Wait((self.socket, self._monitor.socket), seconds)

    def _has_event(self, events: int) -> bool:
        for event, _ in self._monitor.read_events():
            self._event_mask |= event
        return bool(self._event_mask & events)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._monitor.close()
        self.socket.close()


def create_connection_error(endpoint: Endpoint, connection: Connection) -> StreamclustError:
    """Return the error for a failed `connection`: a `NoDaemonError` if retrying may help."""
    listening = False
    if path := get_socket_path(endpoint.events):
        try:
            listening = is_listening(path)  # ZeroMQ does not report why connecting failed.
        except PermissionError:
            return StreamclustError(f"no permission to use {path}; run as the daemon's user, or see `group_access`")
        except OSError as error:
            return StreamclustError(f"cannot connect to {path}: {error.strerror}")
    elif connection.was_rejected:
        return NoDaemonError(f"{endpoint.events} turned the connection away; pass the --keys made for that daemon")
    if connection.is_closed and listening:
        return NoDaemonError(f"the daemon on {endpoint.events} does not accept connections")
    if connection.is_closed:
        return NotRunningError(f"no daemon is running on {endpoint.events}; start one with `streamclust run`")
    return ReplyTimeoutError(f"the daemon on {endpoint.events} does not answer")


def send_request(
    endpoint: Endpoint, request: SnapshotRequest | SinceRequest, reply_type: type[T]
) -> Generator[Wait, None, T]:
    """Send `request` on a new connection, yield wait steps and return the reply. Raises `NoDaemonError`."""
    with Connection(zmq.DEALER, endpoint.requests, endpoint) as connection:
        connection.socket.send(msgspec.json.encode(request))
        deadline = time.monotonic() + REPLY_TIMEOUT_SECONDS
        while not connection.socket.poll(0):
            if connection.is_closed or time.monotonic() > deadline:
                raise create_connection_error(endpoint, connection)
            yield connection.create_wait(deadline - time.monotonic())
        try:
            return msgspec.json.decode(connection.socket.recv(), type=reply_type)
        except DECODE_ERRORS:
            raise NoDaemonError(f"what answers on {endpoint.requests} is not a streamclust daemon") from None
