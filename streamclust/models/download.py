"""Downloading the pretrained models: concurrently, verified, and once however many processes need them.

Beside each model `NAME` are `.NAME.lock`, which the downloading process holds, `.NAME.partial`, which it writes, and
`.NAME.failed`, whose modification time is that of the last failed automatic download.
"""

import fcntl
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import BinaryIO

from streamclust.core.errors import StreamclustError
from streamclust.models import files
from streamclust.models.files import HubFile

RETRY_INTERVAL_SECONDS = 86_400
# An automatic download fails unless it receives `MIN_PROGRESS_BYTES` within each `PROGRESS_TIMEOUT_SECONDS`.
PROGRESS_TIMEOUT_SECONDS = 8.0
MIN_PROGRESS_BYTES = 250_000
_POLL_SECONDS = 0.05


def find_missing_files(voice_model: str) -> list[HubFile]:
    """Return the files to download automatically: none unless `voice_model` is `auto`, and none that failed today."""
    if voice_model != "auto" or not files.has_onnx_runtime():
        return []
    missing_files = [file for file in files.MODEL_FILES if _is_download_due(file)]
    return [] if not missing_files or _is_offline() else missing_files


def download_files(
    hub_files: Iterable[HubFile],
    *,
    automatic: bool = False,
    on_progress: Callable[[int], object] = lambda byte_count: None,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> dict[HubFile, str]:
    """Install each of `hub_files` independently. Return the error message of each that failed.

    A file is replaced only by a complete one with the pinned SHA-256. An `automatic` download has a progress timeout,
    and records its failure for `find_missing_files`. `on_progress` receives the total number of bytes so far.
    """
    errors: dict[HubFile, str] = {}
    byte_counts: dict[HubFile, int] = {}
    with ExitStack() as stack:
        pending = {file: stack.enter_context(closing(_download_file(file, automatic))) for file in hub_files}
        while pending and not is_cancelled():
            for file in list(pending):
                try:
                    byte_counts[file] = next(pending[file])
                    continue
                except StopIteration:
                    pass
                except StreamclustError as error:
                    errors[file] = str(error)
                except OSError as error:
                    errors[file] = f"cannot write in {files.get_model_directory()}: {error.strerror}"
                del pending[file]
                byte_counts[file] = file.size
            on_progress(sum(byte_counts.values()))
            time.sleep(_POLL_SECONDS)
    return errors


class _ProgressMonitor:
    """Measures a partial file, whichever process writes it. With `has_timeout`, it raises once growth is too slow."""

    def __init__(self, partial_path: Path, has_timeout: bool) -> None:
        self._partial_path, self._has_timeout = partial_path, has_timeout
        self._byte_count = self._checkpoint_byte_count = 0
        self._checkpoint_time = time.monotonic()

    def poll_byte_count(self) -> int:
        with suppress(FileNotFoundError):
            self._byte_count = self._partial_path.stat().st_size
        # The count falls when this process restarts a download that another abandoned.
        if not 0 <= self._byte_count - self._checkpoint_byte_count < MIN_PROGRESS_BYTES:
            self._checkpoint_byte_count, self._checkpoint_time = self._byte_count, time.monotonic()
        if self._has_timeout and time.monotonic() - self._checkpoint_time > PROGRESS_TIMEOUT_SECONDS:
            raise StreamclustError(
                f"under {MIN_PROGRESS_BYTES:,} bytes received within timeout={PROGRESS_TIMEOUT_SECONDS:g} s"
            )
        return self._byte_count


def _download_file(file: HubFile, automatic: bool) -> Generator[int, None, None]:
    """Install `file`, or wait for the process that is doing so. Yield the byte count instead of blocking."""
    path, partial_path = files.get_install_path(file), _get_sidecar_path(file, "partial")
    monitor = _ProgressMonitor(partial_path, has_timeout=automatic)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _get_sidecar_path(file, "lock").open("ab") as lock_file:
        try:
            while not _try_lock(lock_file):
                yield monitor.poll_byte_count()
            # The previous holder of the lock may have installed the file, or recorded a failure.
            if _is_download_due(file) if automatic else not (path.is_file() and files.is_published(path, [file])):
                yield from _install_file(file, partial_path, monitor)
                _get_sidecar_path(file, "failed").unlink(missing_ok=True)
        except (StreamclustError, OSError):
            if automatic:
                with suppress(OSError):
                    _get_sidecar_path(file, "failed").touch()
            raise


def _install_file(file: HubFile, partial_path: Path, monitor: _ProgressMonitor) -> Generator[int, None, None]:
    """Download `file` into `partial_path`, verify it, and rename it. The caller holds the lock."""
    arguments = file.repository, file.revision, file.name, str(file.size)
    command = [sys.executable, "-P", "-m", "streamclust.models.hub_request", *arguments]
    partial_path.unlink(missing_ok=True)  # The child of a killed process may still be writing to it.
    try:
        with (
            partial_path.open("xb") as partial_file,
            tempfile.TemporaryFile(dir=partial_path.parent) as error_file,
            subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=partial_file, stderr=error_file, process_group=0
            ) as child,
        ):
            try:
                while child.poll() is None:
                    yield monitor.poll_byte_count()
            finally:
                child.kill()
            if child.returncode:
                error_file.seek(0)
                lines = error_file.read().decode(errors="replace").splitlines()
                raise StreamclustError(lines[-1] if lines else f"the download exited with status {child.returncode}")
            os.fsync(partial_file)
        _verify_file(file, partial_path)
        partial_path.replace(files.get_install_path(file))
    finally:
        partial_path.unlink(missing_ok=True)


def _verify_file(file: HubFile, path: Path) -> None:
    size = path.stat().st_size
    if size > file.size:
        raise StreamclustError(f"the server sent the wrong file: over {file.size:,} bytes")
    if size < file.size:
        raise StreamclustError(f"the download is truncated, or the wrong file: {size:,} of {file.size:,} bytes")
    if not files.is_published(path, [file]):
        raise StreamclustError("the server sent the wrong file: its SHA-256 differs")


def _is_download_due(file: HubFile) -> bool:
    """Return whether `file` is missing and no automatic download of it failed within `RETRY_INTERVAL_SECONDS`."""
    if files.find_installed_path(file):
        return False
    try:
        failure_time = _get_sidecar_path(file, "failed").stat().st_mtime
    except OSError:
        return True
    return abs(time.time() - failure_time) >= RETRY_INTERVAL_SECONDS  # The clock may have been set back.


def _is_offline() -> bool:
    from huggingface_hub import constants

    return constants.HF_HUB_OFFLINE


def _try_lock(lock_file: BinaryIO) -> bool:
    try:
        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _get_sidecar_path(file: HubFile, suffix: str) -> Path:
    return files.get_model_directory() / f".{file.local_name}.{suffix}"
