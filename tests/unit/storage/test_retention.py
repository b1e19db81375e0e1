import shutil
import time
from datetime import UTC, datetime, timedelta

import pytest

from streamclust.core.settings import load_settings
from streamclust.storage.store import Store
from tests.support.commands import run_cli
from tests.support.events import EventFactory
from tests.support.needs import require_shared
from tests.support.voices import add_voice, create_random_voice, dump_tables, get_embedding_bytes, read_state_bytes
from tests.unit.storage.test_database import connect
from tests.unit.storage.test_schema import FORMAT_1


@pytest.fixture
def store():
    with Store(writable=True) as store:
        yield store


def record_segments(store, age_days, speaker, stream="main", count=1, unnamed=None):
    script = EventFactory(stream, run=speaker)
    segments = [script.create_segment(speaker=speaker) for _ in range(count)]
    for segment in segments:
        segment.time, segment.unnamed = datetime.now(UTC) - timedelta(days=age_days), unnamed
    store.history.record(segments)


def get_speakers(store):
    return [entry.speaker for entry in store.history.iter_entries()]


def test_expired_rows_are_hidden_from_every_read(store):
    record_segments(store, 31, "voice-7", "attic", unnamed="voice-9")
    record_segments(store, 29, "voice-8")
    history = store.history
    assert (get_speakers(store), [total.speaker for total in history.sum_durations()]) == (["voice-8"], ["voice-8"])
    assert (history.list_streams(), history.get_streams("voice-7"), history.get_presence("voice-7").visits) == (
        ["main"],
        [],
        0,
    )
    assert (history.get_match_shares("voice-9"), history.list_matched_ids("voice-7")) == ({}, [])
    assert not (history.has_voice("voice-7") or history.has_run("voice-7") or history.has_stream("attic"))
    assert history.get_time_range()[0] > datetime.now(UTC) - timedelta(days=30)
    assert len(run_cli("history", "--json").stdout.splitlines()) == 1
    assert len(dump_tables(store)["history"]) == 2


def test_writing_command_deletes_expired_rows_without_a_daemon(store):
    add_voice(store, "Host")
    record_segments(store, 31, "voice-7", "attic", count=6000)
    store.voices.save_discovered("main", [stale := create_random_voice("voice-7")], heard=time.time() - 8 * 86400)
    run_cli("voices", "name", "Host", "Owner")
    data = read_state_bytes(store.path.parent)
    assert b"attic" not in data and get_embedding_bytes(stale) not in data


def test_config_flag_sets_the_retention_of_every_command(store, tmp_path):
    add_voice(store, "Host")
    record_segments(store, 100, "voice-7")
    (config := tmp_path / "config.toml").write_text("history_days = 365")
    assert "voice-7" in run_cli("history", "--config", config).stdout
    run_cli("voices", "name", "Host", "Owner", "--config", config)
    run_cli("voices", "name", "Owner", "Host")
    assert get_speakers(store) == ["voice-7"]


def test_only_a_recording_command_shortens_the_stored_policy(store):
    Store(load_settings(history_days=365, remember_voices=True), writable=True).close()
    record_segments(store, 100, "voice-7")
    with Store(load_settings(history_days=0, remember_voices=False), writable=True) as other:
        assert (store.retention.get_policy(), get_speakers(other)) == ((365, True), ["voice-7"])
        other.delete_expired_batch(recording=True)
    assert (store.retention.get_policy(), dump_tables(store)["history"]) == ((0, False), [])


def test_archive_expires_from_when_it_was_stored(store, monkeypatch):
    record_segments(store, 900, "voice-7"), record_segments(store, 900, "voice-8")
    store.history.mark_archive("voice-8")
    assert get_speakers(store) == ["voice-8"]
    store.delete_expired()
    assert len(dump_tables(store)["history"]) == 1
    later = time.time() + 31 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert get_speakers(store) == []
    store.delete_expired()
    assert dump_tables(store)["history"] == dump_tables(store)["archives"] == []


@pytest.mark.parametrize(
    ("version", "stored_days", "notice", "expected"),
    [
        (1, None, "- what was heard and who spoke, for 365 days (history_days = 0: none)\n", (365, True)),
        (1, None, "- no history\n- no unnamed voiceprints\n", (0, False)),
        (2, 365, "", (365, True)),
        (2, 7, "- what was heard and who spoke, for 7 days\n- no unnamed voiceprints\n", (7, False)),
        (2, 0, "- no history\n", (0, True)),
        # A later run without the setting stored 30 days, which the upgrade must not delete.
        (2, 0, "- what was heard and who spoke, for 30 days\n", (30, True)),
    ],
)
def test_migration_keeps_the_policy_of_the_last_run(tmp_path, version, stored_days, notice, expected):
    if version == 2:
        shutil.copyfile(require_shared("released/b239071") / "streamclust.db", tmp_path / "streamclust.db")
    with connect(tmp_path) as database:
        database.executescript(FORMAT_1 if version == 1 else f"INSERT INTO retention VALUES ({stored_days})")
    (tmp_path / "what-is-stored.txt").write_text(f"streamclust never stores audio.\n{notice}")
    for writable in (False, True, False):
        with Store(tmp_path, writable=writable) as store:
            assert store.retention.get_policy() == expected
