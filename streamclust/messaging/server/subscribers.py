"""Tracks the connections to a publisher's event socket."""

import fcntl
import os
import socket
import sys
import termios
from contextlib import ExitStack, suppress

import zmq

from streamclust.messaging.monitor import SocketMonitor


class SubscriberTracker:
    """Tracks an XPUB socket's connections by file descriptor. Use it under the socket's lock."""

    def __init__(self, events: zmq.Socket) -> None:
        events.set(zmq.XPUB_VERBOSE, True)
        self._events = events
        self._monitor = SocketMonitor(events, zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        self._connected: set[int] = set()
        self._subscribed: set[int] = set()

    def count(self) -> int:
        """Return the number of subscribed connections. Call it periodically to drain subscription messages."""
        while self._events.poll(0):
            message = self._events.recv(copy=False)
            if message.bytes.startswith(b"\x01"):
                with suppress(zmq.ZMQError):  # The transport has no descriptor.
                    self._subscribed.add(int(message.get(zmq.SRCFD)))
        for change, descriptor in self._monitor.read_events():
            if change == zmq.EVENT_ACCEPTED:
                self._connected.add(descriptor)
            else:
                self._connected.discard(descriptor)
                self._subscribed.discard(descriptor)
        return len(self._connected & self._subscribed)

    def duplicate_sockets(self, cleanup: ExitStack) -> list[int]:
        """Return duplicates of the subscribers' unix socket descriptors, which stay open until `cleanup`.

        If the publisher disconnects while a subscriber's queue is full, the subscriber discards the kernel's buffer.
        """
        self.count()
        descriptors = []
        for descriptor in self._connected & self._subscribed if sys.platform == "linux" else ():
            with suppress(OSError):  # The peer has just disconnected.
                copy = os.dup(descriptor)
                cleanup.callback(os.close, copy)
                with socket.socket(fileno=os.dup(copy)) as peer:
                    if peer.family == socket.AF_UNIX:
                        descriptors.append(copy)
        return descriptors

    def close(self) -> None:
        """Stop monitoring."""
        self._monitor.close()


def has_unread_data(descriptor: int) -> bool:
    """Return whether the peer of `descriptor` has unread data."""
    return any(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)))
