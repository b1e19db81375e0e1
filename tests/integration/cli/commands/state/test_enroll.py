import os

import numpy as np
from scipy.signal import lfilter

import streamclust
from streamclust.demo import CLIP
from streamclust.reports.timeline import Timeline
from tests.support.commands import run_cli, run_cli_error, start_process
from tests.support.events import SPECIAL_CHARACTER_NAME
from tests.support.microphone import create_virtual_microphones
from tests.support.recordings import find_majority_label, read_demo_speech, write_recording
from tests.support.terminal import run_on_terminal
from tests.support.videos import write_video
from tests.support.voices import is_same_voice


def test_enroll_files_reports_progress_and_truncation(tmp_path):
    complete_path, truncated_path = (
        write_recording(tmp_path / name, read_demo_speech("first")) for name in ("whole.wav", "cut.wav")
    )
    os.truncate(truncated_path, 32000)
    stdout, terminal_output = run_on_terminal("enroll", SPECIAL_CHARACTER_NAME, complete_path, truncated_path)
    assert stdout.startswith(f"Enrolled {SPECIAL_CHARACTER_NAME} as voice-1 from ")
    assert ("whole.wav" in terminal_output, "cut.wav is truncated" in terminal_output, "s more" in terminal_output) == (
        True,
        True,
        True,
    )
    assert [voice.name for voice in streamclust.load_voices()] == [SPECIAL_CHARACTER_NAME]


def test_enroll_rejects_insufficient_speech(tmp_path):
    assert " more" in run_cli_error(
        "enroll", "Host", write_recording(tmp_path / "a.wav", read_demo_speech("first")[:24000])
    )
    assert "the name comes first" in run_cli_error("enroll", CLIP)
    assert streamclust.load_voices() == []


def test_track_selection_and_skipped_track_warning(tmp_path):
    video_path = write_video(
        tmp_path / "a.mkv", read_demo_speech("first"), read_demo_speech("second"), codec="flac", seconds=0
    )
    assert "a.mkv: heard sound track 1 (Person 1) and left out track 2" in run_cli("enroll", "Host", video_path).stderr
    streamclust.enroll("Guest", video_path, track=2)
    assert "left out track 2" in (first := run_cli("identify", video_path)).stderr and "\tHost\t" in first.stdout
    assert (second := run_cli("identify", video_path, "--track", 2)).stderr == "" and "\tGuest\t" in second.stdout
    [note] = streamclust.cluster([video_path]).damage
    assert note.endswith("left out track 2 (Person 2)")


def test_microphone_enrollment_stops_with_enough_speech():
    with (
        create_virtual_microphones("default") as (env, microphone),
        start_process("enroll", "Guest", env=env) as process,
    ):
        assert "Listening to the default microphone" in process.stderr.readline()
        microphone.play(np.tile(read_demo_speech("second"), 5))
        assert process.wait() == 0, process.stderr.read()
    assert find_majority_label(Timeline(streamclust.replay(CLIP)).speakers(), "second") == "Guest"


def test_mismatched_speaker_requires_force(tmp_path):
    host = streamclust.enroll("Host", read_demo_speech("first")[:160000])
    other_speaker_path = write_recording(tmp_path / "stranger.wav", read_demo_speech("second"))
    message = run_cli_error("enroll", "Host", other_speaker_path)
    assert "does not match the voice enrolled as Host" in message and "--force" in message
    assert is_same_voice(*streamclust.load_voices(), host)
    other_microphone = lfilter([0.5, -0.3], [1, -0.2], read_demo_speech("first")[-96000:])
    added = streamclust.enroll("Host", other_microphone)
    run_cli("enroll", "Host", other_speaker_path, "--force")
    assert host.seconds < added.seconds < streamclust.load_voices()[0].seconds
