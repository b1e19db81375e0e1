"""The pause file in the state directory, which daemons poll."""

import fcntl
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Self, TypeVar

import msgspec
from msgspec.structs import replace

from streamclust.audio.clock import read_clock
from streamclust.core.atomic_files import atomic_write
from streamclust.core.errors import StreamclustError

FILE_NAME = "pauses.json"

T = TypeVar("T")


class Pause(msgspec.Struct, frozen=True):
    """A pause until the Unix time `until`, or indefinite if None.

    `deadline` is the same instant on the monotonic clock. It applies during boot `boot`, so clock changes have no
    effect.
    """

    until: float | None = None
    deadline: float = 0.0
    boot: str = ""

    @classmethod
    def from_duration(cls, seconds: float | None) -> Self:
        """Return a pause of `seconds` from now, rounded up to a whole second, or an indefinite one for None."""
        if seconds is None:
            return cls()
        until = math.ceil(time.time() + seconds)
        return cls(until, read_clock() + until - time.time(), _get_boot_id())

    def get_remaining_seconds(self) -> float:
        """Return the seconds until the pause ends, which are negative afterwards."""
        if self.until is None:
            return math.inf
        return self.deadline - read_clock() if self.boot and self.boot == _get_boot_id() else self.until - time.time()


class Pauses(msgspec.Struct, frozen=True):
    """`all` applies to every stream except `exempt`, including streams that are added later.

    `request_times` has the time of the last `pause` command for each stream, and under "" for all streams. A stalled
    daemon uses it to detect a pause that has already ended.
    """

    all: Pause | None = None
    exempt: frozenset[str] = frozenset()
    streams: dict[str, Pause] = {}
    request_times: dict[str, float] = {}

    def get_request_time(self, stream: str) -> float:
        """Return the time of the last `pause` command that covered `stream`, or 0."""
        return max(self.request_times.get(stream, 0.0), self.request_times.get("", 0.0))

    def get_pause(self, stream: str) -> Pause | None:
        """Return the longest active pause of `stream`, or None."""
        pauses = (self.streams.get(stream), None if stream in self.exempt else self.all)
        active = (pause for pause in pauses if pause and pause.get_remaining_seconds() > 0)
        return max(active, key=Pause.get_remaining_seconds, default=None)

    def replace_pause(self, stream: str | None, pause: Pause | None) -> "Pauses":
        """Return a copy with `pause` for `stream` (None: all). Pausing all keeps the per-stream pauses."""
        stream_pauses = {
            name: entry for name, entry in self.streams.items() if name != stream and entry.get_remaining_seconds() > 0
        }
        if stream is None:
            return Pauses(pause, streams=stream_pauses if pause else {})
        exempt = self.exempt | {stream} if self.all else frozenset()
        return Pauses(self.all, exempt, stream_pauses | ({stream: pause} if pause else {}))


def read_pauses(directory: Path) -> Pauses | None:
    """Return the stored pauses, or None without a file. Raises `StreamclustError` if it is unreadable."""
    path = directory / FILE_NAME
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_uid != os.geteuid():
                raise StreamclustError(f"{path} belongs to another user; delete it")
            return msgspec.json.decode(file.read(), type=Pauses)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise StreamclustError(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise StreamclustError(f"{path} is damaged; `streamclust pause` or `streamclust resume` replaces it") from None


def get_pauses_fingerprint(directory: Path) -> tuple[int, int] | None:
    """Return the pause file's inode and ctime, to detect changes without reading it."""
    try:
        status = os.stat(f"{directory}/{FILE_NAME}")  # noqa: PTH116 (pathlib would take longer than the call)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


def update_pauses(directory: Path, stream: str | None, pause: Pause | None) -> Pauses:
    """Apply `Pauses.replace_pause` to the file and return the result. Requires the directory's owner."""
    with _lock_directory(directory, create=True):
        try:
            pauses = read_pauses(directory) or Pauses()
        except StreamclustError:
            if stream is not None:
                raise
            pauses = Pauses()
        request_times = pauses.request_times | ({stream or "": time.time()} if pause else {})
        _write_pauses(directory, pauses := replace(pauses.replace_pause(stream, pause), request_times=request_times))
    return pauses


def revert_stream_pause(directory: Path, stream: str, previous: Pauses) -> None:
    """Give `stream` the entries that it has in `previous`, and leave those of the other streams."""

    def revert_entry(current: dict[str, T], earlier: dict[str, T]) -> dict[str, T]:
        kept = {name: value for name, value in current.items() if name != stream}
        return kept | ({stream: earlier[stream]} if stream in earlier else {})

    with _lock_directory(directory, create=False):
        pauses = read_pauses(directory) or Pauses()
        exempt = pauses.exempt - {stream} | previous.exempt & {stream}
        request_times = revert_entry(pauses.request_times, previous.request_times)
        _write_pauses(
            directory, Pauses(pauses.all, exempt, revert_entry(pauses.streams, previous.streams), request_times)
        )


def restore_pauses(directory: Path, pauses: Pauses) -> None:
    """Recreate a deleted pause file, if `directory` exists and has no newer one."""
    with suppress(StreamclustError), _lock_directory(directory, create=False):
        if read_pauses(directory) is None:
            _write_pauses(directory, pauses)


def _write_pauses(directory: Path, pauses: Pauses) -> None:
    with atomic_write(directory / FILE_NAME, private=True) as file:
        file.write(msgspec.json.encode(pauses))


@contextmanager
def _lock_directory(directory: Path, *, create: bool) -> Iterator[None]:
    try:
        if create:
            directory.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(directory, os.O_RDONLY)
    except OSError as error:
        raise StreamclustError(f"cannot use the state directory {directory}: {error.strerror}") from None
    try:
        # A root-owned directory that others can write to, such as a container volume, is allowed.
        if os.fstat(descriptor).st_uid not in (os.geteuid(), 0):
            raise StreamclustError(f"{directory} belongs to another user; only that user can pause and resume")
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@cache
def _get_boot_id() -> str:
    """Return the kernel's boot id, or "" if it is unavailable."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""
