"""The pretrained models' files: their pinned versions, their paths, and which ones `voice_model` selects.

Nothing here uses the network.
"""

import hashlib
import os
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import platformdirs

from streamclust.core import settings
from streamclust.core.errors import StreamclustError


class HubFile(NamedTuple):
    """One version of the file `name` on the Hugging Face Hub. It has `size` bytes and is installed as `local_name`."""

    description: str
    local_name: str
    repository: str
    revision: str
    name: str
    size: int
    sha256: str


EMBEDDER = HubFile(
    description="3D-Speaker's CAM++ (Apache 2.0)",
    local_name="campplus.onnx",
    repository="csukuangfj/speaker-embedding-models",
    revision="0743f301363dec56491a490f6d6cbc9d67f9a3bf",
    name="3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
    size=28_281_164,
    sha256="aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2",
)
SEGMENTATION = HubFile(
    description="pyannote's segmentation 3.0 (MIT)",
    local_name="segmentation.onnx",
    repository="onnx-community/pyannote-segmentation-3.0",
    revision="733a93b6473d019a773298e08cefa686894b1854",
    name="onnx/model.onnx",
    size=5_986_908,
    sha256="057ee564753071c0b09b5b611648b50ac188d50846bff5f01e9f7bbf1591ea25",
)
MODEL_FILES = (EMBEDDER, SEGMENTATION)


def get_model_directory() -> Path:
    """Return the directory of the downloaded models, whether or not it exists."""
    has_home = settings.has_user_directory("XDG_DATA_HOME")
    return platformdirs.user_data_path("streamclust") if has_home else settings.SYSTEM_STATE_DIR


def get_install_path(file: HubFile) -> Path:
    """Return the path at which `file` is installed, whether or not it exists."""
    return get_model_directory() / file.local_name


def find_installed_path(file: HubFile) -> Path | None:
    """Return the path of `file`, or None if it is not installed."""
    path = get_install_path(file)
    return path if os.path.isfile(path) else None  # noqa: PTH113 (Path.is_file raises in an unreadable home)


def find_embedder_path(voice_model: str | os.PathLike[str]) -> Path | None:
    """Return the ONNX embedder that the setting `voice_model` selects, or None for the built-in one."""
    if voice_model == "builtin":
        return None
    if voice_model == "auto":
        return find_installed_path(EMBEDDER) if has_onnx_runtime() else None
    require_onnx_runtime()
    if voice_model == "pretrained":
        if path := find_installed_path(EMBEDDER):
            return path
        raise StreamclustError(
            f"the pretrained voice model is not at {get_install_path(EMBEDDER)}; run `streamclust models get`"
        )
    path = Path(os.path.expanduser(voice_model)).absolute()  # noqa: PTH111 (Path.expanduser raises without a home)
    try:
        path.open("rb").close()
    except OSError as error:
        raise StreamclustError(
            f"cannot use the voice model {os.fspath(voice_model)!r}: {error.strerror}; "
            "give auto, builtin, pretrained, or the path of an ONNX file"
        ) from None
    return path


def find_segmentation_path(voice_model: str | os.PathLike[str]) -> Path | None:
    """Return the installed segmentation model, or None without it, without ONNX Runtime, or under `builtin`."""
    return find_installed_path(SEGMENTATION) if voice_model != "builtin" and has_onnx_runtime() else None


def is_published(path: Path, files: Iterable[HubFile] = MODEL_FILES) -> bool:
    """Return whether `path` has the SHA-256 of one of `files`."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest() in {file.sha256 for file in files}


def remove_file(file: HubFile) -> Path | None:
    """Delete the installed copy of `file`. Return its path, or None if there was none."""
    if path := find_installed_path(file):
        try:
            path.unlink()
        except OSError as error:
            raise StreamclustError(f"cannot remove {path}: {error.strerror}") from None
    return path


def has_onnx_runtime() -> bool:
    """Return whether ONNX Runtime is installed. It has no build for Python 3.15."""
    return find_spec("onnxruntime") is not None


def require_onnx_runtime() -> None:
    """Raise a `StreamclustError` unless ONNX Runtime is installed."""
    if not has_onnx_runtime():
        raise StreamclustError(
            "the pretrained voice model needs the package onnxruntime, which is not installed for this Python; "
            "install streamclust on Python 3.11 to 3.14, or use the built-in model"
        )
