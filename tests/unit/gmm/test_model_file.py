import numpy as np
import pytest

from streamclust.core.errors import StreamclustError
from streamclust.features.config import MfccConfig
from streamclust.gmm import model_file
from streamclust.gmm.mixture import Gmm
from streamclust.gmm.model_file import ModelFile

GMM = Gmm(np.array([0.25, 0.75]), np.arange(4.0).reshape(2, 2), np.ones((2, 2)))
MODEL = ModelFile("test", MfccConfig(wavelet="db4"), {"a/b é": GMM}, {"axes": np.eye(2)}, {"limit": 1.5})


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.npz"
    path.write_bytes(MODEL.to_bytes())
    return path


def test_round_trip(path):
    model = ModelFile.read(path, kind="test", features=MODEL.features)
    np.testing.assert_array_equal(model.mixtures["a/b é"].means, GMM.means)
    assert model.to_bytes() == MODEL.to_bytes()


def test_feature_mismatch_is_rejected(path):
    with pytest.raises(StreamclustError, match="wavelet db4, not None"):
        ModelFile.read(path, kind="test", features=MfccConfig())


def test_kind_mismatch_is_rejected(path):
    with pytest.raises(StreamclustError, match="a test model, where a voices model"):
        ModelFile.read(path, kind="voices")


def test_newer_format_is_rejected(path, monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(model_file, "FORMAT_VERSION", 2)
        path.write_bytes(MODEL.to_bytes())
    with pytest.raises(StreamclustError, match="upgrade"):
        ModelFile.read(path, kind="test")


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: b"text", lambda data: data[: len(data) // 2]])
def test_corrupt_file_is_rejected(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(StreamclustError, match="not a streamclust model"):
        ModelFile.read(path, kind="test")


def test_pickle_is_never_loaded(path):
    np.savez(path, header=np.array([{"version": 1}], object))
    with pytest.raises(StreamclustError, match="not a streamclust model"):
        ModelFile.read(path, kind="test")
