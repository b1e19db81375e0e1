"""`pause` and `resume`, with real daemons, microphones and servers."""

import json
import os
import shutil
import socket
import subprocess
import time
from datetime import UTC, datetime

import numpy as np
import pytest

from streamclust.api import pause as pause_api
from streamclust.audio.clock import read_clock
from streamclust.audio.live.ring_buffer import AudioBlock, RingBuffer
from streamclust.core.errors import StreamclustError
from streamclust.core.settings import load_settings
from streamclust.daemon.streams import pause_watcher
from streamclust.daemon.streams.pause_watcher import PauseWatcher
from streamclust.messaging.client import connection
from streamclust.storage import pauses
from streamclust.storage.pauses import FILE_NAME, Pause, Pauses, read_pauses, update_pauses
from streamclust.storage.store import Store
from tests.support.commands import run_cli, run_cli_error, wait_until
from tests.support.daemon import RAW_OPTIONS, assert_well_formed, start_daemon
from tests.support.microphone import create_virtual_microphones
from tests.support.needs import require
from tests.support.recordings import read_demo_speech


def count_capture_processes(daemon):
    return len(subprocess.run(["pgrep", "-P", str(daemon.process.pid)], capture_output=True).stdout.split())


def test_pause_closes_microphone_and_persists():
    with create_virtual_microphones("desk", "default") as (env, desk, _):
        desk.play(np.tile(read_demo_speech("first"), 30))
        with start_daemon("desk=mic:desk", "hall=mic", env=env) as daemon:
            daemon.wait_for("speaker", stream="desk", speaking=True)
            assert "it has desk, hall" in run_cli_error("pause", "dsek")
            assert read_pauses(load_settings().state_dir) == Pauses()
            assert run_cli("pause", "desk").stdout == "desk: paused\nhall: not paused\n"
            paused = daemon.wait_for("status", stream="desk", paused=True)
            assert (paused.source, paused.detail, paused.paused_until) == ("lost", "paused", None)
            wait_until(lambda: count_capture_processes(daemon) == 1)
            assert "is paused" in run_cli_error("enroll", "Host", "--stream", "desk")
            assert daemon.stop() == 0
        assert_well_formed(daemon.events, "desk")
        assert {e.type for e in daemon.events[daemon.events.index(paused) :] if e.stream == "desk"} <= {
            "status",
            "revision",
            "clusters",
            "end",
        }
        with Store() as store:
            assert max(entry.start for entry in store.history.iter_entries() if entry.stream == "desk") < paused.time
        assert "desk: paused" in daemon.log
        assert "source lost" not in daemon.log.partition("desk: paused")[2]

        with start_daemon("desk=mic:desk", env=env) as daemon:
            daemon.wait_for("status", paused=True)
            health = json.loads(run_cli("status", "--json").stdout)
            assert (health["state"], health["streams"]["desk"]["source"], count_capture_processes(daemon)) == (
                "paused",
                "paused",
                0,
            )
            assert pause_api.resume()
            daemon.wait_for("speaker", speaking=True)
            assert daemon.stop() == 0
        assert "desk: resumed" in daemon.log


def test_paused_pipe_is_drained_until_expiry():
    assert "no daemon" in run_cli("pause").stderr
    with start_daemon("-", *RAW_OPTIONS) as daemon:
        daemon.send(np.tile(read_demo_speech("first"), 20))  # More than a ring holds.
        assert "main: paused until" in run_cli("pause", "--for", "1h").stdout
        until = daemon.wait_for("status", where=lambda event: event.paused_until).paused_until
        assert (until - datetime.now(UTC)).total_seconds() == pytest.approx(3600, abs=60)
        assert f"paused until {until.astimezone():%Y-%m-%d %H:%M:%S}" in run_cli("status").stdout
        last = daemon.events[-1]
        assert pause_api.pause(seconds=0.5)
        daemon.wait_for("status", last, paused=False)
        assert not daemon.get_events("condition")
        wait_until(lambda: daemon.send(np.zeros(1600)) or daemon.get_events("condition"))
        assert daemon.finish() == 0
    assert_well_formed(daemon.events)
    assert {event.condition for event in daemon.get_events("segment")} == {"silence"}


@pytest.mark.parametrize("resumed", [False, True], ids=["in force", "ended during the stall"])
def test_pause_on_stalled_daemon_fails_but_applies(monkeypatch, resumed):
    monkeypatch.setattr(pause_api, "_CONFIRM_TIMEOUT_SECONDS", 0.5)
    with start_daemon("-", *RAW_OPTIONS) as daemon:
        daemon.send(np.zeros(8000))
        daemon.wait_for("status", source="ok")
        with daemon.suspend(), monkeypatch.context() as patch:
            patch.setattr(
                connection, "REPLY_TIMEOUT_SECONDS", 2.5
            )  # The stall outlasts the audio that is sent during it.
            with pytest.raises(StreamclustError, match="has not paused: it does not answer"):
                pause_api.pause("main")
            daemon.send(read_demo_speech("first")[:30000])  # This fits in the pipe's buffer.
            if resumed:
                update_pauses(load_settings().state_dir, None, None)
        paused = daemon.wait_for("status", paused=True)
        if resumed:
            daemon.wait_for("status", paused, paused=False)
        assert daemon.finish() == 0
    assert not daemon.get_events("speaker")
    assert {event.condition for event in daemon.get_events("segment")} <= {"silence"}


