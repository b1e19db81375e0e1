"""Trains the GMM voice model: a UBM, then a projection by LDA, then that projection on pairs of voices."""

import logging

import numpy as np
import torch
from scipy import linalg
from torch.nn import functional

from streamclust.core.types import Floats, Ints
from streamclust.core.units import SAMPLE_RATE
from streamclust.features.frontend import MFCC_CONFIG
from streamclust.gmm.em import fit_gmm
from streamclust.gmm.mixture import Gmm
from streamclust.gmm.model_file import ModelFile
from streamclust.speakers.embedders.gmm import DIMENSIONS, KIND
from streamclust.speakers.embedders.ubm import COLUMNS, ENVELOPE_COLUMNS, Ubm, compute_frame_weights
from training.augment import Augmenter
from training.corpus import Corpus, CorpusSpeaker, is_held_out
from training.losses import compute_margin_loss
from training.voice_sessions import Sessions, SessionSimulator, concatenate_phrases, simulate_sessions

_log = logging.getLogger(__name__)
_COMPONENTS = 32
_VOICES_PER_BATCH = 1024
_LEARNING_RATE, _LOGIT_SCALE, _MARGIN, _DROPOUT = 1e-2, 22.0, 0.2, 0.1
# Most pairs share a session. The long-term spectrum then counts, and it is the best cue among people on one microphone.
_SAME_SESSION_PROBABILITY = 0.8


def train_voices(corpus: Corpus, *, sessions: int, steps: int, seed: int) -> ModelFile:
    """Simulate `sessions` recording sessions of every voice, and refine the projection for `steps`."""
    rng = np.random.default_rng([seed, 2])
    simulator, speakers = (
        SessionSimulator(Augmenter(corpus, rng)),
        [speaker for speaker in corpus.speakers if not is_held_out(speaker.name)],
    )
    ubm = Ubm(_fit_ubm(speakers, simulator, sessions, seed))
    _log.info("voices: simulating %d speakers in %d sessions", len(speakers), sessions)
    return fit_projection(ubm, simulate_sessions(speakers, simulator, ubm, sessions), steps=steps, rng=rng)


def fit_projection(ubm: Ubm, sessions: Sessions, *, steps: int, rng: np.random.Generator) -> ModelFile:
    """Fit the projection that maximises the cosine between two excerpts of one voice."""
    pairs = _PairSampler(ubm, sessions, rng)
    projection, mean = _fit_lda(pairs)
    weights = torch.tensor(projection / projection.std(), dtype=torch.float32, requires_grad=True)
    optimizer = torch.optim.Adam([weights], lr=_LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        shifts = np.concatenate(pairs.sample_batch()) - mean
        shifts *= rng.integers(0, 256, shifts.shape, np.uint8) >= 256 * _DROPOUT
        one, other = functional.normalize(torch.from_numpy(shifts) @ weights).chunk(2)
        compute_margin_loss(one @ other.T, torch.arange(len(one)), _LOGIT_SCALE, _MARGIN).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    projection = weights.detach().numpy().astype(np.float16)
    arrays: dict[str, Floats] = {"mean": mean, "projection": projection}
    return ModelFile(KIND, MFCC_CONFIG, {"background": ubm.gmm}, arrays)


def _fit_ubm(speakers: list[CorpusSpeaker], simulator: SessionSimulator, sessions: int, seed: int) -> Gmm:
    """Run EM on the spectral envelope's columns, and estimate the other columns from its posteriors."""
    speech = (concatenate_phrases(speaker)[: 3 * SAMPLE_RATE] for speaker in speakers)
    frames = np.vstack([simulator.compute_frames(samples, i % sessions) for i, samples in enumerate(speech)])
    frames = frames[compute_frame_weights(frames) > 0.5, COLUMNS]
    outlines = frames[:, ENVELOPE_COLUMNS]
    is_inlier = (np.abs(outlines - outlines.mean(axis=0)) < 4.5 * outlines.std(axis=0)).all(axis=1)
    frames, outlines = frames[is_inlier], outlines[is_inlier]
    posteriors = (
        fit_gmm(outlines, components=_COMPONENTS, iterations=30, seed=seed)
        .gmm.compute_posteriors(outlines)[1]
        .astype(float)
    )
    counts = posteriors.sum(axis=0)[:, None]
    means = posteriors.T @ frames / counts
    return Gmm(counts[:, 0] / counts.sum(), means, posteriors.T @ np.square(frames) / counts - means**2 + 1e-3)


class _PairSampler:
    """Samples two non-overlapping excerpts of each of many voices: a short one and a longer one."""

    def __init__(self, ubm: Ubm, sessions: Sessions, rng: np.random.Generator) -> None:
        self._ubm, self._sessions, self._rng = ubm, sessions, rng

    def sample_batch(self) -> tuple[Floats, Floats]:
        """Return the MAP shifts of the short and the long excerpts, each `(voices, features)`."""
        rng, sizes, count = self._rng, self._sessions.sizes, len(self._sessions.sums)
        voices = rng.choice(len(sizes), min(_VOICES_PER_BATCH, len(sizes)), replace=False, p=sizes / sizes.sum())
        sizes = sizes[voices]
        one, start = rng.integers(count, size=len(voices)), rng.integers(sizes)
        other = np.where(
            rng.random(len(voices)) < _SAME_SESSION_PROBABILITY, one, rng.integers(count, size=len(voices))
        )
        short = rng.integers(1, np.minimum(3, sizes - 3) + 1)
        long = np.minimum(rng.integers(2, 7, len(voices)), sizes - short - 2)
        later = start + short + 1 + rng.integers(sizes - short - long - 1)
        return self._compute_shifts(voices, one, start, short), self._compute_shifts(voices, other, later, long)

    def _compute_shifts(self, voices: Ints, sessions: Ints, starts: Ints, lengths: Ints) -> Floats:
        data = self._sessions
        chunks = data.starts[voices, None] + (starts[:, None] + np.arange(lengths.max())) % data.sizes[voices, None]
        rows, columns = np.nonzero(np.arange(lengths.max()) < lengths[:, None])
        counts, sums = (
            torch.zeros(len(voices), part.shape[2])
            .index_add_(
                0, torch.from_numpy(rows), torch.from_numpy(part[sessions[rows], chunks[rows, columns]]).float()
            )
            .numpy()
            for part in (data.counts, data.sums)
        )
        return self._ubm.adapt(counts, sums) / (counts.sum(axis=1, keepdims=True) + 1)


def _fit_lda(pairs: _PairSampler) -> tuple[Floats, Floats]:
    """Return the axes of linear discriminant analysis (LDA) over sampled pairs, and the mean."""
    one, other = (np.concatenate(side) for side in zip(*(pairs.sample_batch() for _ in range(50)), strict=True))
    mean = other.mean(axis=0)
    differences, sums = one - other, one + other - 2 * mean
    within = differences.T @ differences
    within += 0.3 * within.diagonal().mean() * np.eye(len(within), dtype=np.float32)
    _, axes = linalg.eigh(sums.T @ sums, within, subset_by_index=(len(within) - DIMENSIONS, len(within) - 1))
    return axes[:, ::-1], mean
