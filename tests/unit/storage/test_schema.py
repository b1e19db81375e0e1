from datetime import UTC, datetime

import pytest

from streamclust.core.errors import StreamclustError
from streamclust.storage.store import Store
from tests.unit.storage.test_database import connect, read_file_states

pytestmark = pytest.mark.usefixtures("long_retention")

# A database as format 1 wrote it. Every release must open this; never change it.
FORMAT_1 = """
PRAGMA journal_mode = WAL;
CREATE TABLE counters (last_id INTEGER NOT NULL, edition INTEGER NOT NULL);
CREATE TABLE voices (
    id TEXT PRIMARY KEY, name TEXT UNIQUE, stream TEXT, changed REAL NOT NULL,
    seconds REAL NOT NULL, model TEXT NOT NULL, frame_values INTEGER NOT NULL, vector BLOB NOT NULL, frames BLOB
);
CREATE TABLE retired (id TEXT PRIMARY KEY, successor TEXT) WITHOUT ROWID;
CREATE TABLE history (
    stream TEXT NOT NULL, run TEXT NOT NULL, segment INTEGER NOT NULL, time REAL NOT NULL, seconds REAL NOT NULL,
    condition TEXT NOT NULL, speaker TEXT, confidence REAL NOT NULL, labels TEXT NOT NULL,
    UNIQUE (run, stream, segment)
);
CREATE INDEX history_by_time ON history (time);
CREATE INDEX history_by_length ON history (seconds);
CREATE INDEX history_by_speaker ON history (speaker, time) WHERE speaker IS NOT NULL;
INSERT INTO counters VALUES (7, 2);
INSERT INTO voices VALUES ('voice-1', 'Hôte', NULL, 1.8e9, 20.5, 'old', 2, x'0000803f00000040', x'003c004000420044');
INSERT INTO voices VALUES ('voice-3', NULL, 'hall', 4e9, 6.0, 'old', 0, x'000040400000803f', NULL);
INSERT INTO retired VALUES ('voice-2', NULL);
INSERT INTO history VALUES ('hall', 'a', 0, 1.8e9, 2.5, 'speech', 'voice-1', 0.9, '{"mood":"calm"}');
PRAGMA user_version = 1;
"""


@pytest.fixture
def format_1_directory(tmp_path):
    with connect(tmp_path) as database:
        database.executescript(FORMAT_1)
    return tmp_path


@pytest.mark.parametrize("writable", [False, True])
def test_format_1_is_migrated_only_by_writer(format_1_directory, writable):
    before = read_file_states(format_1_directory)
    with Store(format_1_directory, writable=writable) as store:
        voice, [discovered], [entry] = (
            store.voices.find("hôte"),
            store.voices.list_discovered("hall"),
            store.history.iter_entries(),
        )
        assert (voice.id, voice.name, voice.seconds) == ("voice-1", "Hôte", 20.5)
        assert [array.tolist() for array in voice.voiceprints["old"]] == [[[1, 2]], [20.5]]
        assert [array.tolist() for array in discovered.voiceprints["old"]] == [[[1]], [6]]
        assert (entry.start, entry.seconds) == (datetime(2027, 1, 15, 8, tzinfo=UTC), 2.5)
        assert (entry.name, entry.labels) == ("Hôte", {"mood": "calm"})
        assert store.voices.get_retired_ids() == {"voice-2": None}
        assert not writable or store.voices.reserve_ids() == ["voice-8"]
    assert (read_file_states(format_1_directory) != before) == writable


def test_failed_migration_rolls_back(format_1_directory):
    with connect(format_1_directory) as database:
        database.execute("UPDATE voices SET vector = x'00' WHERE id = 'voice-3'")
        before = list(database.iterdump())
        with pytest.raises(StreamclustError):
            Store(format_1_directory, writable=True)
        assert (list(database.iterdump()), database.execute("PRAGMA user_version").fetchone()) == (before, (1,))


def test_format_1_queries_without_migration(format_1_directory):
    with Store(format_1_directory) as store:
        assert store.history.sum_durations(since=datetime(2027, 1, 1, tzinfo=UTC)) == [
            ("voice-1", "Hôte", "speech", 2.5, {})
        ]
        assert (store.history.get_presence("voice-1").visits, store.history.get_match_shares("voice-3")) == (1, {})
