"""The files that `replay --out` writes for each recording."""

import io
import os
from collections.abc import Iterable
from pathlib import Path

from streamclust.audio.files import STANDARD_INPUT
from streamclust.core.errors import StreamclustError
from streamclust.formats.rows import CSV_HEADER, format_audacity, iter_csv_rows
from streamclust.formats.rttm import format_rttm
from streamclust.formats.spreadsheet import write_csv
from streamclust.reports.overwrite import ChecksumFile
from streamclust.reports.timeline import Timeline

_RTTM_SPAN_GETTERS = {
    ".rttm": Timeline.speakers,
    ".live.rttm": Timeline.live_speakers,
    ".conditions.rttm": Timeline.conditions,
    ".live.conditions.rttm": Timeline.live_conditions,
}
_FORMAT_SUFFIXES = {"csv": ".segments.csv", "audacity": ".labels.txt"}


class OutputDirectory:
    """Writes each recording's four RTTM files, and one more if `format` is `csv` or `audacity`.

    The constructor raises if two recordings have the same output path or, unless `replace`, if an output path holds a
    file that the user wrote or modified.
    """

    def __init__(self, directory: Path, recordings: Iterable[Path], format: str, *, replace: bool = False) -> None:
        self._replace = replace
        self._directory = directory
        self._format = format
        self._suffixes = [*_RTTM_SPAN_GETTERS, *filter(None, [_FORMAT_SUFFIXES.get(format)])]
        recordings_by_name: dict[str, Path] = {}
        for recording in recordings:
            for path in (self._get_output_path(recording, suffix) for suffix in self._suffixes):
                # Letter case is ignored, as many file systems do.
                if (key := path.name.casefold()) in recordings_by_name:
                    raise StreamclustError(
                        f"{recordings_by_name[key]} and {recording} would both be written to {path}; "
                        "rename one, or replay them into different directories"
                    )
                recordings_by_name[key] = recording
            self._check_overwrite(recording)
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StreamclustError(
                f"cannot create the directory {directory}: {error.strerror}; choose another --out"
            ) from None
        if not os.access(directory, os.W_OK):
            raise StreamclustError(f"cannot write in {directory}; choose another --out")

    def write(self, recording: Path, name: str, timeline: Timeline) -> None:
        """Write the files of `recording`. `name` is its RTTM file id."""
        contents = {
            self._get_output_path(recording, suffix): self._render_file(suffix, name, timeline)
            for suffix in self._suffixes
        }
        self._check_overwrite(recording)  # The user may have edited a file while the recording was labelled.
        self._get_checksum_file(recording).write_files(contents)

    def _render_file(self, suffix: str, name: str, timeline: Timeline) -> bytes:
        if suffix in _RTTM_SPAN_GETTERS:
            return format_rttm(name, _RTTM_SPAN_GETTERS[suffix](timeline)).encode()
        if self._format == "csv":
            write_csv(file := io.BytesIO(), CSV_HEADER, iter_csv_rows(timeline))
            return file.getvalue()
        return format_audacity(timeline).encode()

    def _check_overwrite(self, recording: Path) -> None:
        for path in (self._get_output_path(recording, suffix) for suffix in self._suffixes):
            if path.is_dir():
                raise StreamclustError(f"{path} is a directory; move it, or choose another --out")
            if not self._replace:
                self._get_checksum_file(recording).check_unmodified(path)

    def _get_checksum_file(self, recording: Path) -> ChecksumFile:
        return ChecksumFile(self._directory / f".{self._get_output_path(recording, '.checksums').name}")

    def _get_output_path(self, recording: Path, suffix: str) -> Path:
        return self._directory / f"{'stdin' if str(recording) == STANDARD_INPUT else recording.stem}{suffix}"
