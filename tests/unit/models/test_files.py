import subprocess
import sys

import pytest

from streamclust.core import settings
from streamclust.core.errors import StreamclustError
from streamclust.models import files
from streamclust.models.download import find_missing_files
from streamclust.models.files import EMBEDDER, SEGMENTATION, find_embedder_path, find_segmentation_path
from tests.support.commands import run_cli, run_cli_error
from tests.support.needs import require_onnx_runtime, require_segmentation_model


def install_placeholder(file):
    path = files.get_install_path(file)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


def test_voice_model_selects_embedder(tmp_path):
    require_onnx_runtime()
    assert find_embedder_path("auto") is None
    with pytest.raises(StreamclustError, match="streamclust models get"):
        find_embedder_path("pretrained")
    path = install_placeholder(EMBEDDER)
    assert [find_embedder_path(name) for name in ("auto", "pretrained", str(path), "builtin")] == [path] * 3 + [None]
    for invalid in ("pretrianed", str(tmp_path)):
        with pytest.raises(StreamclustError, match="give auto, builtin, pretrained"):
            find_embedder_path(invalid)
    assert "'buildin'" in run_cli_error("models", "list", env={"STREAMCLUST_VOICE_MODEL": "buildin"})
    assert "builtin       yes" in run_cli("models", "list", env={"STREAMCLUST_VOICE_MODEL": "builtin"}).stdout


def test_segmentation_is_selected_except_under_builtin(tmp_path):
    require_onnx_runtime()
    assert find_segmentation_path("auto") is None
    path = install_placeholder(SEGMENTATION)
    voice_models = "auto", "pretrained", tmp_path / "other.onnx", "builtin"
    assert list(map(find_segmentation_path, voice_models)) == [path] * 3 + [None]


def test_is_published_compares_pinned_hashes():
    path = require_segmentation_model()
    assert files.is_published(path)
    assert not files.is_published(path, [EMBEDDER])
    assert not files.is_published(install_placeholder(SEGMENTATION))


def test_model_directory_without_home(monkeypatch):
    monkeypatch.delenv("XDG_DATA_HOME")
    monkeypatch.setenv("HOME", "/nonexistent")
    assert files.get_model_directory() == settings.SYSTEM_STATE_DIR


def test_selection_imports_no_large_package():
    code = "import sys, streamclust.models.files as files; files.find_embedder_path('auto'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "numba", "huggingface_hub"} & set(modules)


def test_without_onnx_runtime_only_explicit_requests_fail(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert find_missing_files("auto") == []
    path, _ = install_placeholder(EMBEDDER), install_placeholder(SEGMENTATION)
    assert find_embedder_path("auto") is find_segmentation_path("auto") is None
    for voice_model in ("pretrained", path):
        with pytest.raises(StreamclustError, match="needs the package onnxruntime"):
            find_embedder_path(voice_model)
