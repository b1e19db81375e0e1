import json
import signal
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from scipy.signal import resample_poly

import streamclust
from streamclust.audio.decode import read_audio
from streamclust.demo import CLIP
from streamclust.storage.serialization import pack_voice
from streamclust.storage.store import Store
from tests.support.commands import run_cli, run_cli_error, start_process
from tests.support.recordings import read_demo_speech, write_recording

START_TIME = datetime(2020, 3, 14, 9, tzinfo=UTC)


def build_store_arguments(file, *options, offset_seconds=0):
    return (
        "replay",
        file,
        "--store",
        "--start-time",
        (START_TIME + timedelta(seconds=offset_seconds)).isoformat(),
        *options,
    )


def load_entries():
    with Store() as store:
        return list(store.history.iter_entries())


def restore_sigint():
    """Tests that run in a shell's background inherit an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture
def recording_path(tmp_path):
    return write_recording(
        tmp_path / "talk.wav", np.r_[read_demo_speech("first")[:96000], read_demo_speech("second")[:144000]]
    )


def test_store_uses_start_time_and_unused_ids(recording_path):
    streamclust.enroll("Host", read_demo_speech("first"))
    with Store(writable=True) as daemon:
        reserved_ids = daemon.voices.reserve_ids(5)
        stdout = run_cli(*build_store_arguments(recording_path, "--format", "rttm", "--speakers", 2)).stdout
        daemon.delete_expired_batch()
        reserved_ids += daemon.voices.reserve_ids(5)
    entries = load_entries()
    assert (entries[0].start, entries[-1].end) == (START_TIME, START_TIME + timedelta(seconds=15))
    assert {entry.stream for entry in entries} == {"talk"}
    speakers = {entry.name or entry.speaker for entry in entries if entry.speaker}
    assert speakers == {line.split()[7] for line in stdout.splitlines()} - {"unknown"}
    assert speakers.isdisjoint(reserved_ids)
    for guest in speakers - {"Host"}:
        streamclust.voices.name(guest, "Guest")
    assert {entry.name for entry in load_entries() if entry.speaker} == {"Host", "Guest"}


def test_duplicate_audio_is_rejected_and_voices_persist(recording_path, tmp_path):
    run_cli(*build_store_arguments(recording_path))
    initial_entries = load_entries()
    copy = write_recording(tmp_path / "copy.flac", read_audio(recording_path))
    assert "in the history already" in run_cli_error(*build_store_arguments(copy, offset_seconds=3600))
    lossy = write_recording(tmp_path / "talk.mp3", read_audio(recording_path))
    assert "audio of the stream talk at" in run_cli_error(*build_store_arguments(lossy))
    assert load_entries() == initial_entries
    run_cli(
        *build_store_arguments(
            write_recording(tmp_path / "next.wav", read_demo_speech("first")), "--stream", "talk", offset_seconds=14.5
        )
    )
    assert len(load_entries()) > len(initial_entries)
    assert {entry.speaker for entry in load_entries()} == {entry.speaker for entry in initial_entries}


def test_speaker_count_keeps_stored_voices(tmp_path):
    def load_remembered():
        with Store() as store:
            return {voice.id: pack_voice(voice) for voice in store.voices.list_discovered()}

    known = write_recording(tmp_path / "known.wav", np.r_[read_demo_speech("first"), read_demo_speech("second")])
    run_cli(*build_store_arguments(known, "--stream", "talk", "--speakers", 2))
    before, entry_count = load_remembered(), len(load_entries())
    new_speakers = np.r_[
        read_demo_speech("third"), resample_poly(read_demo_speech("first"), 5, 7)
    ]  # a voice of higher pitch
    run_cli(
        *build_store_arguments(
            write_recording(tmp_path / "new.wav", new_speakers), "--stream", "talk", "--speakers", 2, offset_seconds=60
        )
    )
    speakers = {entry.speaker for entry in load_entries()[entry_count:]} - {None}
    assert len(before) == len(speakers) == 2 and speakers.isdisjoint(before)
    assert before.items() <= load_remembered().items()


def test_duplicate_silence_is_accepted(tmp_path):
    silence = write_recording(tmp_path / "silence.wav", np.zeros(48000))
    run_cli(*build_store_arguments(silence))
    run_cli(*build_store_arguments(silence, offset_seconds=3))
    assert sum(entry.seconds for entry in load_entries()) == 6


def test_channels_get_distinct_ids_without_stored_voices(tmp_path):
    call = write_recording(
        tmp_path / "call.wav", np.c_[read_demo_speech("first")[:80000], read_demo_speech("second")[:80000]]
    )
    run_cli(
        *build_store_arguments(call, "--channel", "each", "--speakers", 1), env={"STREAMCLUST_REMEMBER_VOICES": "false"}
    )
    pairs = {(entry.stream, entry.speaker) for entry in load_entries() if entry.speaker}
    assert sorted(stream for stream, _ in pairs) == ["call-ch1", "call-ch2"]
    assert len({speaker for _, speaker in pairs}) == 2
    assert streamclust.voices.summaries() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs --start-time"),
        (["--start-time", "2999-01-01"], "is in the future"),
        (["--start-time", "1h", "other.wav"], "for one recording"),
        (["--start-time", "1h", "--voices", "team.voices"], "import them first"),
        (["--start-time", "1h", "--config", "off.toml"], "history_days = 0"),
    ],
)
def test_invalid_arguments(recording_path, arguments, message):
    (recording_path.parent / "off.toml").write_text("history_days = 0")
    assert message in run_cli_error("replay", recording_path, "--store", *arguments, cwd=recording_path.parent)
    assert load_entries() == []


def test_future_end_and_saved_events_are_rejected(tmp_path):
    long = write_recording(tmp_path / "long.wav", np.zeros(600 * 8000), 8000)
    assert "would end in the future" in run_cli_error("replay", long, "--store", "--start-time", "10s")
    (events := tmp_path / "events.jsonl").write_text('{"type": "status", "at": 2}\n')
    assert "holds saved events" in run_cli_error(*build_store_arguments(events))
    assert load_entries() == []


@pytest.mark.parametrize("options", [[], ["--publish", "--wait-subscribers", 0]], ids=["plain", "publishing"])
def test_interrupted_replay_stores_nothing(options):
    with start_process(
        *build_store_arguments(CLIP, "--json", "--speed", 8, *options), preexec_fn=restore_sigint
    ) as process:
        next(event for event in map(json.loads, process.stdout) if event["type"] == "segment" and event["speaker"])
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode > 0
    assert (load_entries(), streamclust.voices.summaries()) == ([], [])
