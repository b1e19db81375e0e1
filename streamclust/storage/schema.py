"""The database's tables."""

import sqlite3

VERSION = 3
NOTICE_NAME = "what-is-stored.txt"

# SQLite overwrites a deleted row, but not the copies that it left in a page's unused space when it moved between
# pages. Only the start of a row ever moves, at most one page's worth. So a page of zeros comes before each name and
# voiceprint, and no index holds them.
PADDING = "zeroblob(4096)"
VOICE_COLUMNS = """
    id TEXT NOT NULL, stream TEXT, run TEXT, changed REAL NOT NULL, seconds REAL NOT NULL,
    enrolled INTEGER NOT NULL, ignored INTEGER NOT NULL, padding BLOB NOT NULL, name TEXT, voiceprints BLOB NOT NULL
"""

# Times are seconds since 1970, in UTC. A name is stored in `voices`; everything else refers to it by id.
# - voices: `enrolled` is true of named and of ignored voices. `run` is the one that first stored an unnamed voice.
# - retired: the ids that a user took out of use, with the id that each was joined to, or null if it was forgotten.
# - history: `unnamed` is the voice's own id while `speaker` is the model's claim about it, `edition` the voices'
#   edition when that claim was stored, and `assigned` whether the user chose `speaker`.
# - retention: one row with the settings that the user chose, each null if it was never set.
# - archives: the runs that were stored from recordings, and when.
# - undo_steps: the user's last changes. undo_voices and undo_history hold the rows that each one replaced.
_TABLES_OF_FORMAT_1 = (
    "CREATE TABLE counters (last_id INTEGER NOT NULL, edition INTEGER NOT NULL)",
    "INSERT INTO counters VALUES (0, 0)",
    "CREATE TABLE retired (id TEXT PRIMARY KEY, successor TEXT) WITHOUT ROWID",
    """CREATE TABLE history (
    stream TEXT NOT NULL, run TEXT NOT NULL, segment INTEGER NOT NULL, time REAL NOT NULL, seconds REAL NOT NULL,
    condition TEXT NOT NULL, speaker TEXT, confidence REAL NOT NULL, labels TEXT NOT NULL,
    UNIQUE (run, stream, segment)
)""",
    "CREATE INDEX history_by_time ON history (time)",
    "CREATE INDEX history_by_length ON history (seconds)",
)
FORMAT_2_TABLES = (
    "archives (run TEXT PRIMARY KEY, stored REAL NOT NULL)",
    "undo_steps (step INTEGER PRIMARY KEY, time REAL NOT NULL, change TEXT NOT NULL)",
    "undo_history (step INTEGER NOT NULL, run TEXT NOT NULL, stream TEXT NOT NULL, segment INTEGER NOT NULL, "
    "time REAL NOT NULL, seconds REAL NOT NULL, speaker TEXT, unnamed TEXT, confidence REAL NOT NULL, "
    "assigned INTEGER NOT NULL)",
)
ADDED_IN_FORMAT_2 = (
    *(f"CREATE TABLE {table}" for table in FORMAT_2_TABLES),
    "ALTER TABLE history ADD unnamed TEXT",
    "ALTER TABLE history ADD edition INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE history ADD assigned INTEGER NOT NULL DEFAULT 0",
    # It holds all that totals need, in the order in which they are summed.
    "CREATE INDEX history_by_speaker ON history (speaker, condition, time, seconds, stream)",
    "CREATE INDEX history_by_unnamed ON history (unnamed, speaker) WHERE unnamed IS NOT NULL",
)
UNDO_VOICES_TABLE = f"undo_voices (step INTEGER NOT NULL, {VOICE_COLUMNS})"
RETENTION_TABLE = "retention (history_days REAL, remember_voices INTEGER)"
ADDED_IN_FORMAT_3 = (
    f"CREATE TABLE voices ({VOICE_COLUMNS}, PRIMARY KEY (id))",
    f"CREATE TABLE {UNDO_VOICES_TABLE}",
    f"CREATE TABLE {RETENTION_TABLE}",
    f"PRAGMA user_version = {VERSION}",
)


def create(connection: sqlite3.Connection) -> None:
    """Create the tables in an empty database."""
    statements = *_TABLES_OF_FORMAT_1, *ADDED_IN_FORMAT_2, *ADDED_IN_FORMAT_3
    run_atomically(connection, *statements, "INSERT INTO retention VALUES (NULL, NULL)")


def run_atomically(connection: sqlite3.Connection, *statements: str, begin: str = "BEGIN IMMEDIATE") -> None:
    """Execute `statements` in one transaction."""
    with connection:
        for statement in (begin, *statements):
            connection.execute(statement)
