from itertools import product

import numba
import numpy as np
from hypothesis import given, strategies

from streamclust.kernels.arithmetic import PANEL_WIDTH, apply_affine, compress_weights, exp, log, pack_weights
from streamclust.kernels.simd import LANES, load, store, transpose


@numba.njit
def map_lanes(function, values):
    out = np.empty_like(values)
    for i in range(0, len(values), LANES):
        store(out, (i,), function(load(values, (i,))))
    return out


@numba.njit
def transpose_square(source, rows, target, columns):
    transpose(source, (0, LANES, rows), target, (0, LANES, columns))


def test_log_and_exp_have_float32_precision():
    values = np.geomspace(1e-30, 1e30, 4096, dtype=np.float32)
    np.testing.assert_allclose(map_lanes(log, values), np.log(values), rtol=3e-7, atol=3e-7)
    values = np.linspace(-60, 80, 4096, dtype=np.float32)
    np.testing.assert_allclose(map_lanes(exp, values), np.exp(values), rtol=1e-5)


@given(strategies.integers(1, 23), strategies.integers(1, 70), strategies.integers(1, 170))
def test_affine_matches_numpy_and_is_batch_invariant(rows, inputs, outputs):
    rng = np.random.default_rng([rows, inputs, outputs])
    x, weights, bias = (
        rng.normal(size=size).astype(np.float32) for size in ((rows, inputs), (inputs, outputs), outputs)
    )
    packed = pack_weights(weights, bias)
    together, alone = np.zeros((2, rows, len(packed) * PANEL_WIDTH), np.float32)
    apply_affine(x, rows, packed, together)
    for row in range(rows):
        apply_affine(x[row:], 1, packed, alone[row:])
    np.testing.assert_allclose(together[:, :outputs], x @ weights + bias, atol=1e-4)
    np.testing.assert_array_equal(together, alone)


def test_compressed_weights_give_identical_results():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(14, 30)).astype(np.float32), rng.normal(size=(30, 128)) * np.geomspace(1e-7, 100, 128)
    for packed, rows in product((pack_weights(weights.astype(np.float16)), pack_weights(weights)), (1, 4, 14)):
        wide, narrow = np.zeros((2, rows, 128), np.float32)
        apply_affine(x, rows, packed, wide)
        apply_affine(x, rows, compress_weights(packed), narrow)
        np.testing.assert_array_equal(wide, narrow)


@given(strategies.integers(1, LANES), strategies.integers(1, LANES))
def test_transpose_respects_row_counts(rows, columns):
    source, target = np.arange(256, dtype=np.float32).reshape(16, 16), np.full((16, 16), -1, np.float32)
    transpose_square(source, rows, target, columns)
    np.testing.assert_array_equal(target[:columns], source[np.minimum(np.arange(16), rows - 1)].T[:columns])
    assert (target[columns:] == -1).all()
