"""Diarization error of a replay against a user's own references, by pyannote.metrics."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from streamclust.core.errors import StreamclustError
from streamclust.formats.rttm import read_rttm
from streamclust.reports.timeline import Span

try:
    from pyannote.core import Annotation, Segment, Timeline
    from pyannote.metrics.diarization import DiarizationErrorRate
except ImportError:
    raise StreamclustError("evaluating needs pyannote.metrics; install streamclust[evaluate]") from None

_MAX_OVERRUN_SECONDS = 1.0


class ErrorDurations(NamedTuple):
    """Seconds of scored reference speech, and of each kind of error."""

    speech: float
    missed: float
    false_alarm: float
    confusion: float

    def to_percentages(self) -> dict[str, float | None]:
        """Return the DER and its components as percentages of `speech`, or None for each if that is 0."""
        parts = {"missed": self.missed, "false_alarm": self.false_alarm, "confusion": self.confusion}
        parts = {"error": sum(parts.values()), **parts}
        return {name: round(100 * part / self.speech, 1) if self.speech else None for name, part in parts.items()}


def sum_errors(errors: Iterable[ErrorDurations]) -> ErrorDurations:
    return ErrorDurations(*map(sum, zip(*errors, strict=True)))


def score_diarization(
    reference: list[Span], hypothesis: list[Span], seconds: float, *, collar: float, skip_overlap: bool
) -> ErrorDurations:
    """Score a recording of `seconds`, excluding `collar` seconds on each side of a reference boundary."""
    if (last_start := max(span.start for span in reference)) > seconds + _MAX_OVERRUN_SECONDS:
        raise StreamclustError(
            f"its reference has speech at {last_start:g} s, but it lasts {seconds:.1f} s; "
            "check that the two belong together and that times are in seconds"
        )
    metric = DiarizationErrorRate(collar=2 * collar, skip_overlap=skip_overlap)
    parts = metric(
        _to_annotation(reference), _to_annotation(hypothesis), uem=Timeline([Segment(0, seconds)]), detailed=True
    )
    return ErrorDurations(parts["total"], parts["missed detection"], parts["false alarm"], parts["confusion"])


def find_references(recordings: Sequence[Path], source: Path | None) -> dict[Path, list[Span]]:
    """Return each recording's spans: from the RTTM file `source`, or STEM.rttm in that directory or its own."""
    if source and not source.is_dir():
        spans_by_id = read_rttm(source)
        return {
            path: _select_spans(spans_by_id, path, source, is_dedicated=len(recordings) == 1) for path in recordings
        }
    references = {}
    for path in recordings:
        directory = source or path.parent
        files = [file for suffix in ("rttm", "RTTM") if (file := directory / f"{path.stem}.{suffix}").exists()]
        if not files:
            raise StreamclustError(f"{path} has no reference {directory / path.stem}.rttm; name one with --reference")
        references[path] = _select_spans(read_rttm(files[0]), path, files[0], is_dedicated=True)
    return references


def _select_spans(spans_by_id: dict[str, list[Span]], recording: Path, file: Path, *, is_dedicated: bool) -> list[Span]:
    """Return the spans of `recording`. If `file` `is_dedicated` to it and has one file id, any id matches."""
    if not spans_by_id:
        raise StreamclustError(f"{file} has no SPEAKER lines, so there is nothing to compare with")
    names = [name for name in spans_by_id if name in (recording.stem, recording.name)] or list(spans_by_id)
    expected_ids = {recording.stem.casefold(), recording.name.casefold()}
    if not (is_dedicated and len(spans_by_id) == 1):
        names = [name for name in names if Path(name).name.casefold() in expected_ids]
    if not names:
        raise StreamclustError(f"{file} has no lines for {recording.stem}; it names {', '.join(list(spans_by_id)[:5])}")
    return [span for name in names for span in spans_by_id[name]]


def _to_annotation(spans: list[Span]) -> Annotation:
    annotation = Annotation()
    for track, span in enumerate(spans):
        annotation[Segment(span.start, span.end), track] = span.label
    return annotation.support()
