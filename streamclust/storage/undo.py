"""The undo stack: the user's last changes, each with the rows that it replaced."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

import msgspec
import numpy as np

from streamclust.core.errors import StreamclustError
from streamclust.core.voice import Voice, Voiceprint
from streamclust.storage.database import JSON_LIST, Database, encode_json_list
from streamclust.storage.names import normalize_name
from streamclust.storage.serialization import encode_voiceprints, pack_voice
from streamclust.storage.voices import VoiceTable, get_expiry_cutoff

MAX_STEPS = 100

ChangeKind = Literal["enrol", "name", "rename", "join", "ignore", "import", "assign"]

_KEY_COLUMNS = "run, stream, segment"
_VALUE_COLUMNS = "time, seconds, speaker, unnamed, confidence, assigned"


class Change(msgspec.Struct):
    """The record of one command. It contains no names.

    `ids` are the enrolled voices that it created or changed, and `joined` is the id that it merged into the first.
    `pieces` are the keys of the rows that it split off. `voices_version` is the first version of the voice table that
    includes it. `speaker` is the target of `assign`.
    """

    step: int
    voices_version: int = msgspec.field(name="edition")
    kind: ChangeKind
    ids: list[str]
    joined: str | None = None
    pieces: list[tuple[str, str, float]] = []
    speaker: str | None = None

    @property
    def voice_ids(self) -> list[str]:
        """The ids whose rows of `voices` it replaced."""
        return [*self.ids, *([self.joined] if self.joined else [])]


class UndoStep:
    """A change in progress."""

    def __init__(self, database: Database, change: Change) -> None:
        self._database, self._change = database, change

    def save_segments(self, condition: str, *values: object) -> None:
        """Save the history rows that match the SQL `condition`, before they are changed."""
        self._database.execute(
            f"INSERT INTO undo_history SELECT {self._change.step}, {_KEY_COLUMNS}, {_VALUE_COLUMNS} "
            f"FROM history WHERE {condition}",
            *values,
        )

    def clear_matches(self, id: str) -> None:
        """Remove the automatic matches of the unnamed voice `id`, which the user has now identified."""
        self.save_segments("unnamed = ?", id)
        self._database.execute("UPDATE history SET speaker = unnamed, unnamed = NULL WHERE unnamed = ?", id)

    def add_piece(self, run: str, stream: str, segment: float) -> None:
        self._change.pieces.append((run, stream, segment))


class UndoStack:
    """At most `MAX_STEPS` changes. They expire like unnamed voices, since they may contain one.

    A change can be undone out of order. The rows that later changes saved are then updated to exclude it.
    """

    def __init__(self, database: Database, voices: VoiceTable) -> None:
        self._database, self._voices = database, voices

    @contextmanager
    def record_step(
        self, kind: ChangeKind, ids: Sequence[str] = (), joined: str | None = None, speaker: str | None = None
    ) -> Iterator[UndoStep]:
        """Open an undoable transaction that may change only the voices `ids` and `joined`."""
        execute = self._database.execute
        with self._database.transaction():
            [(number,)] = execute("SELECT coalesce(max(step), 0) + 1 FROM undo_steps")
            change = Change(number, self._voices.get_version() + 1, kind, list(ids), joined, speaker=speaker)
            saved_ids = encode_json_list(change.voice_ids)
            execute(f"INSERT INTO undo_voices SELECT ?, * FROM voices WHERE id IN {JSON_LIST}", number, saved_ids)
            yield UndoStep(self._database, change)
            execute("INSERT INTO undo_steps VALUES (?, ?, ?)", number, time.time(), _encode_change(change))
            for (step,) in execute("SELECT step FROM undo_steps ORDER BY step DESC LIMIT -1 OFFSET ?", MAX_STEPS):
                self._delete_steps("=", step)

    def get_last_change(self, id: str | None = None) -> Change | None:
        """Return the last change, or the last one of the voice `id`. Of an import, that is this voice's part alone."""
        for change in reversed(self._get_changes()):
            if id is None or id == change.speaker or id == change.joined:
                return change
            if id in change.ids:
                return msgspec.structs.replace(change, ids=[id])
        return None

    def get_restored_voices(self, change: Change) -> list[Voice]:
        """Return the voices of `change` as `restore` would leave them. It omits those that `change` created."""
        voices = {
            voice.id: voice for voice in self._voices.list_replaced_by(change.step) if voice.id in change.voice_ids
        }
        if current := self._compute_unjoined_versions(change).get(None):
            voices[current.id] = current
        return [*voices.values()]

    def restore(self, change: Change) -> None:
        """Undo `change`, a result of `get_last_change`. Segments that have expired are not restored.

        Raises `StreamclustError` if a later change depends on it.
        """
        with self._database.transaction():
            self._restore_voices(change)
            if change.kind == "assign":
                self._restore_assigned_segments(change)
            elif change.kind != "import":
                self._restore_matches(change)
            self._voices.increment_version()
            self._remove_voices(change.step, change.ids)

    def erase(self, ids: Collection[str]) -> None:
        """Delete the changes of the voices `ids`, and those ids from the segments that other changes saved."""
        execute, listed_ids = self._database.execute, encode_json_list(ids)
        erased_segments: set[tuple[str, str, int]] = set()
        self.delete_expired()
        for change in reversed(self._get_changes()):
            if change.kind == "assign":
                # An earlier `assign` of the same segments would give their speech a speaker again.
                segments = self._get_saved_segments(change.step)
                if change.speaker in ids or segments & erased_segments:
                    erased_segments |= segments
                    self._delete_steps("=", change.step)
            elif any(id in ids for id in change.voice_ids):
                self._remove_voices(change.step, ids)
            else:
                execute(f"DELETE FROM undo_history WHERE step = ? AND speaker IN {JSON_LIST}", change.step, listed_ids)
        execute(f"UPDATE undo_history SET speaker = NULL, unnamed = NULL WHERE speaker IN {JSON_LIST}", listed_ids)
        execute(f"UPDATE undo_history SET unnamed = NULL WHERE unnamed IN {JSON_LIST}", listed_ids)

    def delete_expired(self) -> None:
        with self._database.transaction():
            [(step,)] = self._database.execute("SELECT max(step) FROM undo_steps WHERE time <= ?", get_expiry_cutoff())
            self._delete_steps("<=", step)

    def _get_changes(self, after_step: int = 0) -> list[Change]:
        query = "SELECT change FROM undo_steps WHERE step > ? AND time > ? ORDER BY step"
        rows = self._database.execute(query, after_step, get_expiry_cutoff())
        return [msgspec.json.decode(text, type=Change) for (text,) in rows]

    def _get_saved_segments(self, step: int) -> set[tuple[str, str, int]]:
        query = "SELECT run, stream, cast(segment AS INTEGER) FROM undo_history WHERE step = ?"
        return set(self._database.execute(query, step))

    def _compute_unjoined_versions(self, change: Change) -> dict[int | None, Voice]:
        """If the target of a join was changed later, return its versions since then without the joined sessions.

        The key is the step that saved a version, or None for the current one.
        """
        if not change.joined:
            return {}
        [id] = change.ids
        steps = [later.step for later in self._get_changes(change.step) if id in later.voice_ids]
        if not steps:
            return {}
        before, *saved = (
            next(voice for voice in self._voices.list_replaced_by(step) if voice.id == id)
            for step in (change.step, *steps)
        )
        versions: dict[int | None, Voice] = {}
        for step, version in zip([*steps, None], [*saved, self._voices.get(id)], strict=True):
            if not (unjoined := version and _remove_joined_sessions(version, before, saved[0])):
                raise StreamclustError(
                    f"a later change merged or replaced the voiceprints of {self._voices.format_label(id)}, to which "
                    f"{change.joined} was joined; take it back first with `streamclust voices undo {id}`"
                )
            versions[step] = unjoined
        return versions

    def _restore_voices(self, change: Change) -> None:
        execute, versions = self._database.execute, self._compute_unjoined_versions(change)
        for step, voice in versions.items():
            table, condition = ("voices", "1") if step is None else ("undo_voices", f"step = {step}")
            execute(
                f"UPDATE {table} SET seconds = ?, voiceprints = ? WHERE id = ? AND {condition}",
                *(voice.seconds, encode_voiceprints(pack_voice(voice).voiceprints), voice.id),
            )
        ids = encode_json_list(change.voice_ids[1:] if versions else change.voice_ids)
        execute(f"DELETE FROM voices WHERE id IN {JSON_LIST}", ids)
        names = {normalize_name(name) for (name,) in execute("SELECT name FROM voices WHERE name IS NOT NULL")}
        saved = f"FROM undo_voices WHERE step = ? AND id IN {JSON_LIST}"
        for (name,) in execute(f"SELECT name {saved} AND name IS NOT NULL", change.step, ids):
            if normalize_name(name) in names:
                raise StreamclustError(f"another voice is now called {name}; rename that voice first")
        columns = ", ".join(column[1] for column in execute("PRAGMA table_info(voices)"))
        execute(f"INSERT INTO voices SELECT {columns} {saved}", change.step, ids)
        execute("DELETE FROM retired WHERE id = ?", change.joined)

    def _restore_assigned_segments(self, change: Change) -> None:
        execute, segments = self._database.execute, self._get_saved_segments(change.step)
        later_changes = self._get_changes(change.step)
        for later in reversed(later_changes):
            if later.kind == "assign" and segments & self._get_saved_segments(later.step):
                command = f"streamclust voices undo {later.speaker or ''}".strip()
                raise StreamclustError(
                    f"a later `history assign` changed the same segments; take it back first with `{command}`"
                )
        self._database.execute_many(f"DELETE FROM history WHERE ({_KEY_COLUMNS}) = (?, ?, ?)", change.pieces)
        execute(
            f"UPDATE history SET ({_VALUE_COLUMNS}) = ({_qualify_columns('kept', _VALUE_COLUMNS)}) "
            "FROM undo_history AS kept WHERE kept.step = ? "
            f"AND ({_qualify_columns('history', _KEY_COLUMNS)}) = ({_qualify_columns('kept', _KEY_COLUMNS)})",
            change.step,
        )
        # `UndoStep.pin` missed these rows if their voice was named, ignored or joined later.
        for later in later_changes:
            if later.kind not in ("assign", "import"):
                UndoStep(self._database, later).clear_matches(later.voice_ids[-1])

    def _restore_matches(self, change: Change) -> None:
        """Reverse `UndoStep.pin`, also in pieces that a later `assign` cut off, and in the rows that it saved."""
        execute, id = self._database.execute, change.voice_ids[-1]
        segment = "run, stream, cast(segment AS INTEGER)"
        saved = execute(f"SELECT speaker, {segment} FROM undo_history WHERE step = ?", change.step)
        matches = {row[1:]: row[0] for row in saved}
        for table, condition in (("history", "1"), ("undo_history", f"step > {change.step}")) if matches else ():
            rows = execute(
                f"SELECT rowid, {segment} FROM {table} WHERE speaker = ? AND NOT assigned AND {condition}", id
            )
            self._database.execute_many(
                f"UPDATE {table} SET speaker = ?, unnamed = ? WHERE rowid = ?",
                [(matches[row[1:]], id, row[0]) for row in rows if row[1:] in matches],
            )

    def _remove_voices(self, step: int, ids: Collection[str]) -> None:
        """Delete a step, but of an import only the part of the voices `ids`."""
        execute = self._database.execute
        [(text,)] = execute("SELECT change FROM undo_steps WHERE step = ?", step)
        change = msgspec.json.decode(text, type=Change)
        change.ids = [id for id in change.ids if id not in ids]
        if change.kind == "import" and change.ids:
            execute("UPDATE undo_steps SET change = ? WHERE step = ?", _encode_change(change), step)
            execute(f"DELETE FROM undo_voices WHERE step = ? AND id IN {JSON_LIST}", step, encode_json_list(ids))
        else:
            self._delete_steps("=", step)

    def _delete_steps(self, comparison: str, step: int | None) -> None:
        if self._database.execute_and_count(f"DELETE FROM undo_steps WHERE step {comparison} ?", step):
            for table in ("undo_voices", "undo_history"):
                self._database.execute(f"DELETE FROM {table} WHERE step {comparison} ?", step)


