"""Writes the segment history, and applies revisions and user corrections to it."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from functools import cache

import msgspec

from streamclust.events import SPEECH_CONDITIONS, AnyEvent, Revision, Segment
from streamclust.storage.database import JSON_LIST, encode_json_list
from streamclust.storage.queries import BATCH_ROWS, HistoryQueries, to_timestamp_range
from streamclust.storage.undo import Change, UndoStep
from streamclust.storage.voices import VoiceStatus

# The pieces of a split segment n are numbered n, n + step, n + 2 * step and so on.
_PIECE_STEP = 2**-16
_MIN_PIECE_SECONDS = 0.001
_PIECES_CONDITION = "run = ?1 AND stream = ?2 AND segment >= ?3 AND segment < ?3 + 1"


class History(HistoryQueries):
    """The stored segments. Rows contain ids and no names, so renaming and forgetting apply retroactively.

    Events change only the rows of their own run, and never a row that the user assigned.
    """

    def record(self, events: Iterable[AnyEvent]) -> None:
        """Insert the segments and apply the revisions in `events`, in order and in one transaction.

        Segments that end in the future, from audio that was faster than real time, are shifted to end now.
        """
        events, now = list(events), time.time()
        lead_seconds: defaultdict[str, float] = defaultdict(float)
        for event in events:
            if isinstance(event, Segment):
                end_time = event.time.timestamp() + event.end - event.start
                lead_seconds[event.stream] = max(lead_seconds[event.stream], end_time - now)
        with self._database.transaction():
            get_status, version = cache(self._voices.get_status), self._voices.get_version()
            for event in events:
                if isinstance(event, Segment):
                    start_time = event.time.timestamp() - lead_seconds[event.stream]
                    self._insert_segment(event, start_time, get_status, version)
                elif isinstance(event, Revision):
                    self._apply_revision(event, get_status, version)

    def mark_archive(self, run: str) -> None:
        """Count the retention of `run` from now instead of from its segments' times."""
        self._database.execute("REPLACE INTO archives VALUES (?, ?)", run, time.time())

    def prune(self) -> bool:
        """Delete a batch of expired segments. Return True if none remain."""
        execute, cutoff = self._database.execute, self._retention.get_history_cutoff()
        is_expired = "time < ?1 AND run NOT IN (SELECT run FROM archives WHERE stored >= ?1)"
        with self._database.transaction():
            deleted = self._database.execute_and_count(
                f"DELETE FROM history WHERE rowid IN (SELECT rowid FROM history WHERE {is_expired} LIMIT {BATCH_ROWS})",
                cutoff,
            )
            if deleted and not execute("SELECT 1 FROM history LIMIT 1"):
                # Unlike deleting rows, this also overwrites the unused space of the pages that are left.
                execute("DELETE FROM history")
            if deleted < BATCH_ROWS:
                execute(f"DELETE FROM undo_history WHERE {is_expired}", cutoff)
                execute("DELETE FROM archives WHERE stored < ?", cutoff)
        return deleted < BATCH_ROWS

    def assign(self, step: UndoStep, id: str | None, since: datetime, until: datetime, stream: str | None) -> float:
        """Assign the speech in a time range to voice `id` or None, splitting segments. Return its seconds."""
        first, last = to_timestamp_range(since, until)
        margin, execute = _MIN_PIECE_SECONDS, self._database.execute
        in_range = (
            f"time >= ?1 - ?3 AND time < ?2 - {margin} AND time + seconds > ?1 + {margin} "
            f"AND stream = coalesce(?4, stream) AND +condition IN {SPEECH_CONDITIONS}"
        )
        values = first, last, self._get_max_duration(), stream
        step.save_segments(in_range, *values)
        for cut_time in (first, last):
            crossing = f"{in_range} AND time < ?5 - {margin} AND time + seconds > ?5 + {margin}"
            for (row,) in execute(f"SELECT rowid FROM history WHERE {crossing}", *values, cut_time):
                step.add_piece(*self._split_row(row, cut_time))
        execute(
            f"UPDATE history SET speaker = ?5, unnamed = NULL, confidence = 1, assigned = 1 WHERE {in_range}",
            *values,
            id,
        )
        return float(execute(f"SELECT total(seconds) FROM history WHERE {in_range}", *values)[0][0])

    def list_matched_ids_since(self, version: int, id: str | None) -> list[str]:
        """Return the unnamed voices matched to `id` (None: ignored) since the voice table's `version`."""
        query = "SELECT DISTINCT unnamed FROM history WHERE speaker IS ? AND unnamed IS NOT NULL AND edition >= ?"
        return [unnamed_id for (unnamed_id,) in self._database.execute(query, id, version)]

    def revert_matches(self, change: Change, id: str | None, excluded_ids: Collection[str]) -> None:
        """Revert the matches to `id` since `change`, except for the unnamed voices `excluded_ids`.

        Rows saved by later changes are updated too, so that undoing those restores no reverted match.
        """
        assignments = (
            f"SET speaker = unnamed, unnamed = NULL WHERE speaker IS ? AND unnamed NOT IN {JSON_LIST} "
            "AND unnamed IS NOT NULL"
        )
        values = id, encode_json_list(excluded_ids), change.voices_version
        self._database.execute(f"UPDATE history {assignments} AND edition >= ?", *values)
        self._database.execute(
            f"UPDATE undo_history AS saved {assignments} AND (SELECT edition FROM history "
            "WHERE (run, stream, segment) = (saved.run, saved.stream, saved.segment)) >= ? AND step > ?",
            *(*values, change.step),
        )

    def erase(self, ids: Collection[str]) -> None:
        """Remove the voices `ids` from `speaker` and `unnamed`, so that nothing links their segments."""
        execute, listed_ids = self._database.execute, encode_json_list(ids)
        execute(f"UPDATE history SET speaker = NULL, unnamed = NULL WHERE speaker IN {JSON_LIST}", listed_ids)
        execute(f"UPDATE history SET unnamed = NULL WHERE unnamed IN {JSON_LIST}", listed_ids)

    def _split_row(self, row: int, cut_time: float) -> tuple[str, str, float]:
        """Split `row` at `cut_time`, and return the key of the new second part."""
        execute = self._database.execute
        [(run, stream, segment)] = execute("SELECT run, stream, segment FROM history WHERE rowid = ?", row)
        [(piece,)] = execute(
            f"SELECT max(segment) + {_PIECE_STEP} FROM history WHERE {_PIECES_CONDITION}", run, stream, int(segment)
        )
        copied_columns = "stream, run, condition, speaker, confidence, labels, unnamed, edition, assigned"
        execute(
            f"INSERT INTO history (segment, time, seconds, {copied_columns}) "
            f"SELECT ?1, ?2, time + seconds - ?2, {copied_columns} FROM history WHERE rowid = ?3",
            *(piece, cut_time, row),
        )
        execute("UPDATE history SET seconds = ? - time WHERE rowid = ?", cut_time, row)
        return run, stream, piece

    def _insert_segment(
        self, segment: Segment, start_time: float, get_status: Callable[[str], VoiceStatus], version: int
    ) -> None:
        self._database.execute(
            "INSERT OR IGNORE INTO history "
            "(speaker, unnamed, edition, stream, run, segment, time, seconds, condition, confidence, labels) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *_resolve_speaker(segment.speaker, segment.unnamed, get_status),
            *(version, segment.stream, segment.run, segment.id, start_time, round(segment.end - segment.start, 3)),
            *(segment.condition, segment.confidence, msgspec.json.encode(segment.labels).decode()),
        )

    def _apply_revision(self, revision: Revision, get_status: Callable[[str], VoiceStatus], version: int) -> None:
        execute, run = self._database.execute, (revision.run, revision.stream)
        for merge in revision.merged:
            if get_status(merge.from_) != "unnamed":
                continue
            into = _resolve_speaker(merge.into, None, get_status)[0]
            in_run = "+run = ?1 AND +stream = ?2 AND NOT assigned"
            execute(f"UPDATE history SET speaker = ?3 WHERE speaker = ?4 AND {in_run}", *run, into, merge.from_)
            for (matched_id,) in execute("SELECT DISTINCT speaker FROM history WHERE unnamed = ?", merge.from_):
                execute(
                    f"UPDATE history SET speaker = ?3, unnamed = ?4 WHERE unnamed = ?5 AND +speaker IS ?6 AND {in_run}",
                    *(*run, *_resolve_speaker(matched_id, merge.into, get_status), merge.from_, matched_id),
                )
        self._database.execute_many(
            "UPDATE history SET edition = iif(speaker IS ?4, edition, ?6), speaker = ?4, unnamed = ?5 "
            f"WHERE {_PIECES_CONDITION} AND NOT assigned",
            [
                (*run, segment.id, *_resolve_speaker(segment.speaker, segment.unnamed, get_status), version)
                for segment in revision.segments
            ],
        )


def _resolve_speaker(
    speaker: str | None, unnamed: str | None, get_status: Callable[[str], VoiceStatus]
) -> tuple[str | None, str | None]:
    """Return the `speaker` and `unnamed` to store for an event that may predate the user's last edit."""
    if unnamed and get_status(unnamed) in ("enrolled", "joined"):
        return unnamed, None
    if speaker and get_status(speaker) == "forgotten":
        return None, None
    if unnamed and speaker and get_status(speaker) == "unnamed":
        return _resolve_speaker(unnamed, None, get_status)
    return speaker, None if unnamed and get_status(unnamed) == "forgotten" else unnamed
