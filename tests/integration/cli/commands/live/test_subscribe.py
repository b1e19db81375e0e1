"""`subscribe` and `watch`, as processes."""

import os
import pty
import signal

import pytest

from streamclust.core.settings import load_settings
from streamclust.events import encode
from streamclust.messaging.server.publisher import Publisher
from tests.support.commands import run_cli, run_cli_error, start_process, wait_until
from tests.support.events import SPECIAL_CHARACTER_NAME, EventFactory


def test_early_subscriber_filters_types_and_exits():
    script = EventFactory()
    events = [
        script.create_speaker(name=SPECIAL_CHARACTER_NAME),
        script.create_segment(),
        script.create_condition(),
        script.create_end(),
    ]
    with start_process("subscribe", "speaker", "end", "--wait", 60, text=False) as process:
        assert b"no daemon is running" in process.stderr.readline()
        with Publisher(load_settings(), lossless=True) as publisher:
            publisher.wait_for_subscribers(1, 60)
            publisher.publish(events)
        assert process.communicate() == (encode(events[0]) + b"\n" + encode(events[3]) + b"\n", b"")
        assert process.returncode == 0


@pytest.mark.parametrize("command", ["subscribe", "watch"])
def test_missing_daemon_error(command):
    assert "no daemon is running on ipc://" in run_cli_error(command, "--wait", 0)


@pytest.mark.parametrize("command", ["subscribe", "watch"])
def test_closed_stdout_exits_cleanly(command):
    script = EventFactory()
    with Publisher(load_settings()) as publisher, start_process(command, "--wait", 60) as process:
        publisher.publish([script.create_condition("music")])
        assert "music" in process.stdout.readline()
        process.stdout.close()
        wait_until(lambda: publisher.publish([script.create_condition()]) or process.poll() is not None)
        assert (process.stderr.read(), process.returncode) == ("", 0)


def test_dead_daemon_exits_with_error():
    with Publisher(load_settings()) as publisher, start_process("subscribe", "--wait", 0) as process:
        publisher.publish([EventFactory().create_condition()])
        assert process.stdout.readline()
        publisher.close()
        assert "went away without ending its streams" in process.stderr.read()
        assert process.wait() == 1


def test_watch_on_terminal_draws_backlog_and_restores_cursor():
    script = EventFactory()
    master_fd, slave_fd = pty.openpty()
    env = {"TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "80", "LINES": "24", "PYTHONUTF8": "1"}
    with Publisher(load_settings()) as publisher, os.fdopen(master_fd, "rb", buffering=0) as terminal:
        publisher.publish([script.create_segment(0, 4, name=SPECIAL_CHARACTER_NAME), script.create_status()])
        with start_process("watch", stdout=slave_fd, env=env) as process:
            os.close(slave_fd)
            output = b""
            while b"AAAA" not in output or SPECIAL_CHARACTER_NAME.encode() not in output:
                output += terminal.read(65536)
            process.send_signal(signal.SIGINT)
            while b"\x1b[?25h" not in output:
                output += terminal.read(65536)
            assert (process.stderr.read(), process.wait()) == ("", 0)


@pytest.mark.parametrize("command", ["subscribe", "watch", "mqtt", "keys"])
def test_help_has_example(command):
    assert f"Example: streamclust {command}" in run_cli(command, "--help").stdout
