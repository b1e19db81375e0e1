"""The level of each second of a stream."""

import math

import numpy as np

from streamclust.core.types import Floats
from streamclust.core.units import SAMPLES_PER_TICK, TICKS_PER_SECOND
from streamclust.kernels import kernel
from streamclust.kernels.simd import LANES, load, maximum, reduce_max, reduce_sum, splat

_FULL_SCALE = 0.985  # 8-bit audio tops out at 127 / 128


class LevelMeter:
    """`level` (dBFS, less any DC offset) and `clipping` describe the last whole second."""

    def __init__(self) -> None:
        self.level, self.clipping = -120.0, False
        self._ticks = 0
        self._power = self._peak = 0.0

    def feed(self, samples: Floats) -> list[tuple[int, float, bool]]:
        """Return `(ticks consumed, level, clipping)` for each second that the whole ticks of `samples` complete."""
        readings, tick_index, count = [], 0, len(samples) // SAMPLES_PER_TICK
        if not samples.flags.writeable:
            samples = samples.copy()  # else numba would stop to compile for read-only arrays
        while tick_index < count:
            step = min(count - tick_index, TICKS_PER_SECOND - self._ticks)
            self._power, self._peak = _accumulate_power(
                samples, tick_index, tick_index + step, SAMPLES_PER_TICK, self._power, self._peak
            )
            tick_index, self._ticks = tick_index + step, self._ticks + step
            if self._ticks == TICKS_PER_SECOND:
                self.level = round(10 * math.log10(max(self._power / TICKS_PER_SECOND, 1e-12)), 1)
                self.clipping = self._peak > _FULL_SCALE
                self._ticks, self._power, self._peak = 0, 0.0, 0.0
                readings.append((tick_index, self.level, self.clipping))
        return readings


@kernel
def _accumulate_power(
    samples: Floats, first: int, end: int, size: int, power: float, peak: float
) -> tuple[float, float]:
    for tick in range(first, end):
        sums = squares = peaks = splat(0)
        for i in range(tick * size, (tick + 1) * size, LANES):
            x = load(samples, (i,))
            offset = x - samples[tick * size]
            sums, squares, peaks = sums + offset, squares + offset * offset, maximum(peaks, x * x)
        power += reduce_sum(squares) / size - (reduce_sum(sums) / size) ** 2
        peak = max(peak, np.sqrt(reduce_max(peaks)))
    return power, peak
