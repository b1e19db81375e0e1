"""The bounded buffer between a live source's reader thread and the labelling thread."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from streamclust.audio.clock import read_clock
from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE

RING_SECONDS = 10
# A source that resumes sends a backlog, which is taken as one batch, since only its end gives its start time. The
# backlog has ended once audio has not arrived faster than real time for `_SETTLE_SECONDS`. The reader waits
# `_MAX_SETTLE_SECONDS` at most, and meanwhile the capacity is `BACKLOG_SECONDS`.
BACKLOG_SECONDS = 40
_MIN_LEAD_SECONDS = 0.05
_SETTLE_SECONDS = 0.2
_MAX_SETTLE_SECONDS = 1.0
_PREROLL_SECONDS = 1


@dataclass(slots=True)
class AudioBlock:
    """16 kHz mono samples, and the `read_clock` time at which the last one arrived.

    `resumed` means that audio may be missing before them, and `overflowed` that the device or its reader dropped it.
    `recorded` means that they are known to come from a recording. `device` names the microphone, once it is known.
    """

    samples: Floats
    arrival_time: float
    resumed: bool = False
    overflowed: bool = False
    recorded: bool = False
    device: str | None = None

    @property
    def seconds(self) -> float:
        """The block's length."""
        return len(self.samples) / SAMPLE_RATE


@dataclass(frozen=True, slots=True)
class Interruption:
    """The source is `lost` and will be tried again, is `paused` or `resumed`, or has ended for good.

    `until` is when a pause ends or ended, in `read_clock` time.
    """

    reason: Literal["lost", "paused", "resumed", "finished", "truncated", "failed"]
    detail: str | None = None
    until: float | None = None


@dataclass(slots=True)
class BlockBatch:
    """Consecutive blocks without a gap.

    `backpressured` means that the buffer was full and blocked the source. `catching_up` means that audio still arrives
    faster than real time.
    """

    blocks: list[AudioBlock]
    backpressured: bool
    catching_up: bool


class RingBuffer:
    """A FIFO of blocks and interruptions, for one writer and one reader. When it is full, the writer blocks.

    Until `open` is called only the last second is kept, so a microphone can start before labelling does. `before_put`
    is called on the writer's thread before each item is added, and may pause the ring.
    """

    def __init__(self) -> None:
        self._items: deque[AudioBlock | Interruption] = deque()
        self._sample_count = 0
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._wake: Callable[[], None] | None = None
        self._wake_pending = False
        self._lead_seconds = self._last_arrival = self._last_lead_time = 0.0
        self.closed = self.paused = self._has_gap = False
        self.before_put: Callable[[], None] = lambda: None

    def __len__(self) -> int:
        return len(self._items)

    def open(self, wake: Callable[[], None]) -> None:
        """Stop discarding old blocks. `wake` is called when an item is available, once between calls of `take`."""
        with self._lock:
            self._wake = wake
            self._notify_reader()

    def close(self) -> None:
        """Reject further items, and unblock the writer. Buffered items can still be taken."""
        with self._lock:
            self.closed = True
            self._changed.notify_all()

    def pause(self, pause: Interruption) -> None:
        """Append `pause`, and discard all later items except the end of the source."""
        with self._lock:
            self.paused = self._has_gap = True
            self._append_interruption(pause)

    def resume(self) -> None:
        """End a pause."""
        with self._lock:
            self.paused = False
            self._append_interruption(Interruption("resumed", until=read_clock()))

    def wait_while_paused(self) -> None:
        """Block until the buffer is resumed or closed."""
        with self._lock:
            self._changed.wait_for(lambda: self.closed or not self.paused)

    def put(self, item: AudioBlock | Interruption) -> None:
        """Append `item`, blocking while the buffer is full."""
        self.before_put()
        with self._lock:
            while self._is_full() and not self.closed and not self.paused:
                self._changed.wait()
            if self.closed or (self.paused and (isinstance(item, AudioBlock) or item.reason == "lost")):
                return
            self._items.append(item)
            if isinstance(item, AudioBlock):
                item.resumed, self._has_gap = item.resumed or self._has_gap, False
                self._sample_count += len(item.samples)
                self._update_lead(item)
            while self._wake is None and self._sample_count > _PREROLL_SECONDS * SAMPLE_RATE:
                self._pop()
            self._notify_reader()

    def take(self) -> BlockBatch | Interruption | None:
        """Return the next interruption, or all blocks up to the next gap, or None if nothing is ready."""
        with self._lock:
            self._wake_pending = False
            if not self._items or self._is_settling():
                return None
            backpressured = self._is_full()
            first = self._pop()
            result: BlockBatch | Interruption
            if isinstance(first, AudioBlock):
                result = BlockBatch([first], backpressured, backpressured or self._is_catching_up())
                while self._items and isinstance(block := self._items[0], AudioBlock) and not block.resumed:
                    result.blocks.append(block)
                    self._pop()
            else:
                result = first
            if backpressured:
                self._changed.notify_all()
            self._notify_reader()
            return result

    def _append_interruption(self, interruption: Interruption) -> None:
        if not self.closed:
            self._items.append(interruption)
            self._changed.notify_all()
            self._notify_reader()

    def _is_full(self) -> bool:
        if self._sample_count < RING_SECONDS * SAMPLE_RATE:
            return False
        first = self._items[0]
        return (
            not (isinstance(first, AudioBlock) and first.resumed) or self._sample_count >= BACKLOG_SECONDS * SAMPLE_RATE
        )

    def _update_lead(self, block: AudioBlock) -> None:
        """Track how far the audio has run ahead of real time since `_last_lead_time`."""
        self._lead_seconds += block.seconds - (block.arrival_time - self._last_arrival)
        self._last_arrival = block.arrival_time
        if block.resumed or self._lead_seconds > _MIN_LEAD_SECONDS:
            self._lead_seconds, self._last_lead_time = 0.0, block.arrival_time

    def _is_catching_up(self) -> bool:
        return read_clock() - self._last_lead_time < _SETTLE_SECONDS

    def _is_settling(self) -> bool:
        first = self._items[0]
        fresh = (
            isinstance(first, AudioBlock) and first.resumed and read_clock() - first.arrival_time < _MAX_SETTLE_SECONDS
        )
        return fresh and self._is_catching_up() and not self._is_full() and not self.closed

    def _pop(self) -> AudioBlock | Interruption:
        item = self._items.popleft()
        self._sample_count -= len(item.samples) if isinstance(item, AudioBlock) else 0
        return item

    def _notify_reader(self) -> None:
        if self._items and self._wake and not self._wake_pending:
            self._wake_pending = True
            self._wake()
