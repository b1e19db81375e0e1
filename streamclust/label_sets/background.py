"""The background model of speech, music and everyday noise, for open-set rejection by a label set.

It replaces an `other` class. A tick is accepted only if one of the set's classes has about the likelihood of the best
background component. That needs only each class's mean and covariance, which every set stores.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from streamclust.core.types import Floats
from streamclust.gmm.model_file import ModelFile, get_bundled_path
from streamclust.label_sets.clip_features import VALUES, create_mfcc_config
from streamclust.label_sets.distances import build_whitenings, compute_squared_distances

KIND = "background"
# Few recordings underestimate a class's variance, so covariances are shrunk this far towards the pooled one.
_POOLING = 0.8
_DEGREES_OF_FREEDOM = 30  # of Student's t, whose heavy tails tolerate a few outlying values
COMPONENTS = {"speech": 8, "music": 8, "noise": 18}  # in the model's order
# A class that is this near to a component of speech or of music, in Jeffreys divergence, is itself speech or music.
# No class is noise in general.
_MAX_OWN_KIND_DIVERGENCES = (10.0, 5.0, -1.0)
_OWN_KIND_LOG_ODDS = 100.0
_KIND_OFFSETS = np.cumsum([0, *COMPONENTS.values()])[:-1]
_TRIANGLE = np.triu_indices(VALUES)


@dataclass(frozen=True, eq=False)
class Background:
    """Components with `means` and `covariances`, over clip features times `whitening`.

    The whitening gives sounds in general a spread of 1 around their own component.
    """

    whitening: Floats
    means: Floats
    covariances: Floats

    @staticmethod
    @cache
    def load_bundled(*, wavelet: bool) -> "Background":
        """Return the bundled model for plain or `wavelet` MFCC."""
        file = ModelFile.read(get_bundled_path(f"{KIND}.npz"), kind=KIND, features=create_mfcc_config())
        return Background.from_file(file, wavelet=wavelet)

    @staticmethod
    def from_file(file: ModelFile, *, wavelet: bool) -> "Background":
        """Return the model for plain or `wavelet` MFCC from `file`, which contains both."""
        whitening, means, triangles = (file.arrays[name].astype(np.float64) for name in _get_array_names(wavelet))
        covariances = np.empty((len(means), VALUES, VALUES))
        covariances[:, *_TRIANGLE] = covariances[:, *_TRIANGLE[::-1]] = triangles
        return Background(whitening, means, covariances)

    def to_arrays(self, *, wavelet: bool) -> dict[str, Floats]:
        """Return this model's arrays for the model file. Covariances are stored as float16 upper triangles."""
        triangles = self.covariances[:, *_TRIANGLE].astype(np.float16)
        arrays = self.whitening.astype(np.float32), self.means.astype(np.float32), triangles
        return dict(zip(_get_array_names(wavelet), arrays, strict=True))


class Rejector:
    """Compares classes, given by the `means` and `covariances` of their clip features, with a `background`."""

    def __init__(self, background: Background, means: Floats, covariances: Floats) -> None:
        whitening, self._class_count = background.whitening, len(means)
        centres = np.vstack([means @ whitening, background.means])
        pooled = np.concatenate([whitening.T @ covariances @ whitening, background.covariances])
        pooled = (1 - _POOLING) * pooled + _POOLING * np.eye(VALUES)
        precisions = np.linalg.inv(pooled)
        self._whitenings = build_whitenings(centres @ np.linalg.inv(whitening), whitening @ precisions @ whitening.T)
        self._log_normalizers = -np.linalg.slogdet(pooled)[1] / 2
        divergences = _compute_jeffreys_divergences(centres, pooled, precisions)[: len(means), len(means) :]
        self._is_own_kind = np.minimum.reduceat(divergences, _KIND_OFFSETS, axis=1) <= _MAX_OWN_KIND_DIVERGENCES

    def compute_log_odds(self, rows: Floats) -> Floats:
        """Return `(rows, classes, len(COMPONENTS))` log-likelihood ratios of each class to each kind's best component.

        A class that is itself speech or music always wins against its own kind.
        """
        distances = compute_squared_distances(rows, self._whitenings)
        scores = self._log_normalizers - (_DEGREES_OF_FREEDOM + VALUES) / 2 * np.log1p(distances / _DEGREES_OF_FREEDOM)
        kind_scores = np.maximum.reduceat(scores[:, self._class_count :], _KIND_OFFSETS, axis=1)
        return np.where(
            self._is_own_kind, _OWN_KIND_LOG_ODDS, scores[:, : self._class_count, None] - kind_scores[:, None]
        )


def _compute_jeffreys_divergences(means: Floats, covariances: Floats, precisions: Floats) -> Floats:
    """Return the symmetrized Kullback-Leibler divergence of each pair of Gaussians."""
    traces = precisions.reshape(len(means), -1) @ covariances.reshape(len(means), -1).T
    offsets = means - means[:, None]
    one_way = traces - VALUES + (offsets @ precisions * offsets).sum(axis=2)
    return np.asarray(one_way + one_way.T) / 2


def _get_array_names(wavelet: bool) -> list[str]:
    return [f"{'wavelet' if wavelet else 'mfcc'}.{part}" for part in ("whitening", "means", "covariances")]
