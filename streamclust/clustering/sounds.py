"""Clustering of recurring music and noise, with stable cluster ids."""

from collections.abc import Sequence
from itertools import count
from typing import Literal, NamedTuple

import numpy as np

from streamclust.clustering.meanshift import mean_shift
from streamclust.core.types import Floats
from streamclust.events import Cluster

COEFFICIENTS = 40
# Modulation is measured in groups of cepstra: over the whole segment, and at lags of 10 and 100 ms.
_GROUPS = np.array([0, 1, 2, 4, 8, 13, 20, 30])
_GROUP_SIZES = np.diff(_GROUPS, append=COEFFICIENTS)
_LAGS = (1, 10)
# The standard deviation of each value between 5 s segments of one recording, in the training corpus's music and noise.
_GROUP_STDDEVS = np.array([0.3, 0.2, 0.13, 0.09, 0.085, 0.08, 0.075, 0.07])
SPECTRUM_STDDEVS = 9 * np.arange(1, COEFFICIENTS) ** -0.55
_STDDEVS = np.concatenate([SPECTRUM_STDDEVS, *np.outer([1, 0.55, 0.8], _GROUP_STDDEVS)])

_BANDWIDTH = 5.0
_MATCH_DISTANCE = 2.5 * _BANDWIDTH
_MIN_SEGMENT_SECONDS, _MIN_CLUSTER_SECONDS = 0.5, 4.0
_MAX_INACTIVE_CLUSTERS = 64


def compute_sound_vector(cepstra: Floats) -> Floats:
    """Return the gain-invariant mean spectrum and modulation of `cepstra` (frames, 40; c0 first).

    Between segments of one recording, each value differs by about 1.
    """
    mean = np.ones(len(cepstra), np.float32) @ cepstra / len(cepstra)
    changes = [cepstra - mean, *(cepstra[lag:] - cepstra[:-lag] for lag in _LAGS)]
    powers = np.array([np.einsum("tc,tc->c", change, change) / max(1, len(change)) for change in changes])
    modulation = np.log1p(np.sqrt(np.add.reduceat(powers, _GROUPS, axis=1) / _GROUP_SIZES))
    return (np.concatenate([mean[1:], modulation.ravel()]) / _STDDEVS).astype(np.float32)


class SoundSegment(NamedTuple):
    """A segment of music or noise. `vector` is its `compute_sound_vector`."""

    kind: Literal["music", "noise"]
    seconds: float
    vector: Floats


class SoundClusterer:
    """Groups one stream's recent sounds. A sound keeps its id, also on returning, until 64 others have been heard."""

    def __init__(self) -> None:
        self._numbers = count(1)
        self._centres: dict[str, Floats] = {}  # the least recently heard first

    def recluster(self, sounds: Sequence[SoundSegment]) -> list[Cluster]:
        """Return the clusters of `sounds` with `_MIN_CLUSTER_SECONDS` or more, longest first. Not thread-safe."""
        sounds = [sound for sound in sounds if sound.seconds >= _MIN_SEGMENT_SECONDS]
        if not sounds:
            return []
        vectors = np.array([sound.vector for sound in sounds])
        labels = mean_shift(vectors, bandwidth=_BANDWIDTH, variable=False).labels
        durations = (labels == np.arange(labels.max() + 1)[:, None]) * [sound.seconds for sound in sounds]
        durations = durations[np.argsort(-durations.sum(axis=1), kind="stable")]
        durations = durations[durations.sum(axis=1) >= _MIN_CLUSTER_SECONDS]
        totals, music_seconds = durations.sum(axis=1), durations @ [sound.kind == "music" for sound in sounds]
        ids = self._assign_ids(durations @ vectors / totals[:, None])
        return [
            Cluster(id, None, "music" if 2 * music > total else "noise", round(total, 1))
            for id, total, music in zip(ids, totals.tolist(), music_seconds.tolist(), strict=True)
        ]

    def _assign_ids(self, centres: Floats) -> list[str]:
        """Return for each centre the id of the nearest known one, closest pairs first, or else a new id."""
        known_ids, matched = list(self._centres), dict[int, str]()
        if known_ids:
            distances = np.linalg.norm(centres[:, None] - np.array(list(self._centres.values())), axis=2)
            candidate_pairs = np.argwhere(distances < _MATCH_DISTANCE)
            for new, old in candidate_pairs[np.argsort(distances[tuple(candidate_pairs.T)], kind="stable")].tolist():
                if new not in matched and known_ids[old] not in matched.values():
                    matched[new] = known_ids[old]
        ids = [matched.get(index) or f"sound-{next(self._numbers)}" for index in range(len(centres))]
        inactive = [(id, centre) for id, centre in self._centres.items() if id not in ids]
        self._centres = dict([*inactive[-_MAX_INACTIVE_CLUSTERS:], *zip(ids, centres, strict=True)])
        return ids
