"""Detection of truncated files, which FFmpeg reads without an error."""

import os
from collections.abc import Iterable
from typing import BinaryIO, Literal

import av
from av.container import InputContainer

# These declare their duration in the header. For others FFmpeg may estimate it from the bit rate.
_FORMATS_WITH_DURATION = {"flac", "mov", "matroska", "aiff", "au", "caf", "avi", "asf"}
_TOLERANCE_SECONDS = 0.3
# A program that writes WAV to a pipe cannot know the size, and declares about 2 or 4 GiB.
_PLACEHOLDER_SIZES = (range(0x7FFF0000, 0x80010000), range(0xFFFF0000, 0x100000000))
_MAX_PACKET_BYTES = 1 << 18
_OGG_PAGE_BYTES = 65307
_OGG_LAST_PAGE = 4


def is_truncated(file: BinaryIO, container: InputContainer, last_packets: Iterable[av.Packet]) -> bool:
    """Return whether a fully read `file` is truncated. `last_packets` has the last packet of each track."""
    format_name = container.format.name.split(",")[0]
    if format_name in ("wav", "ogg"):
        size = os.fstat(file.fileno()).st_size
        return _is_wav_truncated(file, size) if format_name == "wav" else _is_ogg_truncated(file, size)
    # An MP3 file has a start time only if it has the header that also gives its length.
    if not container.duration or not (
        format_name in _FORMATS_WITH_DURATION or (format_name == "mp3" and container.start_time)
    ):
        return False
    ends = [
        float((packet.pts + (packet.duration or 0)) * packet.time_base)
        for packet in last_packets
        if packet.pts is not None
    ]
    return bool(ends) and max(ends) < container.duration / av.time_base - _TOLERANCE_SECONDS


def has_program_change(file: BinaryIO, container: InputContainer, last_packet_offset: int) -> bool:
    """Return whether an MPEG-TS `file` continues past `last_packet_offset` with unknown tracks."""
    size = os.fstat(file.fileno()).st_size
    return container.format.name == "mpegts" and size - last_packet_offset > max(size // 20, _MAX_PACKET_BYTES)


def _is_wav_truncated(file: BinaryIO, size: int) -> bool:
    file.seek(0)
    header = file.read(28)
    byte_order: Literal["big", "little"] = "big" if header.startswith(b"RIFX") else "little"
    declared_size = int.from_bytes(header[20:28] if header.startswith(b"RF64") else header[4:8], byte_order)
    # The declared size should exclude the first 8 bytes, but some programs count them.
    return declared_size > size and not any(declared_size in sizes for sizes in _PLACEHOLDER_SIZES)


def _is_ogg_truncated(file: BinaryIO, size: int) -> bool:
    """Return whether the last page is incomplete, or lacks the end-of-stream flag."""
    file.seek(max(0, size - _OGG_PAGE_BYTES))
    _, found, page = file.read().rpartition(b"OggS\0")
    if not found:
        return False
    if len(page) < 22 or not page[0] & _OGG_LAST_PAGE:
        return True
    body = 22 + page[21]
    return len(page) < body + sum(page[22:body])
