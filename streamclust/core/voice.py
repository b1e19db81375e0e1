"""A voice as it is stored, exported and handed to a pipeline."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from streamclust.core.types import Floats

UNKNOWN = "unknown"
# How many unnamed voices a stream remembers, and for how long after each was last heard.
MAX_DISCOVERED_PER_STREAM = 100
EXPIRY_DAYS = 7
ID_PATTERN = re.compile(r"voice-(\d+)", re.IGNORECASE)


def format_voice_id(number: int) -> str:
    """The id of the voice with this serial number."""
    return f"voice-{number}"


class Voiceprint(NamedTuple):
    """What one voice model knows of a voice: a row for each enrolment or joined voice."""

    embeddings: Floats  # float32, shape (sessions, dimensions), rows of length 1
    seconds: Floats  # float32, shape (sessions,): the speech behind each row


@dataclass(frozen=True, eq=False)
class Voice:
    """An enrolled voice if it has a name or is `ignored`, else a discovered one. It summarises `seconds` of speech.

    `voiceprints` is keyed by the id of the voice model. The speech of an `ignored` voice is given to nobody.
    """

    id: str
    name: str | None
    seconds: float
    voiceprints: Mapping[str, Voiceprint]
    ignored: bool = False


def find_next_voice_number(voices: Iterable[Voice]) -> int:
    """The lowest serial number above those of all these voices' ids."""
    return 1 + max((int(match[1]) for voice in voices if (match := ID_PATTERN.fullmatch(voice.id))), default=0)
