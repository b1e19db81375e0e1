"""CSV and TSV manifests: one row for each recording, or for each interval of one."""

import csv
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from streamclust.core.errors import StreamclustError
from streamclust.label_sets.datasets.examples import Example, is_audio, raise_errors
from streamclust.label_sets.datasets.tables import SEPARATORS, TimeParser, is_filler, split_cells

# The headings of each column, the preferred first, without case, spaces or punctuation.
_HEADINGS = {
    "path": ("path", "filepath", "audiopath", "file", "filename", "audiofile", "audio", "recording"),
    "label": ("label", "labels", "class", "classname", "category"),
    "start": ("start", "starttime", "begin", "begintime", "onset", "from"),
    "end": ("end", "endtime", "stop", "stoptime", "offset", "to"),
    "duration": ("duration", "length"),
    "group": ("group",),
}
_UNITS = {"": 1, "s": 1, "sec": 1, "secs": 1, "seconds": 1, "ms": 0.001, "milliseconds": 0.001, "min": 60}
_MAX_TITLE_LINES = 50


@dataclass(frozen=True)
class Layout:
    """Where a manifest's rows begin, and what each column holds. `header` is empty if there is none."""

    separator: str
    first_line: int
    header: list[str]


def find_layout(lines: list[str]) -> Layout | None:
    """Return the layout of `lines`, or None if they are not a manifest."""
    for number, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for separator in SEPARATORS:
            cells = split_cells(line, separator)
            if all(set(map(_normalize_heading, cells)) & set(_HEADINGS[name]) for name in ("path", "label")):
                return Layout(separator, number + 1, cells)
    # Without a header nothing may come before the rows: it could be a header in unknown words and another order.
    first = next((line for line in lines if line.strip(f" \n{SEPARATORS}") and not line.startswith("#")), "")
    for separator in SEPARATORS:
        cells = split_cells(first, separator)
        if len(cells) > 1 and is_audio(Path(cells[0])):
            return Layout(separator, 0, [])
    return None


def read_manifest(path: Path, lines: list[str], layout: Layout) -> list[Example]:
    """Return the examples of a manifest. One error lists the invalid rows."""
    columns, units = _find_columns(path, layout.header or ["path", "label", "start", "end"])
    width = len(layout.header) or 4
    rows = [(f"{path}, row {number}", cells) for number, cells in _iter_rows(path, lines, layout)]
    records = [{name: cells[i] if i < len(cells) else "" for name, i in columns.items()} for _, cells in rows]
    time_parser = TimeParser((record[name] for record in records for name in units), layout.separator)
    examples, errors = [], []
    for (origin, cells), record in zip(rows, records, strict=True):
        try:
            if any(cells[width:]):
                raise StreamclustError(f"more cells than columns; put quotes around text with {layout.separator!r}")
            if not record["path"] or not record["label"]:
                raise StreamclustError(f"the {'label' if record['path'] else 'path'} is empty")
            audio = _resolve_audio_path(record["path"], path.parent)
            start, end = _parse_row_span(record, units, time_parser)
            examples.append(Example(audio, record["label"], start, end, record.get("group", ""), origin))
        except StreamclustError as error:
            errors.append(f"{origin}: {error}")
    raise_errors(errors)
    return examples


def _normalize_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _find_columns(path: Path, header: list[str]) -> tuple[dict[str, int], dict[str, float]]:
    """Return the index of each known column, and the unit in seconds of each time column."""
    normalized = [_normalize_heading(heading) for heading in header]
    columns: dict[str, int] = {}
    units: dict[str, float] = {}
    for name, headings in _HEADINGS.items():
        is_time = name in ("start", "end", "duration")
        spellings = {
            heading + suffix: _UNITS[suffix] for heading in headings for suffix in (_UNITS if is_time else [""])
        }
        found = next((spelling for spelling in spellings if spelling in normalized), None)
        if found and normalized.count(found) > 1:
            raise StreamclustError(f"{path} has two columns headed {header[normalized.index(found)]!r}; rename one")
        if found:
            columns[name] = normalized.index(found)
            units |= {name: spellings[found]} if is_time else {}
        elif name in ("start", "end") and (
            similar := [cell for cell in header if _normalize_heading(cell).startswith(name)]
        ):
            raise StreamclustError(f"{path}: the unit of {similar[0]!r} is unknown; give seconds, headed {name!r}")
    if "end" in columns and "start" not in columns:
        raise StreamclustError(f"{path} has the column {header[columns['end']]!r} but none headed 'start'")
    if "end" in columns or "start" not in columns:
        units.pop("duration", None)
    return columns, units


def _iter_rows(path: Path, lines: list[str], layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """Yield each data row with its spreadsheet row number."""
    reader = csv.reader(lines[layout.first_line :], delimiter=layout.separator, skipinitialspace=True, strict=True)
    number = layout.first_line
    try:
        for row in reader:
            number += 1
            cells = [cell.strip() for cell in row]
            if not is_filler(cells) and cells != layout.header:
                yield number, cells
    except csv.Error as error:
        raise StreamclustError(f"{path}, row {number + 1}: check the quotation marks ({error})") from None


def _resolve_audio_path(name: str, directory: Path) -> Path:
    """Return the file `name` in `directory` or the working directory. Windows and macOS spellings are accepted."""
    portable = name.replace("\\", "/")
    for base in (directory, Path()):
        for spelling in (name, unicodedata.normalize("NFC", portable), unicodedata.normalize("NFD", portable)):
            # Unlike pathlib's, these functions take any text: overlong names, NUL, `~` before an unknown user.
            candidate = base / os.path.expanduser(os.fsdecode(spelling.encode()))  # noqa: PTH111
            if os.path.isfile(candidate):  # noqa: PTH113
                return candidate
    raise StreamclustError(f"no such file: {directory / name}")


def _parse_row_span(record: dict[str, str], units: dict[str, float], time_parser: TimeParser) -> tuple[float, float]:
    cells = record.get("start", ""), record.get("end", "")
    start, end = time_parser.parse_span(*cells, units=(units.get("start", 1), units.get("end", 1)))
    if "duration" in units and record["duration"]:
        end = round(start + time_parser.parse_seconds(record["duration"], units["duration"]), 6)
    if end == start:
        raise StreamclustError("the interval has no length; leave the start and the end empty for a whole file")
    return start, end
