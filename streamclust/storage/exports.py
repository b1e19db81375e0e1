"""The export format for enrolled voices: versioned JSON with base64 arrays."""

from collections.abc import Iterable
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
import numpy as np

from streamclust.core.atomic_files import atomic_write
from streamclust.core.errors import StreamclustError
from streamclust.core.voice import ID_PATTERN, Voice
from streamclust.storage.legacy.frames import add_missing_voiceprints
from streamclust.storage.names import normalize_name, validate_name
from streamclust.storage.serialization import (
    PackedVoice,
    PackedVoiceprint,
    convert_format_1_vector,
    pack_voice,
    unpack_voice,
)
from streamclust.storage.voices import MAX_ENROLLED

FORMAT = "streamclust voices"
VERSION = 3
MAX_BYTES = 2**30

_VoiceRecord = TypeVar("_VoiceRecord")


class _Header(msgspec.Struct):
    format: str
    version: int


class _Export(_Header, Generic[_VoiceRecord]):
    voices: list[_VoiceRecord]


class _Format1Voice(msgspec.Struct):
    id: str
    name: str | None
    seconds: float
    model: str
    frame_values: int
    vector: bytes
    frames: bytes | None

    def migrate(self) -> PackedVoice:
        voiceprints = convert_format_1_vector(self.model, self.vector, self.seconds, named=True)
        voiceprints = add_missing_voiceprints(voiceprints, self.frames, self.frame_values)
        return PackedVoice(self.id, self.name, self.seconds, voiceprints)


class _Format2Voice(msgspec.Struct):
    id: str
    name: str | None
    seconds: float
    voiceprints: dict[str, PackedVoiceprint]
    frame_values: int
    frames: bytes | None
    ignored: bool = False

    def migrate(self) -> PackedVoice:
        voiceprints = add_missing_voiceprints(self.voiceprints, self.frames, self.frame_values)
        return PackedVoice(self.id, self.name, self.seconds, voiceprints, self.ignored)


def write_voices(path: Path, voices: Iterable[Voice]) -> None:
    """Write `voices` to `path` atomically, with mode 0600."""
    with atomic_write(path, private=True) as file:
        file.write(msgspec.json.encode(_Export(FORMAT, VERSION, [*map(pack_voice, voices)])) + b"\n")


def read_voices(path: Path) -> list[Voice]:
    """Read and validate the export file at `path`."""
    data = _read_file(path)
    try:
        header = msgspec.json.decode(data, type=_Header)
    except (ValueError, RecursionError):
        header = None
    if header is None or header.format != FORMAT:
        raise StreamclustError(f"{path} is not a whole file of voices; make one with `streamclust voices export`")
    if header.version > VERSION:
        raise StreamclustError(f"{path} was written by a newer streamclust (format {header.version}); upgrade")
    try:
        voices = [_unpack_and_validate(packed) for packed in _decode_voices(data, header.version)]
        if len(voices) > MAX_ENROLLED:
            raise ValueError(f"it has {len(voices)} voices, more than {MAX_ENROLLED}")
        if len({key for voice in voices for key in (voice.id, normalize_name(voice.name or ""))}) < 2 * len(voices):
            raise ValueError("two voices have the same name or id")
    except (ValueError, StreamclustError) as error:
        raise StreamclustError(f"{path} is damaged: {error}; export the voices again") from None
    return voices


def _read_file(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise StreamclustError(f"{path} is too large to be a file of voices (over {MAX_BYTES >> 20} MiB)")
        return path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise StreamclustError(f"cannot read {path}: {error.strerror}") from None


def _decode_voices(data: bytes, version: int) -> list[PackedVoice]:
    if version == 1:
        return [voice.migrate() for voice in msgspec.json.decode(data, type=_Export[_Format1Voice]).voices]
    if version == 2:
        return [voice.migrate() for voice in msgspec.json.decode(data, type=_Export[_Format2Voice]).voices]
    return msgspec.json.decode(data, type=_Export[PackedVoice]).voices


def _unpack_and_validate(packed: PackedVoice) -> Voice:
    voice = unpack_voice(msgspec.structs.replace(packed, name=validate_name(packed.name or "")))
    if not ID_PATTERN.fullmatch(voice.id) or len(voice.id) > 24:
        raise ValueError(f"{voice.name} has a bad id {voice.id!r}")
    if not 0 < voice.seconds < 1e9:
        raise ValueError(f"{voice.name} has a bad length of speech: seconds={voice.seconds}")
    arrays = [array for voiceprint in voice.voiceprints.values() for array in voiceprint]
    if not arrays or any(not array.size or not np.isfinite(array).all() for array in arrays):
        raise ValueError(f"the voiceprint of {voice.name} is missing or is not numbers")
    if any((voiceprint.seconds <= 0).any() for voiceprint in voice.voiceprints.values()):
        raise ValueError(f"{voice.name} has a bad length of speech: a voiceprint has seconds <= 0")
    return voice
