"""A running stream's recent labels and talk times, in bounded memory."""

from collections import deque
from copy import copy
from dataclasses import dataclass, field
from string import ascii_letters

from streamclust.events import SPEECH_CONDITIONS, AnyEvent, Condition, Merge, Overlap, Revision, Segment, Speaker
from streamclust.messaging.client.stream_state import StreamState

MAX_SEGMENTS = 2000
_LETTERS = ascii_letters.swapcase()
_MAX_OPEN_CHANGES = 200


@dataclass(eq=False, slots=True)
class SpeakerActivity:
    """A speaker's letter in the live view, and their talk time in closed segments."""

    letter: str
    label: str
    is_named: bool = False
    seconds: float = 0.0
    last_active_at: float = 0.0


@dataclass(slots=True)
class _SegmentRecord:
    start: float
    end: float
    condition: str
    speaker: str | None
    overlap: list[Overlap] = field(default_factory=list)

    def get_talk_times(self) -> list[tuple[str, float]]:
        """Return `(id, seconds)` for the main speaker and for each identified entry in `overlap`."""
        parts: list[_SegmentRecord | Overlap] = [self, *self.overlap]
        return [(part.speaker, part.end - part.start) for part in parts if part.speaker]


class RecentActivity:
    """The state of one run of one stream. It keeps the last `MAX_SEGMENTS` segments and up to 52 speakers."""

    def __init__(self) -> None:
        self.state = StreamState()
        self.now = 0.0
        self.speakers: dict[str, SpeakerActivity] = {}
        self._segments: dict[int, _SegmentRecord] = {}
        self._closed_until = 0.0
        # `(start, label)` changes, for the time that no segment covers yet.
        self._condition_changes: deque[tuple[float, str | None]] = deque(maxlen=_MAX_OPEN_CHANGES)
        self._speaker_changes: deque[tuple[float, str | None]] = deque(maxlen=_MAX_OPEN_CHANGES)

    def add(self, event: AnyEvent) -> None:
        """Update the state with the stream's next event."""
        self.state.add(event)
        self.now = max(self.now, event.at)
        match event:
            case Condition():
                _append_change(self._condition_changes, event.start, event.label)
            case Speaker():
                self._register_speaker(event.speaker, event.name)
                _append_change(self._speaker_changes, event.start, (event.speaker or "") if event.speaking else None)
            case Segment():
                self._add_segment(event)
            case Revision():
                self._apply_revision(event)
            case _ if not self.state.listening:
                self._condition_changes.clear()
                self._speaker_changes.clear()

    def get_labels_at(self, times: list[float]) -> list[tuple[str | None, str | None]]:
        """Return `(condition, speaker)` at each of the ascending `times`. An unidentified speaker is ""."""
        labels: list[tuple[str | None, str | None]] = []
        segments = reversed(self._segments.values())
        segment = next(segments, None)
        for time in reversed(times):
            while segment and segment.start > time:
                segment = next(segments, None)
            if segment and time < segment.end:
                speech = segment.condition in SPEECH_CONDITIONS
                labels.append((segment.condition, (segment.speaker or "") if speech else None))
            elif self._closed_until <= time <= self.now:
                labels.append(
                    (_get_label_at(self._condition_changes, time), _get_label_at(self._speaker_changes, time))
                )
            else:
                labels.append((None, None))
        return labels[::-1]

    def get_talk_times(self) -> list[tuple[SpeakerActivity, float]]:
        """Return `(speaker, seconds)` by descending talk time, including the turn in progress."""
        seconds = {activity: activity.seconds for activity in self.speakers.values()}
        until = self.now
        for start, speaker in reversed(self._speaker_changes):
            if speaker and speaker in self.speakers:
                seconds[self.speakers[speaker]] += max(0.0, until - max(start, self._closed_until))
            until = start
        return sorted((item for item in seconds.items() if item[1] > 0.05), key=lambda item: -item[1])

    def _register_speaker(self, speaker: str | None, name: str | None) -> None:
        if speaker is None:
            return
        if speaker not in self.speakers:
            if len(self.speakers) == len(_LETTERS):
                del self.speakers[
                    min(self.speakers, key=lambda id: (self.speakers[id].is_named, self.speakers[id].last_active_at))
                ]
            used_letters = {activity.letter for activity in self.speakers.values()}
            self.speakers[speaker] = SpeakerActivity(
                next(letter for letter in _LETTERS if letter not in used_letters), speaker
            )
        activity = self.speakers[speaker]
        activity.label, activity.is_named, activity.last_active_at = name or speaker, name is not None, self.now

    def _add_segment(self, segment: Segment) -> None:
        self._register_speaker(segment.speaker, segment.name)
        record = self._segments[segment.id] = _SegmentRecord(segment.start, segment.end, segment.condition, None)
        self._assign_speakers(record, segment.speaker, segment.overlap)
        self._closed_until = segment.end
        self.now = max(self.now, segment.end)
        if len(self._segments) > MAX_SEGMENTS:
            del self._segments[next(iter(self._segments))]

    def _assign_speakers(self, record: _SegmentRecord, speaker: str | None, overlap: list[Overlap]) -> None:
        for other in overlap:
            self._register_speaker(other.speaker, other.name)
        self._add_talk_times(record, sign=-1)
        record.speaker, record.overlap = speaker, list(map(copy, overlap))
        self._add_talk_times(record, sign=1)

    def _add_talk_times(self, record: _SegmentRecord, sign: int) -> None:
        for id, seconds in record.get_talk_times():
            if id in self.speakers:
                self.speakers[id].seconds += sign * seconds

    def _apply_merge(self, record: _SegmentRecord, merge: Merge) -> None:
        if record.speaker == merge.from_:
            record.speaker = merge.into
        for other in list(record.overlap):
            if other.speaker == merge.from_:
                other.speaker, other.name = merge.into, merge.name
            if other.speaker == record.speaker == merge.into:
                record.overlap.remove(other)
                self.speakers[merge.into].seconds -= other.end - other.start

    def _apply_revision(self, revision: Revision) -> None:
        for merge in revision.merged:
            merged_speaker = self.speakers.pop(merge.from_, None)
            self._register_speaker(merge.into, merge.name)
            self.speakers[merge.into].seconds += merged_speaker.seconds if merged_speaker else 0
            for record in self._segments.values():
                self._apply_merge(record, merge)
            for index, (start, speaker) in enumerate(list(self._speaker_changes)):
                if speaker == merge.from_:
                    self._speaker_changes[index] = (start, merge.into)
        erased_ids = set()
        for revised in revision.segments:
            if revised_record := self._segments.get(revised.id):
                for id, _ in revised_record.get_talk_times():
                    if id in self.speakers and (self.speakers[id].is_named or revised.speaker is None):
                        erased_ids.add(id)
                self._register_speaker(revised.speaker, revised.name)
                self._assign_speakers(revised_record, revised.speaker, revised.overlap)
        # A speaker with no remaining segment was forgotten or unnamed, and must no longer be displayed.
        if erased_ids:
            for id in erased_ids - {id for record in self._segments.values() for id, _ in record.get_talk_times()}:
                self.speakers.pop(id, None)


def _append_change(changes: deque[tuple[float, str | None]], start: float, label: str | None) -> None:
    while changes and changes[-1][0] >= start:
        changes.pop()
    changes.append((start, label))


def _get_label_at(changes: deque[tuple[float, str | None]], time: float) -> str | None:
    return next((label for start, label in reversed(changes) if start <= time), None)
