"""Reads ZeroMQ socket monitor events. `zmq.utils.monitor` is not used, because it imports asyncio."""

import os
import struct
from collections.abc import Iterator

import zmq


class SocketMonitor:
    """Reports the `zmq.EVENT_*` flags in `events`. Close it before `monitored`."""

    def __init__(self, monitored: zmq.Socket, events: int) -> None:
        self._monitored = monitored
        monitored.monitor(address := f"inproc://monitor-{os.urandom(8).hex()}", events)
        self.socket: zmq.Socket = monitored.context.socket(zmq.PAIR)
        self.socket.set(zmq.RCVHWM, 0)  # A full queue would block ZeroMQ's own thread.
        self.socket.connect(address)

    def read_events(self) -> Iterator[tuple[int, int]]:
        """Yield `(event, value)` for each pending event. For a connection, `value` is its file descriptor."""
        while self.socket.poll(0):
            yield struct.unpack("=HI", self.socket.recv_multipart()[0])

    def close(self) -> None:
        """Stop monitoring."""
        self._monitored.disable_monitor()
        self.socket.close(linger=0)
