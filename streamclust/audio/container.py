"""Opening and demuxing of FFmpeg containers, for every kind of source."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import av
from av.container import InputContainer

# Before 19, PyAV refuses a file whose tags are not UTF-8 unless it is told not to. Later ones take no such argument.
_METADATA_OPTIONS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
# An empty protocol whitelist stops a playlist from opening other files. Probing many packets for a codec inside PCM
# takes longer than decoding them. In MPEG-TS, a track that moves to another PID stays the same track.
_OPTIONS = {"protocol_whitelist": "none", "max_probe_packets": "1", "merge_pmt_versions": "1"}


def open_container(source: Any, options: dict[str, str], **open_arguments: Any) -> InputContainer:
    """Open `source`: a file object, or a URL whose protocols `options` allow."""
    # The format is unknown beforehand, so some options go unused. `catch_warnings` is not thread-safe.
    warnings.filterwarnings("ignore", "The demuxer did not use these options", module=__name__)
    return av.open(source, "r", container_options=_OPTIONS | options, **_METADATA_OPTIONS, **open_arguments)


def iter_packets(container: InputContainer) -> Iterator[av.Packet]:
    """Yield the packets of the streams that existed at opening, then an empty flush packet for each stream."""
    # While flushing, PyAV may fail to look up a stream that appeared later.
    with suppress(IndexError):
        yield from container.demux()


def describe_ffmpeg_error(error: av.FFmpegError) -> str:
    """Return the cause of `error` without the URL that its message contains."""
    if isinstance(error, av.ExitError):
        return "timed out waiting for data"
    if isinstance(error, av.InvalidDataError):
        return "the data is not audio in a known format"
    return str(error.strerror)
