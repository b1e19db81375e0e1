"""Whisper JSON, as written by the Whisper CLI, its API, WhisperX, Transformers and whisper.cpp."""

import json
import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from statistics import median

import msgspec
from msgspec import Struct

from streamclust.formats.transcripts.lines import Line, Word, is_sentence_end, join_split_characters

# Subtitles can't hold a later time, and it is what milliseconds look like when taken for seconds.
_MAX_SECONDS = 100 * 3600
# Parsing takes about 100 bytes for each. 100 hours of speech with word times stay below both.
_MAX_CONTAINERS = 1_500_000
_MAX_VALUES = 8_000_000
# The duration of a segment that has no end, unless the next one starts sooner.
_DEFAULT_SECONDS = 2.0
# The maximum distance in a line's text from one word to the next.
_SEARCH_CHARACTERS = 100
# Limits for grouping words into lines, where the JSON has no segments.
_MAX_PAUSE_SECONDS = 1.0
_MAX_CLAUSE_CHARACTERS = 60
_MAX_LINE_CHARACTERS = 160


class _Word(Struct):
    word: str = ""
    text: str = ""
    start: float | None = None
    end: float | None = None

    def __post_init__(self) -> None:
        self.start, self.end = _clamp_time(self.start), _clamp_time(self.end)


class _RawSegment(Struct):
    start: float | None
    end: float | None
    text: str | None
    words: list[_Word] | None = None

    def __post_init__(self) -> None:
        self.start, self.end = _clamp_time(self.start), _clamp_time(self.end)


class _Segment(Struct):
    start: float
    end: float
    text: str
    words: list[_Word] | None = None


class _Chunk(Struct):
    timestamp: tuple[float | None, float | None] | None
    text: str


class _Offsets(Struct):
    start: float = msgspec.field(name="from")
    end: float = msgspec.field(name="to")


class _CppSegment(Struct):
    offsets: _Offsets
    text: str


class _Result(Struct):
    segments: list[_RawSegment] | None = None
    words: list[_Word] | None = None
    chunks: list[_Chunk] | None = None
    transcription: list[_CppSegment] | None = None


def read_whisper(text: str) -> list[Line]:
    """Return the non-empty lines in the JSON `text`. Raise `ValueError` for an unsupported schema."""
    if text.count("{") + text.count("[") > _MAX_CONTAINERS or text.count(",") > _MAX_VALUES:
        raise ValueError(f"it has more than {_MAX_CONTAINERS:,} objects and arrays, or {_MAX_VALUES:,} values")
    try:
        # Python's own parser, since Whisper writes with it, and its scores can be NaN. whisper.cpp does not escape
        # control codes.
        parsed = json.loads(text, strict=False, parse_constant=lambda _: None)
        result = msgspec.convert(parsed, _Result | list[_RawSegment], strict=False)
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None
    lines = [
        _to_line(segment) for segment in _extract_segments(_Result(result) if isinstance(result, list) else result)
    ]
    return [line for line in lines if line.text]


def _clamp_time(seconds: float | None) -> float | None:
    if seconds is not None and not seconds < _MAX_SECONDS:
        raise ValueError(f"time {seconds:g} is not below {_MAX_SECONDS} s; times must be in seconds")
    return None if seconds is None else max(0.0, seconds)


def _complete_segments(raw_segments: list[_RawSegment]) -> list[_Segment]:
    """Return `raw_segments` with valid text and both times. A null time comes from the words, else a neighbour."""
    if all(raw.start is None and raw.end is None and not raw.words for raw in raw_segments):
        raise ValueError("all its times are null; ask Whisper for timestamps")
    texts = join_split_characters([raw.text or "" for raw in raw_segments], "replace")
    segments: list[_Segment] = []
    for raw, text, following in zip(raw_segments, texts, [*raw_segments[1:], None], strict=True):
        word_times = [time for word in raw.words or () for time in (word.start, word.end) if time is not None]
        start, end = raw.start, raw.end
        if start is None:
            start = min(word_times, default=segments[-1].end if segments else 0.0)
            start = start if end is None else min(start, end)
        if end is None:
            next_start = following.start if following and following.start is not None else math.inf
            end = max(word_times, default=min(start + _DEFAULT_SECONDS, next_start))
        segments.append(_Segment(start, max(start, end), text, raw.words))
    return segments


def _extract_segments(result: _Result) -> list[_Segment]:
    if result.segments:
        segments = _complete_segments(result.segments)
        if result.words and not any(segment.words for segment in segments):
            _assign_words(result.words, segments)
        return segments
    if result.words:
        words = [_RawSegment(word.start, word.end, word.word or word.text) for word in result.words]
        return list(_group_sentences(_complete_segments(words), " "))
    if result.chunks:
        raw_segments = [_RawSegment(*(chunk.timestamp or (None, None)), chunk.text) for chunk in result.chunks]
    elif result.transcription:
        raw_segments = [_RawSegment(s.offsets.start / 1000, s.offsets.end / 1000, s.text) for s in result.transcription]
    elif result == _Result():
        raise ValueError("it has no `segments` or `chunks` with times; ask Whisper for timestamps")
    else:
        return []
    segments = _complete_segments(raw_segments)
    # With word timestamps, Transformers and whisper.cpp write one segment for each word.
    if all(len(segment.text.split()) <= 1 for segment in segments) and median(p.end - p.start for p in segments) < 1:
        return list(_group_sentences(segments, ""))
    return segments


def _assign_words(words: list[_Word], segments: list[_Segment]) -> None:
    starts = [segment.start for segment in segments]
    for segment in segments:
        segment.words = []
    for word in words:
        if word.start is not None and word.end is not None:
            segment_words = segments[max(0, bisect_right(starts, (word.start + word.end) / 2) - 1)].words
            assert segment_words is not None
            segment_words.append(word)


def _group_sentences(words: Iterable[_Segment], separator: str) -> Iterator[_Segment]:
    line: _Segment | None = None
    segment_words: list[_Word] = []
    for word in words:
        if line and (_is_line_complete(line.text) or word.start - line.end > _MAX_PAUSE_SECONDS):
            yield line
            line, segment_words = None, []
        line = line or _Segment(word.start, word.end, "", segment_words)
        line.text, line.end = line.text + separator + word.text, max(line.end, word.end)
        segment_words.append(_Word(word.text, start=word.start, end=word.end))
    if line:
        yield line


def _is_line_complete(text: str) -> bool:
    return is_sentence_end(text) or len(text) > (_MAX_CLAUSE_CHARACTERS if text.endswith(",") else _MAX_LINE_CHARACTERS)


def _to_line(segment: _Segment) -> Line:
    """Return `segment` as a line. Words are offsets into its text, so a split keeps spaces and punctuation."""
    text, words, search_start = " ".join(segment.text.split()), [], 0
    for word in segment.words or ():
        word_text = (word.word or word.text).strip()
        offset = text.find(word_text, search_start, search_start + len(word_text) + _SEARCH_CHARACTERS)
        if word_text and offset >= 0:
            search_start = offset + len(word_text)
            if word.start is not None and word.end is not None:
                words.append(Word(offset, word.start, max(word.start, word.end)))
    return Line(segment.start, segment.end, text, tuple(words))
