"""The built-in models' output for each tick, which sums to the embedding of any span and shows changes of speaker."""

import numpy as np

from streamclust.conditions.decoder import IS_SPEECH, QUICK
from streamclust.core.rolling_buffer import RollingBuffer
from streamclust.core.types import Floats, Ints
from streamclust.core.units import FRAMES_PER_TICK, TICKS_PER_SECOND
from streamclust.events import CONDITIONS
from streamclust.features.frontend import FEATURE_COUNT
from streamclust.kernels import kernel
from streamclust.speakers.embedding import (
    GMM,
    NARROWBAND,
    NETWORK,
    OFFSETS,
    PRETRAINED,
    ROW_SIZE,
    SECONDS,
    SpeakerModels,
)
from streamclust.speakers.scoring import compute_dot

LAG_TICKS = 1  # a tick's probability of speech is known one tick later
_NETWORK_START, _VECTOR_SIZE = OFFSETS[NETWORK], OFFSETS[PRETRAINED]
WEIGHT = _VECTOR_SIZE  # the column of a tick's weight: 1 for speech, and less where that is doubtful
_NARROWBAND_WEIGHT = WEIGHT + 1  # the part of it that is telephone speech
_TELEPHONE = CONDITIONS.index("telephone")
_MIN_SPEECH_PROBABILITY = 0.02  # below this the models do not run, so silence costs nothing


class TickVectors:
    """A `buffer` with a row for each tick of unbroken audio: both models' weighted vectors, then two weights."""

    def __init__(self, models: SpeakerModels, kept_ticks: int) -> None:
        self.buffer = RollingBuffer(kept_ticks, _NARROWBAND_WEIGHT + 1)
        self._models = models

    def update(self, frames: RollingBuffer, probabilities: RollingBuffer) -> None:
        """Add the ticks that the stream's `frames` and condition `probabilities` now describe."""
        start, end = self.buffer.end, frames.end - LAG_TICKS
        if end <= start:
            return
        rows = self.buffer.extend(end - start)
        ticks = _compute_tick_weights(probabilities.get_rows(start + LAG_TICKS, end + LAG_TICKS), IS_SPEECH, rows)
        if len(ticks):
            selected = frames.get_rows(start, end)
            selected = (selected if len(ticks) == len(selected) else selected[ticks]).reshape(-1, FEATURE_COUNT)
            _store_vectors(
                self._models.gmm.compute_sums(selected, FRAMES_PER_TICK),
                self._models.network.run(selected),
                ticks,
                rows,
            )


@kernel
def _compute_tick_weights(probabilities: Floats, is_speech: np.ndarray, rows: Floats) -> Ints:
    """Clear `rows`, set their weights, and return the indices of those with a weight."""
    ticks, count = np.empty(len(rows), np.int64), 0
    rows[:] = 0
    for tick in range(len(rows)):
        speech = 0.0
        for label in range(len(is_speech)):
            speech += probabilities[tick, QUICK, label] * is_speech[label]
        if speech > _MIN_SPEECH_PROBABILITY:
            rows[tick, WEIGHT], ticks[count], count = min(1.0, 2 * speech), tick, count + 1
            rows[tick, _NARROWBAND_WEIGHT] = rows[tick, WEIGHT] * probabilities[tick, QUICK, _TELEPHONE] / speech
    return ticks[:count]


@kernel
def _store_vectors(gmm: Floats, network: Floats, ticks: Ints, rows: Floats) -> None:
    for index in range(len(ticks)):
        row = rows[ticks[index]]
        weight, network_part = row[WEIGHT], row[_NETWORK_START:]
        for column in range(_NETWORK_START):
            row[column] = gmm[index, column] * weight
        for column in range(network.shape[1]):
            network_part[column] = network[index, column] * weight


@kernel
def embed_spans(rows: Floats, edges: Ints) -> Floats:
    """Return the built-in embeddings of the `rows` of `TickVectors` between each two successive `edges`."""
    embeddings = np.zeros((len(edges) - 1, ROW_SIZE), np.float32)
    for span in range(len(embeddings)):
        embedding, seconds = embeddings[span], 0.0
        for tick in range(edges[span], edges[span + 1]):
            row = rows[tick]
            seconds += row[WEIGHT] / TICKS_PER_SECOND
            embedding[NARROWBAND] += row[_NARROWBAND_WEIGHT] / TICKS_PER_SECOND
            for column in range(_VECTOR_SIZE):
                embedding[column] += row[column]
        for model, start, end in ((GMM, 0, _NETWORK_START), (NETWORK, _NETWORK_START, _VECTOR_SIZE)):
            scale = np.float32(seconds / np.sqrt(compute_dot(embeddings, span, embeddings, span, start, end) + 1e-20))
            part, embedding[SECONDS + model] = embedding[start:end], seconds
            for column in range(len(part)):
                part[column] *= scale
    return embeddings


@kernel
def accumulate_ticks(rows: Floats) -> Floats:
    """Return the sums of the first 0, 1, 2... `rows`."""
    sums = np.empty((len(rows) + 1, rows.shape[1]), np.float32)
    sums[0] = 0
    for tick in range(len(rows)):
        previous, row, target = sums[tick], rows[tick], sums[tick + 1]
        for column in range(len(row)):
            target[column] = previous[column] + row[column]
    return sums


@kernel
def compute_contrast(sums: Floats, start: int, cut: int, end: int) -> float:
    """Return Ward's distance between the ticks before and after `cut`, in seconds. One voice gives any cut about 0.2.

    `sums` come from `accumulate_ticks`. Both models count equally: within a turn, the microphone is evidence too.
    """
    sides = np.empty((2, sums.shape[1]), np.float32)
    for column in range(sums.shape[1]):
        sides[0, column] = sums[cut, column] - sums[start, column]
        sides[1, column] = sums[end, column] - sums[cut, column]
    cosine = 0.0
    for first, last in ((0, _NETWORK_START), (_NETWORK_START, _VECTOR_SIZE)):
        norms = compute_dot(sides, 0, sides, 0, first, last) * compute_dot(sides, 1, sides, 1, first, last)
        cosine += compute_dot(sides, 0, sides, 1, first, last) / np.sqrt(norms + 1e-20) / 2
    left, right = max(sides[0, WEIGHT], 0) / TICKS_PER_SECOND, max(sides[1, WEIGHT], 0) / TICKS_PER_SECOND
    return float((1 - cosine) * left * right / (left + right + 1e-9))
