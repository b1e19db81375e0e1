"""What subscribers have been told about a stream's segments, and the revisions that keep it true."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from streamclust.core.voice import Voice
from streamclust.events import Merge, Overlap, RevisedSegment, Revision
from streamclust.speakers.recognition.voice_index import VoiceIndex
from streamclust.speakers.records import NOBODY, Identity, SpeakerCluster, SpeechRecord
from streamclust.speakers.resegmentation import find_second_speaker
from streamclust.speakers.scoring import sum_by_label

MAX_REVISION_SEGMENTS = 1000  # in one event
_MAX_BATCH_SIZE = 2000  # embeddings that are copied at once


def get_identity(speaker: SpeakerCluster | None, voice: Voice | None) -> Identity:
    """Return what to call speech of `speaker` that has been identified as the enrolled `voice`, or as none."""
    if speaker is None or speaker.id is None:
        return NOBODY
    if voice is None:
        return NOBODY if speaker.is_pinned else Identity(speaker.id)  # a pinned id stands for the name
    return Identity(None, None, speaker.id) if voice.ignored else Identity(voice.id, voice.name, speaker.id)


class RevisionLog:
    """The `records` of the segments that can still be revised, oldest first."""

    def __init__(self, index: VoiceIndex, max_overlap_distance: float) -> None:
        self.records: list[SpeechRecord] = []
        self._index, self._max_overlap_distance = index, max_overlap_distance
        self._merges: dict[str, str] = {}

    def add_merge(self, retired_id: str, target_id: str) -> None:
        """Note that all that was published as `retired_id` belongs to `target_id`."""
        self._merges = {id: target_id if into == retired_id else into for id, into in self._merges.items()}
        self._merges[retired_id] = target_id

    def update_published(self, start: int) -> list[SpeechRecord]:
        """Bring the published fields of the records from index `start` on up to date. Return those that changed."""
        records, changed = self.records, []
        voices = self._identify_records(records[start:]) if self._index.enrolled else {}
        for index in range(start, len(records)):
            record = records[index]
            identity = get_identity(record.speaker, voices.get(record))
            overlap = tuple(self._resolve_overlap(index, identity)) if record.overlap_spans else ()
            if identity != record.published or overlap != record.published_overlap:
                record.published, record.published_overlap = identity, overlap
                changed.append(record)
        return changed

    def build_revisions(self, start: int) -> list[Revision]:
        """Return the events for the merges so far, and for what has changed from the record at index `start` on."""
        merges, self._merges = [Merge(*pair) for pair in self._merges.items()], {}
        segments = [
            RevisedSegment(record.segment_id, *record.published, [*record.published_overlap])
            for record in self.update_published(0 if merges else start)
            if record.segment_id is not None
        ]
        return [
            Revision(segments=segments[first : first + MAX_REVISION_SEGMENTS], merged=[] if first else merges)
            for first in range(0, max(len(segments), bool(merges)), MAX_REVISION_SEGMENTS)
        ]

    def _identify_records(self, records: Sequence[SpeechRecord]) -> dict[SpeechRecord, Voice | None]:
        """Return each record's enrolled voice: its cluster's or else its turn's, if its own embedding agrees.

        A cluster can hold two people, so neither is its name enough for a segment, nor does a turn need it.
        """
        voices = {record: record.speaker.get_voice() for record in records if record.speaker}
        for batch in split_into_batches([each for each in voices if each.embedding is not None], _MAX_BATCH_SIZE):
            embeddings = np.array([record.embedding for record in batch], np.float32)
            turns = np.cumsum([0, *(b.start > a.end or b.speaker is not a.speaker for a, b in pairwise(batch))])
            turn_voices = self._index.find_confident_voices(sum_by_label(embeddings, turns, turns[-1] + 1))
            ids = self._index.find_agreeing_ids(embeddings, [record.speaker for record in batch])
            for record, turn, id in zip(batch, turns.tolist(), ids, strict=True):
                turn_voice = None if record.speaker and record.speaker.is_pinned else turn_voices[turn]
                voices[record] = next((each for each in (voices[record], turn_voice) if each and each.id == id), None)
        return voices

    def _resolve_overlap(self, index: int, identity: Identity) -> Iterator[Overlap]:
        for span in self.records[index].overlap_spans:
            second = find_second_speaker(self.records, index, span, self._max_overlap_distance)
            speaker, name, _ = get_identity(second, second.get_voice() if second else None)
            if speaker and speaker != identity.speaker:
                yield Overlap(*span, speaker, name)


def split_into_batches(records: Sequence[SpeechRecord], max_size: int) -> list[Sequence[SpeechRecord]]:
    """Return `records` in consecutive batches of about equal size, at most `max_size`."""
    count = -(-len(records) // max_size)
    return [records[len(records) * index // count : len(records) * (index + 1) // count] for index in range(count)]
