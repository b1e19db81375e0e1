"""Cheap substitutes for the pretrained models, and an executor whose jobs finish on request."""

from concurrent.futures import Executor, Future
from functools import partial

import numpy as np

from streamclust.models.loading import load_models
from streamclust.speakers.embedders.filter_banks import compute_mel_energies
from streamclust.speakers.embedding import PRETRAINED_DIMENSIONS, SpeakerModels, normalize


class SpectrumEmbedder:
    """Embeds the ripple of the mean spectrum, and counts the `seconds` of its input."""

    def __init__(self):
        self.seconds = 0.0

    def embed(self, samples):
        assert len(samples) >= 3200
        self.seconds += len(samples) / 16000
        ripple = np.diff(np.log(compute_mel_energies(samples) + 1e-7).mean(axis=0))
        return normalize(np.resize(ripple, PRETRAINED_DIMENSIONS))


class RandomEmbedder:
    """Returns an unrelated vector for each input."""

    def embed(self, samples):
        rng = np.random.default_rng(len(samples) + int(1e6 * abs(samples[0])))
        return normalize(rng.normal(size=PRETRAINED_DIMENSIONS)).astype(np.float32)


class PeriodicOverlapSegmentation:
    """Reports two speakers for 0.2 s of each second, and one for the rest."""

    def count_speakers(self, samples):
        return np.eye(3, dtype=np.float32)[1 + (np.arange(len(samples) // 1600) % 10 < 2)]


class RandomSegmentation:
    """Reports a random number of speakers for each 0.4 s."""

    def count_speakers(self, samples):
        counts = np.random.default_rng(len(samples)).integers(3, size=len(samples) // 1600)
        return np.eye(3, dtype=np.float32)[counts.repeat(4)[: len(counts)]]


def create_models(embedder=None, segmentation=None):
    """Return the built-in models with these in place of the pretrained ones."""
    models = load_models()
    return models._replace(voices=SpeakerModels(models.voices.gmm, models.voices.network, embedder, segmentation))


class ManualExecutor(Executor):
    """Runs its `jobs` in `run_jobs`, or when a caller blocks on a result."""

    def __init__(self):
        self.jobs = []

    def submit(self, job, *arguments):
        future = Future()
        future.result = lambda: (future.done() or self.run_jobs(), Future.result(future))[1]
        self.jobs.append((future, partial(job, *arguments)))
        return future

    def run_jobs(self):
        while self.jobs:
            future, job = self.jobs.pop(0)
            if future.set_running_or_notify_cancel():
                future.set_result(job())
