"""Enrolled and discovered voices, and their ids."""

import math
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from msgspec.structs import replace

from streamclust.core.errors import StreamclustError
from streamclust.core.voice import EXPIRY_DAYS, MAX_DISCOVERED_PER_STREAM, Voice, format_voice_id
from streamclust.storage.database import JSON_LIST, Database, encode_json_list
from streamclust.storage.names import normalize_name
from streamclust.storage.retention import Retention
from streamclust.storage.schema import PADDING
from streamclust.storage.serialization import (
    PackedVoice,
    decode_voiceprints,
    encode_voiceprints,
    pack_voice,
    unpack_voice,
)

MAX_ENROLLED = 1000

VoiceStatus = Literal["enrolled", "joined", "forgotten", "unnamed"]

_ORDER_BY_ID = "ORDER BY length(id), id"


class VoiceSummary(NamedTuple):
    """A voice's metadata. `models` are the ids of the models for which it has voiceprints.

    `changed` is when it was last enrolled or, for a discovered voice, last heard.
    """

    id: str
    name: str | None
    stream: str | None
    seconds: float
    changed: datetime
    ignored: bool
    models: list[str]


class VoiceTable:
    """The voices of one state directory. Queries exclude expired discovered voices."""

    def __init__(self, database: Database, retention: Retention) -> None:
        self._database, self._retention = database, retention

    def get_version(self) -> int:
        """Return a counter that increases when enrolled or retired voices change. Read it before reading those."""
        return int(self._database.execute("SELECT edition FROM counters")[0][0])

    def increment_version(self) -> None:
        self._database.execute("UPDATE counters SET edition = edition + 1")

    def list_enrolled(self) -> list[Voice]:
        """Return the named and the ignored voices."""
        return self._select("enrolled")

    def list_discovered(self, stream: str | None = None) -> list[Voice]:
        """Return the unnamed voices of `stream`, or of all streams."""
        return self._select("NOT enrolled AND stream = coalesce(?, stream) AND changed > ?", stream, self._get_cutoff())

    def get(self, id: str) -> Voice | None:
        return next(iter(self._select("id = ? AND (enrolled OR changed > ?)", id, self._get_cutoff())), None)

    def list_replaced_by(self, step: int) -> list[Voice]:
        """Return the voices that the undo step `step` saved."""
        return self._select("step = ?", step, table="undo_voices")

    def get_retired_ids(self) -> dict[str, str | None]:
        """Return a map from each retired id to the id that it was joined to, or to None if it was forgotten."""
        successors = dict(self._database.execute("SELECT id, successor FROM retired"))

        def find_final_successor(id: str | None) -> str | None:
            while id in successors:
                id = successors[id]
            return id

        return {id: find_final_successor(id) for id in successors}

    def get_aliases(self, id: str) -> list[str]:
        """Return `id` and the ids that were joined to it."""
        return [id, *(alias for alias, successor in self.get_retired_ids().items() if successor == id)]

    def get_status(self, id: str) -> VoiceStatus:
        """Return whether `id` is enrolled, joined, forgotten or unnamed."""
        if successors := self._database.execute("SELECT successor FROM retired WHERE id = ?", id):
            return "joined" if successors[0][0] else "forgotten"
        return "enrolled" if self._database.execute("SELECT 1 FROM voices WHERE id = ? AND enrolled", id) else "unnamed"

    def get_identities(self) -> dict[str, tuple[str | None, str | None]]:
        """Return the current `(id, name)` of each enrolled or retired id. Both are None for an ignored voice."""
        rows = self._database.execute("SELECT id, name, ignored FROM voices WHERE enrolled")
        identities = {id: (None, None) if ignored else (id, name) for id, name, ignored in rows}
        return identities | {
            id: identities.get(successor, (successor, None)) for id, successor in self.get_retired_ids().items()
        }

    def format_label(self, id: str) -> str:
        """Return "name (id)" for messages, or `id` if the voice has no name."""
        voice = self.get(id)
        return f"{voice.name} ({id})" if voice and voice.name else id

    def list_summaries(self) -> list[VoiceSummary]:
        rows = self._database.execute(
            "SELECT id, name, stream, seconds, changed, ignored, voiceprints FROM voices "
            f"WHERE enrolled OR changed > ? {_ORDER_BY_ID}",
            self._get_cutoff(),
        )
        return [
            VoiceSummary(
                id,
                name,
                stream,
                seconds,
                datetime.fromtimestamp(changed, UTC),
                bool(ignored),
                [*decode_voiceprints(data)],
            )
            for id, name, stream, seconds, changed, ignored, data in rows
        ]

    def find(self, name_or_id: str) -> Voice | None:
        """Return the voice with this name or id, ignoring case, or None."""
        key = normalize_name(name_or_id)
        names = self._database.execute("SELECT id, name FROM voices WHERE enrolled AND name IS NOT NULL")
        return self.get(next((id for id, name in names if normalize_name(name) == key), key))

    def reserve_ids(self, count: int = 1, *, after: int = 0) -> list[str]:
        """Reserve and return `count` unused ids with numbers above `after`. They are never issued again."""
        with self._database.transaction():
            self._database.execute("UPDATE counters SET last_id = max(last_id, ?) + ?", after, count)
            [(last_number,)] = self._database.execute("SELECT last_id FROM counters")
        return [format_voice_id(number) for number in range(last_number - count + 1, last_number + 1)]

    def save_enrolled(self, voice: Voice) -> None:
        """Insert the named or ignored `voice`, or replace the row with its id."""
        with self._database.transaction():
            others = self._database.execute("SELECT name FROM voices WHERE enrolled AND id != ?", voice.id)
            if voice.name and (voice.name,) in others:
                raise StreamclustError(f"another voice is already called {voice.name}")
            if len(others) >= MAX_ENROLLED:
                raise StreamclustError(f"at most {MAX_ENROLLED} voices can be enrolled; forget some first")
            self._insert_or_replace(pack_voice(voice), None, None, time.time())
            self.increment_version()

    def save_discovered(
        self, stream: str, voices: Iterable[Voice], *, heard: float | None = None, run: str | None = None
    ) -> None:
        """Store `voices` as heard at `heard` (default: now), and evict the stream's oldest beyond the limit.

        Stored voiceprints of other models are kept. Enrolled and retired ids are skipped, so a late write never
        overrides a user's edit.
        """
        execute, heard = self._database.execute, time.time() if heard is None else heard
        with self._database.transaction():
            for voice in voices:
                is_reserved_query = (
                    "SELECT 1 FROM voices WHERE id = ?1 AND enrolled UNION SELECT 1 FROM retired WHERE id = ?1"
                )
                if voice.name or voice.ignored or execute(is_reserved_query, voice.id):
                    continue
                packed, first_run = pack_voice(voice), run
                if stored := execute("SELECT run, voiceprints FROM voices WHERE id = ?", voice.id):
                    [(first_run, data)] = stored
                    packed = replace(packed, voiceprints=decode_voiceprints(data) | packed.voiceprints)
                self._insert_or_replace(packed, stream, first_run, heard)
            execute(
                "DELETE FROM voices WHERE id IN (SELECT id FROM voices WHERE NOT enrolled AND stream = ? "
                "ORDER BY changed DESC, seconds DESC LIMIT -1 OFFSET ?)",
                stream,
                MAX_DISCOVERED_PER_STREAM,
            )

    def delete_discovered(self, ids: Iterable[str], run: str) -> None:
        """Delete the discovered voices `ids`, but only those that `run` created."""
        self._database.execute(
            f"DELETE FROM voices WHERE id IN {JSON_LIST} AND run = ? AND NOT enrolled", encode_json_list(ids), run
        )

    def delete_expired(self) -> None:
        """Delete the expired discovered voices, or all of them without `remember_voices`."""
        self._database.execute("DELETE FROM voices WHERE NOT enrolled AND changed <= ?", self._get_cutoff())

    def retire(self, id: str, successor: str | None) -> None:
        """Delete the row of `id` and block its reuse. `Store.forget` and `Store.enroll` also update the history."""
        execute = self._database.execute
        with self._database.transaction():
            execute("REPLACE INTO retired VALUES (?, ?)", id, successor)
            self.increment_version()
            execute("DELETE FROM voices WHERE id = ?", id)

    def _get_cutoff(self) -> float:
        return get_expiry_cutoff() if self._retention.get_policy().remember_voices else math.inf

    def _insert_or_replace(self, voice: PackedVoice, stream: str | None, run: str | None, changed: float) -> None:
        self._database.execute(
            f"REPLACE INTO voices VALUES (?, ?, ?, ?, ?, ?, ?, {PADDING}, ?, ?)",
            *(voice.id, stream, run, changed, voice.seconds, bool(voice.name) or voice.ignored, voice.ignored),
            *(voice.name, encode_voiceprints(voice.voiceprints)),
        )

    def _select(self, condition: str, *values: object, table: str = "voices") -> list[Voice]:
        rows = self._database.execute(
            f"SELECT id, name, seconds, voiceprints, ignored FROM {table} WHERE {condition} {_ORDER_BY_ID}", *values
        )
        return [
            unpack_voice(PackedVoice(id, name, seconds, decode_voiceprints(voiceprints), bool(ignored)))
            for id, name, seconds, voiceprints, ignored in rows
        ]


def get_expiry_cutoff() -> float:
    """Return the Unix time before which a discovered voice's last speech makes it expired."""
    return time.time() - EXPIRY_DAYS * 86400
