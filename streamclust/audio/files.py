"""Seekable access to a complete recording: a file, standard input or a named pipe."""

import io
import os
import re
import stat
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from streamclust.audio.pipe import read_descriptor
from streamclust.core.errors import StreamclustError

AnyPath = str | os.PathLike[str]

STANDARD_INPUT = "-"
MAX_SPOOL_BYTES = 4 << 30
FORMAT_HINT = "give a recording such as wav, flac, mp3, m4a, ogg, opus or webm"
_COPY_BYTES = 1 << 20


def check_file(path: AnyPath) -> Path:
    """Return `path`, or raise if it is missing, empty, unreadable or a directory. `-` is standard input."""
    if os.fspath(path) == STANDARD_INPUT:
        if os.isatty(0):
            raise StreamclustError("standard input is a terminal; pipe a recording in, or name a file in place of -")
        return Path(STANDARD_INPUT)
    path = Path(path)
    try:
        status = path.stat()
    except OSError as error:
        # The message omits the URL, which may contain a password. pathlib has collapsed its `//` to `/`.
        if re.match(r"[a-z]{3,5}:/", str(path), re.IGNORECASE):
            raise StreamclustError(
                "the path is a URL, not a file; download it first, or give it to `streamclust run`"
            ) from None
        raise StreamclustError(f"cannot read {path}: {error.strerror}; check the path") from None
    if stat.S_ISDIR(status.st_mode):
        raise StreamclustError(f"{path} is a directory; name the files in it, as in {path}/*.wav")
    if stat.S_ISCHR(status.st_mode):
        raise StreamclustError(f"{path} is a device; {FORMAT_HINT}")
    if stat.S_ISREG(status.st_mode) and not status.st_size:
        raise StreamclustError(f"{path} is empty; {FORMAT_HINT}")
    if not os.access(path, os.R_OK):
        raise StreamclustError(f"cannot read {path}: Permission denied; check its owner and mode")
    # pathlib shortens `./-` to what would be standard input.
    return path.absolute() if str(path) == STANDARD_INPUT else path


def get_display_name(path: Path) -> str:
    """Return the name of a checked `path` for messages, as valid UTF-8, which JSON events require."""
    return "standard input" if str(path) == STANDARD_INPUT else os.fsencode(path).decode(errors="replace")


def open_seekable(path: Path) -> io.FileIO:
    """Open a checked `path` as a seekable file, which some formats need. A pipe is spooled first."""
    try:
        file = io.FileIO(os.dup(0) if str(path) == STANDARD_INPUT else path)
    except OSError as error:
        raise StreamclustError(f"cannot read {get_display_name(path)}: {error.strerror}") from None
    if stat.S_ISREG(os.fstat(file.fileno()).st_mode) and not file.tell():
        return file
    with file:
        return spool_to_file(partial(read_descriptor, file.fileno()), get_display_name(path))


class FileView(io.FileIO):
    """A duplicate of `file` with an offset of its own, which a duplicated descriptor alone does not have."""

    def __init__(self, file: io.FileIO) -> None:
        super().__init__(os.dup(file.fileno()))
        self._offset = 0

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or size < 0:
            size = max(0, os.fstat(self.fileno()).st_size - self._offset)
        data = os.pread(self.fileno(), size, self._offset)
        self._offset += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        super().seek(self._offset)
        self._offset = super().seek(offset, whence)
        return self._offset

    def tell(self) -> int:
        return self._offset


def spool_to_file(read: Callable[[int], bytes], name: str) -> io.FileIO:
    """Copy all bytes from `read` to an unlinked temporary file, which cannot outlive the process."""
    try:
        with tempfile.TemporaryFile() as file:
            while data := read(_COPY_BYTES):
                if file.tell() + len(data) > MAX_SPOOL_BYTES:
                    raise StreamclustError(f"{name} holds over {MAX_SPOOL_BYTES >> 30} GiB; save it as a file first")
                file.write(data)
            if not file.tell():
                raise StreamclustError(f"{name} is empty; {FORMAT_HINT}")
            file.seek(0)
            return io.FileIO(os.dup(file.fileno()))
    except OSError as error:
        raise StreamclustError(
            f"cannot copy {name} to a temporary file: {error.strerror}; set TMPDIR to another directory"
        ) from None
