"""A recording's events, reduced to speaker and condition spans."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import chain, count, groupby
from operator import attrgetter, itemgetter
from typing import NamedTuple

from streamclust.core.voice import ID_PATTERN, UNKNOWN, format_voice_id
from streamclust.events import SPEECH_CONDITIONS, AnyEvent, Condition, End, Merge, Overlap, Revision, Segment, Speaker

LIVE_DELAY_SECONDS = 1.0
# Of the conditions that channels have at one instant, the recording has the first.
_CONDITION_PRECEDENCE = ("speech+music", "speech", "telephone", "music", "noise", "silence")


class Span(NamedTuple):
    """A label from `start` to `end`, in seconds."""

    start: float
    end: float
    label: str


class Timeline:
    """Consumes a recording's events in order, and returns its final or live labels as spans.

    A speaker's label is the name, or else the id, or else `unknown`. Several streams are treated as channels of one
    recording. Speakers' spans may intersect, within a stream and across streams. Time and memory are linear in the
    events.
    """

    def __init__(self, events: Iterable[AnyEvent] = ()) -> None:
        self.seconds = 0.0
        self.end: End | None = None
        self._streams: defaultdict[tuple[str, str], _StreamTimeline] = defaultdict(_StreamTimeline)
        for event in events:
            self.add(event)

    def add(self, event: AnyEvent) -> None:
        self.seconds = max(self.seconds, event.at, event.end if isinstance(event, Segment) else 0.0)
        self._streams[event.stream, event.run].add(event)
        if isinstance(event, End):
            self.end = event

    @property
    def streams(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self._streams))

    @property
    def segments(self) -> list[Segment]:
        """The segments with every revision applied, by their starts."""
        return sorted(chain.from_iterable(self.get_segments_by_stream()), key=attrgetter("start"))

    def get_segments_by_stream(self) -> list[list[Segment]]:
        return [list(stream.segments.values()) for stream in self._streams.values()]

    def speakers(self) -> list[Span]:
        """Return the speaker turns by start. A turn continues while its speaker is in another segment's `overlap`."""
        turns: list[Span] = []
        for segments in self.get_segments_by_stream():
            main_spans = join_adjacent_spans(
                (s.start, s.end, get_speaker_label(s.condition, s.speaker, s.name)) for s in segments
            )
            turns += merge_spans(chain(main_spans, get_overlap_spans(segments)))
        return sorted(turns)

    def conditions(self) -> list[Span]:
        return _merge_channel_conditions(
            [
                join_adjacent_spans((s.start, s.end, s.condition) for s in segments)
                for segments in self.get_segments_by_stream()
            ]
        )

    def live_speakers(self) -> list[Span]:
        """Return the speaker spans as a subscriber knew them `LIVE_DELAY_SECONDS` after each instant."""
        return sorted(span for stream in self._streams.values() for span in stream.live_speakers.to_spans(self.seconds))

    def live_conditions(self) -> list[Span]:
        """Return the condition spans as a subscriber knew them `LIVE_DELAY_SECONDS` after each instant."""
        return _merge_channel_conditions(
            [stream.live_conditions.to_spans(self.seconds) for stream in self._streams.values()]
        )

    def renumber(self) -> None:
        """After the last event, number the unnamed voices without gaps, in the order in which they first speak.

        They start at the lowest number that avoids the ids of the recording's named voices. Ids that occur only in the
        live labels come after them.
        """
        segments = self.segments
        attributions = sorted(chain.from_iterable(map(_get_attributions, segments)), key=attrgetter("start"))
        named_ids = {attribution.speaker for attribution in attributions if attribution.name}
        final_ids = dict.fromkeys(
            attribution.speaker
            for attribution in attributions
            if attribution.speaker and attribution.speaker not in named_ids
        )
        first = next(n for n in count(1) if named_ids.isdisjoint(map(format_voice_id, range(n, n + len(final_ids)))))
        transient_ids = chain(
            (span.label for span in self.live_speakers() if ID_PATTERN.fullmatch(span.label)),
            (segment.unnamed for segment in segments if segment.unnamed),
        )
        free_ids = (id for id in map(format_voice_id, count(first)) if id not in named_ids)
        ids = dict(
            zip(final_ids | dict.fromkeys(id for id in transient_ids if id not in named_ids), free_ids, strict=False)
        )
        for attribution in attributions:
            attribution.speaker = attribution.speaker and ids.get(attribution.speaker, attribution.speaker)
        for segment in segments:
            segment.unnamed = segment.unnamed and ids.get(segment.unnamed, segment.unnamed)
        for stream in self._streams.values():
            stream.live_speakers.rename(ids)


