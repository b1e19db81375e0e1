"""RTTM, the text format of diarization results and references."""

import math
import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from urllib.parse import quote, unquote

from streamclust.core.errors import StreamclustError
from streamclust.core.text_files import read_text, split_lines
from streamclust.reports.timeline import Span

# The RTTM line types other than SPEAKER, which are skipped.
_OTHER_TYPES = re.compile(
    r"SPKR-INFO|SEGMENT|NOSCORE|NO_RT_METADATA|LEXEME|NON-LEX|NON-SPEECH|FILLER|EDIT|IP|SU|CB|A/P"
)
# A confidence or a signal lookahead time: a number, or a placeholder for a missing value.
_OPTIONAL_FIELD = re.compile(r"<?(n/?a|nan|none|null)>?|-+|[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_LINE_SYNTAX = "SPEAKER FILE 1 START SECONDS <NA> <NA> NAME <NA> <NA>"


def format_rttm(recording: str, spans: Iterable[Span]) -> str:
    """Return one SPEAKER line for each span. Whitespace and `%` in `recording` and in labels are percent-encoded."""
    return "".join(
        f"SPEAKER {_percent_encode(recording)} 1 {start:.3f} {round(end, 3) - round(start, 3):.3f} "
        f"<NA> <NA> {_percent_encode(label)} <NA> <NA>\n"
        for start, end, label in spans
    )


def read_rttm(path: Path) -> dict[str, list[Span]]:
    """Return the spans in `path` by file id. Raise `StreamclustError` for a malformed line."""
    recordings: dict[str, list[Span]] = {}
    for line_number, line in enumerate(split_lines(read_text(path, "an RTTM reference"), path), 1):
        fields = line.split()
        if not fields or fields[0].startswith((";", "#")) or _OTHER_TYPES.fullmatch(fields[0].upper()):
            continue
        try:
            span = _parse_span(fields)
        except ValueError as error:
            raise StreamclustError(f"{path}, line {line_number}: {error}; a line of RTTM is `{_LINE_SYNTAX}`") from None
        recordings.setdefault(unquote(fields[1]), []).append(span)
    return recordings


def _parse_span(fields: list[str]) -> Span:
    if fields[0].upper() != "SPEAKER":
        raise ValueError(f"it starts with {fields[0][:30]!r}")
    if len(fields) < 8:
        raise ValueError(f"it has only {len(fields)} fields")
    start, seconds = _parse_seconds(fields[3]), _parse_seconds(fields[4])
    return Span(start, start + seconds, unquote(_parse_speaker_name(fields[7:])))


def _parse_speaker_name(fields: list[str]) -> str:
    """Return the name in `fields`: the name, which may contain spaces, then the optional confidence and lookahead."""
    # Whatever follows a placeholder is the lookahead or a nonstandard field.
    name, optional = fields[:1] + list(takewhile(lambda field: field.upper() != "<NA>", fields[1:])), list[str]()
    trailing_count = sum(map(bool, map(_OPTIONAL_FIELD.fullmatch, fields[len(name) : len(name) + 2])))
    while len(name) > 1 and trailing_count + len(optional) < 2 and _OPTIONAL_FIELD.fullmatch(name[-1]):
        optional.insert(0, name.pop())
    # `Guest 2 <NA>` is either speaker `Guest 2` without a lookahead field, or speaker `Guest` with confidence 2.
    if optional and optional[0].isdecimal() and float(optional[0]) > 1:
        raise ValueError(
            f"confidence {optional[0][:30]!r} is not between 0 and 1; if it is part of the name, "
            "end the line with <NA> <NA>"
        )
    return " ".join(name)


def _parse_seconds(text: str) -> float:
    try:
        # RTTM has no thousands separator, so a comma is a decimal separator.
        seconds = float(text.replace(",", "."))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{text[:30]!r} is not a time in seconds")
    return seconds


def _percent_encode(text: str) -> str:
    return re.sub(r"[\s%\x00-\x1f\x7f-\x9f]", lambda match: quote(match[0]), text)
