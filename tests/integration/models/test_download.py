import json
import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import streamclust
from streamclust.demo import CLIP, REFERENCE
from streamclust.models.download import RETRY_INTERVAL_SECONDS
from streamclust.models.files import EMBEDDER, MODEL_FILES, SEGMENTATION, get_install_path, get_model_directory
from tests.support.commands import TIMEOUT_SECONDS, start_process, wait_until
from tests.support.hub import serve_hub
from tests.support.needs import require_onnx_runtime, require_segmentation_model, require_voice_model
from tests.support.ports import find_free_port
from tests.support.recordings import read_demo_speech, write_recording
from tests.support.terminal import run_on_terminal

BODY = bytes(range(256)) * 1000
BOTH_NAMES = ["campplus.onnx", "segmentation.onnx"]
FORBIDDEN = 403, 2, b"no"
AUTOMATIC_DOWNLOAD = (
    "from streamclust.cli.commands.state.models import download_missing_models; download_missing_models('auto')"
)


@pytest.fixture
def hub(monkeypatch):
    require_onnx_runtime()
    with serve_hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        hub.publish_file(EMBEDDER, BODY)
        hub.publish_file(SEGMENTATION, BODY[:-1])
        yield hub


@pytest.fixture
def speech_path(tmp_path):
    return write_recording(tmp_path / "speech.wav", read_demo_speech("first"))


def run_program(command, *arguments, stdin=subprocess.DEVNULL):
    arguments = [*command, *map(str, arguments)]
    return subprocess.run(arguments, stdin=stdin, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)


def run_automatic_download(hub, **options):
    """Return the lines on standard error of a download that must not fail the program."""
    result = run_program(hub.get_command(AUTOMATIC_DOWNLOAD, **options))
    assert result.returncode == 0, result.stderr
    return result.stderr.splitlines()


def list_model_files():
    """Return the names in the model directory, other than lock files and failure records."""
    return sorted(path.name for path in get_model_directory().iterdir() if path.suffix not in (".lock", ".failed"))


def list_models_in_use(hub):
    rows = json.loads(run_program(hub.get_command(), "models", "list", "--json").stdout)
    return {row["model"]: row["state"] for row in rows if row["in_use"]}


def install_file(file, content):
    get_model_directory().mkdir(parents=True, exist_ok=True)
    get_install_path(file).write_bytes(content)


def test_get_list_and_remove(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_private")
    assert list_models_in_use(hub) == {"builtin": "bundled"}
    assert run_program(hub.get_command(), "models", "get").returncode == 0
    assert [get_install_path(file).read_bytes() for file in MODEL_FILES] == [BODY, BODY[:-1]]
    assert get_model_directory().is_relative_to(os.environ["XDG_DATA_HOME"])
    assert run_program(hub.get_command(), "models", "get").stderr.count("already") == 2
    assert list_models_in_use(hub) == {"pretrained": "downloaded", "segmentation": "downloaded"}
    assert run_program(hub.get_command(), "models", "remove").stderr.count("Removed") == 2
    assert (list_model_files(), sorted(hub.requests)) == ([], BOTH_NAMES)
    assert "hf_private" not in "".join(hub.headers)


def test_get_replaces_damaged_file(hub):
    install_file(EMBEDDER, BODY[:-1])
    assert list_models_in_use(hub) == {"pretrained": "differs from the published file"}
    assert run_program(hub.get_command(), "models", "get").returncode == 0
    assert get_install_path(EMBEDDER).read_bytes() == BODY


def test_get_downloads_each_file_independently(hub):
    hub.responses[EMBEDDER.local_name] = FORBIDDEN
    result = run_program(hub.get_command(), "models", "get")
    assert (result.returncode, list_model_files()) == (1, ["segmentation.onnx"])
    assert "cannot download campplus.onnx" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (FORBIDDEN, "refused csukuangfj/speaker-embedding-models: 403 Forbidden"),
        ((200, len(BODY), BODY[:1000]), "is truncated"),
        ((200, None, BODY[:1000]), "1,000 of 256,000 bytes"),
        ((200, len(BODY), BODY[::-1]), "SHA-256 differs"),
        ((200, None, BODY + b"more"), "over 256,000 bytes"),
        ("closed port", "cannot reach 127.0.0.1"),
        ("offline mode", "HF_HUB_OFFLINE"),
    ],
    ids=range(7),
)
def test_failed_get_keeps_old_file(hub, monkeypatch, response, cause):
    install_file(EMBEDDER, b"an older file")
    install_file(SEGMENTATION, BODY[:-1])
    hub.responses[EMBEDDER.local_name] = response
    if response == "closed port":
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{find_free_port()}")
    monkeypatch.setenv("HF_HUB_OFFLINE", str(int(response == "offline mode")))
    result = run_program(hub.get_command(), "models", "get")
    [_, error_line] = result.stderr.splitlines()
    assert cause in error_line
    assert (result.returncode, list_model_files()) == (1, BOTH_NAMES)
    assert get_install_path(EMBEDDER).read_bytes() == b"an older file"


def test_first_enroll_downloads_and_uses_models(hub, speech_path):
    hub.publish_file(EMBEDDER, require_voice_model().read_bytes())
    hub.publish_file(SEGMENTATION, require_segmentation_model().read_bytes())
    _, terminal_output = run_on_terminal("enroll", "Host", speech_path, command=hub.get_command())
    assert "Downloading models (34 MB)" in terminal_output
    assert list_model_files() == BOTH_NAMES
    assert "campplus-zh-en" in streamclust.load_voices()[0].voiceprints


