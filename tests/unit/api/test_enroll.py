import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import streamclust
from streamclust.api.enroll import import_voices
from streamclust.core.errors import StreamclustError
from streamclust.demo import CLIP
from streamclust.reports.timeline import Timeline
from streamclust.speakers.recognition.enrollment import Enrollment
from streamclust.storage.exports import write_voices
from streamclust.storage.store import Store
from tests.support.recordings import find_majority_label, read_demo_speech, write_recording
from tests.support.voices import add_voice, create_random_voice, is_same_voice


@pytest.fixture
def store():
    with Store(Path(os.environ["STREAMCLUST_STATE_DIR"]), writable=True) as store:
        yield store


def get_replayed_label(voice, **options):
    return find_majority_label(Timeline(streamclust.replay(CLIP, **options)).speakers(), voice)


def test_enrolled_voice_is_named_and_others_are_not(tmp_path):
    voice = streamclust.enroll("Guest One", write_recording(tmp_path / "a.flac", read_demo_speech("second")))
    assert is_same_voice(streamclust.load_voices()[0], voice)
    assert get_replayed_label("second") == "Guest One"
    assert {
        get_replayed_label("first"),
        get_replayed_label("third"),
        get_replayed_label("second", voices=()),
    }.isdisjoint({"Guest One", voice.id})


def test_arrays_extend_name_at_any_rate_and_spelling(tmp_path):
    first = streamclust.enroll("Hôte", read_demo_speech("first"), state_dir=tmp_path)
    stereo = (np.outer(np.repeat(read_demo_speech("first"), 3), [1, 1]) * 32767).astype(np.int16)
    second = streamclust.enroll("ho\u0302te", stereo, sample_rate=48000, state_dir=tmp_path)
    assert (second.id, second.name) == (first.id, "Hôte")
    assert second.seconds == pytest.approx(2 * first.seconds, rel=0.1)
    assert (len(streamclust.load_voices(tmp_path)), streamclust.load_voices()) == (1, [])


def test_rejected_enrollment_stores_nothing():
    kept = streamclust.enroll("Host", read_demo_speech("first"))
    several = [read_demo_speech(voice) for voice in ("first", "second", "third")]
    for name, recordings in [
        ("Guest", []),
        ("Guest", [read_demo_speech("second")[:16000]]),
        ("Guest", [np.zeros(30 * 16000)]),
        ("Host", several),
        ("Host", [read_demo_speech("first"), "missing.wav"]),
        ("Host", [several]),
        ("unknown", [read_demo_speech("second")]),
    ]:
        with pytest.raises(StreamclustError):
            streamclust.enroll(name, *recordings)
    [voice] = streamclust.load_voices()
    assert is_same_voice(voice, kept)


def test_enrollment_runs_without_write_lock(store, monkeypatch):
    def finish(*arguments):
        with Store(writable=True, timeout=0) as daemon:
            daemon.voices.reserve_ids()
        return compute(*arguments)

    compute = Enrollment.finish
    monkeypatch.setattr(Enrollment, "finish", finish)
    assert streamclust.enroll("Host", read_demo_speech("first")).id == "voice-2"


def test_import_assigns_ids_and_is_idempotent(store):
    host = add_voice(store, "Host")
    foreign = [create_random_voice(host.id, "Guest"), create_random_voice("voice-9", "Other")]
    assert [voice.id for voice in import_voices(store, foreign)] == ["voice-2", "voice-3"]
    assert import_voices(store, foreign) == []
    assert is_same_voice(store.voices.find("Host"), host)


def test_import_overwrites_only_on_request(store):
    host = add_voice(store, "Host")
    foreign = [create_random_voice("voice-8", "Guest"), create_random_voice("voice-9", "host")]
    with pytest.raises(StreamclustError, match="Host is already enrolled"):
        import_voices(store, foreign)
    assert len(store.voices.list_enrolled()) == 1
    import_voices(store, foreign, overwrite=True)
    assert is_same_voice(store.voices.find("Host"), replace(foreign[1], id=host.id))


def test_incompatible_voiceprint_is_rejected(tmp_path):
    write_voices(tmp_path / "bad.voices", [create_random_voice("voice-1", "Guest")])
    with pytest.raises(StreamclustError, match="voiceprint of Guest does not fit"):
        streamclust.load_voices(tmp_path / "bad.voices")
