"""Audacity's exported label tracks: a start, an end and a label on each line."""

from collections.abc import Callable
from pathlib import Path

from streamclust.core.errors import StreamclustError
from streamclust.label_sets.datasets.examples import Example, raise_errors
from streamclust.label_sets.datasets.tables import SEPARATORS, TimeParser, is_filler, is_time_like, split_cells

# Editors may turn the tabs into spaces.
_SPACES = " "
_PROBED_LINES = 200


def find_separator(lines: list[str]) -> str | None:
    """Return the cell separator of a label track, or None if `lines` are not a label track."""
    regions = {
        separator: sum(_is_region(_split_track_line(line, separator)) for line in lines[:_PROBED_LINES])
        for separator in SEPARATORS[:2] + _SPACES + SEPARATORS[2:]
    }
    best = max(regions, key=regions.__getitem__)
    return best if regions[best] else None


def read_label_track(
    path: Path, lines: list[str], separator: str, audio: Path, notify: Callable[[str], None]
) -> list[Example]:
    """Return the regions of `audio` that the track labels. `notify` receives a warning about unusable rows."""
    rows = [(row_number, _split_track_line(line, separator)) for row_number, line in enumerate(lines, 1)]
    # A line that starts with a backslash gives the frequency range of the label above it.
    rows = [(row_number, cells) for row_number, cells in rows if not is_filler(cells) and not cells[0].startswith("\\")]
    while not any(map(is_time_like, rows[0][1][:2])):
        del rows[0]
    time_parser = TimeParser((cell for _, cells in rows for cell in cells[:2]), separator)
    examples, errors, skipped = [], [], []
    for row_number, cells in rows:
        origin = f"{path}, row {row_number}"
        try:
            if len(cells) < 2 or not all(cells[:2]):
                raise StreamclustError("expected a start, an end and a label")
            if any(cells[3:]):
                raise StreamclustError("expected only a start, an end and a label; separate them with tabs")
            start, end = time_parser.parse_span(cells[0], cells[1])
        except StreamclustError as error:
            errors.append(f"{origin}: {error}")
            continue
        if start < end and any(cells[2:]):
            examples.append(Example(audio, cells[2], start, end, origin=origin))
        else:
            skipped.append(row_number)
    raise_errors(errors)
    if skipped:
        notify(f"{path}: left out {len(skipped)} without a length or without text, the first in row {skipped[0]}")
    return examples


def _split_track_line(line: str, separator: str) -> list[str]:
    if separator == _SPACES:
        return line.strip().split(maxsplit=2)
    return split_cells(line.lstrip(separator), separator)


def _is_region(cells: list[str]) -> bool:
    return len(cells) > 1 and is_time_like(cells[0]) and is_time_like(cells[1])
