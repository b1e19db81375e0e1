"""A mixture of Gaussians with diagonal covariances, and its scoring."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamclust.core.types import Floats
from streamclust.kernels import kernel
from streamclust.kernels.arithmetic import PANEL_WIDTH, apply_affine, exp, pack_weights
from streamclust.kernels.simd import LANES, load, maximum, reduce_max, reduce_sum, splat, store

_LOG_ZERO = -1e30
_BATCH_SIZE = 40


@dataclass(frozen=True, eq=False)
class Gmm:
    """`weights` has shape `(components,)`; `means` and `variances` have `(components, values)`.

    Scoring costs `2 * components * values` multiplications a frame, in float32.

    >>> Gmm(np.ones(1), np.zeros((1, 1)), np.ones((1, 1))).compute_log_likelihoods(np.zeros((1, 1))).round(3)
    array([-0.919], dtype=float32)
    """

    weights: Floats
    means: Floats
    variances: Floats

    @cached_property
    def centre(self) -> Floats:
        """The mixture's mean. Frames are scored relative to it, since float32 would lose a large offset's detail."""
        return np.asarray(self.weights @ self.means, np.float32)

    @cached_property
    def terms(self) -> Floats:
        """Each component's weighted log density as an affine function of `[x, x * x]`, packed."""
        means, variances = self.means.astype(np.float64) - self.centre, self.variances.astype(np.float64)
        constants = np.log(self.weights) - 0.5 * (np.log(2 * np.pi * variances) + means**2 / variances).sum(axis=1)
        return pack_weights(np.hstack([means / variances, -0.5 / variances]).T, constants, padding=_LOG_ZERO)

    def compute_log_likelihoods(self, frames: Floats) -> Floats:
        """Return the log density of each of `frames` `(n, values)`. Shape `(n,)`."""
        return self._score(frames, 0)[0]

    def compute_posteriors(self, frames: Floats) -> tuple[Floats, Floats]:
        """Return the log density of each frame `(n,)`, and each component's posterior `(n, components)`."""
        likelihoods, posteriors = self._score(frames, len(frames))
        return likelihoods, posteriors[:, : len(self.weights)]

    def _score(self, frames: Floats, posterior_rows: int) -> tuple[Floats, Floats]:
        if frames.ndim != 2 or frames.shape[1] != len(self.centre):
            raise ValueError(f"frames must have shape (n, {len(self.centre)}), not {frames.shape}")
        return score_frames(np.ascontiguousarray(frames, np.float32), self.centre, self.terms, posterior_rows)


@kernel
def score_frames(frames: Floats, centre: Floats, terms: Floats, posterior_rows: int) -> tuple[Floats, Floats]:
    """`Gmm.compute_posteriors` for a kernel, padded as `terms` are. `posterior_rows` is `len(frames)` or 0."""
    values, components = len(centre), len(terms) * PANEL_WIDTH
    likelihoods, posteriors = np.empty(len(frames), np.float32), np.empty((posterior_rows, components), np.float32)
    powers, scores = np.empty((_BATCH_SIZE, 2 * values), np.float32), np.empty((_BATCH_SIZE, components), np.float32)
    for first in range(0, len(frames), _BATCH_SIZE):
        count = min(_BATCH_SIZE, len(frames) - first)
        for t in range(count):
            for j in range(values):
                x = frames[first + t, j] - centre[j]
                powers[t, j], powers[t, np.uint64(values + j)] = x, x * x
        apply_affine(powers, count, terms, scores)
        for t in range(count):
            peaks, sums = splat(_LOG_ZERO), splat(0)
            for k in range(0, components, LANES):
                peaks = maximum(peaks, load(scores, (t, k)))
            peak = reduce_max(peaks)
            for k in range(0, components, LANES):
                density = exp(load(scores, (t, k)) - peak)
                store(scores, (t, k), density)
                sums += density
            mass = reduce_sum(sums)
            likelihoods[first + t] = peak + np.log(mass)
            if len(posteriors):
                for k in range(0, components, LANES):
                    store(posteriors, (first + t, k), load(scores, (t, k)) * (1 / mass))
    return likelihoods, posteriors
