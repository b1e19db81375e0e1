"""Shutdown on a signal, with a timeout in case a thread is blocked."""

import os
import signal
import threading
from collections.abc import Callable

SHUTDOWN_TIMEOUT_SECONDS = 2.7


class ShutdownHandler:
    """Handles SIGINT, SIGTERM and, unless it is ignored, SIGHUP. Calling it returns whether to stop.

    `on_shutdown` is called when shutdown begins, possibly from a signal handler.
    """

    def __init__(self) -> None:
        self.on_shutdown: Callable[[], None] = lambda: None
        self._is_requested = False
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN:
                signal.signal(signal_number, lambda *_: self.request_shutdown())

    def __call__(self) -> bool:
        return self._is_requested

    def request_shutdown(self) -> None:
        """Begin shutdown. The process exits with status 1 after `SHUTDOWN_TIMEOUT_SECONDS`."""
        if not self._is_requested:
            self._is_requested = True
            timer = threading.Timer(SHUTDOWN_TIMEOUT_SECONDS, os._exit, (1,))
            timer.daemon = True
            timer.start()
            self.on_shutdown()
