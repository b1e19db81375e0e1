"""Estimation of the capture time of live audio from its arrival time."""

import math
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

# The boot clock keeps running during a suspend, which therefore counts as an outage.
_CLOCK_ID = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_WINDOW_SECONDS = 3.0
# For a bursty source, the window spans this many times its jitter.
_WINDOW_JITTERS = 10
_MAX_SLEW_RATE = 0.1


def read_clock() -> float:
    """Return the seconds of a monotonic clock that all processes on the machine share."""
    return time.clock_gettime(_CLOCK_ID)


def to_timestamp(clock_time: float) -> float:
    """Convert a `read_clock` value to Unix time, by the system clock's current setting."""
    return time.time() - (read_clock() - clock_time)


def to_utc(clock_time: float) -> datetime:
    """Convert a `read_clock` value to a UTC datetime."""
    return datetime.fromtimestamp(to_timestamp(clock_time), UTC)


class BlockTiming(NamedTuple):
    """The capture time of the first sample (`start`), and the seconds missing before it (`gap`).

    `due` is the start time at real-time speed. It is later than `start` for audio that arrives faster.
    """

    start: float
    due: float
    gap: float


class CaptureClock:
    """Maps a source's sample count to `read_clock` time, despite jitter, drift and outages.

    A block cannot arrive before it is captured, so the recent block with the least delay gives the best estimate, and
    no capture time is later than the arrival. The origin of `due` steps forward at once but moves back at
    `_MAX_SLEW_RATE`, so a recording that arrives at full speed is never late and has no gaps.
    """

    def __init__(self) -> None:
        self._position = 0.0
        self._origin = -math.inf
        self._min_origins = [math.inf, math.inf]
        self._window_start = self._last_arrival = 0.0

    def compute_timing(
        self, blocks: Iterable[tuple[float, float]], *, resumed: bool, backpressured: bool, jitter: float = 0.0
    ) -> BlockTiming:
        """Return the timing of consecutive `blocks`, given as `(seconds, arrival_time)`.

        `resumed` means that audio may be missing before them, and must be set in the first call; a gap of up to
        `jitter` seconds counts as delay instead. `backpressured` means that more audio is queued, so a late arrival
        does not imply a late capture.
        """
        start, origin, arrival = self._position, math.inf, self._last_arrival
        for seconds, arrival in blocks:
            self._position += seconds
            origin = min(origin, arrival - self._position)
        gap = 0.0
        if resumed and origin - self._origin > jitter:
            gap = origin - self._origin if start else 0.0
            # An initial backlog that fills the buffer is a recording, which is due from now on.
            self._origin = origin + (self._position if backpressured and not start else 0.0)
            self._min_origins, self._window_start = [origin, origin], arrival
        else:
            if resumed and origin - min(self._min_origins) > jitter:
                self._min_origins, self._window_start = [origin, origin], arrival
            elif arrival - self._window_start > max(_WINDOW_SECONDS, _WINDOW_JITTERS * jitter) and not backpressured:
                self._min_origins, self._window_start = [self._min_origins[1], origin], arrival
            self._min_origins[1] = min(self._min_origins[1], origin)
            self._origin = max(min(self._min_origins), self._origin - _MAX_SLEW_RATE * (arrival - self._last_arrival))
        self._last_arrival = arrival
        return BlockTiming(min(self._min_origins) + start, self._origin + start, gap)
