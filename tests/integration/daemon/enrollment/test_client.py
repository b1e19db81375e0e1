import stat
import threading
from contextlib import ExitStack, contextmanager
from itertools import islice

import numpy as np
import pytest

from streamclust.core.errors import StreamclustError
from streamclust.core.settings import load_settings
from streamclust.daemon.enrollment.client import open_enrollment_audio
from streamclust.daemon.enrollment.server import MAX_CLIENTS, SOCKET_PATTERN, EnrollmentServer
from streamclust.daemon.streams.sources import Microphone, Url

SOURCES = {"desk": Microphone("USB", None), "hall": Microphone(None, None), "radio": Url("http://unused/", None)}


@pytest.fixture
def settings(tmp_path):
    """Settings whose state directory exceeds the length limit of a socket address."""
    (state_directory := tmp_path / ("deep" * 30)).mkdir()
    return load_settings(state_dir=state_directory)


@contextmanager
def run_server(settings, *names, restart_count=0):
    """Serve the streams `names`. Each stream's samples equal its index in `SOURCES`."""
    server, done = EnrollmentServer({name: SOURCES[name] for name in names}, lambda name: False), threading.Event()

    def play():
        while not done.wait(0.005):
            for name in names:
                server.broadcast(name, np.full(1000, list(SOURCES).index(name), np.float32))

    threading.Thread(target=play, daemon=True).start()
    try:
        for _ in range(restart_count):
            with server.serve(settings.state_dir, "run"):
                identify_stream(settings)
        with server.serve(settings.state_dir, "run"):
            yield
    finally:
        done.set()


def identify_stream(settings, **options):
    with open_enrollment_audio(settings, **options) as audio:
        [number] = set(np.concatenate([*islice(audio, 3)]))
    return list(SOURCES)[int(number)]


def test_only_microphone_is_selected_over_private_socket(settings):
    with run_server(settings, "radio", "hall"):
        assert [identify_stream(settings) for _ in range(6)] == ["hall"] * 6
        [socket] = settings.state_dir.glob(SOCKET_PATTERN)
        assert stat.S_IMODE(socket.stat().st_mode) == 0o600
    assert not socket.exists()


def test_multiple_microphones_require_selection(settings):
    with run_server(settings, *SOURCES):
        assert identify_stream(settings, stream="radio") == "radio"
        assert identify_stream(settings, device="USB") == "desk"
        with pytest.raises(StreamclustError, match="--stream: desk, hall"):
            identify_stream(settings)
        with pytest.raises(StreamclustError, match="no stream attic"):
            identify_stream(settings, stream="attic")
    with pytest.raises(StreamclustError, match="no daemon is running"):
        identify_stream(settings, stream="desk")


def test_client_slots_survive_server_restart(settings):
    with run_server(settings, "desk", restart_count=MAX_CLIENTS), ExitStack() as stack:
        clients = [stack.enter_context(open_enrollment_audio(settings, "desk")) for _ in range(MAX_CLIENTS)]
        assert all(len(next(iter(client))) for client in clients)