def test_pause_during_stall_discards_buffered_audio(tmp_path, monkeypatch):
    update_pauses(tmp_path, None, Pause())
    watcher = PauseWatcher(tmp_path, {"main": (ring := RingBuffer())})
    watcher.poll()
    update_pauses(tmp_path, None, None)
    start = read_clock()
    for elapsed_seconds, expected in ((60, True), (61.25, False)):
        monkeypatch.setattr(pause_watcher, "read_clock", lambda moment=start + elapsed_seconds: moment)
        watcher.poll()
        assert ring.paused == expected


def test_ring_rejects_blocks_after_pause(tmp_path):
    PauseWatcher(tmp_path, {"main": (ring := RingBuffer())}).start()
    update_pauses(tmp_path, "main", Pause())
    ring.put(AudioBlock(np.zeros(160, np.float32), read_clock()))
    assert (ring.take().reason, len(ring)) == ("paused", 0)


def test_full_listen_queue_is_an_error(monkeypatch):
    monkeypatch.setattr(pause_api, "_CONFIRM_TIMEOUT_SECONDS", 0.0)
    monkeypatch.setattr(connection, "REPLY_TIMEOUT_SECONDS", 0.2)
    path = load_settings().endpoint.removeprefix("ipc://")
    with socket.socket(socket.AF_UNIX) as events, socket.socket(socket.AF_UNIX) as requests:
        for listener, name in ((events, path), (requests, f"{path}.req")):
            listener.bind(name)
            listener.listen(0)
        for _ in range(3):
            with pytest.raises(StreamclustError, match="has not paused"):
                pause_api.pause()


def test_pause_fails_for_other_state_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(pause_api, "_CONFIRM_TIMEOUT_SECONDS", 0.5)
    with start_daemon("-", *RAW_OPTIONS), pytest.raises(StreamclustError, match=r"has not paused.*--state-dir"):
        pause_api.pause(state_dir=tmp_path)


@pytest.mark.parametrize(("length", "cause"), [("30", "no unit"), ("0s", "more than 0"), ("soon", "as a duration")])
def test_invalid_duration_is_rejected(length, cause):
    assert cause in run_cli_error("pause", "--for", length)
    assert read_pauses(load_settings().state_dir) is None


def test_pause_without_daemon():
    for word in ("all", "1h30m"):
        assert "would be a stream's name" in run_cli_error("pause", word)
    assert read_pauses(load_settings().state_dir) == Pauses()
    assert run_cli("pause", "--for", "1h").stdout.startswith("all streams: paused until 2")


def test_stream_name_is_validated_without_daemon(monkeypatch):
    monkeypatch.setenv("STREAMCLUST_SOURCES", "kitchen=mic")
    with pytest.raises(StreamclustError, match="no stream kitchn; it has kitchen"):
        pause_api.pause("kitchn")
    assert not pause_api.pause("kitchen")
    assert [*read_pauses(load_settings().state_dir).streams] == ["kitchen"]


def test_stream_and_global_pauses():
    hour, indefinite = Pause.from_duration(3600), Pause()
    both = Pauses().replace_pause("desk", indefinite).replace_pause(None, hour)
    assert (both.get_pause("desk"), both.get_pause("new")) == (indefinite, hour)
    assert (both.replace_pause("desk", None).get_pause("desk"), both.replace_pause("desk", None).get_pause("new")) == (
        None,
        hour,
    )
    assert both.replace_pause("desk", None).replace_pause(None, hour).get_pause("desk") == hour
    assert both.replace_pause(None, None) == Pauses()


def test_pause_uses_monotonic_clock_until_reboot(monkeypatch):
    require(pauses._get_boot_id(), "needs a boot id")
    pause, later = Pause.from_duration(3600), time.time() + 7200
    monkeypatch.setattr(time, "time", lambda: later)
    assert pause.get_remaining_seconds() == pytest.approx(3600, abs=60)
    monkeypatch.setattr(pauses, "_get_boot_id", lambda: "another")
    assert pause.get_remaining_seconds() == pytest.approx(-3600, abs=60)


def test_lost_or_corrupt_file_keeps_streams_paused(tmp_path):
    state_directory, ring = tmp_path / "state", RingBuffer()
    update_pauses(state_directory, None, Pause())
    watcher = PauseWatcher(state_directory, {"main": ring})
    for damage in (lambda: None, lambda: shutil.rmtree(state_directory), state_directory.mkdir):
        damage()
        watcher.poll()
        assert ring.paused
    assert read_pauses(state_directory).get_pause("main")

    (state_directory / FILE_NAME).write_text("{")
    restarted = PauseWatcher(state_directory, {"main": (ring := RingBuffer())})
    restarted.poll()
    assert "damaged" in ring.take().detail
    update_pauses(state_directory, None, None)
    restarted.poll()
    assert not ring.paused


def test_pause_requires_directory_owner(tmp_path):
    require(os.geteuid() == 0, "needs root, to change a directory's owner")
    update_pauses(tmp_path, None, None)
    assert (tmp_path / FILE_NAME).stat().st_mode & 0o777 == 0o600
    os.chown(tmp_path / FILE_NAME, 54321, -1)
    with pytest.raises(StreamclustError, match="another user"):
        read_pauses(tmp_path)
    os.chown(tmp_path, 54321, -1)
    assert "only that user" in run_cli_error("resume", "--state-dir", tmp_path)
