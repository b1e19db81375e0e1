"""A trained label set: its model file and its scoring."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamclust.core.errors import StreamclustError
from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE
from streamclust.features.config import MfccConfig
from streamclust.gmm.mixture import Gmm
from streamclust.gmm.model_file import ModelFile
from streamclust.kernels.arithmetic import pack_weights
from streamclust.label_sets import clip_features
from streamclust.label_sets.background import Background, Rejector
from streamclust.label_sets.clip_features import RESOLUTION, FeatureChunk
from streamclust.label_sets.distances import build_whitenings, compute_squared_distances, multiply_packed

_KIND = "label set"
_VERSION_KEY = "textures"  # under which files hold the version of their clip features
_ARRAYS = ("centre", "axes", "typical", "means", "precisions", "quietest_db")
# The maximum log-likelihood that one tick can count against a class.
_MAX_EVIDENCE = 10
# The weight of a chunk's mean in its outlier score, and the tick count at which that mean is half reliable.
_MEAN_WEIGHT, _HALF_RELIABLE_TICKS = 0.25, 7
_ROW_RELIABILITY = 0.3  # of a single row, which is itself a mean over ticks
# The maximum level range of a stationary background.
STEADY_DB = 12
# The shrinkage of a class's covariance towards its diagonal in `precisions`. Stored sets depend on it.
SHRINKAGE = 0.6
# A chunk is compared with the background model at this quantile of its ticks, as it may contain other sounds.
_BACKGROUND_QUANTILE = 0.8
_MIN_BACKGROUND_SECONDS = 0.2  # the background model is not trained on shorter sounds
# The allowed log-likelihood deficit against the background's speech, music and noise, unless training measured it.
DEFAULT_MARGINS = np.array([3.0, 2.0, 5.0])


class Match(NamedTuple):
    """The most probable `label` of a chunk, and the chunk's `outlier_score` under that class.

    `background_deficits` is how far the class's log-likelihood is below that of each kind in the background model.
    """

    label: str
    outlier_score: float
    background_deficits: Floats
    seconds: float


@dataclass(frozen=True, eq=False)
class LabelSet:
    """A GMM for each label, over clip features that are centred on `centre` and projected on `axes`.

    The axes are only discriminative, so an unknown sound may project into a class. For rejection, each class also has
    its `typical` log-likelihood, the `means` and `precisions` of all features, and `quietest_db`, below which a
    stationary sound is silence. A chunk gets no label if its outlier score exceeds `limit`, or a background deficit
    exceeds its class's `margins`.
    """

    name: str
    features: MfccConfig
    mixtures: dict[str, Gmm]
    centre: Floats
    axes: Floats
    typical: Floats
    means: Floats
    precisions: Floats
    quietest_db: Floats
    margins: Floats
    limit: float

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "LabelSet":
        """Open a model made by `streamclust train`. The set's name is the file's, without its suffix."""
        path = Path(path)
        model = ModelFile.read(path, kind=_KIND)
        try:
            if model.details[_VERSION_KEY] > clip_features.VERSION:
                raise StreamclustError(f"{path} was trained by a later release: upgrade streamclust")
            arrays = {name: model.arrays[name] for name in _ARRAYS}
            arrays["margins"] = model.arrays.get("margins", np.tile(DEFAULT_MARGINS, (len(model.mixtures), 1)))
            name = os.fsencode(path.stem).decode(errors="replace")
            labels = cls(name, model.features, dict(model.mixtures), limit=float(model.details["limit"]), **arrays)
            # Finds arrays that do not fit each other, and loads the kernels before any audio waits for them.
            [silence] = clip_features.extract_chunks(np.zeros(SAMPLE_RATE // 10, np.float32), model.features)
            labels.match(silence), labels.match_ticks(silence.rows)
        except (KeyError, TypeError, ValueError, IndexError):
            raise StreamclustError(f"{path} is a damaged label set: train it again") from None
        return labels

    def to_bytes(self) -> bytes:
        """Return the content of the model file."""
        arrays = {name: getattr(self, name) for name in (*_ARRAYS, "margins")}
        details = {_VERSION_KEY: clip_features.VERSION, "limit": self.limit}
        return ModelFile(_KIND, self.features, self.mixtures, arrays, details).to_bytes()

    @property
    def labels(self) -> list[str]:
        """The labels that the set can give."""
        return list(self.mixtures)

    def label(self, samples: Floats) -> str | None:
        """Return the label of 16 kHz mono float `samples`, or None for silence or a sound unlike every class."""
        chunks = clip_features.extract_chunks(np.asarray(samples, np.float32), self.features)
        return self.select_label(map(self.match, chunks))

    def select_label(self, matches: Iterable[Match]) -> str | None:
        """Return the label with the longest total duration among the `matches` that are not rejected."""
        seconds: Counter[str] = Counter()
        for match in matches:
            margins = self.margins[self.labels.index(match.label)]
            if match.outlier_score <= self.limit and (match.background_deficits <= margins).all():
                seconds[match.label] += match.seconds  # type: ignore[assignment]
        return seconds.most_common(1)[0][0] if seconds else None

    def project(self, rows: Floats) -> Floats:
        """Return the feature `rows` in the mixtures' space."""
        return multiply_packed(rows - self.centre, self._packed_axes)[:, : self.axes.shape[1]]

    def match(self, chunk: FeatureChunk) -> Match:
        """Score one chunk. Silence has an infinite outlier score."""
        scores = self._compute_log_likelihoods(chunk.rows)
        best = int(_compute_evidence(scores).sum(axis=0).argmax())
        offset = chunk.rows.mean(axis=0) - self.means[best]
        reliability = len(scores) / (len(scores) + _HALF_RELIABLE_TICKS)
        distance = _MEAN_WEIGHT * reliability * (offset @ self.precisions[best] @ offset)
        outlier_score = float(self.typical[best] - scores[:, best].mean() + distance)
        audible = chunk.peak_db >= self.quietest_db[best] or chunk.peak_db > chunk.floor_db + STEADY_DB
        log_odds = self._rejector.compute_log_odds(chunk.rows)[:, best]
        background_deficits = -np.quantile(log_odds, _BACKGROUND_QUANTILE, axis=0)
        if chunk.seconds < _MIN_BACKGROUND_SECONDS:
            background_deficits[:] = 0
        return Match(self.labels[best], outlier_score if audible else np.inf, background_deficits, chunk.seconds)

    def match_ticks(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return each class's log-likelihood relative to the best class, and the log-odds that any class is present.

        The shapes are `(rows, labels)` and `(rows,)`. A row's result does not depend on the other `rows`.
        """
        scores = self._compute_log_likelihoods(rows)
        best = np.arange(len(rows)), scores.argmax(axis=1)
        distances = compute_squared_distances(rows, self._whitenings)[best]
        outlier_score = self.typical[best[1]] - scores[best] + _MEAN_WEIGHT * _ROW_RELIABILITY * distances
        log_odds = (self._rejector.compute_log_odds(rows) + self.margins).min(axis=2).max(axis=1)
        return _compute_evidence(scores), np.minimum(log_odds, self.limit - outlier_score)

    def _compute_log_likelihoods(self, rows: Floats) -> Floats:
        points = np.ascontiguousarray(self.project(rows))
        return np.stack([gmm.compute_log_likelihoods(points) for gmm in self.mixtures.values()], axis=1)

    @cached_property
    def _packed_axes(self) -> Floats:
        return pack_weights(self.axes)

    @cached_property
    def _whitenings(self) -> Floats:
        return build_whitenings(self.means, self.precisions)

    @cached_property
    def _rejector(self) -> Rejector:
        shrunk = np.linalg.inv(self.precisions.astype(np.float64))
        covariances = np.where(np.eye(len(RESOLUTION)), shrunk - np.diag(RESOLUTION**2), shrunk / (1 - SHRINKAGE))
        return Rejector(Background.load_bundled(wavelet=self.features.wavelet is not None), self.means, covariances)


def _compute_evidence(scores: Floats) -> Floats:
    return np.maximum(scores - scores.max(axis=1, keepdims=True), -_MAX_EVIDENCE)