@pytest.mark.parametrize("command", ["run", "replay", "enroll", "identify", "evaluate", "cluster"])
def test_command_continues_after_failed_download(hub, speech_path, command):
    hub.responses = dict.fromkeys(BOTH_NAMES, FORBIDDEN)
    arguments = {"run": ["-"], "enroll": ["Host", speech_path], "evaluate": [CLIP, "--reference", REFERENCE]}
    with speech_path.open("rb") as stdin:
        result = run_program(hub.get_command(), command, *arguments.get(command, [speech_path]), stdin=stdin)
    assert (result.returncode, bool(result.stdout), sorted(hub.requests)) == (0, True, BOTH_NAMES), result.stderr
    assert sum("cannot download" in line for line in result.stderr.splitlines()) == 1


def test_failed_download_is_retried_after_one_day(hub):
    hub.responses[EMBEDDER.local_name] = FORBIDDEN
    downloaded_line, error_line = run_automatic_download(hub)
    assert ("segmentation.onnx" in downloaded_line, "403" in error_line) == (True, True)
    hub.publish_file(EMBEDDER, BODY)
    assert (run_automatic_download(hub), sorted(hub.requests)) == ([], BOTH_NAMES)
    [failure_path] = get_model_directory().glob(".*.failed")
    os.utime(failure_path, (time.time() - RETRY_INTERVAL_SECONDS,) * 2)
    run_automatic_download(hub)
    assert (list_model_files(), failure_path.exists()) == (BOTH_NAMES, False)


def test_get_ignores_retry_interval(hub):
    responses, hub.responses = hub.responses, dict.fromkeys(BOTH_NAMES, FORBIDDEN)
    run_automatic_download(hub)
    hub.responses = responses
    assert (run_program(hub.get_command(), "models", "get").returncode, list_model_files()) == (0, BOTH_NAMES)


def test_stalled_hub_times_out(hub):
    hub.is_responding.clear()
    [error_line] = run_automatic_download(hub, progress_timeout=0.5)
    assert "campplus.onnx and segmentation.onnx: under 250,000 bytes received within timeout=0.5 s" in error_line
    assert (list_model_files(), run_automatic_download(hub)) == ([], [])


def test_concurrent_processes_download_once(hub):
    hub.is_responding.clear()
    with ExitStack() as stack:
        processes = [stack.enter_context(start_process(command=hub.get_command(AUTOMATIC_DOWNLOAD))) for _ in range(3)]
        wait_until(lambda: len(hub.requests) >= 2)
        hub.is_responding.set()
        assert [process.wait() for process in processes] == [0, 0, 0]
    assert (list_model_files(), sorted(hub.requests)) == (BOTH_NAMES, BOTH_NAMES)


def test_stalled_or_killed_lock_holder_blocks_nobody(hub):
    hub.is_responding.clear()
    with start_process("models", "get", command=hub.get_command()):
        wait_until(lambda: len(hub.requests) == 2)
        [error_line] = run_automatic_download(hub, progress_timeout=0.2)
        assert ("timeout" in error_line, len(hub.requests)) == (True, 2)
    hub.is_responding.set()
    assert (run_program(hub.get_command(), "models", "get").returncode, list_model_files()) == (0, BOTH_NAMES)


def test_unwritable_directory_makes_no_request(hub):
    Path(os.environ["XDG_DATA_HOME"]).touch()  # Unlike permission bits, this also stops root.
    [error_line] = run_automatic_download(hub)
    assert (f"cannot write in {get_model_directory()}" in error_line, hub.requests) == (True, [])


def test_run_extends_systemd_timeout_and_stops_during_download(hub):
    hub.is_responding.clear()
    address = str(Path(os.environ["STREAMCLUST_STATE_DIR"]).with_name("notify"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address)
        manager.settimeout(TIMEOUT_SECONDS)
        options = {"command": hub.get_command(), "env": {"NOTIFY_SOCKET": address}, "stdin": subprocess.PIPE}
        with start_process("run", "-", **options) as daemon:
            assert manager.recv(100).startswith(b"EXTEND_TIMEOUT_USEC=")
            daemon.send_signal(signal.SIGTERM)
            assert daemon.wait(TIMEOUT_SECONDS) == 0
    assert list_model_files() == list(get_model_directory().glob(".*.failed")) == []


def test_offline_entry_points_make_no_request(hub, monkeypatch, speech_path):
    library_calls = f"""
import streamclust
from streamclust.testing import replay_endpoint
streamclust.Pipeline(voice_model="auto")
list(streamclust.replay({str(speech_path)!r}))
with replay_endpoint({str(speech_path)!r}, voice_model="auto") as endpoint:
    list(streamclust.subscribe(endpoint=endpoint))
"""
    events_path = speech_path.with_suffix(".jsonl")
    events_path.write_text('{"type": "end", "reason": "finished"}')
    results = [
        run_program(hub.get_command(library_calls)),
        run_program(hub.get_command(), "replay", speech_path, "--voice-model", "builtin"),
        run_program(hub.get_command(), "replay", events_path),
        run_program(hub.get_command(), "demo", "--speed", 1000, "--voice-model", "auto"),
    ]
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert run_automatic_download(hub) == []
    assert [result.returncode for result in results] == [0] * 4
    assert (hub.requests, get_model_directory().exists()) == ([], False)
