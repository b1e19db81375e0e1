"""Trains the background model, which lets label sets reject speech, music and other noises."""

from collections.abc import Iterator

import numpy as np

from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE
from streamclust.gmm.kmeans import fit_kmeans
from streamclust.gmm.model_file import ModelFile
from streamclust.label_sets.background import COMPONENTS, KIND, Background
from streamclust.label_sets.clip_features import RESOLUTION, WAVELET, create_mfcc_config, extract_chunks
from training.augment import scale_to_dbfs
from training.condition_sources import SoundSampler
from training.corpus import Corpus

_CLIP_SAMPLES = 4 * SAMPLE_RATE


def train_background(corpus: Corpus, *, clips: int, seed: int) -> ModelFile:
    """Cluster the clip features of so many `clips` each of speech, music and noise.

    Noises are always altered. The corpus has so few that the model would otherwise know each by heart.
    """
    rng = np.random.default_rng([seed, 3])
    sampler = SoundSampler(corpus, rng)
    rows: dict[bool, dict[str, list[Floats]]] = {
        wavelet: {kind: [] for kind in COMPONENTS} for wavelet in (False, True)
    }
    for _ in range(clips):
        for kind, sound in _sample_clips(sampler):
            samples = scale_to_dbfs(sound, -25)
            if sampler.sample_bool(0.5):
                samples += scale_to_dbfs(sampler.sample_background(len(samples)), rng.uniform(-70, -40))
            for wavelet, kinds in rows.items():
                kinds[kind] += [
                    part.rows for part in extract_chunks(samples, create_mfcc_config(WAVELET if wavelet else None))
                ]
    arrays: dict[str, Floats] = {}
    for wavelet, kinds in rows.items():
        background = _fit({kind: np.vstack(parts) for kind, parts in kinds.items()}, rng)
        arrays |= background.to_arrays(wavelet=wavelet)
    return ModelFile(KIND, create_mfcc_config(), {}, arrays)


def _sample_clips(sampler: SoundSampler) -> Iterator[tuple[str, Floats]]:
    speech = sampler.sample_speech(_CLIP_SAMPLES, sampler.sample_rir() if sampler.sample_bool(0.4) else None)
    if sampler.sample_bool(0.25):
        speech = sampler.mix(speech, sampler.choose((sampler.sample_music, sampler.sample_noise))(len(speech)), -20, -5)
    yield "speech", sampler.simulate_telephone(speech) if sampler.sample_bool(0.12) else speech
    piece = sampler.choose(sampler.corpus.music)
    recorded = piece[sampler.rng.integers(max(1, len(piece) - _CLIP_SAMPLES)) :][:_CLIP_SAMPLES]
    yield "music", recorded if sampler.sample_bool(0.5) else sampler.sample_music(_CLIP_SAMPLES)
    yield "noise", (sampler.sample_background if sampler.sample_bool(0.12) else sampler.sample_noise)(_CLIP_SAMPLES)


def _fit(kinds: dict[str, Floats], rng: np.random.Generator) -> Background:
    """Cluster each kind twice: in the space that whitens the kinds, then in the one that whitens those clusters."""
    groups = list(kinds.values())
    for _ in range(2):
        whitening, groups = _compute_whitening(groups), []
        for kind, rows in kinds.items():
            clusters = fit_kmeans(rows @ whitening, COMPONENTS[kind], rng)
            groups += [rows[clusters == cluster] for cluster in range(clusters.max() + 1)]
    means = np.array([group.mean(axis=0) @ whitening for group in groups])
    return Background(whitening, means, np.array([np.cov((group @ whitening).T, bias=True) for group in groups]))


def _compute_whitening(groups: list[Floats]) -> Floats:
    within = np.average([np.cov(group.T, bias=True) for group in groups], axis=0, weights=list(map(len, groups)))
    within = 0.85 * within + np.diag(0.15 * np.diag(within) + 0.2 * RESOLUTION**2)
    variances, directions = np.linalg.eigh(within)
    return np.asarray(directions / np.sqrt(variances))
