"""The GMM's training data: each speaker at several speeds, in several simulated recording sessions."""

from typing import NamedTuple

import numpy as np

from streamclust.core.types import Floats, Ints
from streamclust.core.units import FRAMES_PER_SECOND, SAMPLE_RATE
from streamclust.features.frontend import FEATURE_COUNT, compute_frames
from streamclust.speakers.embedders.ubm import WIDTH, Ubm
from training.augment import Augmenter, apply_speed, scale_to_dbfs
from training.corpus import CorpusSpeaker

SPEEDS = (1.0, 0.92, 1.09, 0.84, 1.18)  # another speed is another vocal tract, on the same microphone
CHUNK_FRAMES = 70
_MIN_SECONDS, _MAX_SECONDS = 2.9, 28
_NOISE_COUNT, _NOISE_SECONDS = 600, 4


class Sessions(NamedTuple):
    """Statistics of pieces of speech. Voice `v` has `sizes[v]` pieces from `starts[v]` on, in each session."""

    counts: Floats  # (sessions, pieces, components)
    sums: Floats  # (sessions, pieces, components * WIDTH), float16
    starts: Ints
    sizes: Ints


class SessionSimulator:
    """Applies other rooms and microphones to speech."""

    def __init__(self, augmenter: Augmenter) -> None:
        self._augmenter = augmenter
        length = _NOISE_SECONDS * SAMPLE_RATE
        self._noises = [
            scale_to_dbfs(
                augmenter.sample_excerpt(augmenter.choose(augmenter.corpus.noises + augmenter.corpus.music), length)
                if i % 2
                else augmenter.sample_background(length),
                0,
            )
            for i in range(_NOISE_COUNT)
        ]

    def compute_frames(self, speech: Floats, session: int) -> Floats:
        """The frames of `speech` as it is (session 0), on a telephone (1), at a low sample rate (2) or elsewhere.

        The noise varies within a session, so it cannot tell a voice.
        """
        augmenter, rng = self._augmenter, self._augmenter.rng
        changed = session > 2 or (session > 0 and augmenter.sample_bool(0.3))
        if changed:
            speech = augmenter.apply_random_filter(
                speech, rng.uniform(0, 3), room=augmenter.sample_measured_rir() if augmenter.sample_bool(0.6) else None
            )
        speech = scale_to_dbfs(speech, -26)
        depth = rng.uniform(10, 32) if changed and augmenter.sample_bool(0.6) else rng.uniform(32, 55)
        for start in range(0, len(speech), _NOISE_SECONDS * SAMPLE_RATE):
            block = speech[start : start + _NOISE_SECONDS * SAMPLE_RATE]
            block += augmenter.choose(self._noises)[: len(block)] * 10 ** (-(26 + depth + rng.uniform(-4, 4)) / 20)
        if session == 1:
            speech = (
                augmenter.simulate_telephone(speech)
                if augmenter.sample_bool(0.6)
                else augmenter.apply_bandpass(speech, 50, rng.uniform(3500, 3800))
            )
        elif session == 2:
            speech = augmenter.apply_bandpass(speech, 50, rng.uniform(4800, augmenter.choose((5300, 7200))))
        return compute_frames(speech + augmenter.generate_white_noise(len(speech)) * 10 ** rng.uniform(-5.5, -3.4))


def concatenate_phrases(speaker: CorpusSpeaker) -> Floats:
    """Return the phrases of `speaker`, concatenated and capped at `_MAX_SECONDS` to balance the speakers."""
    return np.concatenate(speaker.phrases)[: _MAX_SECONDS * SAMPLE_RATE]


def simulate_sessions(speakers: list[CorpusSpeaker], simulator: SessionSimulator, ubm: Ubm, sessions: int) -> Sessions:
    """Return the UBM statistics of every voice in every session."""
    voices = [(speaker, speed) for speaker in speakers for speed in SPEEDS if speaker.seconds / speed > _MIN_SECONDS]
    seconds = np.array([min(speaker.seconds, _MAX_SECONDS) / speed for speaker, speed in voices])
    sizes = (seconds * FRAMES_PER_SECOND).astype(np.int64) // CHUNK_FRAMES
    starts, components = np.cumsum(sizes) - sizes, len(ubm.gmm.weights)
    counts = np.empty((sessions, sizes.sum(), components), np.float32)
    sums = np.empty((sessions, sizes.sum(), components * WIDTH), np.float16)
    for (speaker, speed), start, size in zip(voices, starts, sizes, strict=True):
        speech = concatenate_phrases(speaker) if speed == 1 else apply_speed(concatenate_phrases(speaker), speed)
        for session in range(sessions):
            # Each session starts elsewhere, so that its pieces are cut differently.
            rotated = np.roll(speech, -len(speech) * session // (sessions * size))
            frames = np.resize(simulator.compute_frames(rotated, session), (size * CHUNK_FRAMES, FEATURE_COUNT))
            where = np.s_[session, start : start + size]
            counts[where], sums[where] = ubm.compute_statistics(frames, CHUNK_FRAMES)
    return Sessions(counts, sums, starts, sizes)
