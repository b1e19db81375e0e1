"""Reproduce the figures in docs/training.md: label sets trained on the corpus's `train` split, measured on `dev`.

uv run python -m benchmarks.label_sets [CORPUS] [--only esc10|announcer|pairs]
"""

import argparse
import csv
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np

import streamclust
from streamclust.audio.decode import read_audio
from streamclust.core.parallel import parallel_map
from streamclust.core.units import SAMPLE_RATE
from streamclust.events import Segment
from streamclust.features.frontend import TickAligner
from streamclust.label_sets import training
from streamclust.label_sets.clip_features import WAVELET, create_mfcc_config
from streamclust.label_sets.datasets.clips import read_clips
from streamclust.label_sets.datasets.examples import Example
from streamclust.label_sets.fitting import TrainingConfig
from streamclust.label_sets.live import LiveLabels

SEXES = {"F": "female", "M": "male"}
# Each set is also given sounds that it should leave without a label.
OUT_OF_SET_KINDS = {"esc10": ("announcer", "music"), "announcer": ("esc10", "music")}


def read_examples(corpus):
    """Return `(path, label, group)` rows for each kind of audio and each split."""
    examples = {(kind, split): [] for kind in ("esc10", "announcer", "music") for split in ("train", "dev")}
    for name in ("speech.tsv", "sounds.tsv"):
        with (corpus / name).open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file, delimiter="\t"):
                path = corpus / row["path"]
                if row.get("sex") in SEXES:
                    examples["announcer", row["split"]].append((path, SEXES[row["sex"]], row["speaker"]))
                elif row.get("source") == "esc10":
                    examples["esc10", row["split"]].append((path, row["label"], row["group"]))
                elif row.get("kind") == "music":
                    examples["music", row["split"]].append((path, "music", row["group"]))
    return examples


def train(rows, model, features):
    """Run the command with its defaults, and return its line about the held-out files."""
    manifest = model.with_suffix(".csv")
    with manifest.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("path", "label", "group"), *rows])
    command = [sys.executable, "-m", "streamclust", "train", manifest, "--out", model, "--features", features]
    report = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return next(line for line in report.splitlines() if line.startswith("Held out"))


def predict_labels(label_set, row):
    """Return the label of the whole clip, and the label with the longest duration in a replay's segments."""
    seconds = Counter()
    for event in streamclust.replay(row[0], voices=(), labels=[label_set]):
        if isinstance(event, Segment) and label_set.name in event.labels:
            seconds[event.labels[label_set.name]] += event.end - event.start
    return label_set.label(read_audio(row[0])), max(seconds, key=seconds.get, default=None)


def format_percent(flags):
    flags = list(flags)
    return f"{100 * sum(flags) / len(flags):.1f} % of {len(flags)}"


def report(label_set, examples):
    rows = examples[label_set.name, "dev"]
    whole, replayed = zip(*parallel_map(partial(predict_labels, label_set), rows), strict=True)
    for title, predictions in (("dev clips right", whole), ("the same through replay", replayed)):
        print(f"  {title}: {format_percent(label == row[1] for label, row in zip(predictions, rows, strict=True))}")
    print(f"  dev clips given no label: {format_percent(label is None for label in whole)}")
    for kind in OUT_OF_SET_KINDS[label_set.name]:
        predictions = parallel_map(lambda row: label_set.label(read_audio(row[0])[:160_000]), examples[kind, "dev"])
        print(
            f"  dev {kind} clips (first 10 s) given no label: {format_percent(label is None for label in predictions)}"
        )


def sum_labelled_seconds(label_set, samples):
    """Return the duration of each label in the `label` events of `samples`, in seconds."""
    live, ticks, seconds = LiveLabels([label_set], 0), TickAligner(), Counter()
    events = live.feed(ticks.feed(samples)) + live.close(ticks.flush(), len(samples) / SAMPLE_RATE)
    for event, following in pairwise(events):
        if event.label:
            seconds[event.label] += following.start - event.start
    return seconds


class PairBenchmark:
    """Sets of two ESC-10 classes, run live on `dev`: all of ESC-10, and every `stride`th clip of speech and music."""

    def __init__(self, examples, features="mfcc", stride=1):
        settings = create_mfcc_config(WAVELET if features == "wavelet" else None)
        self.recipe = TrainingConfig(features=settings, gaussians=8, iterations=100, seed=0)
        training_examples = [
            Example(path, label, group=group) for path, label, group in sorted(examples["esc10", "train"])
        ]
        self.clips = read_clips(training_examples, settings, print)
        self.classes = sorted({example.label for example in training_examples})
        rows = {
            "speech": examples["announcer", "dev"][:: 6 * stride],
            "music": examples["music", "dev"][::stride],
            "other classes": examples["esc10", "dev"],
        }
        self.test_audio = [(kind, label, read_audio(path)) for kind in rows for path, label, _ in rows[kind]]

    def measure(self, pair):
        """Return, in percent, the accuracy on clips of `pair` and the labelled share of each other kind of audio."""
        label_set = training.train([clip for clip in self.clips if clip.example.label in pair], self.recipe).label_set
        labelled, whole = Counter(), Counter()
        for kind, label, samples in self.test_audio:
            seconds = sum_labelled_seconds(label_set, samples)
            if label in pair:
                labelled["own clips"] += max(seconds, key=seconds.get, default=None) == label
                whole["own clips"] += 1
            else:
                labelled[kind] += seconds.total()
                whole[kind] += len(samples) / SAMPLE_RATE
        return {kind: round(100 * labelled[kind] / whole[kind], 1) for kind in sorted(whole)}


def report_pairs(pairs):
    results = []
    for pair in combinations(pairs.classes, 2):
        results.append(pairs.measure(pair))
        print(f"  {' and '.join(pair)}: {results[-1]}", flush=True)
    for kind in results[0]:
        figures = [result[kind] for result in results]
        print(f"  {kind}: mean {np.mean(figures):.1f}, from {min(figures)} to {max(figures)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", nargs="?", type=Path, default=Path(__file__).parents[2] / "shared" / "corpus")
    parser.add_argument("--features", choices=("mfcc", "wavelet"), default="mfcc")
    parser.add_argument("--only", choices=(*OUT_OF_SET_KINDS, "pairs"))
    arguments = parser.parse_args()
    examples = read_examples(arguments.corpus.resolve())
    with tempfile.TemporaryDirectory() as directory:
        for name in [name for name in OUT_OF_SET_KINDS if arguments.only in (None, name)]:
            model = Path(directory, f"{name}.npz")
            print(f"{name}\n  {train(examples[name, 'train'], model, arguments.features)}", flush=True)
            report(streamclust.LabelSet.load(model), examples)
    if arguments.only in (None, "pairs"):
        print("pairs")
        report_pairs(PairBenchmark(examples, arguments.features))


if __name__ == "__main__":
    main()
