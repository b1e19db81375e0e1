"""Logarithms, exponentials and matrix products on lanes.

Unlike BLAS, the product gives a row the same bits whatever rows come with it, so labels cannot depend on the
block sizes of the audio. It also starts no threads.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streamclust.core.types import Floats
from streamclust.kernels.compiling import kernel
from streamclust.kernels.simd import LANES, SUPPORTS_FLOAT16, exp2, make_tile_intrinsic, maximum, rint, round_log2

PANEL_WIDTH = 2 * LANES
_LN2 = 0.6931471805599453
_CACHE_LINE = 64
_FIVE_ROWS, _FOUR_ROWS, _TWO_ROWS = make_tile_intrinsic(5, 1), make_tile_intrinsic(4, 1), make_tile_intrinsic(2, 3)


def allocate_aligned(*shape: int, dtype: DTypeLike = np.float32) -> Floats:
    """Return zeros that are aligned to a cache line, which makes vector loads about twice as fast."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE
    return buffer[start : start + size].view(dtype).reshape(shape)


def pack_weights(weights: Floats, bias: Floats | float = 0.0, *, padding: float = 0.0) -> Floats:
    """Lay out `weights` `(inputs, outputs)` and `bias` for `affine`, as `(panels, inputs + 1, PANEL_WIDTH)`.

    Outputs are added up to a multiple of `PANEL_WIDTH`, and always hold `padding`.
    """
    inputs, outputs = weights.shape
    panels = -(-outputs // PANEL_WIDTH)
    padded = np.zeros((inputs + 1, panels * PANEL_WIDTH), np.float32)
    padded[-1] = padding
    padded[:-1, :outputs], padded[-1, :outputs] = weights, bias
    packed = allocate_aligned(panels, inputs + 1, PANEL_WIDTH)
    packed[:] = padded.reshape(inputs + 1, panels, PANEL_WIDTH).swapaxes(0, 1)
    return packed


def compress_weights(packed: Floats) -> Floats:
    """Return `packed` as float16 if that is exact and the CPU can load it, else unchanged. No product changes.

    For one or two ticks at a time, a large product is limited by the memory bandwidth for its weights.
    """
    halves = allocate_aligned(*packed.shape, dtype=np.float16)
    halves[:] = packed
    return halves.view(np.uint16) if SUPPORTS_FLOAT16 and np.array_equal(halves, packed) else packed


@kernel
def log(x: Any) -> Any:
    """Return the natural logarithm of positive lanes, to float32's precision."""
    n = round_log2(x)
    near_one = x * exp2(0 - n)
    s = (near_one - 1) / (near_one + 1)
    z = s * s
    return n * _LN2 + s * (2 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7))))


@kernel
def exp(x: Any) -> Any:
    """Return the exponential of lanes up to 88. Those below -60 count as -60, which keeps slow subnormals away."""
    x = maximum(x, -60)
    n = rint(x * (1 / _LN2))
    r = x - n * _LN2
    return exp2(n) * (1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))))))


@kernel
def apply_affine(x: Floats, rows: int, packed: Floats, out: Floats) -> None:
    """Write `x @ weights + bias` for the first `rows` rows into `out`. Columns of `x` past the inputs are ignored."""
    for row in range(0, rows, 5):
        for panel in range(0, len(packed), 1 if rows - row > 2 else 3):
            if rows - row > 4:
                _FIVE_ROWS(x, packed, out, row, rows, panel)
            elif rows - row > 2:
                _FOUR_ROWS(x, packed, out, row, rows, panel)
            else:
                _TWO_ROWS(x, packed, out, row, rows, panel)
