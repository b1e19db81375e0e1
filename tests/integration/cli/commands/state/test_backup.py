import shutil
import subprocess

import pytest

import streamclust
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import load_settings
from streamclust.storage.backups import write_backup
from streamclust.storage.store import Store
from tests.support.commands import run_cli, run_cli_error
from tests.support.needs import require_shared
from tests.support.voices import add_voice, dump_tables
from tests.unit.storage.legacy.test_migrations import read_frame_chunks
from tests.unit.storage.test_database import read_file_states
from tests.unit.storage.test_retention import record_segments


@pytest.fixture
def daemon_store():
    with Store(writable=True, daemon=True) as store:
        add_voice(store, "Host")
        yield store


def test_database_file_copy_has_last_change(daemon_store, tmp_path):
    streamclust.voices.name("Host", "Owner")
    subprocess.run(["cp", daemon_store.path, tmp_path], check=True)
    assert [voice.name for voice in streamclust.load_voices(tmp_path)] == ["Owner"]


def test_backup_during_daemon_is_complete_and_private(daemon_store, tmp_path):
    record_segments(daemon_store, 1, "voice-1")
    expected = dump_tables(daemon_store)
    record_segments(daemon_store, 31, "voice-7", "attic")
    run_cli("backup", file := tmp_path / "streamclust.db")
    assert ([*tmp_path.iterdir()], file.stat().st_mode & 0o777) == ([file], 0o600)
    assert b"attic" not in file.read_bytes()
    with Store(tmp_path) as restored:
        assert dump_tables(restored) == expected
    assert "--replace" in run_cli_error("backup", file)
    add_voice(daemon_store, "Guest")
    run_cli("backup", file, "--replace")
    assert len(streamclust.load_voices(tmp_path)) == 2


def test_backup_rejects_bad_target_or_missing_database(daemon_store, tmp_path):
    for path, message in [
        (daemon_store.path, "database itself"),
        (daemon_store.path.with_name("streamclust.db-wal"), "database itself"),
        (tmp_path, "not a regular file"),
        (tmp_path / "missing" / "backup.db", "cannot write .*No such file"),
    ]:
        with pytest.raises(StreamclustError, match=message):
            write_backup(load_settings(), path, overwrite=True)
    with pytest.raises(StreamclustError, match="nothing to back up"):
        write_backup(load_settings(state_dir=tmp_path), tmp_path / "backup.db")
    assert not [*tmp_path.iterdir()] and daemon_store.voices.find("Host")


def test_backup_of_old_format_omits_frames(tmp_path):
    (state := tmp_path / "state").mkdir()
    shutil.copyfile(require_shared("released/b239071") / "streamclust.db", state / "streamclust.db")
    chunks, before = read_frame_chunks(state), read_file_states(state)
    write_backup(load_settings(state_dir=state), tmp_path / "streamclust.db")
    data = (tmp_path / "streamclust.db").read_bytes()
    assert not any(chunk in data for chunk in chunks)
    assert (len(streamclust.load_voices(tmp_path)), read_file_states(state)) == (5, before)
