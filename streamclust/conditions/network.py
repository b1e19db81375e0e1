"""The learned projection in front of the condition GMMs: a small causal network with a few seconds of memory.

Every second frame goes through two layers, and those of a tick are pooled. Each block then mixes its input and lets
it into a memory through a gate (the minimal GRU of Feng et al., 2024). The last layer gives two points for each tick:
a quick one and a settled one, which describe the ticks `DELAYS` earlier.
"""

from collections.abc import Mapping

import numpy as np

from streamclust.core.types import Floats
from streamclust.core.units import FRAMES_PER_TICK
from streamclust.kernels import kernel
from streamclust.kernels.arithmetic import allocate_aligned, apply_affine, exp, pack_weights
from streamclust.kernels.simd import LANES, load, maximum, splat, store

WIDTH, BLOCKS, POINT_SIZE = 96, 3, 16
DELAYS = (1, 6)
FRAME_STRIDE = 2  # frames overlap by two thirds, so those between add little
MIN_GATE = 0.02  # the state decays within 1 / MIN_GATE ticks, so a stream's age has no effect


def pack_layers(layers: Mapping[str, Floats]) -> tuple[Floats, ...]:
    """Return the `weights` of `run_network`. Each of `layers` is `(inputs + 1, outputs)`, with the bias last."""
    packed = {name: pack_weights(weights[:-1], weights[-1]) for name, weights in layers.items()}
    mixes = allocate_aligned(BLOCKS + 1, *packed["mix0"].shape)
    gates = allocate_aligned(BLOCKS, *packed["gate0"].shape)
    mixes[:] = [packed[f"mix{block}"] for block in range(BLOCKS + 1)]
    gates[:] = [packed[f"gate{block}"] for block in range(BLOCKS)]
    return packed["frame0"], packed["frame1"], mixes, gates, packed["out"]


@kernel
def run_network(frames: Floats, state: Floats, weights: tuple[Floats, ...]) -> Floats:
    """Update `state` `(BLOCKS, WIDTH)` with whole ticks of `frames`. Return `(ticks, len(DELAYS) * POINT_SIZE)`."""
    (first, second, mixes, gating, last), pool = weights, FRAMES_PER_TICK // FRAME_STRIDE
    ticks, values = len(frames) // (pool * FRAME_STRIDE), frames.shape[1]
    inputs = np.empty((pool, values), np.float32)
    inner, outer = np.empty((pool, WIDTH), np.float32), np.empty((pool, WIDTH), np.float32)
    both, mixed = np.empty((ticks, 2 * WIDTH), np.float32), np.empty((ticks, 2 * WIDTH), np.float32)
    gates, points = np.empty((ticks, 2 * WIDTH), np.float32), np.empty((ticks, len(DELAYS) * POINT_SIZE), np.float32)
    for t in range(ticks):
        for row in range(pool):
            for j in range(np.uint64(values)):
                inputs[row, j] = frames[(t * pool + row + 1) * FRAME_STRIDE - 1, j]
        apply_affine(inputs, pool, first, inner)
        _apply_relu(inner)
        apply_affine(inner, pool, second, outer)
        for k in range(0, WIDTH, LANES):
            sums = peaks = splat(0)
            for row in range(pool):
                value = maximum(load(outer, (row, k)), 0)
                sums, peaks = sums + value, maximum(peaks, value)
            store(both, (t, k), sums * (1 / pool))
            store(both, (t, WIDTH + k), peaks)
    for block in range(BLOCKS):
        apply_affine(both, ticks, mixes[block], mixed)
        _apply_relu(mixed)
        apply_affine(mixed, ticks, gating[block], gates)
        for t in range(ticks):
            for k in range(0, WIDTH, LANES):
                gate = MIN_GATE + (1 - MIN_GATE) / (1 + exp(0 - maximum(load(gates, (t, k)), -30)))
                hidden = load(state, (block, k))
                hidden += gate * (load(gates, (t, WIDTH + k)) - hidden)
                store(state, (block, k), hidden)
                store(mixed, (t, WIDTH + k), hidden)
        both, mixed = mixed, both
    apply_affine(both, ticks, mixes[BLOCKS], mixed)
    _apply_relu(mixed)
    apply_affine(mixed, ticks, last, points)
    return points


@kernel
def _apply_relu(rows: Floats) -> None:
    for row in range(len(rows)):
        for k in range(0, WIDTH, LANES):
            store(rows, (row, k), maximum(load(rows, (row, k)), 0))
