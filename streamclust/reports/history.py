"""History queries: stored segments, merged into continuous spans and summed into totals."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from typing import Literal, get_args

import msgspec

from streamclust.core.errors import StreamclustError
from streamclust.core.voice import UNKNOWN
from streamclust.events import SPEECH_CONDITIONS
from streamclust.reports.timeline import get_speaker_label
from streamclust.storage.queries import DurationSum, HistoryEntry, HistoryQueries

# The daemon corrects clock drift in small steps, so adjacent segments may be stored with a small gap.
_MAX_SEGMENT_GAP = timedelta(seconds=0.25)
# As in `label` events, one sound may have gaps this long.
_MAX_LABEL_GAP = timedelta(seconds=2) + _MAX_SEGMENT_GAP
_SORT_CACHE_KIB = 32 << 10

Kind = Literal["speaker", "condition", "label"]
Period = Callable[[datetime], tuple[datetime, datetime]]
"""Returns the start and end of the period that contains a timestamp."""


class Total(msgspec.Struct):
    """The duration of one speaker, condition or label. A label is written `SET=LABEL`."""

    kind: Kind
    label: str
    seconds: float


class PeriodTotal(msgspec.Struct):
    """A total within one period. `share` is of all its speech for a speaker, and otherwise of all its audio."""

    start: datetime
    end: datetime
    kind: Kind
    label: str
    seconds: float
    share: float


def get_hour_bounds(timestamp: datetime) -> tuple[datetime, datetime]:
    """Return the start and end of the local hour that contains `timestamp`."""
    start = timestamp.astimezone().replace(minute=0, second=0, microsecond=0)
    return start, start + timedelta(hours=1)


def get_day_bounds(timestamp: datetime) -> tuple[datetime, datetime]:
    """Return the start and end of the local day that contains `timestamp`: 23 or 25 hours at a DST change."""
    midnight = datetime.combine(timestamp.astimezone().date(), time())
    return midnight.astimezone(), (midnight + timedelta(days=1)).astimezone()


PERIODS: dict[str, Period] = {"hour": get_hour_bounds, "day": get_day_bounds}


@dataclass(frozen=True)
class HistorySelection:
    """A filter on `history`. `speaker` is an id or `unknown`; `longer_than` is a span's duration in seconds.

    `labels` are `LABEL` or `SET=LABEL` in any letter case, of which a segment must have one.
    """

    history: HistoryQueries
    since: datetime | None = None
    until: datetime | None = None
    stream: str | None = None
    speaker: str | None = None
    conditions: tuple[str, ...] = ()
    longer_than: float | None = None
    labels: tuple[str, ...] = ()

    @property
    def across_speakers(self) -> bool:
        """Whether spans are those of a condition or a label, and so continue across speaker changes."""
        return self.longer_than is not None and bool(self.conditions or self.labels) and self.speaker is None

    def iter_segments(self) -> Iterator[HistoryEntry]:
        """Yield the segments, oldest first. With `longer_than`, yield only those inside a selected span."""
        entries = self._iter_entries()
        return entries if self.longer_than is None else _filter_by_spans(entries, self.iter_spans(), self._get_span_key)

    def iter_spans(self) -> Iterator[HistoryEntry]:
        """Yield each stream's consecutive segments with equal labels as one entry, oldest first."""
        pairs = _merge_entries(
            self._iter_entries(), self._get_span_key, _MAX_LABEL_GAP if self.labels else _MAX_SEGMENT_GAP
        )
        return _sort_spans(pair for pair in pairs if self.longer_than is None or pair[1].seconds > self.longer_than)

    def compute_totals(self) -> list[Total]:
        """Return the totals of speakers, then conditions, then labels, each by descending duration."""
        if self.longer_than is not None:
            return _sum_totals(self._iter_long_span_parts())
        sums = [] if self.labels else self.history.sum_durations(since=self.since, until=self.until, stream=self.stream)
        return self._compute_range_totals(sums, self.since, self.until)

    def iter_period_totals(self, period: Period) -> Iterator[PeriodTotal]:
        """Yield the totals of each `period` that contains selected segments."""
        splitter = None if self.longer_than is None else _PeriodSplitter(self._iter_long_span_parts())
        since = self.since
        while (since is None or since != self.until) and (extent := self.history.get_time_range(since, self.until)):
            start, end = period(extent[0])
            first, last = max(start, since or start), min(end, self.until or end)
            sums = self.history.sum_durations(since=first, until=last, stream=self.stream)
            seconds_by_kind = defaultdict[Kind, float](float)
            for total in _sum_totals(sums):
                seconds_by_kind[total.kind] += total.seconds
            seconds_by_kind["label"] = seconds_by_kind["condition"]
            for total in (
                _sum_totals(splitter.take_until(last)) if splitter else self._compute_range_totals(sums, first, last)
            ):
                share = round(total.seconds / max(seconds_by_kind[total.kind], total.seconds), 4)
                yield PeriodTotal(start, end, total.kind, total.label, total.seconds, share)
            since = last

    def _iter_long_span_parts(self) -> Iterator[HistoryEntry]:
        """Yield the spans over `longer_than`, in parts with one speaker and one combination of labels each."""
        mixed = self.across_speakers and not set(self.conditions).isdisjoint(SPEECH_CONDITIONS)
        if mixed or self.history.sum_labelled_segments(since=self.since, until=self.until, stream=self.stream):
            return self.iter_segments()
        return self.iter_spans()

    def _compute_range_totals(
        self, sums: list[DurationSum], since: datetime | None, until: datetime | None
    ) -> list[Total]:
        """Return the totals from `since` to `until`, given that range's `sums`, which a label filter does not need."""
        labelled = self._filter_sums(self.history.sum_labelled_segments(since=since, until=until, stream=self.stream))
        if self.labels:
            return _sum_totals(part for part in labelled if self._match_labels(part.labels))
        return _sum_totals(self._filter_sums(sums)) + [
            total for total in _sum_totals(labelled) if total.kind == "label"
        ]

    def _get_span_key(self, entry: HistoryEntry) -> object:
        """Return the value that is equal for all segments of one span."""
        if self.longer_than is None:
            return entry.condition, entry.speaker, entry.labels
        if self.labels:
            return self._match_labels(entry.labels)
        return entry.condition if self.across_speakers else (entry.condition, entry.speaker)

    def _match_labels(self, labels: Mapping[str, str]) -> set[tuple[str, str]]:
        """Return the items of `labels` that the label filter names."""
        patterns = {pattern.casefold() for pattern in self.labels}
        return {item for item in labels.items() if patterns & {item[1].casefold(), "=".join(item).casefold()}}

    def _iter_entries(self) -> Iterator[HistoryEntry]:
        entries = self.history.iter_entries(
            since=self.since,
            until=self.until,
            stream=self.stream,
            speaker=self.speaker,
            conditions=self.conditions,
            labelled_only=bool(self.labels),
        )
        return (entry for entry in entries if self._match_labels(entry.labels)) if self.labels else entries

    def _filter_sums(self, sums: Iterable[DurationSum]) -> Iterator[DurationSum]:
        for part in sums:
            speaker = (part.speaker or UNKNOWN) if part.condition in SPEECH_CONDITIONS else None
            if self.speaker in (None, speaker) and (not self.conditions or part.condition in self.conditions):
                yield part


