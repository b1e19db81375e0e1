"""The thread that applies the state directory's pause file to a daemon's streams."""

import threading
import time
from collections.abc import Mapping
from pathlib import Path

from streamclust.audio.clock import read_clock
from streamclust.audio.live.ring_buffer import Interruption, RingBuffer
from streamclust.core.errors import StreamclustError
from streamclust.storage.pauses import Pause, Pauses, get_pauses_fingerprint, read_pauses, restore_pauses

_POLL_SECONDS = 0.5
# While a stream is paused, a longer interval between polls means that the process was stalled.
_STALL_SECONDS = 1.5
# If a pause ended during a stall, the source has buffered audio from the pause. It is discarded for this long.
_DRAIN_SECONDS = 1.0


class PauseWatcher:
    """Polls the pause file on its own thread, so that pauses apply during compilation or a database lock.

    Each ring buffer also checks the file before it accepts a block: after a stall, a reader thread may run first, with
    audio that was captured after the `pause` command.

    If the file is lost, the last pauses read stay in force. If it is unreadable at startup, all streams are paused.
    """

    def __init__(self, state_directory: Path, rings: Mapping[str, RingBuffer]) -> None:
        self._state_directory, self._rings = state_directory, rings
        self._pauses: Pauses | None = None
        self._needs_polling = False  # Whether the state may change while the file does not.
        self._applied: dict[str, tuple[Pause | None, str | None]] = dict.fromkeys(rings, (None, None))
        self._fingerprint: object = None  # Of the file that was last applied.
        self._polled_at = read_clock()
        self._drain_deadlines = dict.fromkeys(rings, 0.0)
        self._lock = threading.Lock()

    def start(self) -> None:
        """Apply the stored pauses, then start the polling thread."""
        self.poll()
        for ring in self._rings.values():
            ring.before_put = self._poll_if_changed
        threading.Thread(target=self._run, name="pauses", daemon=True).start()

    def poll(self) -> None:
        """Read the pause file and apply changes to the ring buffers. Thread-safe."""
        with self._lock:
            fingerprint, previous = get_pauses_fingerprint(self._state_directory), self._pauses
            error_message, stalled = self._load_pauses(), read_clock() - self._polled_at > _STALL_SECONDS
            for name, ring in self._rings.items():
                pause = self._pauses.get_pause(name) if self._pauses else Pause()
                if not pause and (self._is_newly_requested(name, previous) or (stalled and ring.paused)):
                    self._drain_deadlines[name] = read_clock() + _DRAIN_SECONDS
                if not pause and read_clock() < self._drain_deadlines[name]:
                    pause = self._applied[name][0] or Pause()
                if self._applied[name] != (pause, error_message):
                    self._applied[name] = pause, error_message
                    if pause:
                        until = None if pause.until is None else read_clock() + pause.get_remaining_seconds()
                        ring.pause(Interruption("paused", error_message, until))
                    else:
                        ring.resume()
            self._needs_polling |= any(ring.paused for ring in self._rings.values())
            self._fingerprint, self._polled_at = fingerprint, read_clock()

    def _is_newly_requested(self, name: str, previous: Pauses | None) -> bool:
        if previous is None or self._pauses is None:
            return False
        return self._pauses.get_request_time(name) not in (0, previous.get_request_time(name))

    def _poll_if_changed(self) -> None:
        if get_pauses_fingerprint(self._state_directory) != self._fingerprint:
            self.poll()

    def _run(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            if self._needs_polling:
                self.poll()
            else:
                self._poll_if_changed()

    def _load_pauses(self) -> str | None:
        """Update `_pauses` from the file. Return an error message if the pauses are unknown."""
        self._needs_polling = False
        try:
            stored = read_pauses(self._state_directory)
        except StreamclustError as error:
            self._needs_polling = True
            return None if self._pauses else f"paused, since a stored pause can't be ruled out: {error}"
        if stored is None and self._pauses and any(map(self._pauses.get_pause, self._rings)):
            restore_pauses(self._state_directory, self._pauses)
        self._pauses = stored or self._pauses or Pauses()
        return None
