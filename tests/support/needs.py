"""Test prerequisites. A missing one skips the test, or fails it when the variable CI is set."""

import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def require(available, reason):
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_shared(name):
    directory = ROOT.parent / "shared" / name
    require(directory.is_dir(), f"needs ../shared/{name} beside the checkout")
    return directory


def require_corpus():
    return require_shared("corpus")


def require_formats():
    return require_shared("formats")


def require_pytorch():
    require(find_spec("torch"), "needs PyTorch, which only training uses")
    return import_module("torch")


def require_onnx_runtime():
    require(find_spec("onnxruntime"), "needs ONNX Runtime, which has no build for this Python")


def require_voice_model():
    """Return the path of the pretrained voice model, which .ci/test-tools writes."""
    require_onnx_runtime()
    path = Path(os.environ.get("TEST_VOICE_MODEL", ""))
    require(path.is_file(), "needs the pretrained voice model: set TEST_VOICE_MODEL to its ONNX file")
    return path


def require_segmentation_model():
    """Return the path of pyannote's segmentation model, which .ci/test-tools downloads."""
    require_onnx_runtime()
    path = Path(os.environ.get("TEST_SEGMENTATION_MODEL", ""))
    require(path.is_file(), "needs the segmentation model: set TEST_SEGMENTATION_MODEL to its ONNX file")
    return path
