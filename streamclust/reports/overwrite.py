"""Overwrite protection: without `--replace`, a command replaces only a file that it wrote and nobody modified.

A plot holds its own SHA-256. RTTM, CSV and label files have no field for one, so theirs are in a hidden file.
"""

import hashlib
import os
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from streamclust.core.atomic_files import atomic_write
from streamclust.core.errors import StreamclustError

_PNG_SIGNATURE = b"\x89PNG"
_PNG_END_CHUNK_BYTES = 12


class ChecksumFile:
    """Writes a group of files, and records their SHA-256 digests in `path`, a line each."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def check_unmodified(self, output_path: Path) -> None:
        """Raise if `output_path` exists and its content is not what `write_files` wrote."""
        if output_path.is_file() and _format_line(output_path, output_path.read_bytes()) not in self._read_lines():
            raise _make_overwrite_error(output_path, "--replace")

    def write_files(self, contents: Mapping[Path, bytes]) -> None:
        """Write each path's content atomically. After an interruption, old and new files both count as unmodified."""
        old_lines, new_lines = self._read_lines(), {_format_line(path, content) for path, content in contents.items()}
        self._write_lines(old_lines | new_lines)
        for path, content in contents.items():
            with atomic_write(path) as file:
                file.write(content)
        names = {line.partition(b" ")[2] for line in new_lines}
        if stale_lines := {line for line in old_lines - new_lines if line.partition(b" ")[2] in names}:
            self._write_lines((old_lines | new_lines) - stale_lines)

    def _read_lines(self) -> set[bytes]:
        return set(self._path.read_bytes().splitlines()) if self._path.is_file() else set()

    def _write_lines(self, lines: set[bytes]) -> None:
        with atomic_write(self._path) as file:
            file.writelines(line + b"\n" for line in sorted(lines))


def add_plot_checksum(content: bytes) -> bytes:
    """Return the PNG or SVG `content` with its SHA-256 at the end: in a `tEXt` chunk, or in an XML comment."""
    digest = hashlib.sha256(content).hexdigest().encode()
    if not content.startswith(_PNG_SIGNATURE):
        return content + b"<!-- streamclust-sha256 " + digest + b" -->\n"
    data = b"streamclust-sha256\0" + digest
    chunk = struct.pack(">I", len(data)) + b"tEXt" + data + struct.pack(">I", zlib.crc32(b"tEXt" + data))
    return content[:-_PNG_END_CHUNK_BYTES] + chunk + content[-_PNG_END_CHUNK_BYTES:]


def check_plot_unmodified(path: Path, option: str) -> None:
    """Raise if `path` has content that `add_plot_checksum` did not return. `option` is the flag that overrides this."""
    if not (path.is_file() and (content := path.read_bytes())):
        return
    header = content[: len(_PNG_SIGNATURE)]
    checksum_end = len(content) - _PNG_END_CHUNK_BYTES * (header == _PNG_SIGNATURE)
    checksum_start = checksum_end - (len(add_plot_checksum(header)) - len(header))
    if add_plot_checksum(content[:checksum_start] + content[checksum_end:]) != content:
        raise _make_overwrite_error(path, option)


def _format_line(path: Path, content: bytes) -> bytes:
    """Return `DIGEST NAME`. The name is percent-encoded, since it may hold a line break."""
    return f"{hashlib.sha256(content).hexdigest()} {quote(os.fsencode(path.name))}".encode()


def _make_overwrite_error(path: Path, option: str) -> StreamclustError:
    return StreamclustError(
        f"{path} exists, and was modified or has no checksum from streamclust; move it, or add {option} to overwrite it"
    )
