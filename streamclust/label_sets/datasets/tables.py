"""Rows and times as spreadsheets and editors save them."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path

from streamclust.core.errors import StreamclustError
from streamclust.core.text_files import read_text, split_lines

SEPARATORS = "\t;,|"

_TIME = re.compile(r"\+?(?:(?:(\d+):)?(\d+):)?((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?)(ms|s|secs?|seconds?)?")
# "1,250" may be 1.25 or 1250.
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_LAST_MARK = re.compile(r"([.,])[^.,]*$")


def read_lines(path: Path) -> list[str]:
    """Return the lines of a manifest or label file, each with its newline."""
    text = read_text(path, "a manifest or label file", save_as="'CSV UTF-8' or as UTF-8 text")
    return [f"{line}\n" for line in split_lines(text.removesuffix("\n"), path)]


def split_cells(line: str, separator: str) -> list[str]:
    """Return the stripped cells of `line`."""
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def is_filler(cells: list[str]) -> bool:
    """Return whether the row is empty or a comment. A spreadsheet error such as #N/A beside other cells is neither."""
    return not any(cells) or cells[0].split()[:1] == ["#"] or (cells[0].startswith("#") and not any(cells[1:]))


def is_time_like(cell: str) -> bool:
    """Return whether `cell` resembles a time, valid or not."""
    return re.fullmatch(r"[-+]?[.,]?\d[\d\s.,:e+-]*(ms|s|secs?|seconds?)?", cell.lower()) is not None


class TimeParser:
    """Parses the times of one file. Its decimal mark, point or comma, is inferred from all of its time `cells`."""

    def __init__(self, cells: Iterable[str], separator: str) -> None:
        unambiguous = (_LAST_MARK.search(cell) for cell in cells if not _MAYBE_THOUSANDS.fullmatch(cell))
        self._marks = {match[1] for match in unambiguous if match}
        self._separator = separator

    def parse_span(self, start: str, end: str, *, units: tuple[float, float] = (1, 1)) -> tuple[float, float]:
        """Return `start` and `end` in seconds. An empty `start` is 0, and an empty `end` is infinity."""
        first = self.parse_seconds(start, units[0]) if start else 0.0
        last = self.parse_seconds(end, units[1]) if end else float("inf")
        if last < first:
            raise StreamclustError(f"the end ({end}) is before the start ({start})")
        return first, last

    def parse_seconds(self, cell: str, unit: float = 1) -> float:
        """Parse `62.5`, `62,5`, `62.5 s`, `1:02.5` or `0:01:02.5`. A bare number is in units of `unit` seconds."""
        match = _TIME.fullmatch(self._normalize_decimal_mark("".join(cell.lower().split())))
        if not match:
            raise StreamclustError(f"{cell!r} is not a time; write seconds (62.5) or minutes and seconds (1:02.5)")
        hours, minutes, number, suffix = match.groups()
        if minutes or suffix:
            unit = 0.001 if suffix == "ms" else 1
        return round(3600 * float(hours or 0) + 60 * float(minutes or 0) + float(number) * unit, 6)

    def _normalize_decimal_mark(self, text: str) -> str:
        if _MAYBE_THOUSANDS.fullmatch(text):
            mark = text[-4]
            is_decimal = mark in self._marks or (not self._marks and (mark == "." or self._separator == ";"))
            if not is_decimal:
                raise StreamclustError(
                    f"{text!r} could be {text.replace(',', '.')} or {text.replace(mark, '')} seconds; "
                    "write times without thousands separators"
                )
        elif "," in text and "." in text:
            text = text.replace("," if text.rfind(",") < text.rfind(".") else ".", "")
        return text.replace(",", ".")
