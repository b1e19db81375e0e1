"""Online assignment: each window goes to a known speaker, or to a provisional one that gets an id once confirmed."""

from collections.abc import Callable, Iterable
from itertools import chain

import numpy as np

from streamclust.core.types import Floats
from streamclust.core.units import TICKS_PER_SECOND
from streamclust.speakers.embedding import SpeakerModels, create_embeddings, get_seconds
from streamclust.speakers.recognition.voice_index import NAME_KEEP_THRESHOLD, NAME_THRESHOLD, VoiceIndex
from streamclust.speakers.records import SpeakerCluster, SpeakerMatch, SpeechRecord
from streamclust.speakers.resegmentation import compute_posterior
from streamclust.speakers.revisions import RevisionLog
from streamclust.speakers.scoring import INCOMPARABLE, build_criteria, score_embeddings, sum_by_label
from streamclust.speakers.windows import MIN_WINDOW_TICKS


class SpeakerTable:
    """One stream's `speakers` and their `centroids`, with the speech that those sum.

    That is each speaker's summary, the records of `log` from `recent_start` on, and the `windows` that no segment
    covers yet. `is_stale` is set when a speaker's id or name changes, which may revise any segment,
    and `is_recent_stale` when only the recent ones can be affected.
    """

    def __init__(self, models: SpeakerModels, index: VoiceIndex, new_id: Callable[[], str], max_count: int) -> None:
        self.index, self.criteria = index, build_criteria(models.parameters)
        self.log = RevisionLog(index, models.parameters.max_overlap_distance)
        self.speakers: list[SpeakerCluster] = []
        self.centroids = create_embeddings(0)
        self.windows: list[SpeechRecord] = []
        self.recent_start = 0
        self.is_stale = self.is_recent_stale = False
        self._parameters, self._new_id, self._max_count = models.parameters, new_id, max_count
        self._recent_count = 0  # the first speakers, which have recent records

    def get_recent_records(self) -> list[SpeechRecord]:
        """Return the records that live reclustering may move, in time order."""
        records = chain(self.log.records[self.recent_start :], self.windows)
        return [record for record in records if record.embedding is not None]

    def predict_speaker(self, embedding: Floats) -> tuple[SpeakerCluster | None, float]:
        """Return the speaker that the first tenths of a second clearly match, if any, and its probability."""
        if self._recent_count:
            scores = score_embeddings(embedding[None], self.centroids[: self._recent_count], self.criteria.name)[0]
            if scores[best := int(scores.argmax())] > 0:
                return self.speakers[best], compute_posterior(scores, best, self._parameters.score_scale)
        return None, 0.0

    def assign(self, record: SpeechRecord, embedding: Floats, previous: SpeakerCluster | None) -> float:
        """Set the speaker of a window's `record` from its whole `embedding`, and return the probability.

        `previous` spoke the window before it, if no pause lies between them.
        """
        assert record.embedding is not None
        best, probability, recent_count = -1, 1.0, self._recent_count
        if self.speakers:
            scores = score_embeddings(embedding[None], self.centroids, self.criteria.assign)[0]
            if recent_count < len(scores):  # one of many absent speakers needs a closer match
                scores[recent_count:] -= self._parameters.assignment_margin / 2
            if previous in self.speakers:
                scores[self.speakers.index(previous)] += self._parameters.switch_penalty / 2
            best = int(scores.argmax())
            probability = compute_posterior(scores, best, self._parameters.score_scale)
            if scores[best] < 0 and len(self.speakers) < self._max_count:
                best, probability = -1, 1 - probability
        record.speaker = record.first_speaker = speaker = self.speakers[best] if best >= 0 else SpeakerCluster()
        speaker.last_heard, speaker.is_modified = record.end, True
        self.windows.append(record)
        if 0 <= best < recent_count:
            self.centroids[best] += record.embedding
        else:
            self.speakers += [speaker] if best < 0 else []
            self.update_centroids()
        self.identify(speaker)
        if speaker.id is None:
            self._confirm_provisional(speaker)
        return probability

    def find_similar_speaker(self, embedding: Floats) -> SpeakerCluster | None:
        """Return the confirmed speaker that a provisional window only just missed. It is mostly that person's."""
        scores = score_embeddings(embedding[None], self.centroids, self.criteria.assign)[0]
        scores[[other.id is None for other in self.speakers]] = INCOMPARABLE
        return self.speakers[scores.argmax()] if scores.max() > -self._parameters.assignment_margin / 2 else None

    def update_centroids(self) -> None:
        """Recompute `centroids`, and move the speakers with recent records to the front."""
        records = self.get_recent_records()
        recent = {record.speaker for record in records}.intersection(self.speakers)
        self.speakers.sort(key=lambda speaker: speaker not in recent)
        self._recent_count, self.centroids = len(recent), create_embeddings(len(self.speakers))
        if self.speakers:
            self.centroids += [speaker.summary for speaker in self.speakers]
        if records:
            embeddings = np.array([record.embedding for record in records], np.float32)
            self.centroids += sum_by_label(
                embeddings, self.get_labels((each.speaker for each in records), -1), len(self.speakers)
            )

    def get_labels(self, speakers: Iterable[SpeakerCluster | None], default: int) -> np.ndarray:
        """Return the index in the table of each of `speakers`, or `default`."""
        indices: dict[SpeakerCluster | None, int] = {speaker: index for index, speaker in enumerate(self.speakers)}
        return np.array([indices.get(speaker, default) for speaker in speakers], np.int64)

    def ensure_id(self, speaker: SpeakerCluster) -> None:
        """Give `speaker` an id, unless it has one."""
        if speaker.id is None:
            speaker.id, self.is_recent_stale = self._new_id(), True
            self.is_stale |= bool(speaker.summary.any())

    def merge(self, speaker: SpeakerCluster, target: SpeakerCluster) -> None:
        """Give all of `speaker`'s speech to `target`. Call `update_centroids` afterwards."""
        if speaker.id is not None:
            self.ensure_id(target)
        for record in chain(self.log.records[0 if speaker.id else self.recent_start :], self.windows):
            if record.speaker is speaker:
                record.speaker = target
            if record.first_speaker is speaker:
                record.first_speaker = target
        target.summary = target.summary + speaker.summary
        target.last_heard, target.is_modified = max(target.last_heard, speaker.last_heard), True
        self.speakers.remove(speaker)
        speaker.merge_target = target
        self._retire_id(speaker, target.id)

    def is_permanent(self, speaker: SpeakerCluster) -> bool:
        """Return whether the id of `speaker` is in use outside this stream's run, so that it cannot be retired."""
        return speaker.is_pinned or speaker.stored_embedding is not None or speaker.id in self.index.adopted_ids

    def identify(self, speaker: SpeakerCluster) -> None:
        """Compare `speaker` with the stored voices: it may take an enrolled name, and adopt an unnamed voice's id."""
        if speaker.is_pinned or not (len(self.index) or speaker.match):
            return
        own_ids = {other.id for other in self.speakers if other.is_saved and other.stored_embedding is None}
        adopted_id = None if speaker.stored_embedding is None else speaker.id
        probabilities, unnamed = self.index.search(self.centroids[self.speakers.index(speaker)], own_ids, adopted_id)
        previous, speaker.match = speaker.get_voice(), None
        if len(probabilities):
            best = int(probabilities.argmax())
            voice, probability = [*self.index.enrolled.values()][best], float(probabilities[best])
            if probability >= (NAME_KEEP_THRESHOLD if previous and previous.id == voice.id else NAME_THRESHOLD):
                speaker.match = SpeakerMatch(voice, probability)
        self.is_stale |= previous is not speaker.get_voice()
        self._adopt_id(speaker, unnamed)
        if speaker.match:
            self.ensure_id(speaker)

    def _adopt_id(self, speaker: SpeakerCluster, unnamed: SpeakerMatch | None) -> None:
        """Until `speaker` has been saved into the stored voice, an adoption can be taken back."""
        if speaker.stored_embedding is not None:
            if speaker.is_saved or (
                unnamed and unnamed.voice.id == speaker.id and unnamed.probability >= NAME_KEEP_THRESHOLD
            ):
                return
            speaker.id, speaker.stored_embedding, self.is_stale = None, None, True
        if unnamed is None or unnamed.probability < NAME_THRESHOLD or self.is_permanent(speaker):
            return
        if all(other.id != unnamed.voice.id for other in self.speakers):
            self._retire_id(speaker, unnamed.voice.id)
            speaker.id, speaker.is_saved = unnamed.voice.id, False
            speaker.stored_embedding = self.index.get_unnamed_embedding(speaker.id)
            self.index.adopted_ids.add(speaker.id)

    def _retire_id(self, speaker: SpeakerCluster, target_id: str | None) -> None:
        self.is_recent_stale = True
        self.is_stale |= speaker.id is not None or bool(speaker.summary.any())
        if speaker.id and target_id and not self.is_permanent(speaker):
            self.log.add_merge(speaker.id, target_id)
            self.index.remove_unnamed([speaker.id])

    def _confirm_provisional(self, speaker: SpeakerCluster) -> None:
        """Confirm it once it has enough speech and still matches nobody. The very first voice can be nobody else."""
        centroid = self.centroids[self.speakers.index(speaker)]
        if len(self.speakers) == 1 and not self.index.has_unnamed():
            self.ensure_id(speaker)
            return
        seconds = get_seconds(centroid)
        if seconds * TICKS_PER_SECOND < self._parameters.short_window_ticks + MIN_WINDOW_TICKS:
            return
        scores = score_embeddings(centroid[None], self.centroids, self.criteria.merge)[0]
        scores[[other.id is None for other in self.speakers]] = INCOMPARABLE
        if scores[best := int(scores.argmax())] < -self._parameters.confirm_margin:
            self.ensure_id(speaker)
        elif scores[best] > 0 and seconds >= self._parameters.min_speaker_seconds:
            self.merge(speaker, self.speakers[best])
            self.update_centroids()