class _StreamTimeline:
    """One run of one stream."""

    def __init__(self) -> None:
        self.segments: dict[int, Segment] = {}
        self.live_speakers = _LiveLabels()
        self.live_conditions = _LiveLabels()
        # The segments that have, or once had, an id as their `speaker` or `unnamed`, or in their `overlap`.
        self._segment_ids_by_speaker: defaultdict[str, set[int]] = defaultdict(set)

    def add(self, event: AnyEvent) -> None:
        match event:
            case Segment():
                self.segments[event.id] = copy(event)
                self._assign_speakers(event.id, event.speaker, event.name, event.unnamed, event.overlap)
            case Revision():
                self._apply_revision(event)
            case Condition():
                self.live_conditions.add(event, event.label)
            case Speaker():
                self.live_speakers.add(event, (event.name or event.speaker or UNKNOWN) if event.speaking else None)

    def _apply_revision(self, revision: Revision) -> None:
        for merge in revision.merged:
            for id in self._segment_ids_by_speaker.pop(merge.from_, ()):
                self._apply_merge(self.segments[id], merge)
        for revised in revision.segments:
            if revised.id in self.segments:
                self._assign_speakers(revised.id, revised.speaker, revised.name, revised.unnamed, revised.overlap)

    def _apply_merge(self, segment: Segment, merge: Merge) -> None:
        for attribution in _get_attributions(segment):
            if attribution.speaker == merge.from_:
                attribution.speaker, attribution.name = merge.into, merge.name
        unnamed = merge.into if segment.unnamed == merge.from_ else segment.unnamed
        overlap = [other for other in segment.overlap if not other.speaker == segment.speaker == merge.into]
        self._assign_speakers(segment.id, segment.speaker, segment.name, unnamed, overlap)

    def _assign_speakers(
        self, id: int, speaker: str | None, name: str | None, unnamed: str | None, overlap: list[Overlap]
    ) -> None:
        segment = self.segments[id]
        segment.speaker, segment.name, segment.unnamed = speaker, name, unnamed
        segment.overlap = list(map(copy, overlap))  # Merges and `renumber` must not modify the caller's events.
        for voice in filter(None, (speaker, unnamed, *(other.speaker for other in overlap))):
            self._segment_ids_by_speaker[voice].add(id)


class _LiveLabels:
    """The live label at each time t: that of the last event with `start` <= t and `at` <= t + `LIVE_DELAY_SECONDS`."""

    def __init__(self) -> None:
        self._changes: list[tuple[float, str | None]] = []

    def add(self, event: Condition | Speaker, label: str | None) -> None:
        start = round(max(event.start, event.at - LIVE_DELAY_SECONDS), 3)
        while self._changes and self._changes[-1][0] >= start:
            self._changes.pop()
        self._changes.append((start, label))

    def rename(self, labels: dict[str, str]) -> None:
        self._changes = [(start, label and labels.get(label, label)) for start, label in self._changes]

    def to_spans(self, seconds: float) -> list[Span]:
        ends = [*(start for start, _ in self._changes[1:]), seconds]
        return join_adjacent_spans(
            (start, end, label) for (start, label), end in zip(self._changes, ends, strict=False)
        )


def _get_attributions(segment: Segment) -> list[Segment | Overlap]:
    """Return the parts of `segment` that have a `speaker` and a `name`: itself and its `overlap` entries."""
    return [segment, *segment.overlap]


def _merge_channel_conditions(channels: list[list[Span]]) -> list[Span]:
    """Return disjoint spans that have, at each instant, the channels' condition of highest precedence."""
    if len(channels) == 1:
        return channels[0]
    edges = sorted(
        (time, label, step) for start, end, label in chain(*channels) for time, step in ((start, 1), (end, -1))
    )
    active_counts: Counter[str] = Counter()
    spans, previous_time = [], 0.0
    for time, changes in groupby(edges, itemgetter(0)):
        spans.append(
            (previous_time, time, next((label for label in _CONDITION_PRECEDENCE if active_counts[label]), None))
        )
        for _, label, step in changes:
            active_counts[label] += step
        previous_time = time
    return join_adjacent_spans(spans)


def get_speaker_label(condition: str, speaker: str | None, name: str | None) -> str | None:
    """Return `name`, else `speaker`, else `unknown`; or None if `condition` is not speech."""
    return (name or speaker or UNKNOWN) if condition in SPEECH_CONDITIONS else None


def join_adjacent_spans(spans: Iterable[tuple[float, float, str | None]]) -> list[Span]:
    """Return the sorted `spans` without unlabelled or empty ones, and with adjacent spans of one label merged."""
    result: list[Span] = []
    for start, end, label in spans:
        if label is None or end - start < 5e-4:
            continue
        if result and result[-1].label == label and start - result[-1].end < 5e-4:
            previous = result.pop()
            start, end = previous.start, max(previous.end, end)
        result.append(Span(start, end, label))
    return result


def get_overlap_spans(segments: Iterable[Segment]) -> Iterator[Span]:
    """Yield a span for each entry in the `overlap` of `segments`."""
    for segment in segments:
        for other in segment.overlap:
            yield Span(other.start, other.end, other.name or other.speaker or UNKNOWN)


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Return the union of each label's `spans`, sorted by start: spans that touch or intersect become one."""
    spans_by_label: defaultdict[str, list[Span]] = defaultdict(list)
    for span in sorted(spans):
        spans_by_label[span.label].append(span)
    return sorted(chain.from_iterable(map(join_adjacent_spans, spans_by_label.values())))


def sum_durations(spans: Iterable[Span]) -> dict[str, float]:
    """Return the total seconds of each label, in descending order."""
    seconds: defaultdict[str, float] = defaultdict(float)
    for span in spans:
        seconds[span.label] += span.end - span.start
    return dict(sorted(seconds.items(), key=lambda item: -item[1]))
