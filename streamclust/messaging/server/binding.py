"""Binds a publisher's sockets without replacing other files or sockets, or exposing them to other users."""

import fcntl
import os
import socket
import stat
from contextlib import ExitStack
from pathlib import Path

import zmq

from streamclust.core.errors import StreamclustError
from streamclust.messaging.endpoint import Endpoint, get_socket_path, is_listening


def bind_sockets(
    endpoint: Endpoint, events: zmq.Socket, requests: zmq.Socket, *, mode: int, cleanup: ExitStack
) -> None:
    """Bind both sockets. Socket files get `mode`; `cleanup` removes them and releases the endpoint lock."""
    # Bind the request socket first, so that every subscriber can request a snapshot.
    pairs = ((requests, endpoint.requests), (events, endpoint.events))
    try:
        if path := get_socket_path(endpoint.events):
            _raise_if_in_use(path)
            _lock_endpoint(path, cleanup)
        for sock, address in pairs:
            if path := get_socket_path(address):
                sock.set(zmq.USE_FD, _listen(path, mode, cleanup))
            sock.set(zmq.IPV6, address.startswith("tcp://["))
            sock.bind(address)
    except zmq.ZMQError as error:
        if error.errno == zmq.EADDRINUSE:
            raise _create_in_use_error(address) from None
        raise StreamclustError(
            f"cannot publish on {address}: {zmq.strerror(error.errno or 0)}; "
            "give --endpoint one of this machine's IP addresses and a port above 1023"
        ) from None
    except OSError as error:
        raise StreamclustError(
            f"cannot publish on {endpoint.events}: {error.strerror}; choose another --endpoint"
        ) from None


def _create_in_use_error(address: str) -> StreamclustError:
    return StreamclustError(f"{address} is in use; stop what publishes there, or choose another --endpoint")


def _lock_endpoint(path: Path, cleanup: ExitStack) -> None:
    """Acquire the endpoint's lock file. Only its holder may replace a stale socket file."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(f"{path}.lock", os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    cleanup.callback(os.close, lock)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise _create_in_use_error(f"ipc://{path}") from None


def _raise_if_in_use(path: Path) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(path.lstat().st_mode):
        raise StreamclustError(f"{path} exists and is not a socket; choose another --endpoint")
    if is_listening(path):
        raise _create_in_use_error(f"ipc://{path}")


def _listen(path: Path, mode: int, cleanup: ExitStack) -> int:
    """Return a listening descriptor. ZeroMQ's bind would delete any file at `path`, and listen before chmod."""
    _raise_if_in_use(path)
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        cleanup.callback(path.unlink, missing_ok=True)
        path.chmod(mode)
        listener.listen()
        listener.setblocking(False)
        return listener.detach()
