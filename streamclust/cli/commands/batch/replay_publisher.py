"""`replay --publish`: publish a replay's events on the daemon's socket."""

import signal
import sys
from typing import TYPE_CHECKING

from streamclust.cli.terminal import print_note
from streamclust.core.errors import StreamclustError
from streamclust.events import AnyEvent
from streamclust.messaging.server.publisher import Publisher

if TYPE_CHECKING:
    from streamclust.api.replay import Replay


class ReplayPublisher:
    """Publishes replays in sequence, without loss. `stopped` is True after SIGINT or SIGTERM."""

    def __init__(self, publisher: Publisher, subscriber_count: int, timeout: float) -> None:
        self._publisher = publisher
        self._subscriber_count = subscriber_count
        self._timeout = timeout
        self._replay: Replay | None = None
        self.stopped = False

    def attach(self, replay: "Replay") -> None:
        """Make `replay` the one that a signal stops. On the first call, wait for the subscribers."""
        if self._replay is None:
            self._wait_for_subscribers()
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(signal_number, self._handle_signal)
        self._replay = replay
        if self.stopped:
            replay.stop()

    def publish(self, event: AnyEvent) -> None:
        self._publisher.publish([event])

    def _wait_for_subscribers(self) -> None:
        if self._subscriber_count and sys.stderr.isatty():
            print_note(f"Waiting for {self._subscriber_count} subscriber(s) on {self._publisher.endpoint.events}")
        try:
            self._publisher.wait_for_subscribers(self._subscriber_count, self._timeout)
        except StreamclustError as error:
            # Not a StreamclustError, so that `process_files` aborts instead of trying the next file.
            raise TimeoutError(str(error)) from None

    def _handle_signal(self, *_: object) -> None:
        """Stop the replay cleanly. On a second signal, also stop waiting for a stalled subscriber."""
        if self.stopped:
            self._publisher.abort()
        self.stopped = True
        if self._replay:
            self._replay.stop()
