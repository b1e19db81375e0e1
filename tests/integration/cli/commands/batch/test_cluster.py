from xml.etree import ElementTree

import pytest

from tests.support.commands import run_cli, run_cli_error
from tests.support.noises import generate_noise, write_wav

NAMES = ["./a.wav", "=1+1 [red]<b>$é$#.wav", "tab\there.wav"]


@pytest.fixture
def input_directory(tmp_path):
    for seed, (name, kind) in enumerate(zip(NAMES, ("hiss", "hum", "hiss"), strict=True)):
        write_wav(tmp_path / name, generate_noise(kind, 3, seed))
    return tmp_path


def test_prints_and_plots_each_file(input_directory):
    lines = run_cli("cluster", *NAMES, "--plot", "map.svg", cwd=input_directory).stdout.splitlines()
    files, clusters = zip(*(line.split("\t") for line in lines), strict=True)
    assert files == (*NAMES[:2], "tab\\there.wav")
    assert clusters[0] == clusters[2] != clusters[1]
    assert NAMES[1] in ElementTree.parse(input_directory / "map.svg").getroot().itertext()


def test_options_and_truncated_file(input_directory):
    (input_directory / "a.wav").write_bytes((input_directory / "a.wav").read_bytes()[:40044])
    options = ["--vector", "wavelet", "--pca", "--variable", "--bandwidth", 500, "--plot", "map.png"]
    result = run_cli("cluster", *NAMES, *options, cwd=input_directory)
    assert [line.split("\t")[1] for line in result.stdout.splitlines()] == ["class-1"] * 3
    assert "a.wav is truncated" in result.stderr
    assert (input_directory / "map.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["gone.wav"], "cannot read gone.wav"), (["--plot", "gone/map.png"], "no directory gone")],
)
def test_invalid_arguments(input_directory, arguments, message):
    assert message in run_cli_error("cluster", "a.wav", *arguments, cwd=input_directory)


def test_help_has_example():
    assert "Example: streamclust cluster" in run_cli("cluster", "--help").stdout
