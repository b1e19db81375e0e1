import random
import sqlite3
import time
from contextlib import closing
from dataclasses import replace

import pytest

from streamclust.core.errors import StreamclustError
from streamclust.events import Merge, RevisedSegment, Revision
from streamclust.storage.store import DiscoveredVoice, Store
from tests.support.events import EventFactory
from tests.support.voices import add_voice, create_random_voice, get_embedding_bytes, is_same_voice, read_state_bytes

pytestmark = pytest.mark.usefixtures("long_retention")


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path, writable=True) as store:
        yield store


@pytest.fixture
def daemon(tmp_path):
    with Store(tmp_path, writable=True) as store:
        yield store


def get_speakers(store):
    return [(entry.speaker, entry.name) for entry in store.history.iter_entries()]


def get_byte_patterns(voice):
    """Return byte strings of `voice`, short enough that each page that stores it contains one."""
    data = get_embedding_bytes(voice)
    return [voice.name.encode(), *(data[start : start + 16] for start in range(0, len(data) - 16, 96))]


def test_forget_erases_all_bytes(store, daemon, tmp_path):
    script, rng = EventFactory(), random.Random(0)
    voices = [add_voice(store, f"Guest {n:03} here", session_count=rng.choice([1, 3, 9, 75])) for n in range(40)]
    versions = {voice.id: [voice] for voice in voices}
    # Rows are rewritten in other sizes and under other names, so that they move between pages.
    for iteration in range(120):
        id = rng.choice(voices).id
        voice = create_random_voice(
            id, f"Renamed {iteration:03} here", session_count=rng.choice([1, 3, 9, 75]), seed=1000 + iteration
        )
        store.voices.save_enrolled(voice)
        versions[id].append(voice)
        daemon.history.record([script.create_segment(speaker=id, name=voice.name)])
    for voice in voices[:15]:
        *_, latest = voice_versions = versions.pop(voice.id)
        assert latest.name.encode() in read_state_bytes(tmp_path)
        store.forget(latest.name)
        data = read_state_bytes(tmp_path)
        assert not any(trace in data for version in voice_versions for trace in get_byte_patterns(version))
    assert all(
        is_same_voice(daemon.voices.find(voice.id), versions[voice.id][-1]) for voice in daemon.voices.list_enrolled()
    )
    assert len(daemon.voices.list_enrolled()) == 25
    assert {speaker for speaker, _ in get_speakers(daemon)} <= {None, *versions}


def test_late_writes_do_not_undo_forget(store, daemon, tmp_path):
    voice, script = add_voice(store, "Guest One"), EventFactory()
    daemon.history.record([script.create_segment(speaker=speaker) for speaker in (voice.id, "voice-8", "voice-9")])
    store.forget("guest one")
    daemon.voices.save_discovered("main", [voice, replace(voice, name=None)])
    revision = Revision(
        segments=[RevisedSegment(1, voice.id, voice.name, "voice-8")], merged=[Merge("voice-9", voice.id, voice.name)]
    )
    daemon.history.record([script.create_segment(speaker=voice.id, name=voice.name), script.assign_sequence(revision)])
    assert get_speakers(store) == [(None, None)] * 4
    assert not any(trace in read_state_bytes(tmp_path) for trace in get_byte_patterns(voice))
    assert daemon.voices.get_retired_ids() == {voice.id: None}
    assert add_voice(store, "Guest One").id != voice.id


def test_join_transfers_past_and_late_segments(store, daemon):
    host, script = add_voice(store, "Host"), EventFactory()
    daemon.voices.save_discovered("main", [create_random_voice("voice-5")])
    daemon.history.record([script.create_segment(speaker="voice-5")])
    store.enroll("join", host, "voice-5")
    daemon.history.record([script.create_segment(speaker="voice-5")])
    assert get_speakers(store) == [(host.id, "Host")] * 2
    assert store.voices.list_discovered("main") == []
    store.forget("Host")
    daemon.history.record([script.create_segment(speaker="voice-5")])
    assert get_speakers(store) == [(None, None)] * 3


def test_forget_voice_only_in_history(store):
    store.history.record([EventFactory().create_segment(speaker="voice-5")])
    store.forget("Voice-5")
    assert get_speakers(store) == [(None, None)]


def test_forget_is_atomic(store):
    add_voice(store, "Host")
    with pytest.raises(StreamclustError, match="no voice 'Guest'"):
        store.forget("Host", "Guest")
    assert store.voices.find("Host")


def test_blocked_erasure_is_reported_and_retried(daemon, tmp_path):
    add_voice(daemon, "Guest One")
    with Store(tmp_path, writable=True, timeout=0.05) as store:
        with closing(sqlite3.connect(store.path, isolation_level=None)) as reader:
            reader.executescript("BEGIN; SELECT * FROM voices")
            with pytest.raises(StreamclustError, match="its bytes stay"):
                store.forget("Guest One")
        with pytest.raises(StreamclustError, match="no voice"):
            store.forget("Guest One")
    assert b"Guest One" not in read_state_bytes(tmp_path)


def test_merge_deletes_only_own_runs_voice(store):
    for run, ids in {"old": ["voice-1"], "new": ["voice-1", "voice-2", "voice-3"]}.items():
        store.record([], [DiscoveredVoice(create_random_voice(id), "main", run, time.time()) for id in ids])
    merges = [Merge("voice-1", "voice-3"), Merge("voice-2", "voice-3")]
    store.record([EventFactory(run="new").assign_sequence(Revision(segments=[], merged=merges))])
    assert [voice.id for voice in store.voices.list_discovered()] == ["voice-1", "voice-3"]
