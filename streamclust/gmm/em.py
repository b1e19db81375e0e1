"""Training a mixture by expectation-maximisation."""

from typing import NamedTuple

import numpy as np

from streamclust.core.types import Floats
from streamclust.gmm.kmeans import fit_kmeans, sum_by_cluster
from streamclust.gmm.mixture import Gmm

_INIT_FRAMES_PER_COMPONENT = 100
_CHUNK_FRAMES = 2048
_MIN_COUNT = 1e-6
_MIN_VARIANCE = 1e-6


class FitResult(NamedTuple):
    """A trained mixture, and the mean log-likelihood of a frame at the start of each iteration."""

    gmm: Gmm
    log_likelihoods: list[float]
    converged: bool


def fit_gmm(
    frames: Floats,
    *,
    components: int,
    iterations: int = 100,
    tolerance: float = 1e-3,
    variance_floor: float = 1e-3,
    seed: int = 0,
) -> FitResult:
    """Fit `frames` `(n, values)`: k-means on a sample, then EM until an iteration gains less than `tolerance`.

    No variance falls below `variance_floor` times the data's. Too few distinct frames give fewer components.
    Beyond `frames`, memory does not grow with `n`.

    >>> frames = np.random.default_rng(0).normal([[-5.0], [5.0]] * 500)
    >>> sorted(fit_gmm(frames, components=2).gmm.means.round().ravel().tolist())
    [-5.0, 5.0]
    """
    if not len(frames) or components < 1:
        raise ValueError(f"a mixture needs at least 1 frame and 1 component, not {len(frames)} and {components}")
    rng = np.random.default_rng(seed)
    size = min(len(frames), _INIT_FRAMES_PER_COMPONENT * max(components, 10))
    sample = frames[np.sort(rng.choice(len(frames), size, replace=False))].astype(np.float64)
    floor = np.maximum(variance_floor * sample.var(axis=0), _MIN_VARIANCE)
    labels = fit_kmeans(sample / np.sqrt(floor), components, rng)
    gmm = _build_gmm(np.bincount(labels), sum_by_cluster(sample, labels), sum_by_cluster(sample**2, labels), 0.0, floor)
    history: list[float] = []
    for _ in range(iterations):
        gmm, likelihood = run_em_step(gmm, frames, floor)
        history.append(likelihood)
        if len(history) > 1 and history[-1] - history[-2] < tolerance:
            return FitResult(gmm, history, True)
    return FitResult(gmm, history, False)


def run_em_step(gmm: Gmm, frames: Floats, floor: Floats | float) -> tuple[Gmm, float]:
    """Return the next mixture, with no variance below `floor`, and the mean log-likelihood under the given one."""
    components, values = gmm.means.shape
    # For each component, the posterior-weighted sums of `x - gmm.centre`, of its square and of 1.
    likelihood, moments = 0.0, np.zeros((components, 2 * values + 1))
    buffer = np.ones((_CHUNK_FRAMES, 2 * values + 1), np.float32)
    for start in range(0, len(frames), _CHUNK_FRAMES):
        chunk = frames[start : start + _CHUNK_FRAMES]
        likelihoods, posteriors = gmm.compute_posteriors(chunk)
        powers = buffer[: len(chunk)]
        np.subtract(chunk, gmm.centre, out=powers[:, :values])
        np.square(powers[:, :values], out=powers[:, values:-1])
        moments += posteriors.T @ powers
        likelihood += float(likelihoods.sum(dtype=np.float64))
    sums, squares, counts = moments[:, :values], moments[:, values:-1], moments[:, -1]
    return _build_gmm(counts, sums, squares, gmm.centre, floor), likelihood / len(frames)


def _build_gmm(counts: np.ndarray, sums: Floats, squares: Floats, centre: Floats | float, floor: Floats | float) -> Gmm:
    counts = np.maximum(counts, _MIN_COUNT)[:, None]
    means = sums / counts
    return Gmm(counts[:, 0] / counts.sum(), means + centre, np.maximum(squares / counts - means**2, floor))
