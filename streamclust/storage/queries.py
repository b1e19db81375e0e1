"""Read-only queries on the segment history."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from streamclust.core.voice import UNKNOWN
from streamclust.events import SPEECH_CONDITIONS
from streamclust.storage.database import JSON_LIST, Database, encode_json_list
from streamclust.storage.retention import Retention
from streamclust.storage.voices import VoiceTable

BATCH_ROWS = 5000
VISIT_GAP_SECONDS = 1800
# Summing in `history_by_speaker` order avoids a sort but scans the index, which is faster above this fraction of rows.
_MAX_SORTED_FRACTION = 0.1


class HistoryEntry(msgspec.Struct, gc=False):
    """A stored segment. `speaker` and `name` are its voice's current id and name."""

    start: datetime
    end: datetime
    seconds: float
    stream: str
    condition: str
    speaker: str | None
    name: str | None
    confidence: float
    labels: dict[str, str]


class DurationSum(NamedTuple):
    """The total duration of segments with one condition and speaker. `sum_durations` leaves `labels` empty."""

    speaker: str | None
    name: str | None
    condition: str
    seconds: float
    labels: Mapping[str, str]


class Presence(NamedTuple):
    """When a voice was heard. A visit ends after `VISIT_GAP_SECONDS` without it."""

    first: datetime | None
    last: datetime | None
    visits: int
    seconds: float


