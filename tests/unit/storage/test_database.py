import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from streamclust.core.errors import StreamclustError
from streamclust.core.parallel import parallel_map
from streamclust.storage.store import Store
from tests.support.commands import COMMAND, start_process
from tests.support.events import EventFactory
from tests.support.needs import ROOT, require
from tests.support.voices import add_voice, create_random_voice, is_same_voice

pytestmark = pytest.mark.usefixtures("long_retention")


def connect(directory):
    return closing(sqlite3.connect(directory / "streamclust.db", isolation_level=None))


def read_file_states(directory):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.iterdir()}


@pytest.mark.parametrize("writable", [False, True])
def test_newer_or_corrupt_database_is_rejected_unchanged(tmp_path, writable):
    with connect(tmp_path) as database:
        database.execute("PRAGMA user_version = 4")
    for message in ("newer streamclust", "not a database"):
        before = read_file_states(tmp_path)
        with pytest.raises(StreamclustError, match=message):
            Store(tmp_path, writable=writable)
        assert read_file_states(tmp_path) == before
        (tmp_path / "streamclust.db").write_text("These are notes. " * 99)


def test_state_path_must_be_directory(tmp_path):
    (tmp_path / "state").touch()
    for writable in (False, True):
        with pytest.raises(StreamclustError, match="STREAMCLUST_STATE_DIR"):
            Store(tmp_path / "state", writable=writable)


def test_files_are_private(tmp_path):
    directory, umask = tmp_path / "a?b#%41 é", os.umask(0)
    try:
        with Store(directory, writable=True) as store:
            add_voice(store, "Host")
            modes = {path.name: path.stat().st_mode & 0o777 for path in directory.iterdir()}
    finally:
        os.umask(umask)
    assert modes == dict.fromkeys(["streamclust.db", "streamclust.db-wal", "streamclust.db-shm"], 0o600)
    assert directory.stat().st_mode & 0o777 == 0o700
    store.path.chmod(0o644)
    Store(directory, writable=True).close()
    assert store.path.stat().st_mode & 0o777 == 0o600


def test_read_only_store_changes_nothing(tmp_path):
    directory = tmp_path / "state"
    with Store(directory) as store:
        assert store.voices.list_enrolled() == list(store.history.iter_entries()) == []
    assert not directory.exists()
    with Store(directory, writable=True) as store:
        add_voice(store, "Host")
    before = read_file_states(directory)
    with Store(directory) as store:
        assert store.voices.find("Host")
        with pytest.raises(StreamclustError, match="readonly"):
            store.voices.reserve_ids()
    assert read_file_states(directory) == before


def test_locked_database_raises_and_recovers(tmp_path):
    with Store(tmp_path, writable=True, timeout=0.01) as store, Store(tmp_path, writable=True) as other:
        with other.transaction(), pytest.raises(StreamclustError, match="locked"):
            store.voices.reserve_ids()
        assert store.voices.reserve_ids() == ["voice-1"]


def test_failed_transaction_rolls_back(tmp_path):
    with Store(tmp_path, writable=True) as store:
        with pytest.raises(KeyboardInterrupt), store.transaction():
            add_voice(store, "Host")
            raise KeyboardInterrupt
        assert store.voices.list_enrolled() == []


def test_concurrent_processes_get_unique_ids(tmp_path):
    def reserve(count):
        with Store(tmp_path / "state", writable=True) as store:
            return store.voices.reserve_ids(count)

    ids = [id for batch in parallel_map(reserve, [1, 2, 3] * 8) for id in batch]
    assert sorted(ids) == sorted(f"voice-{n}" for n in range(1, 49))


WRITER = """
import sys
from streamclust.storage.store import Store
from tests.support.voices import add_voice
with Store(sys.argv[1], writable=True) as store:
    while True:
        add_voice(store, f"Guest {store.voices.reserve_ids()[0]}", session_count=999)
        print(store.voices.list_summaries()[-1].id, flush=True)
        store.forget(add_voice(store, f"Passer-by {store.voices.reserve_ids()[0]}", session_count=999).id)
"""


def test_sigkill_during_write_preserves_voices(tmp_path):
    committed_ids, rng = set(), random.Random(0)
    for _ in range(5):
        with start_process("-c", WRITER, tmp_path, command=[sys.executable], cwd=ROOT) as writer:
            committed_ids.add(writer.stdout.readline().strip())
            time.sleep(rng.uniform(0, 0.05))
            writer.kill()
            committed_ids.update(writer.stdout.read().split())
        with Store(tmp_path) as store:
            voices = store.voices.list_enrolled()
        assert committed_ids <= {voice.id for voice in voices}
        assert all(
            is_same_voice(voice, create_random_voice(voice.id, voice.name, session_count=999)) for voice in voices
        )


FULL_DISK = """
mount -t tmpfs -o size=2m tmpfs disk; cp state/streamclust.db$LOG disk; cp state/streamclust.db disk
cat /dev/zero > disk/filler 2> /dev/null || true
export STREAMCLUST_STATE_DIR=disk
"$@" voices list; "$@" history; "$@" voices export elsewhere; ! "$@" voices forget Host
"""


@pytest.mark.parametrize("log", ["", "-wal"], ids=["closed", "after a crash"])
def test_full_disk_allows_reads_and_reports_writes(tmp_path, log):
    private = ["unshare", "--map-root-user", "--mount"]
    require(shutil.which("unshare") and not subprocess.run([*private, "true"]).returncode, "needs user namespaces")
    (tmp_path / "disk").mkdir()
    with Store(tmp_path / "state", writable=True) as store:
        add_voice(store, "Host")
        store.history.record([EventFactory().create_segment()])
        assert log or store.checkpoint_wal()
        script = [*private, "sh", "-ec", FULL_DISK.replace("$LOG", log), "-", *COMMAND]
        result = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout.count("Host")) == (0, 3), result.stderr
    assert b"Host" in (tmp_path / "elsewhere").read_bytes()
    assert "free some space" in result.stderr
