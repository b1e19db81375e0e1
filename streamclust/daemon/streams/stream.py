"""One live stream: feeds its ring buffer to its pipeline, and tracks its clock and source state."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from typing import Literal

import numpy as np

from streamclust.audio.clock import BlockTiming, CaptureClock, read_clock, to_timestamp, to_utc
from streamclust.audio.live.ring_buffer import AudioBlock, BlockBatch, Interruption, RingBuffer
from streamclust.core.types import Floats
from streamclust.daemon.streams.event_times import EventTimeCorrector
from streamclust.daemon.streams.pacing import Pacer
from streamclust.daemon.streams.worker import StreamExecutor
from streamclust.events import EPOCH, PAUSED, AnyEvent, End, Status
from streamclust.pipeline import Pipeline

# A source without audio for this long is reported as lost.
AUDIO_TIMEOUT_SECONDS = 1.3
MAX_AUDIO_TIMEOUT_SECONDS = 30.0
# When the lag exceeds the maximum, audio is dropped until the lag is down to the target.
MAX_LAG_SECONDS = 5.0
_TARGET_LAG_SECONDS = 1.0
# PortAudio reports an overflow without its duration, which may be below the clock's resolution.
_MIN_OVERFLOW_SECONDS = 0.01
_DROP_REPORT_SECONDS = 5.0
_DROPPED_DETAIL = "audio was dropped: it was not read in time"
_BURST_SECONDS = 0.5
_JITTER_SECONDS = 0.26
_CLOCK_ERROR_SECONDS = 0.0005
# Input is fast if a batch or its lead over the clock exceeds this duration, or its rate exceeds this speed.
_FAST_INPUT_SECONDS = 1.0
_FAST_INPUT_SPEED = 2


class Stream:
    """A source's ring buffer and pipeline. Methods run on the labelling thread and return events to publish.

    `on_audio` receives all labelled audio. `executor` runs the pipeline's background jobs.
    """

    def __init__(
        self,
        name: str,
        pipeline: Pipeline,
        ring: RingBuffer,
        on_audio: Callable[[Floats], None],
        executor: StreamExecutor,
    ) -> None:
        self.name = name
        self.pipeline = pipeline
        self.ended: End | None = None
        self._ring = ring
        self._on_audio = on_audio
        self._executor = executor
        self._pacer = Pacer(pipeline, executor)
        self._on_ready: Callable[[], None] = lambda: None
        self._clock = CaptureClock()
        self._origin = -np.inf  # The timestamp of stream time 0 in the pipeline.
        self._time_corrector = EventTimeCorrector()
        self._state: Literal["ok", "connecting", "lost"] = "connecting"
        self._detail: str | None = None
        self._device: str | None = None
        self._pause: Interruption | None = None
        self._unpaused_at = -np.inf
        self._lag = self._dropped = 0.0
        self._last_audio_at = self._advanced_at = read_clock()
        # The duration of the last process stall, until the audio from it has been handled.
        self._stall_seconds = 0.0
        self._reported_at = self._dropped_at = self._resumed_at = self._arrived_at = -np.inf
        self._seconds_since_resumed = 0.0
        self._audio_timeout = AUDIO_TIMEOUT_SECONDS
        self._timed_out = self._is_dropping = self._connected = self._is_gap_unresolved = self._is_far_ahead = False

    @property
    def next_check_time(self) -> float:
        """The time at which `check` is next due, unless audio arrives first."""
        if self._ring or self._pacer.has_pending_audio:
            return -np.inf
        return min(self._report_at, np.inf if self._state == "lost" else self._last_audio_at + self._audio_timeout)

    @property
    def _report_at(self) -> float:
        return self._reported_at + (1.5 if self._state == "ok" else 0.9)

    def open(self, on_ready: Callable[[], None]) -> None:
        """Start buffering audio. `on_ready` is called, from any thread, when `advance` has work."""
        self._on_ready = on_ready
        self._executor.on_done = lambda: on_ready() if self._pacer.is_fast else None
        self._ring.open(on_ready)

    def advance(self) -> list[AnyEvent]:
        """Process the pacer's pending audio, or else the next item of the ring buffer."""
        idle_seconds, self._advanced_at = read_clock() - self._advanced_at, read_clock()
        if idle_seconds > MAX_LAG_SECONDS and self._state == "ok":
            self._stall_seconds += idle_seconds
        if self._pacer.has_pending_audio:
            events, self._last_audio_at = self._finalize_events(self._pacer.feed_pending()), read_clock()
            if not self._pacer.has_pending_audio:
                self._on_ready()
            return events
        item = None if self.ended else self._ring.take()
        if isinstance(item, BlockBatch):
            return self._process_batch(item)
        if isinstance(item, Interruption):
            return self._handle_interruption(item)
        return []

    def check(self) -> list[AnyEvent]:
        """Detect an audio timeout and emit periodic status events. Call it at `next_check_time`."""
        events = self.advance()
        if self.ended:
            return events
        # Require two consecutive timeouts: after a process stall, the reader thread may not have run yet.
        was_timed_out = self._timed_out
        self._timed_out = read_clock() - self._last_audio_at > self._audio_timeout and not self._ring
        if was_timed_out and self._timed_out and self._state != "lost":
            events += self._mark_lost("no audio is arriving")
        elif read_clock() > self._report_at:
            events.append(self.create_status())
        return events

    def create_status(self) -> Status:
        """Return a status event for the current time."""
        status = self.pipeline.status()
        status.time = to_utc(read_clock())
        if self._state != "ok":
            status.level, status.clipping = Status().level, False
        self._finalize_events([status])
        return status

    def stop(self) -> list[AnyEvent]:
        """Label the remaining buffered audio and end the stream."""
        self._ring.close()
        events = []
        while not self.ended and (self._pacer.has_pending_audio or self._ring):
            if self._pacer.has_pending_audio:
                events += self._finalize_events(self._pacer.feed_pending(throttle=False))
            else:
                events += self.advance()
        return events + self.end("stopped")

    def end(
        self, reason: Literal["finished", "truncated", "stopped", "failed"], detail: str | None = None
    ) -> list[AnyEvent]:
        """Close all open labels and end the stream. Idempotent."""
        if self.ended:
            return []
        self._ring.close()
        # `skip` closes the last segment without waiting for the pretrained model, which `flush` would do.
        closed = [] if self._executor.can_wait(stopping=reason == "stopped") else self.pipeline.skip(0)
        events = self._finalize_events(closed + self.pipeline.flush(reason, detail))
        self.ended = next(event for event in reversed(events) if isinstance(event, End))
        if self._state != "ok":
            self.ended.time = to_utc(read_clock())
        return events

    def _handle_interruption(self, interruption: Interruption) -> list[AnyEvent]:
        if interruption.reason in ("finished", "truncated", "failed"):
            return self.end(interruption.reason, interruption.detail)
        self._audio_timeout, self._seconds_since_resumed, self._connected = AUDIO_TIMEOUT_SECONDS, 0.0, False
        if interruption.reason == "lost":
            return self._mark_lost(interruption.detail)
        self._stall_seconds = 0.0
        if interruption.reason == "paused":
            self._pause = interruption
            return self._mark_lost(interruption.detail or PAUSED)
        self._pause, self._state, self._detail = None, "connecting", None
        self._last_audio_at = self._unpaused_at = interruption.until or read_clock()
        return [self.create_status()]

    def _mark_lost(self, detail: str | None) -> list[AnyEvent]:
        if (self._state, self._detail) == ("lost", detail) and not self._pause:
            return []
        events = self._finalize_events(self.pipeline.skip(0)) if self._state == "ok" else []
        self._state, self._detail, self._lag = "lost", detail, 0.0
        return [*events, self.create_status()]

    def _process_batch(self, batch: BlockBatch) -> list[AnyEvent]:
        blocks, recovered = batch.blocks, self._state != "ok"
        if recovered or blocks[0].resumed:
            self._adapt_timeout(blocks[0].arrival_time - self._arrived_at)
            self._resumed_at, self._seconds_since_resumed = blocks[-1].arrival_time, 0.0
            self._is_gap_unresolved = True
        start, due, gap = self._compute_timing(batch)
        seconds = sum(block.seconds for block in blocks)
        self._seconds_since_resumed += seconds
        is_fast_rate = seconds > _FAST_INPUT_SPEED * (blocks[-1].arrival_time - self._arrived_at)
        is_fast = is_fast_rate or max(seconds, due - read_clock()) > _FAST_INPUT_SECONDS
        self._arrived_at, self._last_audio_at = blocks[-1].arrival_time, read_clock()
        self._device = blocks[-1].device
        self._state, self._detail, self._is_far_ahead = "ok", None, due - start > MAX_AUDIO_TIMEOUT_SECONDS

        if paused_count := self._count_paused_blocks(batch, due):
            paused_seconds = sum(block.seconds for block in blocks[:paused_count])
            start, due, gap = start + paused_seconds, due + paused_seconds, gap + paused_seconds
            batch = replace(batch, blocks=blocks[paused_count:])
        was_dropping, late_count = self._is_dropping, self._count_late_blocks(batch, due)
        late_seconds = sum(block.seconds for block in batch.blocks[:late_count])
        if blocks[0].recorded:
            self._stall_seconds = 0.0
        # Audio that the source lost during a process stall counts as dropped, not as an outage.
        lost_seconds = max(gap, _MIN_OVERFLOW_SECONDS) if blocks[0].overflowed else min(gap, self._stall_seconds)
        dropped = late_seconds + lost_seconds
        if not self._is_gap_unresolved and (blocks[0].resumed or not self._is_dropping):
            self._stall_seconds = 0.0
        events = self._finalize_events(self.pipeline.skip(late_seconds + gap)) if late_seconds + gap else []
        self._set_clock(start + late_seconds)
        if dropped:
            self._dropped += dropped
            self._dropped_at = read_clock()
        if recovered or ((dropped or was_dropping) and not self._is_dropping):
            events.append(self.create_status())
        labelled = self._feed(batch.blocks[late_count:], due + late_seconds, is_fast=is_fast)
        return events + self._finalize_events(labelled)

    def _set_clock(self, start: float) -> None:
        """Set the pipeline's clock to `start` if its error exceeds `_CLOCK_ERROR_SECONDS`."""
        origin = to_timestamp(start) - self.pipeline.position
        if abs(origin - self._origin) > _CLOCK_ERROR_SECONDS:
            self._origin = origin
            self.pipeline.set_clock(to_utc(start))

    def _compute_timing(self, batch: BlockBatch) -> BlockTiming:
        """Return the batch's position in time. After a delay, a gap is known only once the backlog has arrived."""
        overflowed = batch.blocks[0].overflowed
        waiting = self._is_gap_unresolved and batch.catching_up and self._connected and not overflowed
        resumed, self._is_gap_unresolved, self._connected = self._is_gap_unresolved and not waiting, waiting, True
        # A delay within the arrival jitter, or within the source's usual burst interval, is not a gap.
        jitter = 0.0 if overflowed else max(_JITTER_SECONDS, self._audio_timeout - AUDIO_TIMEOUT_SECONDS)
        blocks = ((block.seconds, block.arrival_time) for block in batch.blocks)
        return self._clock.compute_timing(
            blocks, resumed=resumed, backpressured=batch.backpressured or waiting, jitter=jitter
        )

    def _feed(self, blocks: list[AudioBlock], due: float, *, is_fast: bool) -> list[AnyEvent]:
        if not blocks:
            return []
        samples = blocks[0].samples if len(blocks) == 1 else np.concatenate([block.samples for block in blocks])
        self._on_audio(samples)
        return self._pacer.feed(samples, max(due, blocks[0].arrival_time), is_fast=is_fast)

    def _count_paused_blocks(self, batch: BlockBatch, due: float) -> int:
        """Return the number of leading blocks that were captured during a pause, as in a server's backlog."""
        for count, block in enumerate(batch.blocks):
            if block.recorded or (due := due + block.seconds) > self._unpaused_at:
                return count
        return len(batch.blocks)

    def _count_late_blocks(self, batch: BlockBatch, due: float) -> int:
        """Update the lag and return the number of leading blocks to drop. Recordings are never dropped."""
        for count, block in enumerate(batch.blocks):
            # Audio that is buffered upstream counts as lag, although it has not arrived yet.
            arrived = due if self._stall_seconds else self._resumed_at if batch.backpressured else block.arrival_time
            self._lag = max(0.0, self._last_audio_at - max(due, arrived, self._pacer.throttled_until))
            max_lag = _TARGET_LAG_SECONDS if self._is_dropping else MAX_LAG_SECONDS
            self._is_dropping = self._lag > max_lag and not block.recorded
            if not self._is_dropping:
                return count
            due += block.seconds
        return len(batch.blocks)

    def _adapt_timeout(self, pause: float) -> None:
        """Extend the audio timeout for a source that sends bursts `pause` seconds apart, such as a playlist."""
        burst = self._arrived_at - self._resumed_at < _BURST_SECONDS and self._seconds_since_resumed > pause / 2
        if burst and pause < MAX_AUDIO_TIMEOUT_SECONDS:
            self._audio_timeout = max(self._audio_timeout, pause + AUDIO_TIMEOUT_SECONDS)
        elif self._state == "lost":
            self._audio_timeout = AUDIO_TIMEOUT_SECONDS

    def _finalize_events(self, events: list[AnyEvent]) -> list[AnyEvent]:
        current_time = to_utc(read_clock()) if events else EPOCH
        for event in events:
            self._time_corrector.correct_time(event, current_time, is_far_ahead=self._is_far_ahead)
            if isinstance(event, Status):
                self._reported_at = read_clock()
                dropped_recently = self._reported_at - self._dropped_at < _DROP_REPORT_SECONDS
                event.source, event.paused = self._state, self._pause is not None
                event.device = self._device if self._state == "ok" else None
                if self._pause and self._pause.until:
                    event.paused_until = (to_utc(self._pause.until) + timedelta(seconds=0.5)).replace(microsecond=0)
                event.detail = self._detail or (_DROPPED_DETAIL if dropped_recently else None)
                event.lag, event.dropped = 0.0 if self._is_dropping else round(self._lag, 3), round(self._dropped, 3)
        return events
