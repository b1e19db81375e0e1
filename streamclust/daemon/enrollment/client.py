"""Audio for `enroll`: from the running daemon if it holds the microphone, else from the microphone itself."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import BinaryIO

import msgspec
import numpy as np

from streamclust.audio.live.microphone import record_microphone
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import Settings
from streamclust.core.types import Floats
from streamclust.core.units import SAMPLES_PER_TICK
from streamclust.daemon.enrollment.server import SOCKET_PATTERN, StreamInfo, connect

_TIMEOUT_SECONDS = 5.0


@dataclass(frozen=True)
class EnrollmentAudio:
    """An unbounded iterable of float32 16 kHz mono blocks. `origin` describes the source for the user."""

    origin: str
    blocks: Iterator[Floats]

    def __iter__(self) -> Iterator[Floats]:
        return self.blocks


@contextmanager
def open_enrollment_audio(
    settings: Settings, stream: str | None = None, device: str | None = None
) -> Iterator[EnrollmentAudio]:
    """Open a daemon's `stream` or the microphone `device`; with neither, the microphone in use.

    Only daemons of `settings.state_dir` are queried. Raises `StreamclustError` if the stream is paused, and during
    iteration if the source is lost.
    """
    with ExitStack() as stack:
        candidates: list[tuple[StreamInfo, socket.socket, BinaryIO]] = []
        for path in sorted(settings.state_dir.glob(SOCKET_PATTERN)):
            try:
                connection = stack.enter_context(connect(path, _TIMEOUT_SECONDS))
                reply = stack.enter_context(connection.makefile("rb"))
                stream_infos = msgspec.json.decode(reply.readline(), type=list[StreamInfo])
            except (OSError, msgspec.DecodeError):
                continue
            candidates += [(info, connection, reply) for info in stream_infos]
        if selected := _select_stream([info for info, _, _ in candidates], stream, device):
            if selected.paused:
                raise StreamclustError(
                    f"the stream {selected.stream} is paused; run `streamclust resume`, or give a FILE"
                )
            _, connection, audio = next(entry for entry in candidates if entry[0] is selected)
            connection.sendall(selected.stream.encode() + b"\n")
            yield EnrollmentAudio(
                f"stream {selected.stream} of the running daemon", _receive_blocks(audio, selected.stream)
            )
        else:
            channel = settings.channel if isinstance(settings.channel, int) else None
            blocks = stack.enter_context(closing(record_microphone(device, channel)))
            origin = f"the microphone {device}" if device else "the default microphone"
            yield EnrollmentAudio(origin, (block.samples for block in blocks))


def _select_stream(stream_infos: list[StreamInfo], stream: str | None, device: str | None) -> StreamInfo | None:
    """Return the daemon's matching stream, or None if no daemon has the microphone open."""
    if stream is not None:
        if named := [info for info in stream_infos if info.stream == stream]:
            return named[0]
        if not stream_infos:
            raise StreamclustError("no daemon is running; start `streamclust run`, or leave out --stream")
        raise StreamclustError(f"the daemon has no stream {stream}; it has {', '.join(o.stream for o in stream_infos)}")
    microphones = [info for info in stream_infos if info.microphone and device in (None, info.device)]
    if len(microphones) > 1:
        raise StreamclustError(
            f"the daemon has several microphones; choose one with --stream: {', '.join(o.stream for o in microphones)}"
        )
    return microphones[0] if microphones else None


def _receive_blocks(reply: BinaryIO, stream: str) -> Iterator[Floats]:
    block_bytes = 4 * SAMPLES_PER_TICK
    try:
        while len(data := reply.read(block_bytes)) == block_bytes:
            yield np.frombuffer(data, np.float32)
    except OSError:
        raise StreamclustError(
            f"no audio received on stream {stream} within timeout={_TIMEOUT_SECONDS:g} s; see `streamclust status`"
        ) from None
    raise StreamclustError(f"the daemon stopped sending stream {stream}; see `streamclust status`")
