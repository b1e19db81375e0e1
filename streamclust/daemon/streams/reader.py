"""The thread that reads a source into its ring buffer and reopens it after a failure."""

import sys
import threading
import time
import traceback
from contextlib import closing, suppress

from streamclust.audio.clock import read_clock
from streamclust.audio.live.microphone import NoMicrophoneError, NoPortAudioError
from streamclust.audio.live.ring_buffer import Interruption, RingBuffer
from streamclust.core.errors import StreamclustError
from streamclust.daemon.streams.sources import NoteCallback, Source, StandardInput

MIN_RETRY_SECONDS = 0.25
MAX_RETRY_SECONDS = 5.0
# If a block takes longer than this to arrive, audio may be missing.
_GAP_SECONDS = 1.0
# A connection that lasts this long resets the retry delay.
_STABLE_CONNECTION_SECONDS = 10.0


class SourceReader:
    """Reads `source` into `ring` on its own thread until the ring buffer is closed.

    `first_attempt_done` is set after the first block or error. `failure` is the message of a permanent failure, which
    without `wait` includes a missing microphone at the first attempt. `note` receives messages about skipped audio
    tracks.

    The source is closed during a pause. Standard input cannot be reopened, so it is read and discarded.
    """

    def __init__(self, name: str, source: Source, note: NoteCallback, *, wait: bool = True) -> None:
        self.source = source
        self.ring = RingBuffer()
        self.first_attempt_done = threading.Event()
        self.failure: str | None = None
        self._note = note
        self._last_note: str | None = None
        self._last_traceback = ""
        self._wait = wait
        self._is_stdin = isinstance(source, StandardInput)
        self._has_audio = False
        self._thread = threading.Thread(target=self._run, name=f"read {name}", daemon=True)

    @property
    def started(self) -> bool:
        """Whether `start` has been called."""
        return self._thread.ident is not None

    def start(self) -> None:
        """Start the thread unless it is running."""
        if not self.started:
            self._thread.start()

    def _run(self) -> None:
        delay = MIN_RETRY_SECONDS
        while True:
            if self.ring.paused and not self._is_stdin:
                self.first_attempt_done.set()
                self.ring.wait_while_paused()
                delay = MIN_RETRY_SECONDS
            if self.ring.closed:
                return
            start_time = read_clock()
            if (outcome := self._try_read()).reason == "paused":
                continue
            if outcome.reason == "failed":
                self.failure = outcome.detail
            self.ring.put(outcome)
            self.first_attempt_done.set()
            if self._has_audio and read_clock() - start_time > _STABLE_CONNECTION_SECONDS:
                delay = MIN_RETRY_SECONDS
            if outcome.reason != "lost" or self.ring.closed:
                return
            time.sleep(delay)
            delay = min(2 * delay, MAX_RETRY_SECONDS)

    def _try_read(self) -> Interruption:
        is_stdin = self._is_stdin
        try:
            if not self._read():
                return Interruption("paused")
        except NoPortAudioError as error:
            return Interruption("failed", str(error))
        except NoMicrophoneError as error:
            if self._wait or self.first_attempt_done.is_set():
                return Interruption("lost", str(error))
            return Interruption("failed", f"{error} (`streamclust run mic` waits for one)")
        except StreamclustError as error:
            return Interruption(("truncated" if self._has_audio else "failed") if is_stdin else "lost", str(error))
        except Exception as error:
            # Log the type and the traceback once, without the message, which may contain the URL.
            if (stack_trace := "".join(traceback.format_tb(error.__traceback__))) != self._last_traceback:
                self._last_traceback = stack_trace
                with suppress(OSError):
                    print(f"Traceback (most recent call last):\n{stack_trace}{type(error).__name__}", file=sys.stderr)
            return Interruption("failed" if is_stdin else "lost", f"reading failed with {type(error).__name__}")
        if is_stdin and not self._has_audio:
            return Interruption("failed", "standard input ended before any audio; check the program that feeds it")
        return Interruption("finished")

    def _send_note_if_new(self, text: str) -> None:
        if text != self._last_note:
            self._last_note = text
            self._note(text)

    def _read(self) -> bool:
        """Copy blocks to the ring buffer. Return False if a pause interrupted the reading."""
        self._has_audio = False
        read_start_time = 0.0
        with closing(self.source.read_blocks(self._send_note_if_new)) as blocks:
            for block in blocks:
                block.resumed |= not self._has_audio or block.arrival_time - read_start_time > _GAP_SECONDS
                self.ring.put(block)
                if not self._has_audio:
                    self._has_audio = True
                    self.first_attempt_done.set()
                if self.ring.closed:
                    break
                if self.ring.paused and not self._is_stdin:
                    return False
                read_start_time = read_clock()
        return True
