"""Who, among the enrolled voices, speaks in one short recording, and whether two stored voices are one person."""

from collections.abc import Sequence
from typing import NamedTuple

from streamclust.core.voice import Voice
from streamclust.speakers.embedding import SpeakerModels
from streamclust.speakers.recognition.utterances import UtteranceCollector
from streamclust.speakers.recognition.voice_index import NAME_THRESHOLD, VoiceIndex

MIN_SECONDS = 0.5
MAX_CANDIDATES = 10


class Candidate(NamedTuple):
    """An enrolled voice, and the probability that it is the one."""

    speaker: str
    name: str
    confidence: float


class Identification(NamedTuple):
    """`name` and `speaker` are None for a stranger, an ignored voice, a doubtful one, or too little speech.

    `confidence` is in the name if there is one. Otherwise it is the probability that the speaker is none of the
    `candidates`, which are the likeliest first. `seconds` is how much speech was heard.
    """

    name: str | None
    speaker: str | None
    confidence: float
    seconds: float
    candidates: list[Candidate]


def identify_speaker(speech: UtteranceCollector, index: VoiceIndex) -> Identification:
    """Compare all the collected `speech` with the voices of `index`."""
    speech.end_recording()
    if speech.seconds < MIN_SECONDS or not speech.utterances:
        return Identification(None, None, 0.0, speech.seconds, [])
    probabilities = index.search(speech.compute_embeddings().sum(axis=0)).probabilities.tolist()
    ranked = sorted(zip(probabilities, index.enrolled.values(), strict=True), key=lambda pair: -pair[0])
    candidates = [
        Candidate(voice.id, voice.name, round(p, 3)) for p, voice in ranked if voice.name and not voice.ignored
    ]
    del candidates[MAX_CANDIDATES:]
    if candidates and (best := candidates[0]).confidence >= NAME_THRESHOLD:
        return Identification(best.name, best.speaker, best.confidence, speech.seconds, candidates)
    nobody = max(0.0, 1 - sum(candidate.confidence for candidate in candidates))
    return Identification(None, None, round(nobody, 3), speech.seconds, candidates)


def compute_match_probabilities(voice: Voice, others: Sequence[Voice], models: SpeakerModels) -> list[float]:
    """Return, for each of `others`, the probability that it is the same person as `voice`; 0 if they share no model.

    It is the probability with which the other's best session would be given the name of `voice`.
    """
    if not models.is_compatible(voice):
        return [0.0] * len(others)
    index = VoiceIndex([], models)
    index.set_enrolled([voice])
    return [
        max(float(index.search(row).probabilities[0]) for row in models.to_embeddings(other))
        if models.is_compatible(other)
        else 0.0
        for other in others
    ]
