from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from streamclust import LabelSet, StreamclustError
from streamclust.gmm.model_file import ModelFile
from streamclust.label_sets.clip_features import extract_chunks
from tests.support.label_sets import KINDS, train_label_set
from tests.support.noises import RATE, generate_noise

# Trained on `noise_of` in the first format. It must load, and give these labels, in every later release.
FIRST_FORMAT = Path(__file__).with_name("label-set-1.npz")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("seconds", "gain"), [(1, 1), (3, 0.1), (25, 2)])
def test_label_is_invariant_to_duration_and_gain(label_set, kind, seconds, gain):
    assert label_set.label(gain * generate_noise(kind, seconds, seed=99)) == kind


@pytest.mark.parametrize(
    "samples", [generate_noise("siren"), generate_noise("hiss") / 100, np.zeros(RATE), np.zeros(3), np.zeros(0)]
)
def test_unknown_sounds_and_silence_get_no_label(label_set, samples):
    assert label_set.label(samples) is None


def test_very_quiet_class_is_detected():
    quiet = train_label_set(
        {"room": lambda n: generate_noise("hiss", seed=n) / 100, "hum": lambda n: generate_noise("hum", seed=n)}
    )
    assert quiet.label(generate_noise("hiss", seed=99) / 100) == "room"


def test_loaded_set_is_named_after_file(label_set, tmp_path):
    (tmp_path / "my sounds.npz").write_bytes(label_set.to_bytes())
    loaded = LabelSet.load(str(tmp_path / "my sounds.npz"))
    assert (loaded.name, loaded.labels, loaded.to_bytes()) == ("my sounds", list(KINDS), label_set.to_bytes())


def test_version_1_scores_are_unchanged():
    old = LabelSet.load(FIRST_FORMAT)
    matches = [old.match(*extract_chunks(generate_noise(kind, seed=99), old.features)) for kind in KINDS]
    assert [old.select_label([match]) for match in matches] == list(KINDS)
    assert [match.outlier_score for match in matches] == pytest.approx([7.46, -0.52, 0.14], abs=0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"details": {"textures": 99}}, "upgrade streamclust"),
        ({"arrays": {}}, "damaged label set"),
        ({"arrays": {**ModelFile.read(FIRST_FORMAT, kind="label set").arrays, "margins": np.ones(2)}}, "damaged"),
        ({"mixtures": {}}, "damaged label set"),
        ({"kind": "voice"}, "a label set model is needed"),
    ],
)
def test_invalid_files_raise(tmp_path, change, message):
    (tmp_path / "x.npz").write_bytes(replace(ModelFile.read(FIRST_FORMAT, kind="label set"), **change).to_bytes())
    with pytest.raises(StreamclustError, match=message):
        LabelSet.load(tmp_path / "x.npz")
