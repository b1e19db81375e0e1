import os
import pty
import re
from contextlib import suppress

from streamclust.core.settings import load_settings
from streamclust.demo import CLIP
from tests.support.commands import run_cli, start_process


def test_demo_labels_clip_without_writing_state():
    result = run_cli("demo", "--speed", "100", env={"STREAMCLUST_LABELS": "not-for-the-demo.npz"})
    assert "synthetic" in result.stderr
    assert len(result.stderr.splitlines()) == 2
    assert len(set(re.findall(r"voice-\d+", result.stdout))) == 3
    assert {"speech", "music", "noise", "finished"} <= set(result.stdout.split())
    assert not load_settings().state_dir.exists()


def test_run_on_terminal_shows_live_view():
    master_fd, slave_fd = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
    with CLIP.open("rb") as clip, start_process("run", "-", stdin=clip, stdout=slave_fd, env=env) as daemon:
        os.close(slave_fd)
        output_bytes = b""
        with suppress(OSError), open(master_fd, "rb", buffering=0) as output:  # noqa: PTH123
            while chunk := output.read(65536):
                output_bytes += chunk
        assert daemon.wait() == 0
    assert b"voice-1" in output_bytes
    assert output_bytes.index(b"\x1b[?25l") < output_bytes.index(b"\x1b[?25h"), "the cursor is hidden and then restored"
