"""The speech of recordings that hold one person, in segments to embed. Enrollment and identification share this."""

from typing import NamedTuple

import numpy as np

from streamclust.conditions.decoder import IS_SPEECH, SETTLED
from streamclust.conditions.model import ConditionModel, build_padding_frames
from streamclust.conditions.network import DELAYS
from streamclust.core.rolling_buffer import RollingBuffer
from streamclust.core.types import Floats
from streamclust.core.units import FRAMES_PER_TICK, SAMPLES_PER_TICK, TICKS_PER_SECOND
from streamclust.features.frontend import FEATURE_COUNT, FrontEnd, TickAligner
from streamclust.speakers.embedding import SpeakerModels, create_embeddings, set_pretrained_vector
from streamclust.speakers.tick_embeddings import TickVectors, embed_spans
from streamclust.speakers.windows import MIN_WINDOW_TICKS

MAX_UTTERANCES = 100
_LAG_TICKS = DELAYS[SETTLED]
_BLOCK_SAMPLES = 80 * SAMPLES_PER_TICK
_MIN_SPEECH_PROBABILITY = 0.6


class Utterance(NamedTuple):
    """Some ticks of speech: their `samples`, and their built-in `embedding`."""

    samples: Floats
    embedding: Floats


class UtteranceCollector:
    """Takes 16 kHz mono recordings. It keeps a uniform sample of `MAX_UTTERANCES`, so memory is bounded."""

    def __init__(self, conditions: ConditionModel, models: SpeakerModels) -> None:
        self.models = models
        self.utterances: list[Utterance] = []
        self._conditions = conditions
        self._speech_ticks = self._utterance_count = 0
        self._rng = np.random.default_rng(0)
        self._start_recording()

    @property
    def seconds(self) -> float:
        """The duration of the speech so far."""
        return self._speech_ticks / TICKS_PER_SECOND

    def feed(self, samples: Floats) -> None:
        """Take more of the current recording."""
        samples = self._whole_ticks.feed(samples)
        for start in range(0, len(samples), _BLOCK_SAMPLES):
            block = samples[start : start + _BLOCK_SAMPLES]
            self._samples.add(block.reshape(-1, SAMPLES_PER_TICK))
            self._collect_speech(self._front_end.feed(block))

    def end_recording(self) -> None:
        """What is fed next comes from another recording."""
        if end := self._frames.end:
            self._collect_speech(
                build_padding_frames(self._frames.get_rows(max(0, end - _LAG_TICKS), end).reshape(-1, FEATURE_COUNT))
            )
            if len(self._pending_ticks) >= MIN_WINDOW_TICKS:
                self._cut_utterance(len(self._pending_ticks))
        self._start_recording()

    def compute_embeddings(self) -> Floats:
        """Return each utterance's embedding under every model. This is the slow part."""
        embeddings = create_embeddings(len(self.utterances))
        for row, (samples, embedding) in zip(embeddings, self.utterances, strict=True):
            row[:] = embedding
            if self.models.embedder:
                set_pretrained_vector(row, self.models.embedder.embed(samples.ravel()), len(samples) / TICKS_PER_SECOND)
        return embeddings

    def _start_recording(self) -> None:
        self._whole_ticks, self._front_end, self._memory = TickAligner(), FrontEnd(), self._conditions.create_state()
        self._samples = RollingBuffer(_LAG_TICKS, SAMPLES_PER_TICK)
        self._frames = RollingBuffer(_LAG_TICKS, FRAMES_PER_TICK, FEATURE_COUNT)
        self._probabilities = RollingBuffer(_LAG_TICKS, len(DELAYS), len(IS_SPEECH))
        self._vectors = TickVectors(self.models, _LAG_TICKS)
        self._pending_ticks: list[tuple[Floats, Floats]] = []

    def _collect_speech(self, frames: Floats) -> None:
        """Keep the ticks that `frames` settle as speech."""
        probabilities, first = (
            self._conditions.compute_probabilities(frames, self._memory),
            self._frames.end - _LAG_TICKS,
        )
        self._frames.add(frames.reshape(-1, FRAMES_PER_TICK, FEATURE_COUNT))
        self._probabilities.add(probabilities)
        self._vectors.update(self._frames, self._probabilities)
        ticks = first + np.flatnonzero(probabilities[:, SETTLED] @ IS_SPEECH > _MIN_SPEECH_PROBABILITY)
        if len(ticks := ticks[ticks >= 0]):
            start, end = int(ticks[0]), int(ticks[-1]) + 1
            rows = (buffer.get_rows(start, end)[ticks - start] for buffer in (self._samples, self._vectors.buffer))
            self._pending_ticks += zip(*rows, strict=True)
            self._speech_ticks += len(ticks)
        length = self.models.parameters.max_segment_ticks
        while len(self._pending_ticks) >= 1.5 * length:  # so that the last utterance is not short
            self._cut_utterance(length)

    def _cut_utterance(self, tick_count: int) -> None:
        samples, vectors = map(np.array, zip(*self._pending_ticks[:tick_count], strict=True))
        del self._pending_ticks[:tick_count]
        utterance = Utterance(samples, embed_spans(vectors, np.array([0, tick_count]))[0])
        self._utterance_count += 1
        if len(self.utterances) < MAX_UTTERANCES:
            self.utterances.append(utterance)
        elif (index := self._rng.integers(self._utterance_count)) < MAX_UTTERANCES:  # reservoir sampling
            self.utterances[index] = utterance
