import shutil
import sqlite3
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from streamclust import voices
from streamclust.core.settings import load_settings
from streamclust.daemon import store_writer
from streamclust.daemon.privacy_notice import update_storage_notice
from streamclust.daemon.store_writer import StoreWriter
from streamclust.events import Merge, Revision
from streamclust.storage.store import Store
from tests.support.commands import wait_until
from tests.support.events import EventFactory
from tests.support.voices import add_voice, dump_tables, get_embedding_bytes, read_state_bytes
from tests.support.voices import create_random_voice as voice


@pytest.fixture(autouse=True)
def disable_write_interval(monkeypatch):
    monkeypatch.setattr(store_writer, "WRITE_INTERVAL_SECONDS", 0.0)


@pytest.fixture
def store():
    with Store(load_settings().state_dir, writable=True) as store:
        yield store


@contextmanager
def run_writer(**settings):
    writer = StoreWriter(load_settings(**settings), ["main"], "test")
    writer.start()
    yield writer
    writer.finish(60)
    assert writer.join(60)


@contextmanager
def lock_database(store):
    with closing(sqlite3.connect(store.path, timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def make_segment(script, speaker, days_ago=0):
    event = script.create_segment(speaker=speaker)
    event.time = datetime.now(UTC) - timedelta(days=days_ago)
    return event


def test_history_and_voices_persist(store):
    script = EventFactory()
    with run_writer() as writer:
        first, second = writer.allocate_id(), writer.allocate_id()
        writer.queue_voices("main", [voice(first), voice(second)])
        writer.queue_events([script.create_condition(), make_segment(script, first), make_segment(script, second)])
        writer.queue_events([script.assign_sequence(Revision(segments=[], merged=[Merge(second, first)]))])
    assert [entry.speaker for entry in store.history.iter_entries()] == [first, first]
    with run_writer() as writer:
        assert [known.id for known in writer.discovered["main"]] == [first]


def test_retention_settings_are_applied(store):
    script = EventFactory()
    store.history.record([make_segment(script, None, 31), make_segment(script, None, 29)])
    store.voices.save_discovered("main", [voice(*store.voices.reserve_ids())])
    with run_writer():
        pass
    assert (len([*store.history.iter_entries()]), len(store.voices.list_summaries())) == (1, 1)
    with run_writer(history_days=0, remember_voices=False) as writer:
        assert writer.discovered == {"main": []}
        writer.queue_events([make_segment(script, None)])
        writer.queue_voices("main", [voice(writer.allocate_id())])
    assert ([*store.history.iter_entries()], store.voices.list_summaries()) == ([], [])


def test_locked_database_loses_no_writes(store):
    with run_writer() as writer:
        with lock_database(store):
            writer.queue_events([make_segment(EventFactory(), None)])
            assert "locked" in wait_until(lambda: writer.error_message)
        wait_until(lambda: writer.error_message is None)
        assert len([*store.history.iter_entries()]) == 1


def test_ids_are_unique_while_database_is_locked(store):
    ids = []
    for _ in range(2):
        with run_writer() as writer, lock_database(store):
            ids += [writer.allocate_id() for _ in range(20)]
        ids += store.voices.reserve_ids(20)
    assert len(set(ids)) == 80


def test_forgotten_voice_is_not_rewritten(store):
    with run_writer() as writer:
        store.voices.save_enrolled(host := voice(writer.allocate_id(), "Host"))
        assert [known.name for known in writer.changes.get(timeout=60).enrolled] == ["Host"]
        with store.transaction():
            writer.queue_voices("main", [voice(host.id)])
            writer.queue_events([make_segment(EventFactory(), host.id)])
            store.voices.retire(host.id, None)
        change = writer.changes.get(timeout=60)
        assert (change.enrolled, change.retired) == ([], {host.id: None})
    assert store.voices.list_summaries() == []
    assert [entry.speaker for entry in store.history.iter_entries()] == [None]


def test_state_directory_is_opened_when_available(tmp_path):
    (blocking_file := tmp_path / "state").touch()
    with run_writer(state_dir=blocking_file) as writer:
        assert "state directory" in writer.error_message
        writer.queue_events([make_segment(EventFactory(), writer.allocate_id())])
        blocking_file.unlink()
        wait_until(lambda: writer.error_message is None)
    with Store(blocking_file) as store:
        assert len([*store.history.iter_entries()]) == 1


def test_expired_data_is_erased_while_running(store):
    script, stale, fresh = EventFactory(), voice("voice-1"), voice("voice-2")
    segments = [make_segment(script, None, 40 - n / 500) for n in range(7000)]
    for number, event in enumerate(segments):
        event.labels = {"age": "expired" if number < 4990 else "recent" if number > 5010 else ""}
    store.history.record(segments)
    store.voices.save_discovered("main", [stale], heard=time.time() - 8 * 86400)
    store.voices.save_discovered("main", [fresh])
    store.checkpoint_wal()

    def find_traces():
        data = read_state_bytes(store.path.parent)
        return [
            trace in data for trace in (b'"expired', get_embedding_bytes(stale), b'"recent', get_embedding_bytes(fresh))
        ]

    assert find_traces() == [True] * 4
    with run_writer():
        wait_until(lambda: find_traces() == [False, False, True, True])
    with run_writer(history_days=0, remember_voices=False):
        wait_until(lambda: find_traces() == [False] * 4)


def test_default_does_not_shorten_stored_retention(store):
    store.history.record([make_segment(EventFactory(run=str(days)), None, days) for days in (400, 100, 20, 1)])
    for days, expected_count in [(365, 3), (None, 3), (50, 2), (None, 2), (7, 1)]:
        with run_writer(history_days=days):
            pass
        assert len([*store.history.iter_entries()]) == expected_count
    assert store.retention.get_policy().history_days == 7


def test_disabled_storage_stays_disabled(store):
    def record_speech(writer):
        writer.queue_events([make_segment(EventFactory(), None)])
        writer.queue_voices("main", [voice(writer.allocate_id())])

    def count_rows():
        with Store() as current:
            return [len(dump_tables(current)[table]) for table in ("history", "voices")]

    with run_writer(history_days=0, remember_voices=False):
        pass
    with run_writer() as writer:
        record_speech(writer)
    assert count_rows() == [0, 0]
    assert update_storage_notice(load_settings())[1:3] == ["- no history", "- no unnamed voiceprints"]
    with run_writer() as writer:
        shutil.rmtree(store.path.parent)
        wait_until(lambda: writer.open_count == 2)
        record_speech(writer)
    assert count_rows() == [0, 0]
    with run_writer(history_days=1, remember_voices=True) as writer:
        record_speech(writer)
    assert count_rows() == [1, 1]


def test_final_write_retries_until_timeout(store):
    for timeout in (0, 60):
        writer = StoreWriter(load_settings(), ["main"])
        writer.start()
        with lock_database(store):
            writer.queue_events([make_segment(EventFactory(), None)])
            writer.finish(timeout)
            assert not writer.join(1.2 if timeout else 60)
        assert writer.join(60) == bool(timeout) == store.history.has_run("test")


def test_voices_load_when_store_becomes_available(store, tmp_path):
    store.voices.save_discovered("main", [voice("voice-1")])
    (link := tmp_path / "state").touch()
    with run_writer(state_dir=link) as writer:
        (tmp_path / "link").symlink_to(store.path.parent)
        (tmp_path / "link").replace(link)
        assert [known.id for known in writer.changes.get(timeout=60).restored["main"]] == ["voice-1"]


def test_restart_does_not_extend_voice_expiry(store, monkeypatch):
    store.voices.save_discovered("main", [voice("voice-1"), voice("voice-2")], heard=time.time() - 6 * 86400)
    with run_writer() as writer:
        writer.queue_events([make_segment(EventFactory(), "voice-2")])
        later = time.time() + 2 * 86400
        monkeypatch.setattr(time, "time", lambda: later)
        assert writer.changes.get(timeout=60).retired == {"voice-1": None}


def test_undo_restores_voice_to_stream(store):
    host = add_voice(store, "Host")
    store.voices.save_discovered("main", [voice("voice-7"), voice("voice-8")])
    with run_writer() as writer:
        store.enroll("join", host, "voice-7")
        assert writer.changes.get(timeout=60).retired == {"voice-7": host.id}
        voices.undo()
        change = writer.changes.get(timeout=60)
        assert ([known.id for known in change.restored["main"]], change.retired) == (["voice-7"], {})


def test_deleted_state_directory_is_recreated(store, monkeypatch):
    monkeypatch.setattr(store_writer, "WRITE_INTERVAL_SECONDS", 1.0)
    host = add_voice(store, "Host")
    with run_writer() as writer:
        allocated_id = writer.allocate_id()
        shutil.rmtree(store.path.parent)
        assert writer.changes.get(timeout=60).retired == {host.id: None, allocated_id: None}
        assert "was deleted" in wait_until(lambda: writer.error_message)
        writer.queue_voices("main", [voice(allocated_id)])
        wait_until(lambda: writer.error_message is None)
        writer.queue_events([make_segment(EventFactory(), later := writer.allocate_id())])
    with Store() as new:
        assert ([entry.speaker for entry in new.history.iter_entries()], new.voices.list_summaries()) == ([later], [])
    assert later not in (host.id, allocated_id)


def test_internal_error_is_logged_and_write_retried(store, monkeypatch, capsys):
    with run_writer() as writer, monkeypatch.context() as patch:
        patch.setattr(Store, "record", lambda *_: 1 / 0)
        writer.queue_events([make_segment(EventFactory(), None)])
        assert "ZeroDivisionError" in wait_until(lambda: writer.error_message)
    assert store.history.has_run("test")
    assert capsys.readouterr().err.count("Traceback") == 1