def _remove_joined_sessions(voice: Voice, before: Voice, after: Voice) -> Voice | None:
    """Return `voice`, a later version of `after`, without the sessions that a join added to `before` to give `after`.

    None if a session of `after` is no longer in `voice`, because it was merged with another or replaced.
    """
    voiceprints = dict(voice.voiceprints)
    for model_id, joined in after.voiceprints.items():
        if model_id not in voiceprints:
            return None
        rows = [row.tobytes() for row in voiceprints[model_id].embeddings]
        added_later = np.ones(len(rows), bool)
        for row in joined.embeddings:
            matches = [index for index in np.flatnonzero(added_later) if rows[index] == row.tobytes()]
            if not matches:
                return None
            added_later[matches[0]] = False
        later = Voiceprint(*(array[added_later] for array in voiceprints.pop(model_id)))
        if earlier := before.voiceprints.get(model_id):
            voiceprints[model_id] = Voiceprint(*map(np.concatenate, zip(earlier, later, strict=True)))
        elif added_later.any():
            voiceprints[model_id] = later
    seconds = before.seconds + (voice.seconds - after.seconds)
    return replace(voice, seconds=seconds, voiceprints=voiceprints)


def _encode_change(change: Change) -> str:
    return msgspec.json.encode(change).decode()


def _qualify_columns(table: str, columns: str) -> str:
    return ", ".join(f"{table}.{column}" for column in columns.split(", "))
