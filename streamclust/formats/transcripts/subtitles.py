"""SRT and WebVTT. pysubs2 parses the timestamps and writes the files.

Cues are split here, since pysubs2 reads WebVTT notes, cue identifiers and malformed timing lines as cue text.
"""

import html
import re
from collections.abc import Iterable

import pysubs2
from pysubs2.time import TIMESTAMP, timestamp_to_ms

from streamclust.formats.transcripts.lines import Line, join_split_characters

# Looser than either format, so that a malformed timing line is an error and not cue text.
_TIMING_LINE = re.compile(r"\s*(-?\d+:[^\s>]{1,20}?)\s*(?:[-\u2013\u2014]{1,3}\s?>|\u2192)\s*(\S*)(.*)")
# Without this, `10:30 -> 11:00` may be a cue's text.
_MILLISECONDS = re.compile(r":-?\d+[.,]\d{3}|:-?\d+:-?\d+[.,:]-?\d")
_CUE_SETTINGS = re.compile(r"(\s+\w+:\S+)*\s*")
_TIMING_LINE_WITHOUT_ARROW = re.compile(r"\s*\d+:\d+:\d+[.,]\d+\W+\d+:\d+:\d+[.,]\d+\s*")
_VTT_METADATA_BLOCK = re.compile(r"(NOTE|STYLE|REGION)(\s|$)")
_MARKUP = re.compile(r"</?(?:[biusc]|v|font|lang|ruby|rt)(?:[ .][^<>]*)?>|<\d+:[\d:.]+>|\{\\[^{}]*\}", re.IGNORECASE)
# A zero-width character that breaks up a sequence that a player would parse as markup.
_WORD_JOINER = "\u2060"


def read_subtitles(rows: list[str]) -> list[Line]:
    """Return the cues in `rows` that have text, without markup. Raises `ValueError` for an invalid timing line.

    A negative time becomes 0, and a cue that ends before it starts ends at its start.
    """
    is_vtt = next(filter(str.strip, rows), "").lstrip().startswith("WEBVTT")
    cues: list[tuple[float, float, list[str]]] = []
    previous, in_metadata, whole_seconds = "", False, False
    for line_number, row in enumerate(rows, 1):
        times = _TIMING_LINE.fullmatch(row)
        has_milliseconds = bool(times and _MILLISECONDS.search(f"{times[1]} {times[2]}"))
        if times and (has_milliseconds or not cues or _expects_timing_line(cues[-1][2], whole_seconds)):
            start, end = _parse_timestamp(times[1], line_number), _parse_timestamp(times[2], line_number)
            if not cues:
                whole_seconds = not has_milliseconds
            elif not in_metadata:
                _drop_cue_identifier(cues[-1][2], is_vtt)
            cues.append((start, max(start, end), [] if _CUE_SETTINGS.fullmatch(times[3]) else [times[3]]))
            in_metadata = False
        elif _TIMING_LINE_WITHOUT_ARROW.fullmatch(row):
            raise ValueError(f"line {line_number}: its two times need --> between them")
        else:
            in_metadata = bool(
                row.strip() and (in_metadata or (is_vtt and not previous and _VTT_METADATA_BLOCK.match(row)))
            )
            if cues and not in_metadata and (row.strip() or previous):
                cues[-1][2].append(row.strip())
        previous = row.strip()
    if not cues and not is_vtt:
        raise ValueError("it has no timing line such as 00:00:01,500 --> 00:00:03,000")
    texts = join_split_characters([_strip_markup(cue_rows) for _, _, cue_rows in cues], "strict")
    return [Line(start, end, text) for (start, end, _), text in zip(cues, texts, strict=True) if text]


def _expects_timing_line(cue_rows: list[str], whole_seconds: bool) -> bool:
    """Return whether times without milliseconds start a new cue, given the `cue_rows` after the last timing line.

    They do after a cue number. If the file's first cue has `whole_seconds`, they also do after text and a blank line.
    """
    match cue_rows:
        case [*_, "", number] | [*_, "", number, ""] if number.isdigit():
            return True
        case [*_, _, last]:
            return whole_seconds and (not last or last.isdigit())
    return False


def format_subtitles(lines: Iterable[Line], format: str) -> str:
    """Return `lines` in `format`, `srt` or `vtt`, with each cue as `speaker: text`."""
    subtitles = pysubs2.SSAFile()
    for line in lines:
        text = _escape_cue_text(f"{line.speaker}: {line.text}", format)
        start, end = pysubs2.make_time(s=line.start), pysubs2.make_time(s=line.end)
        subtitles.append(pysubs2.SSAEvent(start=start, end=end, text=text))
    return subtitles.to_string(format, keep_ssa_tags=True)


def _parse_timestamp(timestamp: str, line_number: int) -> float:
    # Depending on the tool, -20 ms is written -00:00:00,020, -1:59:59,980 or 00:00:00,-20.
    if re.fullmatch(r"[\d:.,-]+", timestamp) and re.search(r"(^|[:.,])-\d", timestamp):
        return 0.0
    normalized = timestamp if re.search("[.,]", timestamp) else f"{timestamp},0"
    if not (match := TIMESTAMP.fullmatch(normalized if normalized.count(":") > 1 else f"0:{normalized}")):
        raise ValueError(f"line {line_number}: {timestamp[:30]!r} is not a time such as 00:01:02,500")
    return timestamp_to_ms(match.groups()) / 1000


def _drop_cue_identifier(rows: list[str], is_vtt: bool) -> None:
    """Remove the next cue's number or identifier from `rows`, the rows after a timing line."""
    if is_vtt and len(rows) > 1 and rows[-1] and not rows[-2] and any(rows[:-2]):
        rows.pop()
        return
    match rows:
        case [*_, text, _, ""] if text:
            pass  # a number between text and the blank line is text
        case [*_, _, number, ""] if number.lstrip("\ufeff").isdigit():
            del rows[-2:]
        case [*_, text, number] if number.lstrip("\ufeff").isdigit() and not (is_vtt and text):
            rows.pop()


def _strip_markup(rows: list[str]) -> str:
    # Unescape only complete character references, or `R&D&copy` would lose letters.
    text = re.sub(r"&#?\w{1,32};", lambda match: html.unescape(match[0]), _MARKUP.sub("", "\n".join(rows)))
    return "\n".join(filter(None, map(str.strip, text.split("\n"))))


def _escape_cue_text(text: str, format: str) -> str:
    """Return `text` escaped so that a player neither interprets it as markup nor ends the cue."""
    text = re.sub(r"\\(?=[Nnh])|\{(?=\\)", rf"\g<0>{_WORD_JOINER}", text)
    if format == "vtt":
        return html.escape(text, quote=False)
    # SRT has no escapes. Players hide what is in braces, so those become their full-width forms.
    text = re.sub(r"<|--(?=>)|&(?=#?\w+;)", rf"\g<0>{_WORD_JOINER}", text)
    return text.replace("{", "\uff5b").replace("}", "\uff5d")
