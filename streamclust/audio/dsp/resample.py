"""Sample rate conversion with FFmpeg's resampler."""

import av
import numpy as np

from streamclust.core.types import Floats


class Resampler:
    """Resamples float32 mono. It buffers 1 to 2 ms until `flush`, and cannot be used after that."""

    def __init__(self, sample_rate: int, target_rate: int) -> None:
        self._sample_rate = sample_rate
        self._resampler = av.AudioResampler(format="flt", layout="mono", rate=target_rate)

    def feed(self, samples: Floats) -> Floats:
        """Return the output that `samples`, which must not be empty, complete."""
        frame = av.AudioFrame(format="flt", layout="mono", samples=len(samples))
        frame.sample_rate = self._sample_rate
        np.frombuffer(memoryview(frame.planes[0]), np.float32, len(samples))[:] = samples
        return self._resample(frame)

    def flush(self) -> Floats:
        """Return the buffered output."""
        return self._resample(None)

    def _resample(self, frame: av.AudioFrame | None) -> Floats:
        parts = [
            np.frombuffer(memoryview(part.planes[0]), np.float32, part.samples)
            for part in self._resampler.resample(frame)
        ]
        return np.concatenate(parts) if parts else np.empty(0, np.float32)