class HistoryQueries:
    """Queries the history. Rows keep their stored ids; joins, names and ignored voices are resolved on read."""

    def __init__(self, database: Database, voices: VoiceTable, retention: Retention) -> None:
        self._database, self._voices, self._retention = database, voices, retention
        self._version: int | None = None
        self._cached_identities: dict[str, tuple[str | None, str | None]] = {}

    def has_voice(self, id: str) -> bool:
        query = "SELECT 1 FROM history WHERE speaker = ?1 UNION ALL SELECT 1 FROM history WHERE unnamed = ?1 LIMIT 1"
        return bool(self._select(query, id))

    def has_run(self, run: str) -> bool:
        """Return whether a segment of `run` is stored."""
        return bool(self._select("SELECT 1 FROM history WHERE run = ? LIMIT 1", run))

    def has_stream(self, stream: str) -> bool:
        return bool(self._select("SELECT 1 FROM history WHERE stream = ? LIMIT 1", stream))

    def list_streams(self) -> list[str]:
        """Return the sorted stream names. This scans the whole table."""
        return sorted(stream for (stream,) in self._select("SELECT DISTINCT stream FROM history"))

    def get_time_range(
        self, since: datetime | None = None, until: datetime | None = None, stream: str | None = None
    ) -> tuple[datetime, datetime] | None:
        """Return the first and last time that the history covers between `since` and `until`, or None."""
        first, last = to_timestamp_range(since, until)
        max_duration, execute = self._get_max_duration(), self._select
        earliest = execute(
            "SELECT time FROM history WHERE time >= ?1 - ?3 AND time < ?2 AND time + seconds > ?1 + 1e-3 "
            "AND stream = coalesce(?4, stream) ORDER BY time LIMIT 1",
            *(first, last, max_duration, stream),
        )
        if not earliest:
            return None
        before = "time < ?1 AND stream = coalesce(?3, stream)"
        [(latest,)] = execute(
            f"SELECT max(time + seconds) FROM history WHERE {before} "
            f"AND time >= (SELECT time FROM history WHERE {before} ORDER BY time DESC LIMIT 1) - ?2",
            *(last, max_duration, stream),
        )
        return _to_datetime(max(earliest[0][0], first)), _to_datetime(min(latest, last))

    def iter_entries(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        stream: str | None = None,
        speaker: str | None = None,
        conditions: Collection[str] = (),
        labelled_only: bool = False,
    ) -> Iterator[HistoryEntry]:
        """Yield the segments clipped to a time range, oldest first. `speaker` is an id or `unknown`.

        No lock is held between batches, so a slow consumer does not block the erasure of a voice.
        """
        first, last = to_timestamp_range(since, until)
        # A plus sign keeps SQLite from choosing that column's index, which would mean sorting for every batch.
        filters: dict[str, object] = {"time + seconds > ? + 1e-4": first}
        if stream is not None:
            filters["stream = ?"] = stream
        if labelled_only:
            filters["labels != ?"] = "{}"
        if conditions:
            filters[f"+condition IN {JSON_LIST}"] = encode_json_list(conditions)
        if speaker == UNKNOWN:
            hidden_ids = [id for id, (current_id, _) in self._get_identities().items() if current_id is None]
            filters[f"(+speaker IS NULL OR +speaker IN {JSON_LIST}) AND +condition IN {SPEECH_CONDITIONS}"] = (
                encode_json_list(hidden_ids)
            )
        elif speaker is not None:
            filters[f"+speaker IN {JSON_LIST}"] = encode_json_list(self._voices.get_aliases(speaker))
        query = (
            "SELECT time, rowid, seconds, stream, condition, speaker, confidence, labels FROM history "
            f"WHERE time >= ?1 AND (time > ?1 OR rowid > ?2) AND time < ?3 AND {' AND '.join(filters)} "
            f"ORDER BY time, rowid LIMIT {BATCH_ROWS}"
        )
        after = (first - self._get_max_duration(), 0)
        while rows := self._select(query, *after, last, *filters.values()):
            after, identities = rows[-1][:2], self._get_identities()
            for start_time, _, seconds, source, condition, id, confidence, labels in rows:
                start, end = max(start_time, first), min(start_time + seconds, last)
                current_id, name = identities.get(id, (id, None))
                yield HistoryEntry(
                    _to_datetime(start), _to_datetime(end), round(end - start, 3), source, condition,
                    current_id, name, confidence, msgspec.json.decode(labels),
                )  # fmt: skip

    def sum_durations(
        self, *, since: datetime | None = None, until: datetime | None = None, stream: str | None = None
    ) -> list[DurationSum]:
        """Return the summed durations of `iter_entries`. A condition and speaker may occur more than once."""
        first, last = to_timestamp_range(since, until)
        values = first, last, first - self._get_max_duration(), stream
        seconds, in_range, groups = "seconds", "1", "speaker, condition"
        if since or until:
            seconds = "iif(time >= ?1 AND time + seconds <= ?2, seconds, min(time + seconds, ?2) - max(time, ?1))"
            in_range = "+time < ?2 AND time + seconds > ?1 + 1e-4"
            if self._is_small_range(values[2], last):
                in_range, groups = "time >= ?3 AND time < ?2 AND time + seconds > ?1 + 1e-4", "+speaker, +condition"
        rows = self._select(
            f"SELECT condition, speaker, sum({seconds}) FROM history "
            f"WHERE {in_range} AND (?4 IS NULL OR stream = ?4) GROUP BY {groups}",
            *values,
        )
        identities = self._get_identities()
        return [
            DurationSum._make((*identities.get(id, (id, None)), condition, total, {})) for condition, id, total in rows
        ]

    def sum_labelled_segments(
        self, *, since: datetime | None = None, until: datetime | None = None, stream: str | None = None
    ) -> list[DurationSum]:
        """Return `sum_durations` of the segments that have labels, grouped by label combination too."""
        first, last = to_timestamp_range(since, until)
        # No index holds `labels`, so a scan of the table beats the time index unless the range is small.
        time = "time" if self._is_small_range(first - self._get_max_duration(), last) else "+time"
        rows = self._select(
            "SELECT condition, speaker, labels, sum(min(time + seconds, ?2) - max(time, ?1)) FROM history "
            f"WHERE labels != '{{}}' AND {time} >= ?3 AND {time} < ?2 AND time + seconds > ?1 + 1e-4 "
            "AND (?4 IS NULL OR stream = ?4) GROUP BY +speaker, +condition, labels",
            *(first, last, first - self._get_max_duration(), stream),
        )
        identities = self._get_identities()
        return [
            DurationSum._make((*identities.get(id, (id, None)), condition, total, msgspec.json.decode(labels)))
            for condition, id, labels, total in rows
        ]

    def get_presence(self, id: str) -> Presence:
        """Return the speech statistics of voice `id`, including joined voices and segments matched to a name."""
        ids = encode_json_list(self._voices.get_aliases(id))
        # A group spans at most `VISIT_GAP_SECONDS`, so it contains no gap between visits.
        groups = self._select(
            "SELECT min(time), max(time + seconds), sum(seconds) FROM ("
            f"SELECT time, seconds FROM history WHERE speaker IN {JSON_LIST} UNION ALL "
            f"SELECT time, seconds FROM history WHERE unnamed IN {JSON_LIST}"
            f") GROUP BY cast(time / {VISIT_GAP_SECONDS} AS INTEGER) ORDER BY 1",
            *(ids, ids),
        )
        if not groups:
            return Presence(None, None, 0, 0.0)
        visits, last = 0, -math.inf
        for start, end, _ in groups:
            visits += start - last > VISIT_GAP_SECONDS
            last = max(last, end)
        seconds = round(sum(group[2] for group in groups), 3)
        return Presence(_to_datetime(groups[0][0]), _to_datetime(last), visits, seconds)

    def get_match_shares(self, id: str) -> dict[str, float]:
        """Return the fraction of the unnamed voice `id`'s segments that matched each enrolled voice."""
        execute, counts = self._select, Counter[str | None]()
        identities = self._get_identities()
        for speaker, count in execute("SELECT speaker, count(*) FROM history WHERE unnamed = ? GROUP BY speaker", id):
            counts[identities.get(speaker, (speaker, None))[0]] += count
        if not counts:
            return {}
        total = counts.total() + execute("SELECT count(*) FROM history WHERE speaker = ?", id)[0][0]
        return {speaker: count / total for speaker, count in counts.most_common() if speaker}

    def list_matched_ids(self, id: str) -> list[str]:
        """Return the unnamed voices that ever matched the enrolled voice `id`."""
        query = f"SELECT DISTINCT unnamed FROM history WHERE unnamed IS NOT NULL AND +speaker IN {JSON_LIST}"
        return [unnamed_id for (unnamed_id,) in self._select(query, encode_json_list(self._voices.get_aliases(id)))]

    def get_streams(self, id: str) -> list[str]:
        """Return the streams of the speech that `get_presence` counts."""
        query = (
            f"SELECT stream FROM history WHERE speaker IN {JSON_LIST} UNION "
            f"SELECT stream FROM history WHERE unnamed IN {JSON_LIST} ORDER BY 1"
        )
        return [stream for (stream,) in self._select(query, *[encode_json_list(self._voices.get_aliases(id))] * 2)]

    def _select(self, query: str, *values: object) -> list[Any]:
        """Run a SELECT in which `history` has no expired rows, whether or not a writer has deleted them yet."""
        cutoff = self._retention.get_history_cutoff()
        if self._database.execute("SELECT 1 FROM history WHERE time < ? LIMIT 1", cutoff):
            literal = "9e999" if cutoff == math.inf else repr(cutoff)
            retained = f"+time >= {literal} OR +run IN (SELECT run FROM archives WHERE stored >= {literal})"
            query = query.replace("FROM history", f"FROM (SELECT rowid AS rowid, * FROM history WHERE {retained})")
        return self._database.execute(query, *values)

    def _get_identities(self) -> dict[str, tuple[str | None, str | None]]:
        if (version := self._voices.get_version()) != self._version:
            self._version, self._cached_identities = version, self._voices.get_identities()
        return self._cached_identities

    def _is_small_range(self, first: float, last: float) -> bool:
        execute = self._database.execute
        [(rows,)] = execute("SELECT (SELECT max(rowid) FROM history) - (SELECT min(rowid) FROM history)")
        max_row_count = int((rows or 0) * _MAX_SORTED_FRACTION)
        return not execute(
            "SELECT 1 FROM history WHERE time >= ? AND time < ? LIMIT 1 OFFSET ?", first, last, max_row_count
        )

    def _get_max_duration(self) -> float:
        return float(self._database.execute("SELECT coalesce(max(seconds), 0) FROM history")[0][0])


def to_timestamp_range(since: datetime | None, until: datetime | None) -> tuple[float, float]:
    """Return the range as Unix times, with infinite bounds for None."""
    return since.timestamp() if since else -math.inf, until.timestamp() if until else math.inf


def _to_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(seconds, 3), UTC)
