"""Energy-based silence detection for the capture process, which does not import numpy."""

import math
from collections import deque
from itertools import count

# In blocks of 0.1 s. The labels that a sound leads to are decided within about this time of it.
_MIN_SILENT_BLOCKS = 20
_PROBE_COUNT = 128
_MAX_SILENCE_POWER = 10 ** (-45 / 10)
# A block is loud at this many times the noise floor, which is the power of the quietest recent block.
_ONSET_RATIO = 4.0
_FLOOR_BLOCKS = 30
# Fewer consecutive loud blocks are a transient, such as a click, which leads to no label.
_MIN_SOUND_BLOCKS = 3
# After an onset this many blocks are not analysed, which saves most of the work during speech.
_HANGOVER_BLOCKS = 6
_MIN_POWER = 1e-11


class SilenceDetector:
    """Tracks the power of blocks of `frames` float32 samples, with interleaved channels."""

    def __init__(self, rate: int, frames: int, channels: int) -> None:
        # A step that is coprime with `channels` samples all of them.
        self._step = next(
            step for step in count(frames * channels // _PROBE_COUNT + 1) if math.gcd(step, channels) == 1
        )
        # Differences over 1 ms remove DC and most hum, and keep the speech band.
        self._lag = rate // 1000 * channels
        self._powers: deque[float] = deque(maxlen=_FLOOR_BLOCKS)
        self._blocks_since_sound = self._loud_count = self._hangover_count = 0

    @property
    def is_in_hangover(self) -> bool:
        """Whether a sound has begun, and is assumed to continue."""
        return self._hangover_count > 0

    def update(self, block: bytes | memoryview) -> bool:
        """Return whether `block` is silent, and the last 2 s had no sound."""
        if self._hangover_count:
            self._hangover_count -= 1
            return False
        samples = memoryview(block).cast("f")
        earlier, later = samples[: -self._lag : self._step].tolist(), samples[self._lag :: self._step].tolist()
        power = math.dist(earlier, later) ** 2 / (2 * len(later))
        self._powers.append(power + _MIN_POWER)
        quiet = power <= min(_ONSET_RATIO * min(self._powers), _MAX_SILENCE_POWER)
        self._loud_count = 0 if quiet else self._loud_count + 1
        self._blocks_since_sound += 1
        if self._loud_count >= _MIN_SOUND_BLOCKS:
            self._blocks_since_sound, self._hangover_count = 0, _HANGOVER_BLOCKS
            self._powers += [self._powers[-1]] * _HANGOVER_BLOCKS
        return quiet and self._blocks_since_sound >= _MIN_SILENT_BLOCKS
