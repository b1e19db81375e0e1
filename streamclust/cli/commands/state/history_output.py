"""Table, CSV and JSON output of `history`."""

import sys
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import TypeVar

from msgspec.json import encode

from streamclust.cli.terminal import print_table
from streamclust.formats.spreadsheet import format_labels, write_csv
from streamclust.reports.history import PERIODS, HistorySelection, Period
from streamclust.reports.time_ranges import format_duration
from streamclust.reports.timeline import get_speaker_label

# A long table is printed in pages, each with its own header and widths, so that memory stays bounded.
_PAGE_ROWS = 10_000
_TOTAL_COLUMNS = ["kind", "label", "seconds"]
_PERIOD_COLUMNS = ["start", "end", *_TOTAL_COLUMNS, "share"]
_ENTRY_COLUMNS = ["stream", "start", "end", "seconds", "condition", "speaker", "name", "confidence", "labels"]

Item = TypeVar("Item")


def print_records(selection: HistorySelection, format: str, totals: bool, period: Period | None) -> None:
    """Print `selection` as `json` or `csv`: its totals by `period`, its overall `totals`, or else its entries."""
    records: Iterable[object]
    if period:
        records, columns = selection.iter_period_totals(period), _PERIOD_COLUMNS
    elif totals:
        records, columns = selection.compute_totals(), _TOTAL_COLUMNS
    else:
        records = selection.iter_segments() if selection.longer_than is None else selection.iter_spans()
        columns = _ENTRY_COLUMNS
    if format == "json":
        sys.stdout.buffer.writelines(encode(record) + b"\n" for record in records)
    else:
        timespec = "seconds" if period else "milliseconds"
        rows = ([_format_cell(getattr(record, column), timespec) for column in columns] for record in records)
        write_csv(sys.stdout.buffer, columns, rows)


def print_tables(selection: HistorySelection, totals_only: bool) -> bool:
    """Print the spans, unless `totals_only`, and the totals. Return False if `selection` is empty."""
    for page in _iter_pages(() if totals_only else selection.iter_spans()):
        header = ("start", "length", "stream", "heard", "speaker", "labels" if any(t.labels for t in page) else "")
        rows = (
            (
                f"{span.start.astimezone():%Y-%m-%d %H:%M:%S}",
                format_duration(span.seconds),
                span.stream,
                span.condition,
                (get_speaker_label(span.condition, span.speaker, span.name) or "")
                if span.speaker or not selection.across_speakers
                else "",
                format_labels(span.labels),
            )
            for span in page
        )
        print_table(header, rows, right=["length"])
        print()
    if totals := selection.compute_totals():
        print_table(
            ("total", "time", ""), ((t.kind, format_duration(t.seconds), t.label) for t in totals), right=["time"]
        )
    return bool(totals)


def print_periods(selection: HistorySelection, by: str) -> bool:
    """Print the totals of each `hour` or `day`. Return False if `selection` is empty."""
    pattern, page_count = "%Y-%m-%d" if by == "day" else "%Y-%m-%d %H:%M", 0
    for page_count, page in enumerate(_iter_pages(selection.iter_period_totals(PERIODS[by])), 1):
        if page_count > 1:
            print()
        rows = (
            (f"{t.start.astimezone():{pattern}}", t.kind, format_duration(t.seconds), f"{t.share:.1%}", t.label)
            for t in page
        )
        print_table((by, "total", "time", "share", ""), rows, right=["time", "share"])
    return page_count > 0


def _iter_pages(items: Iterable[Item]) -> Iterator[list[Item]]:
    iterator = iter(items)
    while page := list(islice(iterator, _PAGE_ROWS)):
        yield page


def _format_cell(value: object, timespec: str) -> object:
    if isinstance(value, datetime):
        return value.astimezone().isoformat(" ", timespec)
    return format_labels(value) if isinstance(value, dict) else value
