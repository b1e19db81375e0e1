"""The unix socket that sends a stream's audio to `streamclust enroll`.

Audio never uses the event socket, which may be group-accessible or on TCP. This socket is in the state directory, with
mode 0600. A client reads one JSON line that lists the streams, writes a line with a stream's name, and then reads
float32 16 kHz samples.
"""

import os
import queue
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from streamclust.core.types import Floats
from streamclust.core.units import SAMPLES_PER_TICK
from streamclust.daemon.streams.sources import Microphone, Source

SOCKET_PATTERN = "listen-*.sock"
MAX_CLIENTS = 4
_MAX_QUEUED_BLOCKS = 600
_TIMEOUT_SECONDS = 60.0
_MAX_ADDRESS_BYTES = 100


class StreamInfo(msgspec.Struct):
    """A stream that a client can request. `device` is the microphone's configured name."""

    stream: str
    microphone: bool
    device: str | None
    paused: bool = False


class EnrollmentServer:
    """Sends the streams' audio to clients. Blocks are dropped for a client whose queue is full."""

    def __init__(self, sources: Mapping[str, Source], is_paused: Callable[[str], bool]) -> None:
        self._sources, self._is_paused = sources, is_paused
        self._clients: dict[queue.Queue[Floats], str] = {}
        self._client_slots = threading.Semaphore(MAX_CLIENTS)

    def broadcast(self, stream: str, samples: Floats) -> None:
        """Queue `samples` for the clients of `stream`, without blocking."""
        for blocks, requested_stream in self._clients.copy().items():
            if requested_stream == stream:
                with suppress(queue.Full):
                    for start in range(0, len(samples), SAMPLES_PER_TICK):
                        blocks.put_nowait(samples[start : start + SAMPLES_PER_TICK])

    @contextmanager
    def serve(self, state_dir: Path, run: str) -> Iterator[None]:
        """Accept clients inside the context. Bind errors are ignored: enrollment needs `state_dir` too."""
        path = state_dir / SOCKET_PATTERN.replace("*", run)
        with socket.socket(socket.AF_UNIX) as server:
            with suppress(OSError):
                _remove_stale_sockets(state_dir)
                with _make_short_address(path) as address:
                    server.bind(address)
                # Connections fail before `listen`, so other users never have access.
                path.chmod(0o600)
                server.listen()
                threading.Thread(target=self._accept_clients, args=(server,), name="enrollment", daemon=True).start()
            try:
                yield
            finally:
                with suppress(OSError):
                    path.unlink()
                    server.shutdown(socket.SHUT_RDWR)

    def _accept_clients(self, server: socket.socket) -> None:
        with suppress(OSError):
            while True:
                connection, _ = server.accept()
                self._client_slots.acquire()
                threading.Thread(
                    target=self._serve_client, args=(connection,), name="enrollment client", daemon=True
                ).start()

    def _describe_stream(self, name: str) -> StreamInfo:
        microphone = source if isinstance(source := self._sources[name], Microphone) else None
        return StreamInfo(
            name, microphone is not None, microphone.device if microphone else None, self._is_paused(name)
        )

    def _serve_client(self, connection: socket.socket) -> None:
        blocks: queue.Queue[Floats] = queue.Queue(_MAX_QUEUED_BLOCKS)
        with connection, connection.makefile("rb") as request, suppress(OSError, queue.Empty):
            connection.settimeout(_TIMEOUT_SECONDS)
            connection.sendall(msgspec.json.encode([*map(self._describe_stream, self._sources)]) + b"\n")
            stream = request.readline(1024).removesuffix(b"\n").decode(errors="replace")
            if stream in self._sources:
                self._clients[blocks] = stream
                while True:
                    connection.sendall(blocks.get(timeout=_TIMEOUT_SECONDS).tobytes())
        self._clients.pop(blocks, None)
        self._client_slots.release()


@contextmanager
def connect(path: Path, timeout: float) -> Iterator[socket.socket]:
    """Yield a connection to the daemon's socket at `path`."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        with _make_short_address(path) as address:
            connection.connect(address)
        yield connection


@contextmanager
def _make_short_address(path: Path) -> Iterator[str]:
    """Yield an address for `path` within the AF_UNIX length limit, through a symlink if necessary."""
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES:
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        link = Path(temporary_directory, "s")
        link.symlink_to(path.parent.absolute())
        yield str(link / path.name)


def _remove_stale_sockets(state_dir: Path) -> None:
    for path in state_dir.glob(SOCKET_PATTERN):
        with suppress(OSError):
            try:
                with connect(path, 0.1):
                    pass
            except ConnectionRefusedError:
                path.unlink()
