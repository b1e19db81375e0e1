"""Standard output of `replay`."""

import sys
from itertools import chain
from operator import attrgetter
from pathlib import Path

from streamclust.cli.terminal import escape_text, print_note, print_table
from streamclust.formats.rows import CSV_HEADER, build_rows, format_audacity, iter_csv_rows
from streamclust.formats.rttm import format_rttm
from streamclust.formats.spreadsheet import write_csv
from streamclust.reports.time_ranges import format_duration
from streamclust.reports.timeline import Timeline, sum_durations


class ReplayPrinter:
    """Prints recordings' results in one format."""

    def __init__(self, format: str, *, multiple_files: bool, paced: bool) -> None:
        self.prints_events = format == "json"
        self.format = format
        self._multiple_files = multiple_files
        self.paced = paced
        self._csv_timelines: list[Timeline] = []

    def print_event(self, line: bytes) -> None:
        sys.stdout.buffer.write(line + b"\n")
        if self.paced:
            sys.stdout.buffer.flush()

    def print_timeline(self, path: Path, name: str, timeline: Timeline) -> None:
        """Print one recording's results. `name` is its RTTM file id."""
        if self.format == "timeline":
            _print_timeline_table(path, timeline)
            if self._multiple_files:
                print()
        elif self.format == "csv":
            self._csv_timelines.append(timeline)
        elif self.format == "rttm":
            sys.stdout.buffer.write(format_rttm(name, timeline.speakers()).encode())
        elif self.format == "audacity" and not self._multiple_files:
            sys.stdout.buffer.write(format_audacity(timeline).encode())

    def finish(self) -> None:
        """Print the CSV table of all recordings, if that is the format, and flush."""
        if self._csv_timelines:
            write_csv(sys.stdout.buffer, CSV_HEADER, chain.from_iterable(map(iter_csv_rows, self._csv_timelines)))
        sys.stdout.flush()


class TranscriptPrinter(ReplayPrinter):
    """Prints a transcript with its speakers. Reads it on construction, so that an invalid one fails early."""

    def __init__(self, format: str, transcript: Path) -> None:
        from streamclust.formats.transcripts.files import read_transcript

        super().__init__(format, multiple_files=False, paced=False)
        self.prints_events = False
        self._lines = read_transcript(transcript)

    def print_timeline(self, path: Path, name: str, timeline: Timeline) -> None:
        from streamclust.formats.transcripts.attribution import attribute_speakers
        from streamclust.formats.transcripts.files import format_transcript

        lines = attribute_speakers(self._lines, timeline.speakers())
        if self.format == "text":
            for line in lines:
                print(escape_text(f"{line.speaker}: {' '.join(line.text.splitlines()).expandtabs(1)}"))
        else:
            sys.stdout.buffer.write(format_transcript(lines, self.format).encode())
        if late_count := sum(line.start > timeline.seconds for line in lines):
            print_note(
                f"streamclust: {late_count} of the transcript's {len(lines)} lines start after the recording's end at "
                f"{format_duration(timeline.seconds)}; check that it belongs to this recording"
            )


def _print_timeline_table(path: Path, timeline: Timeline) -> None:
    print(f"{escape_text(path)} ({format_duration(timeline.seconds)})")
    rows, multiple_streams = build_rows(timeline), len(timeline.streams) > 1
    if multiple_streams:
        # One side of a call is silent whenever the other speaks.
        rows = [row for row in rows if row.condition != "silence" or row.labels]
    optional_columns = [column for column in ("overlap", "labels") if any(getattr(row, column) for row in rows)]
    header = ("start", "end", *["stream"] * multiple_streams, "heard", "speaker", *optional_columns)
    get_text_cells = attrgetter(*["stream"] * multiple_streams, "condition", "speaker", *optional_columns)
    cells = ((format_duration(row.start), format_duration(row.end), *get_text_cells(row)) for row in rows)
    print_table(header, cells, right=header[:2])
    for title, spans in (("Speakers", timeline.speakers()), ("Heard", timeline.conditions())):
        if seconds := sum_durations(spans):
            print(
                f"{title}:",
                ", ".join(f"{escape_text(label)} {format_duration(time)}" for label, time in seconds.items()),
            )
