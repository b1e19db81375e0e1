"""Giving each segment a speaker by Viterbi decoding, and each overlap a second speaker."""

from collections.abc import Sequence

import numpy as np

from streamclust.core.types import Bools, Floats, Ints
from streamclust.kernels import kernel
from streamclust.speakers.parameters import SpeakerParameters
from streamclust.speakers.records import SpeakerCluster, SpeechRecord
from streamclust.speakers.scoring import score_embeddings


def resegment(
    embeddings: Floats, continues: Bools, centroids: Floats, criterion: Floats, parameters: SpeakerParameters
) -> tuple[Ints, Floats]:
    """Return the index in `centroids` of each embedding, and its probability.

    `continues` marks the embeddings that follow the previous one without a pause.
    """
    scores = score_embeddings(embeddings, centroids, criterion)
    return _decode_viterbi(scores, continues, parameters.switch_penalty, parameters.score_scale)


def find_second_speaker(
    records: Sequence[SpeechRecord], index: int, span: tuple[float, float], max_distance: float
) -> SpeakerCluster | None:
    """Return the other speaker whose segment is nearest to the overlap `span` of `records[index]`, if one is near.

    The segmentation model also reports an echo as overlap. No other person speaks near that, so it gets no speaker.
    """
    speaker, best_speaker = records[index].speaker, None
    for step in (-1, 1):
        for other_index in range(index + step, len(records) if step > 0 else -1, step):
            other = records[other_index]
            if (distance := max(other.start - span[1], span[0] - other.end)) > max_distance:
                break
            if other.speaker is not speaker:
                best_speaker, max_distance = other.speaker, distance
                break
    return best_speaker


@kernel
def compute_posterior(scores: Floats, index: int, scale: float) -> float:
    """Return the softmax probability of `scores[index]`, against the other scores and a new voice at 0."""
    denominator = np.exp(-scale * scores[index])
    for score in scores:
        denominator += np.exp(scale * (score - scores[index]))
    return float(1 / denominator)


@kernel
def _decode_viterbi(scores: Floats, continues: Bools, switch_penalty: float, scale: float) -> tuple[Ints, Floats]:
    count, speaker_count = scores.shape
    totals, previous, leader = np.zeros(speaker_count), np.empty((count, speaker_count), np.int64), 0
    for index in range(count):
        switched, source = totals[leader] - switch_penalty * continues[index], leader
        for speaker in range(speaker_count):
            previous[index, speaker] = source if switched > totals[speaker] else speaker
            totals[speaker] = max(totals[speaker], switched) + scores[index, speaker]
        for speaker in range(speaker_count):
            if totals[speaker] > totals[leader]:
                leader = speaker
    labels, probabilities = np.empty(count, np.int64), np.empty(count)
    for index in range(count - 1, -1, -1):
        labels[index], probabilities[index] = leader, compute_posterior(scores[index], leader, scale)
        leader = previous[index, leader]
    return labels, probabilities
