"""systemd's notification protocol: readiness, a line of status, and the watchdog."""

import math
import os
import socket
from contextlib import suppress

from streamclust.audio.clock import read_clock


def is_service() -> bool:
    """Return whether systemd started this process and expects notifications."""
    return bool(os.environ.get("NOTIFY_SOCKET"))


def notify(*lines: str) -> None:
    """Send `lines` such as `READY=1` to `NOTIFY_SOCKET`, if it is set. Never blocks or raises."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.setblocking(False)
            sender.sendto("\n".join(lines).encode(), f"\0{address[1:]}" if address.startswith("@") else address)


def extend_startup() -> None:
    """Give the start at least 10 more minutes, the units' `TimeoutStartSec`. The watchdog starts only at `READY=1`."""
    notify("EXTEND_TIMEOUT_USEC=600000000")


class Watchdog:
    """Sends `WATCHDOG=1` every `interval` seconds, a quarter of `WATCHDOG_USEC`."""

    def __init__(self) -> None:
        period = os.environ.get("WATCHDOG_USEC", "")
        self.interval = int(period) / 4e6 if period.isdecimal() else math.inf
        self._next_ping_time = 0.0

    def feed(self) -> None:
        """Ping if due. Call only from the labelling thread, so that a hung pipeline causes a restart."""
        if self.interval < math.inf and read_clock() >= self._next_ping_time:
            self._next_ping_time = read_clock() + self.interval
            notify("WATCHDOG=1")
