"""Who is speaking now, as `speaker` events tell it."""

from streamclust.core.scheduler import Scheduler, round_probability
from streamclust.core.types import Floats
from streamclust.events import Speaker
from streamclust.speakers.recognition.voice_index import VoiceIndex
from streamclust.speakers.records import Identity, SpeechRecord
from streamclust.speakers.revisions import get_identity

_HIGH_CONFIDENCE = 0.9  # a name is published again when its confidence first reaches this


class LiveSpeaker:
    """Publishes a `speaker` event only when it differs from the last. `current` is the latest window of the speech."""

    def __init__(self, scheduler: Scheduler, index: VoiceIndex) -> None:
        self.current: SpeechRecord | None = None
        self._scheduler, self._index = scheduler, index
        self._embedding: Floats | None = None
        self._probability = self._turn_start = 0.0
        self._published: tuple[str | None, str | None] | None = None  # None while nobody is said to speak
        self._is_confident = False

    def update(self, record: SpeechRecord, embedding: Floats | None, probability: float, start: float) -> None:
        """The speech from the stream time `start` on is `record.speaker`'s. No name is given without an `embedding`."""
        if self.current is None or (self.current.speaker or record.speaker) is not record.speaker:
            self._turn_start = start
        self.current, self._embedding, self._probability = record, embedding, probability
        self._publish(self._turn_start if self._published == (None, None) else start)

    def refresh(self) -> None:
        """Follow a change to the speakers, such as a merge, a name, or that the current one was forgotten."""
        if current := self.current:
            while current.speaker and current.speaker.merge_target:
                current.speaker = current.speaker.merge_target
            self._publish(self._turn_start)

    def stop(self, seconds: float) -> None:
        """Nobody speaks from the stream time `seconds` on."""
        self.current = self._embedding = None
        self._publish_silence(seconds)

    def _publish(self, start: float) -> None:
        assert self.current
        speaker, confidence = self.current.speaker, self._probability
        if not (speaker and speaker.match):
            identity = get_identity(speaker, None)
        elif self._embedding is None:
            identity = Identity()
        else:
            agrees = self._index.find_agreeing_ids(self._embedding[None], [speaker]) == [speaker.match.voice.id]
            identity = get_identity(speaker, speaker.match.voice if agrees else None)
            confidence = speaker.match.probability if agrees else confidence
        is_confident = identity.name is not None and confidence >= _HIGH_CONFIDENCE
        if identity.is_ignored:
            self._publish_silence(start)
        elif identity[:2] != self._published or (is_confident and not self._is_confident):
            self._published, self._is_confident = identity[:2], is_confident
            confidence = round_probability(confidence) if identity.speaker else 0.0
            self._scheduler.emit(
                Speaker(start=start, speaking=True, speaker=identity.speaker, name=identity.name, confidence=confidence)
            )

    def _publish_silence(self, start: float) -> None:
        if self._published is not None:
            self._published = None
            self._scheduler.emit(Speaker(start=start, speaking=False, speaker=None, name=None, confidence=1.0))
