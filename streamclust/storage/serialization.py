"""Serializes voices for the database and for export files."""

from collections.abc import Mapping

import msgspec
import numpy as np

from streamclust.core.voice import Voice, Voiceprint


class PackedVoiceprint(msgspec.Struct, frozen=True):
    """Little-endian float32. `embeddings` has a row for each value of `seconds`."""

    embeddings: bytes
    seconds: bytes


class PackedVoice(msgspec.Struct, frozen=True):
    """A `Voice` with its voiceprints packed."""

    id: str
    name: str | None
    seconds: float
    voiceprints: dict[str, PackedVoiceprint]
    ignored: bool = False


decode_voiceprints = msgspec.msgpack.Decoder(dict[str, PackedVoiceprint]).decode


def encode_voiceprints(voiceprints: Mapping[str, PackedVoiceprint]) -> bytes:
    """Return `voiceprints` as a deterministic MessagePack blob."""
    return msgspec.msgpack.encode(voiceprints, order="deterministic")


def pack_voice(voice: Voice) -> PackedVoice:
    """Return `voice` with its arrays as bytes."""
    voiceprints = {model: pack_voiceprint(voiceprint) for model, voiceprint in voice.voiceprints.items()}
    return PackedVoice(voice.id, voice.name, float(voice.seconds), voiceprints, voice.ignored)


def unpack_voice(packed: PackedVoice) -> Voice:
    """Return `packed` with numpy arrays. Raises ValueError if the array sizes are inconsistent."""
    voiceprints = {model: _unpack_voiceprint(voiceprint) for model, voiceprint in packed.voiceprints.items()}
    return Voice(packed.id, packed.name, packed.seconds, voiceprints, packed.ignored)


def convert_format_1_vector(model: str, vector: bytes, seconds: float, *, named: bool) -> dict[str, PackedVoiceprint]:
    """Return format 1's `vector` as voiceprints. Unless `named`, drop its last value and normalize it."""
    embedding = np.frombuffer(vector, "<f4")
    if not named:
        embedding = embedding[:-1] / max(float(np.linalg.norm(embedding[:-1])), 1e-10)
    return {model: pack_voiceprint(Voiceprint(embedding[None], np.array([seconds])))}


def pack_voiceprint(voiceprint: Voiceprint) -> PackedVoiceprint:
    """Return `voiceprint` with its arrays as bytes."""
    return PackedVoiceprint(*(array.astype("<f4").tobytes() for array in voiceprint))


def _unpack_voiceprint(packed: PackedVoiceprint) -> Voiceprint:
    embeddings, seconds = (
        np.frombuffer(data, "<f4").astype(np.float32) for data in (packed.embeddings, packed.seconds)
    )
    return Voiceprint(embeddings.reshape(len(seconds), -1), seconds)
