"""Migrating a database of format 1 or 2, and reading one without changing its file."""

import re
import sqlite3
from pathlib import Path

from streamclust.storage import schema
from streamclust.storage.legacy.frames import add_missing_voiceprints
from streamclust.storage.serialization import convert_format_1_vector, decode_voiceprints, encode_voiceprints

_FORMAT_1_VOICE = f"""
    id, stream, NULL AS run, changed, seconds, name IS NOT NULL AS enrolled, 0 AS ignored, {schema.PADDING} AS padding,
    name, convert_format_1(model, vector, seconds, name IS NOT NULL, frames, frame_values) AS voiceprints
"""
_FORMAT_2_VOICE = """
    id, stream, run, changed, seconds, enrolled, ignored, padding,
    name, convert_format_2(voiceprints, frames, frame_values) AS voiceprints
"""
# For each format, the tables that have frames, each with the SELECT list that gives its current columns.
_CONVERTED_TABLES = {
    1: {"voices": _FORMAT_1_VOICE},
    2: {"voices": _FORMAT_2_VOICE, "undo_voices": f"step, {_FORMAT_2_VOICE}"},
}
_OLD_DEFAULT_DAYS = 30


def migrate_database(connection: sqlite3.Connection, version: int, state_directory: Path) -> None:
    """Convert a database of format `version` in one transaction. `connection` must have `secure_delete` on."""
    _register_functions(connection)
    tables = _CONVERTED_TABLES[version]
    [(free_page_count,)] = connection.execute("PRAGMA freelist_count")
    schema.run_atomically(
        connection,
        # Another program may have freed pages without `secure_delete`. Allocating and freeing them zeroes them.
        "CREATE TABLE free_pages AS WITH RECURSIVE pages (number) AS "
        f"(SELECT 0 UNION ALL SELECT number + 1 FROM pages WHERE number < {free_page_count}) "
        f"SELECT {schema.PADDING} FROM pages",
        "DROP TABLE free_pages",
        *(f"ALTER TABLE {table} RENAME TO old_{table}" for table in tables),
        *(("DROP INDEX history_by_speaker", *schema.ADDED_IN_FORMAT_2) if version == 1 else ("DROP TABLE retention",)),
        *schema.ADDED_IN_FORMAT_3,
        *(f"INSERT INTO {table} SELECT {columns} FROM old_{table}" for table, columns in tables.items()),
        *(f"DROP TABLE old_{table}" for table in tables),
        _build_retention_insert(connection, version, state_directory),
    )


def create_compatibility_views(connection: sqlite3.Connection, version: int, state_directory: Path) -> None:
    """Make a database of format `version` read as a current one on `connection`, without changing its file."""
    _register_functions(connection)
    format_1_statements = (
        "CREATE TEMP VIEW history AS SELECT rowid, *, NULL AS unnamed, 0 AS edition, 0 AS assigned FROM main.history",
        *(f"CREATE TEMP TABLE {table}" for table in (*schema.FORMAT_2_TABLES, schema.UNDO_VOICES_TABLE)),
    )
    schema.run_atomically(
        connection,
        *(
            f"CREATE TEMP VIEW {table} AS SELECT {columns} FROM main.{table}"
            for table, columns in _CONVERTED_TABLES[version].items()
        ),
        *(format_1_statements if version == 1 else ()),
        f"CREATE TEMP TABLE {schema.RETENTION_TABLE}",
        _build_retention_insert(connection, version, state_directory),
        begin="BEGIN",
    )


def _register_functions(connection: sqlite3.Connection) -> None:
    def convert_format_1(
        model: str, vector: bytes, seconds: float, named: bool, frames: bytes | None, frame_width: int
    ) -> bytes:
        voiceprints = convert_format_1_vector(model, vector, seconds, named=named)
        return encode_voiceprints(add_missing_voiceprints(voiceprints, frames, frame_width))

    def convert_format_2(voiceprints: bytes, frames: bytes | None, frame_width: int) -> bytes:
        return encode_voiceprints(add_missing_voiceprints(decode_voiceprints(voiceprints), frames, frame_width))

    connection.create_function("convert_format_1", 6, convert_format_1, deterministic=True)
    connection.create_function("convert_format_2", 3, convert_format_2, deterministic=True)


def _build_retention_insert(connection: sqlite3.Connection, version: int, state_directory: Path) -> str:
    """Return the statement that stores the retention with which the last daemon ran.

    The privacy notice records it. Format 2 also stored the last `history_days` that was set, but a later run without
    the setting ignored a value under the default. Adopting such a value could delete the history of that run.
    """
    notice_path = state_directory / schema.NOTICE_NAME
    notice = notice_path.read_bytes() if notice_path.exists() else b""
    match = re.search(rb"who spoke, for (\d+(?:\.\d+)?) days", notice)
    days = float(match[1]) if match else 0.0 if b"\n- no history" in notice else None
    if days == _OLD_DEFAULT_DAYS:
        days = None
    if version == 2:
        [(stored_days,)] = connection.execute("SELECT max(history_days) FROM main.retention")
        if stored_days is not None and stored_days >= _OLD_DEFAULT_DAYS:
            days = stored_days
    remember_voices = 0 if b"\n- no unnamed voiceprints" in notice else "NULL"
    return f"INSERT INTO retention VALUES ({'NULL' if days is None else days}, {remember_voices})"
