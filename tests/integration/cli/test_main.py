import json
import os
import pty
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest

import streamclust
from streamclust.demo import CLIP
from tests.support.commands import run_cli, run_cli_error
from tests.support.recordings import read_demo_speech


def test_version():
    assert run_cli("--version").stdout == f"streamclust {version('streamclust')}\n"


@pytest.mark.parametrize("command", [["run", "-"], ["enroll", "Host", CLIP]])
def test_repeated_channel_is_rejected(command):
    assert "--channel is given more than once" in run_cli_error(*command, "--channel", 1, "--channel=2")


@pytest.mark.parametrize("option", ["--speaker", "--stream"])
def test_repeated_filter_is_rejected(option):
    assert f"{option} is given more than once" in run_cli_error("history", option, "a", option, "b")


def test_closed_or_full_stdout_gives_no_traceback():
    assert "Traceback" not in run_cli("voices", "list", preexec_fn=lambda: os.close(1)).stderr
    with Path("/dev/full").open("w") as full:
        line = run_cli_error("history", "--format", "csv", capture_output=False, stdout=full, stderr=subprocess.PIPE)
    assert line == "streamclust: No space left on device"


def test_name_survives_non_utf8_stdout():
    streamclust.enroll("Zoë 語", read_demo_speech("second"))
    latin = {"PYTHONIOENCODING": "latin-1"}
    assert json.loads(run_cli("voices", "list", "--json", env=latin, encoding="utf-8").stdout)[0]["name"] == "Zoë 語"
    master_fd, slave_fd = pty.openpty()
    run_cli("voices", "list", env=latin, capture_output=False, stdout=slave_fd)
    os.close(slave_fd)
    with os.fdopen(master_fd, "rb", buffering=0) as terminal_output:
        assert b"Zo\xeb \\u8a9e" in terminal_output.read(4096)
