import csv
import json
import os
import re
import shutil
import signal
from xml.etree import ElementTree

import pytest
import zmq

import streamclust
from streamclust.demo import CLIP
from streamclust.events import decode, encode
from streamclust.formats.rttm import read_rttm
from streamclust.reports.timeline import Timeline
from tests.support.commands import run_cli, run_cli_error, start_process
from tests.support.events import SPECIAL_CHARACTER_NAME, connect_socket, read_to_end
from tests.support.recordings import find_majority_label, read_demo_audio, read_demo_speech, write_recording
from tests.support.terminal import run_on_terminal


def replay_to_json_lines(path, **options):
    return [encode(event).decode() for event in streamclust.replay(path, **options)]


def test_name_is_escaped_in_every_output(tmp_path):
    streamclust.enroll(SPECIAL_CHARACTER_NAME, read_demo_speech("second"))
    result = run_cli("replay", CLIP, "--out", tmp_path / "out", "--plot", tmp_path / "a.svg")
    assert re.search(f"speech +{re.escape(SPECIAL_CHARACTER_NAME)}\n", result.stdout)
    assert (result.stderr, "music" in result.stdout) == ("", True)
    assert SPECIAL_CHARACTER_NAME in [
        text.text for text in ElementTree.parse(tmp_path / "a.svg").iterfind(".//{*}text")
    ]
    timeline = Timeline(streamclust.replay(CLIP))
    timeline.renumber()
    expected = {
        "demo.rttm": timeline.speakers(),
        "demo.live.rttm": timeline.live_speakers(),
        "demo.conditions.rttm": timeline.conditions(),
        "demo.live.conditions.rttm": timeline.live_conditions(),
    }
    written = {path.name: read_rttm(path)["demo"] for path in (tmp_path / "out").glob("[!.]*")}
    assert {name: [(a, round(b, 3), label) for a, b, label in spans] for name, spans in written.items()} == expected
    assert find_majority_label(written["demo.rttm"], "second") == SPECIAL_CHARACTER_NAME
    rows = csv.DictReader(run_cli("replay", CLIP, "--format", "csv").stdout.removeprefix("\ufeff").splitlines())
    assert {row["name"] for row in rows} == {"", f"'{SPECIAL_CHARACTER_NAME}"}
    labels = run_cli("replay", CLIP, "--format", "audacity", "--no-voices").stdout
    assert {"voice-1", "music"} < {line.split("\t")[2] for line in labels.splitlines()}
    assert SPECIAL_CHARACTER_NAME not in labels


def test_multiple_files_keep_order_and_survive_failure(tmp_path):
    paths = [CLIP, tmp_path / "notes.wav", *(tmp_path / f"{n}.wav" for n in range(3))]
    paths[1].write_text("These are notes.\n" * 50)
    for n, path in enumerate(paths[2:]):
        write_recording(path, read_demo_audio()[n * 80000 : (n + 1) * 80000])
    os.truncate(paths[-1], 100000)
    result = run_cli("replay", *paths, "--json", check=False)
    assert result.stdout.splitlines() == [
        line for path in paths if path != paths[1] for line in replay_to_json_lines(path)
    ]
    not_audio, truncated, summary = result.stderr.splitlines()
    assert ("notes.wav is not audio" in not_audio, "2.wav is truncated" in truncated) == (True, True)
    assert (summary, result.returncode) == ("streamclust: 1 of 5 files failed", 1)


def test_progress_bar_stays_out_of_stdout(tmp_path):
    stdout, terminal_output = run_on_terminal(
        "replay", shutil.copy(CLIP, tmp_path / "[red]talk.opus"), "--format", "rttm"
    )
    assert "[red]talk" in terminal_output
    assert "%" in terminal_output
    assert all(line.startswith("SPEAKER [red]talk 1 ") for line in stdout.splitlines(keepends=True) or [""])


def test_publish_is_lossless_at_any_speed():
    expected = replay_to_json_lines(CLIP)
    with (
        start_process("replay", CLIP, "--publish", "--wait-subscribers", 2) as process,
        connect_socket(zmq.SUB) as first,
    ):
        with connect_socket(zmq.SUB) as second:
            assert read_to_end(first) == read_to_end(second) == list(map(json.loads, expected))
        assert process.wait() == 0
    with start_process("replay", CLIP, "--publish", "--speed", 50), connect_socket(zmq.SUB) as socket:
        paced = Timeline(decode(json.dumps(event)) for event in read_to_end(socket))
    fast = Timeline(map(decode, expected))
    assert (paced.speakers(), paced.live_speakers()) == (fast.speakers(), fast.live_speakers())


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_stops_published_replay(signal_number):
    with start_process("replay", CLIP, "--publish", "--speed", 0.2, "--stream", "hall") as process:
        with connect_socket(zmq.SUB) as socket:
            assert socket.recv_multipart()[0].endswith(b"/hall/")
            if signal_number == signal.SIGINT:
                assert "in use" in run_cli_error("replay", CLIP, "--publish")
            process.send_signal(signal_number)
            assert read_to_end(socket)[-1]["reason"] == "stopped"
        assert process.wait() == 0


def test_subscriber_wait_times_out():
    assert "0 of 1 subscribers" in run_cli_error(
        "replay", CLIP, CLIP.with_suffix(".rttm"), "--publish", "--wait-timeout", 0
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing\n.wav"], r"missing\n.wav: No such file"),
        ([CLIP, "--plot", "a.pdf"], ".png or .svg"),
        ([CLIP, "b.wav", "--plot", "a.png"], "one recording"),
        ([CLIP, "--format", "xml"], "the formats are"),
        ([CLIP, "--json", "--format", "csv"], "contradict"),
    ],
)
def test_invalid_arguments(tmp_path, arguments, message):
    assert message in run_cli_error("replay", *arguments, cwd=tmp_path)
