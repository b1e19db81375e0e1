"""A timeline as table rows, CSV rows and Audacity labels."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from streamclust.events import Segment
from streamclust.formats.spreadsheet import format_labels
from streamclust.reports.timeline import Timeline, get_overlap_spans, get_speaker_label, merge_spans

CSV_HEADER = ("stream", "start", "end", "condition", "speaker", "name", "confidence", "labels", "overlap")


class Row(NamedTuple):
    """Consecutive segments with equal labels. An absent field is empty. `overlap` lists the overlapping speakers."""

    start: float
    end: float
    stream: str
    condition: str
    speaker: str
    labels: str
    overlap: str


def build_rows(timeline: Timeline) -> list[Row]:
    """Return the rows of every stream, sorted by start."""
    rows = []
    for segments in timeline.get_segments_by_stream():
        for key, group in groupby(segments, _get_row_key):
            group_segments = list(group)
            overlap = ", ".join(dict.fromkeys(span.label for span in get_overlap_spans(group_segments)))
            rows.append(Row(group_segments[0].start, group_segments[-1].end, *key, overlap))
    return sorted(rows)


def _get_row_key(segment: Segment) -> tuple[str, str, str, str]:
    return (
        segment.stream,
        segment.condition,
        get_speaker_label(segment.condition, segment.speaker, segment.name) or "",
        format_labels(segment.labels),
    )


def iter_csv_rows(timeline: Timeline) -> Iterator[tuple[object, ...]]:
    """Yield one row for each segment, with the columns of `CSV_HEADER`."""
    for segment in timeline.segments:
        start, end, confidence = round(segment.start, 3), round(segment.end, 3), round(segment.confidence, 3)
        overlap = "; ".join(f"{span.label}={span.start:.3f}-{span.end:.3f}" for span in get_overlap_spans([segment]))
        yield (
            segment.stream,
            start,
            end,
            segment.condition,
            segment.speaker,
            segment.name,
            confidence,
            format_labels(segment.labels),
            overlap,
        )


def format_audacity(timeline: Timeline) -> str:
    """Return an Audacity label track of each row's speaker, or else condition. Unlabelled silence is omitted.

    A speaker who overlaps a row gets a separate label, marked `(overlap)`.
    """
    regions = []
    for start, end, _, condition, speaker, labels, _ in build_rows(timeline):
        if condition != "silence" or labels:
            details = [detail for detail in (condition if speaker and condition != "speech" else "", labels) if detail]
            text = (speaker or condition) + (f" ({', '.join(details)})" if details else "")
            regions.append((start, end, text))
    for segments in timeline.get_segments_by_stream():
        regions += [
            (start, end, f"{label} (overlap)") for start, end, label in merge_spans(get_overlap_spans(segments))
        ]
    return "".join(
        f"{start:.6f}\t{end:.6f}\t{' '.join(text.splitlines()).expandtabs(1)}\n"
        for start, end, text in sorted(regions, key=itemgetter(0))
    )
