import json
from xml.etree import ElementTree

import numpy as np
import pytest

from streamclust import LabelSet
from tests.support.commands import run_cli, run_cli_error
from tests.support.noises import RATE, generate_noise, write_noise_dataset, write_wav

KINDS = ("beeps", "hiss", "hum")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_noise_dataset(tmp_path_factory.mktemp("takes"))


@pytest.fixture(scope="module")
def trained(dataset, tmp_path_factory):
    model = tmp_path_factory.mktemp("model") / "house.npz"
    return model, run_cli("train", dataset, "--out", model)


def test_reports_convergence_accuracy_and_confusion(trained):
    model, result = trained
    rows = [line.split() for line in result.stdout.splitlines()]
    assert rows[1][:6] == ["beeps", "4", "8.0", "8", "converged", "after"]
    assert "accuracy 100.0 % (12 of 12 examples)" in result.stdout
    assert ["2", "hiss", ".", "4", ".", ".", "100", "%"] in rows
    assert result.stderr == f"Wrote {model}\n"


def test_manifest_and_directory_give_identical_model(trained, dataset, tmp_path):
    rows = [f"{path.parent.name};{path};\r\n" for path in sorted(dataset.glob("*/*.wav"), reverse=True)]
    (tmp_path / "m.csv").write_text("Sounds;;\r\n;;\r\nLabel;File;\r\n" + "".join(rows), encoding="utf-8-sig")
    run_cli("train", tmp_path / "m.csv", "-o", tmp_path / "m.npz")
    assert (tmp_path / "m.npz").read_bytes() == trained[0].read_bytes()


def test_audacity_labels_with_every_option(dataset, tmp_path):
    special_label = '=1+1 [red]<b>"é"/# $x$'
    write_wav(tmp_path / "day.wav", np.concatenate([generate_noise(kind, 4, seed=8) for kind in KINDS]))
    (tmp_path / "day.txt").write_text(f"0\t4\t{special_label}\n4\t8\tHiss\n8\t12\thum\n", encoding="utf-8")
    (tmp_path / "m.npz").write_text("old")
    options = ["--features", "wavelet", "--gaussians", 2, "--iterations", 1, "--seed", 5, "--test", dataset, "--force"]
    result = run_cli("train", tmp_path / "day.wav", "-o", tmp_path / "m.npz", "--plot", tmp_path / "fit.svg", *options)
    assert "not converged at iteration 1" in result.stdout
    assert "Test: accuracy 66.7 % (8 of 12 examples)" in result.stdout
    assert "Not measured" in result.stderr
    assert special_label in result.stdout
    assert special_label in list(ElementTree.parse(tmp_path / "fit.svg").getroot().itertext())
    labels = LabelSet.load(tmp_path / "m.npz")
    assert labels.features.wavelet
    assert labels.label(generate_noise("beeps")) == special_label


def test_replay_fills_segment_labels(trained, tmp_path):
    parts = [generate_noise("hum", 6, seed=50), np.zeros(6 * RATE), generate_noise("beeps", 6, seed=50)]
    lines = run_cli(
        "replay", write_wav(tmp_path / "a.wav", np.concatenate(parts)), "--json", "--labels", trained[0]
    ).stdout
    segments = [event for event in map(json.loads, lines.splitlines()) if event["type"] == "segment"]
    segment_labels = [next(s["labels"] for s in segments if s["start"] <= time < s["end"]) for time in (3, 9, 15)]
    assert segment_labels == [{"house": "hum"}, {}, {"house": "beeps"}]


def test_existing_model_survives_failure(dataset, tmp_path):
    model = tmp_path / "m.npz"
    model.write_text("old")
    assert "add --force" in run_cli_error("train", dataset, "-o", model)
    (tmp_path / "bad.wav").write_text("not audio")
    (tmp_path / "m.csv").write_text(f"path,label\n{dataset}/hum/0.wav,hum\nbad.wav,hiss\n")
    assert "m.csv, row 3: " in run_cli_error("train", tmp_path / "m.csv", "-o", model, "--force")
    assert model.read_text() == "old"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("hum -o m.npz", "only the label 'hum'"),
        (". -o gone/m.npz", "not a writable directory"),
        (". -o hum", "is a directory"),
        ("hum/0.wav -o hum/0.wav --force", "named twice"),
        (". -o m.npz --plot fit.bmp", ".png or .svg"),
        (". -o m.npz --test hum", "both trained on and in --test"),
    ],
)
def test_invalid_arguments(dataset, arguments, message):
    assert message in run_cli_error("train", *arguments.split(), cwd=dataset)
    assert not (dataset / "m.npz").exists()


def test_help_has_example():
    assert "Example: streamclust train" in run_cli("train", "--help").stdout
