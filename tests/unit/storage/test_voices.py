import time

import pytest

from streamclust.core.errors import StreamclustError
from streamclust.core.settings import load_settings
from streamclust.core.voice import MAX_DISCOVERED_PER_STREAM
from streamclust.storage.store import Store
from tests.support.events import SPECIAL_CHARACTER_NAME
from tests.support.voices import add_voice, create_random_voice, get_embedding_bytes, is_same_voice

DAY = 86400


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path, writable=True) as store:
        yield store


def get_ids(voices):
    return [voice.id for voice in voices]


@pytest.mark.parametrize("name", [SPECIAL_CHARACTER_NAME, "'); DROP TABLE voices; --", "話者 一", "007"])
def test_voice_round_trip(store, tmp_path, name):
    voice = add_voice(store, name)
    with Store(tmp_path) as reader:
        assert is_same_voice(reader.voices.find(name), voice)


def test_find_by_id_or_normalized_name(store):
    voice = add_voice(store, "Hôte Un")
    for spelling in ("VOICE-1", "hôte  un", "Ho\u0302te Un "):
        assert store.voices.find(spelling).id == voice.id
    assert store.voices.find("Hote Un") is store.voices.find("") is None


def test_duplicate_name_is_rejected(store):
    first = add_voice(store, "Host")
    with pytest.raises(StreamclustError, match="already called Host"):
        add_voice(store, "Host")
    assert get_ids(store.voices.list_enrolled()) == [first.id]


def test_discovered_voices_are_per_stream_and_expire(store, tmp_path):
    host = add_voice(store, "Host")
    store.voices.save_discovered("hall", [create_random_voice("voice-2")], heard=time.time() - 6.9 * DAY)
    store.voices.save_discovered("hall", [stale := create_random_voice("voice-3")], heard=time.time() - 7.1 * DAY)
    store.voices.save_discovered("yard", [create_random_voice("voice-4")])
    assert get_ids(store.voices.list_discovered("hall")) == ["voice-2"]
    assert get_ids(store.voices.list_summaries()) == [host.id, "voice-2", "voice-4"]
    store.voices.delete_expired()
    store.close()
    assert get_embedding_bytes(stale) not in store.path.read_bytes()
    with Store(tmp_path, writable=True) as store:
        assert len(store.voices.list_summaries()) == 3
        Store(load_settings(state_dir=store.path.parent, remember_voices=False), writable=True).close()
        assert get_ids(store.voices.list_summaries()) == [host.id]


def test_limit_evicts_oldest_voice(store):
    store.voices.save_discovered("yard", [create_random_voice("voice-1")], heard=time.time() - DAY)
    store.voices.save_discovered("hall", [create_random_voice("voice-2")], heard=time.time() - 60)
    fresh = [create_random_voice(f"voice-{3 + n}") for n in range(MAX_DISCOVERED_PER_STREAM)]
    store.voices.save_discovered("hall", fresh)
    assert get_ids(store.voices.list_discovered("hall")) == get_ids(fresh)
    assert get_ids(store.voices.list_discovered("yard")) == ["voice-1"]


def test_late_writes_skip_enrolled_voice(store):
    named = add_voice(store, "Host")
    store.voices.save_discovered(
        "hall", [create_random_voice(named.id, seed=9), create_random_voice("voice-2")], run="a"
    )
    store.voices.delete_discovered([named.id, "voice-2"], "a")
    assert is_same_voice(store.voices.find(named.id), named)
    assert store.voices.list_discovered("hall") == []


def test_voiceprints_of_other_models_are_kept(store):
    for seed, model in enumerate(["builtin", "pretrained", "builtin"]):
        store.voices.save_discovered("hall", [latest := create_random_voice("voice-1", model=model, seed=seed)])
    assert store.voices.list_summaries()[0].models == ["builtin", "pretrained"]
    assert get_embedding_bytes(store.voices.find("voice-1")).startswith(get_embedding_bytes(latest))


def test_version_changes_only_on_user_edits(store, tmp_path):
    with Store(tmp_path, writable=True) as daemon:
        first = daemon.voices.get_version()
        store.voices.save_discovered("hall", map(create_random_voice, store.voices.reserve_ids(2)))
        assert daemon.voices.get_version() == first
        add_voice(store, "Host")
        second = daemon.voices.get_version()
        store.forget("voice-1")
        assert first < second < daemon.voices.get_version()
