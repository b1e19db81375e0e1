"""No command overwrites a file that the user wrote or modified, unless told to."""

import shutil
from xml.etree import ElementTree

import pytest

from streamclust.demo import CLIP
from streamclust.events import encode
from tests.support.commands import run_cli, run_cli_error
from tests.support.events import EventFactory
from tests.support.recordings import read_demo_speech, write_recording


def write_events(path, name):
    path.write_bytes(encode(EventFactory().create_segment(name=name)))
    return path


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_replay_keeps_corrected_rttm(tmp_path):
    output_directory = tmp_path / "out"
    for name in ("Host", "Guest"):
        run_cli("replay", write_events(tmp_path / "talk.jsonl", name), "--out", output_directory)
    rttm_path = output_directory / "talk.rttm"
    rttm_path.write_text(rttm_path.read_text().replace("Guest", "Host"))
    expected = read_directory(output_directory)
    arguments = "replay", write_events(tmp_path / "talk.jsonl", "Caller"), "--out", output_directory
    assert str(rttm_path) in run_cli_error(*arguments)
    assert read_directory(output_directory) == expected
    run_cli(*arguments, "--replace")
    assert "Caller" in rttm_path.read_text()
    shutil.move(output_directory, tmp_path / "moved")
    run_cli(*arguments[:-1], tmp_path / "moved")


@pytest.mark.parametrize(
    ("arguments", "option"),
    [
        (["replay", CLIP], "--replace"),
        (["cluster", CLIP], "--replace"),
        (["history"], "--replace"),
        (["train", ".", "--out", "model.npz"], "--force"),
    ],
    ids=["replay", "cluster", "history", "train"],
)
def test_plot_keeps_foreign_file(tmp_path, arguments, option):
    (tmp_path / "figure.svg").write_text("<svg/>")
    assert f"add {option}" in run_cli_error(*arguments, "--plot", "figure.svg", cwd=tmp_path)
    assert (tmp_path / "figure.svg").read_text() == "<svg/>"


def test_replay_keeps_edited_plot(tmp_path):
    plot_path = tmp_path / "figure.svg"
    arguments = "replay", write_recording(tmp_path / "talk.wav", read_demo_speech("first")[:16000]), "--plot", plot_path
    run_cli(*arguments)
    plot_path.write_text(edited := plot_path.read_text().replace(">talk<", ">Interview<"))
    assert "was modified" in run_cli_error(*arguments)
    assert plot_path.read_text() == edited
    run_cli(*arguments, "--replace")
    assert "talk" in ElementTree.parse(plot_path).getroot().itertext()
