"""The scenes and the scorer that lie beside the corpus, in SHARED/tools."""

import csv
import fcntl
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from streamclust.audio.decode import read_audio
from streamclust.formats.rttm import read_rttm

SHARED = Path(__file__).resolve().parents[2] / "shared"


def mix_scenes(shared, directory, tool, seed=0):
    """Run SHARED/tools/`tool`.py into `directory`, unless that was done before, and return its output directory."""
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / f"{tool}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tests in several processes share the directory
        if not (directory / tool).exists():
            staging_directory = tempfile.mkdtemp(dir=directory)
            command = [
                sys.executable,
                shared / f"tools/{tool}.py",
                shared / "corpus",
                staging_directory,
                "--seed",
                str(seed),
            ]
            subprocess.run(command, check=True)
            Path(staging_directory).rename(directory / tool)
    return directory / tool


def link_pretrained_models(directory):
    """Return an `XDG_DATA_HOME` in `directory` that holds TEST_VOICE_MODEL and TEST_SEGMENTATION_MODEL."""
    (model_directory := directory / "data/streamclust").mkdir(parents=True)
    (model_directory / "campplus.onnx").symlink_to(Path(os.environ["TEST_VOICE_MODEL"]).absolute())
    (model_directory / "segmentation.onnx").symlink_to(Path(os.environ["TEST_SEGMENTATION_MODEL"]).absolute())
    return str(model_directory.parent)


def read_reference(path):
    return read_rttm(path.with_suffix(".rttm"))[path.stem]


def write_spans(path, spans):
    """Write `(start, end, label)` tuples as RTTM, for the scorer."""
    path.write_text(
        "".join(f"SPEAKER x 1 {start} {end - start} <NA> <NA> {who} <NA> <NA>\n" for start, end, who in spans)
    )


def read_speaker_audio(path, speaker):
    samples = read_audio(path)
    return np.concatenate(
        [samples[int(s * 16000) : int(e * 16000)] for s, e, who in read_reference(path) if who == speaker]
    )


def load_scorer(shared):
    """Return the function `score(measure, references, outputs, suffix)`, whose results are percentages."""
    return runpy.run_path(str(shared / "tools/score.py"))["score"]


def read_manifest(shared, manifest):
    """Return the rows of `manifest`, such as `speech.tsv`, with full paths."""
    with (shared / "corpus" / manifest).open(encoding="utf-8", newline="") as file:
        return [row | {"path": shared / "corpus" / row["path"]} for row in csv.DictReader(file, delimiter="\t")]


def list_recordings(directory):
    return sorted(path for path in directory.iterdir() if path.suffix in (".flac", ".opus"))
