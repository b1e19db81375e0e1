"""Reading and writing a transcript in any of its formats."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import msgspec

from streamclust.core.errors import StreamclustError
from streamclust.core.text_files import read_text, split_lines
from streamclust.formats.transcripts.lines import Line
from streamclust.formats.transcripts.subtitles import format_subtitles, read_subtitles
from streamclust.formats.transcripts.whisper import read_whisper

# Every control code except tab and line feed.
_CONTROL_CODE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# A UTF-16 byte order mark, or undecodable bytes between two ASCII characters of one line or JSON string. Neither can
# be a UTF-8 character that was split between two cues or tokens.
_OTHER_ENCODING = re.compile("\\A[\udcfe\udcff]|(?<=[ !#-~])[\udc80-\udcff]+[ !#-~]")


def read_transcript(path: Path) -> list[Line]:
    """Return the lines of a Whisper JSON, SRT or WebVTT file. The format is detected from the content."""
    text = read_text(path, "a transcript", errors="surrogateescape")
    if not text.strip():
        raise StreamclustError(f"{path} is empty; give Whisper's JSON, SRT or VTT")
    is_json = path.suffix.lower() == ".json" or re.match(r"\s*(\{|\[\s*[{\]])", text)
    try:
        if not text.isascii() and _OTHER_ENCODING.search(text):
            raise UnicodeError
        lines = read_whisper(text) if is_json else read_subtitles(split_lines(text, path))
    except UnicodeError:
        raise StreamclustError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        kind = "Whisper's JSON" if is_json else "SRT or VTT"
        raise StreamclustError(f"cannot read {path} as {kind}: {error}") from None
    return [line._replace(text=_CONTROL_CODE.sub("\ufffd", line.text)) for line in lines]


def format_transcript(lines: Sequence[Line], format: str) -> str:
    """Return `lines` in `format`: `srt`, `vtt`, or `json` with Whisper's schema."""
    if format != "json":
        return format_subtitles(lines, format)
    return msgspec.json.encode({"segments": [_to_whisper_segment(line) for line in lines]}).decode() + "\n"


def _to_whisper_segment(line: Line) -> dict[str, object]:
    segment: dict[str, object] = {"start": line.start, "end": line.end, "speaker": line.speaker, "text": line.text}
    if line.words:
        bounds = pairwise([0, *(word.offset for word in line.words[1:]), len(line.text)])
        segment["words"] = [
            {"word": line.text[first:last].strip(), "start": word.start, "end": word.end}
            for word, (first, last) in zip(line.words, bounds, strict=True)
        ]
    return segment
