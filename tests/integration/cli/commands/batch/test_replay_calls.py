"""`replay` with transcripts, channels, tracks and pipes."""

import json

import av
import numpy as np
import pytest

import streamclust
from streamclust.demo import CLIP, REFERENCE
from streamclust.formats.rttm import read_rttm
from streamclust.reports.timeline import Timeline, sum_durations
from tests.support.commands import run_cli, run_cli_error
from tests.support.recordings import read_demo_speech, write_recording


def make_call_channels():
    """Return two channels whose speakers overlap from 6 to 9 s."""
    first, second = read_demo_speech("first")[: 9 * 16000], read_demo_speech("second")[: 9 * 16000]
    return np.r_[first, np.zeros(6 * 16000)], np.r_[np.zeros(6 * 16000), second]


def test_transcript_gets_speakers(tmp_path):
    turns = read_rttm(REFERENCE)["demo"]
    segments = [{"start": start, "end": end, "text": label} for start, end, label in turns]
    (transcript := tmp_path / "demo.json").write_text(json.dumps([*segments, {"start": 99, "end": 99, "text": "late"}]))
    ids = {"first": "voice-1", "second": "voice-2", "third": "voice-3"}
    expected = [*(f"{ids[turn.label]}: {turn.label}" for turn in turns), "unknown: late"]
    result = run_cli("replay", CLIP, "--transcript", transcript)
    assert result.stdout.splitlines() == expected
    assert "1 of the transcript's 7 lines start after the recording's end" in result.stderr
    assert run_cli("replay", CLIP, "--transcript", transcript, "--format", "srt").stdout.splitlines()[2::4] == expected
    lines = json.loads(run_cli("replay", CLIP, "--transcript", transcript, "--json").stdout)["segments"]
    assert [f"{line['speaker']}: {line['text']}" for line in lines] == expected


def test_channels_are_labelled_separately(tmp_path):
    call = write_recording(tmp_path / "call.flac", np.stack(make_call_channels(), axis=1))
    result = run_cli("replay", call, "--channel", "each", "--out", tmp_path)
    assert all(f"call-ch{number}" in result.stdout for number in (1, 2))
    spans = read_rttm(tmp_path / "call.rttm")["call"]
    speaking = [{span.label for span in spans if span.start <= time < span.end} for time in (3, 8, 12)]
    assert speaking == [{"voice-1"}, {"voice-1", "voice-2"}, {"voice-2"}]
    assert sum(sum_durations(read_rttm(tmp_path / "call.conditions.rttm")["call"]).values()) == pytest.approx(15)
    arguments = "replay", "-", "--channel", 2, "--channel", 1, "--format", "rttm", "--stream", "call"
    assert run_cli(*arguments, input=call.read_bytes(), text=False).stdout == (tmp_path / "call.rttm").read_bytes()


def test_channel_events_are_independent_of_speed(tmp_path):
    call = write_recording(tmp_path / "call.wav", np.stack(make_call_channels(), axis=1))
    fast, paced = (list(streamclust.replay(call, channel="each", speed=speed)) for speed in (None, 1000))
    for stream in ("call-ch1", "call-ch2"):
        assert [e for e in fast if e.stream == stream] == [e for e in paced if e.stream == stream]
    alone = Timeline(streamclust.replay(call, channel=2)).conditions()
    assert Timeline(event for event in fast if event.stream == "call-ch2").conditions() == alone
    assert Timeline(streamclust.replay(CLIP, channel="each")).streams == ["demo"]


def test_stdin_matches_file(tmp_path):
    run_cli("replay", "-", CLIP, "--out", tmp_path, input=CLIP.read_bytes(), text=False)
    assert read_rttm(tmp_path / "stdin.rttm")["stdin"] == read_rttm(tmp_path / "demo.rttm")["demo"]
    assert "standard input is not audio" in run_cli_error("replay", "-", "--channel", "each", input="Notes.\n" * 50)


def test_track_selection_and_skipped_track_warning(tmp_path):
    with av.open(path := tmp_path / "film.mkv", "w") as container:
        tracks = [container.add_stream("pcm_f32le", 16000, layout="mono") for _ in range(2)]
        for track, samples in zip(tracks, make_call_channels(), strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
            frame.sample_rate, frame.pts = 16000, 0
            container.mux([*track.encode(frame), *track.encode(None)])
    assert "left out track 2" in run_cli("replay", path).stderr
    result = run_cli("replay", path, "--track", 2, "--format", "rttm")
    assert (result.stderr, float(result.stdout.split()[3])) == ("", pytest.approx(6, abs=0.7))
    spans = Timeline(streamclust.replay(path, track="all")).speakers()
    assert spans[0].start < 1 and spans[-1].end > 14


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--channel", "left"], "or `each`, not 'left'"),
        (["--channel", "each", "--channel", 1], "give it alone"),
        (["--channel", 1, "--channel", 2], "there is no channel 2"),
        (["--track", 0], "or `all`, not '0'"),
        (["--format", "srt"], "give one with --transcript"),
        (["--transcript", "absent.srt"], "cannot read absent.srt"),
        (["b.wav", "--transcript", "a.srt"], "for one recording"),
    ],
)
def test_invalid_arguments(arguments, message):
    assert message in run_cli_error("replay", CLIP, *arguments)
