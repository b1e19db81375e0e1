"""Every release's stored data opens without loss, and migration erases its feature frames."""

import base64
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import msgspec
import numpy as np
import pytest

import streamclust
from streamclust.core.voice import Voiceprint
from streamclust.features.frontend import compute_frames
from streamclust.models.loading import load_models
from streamclust.storage import voices as stored_voices
from streamclust.storage.exports import write_voices
from streamclust.storage.legacy.frames import add_missing_voiceprints
from streamclust.storage.store import Store
from tests.support.needs import require_shared
from tests.support.recordings import read_demo_speech
from tests.support.voices import is_same_voice, read_state_bytes
from tests.unit.storage.test_database import connect


@pytest.fixture(params=["12fc2d9", "b239071"])
def release(request, tmp_path, monkeypatch, long_retention):
    """Copy a release's database to `tmp_path`, disable expiry, and return the release's directory."""
    directory = require_shared(f"released/{request.param}")
    shutil.copyfile(directory / "streamclust.db", tmp_path / "streamclust.db")
    monkeypatch.setattr(stored_voices, "EXPIRY_DAYS", 36500)
    return directory


def dump_database(directory):
    with connect(directory) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return database.execute("PRAGMA user_version").fetchone()[0], list(database.iterdump())


def read_frame_chunks(directory):
    """Return 32-byte chunks of the stored frames, several for each database page."""
    with connect(directory) as database:
        blobs = [blob for (blob,) in database.execute("SELECT frames FROM voices WHERE frames IS NOT NULL")]
    chunks = {blob[start : start + 32] for blob in blobs for start in range(0, len(blob) - 32, 1999)}
    return [chunk for chunk in chunks if chunk.count(0) < 4]


@pytest.mark.parametrize("writable", [False, True])
def test_release_opens_with_every_name_and_history_row(release, tmp_path, writable):
    with Store(tmp_path, writable=writable) as store:
        summaries = msgspec.to_builtins([summary._asdict() for summary in store.voices.list_summaries()])
        entries = msgspec.to_builtins(list(store.history.iter_entries()))
    expected = json.loads((release / "voices.json").read_bytes())
    actual = {summary["id"]: {key: summary[key] for key in expected[0]} for summary in summaries}
    assert actual == {summary["id"]: summary for summary in expected}
    assert entries == [*map(json.loads, (release / "history.jsonl").read_bytes().splitlines())]


def test_release_voices_are_recognised_from_database_and_export(release, tmp_path):
    exported, unmigrated = streamclust.load_voices(release / "exported.voices"), streamclust.load_voices(tmp_path)
    Store(tmp_path, writable=True).close()
    migrated = streamclust.load_voices(tmp_path)
    assert all(is_same_voice(*pair) for pair in zip(unmigrated, migrated, strict=True))
    assert all(is_same_voice(*pair) for pair in zip(exported, (voice for voice in migrated if voice.name), strict=True))
    assert all(load_models().voices.network.fingerprint in voice.voiceprints for voice in migrated[:2])
    events = streamclust.replay(release / "heard.opus", voices=migrated)
    assert {event.name for event in events if event.type == "segment"} >= {voice.name for voice in migrated[:2]}


def test_migrated_schema_equals_new_schema(release, tmp_path):
    for directory in (tmp_path, tmp_path / "new"):
        Store(directory, writable=True).close()
    with connect(tmp_path) as migrated, connect(tmp_path / "new") as new:
        for query in ("PRAGMA user_version", "PRAGMA journal_mode", "SELECT sql FROM sqlite_master ORDER BY name"):
            assert migrated.execute(query).fetchall() == new.execute(query).fetchall()


def test_migration_erases_frames_from_rows_undo_entries_and_free_pages(release, tmp_path):
    chunks = read_frame_chunks(tmp_path)
    with connect(tmp_path) as database:
        if database.execute("PRAGMA user_version").fetchone() == (2,):
            database.execute("INSERT INTO undo_voices SELECT 1, * FROM voices WHERE id = 'voice-1'")
        database.executescript("PRAGMA secure_delete = OFF; CREATE TABLE copy AS SELECT * FROM voices; DROP TABLE copy")
    data = read_state_bytes(tmp_path)
    assert sum(chunk in data for chunk in chunks) > 100
    with Store(tmp_path, writable=True):
        data = read_state_bytes(tmp_path)
    assert not any(chunk in data for chunk in chunks)


