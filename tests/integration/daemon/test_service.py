"""The whole daemon on standard input, faster than real time."""

import json
import os
import pty
import random
import resource
import signal
import sqlite3
import sys
import time
from contextlib import closing

import numpy as np
import pytest
import zmq

import streamclust
from streamclust.core.settings import load_settings
from streamclust.demo import CLIP
from streamclust.reports.timeline import Timeline
from streamclust.storage.serialization import pack_voice
from streamclust.storage.store import Store
from tests.support.commands import run_cli, run_cli_error, start_process, wait_until
from tests.support.daemon import RAW_OPTIONS, assert_well_formed, slice_demo, start_daemon
from tests.support.events import connect_socket, read_to_end
from tests.support.needs import require
from tests.support.recordings import read_demo_audio, read_demo_speech
from tests.support.stream_server import encode_wav
from tests.support.voices import read_state_bytes


def get_labels(events):
    return [(e.start, e.end, e.condition, e.speaker) for e in events if e.type == "segment"]


def open_store():
    return Store(load_settings().state_dir)


def send_until(daemon, samples, condition):
    """Send `samples` in a loop, one second at a time, until `condition` returns a true value."""
    seconds = iter(range(10**6))

    def step():
        daemon.send(samples.take(np.arange(16000) + 16000 * next(seconds), mode="wrap"))
        return condition()

    return wait_until(step)


def test_pipe_matches_replay_and_voices_persist():
    with start_daemon("-") as daemon:
        daemon.process.stdin.write(CLIP.read_bytes())
        assert daemon.finish() == 0
    assert_well_formed(daemon.events)
    assert get_labels(daemon.events) == get_labels(streamclust.replay(CLIP))
    assert "never stores audio" in daemon.log
    with open_store() as store:
        history = [*store.history.iter_entries()]
    assert [entry.condition for entry in history] == [event.condition for event in daemon.get_events("segment")]

    with start_daemon("-", *RAW_OPTIONS) as restarted:
        restarted.send(read_demo_speech("second"))
        assert restarted.finish() == 0
    second = next(segment.speaker for segment in Timeline(daemon.events).segments if segment.end > 12)
    assert second in {entry.speaker for entry in history} - {None}
    assert max(restarted.get_events("segment"), key=lambda e: e.end - e.start).speaker == second
    assert restarted.log == ""


def test_raw_pcm_channel_selection():
    stereo = np.stack([np.zeros(80000), read_demo_speech("first")[:80000]], axis=1).astype("<f4").tobytes()
    raw = (*RAW_OPTIONS, "--raw-channels", "2", "--raw-format", "f32le")
    outputs = [run_cli("run", "-", *raw, "--channel", n, input=stereo, text=False).stdout for n in (1, 2)]
    assert [b"speech" in output for output in outputs] == [False, True]


@pytest.mark.parametrize(("data", "cause"), [("", "standard input"), ("not audio\n" * 5000, "--raw-rate")])
def test_invalid_stdin_is_rejected(data, cause):
    assert cause in run_cli_error("run", "-", input=data)


def test_late_and_stalled_subscribers_receive_all_events():
    with start_daemon("-", *RAW_OPTIONS) as daemon, start_process("subscribe", "--from-start") as stalled:
        assert "in use" in run_cli_error("run", "-")
        first = stalled.stdout.readline()
        stalled.send_signal(signal.SIGSTOP)
        daemon.send(np.tile(read_demo_audio(), 25))
        last = daemon.wait_for("status", where=lambda event: event.at > 25 * 53)
        assert last.dropped == 0
        stalled.send_signal(signal.SIGCONT)
        with start_process("subscribe", "--from-start") as late:
            seen = {stalled: [first], late: []}
            for process, lines in seen.items():
                while len(lines) <= last.index:
                    lines.append(process.stdout.readline())
            assert daemon.finish() == 0
            for process, lines in seen.items():
                assert [json.loads(line)["index"] for line in [*lines, *process.stdout]] == [
                    event.index for event in daemon.events
                ]
    assert_well_formed(daemon.events)


def test_voice_edits_reach_running_daemon():
    host, guest = read_demo_speech("first"), read_demo_speech("second")
    with start_daemon("-", *RAW_OPTIONS) as daemon:
        with start_process("enroll", "Host of the day", "--stream", "main") as enrolling:
            send_until(daemon, host, lambda: enrolling.poll() is not None)
            assert enrolling.returncode == 0, enrolling.stderr.read()
        named = send_until(daemon, host, lambda: daemon.get_events("speaker", name="Host of the day"))[0]

        def find_unnamed_voice():
            with open_store() as store:
                ids = [event.speaker for event in daemon.get_events("segment", named, name=None)[-1:] if event.speaker]
                return ids and store.voices.find(ids[0])

        unnamed_voice = send_until(daemon, guest, find_unnamed_voice)
        run_cli("voices", "name", unnamed_voice.id, "Guest")
        assert (
            send_until(daemon, guest, lambda: daemon.get_events("speaker", name="Guest"))[0].speaker == unnamed_voice.id
        )

        run_cli("voices", "forget", "Host of the day")
        before = daemon.events[-1]
        send_until(daemon, host, lambda: [e for e in daemon.get_events("segment", before, name=None) if e.speaker])

        def get_recent_names():
            with streamclust.subscribe(from_start=True) as events:
                return {getattr(next(events), "name", None) for _ in daemon.events[:]}

        wait_until(lambda: get_recent_names() == {None, "Guest"})
        assert daemon.finish() == 0
    with open_store() as store:
        assert named.speaker not in {entry.speaker for entry in store.history.iter_entries()}
        assert store.voices.find(named.speaker) is None
    assert b"Host of" not in read_state_bytes(load_settings().state_dir)


