"""Mixing of several sound tracks into one."""

import numpy as np

from streamclust.core.types import Floats


class TrackMixer:
    """Sums tracks whose blocks arrive interleaved, and buffers about `max_lag` samples at most.

    A track that lags further has ended or paused, and is assumed to be silent. When it resumes, the silence that fills
    its gap is not counted twice.
    """

    def __init__(self, tracks: list[int], max_lag: int) -> None:
        self._max_lag = max_lag
        self._sum = np.empty(0, np.float32)
        self._offsets = dict.fromkeys(tracks, 0)
        self._assumed_silence = dict.fromkeys(tracks, 0)

    def add(self, track: int, samples: Floats) -> list[Floats]:
        """Add the next `samples` of `track`, and return the part of the sum that is complete."""
        if len(self._offsets) == 1:
            return [samples]
        if assumed_count := self._assumed_silence[track]:
            skip_count = 0 if samples[:assumed_count].any() else min(assumed_count, len(samples))
            self._assumed_silence[track] = assumed_count - skip_count if skip_count else 0
            samples = samples[skip_count:]
        start = self._offsets[track]
        self._offsets[track] = end = start + len(samples)
        if end > len(self._sum):
            self._sum = np.concatenate([self._sum, np.zeros(end - len(self._sum), np.float32)])
        self._sum[start:end] += samples
        return self._release(max(min(self._offsets.values()), len(self._sum) - self._max_lag))

    def flush(self) -> list[Floats]:
        """Return the rest of the sum."""
        return self._release(len(self._sum))

    def _release(self, count: int) -> list[Floats]:
        for track, offset in self._offsets.items():
            self._assumed_silence[track] += max(0, count - offset)
            self._offsets[track] = max(0, offset - count)
        complete, self._sum = self._sum[:count], self._sum[count:]
        return [complete] if count else []
