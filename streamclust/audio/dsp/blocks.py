"""Assembly of decoded frames, of any format and size, into converted blocks."""

from collections.abc import Iterator
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from streamclust.audio.dsp.convert import AudioConverter
from streamclust.core.types import Floats

_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
# Keeps a block of many channels at a high rate to a few megabytes.
_MAX_BLOCK_VALUES = 1 << 19


class BlockAssembler:
    """Joins frames into mono blocks of about `seconds` at `rate`, across changes of rate, format and channels.

    Frames are small and many, so each is only copied into an FFmpeg FIFO.
    """

    def __init__(self, seconds: float, *, channel: int | None, rate: int) -> None:
        self._seconds = seconds
        self._channel = channel
        self._rate = rate
        self._fifo = av.AudioFifo()
        self._converter: AudioConverter | None = None
        self._block_samples = 0

    def feed(self, frame: av.AudioFrame) -> list[Floats]:
        """Return the blocks that this frame completes."""
        blocks = []
        frame.pts = None
        try:
            self._fifo.write(frame)
        except ValueError:
            # The FIFO accepts only frames in the format of its first.
            blocks = self.flush()
            self._fifo.write(frame)
        if self._converter is None:
            self._converter = AudioConverter(frame.sample_rate, channel=self._channel, target_rate=self._rate)
            self._block_samples = min(
                int(self._seconds * frame.sample_rate), _MAX_BLOCK_VALUES // frame.layout.nb_channels
            )
        if self._fifo.samples >= self._block_samples:
            blocks += self._drain(self._converter)
        return blocks

    def flush(self) -> list[Floats]:
        """Return the buffered samples. `feed` may be called again afterwards."""
        converter, self._converter = self._converter, None
        blocks = [*self._drain(converter), converter.flush()] if converter else []
        self._fifo = av.AudioFifo()
        return [block for block in blocks if len(block)]

    def insert_silence(self, seconds: float) -> Iterator[Floats]:
        """Yield the buffered samples, then `seconds` of silence."""
        yield from self.flush()
        samples = round(seconds * self._rate)
        for offset in range(0, samples, _MAX_BLOCK_VALUES):
            yield np.zeros(min(_MAX_BLOCK_VALUES, samples - offset), np.float32)

    def _drain(self, converter: AudioConverter) -> list[Floats]:
        frame = self._fifo.read()
        if frame is None:
            return []
        block = converter.feed(_copy_samples(frame))
        return [block] if len(block) else []


def _copy_samples(frame: av.AudioFrame) -> NDArray[Any]:
    """Return a copy of a frame's samples, with the shape `(samples, channels)`."""
    dtype = _DTYPES[frame.format.packed.name]
    count = frame.samples if frame.format.is_planar else frame.samples * frame.layout.nb_channels
    planes = np.array([np.frombuffer(memoryview(plane), dtype, count) for plane in frame.planes])
    samples = planes.T if frame.format.is_planar else planes.reshape(frame.samples, -1)
    return samples / 2.0**63 if dtype == "i8" else samples