def test_storage_errors_do_not_stop_labelling():
    def wait_for_storage_status(storage):
        since = daemon.events[-1]
        return send_until(
            daemon, audio, lambda: [e for e in daemon.get_events("status", since) if bool(e.storage) == storage]
        )

    require(sys.platform == "linux", "needs prlimit")
    audio = read_demo_audio()
    with start_daemon("-", *RAW_OPTIONS) as daemon:
        with open_store() as store, closing(sqlite3.connect(store.path, timeout=60)) as other:
            other.execute("BEGIN IMMEDIATE")
            assert "locked" in wait_for_storage_status(True)[0].storage
        wait_for_storage_status(False)
        limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
        assert "disk" in wait_for_storage_status(True)[0].storage
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limits)
        wait_for_storage_status(False)
        assert daemon.finish() == 0
    assert "storing again" in daemon.log
    with open_store() as store:
        assert len([*store.history.iter_entries()]) == len(daemon.get_events("segment"))


def test_sigkill_preserves_voices_and_unique_ids():
    streamclust.enroll("Host", np.tile(read_demo_speech("first"), 2))
    voices = [pack_voice(voice) for voice in streamclust.load_voices()]
    rng, audio = random.Random(0), read_demo_audio()
    for _ in range(3):
        with start_daemon("-", *RAW_OPTIONS) as daemon:
            kill_at = time.monotonic() + rng.uniform(0, 2.5)
            while time.monotonic() < kill_at:
                daemon.send(audio[: 16000 * 15])
                time.sleep(0.05)
            daemon.process.kill()
        assert [pack_voice(voice) for voice in streamclust.load_voices()] == voices
        with Store(load_settings().state_dir, writable=True) as store, closing(sqlite3.connect(store.path)) as plain:
            assert plain.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert not {event.speaker for event in daemon.get_events("speaker")} & {*store.voices.reserve_ids(50)}
    assert len([*load_settings().state_dir.glob("*.sock")]) == 1


def test_segments_include_label_sets(tmp_path):
    for label, spans in {
        "talk": [(1.5, 7), (8.2, 14), (15, 20)],
        "tune": [(20.1, 22.5), (22.5, 25), (25, 27.4)],
    }.items():
        (tmp_path / "sounds" / label).mkdir(parents=True)
        for number, span in enumerate(spans):
            (tmp_path / "sounds" / label / f"{number}.wav").write_bytes(encode_wav(slice_demo(span)))
    run_cli("train", tmp_path / "sounds", "--out", tmp_path / "kind.npz")
    with start_daemon("-", *RAW_OPTIONS, "--labels", tmp_path / "kind.npz") as daemon:
        daemon.send(read_demo_audio())
        assert daemon.finish() == 0
    assert {event.labels.get("kind") for event in daemon.get_events("segment")} >= {"talk", "tune"}


def test_closed_stdout_stops_daemon():
    read, write = os.pipe()
    os.close(read)
    with start_daemon("-", *RAW_OPTIONS, stdout=write) as daemon:
        os.close(write)
        assert daemon.process.wait(60) == 0
        assert daemon.wait_for("end").reason == "stopped"
    assert "Error" not in daemon.log


def test_status_exit_codes():
    down = run_cli("status", "--json", check=False)
    assert (down.returncode, json.loads(down.stdout)["state"]) == (3, "down")
    assert "no daemon is running" in down.stderr
    with start_daemon("-", *RAW_OPTIONS) as daemon:
        daemon.send(read_demo_audio())
        daemon.wait_for("condition")
        with start_process("status") as status_process:
            send_until(daemon, read_demo_audio(), lambda: status_process.poll() is not None)
            assert (status_process.returncode, status_process.stdout.read()[:3]) == (0, "ok:")
        daemon.wait_for("status", daemon.events[-1], source="lost")
        degraded = run_cli("status", check=False)
        assert degraded.returncode == 4
        assert "main: source lost: no audio is arriving" in degraded.stdout


def test_first_compile_is_announced_and_interruptible(tmp_path):
    screen, terminal = pty.openpty()
    with (
        connect_socket(zmq.SUB) as socket,
        start_process("run", "-", stderr=terminal, env={"NUMBA_CACHE_DIR": str(tmp_path)}) as daemon,
    ):
        assert b"compiling" in os.read(screen, 1000)
        assert run_cli("status", check=False).returncode == 5
        daemon.terminate()
        assert daemon.wait(60) == 0
        assert read_to_end(socket)[-1]["reason"] == "stopped"
    os.close(screen)
    os.close(terminal)
