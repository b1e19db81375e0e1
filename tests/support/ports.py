"""Loopback ports for servers that tests start."""

import random
import socket
from contextlib import ExitStack, suppress


def find_free_port():
    """Return a port below the ephemeral range such that it and the next port are both free."""
    while True:
        port = random.SystemRandom().randrange(12_000, 32_000)
        with suppress(OSError), ExitStack() as probes:
            for candidate in (port, port + 1):
                probes.enter_context(socket.socket()).bind(("127.0.0.1", candidate))
            return port
