import json
import os
import shutil
from dataclasses import replace
from time import time

import numpy as np
import pytest
from scipy.signal import resample_poly

import streamclust
from streamclust import StreamclustError, identify, voices
from streamclust.api import identify as identify_api
from streamclust.core.voice import Voiceprint
from streamclust.models.loading import load_models
from streamclust.reports.timeline import Timeline
from streamclust.speakers.embedding import normalize
from streamclust.storage.store import DiscoveredVoice, Store
from tests.support.commands import run_cli, run_cli_error
from tests.support.events import SPECIAL_CHARACTER_NAME
from tests.support.recordings import read_demo_speech, write_recording


def get_speech_tail(voice, seconds=3):
    return read_demo_speech(voice)[-seconds * 16000 :]


def enroll(name, voice):
    return streamclust.enroll(name, read_demo_speech(voice))


def test_identify_arrays_unknown_and_short_speech():
    host, _ = enroll("Host", "first"), enroll("Guest", "second")
    found = identify((resample_poly(get_speech_tail("first"), 3, 1) * 30000).astype(np.int16), sample_rate=48000)
    assert (found.name, found.speaker) == ("Host", host.id)
    assert [candidate.name for candidate in found.candidates] == ["Host", "Guest"]
    assert found.confidence == found.candidates[0].confidence >= 0.8
    assert identify(get_speech_tail("second"), voices=[host]).name is None
    for little in (np.zeros(0), np.zeros(32000), get_speech_tail("first")[:3000]):
        assert identify(little)[:3] == (None, None, 0)
    with pytest.raises(StreamclustError, match="a path or a numpy array"):
        identify(b"RIFF")


def test_index_cache_follows_store_changes():
    state = os.environ["STREAMCLUST_STATE_DIR"]
    assert identify(get_speech_tail("first")).name is None
    assert not os.path.lexists(state)
    enroll("Host", "first")
    assert identify(get_speech_tail("first")).name == "Host"
    models = load_models().voices
    assert identify_api._load_index(None, models) is identify_api._load_index(None, models)
    shutil.rmtree(state)
    enroll("Other", "first")  # the same edition, in a new database
    assert identify(get_speech_tail("first")).name == "Other"
    voices.name("Other", "Renamed")
    assert identify(get_speech_tail("first")).name == "Renamed"
    voices.ignore("Renamed")
    assert identify(get_speech_tail("first")).name is None
    voices.undo()
    voices.forget("Renamed")
    assert identify(get_speech_tail("first")).candidates == []


def test_command_continues_after_bad_file(tmp_path):
    enroll(SPECIAL_CHARACTER_NAME, "first")
    write_recording(tmp_path / "tab\there.wav", get_speech_tail("first"))
    write_recording(tmp_path / "b.flac", get_speech_tail("second"))
    (tmp_path / "bad.wav").write_text("no audio")
    result = run_cli("identify", "./tab\there.wav", "bad.wav", "b.flac", cwd=tmp_path, check=False)
    files, names, confidences = zip(*(line.split("\t") for line in result.stdout.splitlines()), strict=True)
    assert (files, names) == (("./tab\\there.wav", "b.flac"), (SPECIAL_CHARACTER_NAME, "unknown"))
    assert float(confidences[0]) >= 0.8
    assert (result.returncode, "bad.wav is not audio" in result.stderr) == (1, True)
    assert "cannot read gone.wav" in run_cli_error("identify", "b.flac", "gone.wav", cwd=tmp_path)


def test_command_reads_stdin_channel_and_exported_voices(tmp_path):
    enroll("Host", "first"), enroll("Guest", "second")
    run_cli("voices", "export", tmp_path / "team.voices")
    voices.forget("Host", "Guest")
    with write_recording(
        tmp_path / "call.wav", np.c_[get_speech_tail("first"), get_speech_tail("second")]
    ).open() as call:
        printed = run_cli("identify", "-", "--channel", 2, "--json", "--voices", tmp_path / "team.voices", stdin=call)
    found = json.loads(printed.stdout)
    assert (found["file"], found["name"]) == ("-", "Guest")
    assert [candidate["name"] for candidate in found["candidates"]] == ["Guest", "Host"]


def store_unnamed(voice):
    with Store(writable=True) as store:
        store.record(
            [], [DiscoveredVoice(replace(voice, id=store.voices.reserve_ids()[0], name=None), "main", "test", time())]
        )


def get_replayed_names(path):
    return {segment.name for segment in Timeline(streamclust.replay(path)).segments} - {None}


def rotate_voice(voice, angle):
    """Return `voice` as after endless speech, with each embedding rotated by `angle` in a fixed plane."""
    voiceprints = {}
    for id, ([vector], seconds) in voice.voiceprints.items():
        other = np.random.default_rng(0).normal(size=len(vector))
        rotated = np.cos(angle) * vector + np.sin(angle) * normalize(other - other @ vector * vector)
        voiceprints[id] = Voiceprint(rotated[None].astype(np.float32), 100 * seconds)
    return replace(voice, voiceprints=voiceprints)


def test_stored_guest_blocks_wrong_name(tmp_path):
    """The recording lies between the voiceprints of the host and the guest, nearer to the guest's."""
    path = write_recording(tmp_path / "guest.wav", read_demo_speech("first"))
    heard = streamclust.enroll("Host", path, state_dir=tmp_path / "other")
    angle = np.arccos(load_models().voices.embedder_parameters.name_threshold + 0.05)
    with Store(writable=True) as store:
        store.voices.save_enrolled(replace(rotate_voice(heard, angle), id=store.voices.reserve_ids()[0]))
    assert (identify(path).name, get_replayed_names(path)) == ("Host", {"Host"})
    store_unnamed(rotate_voice(heard, -0.6 * angle))
    assert (identify(path).name, get_replayed_names(path)) == (None, set())


def test_stored_duplicate_blocks_no_name(tmp_path):
    path = write_recording(tmp_path / "host.wav", read_demo_speech("first")[-64000:])
    streamclust.enroll("Host", read_demo_speech("first")[:144000])
    store_unnamed(streamclust.enroll("Host", read_demo_speech("first"), state_dir=tmp_path / "other"))
    assert (identify(path).name, get_replayed_names(path)) == ("Host", {"Host"})
