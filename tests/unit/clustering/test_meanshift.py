import doctest
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from sklearn.metrics import adjusted_rand_score

from streamclust import StreamclustError, mean_shift
from streamclust.clustering import meanshift


def make_blobs(count, dimensions, classes, spread, seed=0):
    rng = np.random.default_rng(seed)
    truth = np.arange(count) % classes
    return spread * rng.normal(size=(classes, dimensions))[truth] + rng.normal(size=(count, dimensions)), truth


def compute_reference_modes(x, h0, variable):
    """Return the method's equations as they are written, in double precision, with every path followed to its end."""
    h = np.full(len(x), float(h0))
    if variable:
        log_pilot = logsumexp(-cdist(x, x, "sqeuclidean") / (2 * h0**2), axis=1)
        h = np.clip(h0 * np.sqrt(np.exp(log_pilot.mean() - log_pilot)), h0 / 2, h0 * 2)
    y, step = x, np.inf
    while np.any(step > 1e-7 * h):
        moved = softmax(-(x.shape[1] + 2) * np.log(h) - cdist(y, x, "sqeuclidean") / (2 * h**2), axis=1) @ x
        y, step = moved, np.linalg.norm(moved - y, axis=1)
    return y


@pytest.mark.parametrize("variable", [False, True])
@pytest.mark.parametrize(
    ("count", "dimensions", "spread", "h0"),
    [(70, 1, 9, 0.8), (150, 2, 4, 0.9), (97, 5, 2, 1.1), (200, 10, 2, 1.3), (120, 32, 1.5, 2.5), (40, 600, 3, 14)],
)
def test_matches_reference_implementation(count, dimensions, spread, h0, variable):
    points, _ = make_blobs(count, dimensions, 6, spread)
    ends = compute_reference_modes(points, h0, variable)
    labels, modes, _ = mean_shift(points, bandwidth=h0, variable=variable, bound=2)
    assert len(modes) > 1
    assert np.linalg.norm(modes[labels] - ends, axis=1).max() < 0.05 * h0
    assert adjusted_rand_score(labels, (cdist(ends, ends) < 1e-3 * h0).argmax(axis=1)) == 1


@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=40), elements=st.floats(-9, 9, width=16)),
    st.sampled_from([None, 0.5, 3]),
    st.booleans(),
    st.randoms(),
)
def test_result_is_order_invariant(points, bandwidth, variable, random):
    order = random.sample(range(len(points)), len(points))
    first = mean_shift(points, bandwidth=bandwidth, variable=variable)
    second = mean_shift(points[order], bandwidth=bandwidth, variable=variable)
    assert np.array_equal(first.labels[order], second.labels)
    assert np.array_equal(first.modes, second.modes)
    assert np.all(np.diff(np.bincount(first.labels)) <= 0)


@pytest.mark.parametrize(("count", "dimensions", "classes"), [(300, 2, 3), (200, 10, 5), (200, 10, 1), (400, 32, 8)])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e6, 1e12)])
def test_automatic_bandwidth_is_scale_invariant(count, dimensions, classes, scale, offset):
    points, truth = make_blobs(count, dimensions, classes, 12, seed=3)
    assert adjusted_rand_score(truth, mean_shift(points * scale + offset).labels) == 1


@pytest.mark.parametrize(
    ("points", "labels"),
    [
        (np.empty((0, 3)), []),
        (np.empty((2, 0)), [0, 0]),
        ([[1.5, 2]], [0]),
        ([[0.1, 7]] * 9, [0] * 9),
        ([[0]] * 4 + [[10]] * 3, [0] * 4 + [1] * 3),
    ],
)
def test_degenerate_points(points, labels):
    result = mean_shift(points)
    assert result.labels.tolist() == labels
    np.testing.assert_allclose(result.modes[result.labels], points, atol=1e-5)


def test_extreme_bandwidths():
    points, _ = make_blobs(50, 3, 2, 5)
    assert len(mean_shift(points, bandwidth=1e-9).modes) == 50
    np.testing.assert_allclose(mean_shift(points, bandwidth=1e4).modes, [points.mean(axis=0)], atol=1e-3)


def test_far_outlier_does_not_merge_clusters():
    points, truth = make_blobs(90, 4, 3, 10)
    labels = mean_shift(np.vstack([points, np.full(4, 1e6)]), bandwidth=2).labels
    assert adjusted_rand_score([*truth, 3], labels) == 1


def test_bound_of_one_equals_fixed_bandwidth():
    points, _ = make_blobs(80, 3, 4, 3)
    assert np.array_equal(mean_shift(points, bound=1).modes, mean_shift(points, variable=False).modes)


def test_default_bound_keeps_small_clusters():
    points, truth = make_blobs(300, 60, 10, 3)
    kept = (truth < 2) | (np.arange(300) < 30)
    assert adjusted_rand_score(truth[kept], mean_shift(points[kept], bandwidth=6).labels) == 1
    assert len(mean_shift(points[kept], bandwidth=6, bound=2).modes) < 10


def test_memory_is_linear_in_points():
    points, _ = make_blobs(4000, 4, 5, 10)
    mean_shift(points[:10])
    tracemalloc.start()
    mean_shift(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * points.nbytes


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        ([1, 2, 3], {}, r"shape \(count, dimensions\)"),
        ([[1, 2], [3]], {}, "all of one length"),
        ([["a"]], {}, "rows of numbers"),
        ([[1], [np.nan]], {}, "point 1 holds NaN"),
        ([[1]], {"bandwidth": 0}, "positive"),
        ([[1]], {"bandwidth": np.nan}, "positive"),
        ([[1]], {"bound": 0.5}, "bound"),
        ([[0], [9], [1e10]], {"bandwidth": 1}, "million bandwidths"),
        (np.zeros((50_001, 1)), {}, "at most 50000 points"),
    ],
)
def test_invalid_input_is_rejected(points, options, message):
    with pytest.raises(StreamclustError, match=message):
        mean_shift(points, **options)


def test_docstring_example():
    assert doctest.testmod(meanshift) == (0, 1)


def test_paths_on_a_ridge_match_reference():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(600, 8)) * [6, 1, 1, 0.5, 0.5, 0.3, 0.3, 0.3]
    labels, modes, _ = mean_shift(points, bandwidth=0.7, variable=False)
    assert len(modes) > 2
    assert np.mean(np.linalg.norm(modes[labels] - compute_reference_modes(points, 0.7, False), axis=1) < 0.3) > 0.98
