"""Throttles audio that is faster than real time, so that a pipeline's background jobs finish in time."""

import math

import numpy as np

from streamclust.audio.clock import read_clock
from streamclust.core.jobs import MIN_DELAY_TICKS
from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE, SAMPLES_PER_TICK
from streamclust.daemon.streams.worker import StreamExecutor
from streamclust.events import AnyEvent
from streamclust.pipeline import Pipeline

# The minimum delay between a job's submission and the use of its result.
_STEP_SAMPLES = MIN_DELAY_TICKS * SAMPLES_PER_TICK
_MAX_SLACK_SECONDS = 2.0
_NO_SAMPLES: Floats = np.empty(0, np.float32)


class Pacer:
    """Buffers fast audio while the stream has a pending job, so that it gets the same labels as a replay.

    A job's result applies after a fixed delay in stream time, which a recording or a burst covers instantly. No method
    blocks, and audio is buffered at most `_MAX_SLACK_SECONDS` past its real-time arrival.
    """

    def __init__(self, pipeline: Pipeline, executor: StreamExecutor) -> None:
        self._pipeline, self._executor = pipeline, executor
        self._samples = _NO_SAMPLES
        self._due_time = self._last_throttle_time = -math.inf
        self._slack_seconds = 0.0
        self.is_fast = False

    @property
    def has_pending_audio(self) -> bool:
        """Whether audio is buffered for `feed_pending`."""
        return len(self._samples) > 0

    @property
    def throttled_until(self) -> float:
        """The time until which the next audio was delayed by throttling, which does not count as lag."""
        return min(self._due_time, self._last_throttle_time)

    def feed(self, samples: Floats, due_time: float, *, is_fast: bool) -> list[AnyEvent]:
        """Feed `samples`, whose real-time start is `due_time`. They are throttled only if `is_fast`."""
        self.is_fast = is_fast
        if not is_fast:
            self._due_time = -math.inf
            return self._pipeline.feed(samples)
        self._samples, self._due_time = samples, max(self._due_time, due_time)
        # Less than the audio's duration; otherwise the audio that arrives meanwhile would be throttled as long.
        self._slack_seconds = min(len(samples) / SAMPLE_RATE / 2, _MAX_SLACK_SECONDS)
        return self._feed_steps(throttle=True)

    def feed_pending(self, *, throttle: bool = True) -> list[AnyEvent]:
        """Feed the buffered audio: all of it, or with `throttle` until a job is pending."""
        self._last_throttle_time = read_clock()
        return self._feed_steps(throttle=throttle)

    def _feed_steps(self, *, throttle: bool) -> list[AnyEvent]:
        events: list[AnyEvent] = []
        # Clear the buffer first, so that it is empty after an exception.
        samples, self._samples = self._samples, _NO_SAMPLES
        for start in range(0, len(samples), _STEP_SAMPLES):
            if throttle and self._executor.is_busy and read_clock() < self._due_time + self._slack_seconds:
                self._samples = samples[start:]
                return events
            events += self._pipeline.feed(step := samples[start : start + _STEP_SAMPLES])
            self._due_time += len(step) / SAMPLE_RATE
        return events
