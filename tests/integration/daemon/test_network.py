"""`run` on HTTP and RTSP streams."""

from datetime import UTC, datetime

import numpy as np
import pytest

from tests.support.commands import run_cli, wait_until
from tests.support.daemon import RAW_OPTIONS, assert_well_formed, start_daemon
from tests.support.http_server import serve_http
from tests.support.recordings import read_demo_audio, read_demo_speech
from tests.support.stream_server import PASSWORD, serve_stream
from tests.support.videos import write_video


def test_streams_reconnect_and_redact_passwords():
    def wait_for_both(kind, after, **fields):
        return {name: daemon.wait_for(kind, after.get(name), stream=name, **fields) for name in ("web", "camera")}

    speech = read_demo_speech("first")
    with (
        serve_stream("http", speech) as web,
        serve_stream("rtsp", speech) as camera,
        serve_stream("http", speech) as dead,
    ):
        dead.mode = "off"
        refused = web.url.replace(f":{PASSWORD}", f":not-{PASSWORD}")
        with start_daemon(f"web={web.url}", f"camera={camera.url}", f"dead={dead.url}", f"refused={refused}") as daemon:
            speaking = wait_for_both("speaker", {}, speaking=True)
            for fault in ("off", "frozen"):
                web.mode = camera.mode = fault
                lost = wait_for_both("status", speaking, source="lost")
                web.mode = camera.mode = "on"
                speaking = wait_for_both("speaker", lost, speaking=True)
            wait_until(lambda: len(dead.connection_times) >= 5)
            health = run_cli("status", check=False).stdout + run_cli("status", "--json", check=False).stdout
            web.mode = camera.mode = "frozen"
            assert daemon.stop() == 0
    for name in ("web", "camera", "dead", "refused"):
        assert_well_formed(daemon.events, name)
    for name in ("web", "camera"):
        origins = [event.time.timestamp() - event.start for event in daemon.get_events("segment", stream=name)]
        assert max(origins) - min(origins) < 1
    assert (np.diff(dead.connection_times[:5]) >= [0.25, 0.5, 1, 2]).all()
    assert camera.tracks == {"audio"}
    assert "401" in daemon.log
    assert "refused: source lost" in health
    assert PASSWORD not in daemon.log + health + repr(daemon.events)


def test_finite_url_is_labelled_once():
    with (
        serve_stream("http", read_demo_audio()) as server,
        start_daemon(server.url.replace("/live", "/file")) as daemon,
    ):
        assert daemon.finish() == 0
    assert (daemon.events[-1].reason, daemon.events[-1].at) == ("finished", pytest.approx(53.8, abs=0.1))
    assert max(event.time for event in daemon.events) <= datetime.now(UTC)


@pytest.mark.parametrize(("options", "speaks"), [((), False), (("--track", "2"), True)])
def test_track_selection(tmp_path, options, speaks):
    film = write_video(tmp_path / "a.mkv", np.zeros(64000), read_demo_speech("first")[:64000])
    with serve_http({"/a": film.read_bytes()}) as server, start_daemon(f"{server.url}/a", *options) as daemon:
        assert daemon.finish() == 0
    assert bool(daemon.get_events("speaker", speaking=True)) == speaks
    assert daemon.log.count("left out track 2 (Person 2)") == (not speaks)


def test_streams_share_unnamed_voice():
    def get_latest_id(stream):
        return next(
            (event.speaker for event in daemon.get_events("speaker", stream=stream)[::-1] if event.speaker), None
        )

    speech = read_demo_speech("first")
    with serve_stream("http", speech) as hall, start_daemon(f"hall={hall.url}", "kitchen=-", *RAW_OPTIONS) as daemon:
        daemon.send(np.r_[speech, np.zeros(3 * 16000)])
        wait_until(lambda: get_latest_id("kitchen") and get_latest_id("hall") == get_latest_id("kitchen"))
        assert daemon.stop() == 0
    for stream in ("hall", "kitchen"):
        assert_well_formed(daemon.events, stream)
