"""The model file: an `.npz` without pickles, whose `header` entry is JSON.

The header holds the format's version, the kind of model, the feature settings that it was trained with, and what
else its kind needs. The Nth mixture that it lists is the arrays N.weights, N.means and N.variances.
"""

import io
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamclust.core.errors import StreamclustError
from streamclust.core.types import Floats
from streamclust.features.config import MfccConfig
from streamclust.gmm.mixture import Gmm

FORMAT_VERSION = 1
MAX_BYTES = 1 << 30
_GMM_FIELDS = [part.name for part in fields(Gmm)]


class _Header(msgspec.Struct):
    version: int
    kind: str
    features: MfccConfig
    mixtures: list[str]
    details: dict[str, Any]


@dataclass(frozen=True)
class ModelFile:
    """What a model file holds. `details` is anything that JSON can carry."""

    kind: str
    features: MfccConfig
    mixtures: Mapping[str, Gmm]
    arrays: Mapping[str, Floats] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        """Return the file's content. The same model gives the same bytes."""
        header = _Header(FORMAT_VERSION, self.kind, self.features, list(self.mixtures), self.details)
        entries: dict[str, Any] = {"header": np.frombuffer(msgspec.json.encode(header), np.uint8), **self.arrays}
        for number, gmm in enumerate(self.mixtures.values()):
            entries |= {f"{number}.{part}": getattr(gmm, part) for part in _GMM_FIELDS}
        content = io.BytesIO()
        np.savez(content, **entries)
        return content.getvalue()

    @classmethod
    def read(cls, path: Path, *, kind: str, features: MfccConfig | None = None) -> "ModelFile":
        """Load a model, and raise unless it is of this `kind` and, if they are given, has these `features`."""
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                if sum(entry.file_size for entry in archive.zip.infolist()) > MAX_BYTES:
                    raise StreamclustError(f"{path} is larger than a model may be ({MAX_BYTES >> 30} GiB)")
                arrays = dict(archive)
            raw_header = msgspec.json.decode(arrays.pop("header").tobytes())
            if raw_header["version"] > FORMAT_VERSION:
                raise StreamclustError(f"{path} has model format {raw_header['version']}: upgrade streamclust")
            header = msgspec.convert(raw_header, _Header)
            mixtures = {
                name: _validate_gmm(Gmm(*(arrays.pop(f"{number}.{part}") for part in _GMM_FIELDS)))
                for number, name in enumerate(header.mixtures)
            }
        except OSError as error:
            raise StreamclustError(f"cannot read the model {path}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error, msgspec.MsgspecError):
            raise StreamclustError(f"{path} is not a streamclust model, or is damaged: train it again") from None
        if header.kind != kind:
            raise StreamclustError(f"{path} is a {header.kind} model, where a {kind} model is needed")
        if features is not None and header.features != features:
            actual, expected = msgspec.structs.asdict(header.features), msgspec.structs.asdict(features)
            changes = ", ".join(
                f"{key} {actual[key]}, not {expected[key]}" for key in expected if expected[key] != actual[key]
            )
            raise StreamclustError(f"{path} was trained on other features ({changes}): train it again")
        return cls(kind, header.features, mixtures, arrays, header.details)


def get_bundled_path(name: str) -> Path:
    """Return the path of a bundled model: inside an installed package, or beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    wheel_directory = package / "models" / "data"
    return (wheel_directory if wheel_directory.is_dir() else package.parent / "models") / name


def _validate_gmm(gmm: Gmm) -> Gmm:
    has_valid_shapes = (
        gmm.means.ndim == 2 and gmm.variances.shape == gmm.means.shape and gmm.weights.shape == (len(gmm.means),)
    )
    if not (
        has_valid_shapes and np.isfinite(gmm.means).all() and (gmm.variances > 0).all() and (gmm.weights > 0).all()
    ):
        raise ValueError("invalid mixture shapes or values")
    return gmm
