"""Conversion of any PCM to finite float32 mono at one sample rate."""

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamclust.audio.dsp.downmix import Downmixer
from streamclust.core.errors import StreamclustError
from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE

if TYPE_CHECKING:
    from streamclust.audio.dsp.resample import Resampler

MIN_RATE = 8000
MAX_RATE = 192000
MAX_CHANNELS = 128
BYTES_HINT = 'convert 16-bit PCM with numpy.frombuffer(data, "<i2"), or decode a file by its path'
# Full scale is 1, but floats may exceed it, and some programs scale them like int16. Larger values are invalid.
_MAX_SAMPLE = 32768.0
# The zero and the full scale of each integer type, by kind and size in bytes.
_INTEGER_RANGES = {("u", 1): (128, 2**7), ("i", 1): (0, 2**7), ("i", 2): (0, 2**15), ("i", 4): (0, 2**31)}


class AudioConverter:
    """Converts blocks of PCM to float32 mono at `target_rate`. Block sizes do not affect the result.

    `channel` selects one channel, counted from 1; without it they are mixed. Samples that are NaN or beyond
    `_MAX_SAMPLE` become 0.
    """

    def __init__(self, sample_rate: int, *, channel: int | None = None, target_rate: int = SAMPLE_RATE) -> None:
        if channel is not None and channel < 1:
            raise StreamclustError(f"there is no channel {channel}: channels are counted from 1")
        self._sample_rate = _validate_rate(sample_rate)
        self._target_rate = _validate_rate(target_rate)
        self._channel = channel
        self._downmixer: Downmixer | None = None
        self._resampler: Resampler | None = None

    def feed(self, samples: ArrayLike) -> Floats:
        """Convert a block of shape `(samples,)` or `(samples, channels)`: floats, uint8, int8, int16 or int32.

        A block that needs no conversion is returned itself, so copy what you keep of the result.
        """
        if isinstance(samples, bytes | bytearray | memoryview) and memoryview(samples).format in "Bc":
            raise StreamclustError(f"samples must be an array, not {type(samples).__name__}; {BYTES_HINT}")
        block = np.asarray(samples)
        if block.ndim != 1 or self._channel is not None:
            block = self._select_channels(block)
        block = _to_float(block)
        if block.ndim == 2:
            if self._downmixer is None or self._downmixer.channels != block.shape[1]:
                self._downmixer = Downmixer(self._sample_rate, block.shape[1])
            block = self._downmixer.feed(block)
        if self._sample_rate == self._target_rate or not len(block):
            return block
        if self._resampler is None:
            # Imported here because audio that is already at the right rate has no need to load FFmpeg.
            from streamclust.audio.dsp.resample import Resampler

            self._resampler = Resampler(self._sample_rate, self._target_rate)
        return self._resampler.feed(block)

    def flush(self) -> Floats:
        """Return the samples that the resampler has buffered. `feed` may be called again, as after a gap."""
        resampler, self._resampler = self._resampler, None
        return resampler.flush() if resampler else np.empty(0, np.float32)

    def _select_channels(self, block: NDArray[Any]) -> NDArray[Any]:
        """Return the one channel to use as `(samples,)`, or all those to mix as `(samples, channels)`."""
        if block.ndim == 1:
            block = block[:, np.newaxis]
        if block.ndim != 2 or not 1 <= block.shape[1] <= MAX_CHANNELS:
            raise StreamclustError(
                f"audio must have the shape (samples,) or (samples, channels) with at most {MAX_CHANNELS} channels, "
                f"not {block.shape}; transpose it if channels come first"
            )
        channels = block.shape[1]
        if self._channel is None:
            return block if channels > 1 else block[:, 0]
        if self._channel > channels:
            raise StreamclustError(f"there is no channel {self._channel}: the audio has {channels}")
        return block[:, self._channel - 1]


def _validate_rate(rate: float) -> int:
    if not (isinstance(rate, Real) and MIN_RATE <= rate <= MAX_RATE and rate == int(rate)):
        raise StreamclustError(
            f"a sample rate of {rate!r} Hz is not supported: use a whole number from {MIN_RATE} to {MAX_RATE}"
        )
    return int(rate)


def _to_float(block: NDArray[Any]) -> Floats:
    if block.dtype.kind == "f":
        # Fast path: the sum of squares is small only if every sample is small and none is NaN.
        flat = block if block.ndim == 1 else block.ravel("K")
        if not float(np.vdot(flat, flat)) < _MAX_SAMPLE**2:
            block = np.where(np.abs(block) <= _MAX_SAMPLE, block, 0)
        return np.ascontiguousarray(block, np.float32) if block.ndim == 1 else np.asarray(block, np.float32)
    if (integer := _INTEGER_RANGES.get((block.dtype.kind, block.dtype.itemsize))) is None:
        raise StreamclustError(
            f"samples must be an array of floats from -1 to 1, or of uint8, int8, int16 or int32, not {block.dtype}"
        )
    zero, full_scale = integer
    scaled = block.astype(np.float32)
    if zero:
        scaled -= zero
    scaled *= 1 / full_scale
    return scaled
