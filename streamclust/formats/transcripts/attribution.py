"""Speaker attribution for the lines of a transcript."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from operator import attrgetter

from streamclust.core.voice import UNKNOWN
from streamclust.formats.transcripts.lines import Line, is_sentence_end
from streamclust.reports.timeline import Span

# A line that intersects no speech gets the nearest speaker within this distance.
_MAX_SPEAKER_DISTANCE_SECONDS = 1.0
# Word times are off by a few tenths of a second. So a speaker change must cover this much more speech:
# inside a sentence, and between two sentences.
_CHANGE_PENALTY_SECONDS = 0.6
_SENTENCE_CHANGE_PENALTY_SECONDS = 0.05
# Speakers who are each heard for this fraction of a line speak simultaneously, so duration cannot decide between them.
_MIN_SIMULTANEOUS_COVERAGE = 0.8


def attribute_speakers(lines: Iterable[Line], speakers: Iterable[Span]) -> list[Line]:
    """Return `lines` with `speaker` set. A line with word times is split at each speaker change."""
    span_index = _SpanIndex(speakers)
    return [part for line in lines for part in _split_line(line, span_index)]


class _SpanIndex:
    """An interval index of speaker spans, which may overlap."""

    def __init__(self, spans: Iterable[Span]) -> None:
        # Each partition holds disjoint spans, so a lookup costs one bisection for each simultaneous speaker.
        self._partitions: list[list[Span]] = []
        for span in sorted(spans):
            partition = next((candidate for candidate in self._partitions if candidate[-1].end <= span.start), None)
            if partition is None:
                self._partitions.append(partition := [])
            partition.append(span)

    def get_durations(self, start: float, end: float) -> dict[str, float]:
        """Return each speaker's seconds of speech between `start` and `end`."""
        seconds: defaultdict[str, float] = defaultdict(float)
        for span in self._find_spans(start, end):
            seconds[span.label] += min(end, span.end) - max(start, span.start)
        return seconds

    def find_speaker(self, start: float, end: float) -> str:
        """Return the speaker with the most speech between `start` and `end`, or else the nearest one."""
        if seconds := self.get_durations(start, end):
            return max(seconds, key=seconds.__getitem__)
        nearby_spans = self._find_spans(start - _MAX_SPEAKER_DISTANCE_SECONDS, end + _MAX_SPEAKER_DISTANCE_SECONDS)
        nearest = min(nearby_spans, key=lambda span: max(span.start - end, start - span.end), default=None)
        return nearest.label if nearest else UNKNOWN

    def find_interjecting_speaker(self, start: float, end: float) -> str | None:
        """Of two or more speakers heard throughout `start` to `end`, return the one whose turn is shortest."""
        min_seconds = _MIN_SIMULTANEOUS_COVERAGE * (end - start)
        turns = [
            span for span in self._find_spans(start, end) if min(end, span.end) - max(start, span.start) >= min_seconds
        ]
        return min(turns, key=lambda span: span.end - span.start).label if len(turns) > 1 else None

    def _find_spans(self, start: float, end: float) -> list[Span]:
        spans = []
        for partition in self._partitions:
            first = bisect_right(partition, start, key=attrgetter("end"))
            spans += partition[first : bisect_left(partition, end, first, key=attrgetter("start"))]
        return sorted(spans)


def _split_line(line: Line, span_index: _SpanIndex) -> Iterator[Line]:
    speakers = _decode_word_speakers(line, span_index)
    if len(set(speakers)) < 2:
        speaker = speakers[0] if speakers else span_index.find_speaker(line.start, line.end)
        yield line._replace(speaker=span_index.find_interjecting_speaker(line.start, line.end) or speaker)
        return
    split_offsets = [
        0,
        *(_find_split_offset(line.text, before.offset, word.offset) for before, word in pairwise(line.words)),
        len(line.text),
    ]
    for speaker, run in groupby(range(len(speakers)), speakers.__getitem__):
        indices = list(run)
        first, after = indices[0], indices[-1] + 1
        words = tuple(word._replace(offset=word.offset - split_offsets[first]) for word in line.words[first:after])
        start = words[0].start if first else min(line.start, words[0].start)
        end = words[-1].end if after < len(speakers) else max(line.end, words[-1].end)
        yield Line(
            start, max(start, end), line.text[split_offsets[first] : split_offsets[after]].rstrip(), words, speaker
        )


def _find_split_offset(text: str, before: int, offset: int) -> int:
    """Return the split offset between the words at `before` and `offset`. An opening quote stays with the second."""
    space = text.rfind(" ", before, offset)
    return space + 1 if space >= 0 else offset


def _decode_word_speakers(line: Line, span_index: _SpanIndex) -> list[str]:
    """Return each word's speaker by Viterbi decoding: maximize the covered time, less a penalty for each change."""
    word_durations = [span_index.get_durations(word.start, word.end) for word in line.words]
    scores = {label: 0.0 for seconds in word_durations for label in seconds}
    if not scores:
        return []
    # For each word: the best speaker of the word before, and the speakers who are best reached from that one.
    backpointers, previous = [], 0
    for word, seconds in zip(line.words, word_durations, strict=True):
        penalty = (
            _SENTENCE_CHANGE_PENALTY_SECONDS
            if is_sentence_end(line.text[previous : word.offset])
            else _CHANGE_PENALTY_SECONDS
        )
        best = max(scores, key=scores.__getitem__)
        change_score = scores[best] - penalty
        backpointers.append((best, {label for label, score in scores.items() if score < change_score}))
        scores = {label: max(score, change_score) + seconds.get(label, 0) for label, score in scores.items()}
        previous = word.offset
    speaker, speakers = max(scores, key=scores.__getitem__), []
    for best, changed in reversed(backpointers):
        speakers.append(speaker)
        speaker = best if speaker in changed else speaker
    return speakers[::-1]
