"""Making an enrolled voice from recordings, and joining two voices."""

import math
from dataclasses import replace

import numpy as np

from streamclust.core.errors import StreamclustError
from streamclust.core.types import Floats
from streamclust.core.voice import Voice, Voiceprint
from streamclust.speakers.clustering.centroids import Block, cluster_embeddings
from streamclust.speakers.embedding import SpeakerModels, get_seconds, normalize
from streamclust.speakers.recognition.utterances import UtteranceCollector
from streamclust.speakers.scoring import build_criteria, score_embeddings

MIN_SECONDS, TARGET_SECONDS, MAX_SECONDS = 8.0, 20.0, 2 * 3600.0
MAX_SESSIONS = 8
_MIN_ADDED_SECONDS = 1.5
# Audio is refused if other people have both this share and this duration of the speech.
_MAX_OTHER_SHARE, _MAX_OTHER_SECONDS = 0.15, 4.0


class Enrollment(UtteranceCollector):
    """Collects one person's speech, and makes a voiceprint of it under each of the models."""

    @property
    def missing_seconds(self) -> float:
        """How much more speech would make a good voiceprint."""
        return max(0.0, TARGET_SECONDS - self.seconds)

    def feed(self, samples: Floats) -> None:
        """Take more of the current recording."""
        super().feed(samples)
        if self.seconds > MAX_SECONDS:
            raise StreamclustError(
                f"enrollment takes at most {MAX_SECONDS / 3600:.0f} hours of speech; a minute is plenty"
            )

    def finish(self, id: str, name: str, adding: bool = False) -> Voice:
        """Return the voice. Raise if there is too little speech, or several people.

        This is slow. Less speech is enough when `adding` to an enrolled voice, which `join_voices` then does.
        """
        self.end_recording()
        min_seconds = _MIN_ADDED_SECONDS if adding else MIN_SECONDS
        if self.seconds < min_seconds or not self.utterances:
            raise StreamclustError(
                f"only {self.seconds:.1f} s of speech were heard: at least {math.ceil(min_seconds - self.seconds)} s "
                f"more are needed, and {TARGET_SECONDS:.0f} s in all are best"
            )
        embeddings = self.compute_embeddings()
        total = embeddings.sum(axis=0)
        other_seconds = self._measure_other_speakers(embeddings)
        if other_seconds >= max(_MAX_OTHER_SECONDS, _MAX_OTHER_SHARE * get_seconds(total)):
            raise StreamclustError(
                f"this audio holds several voices ({other_seconds / get_seconds(total):.0%} of the speech is someone "
                "else's): use a recording of one person alone"
            )
        return Voice(id, name, self.seconds, self.models.to_voiceprints(total))

    def _measure_other_speakers(self, embeddings: Floats) -> float:
        """Return the seconds in clusters that are far from the largest one: further than a person's moods are."""
        criteria = build_criteria(self.models.parameters)
        centroids = cluster_embeddings([Block(embeddings, np.zeros(len(embeddings), bool))], self.models, criteria)
        if len(centroids) < 2:
            return 0.0
        seconds = np.array([*map(get_seconds, centroids)])
        scores = score_embeddings(centroids[[seconds.argmax()]], centroids, criteria.assign)[0]
        return float(seconds[scores < 0].sum())


def check_same_person(voice: Voice, addition: Voice, models: SpeakerModels) -> None:
    """Raise if `addition` is plainly another person than the enrolled `voice`."""
    criterion = build_criteria(models.parameters).mismatch
    if models.is_compatible(voice):
        score = score_embeddings(models.to_embeddings(addition), models.to_embeddings(voice), criterion).max()
        if score < 0:
            raise StreamclustError(
                f"this audio does not match the voice enrolled as {voice.name} (its similarity is {-score:.2f} below "
                "the minimum), so nothing was stored; use another name, or add --force if it is the same person"
            )


def join_voices(voice: Voice, other: Voice) -> Voice:
    """Return both as one, under the first one's id and name."""
    first, second = dict(voice.voiceprints), dict(other.voiceprints)
    voiceprints = first | second
    for id in first.keys() & second.keys():
        voiceprints[id] = _limit_sessions(*(np.concatenate(pair) for pair in zip(first[id], second[id], strict=True)))
    return replace(voice, seconds=voice.seconds + other.seconds, voiceprints=voiceprints)


def _limit_sessions(embeddings: Floats, seconds: Floats) -> Voiceprint:
    """Merge the two most similar sessions until `MAX_SESSIONS` are left."""
    while len(seconds) > MAX_SESSIONS:
        cosines = np.where(np.tri(len(seconds), k=-1), embeddings @ embeddings.T, -2)
        pair = list(np.unravel_index(cosines.argmax(), cosines.shape))
        embeddings = np.vstack([np.delete(embeddings, pair, axis=0), normalize(seconds[pair] @ embeddings[pair])])
        seconds = np.append(np.delete(seconds, pair), seconds[pair].sum())
    return Voiceprint(embeddings, seconds)