class _PeriodSplitter:
    """Yields entries one period at a time, splitting those that cross a period boundary."""

    def __init__(self, entries: Iterator[HistoryEntry]) -> None:
        self._entries = entries
        self._pending: list[HistoryEntry] = []

    def take_until(self, end: datetime) -> Iterator[DurationSum]:
        pending, self._pending = self._pending, []
        for source in (pending, self._entries):
            for entry in source:
                inside_seconds = min(entry.seconds, (end - entry.start).total_seconds())
                if inside_seconds > 0:
                    yield DurationSum(entry.speaker, entry.name, entry.condition, inside_seconds, entry.labels)
                if inside_seconds < entry.seconds:
                    remaining_seconds = entry.seconds - max(inside_seconds, 0)
                    self._pending.append(
                        msgspec.structs.replace(entry, start=max(entry.start, end), seconds=remaining_seconds)
                    )
                if inside_seconds <= 0:
                    return


def _sum_totals(parts: Iterable[HistoryEntry | DurationSum]) -> list[Total]:
    seconds = defaultdict[tuple[Kind, str], float](float)
    for part in parts:
        seconds["condition", part.condition] += part.seconds
        if speaker := get_speaker_label(part.condition, part.speaker, part.name):
            seconds["speaker", speaker] += part.seconds
        for item in part.labels.items():
            seconds["label", "=".join(item)] += part.seconds
    totals = [Total(kind, label, round(length, 3)) for (kind, label), length in seconds.items() if length >= 5e-4]
    return sorted(totals, key=lambda total: (get_args(Kind).index(total.kind), -total.seconds, total.label))


