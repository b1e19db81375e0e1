"""`run` on virtual microphones, in real time."""

import json
import signal
import time
from datetime import UTC, datetime

import numpy as np
import pytest
import zmq

from tests.support.commands import run_cli, start_process
from tests.support.daemon import assert_well_formed, slice_demo, start_daemon
from tests.support.events import connect_socket, read_to_end
from tests.support.microphone import create_virtual_microphones
from tests.support.recordings import read_demo_speech


def make_speech():
    return np.tile(read_demo_speech("first"), 10)


def test_plain_subscriber_receives_speech_and_music():
    def receive_until(**fields):
        while not fields.items() <= (event := json.loads(socket.recv_multipart()[1])).items():
            assert event["at"] < 60, f"no event with {fields}"
        return event

    with (
        create_virtual_microphones("default", rate=48000, channels=2) as (env, microphone),
        connect_socket(zmq.SUB, rcvtimeo=120_000) as socket,
        start_process("run", env=env) as daemon,
    ):
        receive_until(type="status", source="ok")
        start_time = datetime.now(UTC)
        player = microphone.play(slice_demo((0.5, 5.5), (20.1, 27.5)))
        spoken = receive_until(type="condition", label="speech")
        assert datetime.fromisoformat(spoken["time"]) > start_time
        voice = receive_until(type="speaker", speaker="voice-1")
        assert voice["speaking"]
        music = receive_until(type="condition", label="music")
        assert music["start"] - spoken["start"] == pytest.approx(4, abs=1.5)
        player.kill()
        daemon.send_signal(signal.SIGINT)
        assert read_to_end(socket)[-1]["reason"] == "stopped"
        output, log = daemon.communicate()
    assert daemon.returncode == 0
    assert "voice-1" in output
    assert "never stores audio" in log


def test_microphone_reconnects_without_affecting_other_streams():
    with create_virtual_microphones("desk", "default") as (env, desk, _):
        desk.kill()
        with start_daemon("desk=mic:desk", "hall=mic", env=env) as daemon:
            daemon.wait_for("status", stream="hall", source="ok")
            last = daemon.wait_for("status", stream="desk", source="lost")
            health = run_cli("status", "--json", check=False)
            assert (health.returncode, json.loads(health.stdout)["streams"]["desk"]["source"]) == (4, "lost")
            desk.start()
            resumed = []
            for fault, repair in (desk.kill, desk.start), (desk.suspend, desk.resume), (desk.suspend, None):
                resumed.append(daemon.wait_for("status", last, stream="desk", source="ok"))
                desk.play(make_speech())
                speaker = daemon.wait_for("speaker", resumed[-1], stream="desk", speaking=True)
                fault()
                if repair:
                    last = daemon.wait_for("status", speaker, stream="desk", source="lost")
                    repair()
            assert daemon.stop() == 0
    for stream in ("desk", "hall"):
        assert_well_formed(daemon.events, stream)
    # Stream time went on through the outages, so it is still as far behind the clock as it was at first.
    origins = [event.time.timestamp() - event.start for event in daemon.get_events("segment", stream="desk")]
    assert max(origins) - min(origins) < 1
    hall_ok = daemon.get_events("status", stream="hall", source="ok")[0]
    assert daemon.get_events("status", hall_ok, stream="hall", source="lost") == []
    assert "desk: working again" in daemon.log


def test_late_audio_is_dropped_and_counted():
    with create_virtual_microphones("default") as (env, microphone), start_daemon(env=env) as daemon:
        microphone.play(make_speech())
        before = daemon.wait_for("speaker", speaking=True)
        with daemon.suspend():
            time.sleep(7)  # The length of the fault: more than the capture process can queue.
        dropped = daemon.wait_for("status", where=lambda event: event.dropped > 5 and event.lag <= 1)
        resumed = daemon.wait_for("condition", dropped)
        assert daemon.stop() == 0
    assert_well_formed(daemon.events)
    assert (resumed.time - before.time).total_seconds() == pytest.approx(resumed.start - before.start, abs=1)


def test_device_change_is_logged_and_in_status():
    room, webcam = "Monitor of Null Output (room.monitor)", "Monitor of Webcam (webcam.monitor)"
    with create_virtual_microphones("default") as (env, microphone), start_daemon(env=env) as daemon:
        daemon.wait_for("status", device=room)
        microphone.run_pactl(
            "load-module", "module-null-sink", "sink_name=webcam", "sink_properties=device.description=Webcam"
        )
        microphone.run_pactl("unload-module", "0")
        daemon.wait_for("status", device=webcam, source="ok")
        assert f"main: the microphone is {webcam}" in run_cli("status").stdout
        assert json.loads(run_cli("status", "--json").stdout)["streams"]["main"]["device"] == webcam
        assert daemon.stop() == 0
    assert [line for line in daemon.log.splitlines() if "the microphone" in line] == [
        f"streamclust: main: the microphone is {room}",
        f"streamclust: main: the microphone changed from {room} to {webcam}",
    ]
