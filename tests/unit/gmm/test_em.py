import tracemalloc

import numpy as np
import pytest
from hypothesis import given, strategies
from sklearn.mixture import GaussianMixture

from streamclust.gmm.adapt import adapt_means
from streamclust.gmm.em import fit_gmm, run_em_step
from streamclust.gmm.mixture import Gmm


def make_blobs(seed, count=3000, values=7, offset=0.0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, values)) + 3 * rng.normal(size=(5, values))[rng.integers(5, size=count)] + offset


def make_sklearn_gmm(gmm, **options):
    start = {"weights_init": gmm.weights, "means_init": gmm.means, "precisions_init": 1 / gmm.variances}
    return GaussianMixture(len(gmm.weights), covariance_type="diag", reg_covar=0, **start, **options)


@pytest.mark.parametrize(("components", "offset"), [(1, 0), (5, 0), (33, 0), (8, 500)])
def test_likelihoods_and_posteriors_agree_with_scikit_learn(components, offset):
    frames = make_blobs(0, offset=offset)
    expected = GaussianMixture(components, covariance_type="diag", random_state=0).fit(frames)
    likelihoods, posteriors = Gmm(expected.weights_, expected.means_, expected.covariances_).compute_posteriors(frames)
    np.testing.assert_allclose(likelihoods, expected.score_samples(frames), atol=1e-3)
    np.testing.assert_allclose(posteriors, expected.predict_proba(frames), atol=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_em_step_agrees_with_scikit_learn():
    frames = make_blobs(1)
    start = fit_gmm(frames, components=9, iterations=0).gmm
    expected, (actual, likelihood) = make_sklearn_gmm(start, max_iter=1).fit(frames), run_em_step(start, frames, 0.0)
    assert likelihood == pytest.approx(expected.lower_bound_, abs=1e-4)
    np.testing.assert_allclose(actual.weights, expected.weights_, atol=1e-5)
    np.testing.assert_allclose(actual.means, expected.means_, atol=1e-4)
    np.testing.assert_allclose(actual.variances, expected.covariances_, atol=1e-3)


@given(strategies.integers(0, 1000), strategies.integers(1, 20), strategies.integers(1, 12))
def test_likelihood_is_monotonic(seed, components, values):
    result = fit_gmm(make_blobs(seed, 600, values), components=components, iterations=25, tolerance=-np.inf, seed=seed)
    assert len(result.log_likelihoods) == 25
    assert np.diff(result.log_likelihoods).min() > -1e-5  # float32's rounding


def test_fit_converges_deterministically():
    frames = np.random.default_rng(0).normal([[-4.0, 0], [4, 1], [0, 9]] * 1000)
    first, second = (fit_gmm(frames, components=3, seed=5) for _ in range(2))
    assert first.converged
    np.testing.assert_array_equal(first.gmm.means, second.gmm.means)
    np.testing.assert_allclose(sorted(first.gmm.means.tolist()), [[-4, 0], [0, 9], [4, 1]], atol=0.1)


def test_outliers_do_not_take_a_component():
    frames = np.random.default_rng(0).standard_t(5, (20000, 40))
    assert fit_gmm(frames, components=16, iterations=10).gmm.weights.min() > 0.002


@pytest.mark.parametrize("frames", [np.ones((50, 3)), np.ones((1, 3)), np.eye(3)])
def test_too_few_distinct_frames_give_fewer_components(frames):
    gmm = fit_gmm(frames, components=8).gmm
    assert len(gmm.weights) == len(np.unique(frames, axis=0))
    assert np.isfinite(gmm.compute_log_likelihoods(frames)).all()


def test_memory_is_bounded():
    frames = make_blobs(0, 400_000, 20).astype(np.float32)
    fit_gmm(frames[:100], components=2)
    tracemalloc.start()
    fit_gmm(frames, components=32, iterations=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frames.nbytes / 5


def test_map_adaptation_weights_by_count():
    weights, counts, offsets = np.float32([0.5, 0.5]), np.float32([[48, 0]]), np.float32([[48 * 2.0, 0]])
    adapt_means(counts, offsets, weights, 16.0)
    np.testing.assert_allclose(offsets / (48 * weights + 16), [[2.0 * 48 / (48 + 16), 0]])


def test_wrong_frame_width_is_rejected():
    with pytest.raises(ValueError, match=r"\(n, 7\)"):
        fit_gmm(make_blobs(0), components=2).gmm.compute_log_likelihoods(np.zeros((3, 6)))