def _merge_entries(
    entries: Iterable[HistoryEntry], key: Callable[[HistoryEntry], object], max_gap: timedelta
) -> Iterator[tuple[int, HistoryEntry]]:
    """Yield `(index of its first entry, span)` for each span, when it ends.

    It has the speaker and the labels that all its segments share, and their mean confidence.
    """
    open_spans: dict[str, tuple[int, HistoryEntry]] = {}
    for index, entry in enumerate(entries):
        if latest := open_spans.get(entry.stream):
            span = latest[1]
            if key(span) == key(entry) and entry.start - span.end < max_gap:
                _extend_span(span, entry)
                continue
            yield latest
        open_spans[entry.stream] = index, entry
    yield from open_spans.values()


def _extend_span(span: HistoryEntry, entry: HistoryEntry) -> None:
    span.end, span.seconds = max(span.end, entry.end), round(span.seconds + entry.seconds, 3)
    span.confidence += (entry.confidence - span.confidence) * entry.seconds / max(span.seconds, 1e-3)
    if span.speaker != entry.speaker:
        span.speaker = span.name = None
    if span.labels != entry.labels:
        span.labels = {name: label for name, label in span.labels.items() if entry.labels.get(name) == label}


def _sort_spans(spans: Iterable[tuple[int, HistoryEntry]]) -> Iterator[HistoryEntry]:
    """Yield `spans` sorted by index. Any number can end during one span of another stream, so SQLite sorts them."""
    encode, decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(HistoryEntry).decode
    try:
        with closing(sqlite3.connect("")) as connection:
            connection.execute(f"PRAGMA cache_size = -{_SORT_CACHE_KIB}")
            connection.execute("CREATE TABLE spans (position INTEGER PRIMARY KEY, entry BLOB)")
            connection.executemany("INSERT INTO spans VALUES (?, ?)", ((n, encode(entry)) for n, entry in spans))
            for (data,) in connection.execute("SELECT entry FROM spans ORDER BY position"):
                span = decode(data)
                span.confidence = round(span.confidence, 3)
                yield span
    except sqlite3.Error as error:
        raise StreamclustError(
            f"cannot sort this much history in a temporary file: {error}; free some space, or narrow it with --since"
        ) from None


def _filter_by_spans(
    entries: Iterable[HistoryEntry], spans: Iterator[HistoryEntry], key: Callable[[HistoryEntry], object]
) -> Iterator[HistoryEntry]:
    latest: dict[str, HistoryEntry] = {}
    next_span = next(spans, None)
    for entry in entries:
        while next_span and next_span.start <= entry.start:
            latest[next_span.stream], next_span = next_span, next(spans, None)
        if (span := latest.get(entry.stream)) and entry.end <= span.end and key(entry) == key(span):
            yield entry
