"""What streamclust relies on in its dependencies. .ci/lower-bounds also runs these at each one's oldest release."""

import tomllib
from importlib import import_module

import msgspec
import numpy as np
import pytest
from packaging.requirements import Requirement

from streamclust.features.wavelet import WaveletBand
from streamclust.models.loading import load_models
from tests.support.needs import ROOT, require_voice_model


@pytest.mark.parametrize(
    ("name", "version"), [("onnxruntime", "1.28.9"), ("msgspec", "0.20.9"), ("av", "18.1.0"), ("av", "19.0.2")]
)
def test_defective_release_is_excluded(name, version):
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [requirement] = [requirement for requirement in map(Requirement, dependencies) if requirement.name == name]
    assert version not in requirement.specifier


@pytest.mark.parametrize("document", [b"{", b'"text"'])
def test_msgspec_errors_are_value_errors(document):
    with pytest.raises(ValueError):
        msgspec.json.decode(document, type=int)


def test_onnx_runtime_passes_embedder_probe():
    """Loading raises unless the model's output for the probe input is the expected one."""
    assert load_models(require_voice_model()) != load_models("builtin")


def test_wavelet_filter_dc_gain():
    band = WaveletBand("db4").feed(np.ones(100, np.float32))
    np.testing.assert_allclose(band[4:], np.sqrt(2), rtol=1e-5)


def test_every_module_imports():
    """This finds a name that a dependency's oldest release lacks. `evaluation` needs pyannote.metrics."""
    for path in sorted(ROOT.glob("streamclust/**/*.py")):
        parts = path.relative_to(ROOT).with_suffix("").parts
        if not {"__init__", "__main__", "evaluation"} & set(parts):
            import_module(".".join(parts))
