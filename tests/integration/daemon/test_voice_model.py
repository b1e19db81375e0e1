"""`run` and `demo` with the setting `voice_model`."""

import json

import pytest

from streamclust.audio.decode import read_audio
from streamclust.demo import CLIP
from streamclust.models.files import EMBEDDER, get_install_path
from streamclust.pipeline import Pipeline
from tests.support.commands import run_cli, run_cli_error
from tests.support.daemon import RAW_OPTIONS, start_daemon
from tests.support.needs import require_onnx_runtime, require_voice_model


def install(model):
    get_install_path(EMBEDDER).parent.mkdir(parents=True)
    get_install_path(EMBEDDER).symlink_to(model)


@pytest.mark.parametrize(
    ("model", "cause"), [("pretrained", "models get"), ("gone.onnx", "No such file"), (CLIP, "not a voice model")]
)
def test_invalid_model_is_rejected_before_compiling(model, cause, tmp_path):
    require_onnx_runtime()
    assert cause in run_cli_error("run", "-", "--voice-model", model, env={"NUMBA_CACHE_DIR": str(tmp_path)})
    assert not [*tmp_path.rglob("*.nbc")]


def test_pretrained_pipe_matches_replay():
    install(require_voice_model())
    samples = read_audio(CLIP)[: 20 * 16000]
    with start_daemon("-", *RAW_OPTIONS, "--raw-format", "f32le") as daemon:
        daemon.process.stdin.write(samples.tobytes())
        daemon.wait_for("segment")
        health = json.loads(run_cli("status", "--json", check=False).stdout)
        assert daemon.finish() == 0
    assert health["streams"]["main"]["voice_model"] == "pretrained"
    assert "using the pretrained voice model" in daemon.log
    replayed = [event for event in Pipeline(voice_model="pretrained").feed(samples) if event.type == "segment"]
    live = daemon.get_events("segment")[: len(replayed)]
    assert [(e.start, e.speaker, e.confidence) for e in live] == [(e.start, e.speaker, e.confidence) for e in replayed]


def test_demo_uses_only_requested_model():
    require_onnx_runtime()
    install(CLIP)
    assert "voice-1" in run_cli("demo", "--speed", "1000").stdout
    assert "not a voice model" in run_cli("demo", "--voice-model", "auto", check=False).stderr