# Migrates a copy in a child process that SIGKILL ends before statement 1, 2, ..., until a child finishes.
KILL_AT_EACH_STATEMENT = """
import itertools, os, shutil, signal, sqlite3, sys
from pathlib import Path
from streamclust.storage.database import Database

def migrate_copy(name):
    (directory := Path(sys.argv[1], name)).mkdir()
    shutil.copyfile(Path(sys.argv[1], "streamclust.db"), directory / "streamclust.db")
    Database(directory, writable=True, timeout=1)

def connect_with_kill(*arguments, connect=sqlite3.connect, **options):
    connection, counter = connect(*arguments, **options), itertools.count()
    connection.execute("PRAGMA cache_size = 8")  # Uncommitted pages reach the write-ahead log.
    connection.set_trace_callback(lambda _: next(counter) == kill_index and os.kill(os.getpid(), signal.SIGKILL))
    return connection

migrate_copy("complete")
sqlite3.connect = connect_with_kill
for kill_index in itertools.count():
    if not os.fork():
        migrate_copy(f"killed-{kill_index}")
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.wait()[1])) != -signal.SIGKILL:
        sys.exit(status)
"""


def test_sigkill_at_any_statement_leaves_old_or_new_database(release, tmp_path):
    subprocess.run([sys.executable, "-c", KILL_AT_EACH_STATEMENT, tmp_path], check=True)
    old, new, versions = dump_database(tmp_path), dump_database(tmp_path / "complete"), []
    for directory in tmp_path.glob("killed-*"):
        dump = dump_database(directory)
        assert dump in (old, new)
        versions.append(dump[0])
        shutil.rmtree(directory)
    assert versions.count(old[0]) > 10 and versions.count(new[0]) > 1


def test_old_export_gets_voiceprints_from_its_frames(tmp_path):
    models, voice = load_models().voices, streamclust.enroll("Guest", read_demo_speech("second"))
    frames = np.random.default_rng(0).permutation(compute_frames(read_demo_speech("second"))).astype("<f2")
    stored = {"id": "voice-1", "name": "Guest", "seconds": 9, "voiceprints": {}, "frame_values": frames.shape[1]}
    stored["frames"] = base64.b64encode(frames.tobytes()).decode()
    (tmp_path / "old").write_text(json.dumps({"format": "streamclust voices", "version": 2, "voices": [stored]}))
    [converted] = streamclust.load_voices(tmp_path / "old")
    for model_id in (models.gmm.fingerprint, models.network.fingerprint):
        assert np.vdot(converted.voiceprints[model_id].embeddings, voice.voiceprints[model_id].embeddings) > 0.9


def test_sampled_frames_give_only_a_gmm_voiceprint_and_malformed_frames_none(tmp_path):
    shutil.copyfile(require_shared("released/12fc2d9") / "streamclust.db", tmp_path / "streamclust.db")
    with connect(tmp_path) as database:
        [(frames, width)] = database.execute("SELECT frames, frame_values FROM voices WHERE id = 'voice-3'")
    assert list(add_missing_voiceprints({}, frames, width)) == [load_models().voices.gmm.fingerprint]
    for malformed in ((frames[1:], width), (frames, width - 1), (b"\xff" * len(frames), width), (None, 0)):
        assert add_missing_voiceprints({}, *malformed) == {}


def test_exported_voice_is_under_40_kb(tmp_path):
    voice = streamclust.enroll("Guest", read_demo_speech("second"))
    full = {**voice.voiceprints, "pretrained": Voiceprint(np.ones((1, 192), np.float32), np.ones(1, np.float32))}
    full = {model_id: Voiceprint(*(np.repeat(a, 8, axis=0) for a in arrays)) for model_id, arrays in full.items()}
    write_voices(tmp_path / "exported", [replace(voice, voiceprints=full)])
    assert (tmp_path / "exported").stat().st_size < 40_000
    with Store() as store:
        assert store.path.stat().st_size < 100_000
