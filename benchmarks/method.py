"""Print the tables in docs/clustering.md and docs/replication.md.

    uv run python benchmarks/method.py [SHARED]

SHARED holds `corpus/` and `tools/`. The scenes are mixed and scored by those tools.
"""

import argparse
import runpy
import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pywt
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from streamclust import cluster
from streamclust.audio.decode import read_audio
from streamclust.audio.dsp.convert import AudioConverter
from streamclust.collection.grouping import cluster_summaries
from streamclust.collection.recordings import summarize_mfcc, summarize_voice
from streamclust.core.parallel import parallel_map
from streamclust.features.config import MfccConfig
from streamclust.label_sets.clip_features import WAVELET

SEEDS, SCENES_PER_SEED = range(5), 3
RATES = (11025, 16000)
VECTORS = ("mfcc", "wavelet", "voice")
BANDWIDTHS = (0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6)


class Scene(NamedTuple):
    directory: Path
    classes: dict[str, str]
    summaries: dict[tuple[int, str], list]


class Result(NamedTuple):
    """Percent right, its standard deviation over the seeds, and the classes found."""

    accuracy: float
    accuracy_std: float
    class_count: float


def summarize_recording(samples, rate, vector):
    if vector == "voice":
        converter = AudioConverter(rate)
        return summarize_voice([converter.feed(samples), converter.flush()])
    wavelet = WAVELET if vector == "wavelet" else None
    return summarize_mfcc([samples], MfccConfig(sample_rate=rate, deltas=0, wavelet=wavelet))


def make_scenes(tools, corpus, root, seed):
    source, scenes = tools["Corpus"](corpus, np.random.default_rng(seed)), []
    for number in range(SCENES_PER_SEED):
        directory = root / f"{seed}-{number}"
        tools["sixty"](source, directory)
        classes = dict(line.split("\t") for line in (directory / "classes.tsv").read_text().splitlines())
        summaries = {}
        for rate in RATES:
            audio = [read_audio(directory / f"{name}.flac", rate) for name in classes]
            summaries |= {(rate, vector): [summarize_recording(x, rate, vector) for x in audio] for vector in VECTORS}
        scenes.append(Scene(directory, classes, summaries))
    return scenes


def compute_accuracy(score, directory, truth, found):
    for name, labels in (("classes.tsv", truth), ("answer.tsv", found)):
        (directory / name).write_text("".join(f"{number}\t{label}\n" for number, label in enumerate(labels)))
    return 100 * score(directory, directory / "answer.tsv")["right"]


def measure(scenes, score, rate, vector, pca, variable, bandwidth):
    right, classes = [], []
    for scene in scenes:
        found = cluster_summaries(
            scene.summaries[rate, vector], pca=pca, variable=variable, bandwidth=bandwidth
        ).clusters
        right.append(compute_accuracy(score, scene.directory, list(scene.classes.values()), found))
        classes.append(len(set(found)))
    by_seed = np.reshape(right, (len(SEEDS), -1)).mean(axis=1)
    return Result(by_seed.mean(), by_seed.std(ddof=1), np.mean(classes))


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")


def print_comparisons(results):
    def get_best(*setting):
        return max((results[*setting, h0] for h0 in BANDWIDTHS), key=lambda result: result.accuracy)

    def format_cell(result):
        return f"{result.accuracy:.1f} ± {result.accuracy_std:.1f}"

    modes = list(product((False, True), repeat=2))
    header = ["Rate", "Vector", "fixed", "variable", "PCA, fixed", "PCA, variable"]
    for title, pick in (("At the best h0", get_best), ("With no h0 given", lambda *setting: results[*setting, None])):
        rows = [[*row, *(format_cell(pick(*row, *mode)) for mode in modes)] for row in product(RATES, VECTORS)]
        print_table(f"{title}: percent right ± its standard deviation over the seeds", header, rows)
    for rate in RATES:
        rows = []
        for vector, variable in product(VECTORS, (False, True)):
            sweep = [results[rate, vector, True, variable, h0] for h0 in BANDWIDTHS]
            cells = [f"{result.accuracy:.0f} ({result.class_count:.0f})" for result in sweep]
            mean = np.mean([result.accuracy for result in sweep])
            rows.append([f"{vector}, {'variable' if variable else 'fixed'}", *cells, f"{mean:.1f}"])
        print_table(f"Over h0 at {rate} Hz, with PCA: percent right (classes)", ["h0", *BANDWIDTHS, "mean"], rows)


def extract_low_band(samples):
    """Return `samples` without the wavelet's detail band."""
    return pywt.idwt(pywt.dwt(samples, WAVELET)[0], None, WAVELET)


def compute_equal_error_rate(distances, same):
    same = same[np.argsort(distances)]
    misses, false_alarms = 1 - np.cumsum(same) / same.sum(), np.cumsum(~same) / (~same).sum()
    return 100 * false_alarms[np.abs(misses - false_alarms).argmin()]


def measure_cross_channel_errors(telephone, scene):
    """Return each vector's equal error rates between wide-band segments and their telephone versions."""
    names, wide = [], []
    for name, label in scene.classes.items():
        samples = read_audio(scene.directory / f"{name}.flac")
        power = np.abs(np.fft.rfft(samples[: 1 << 17])) ** 2
        on_telephone = power[len(power) * 3 // 5 :].sum() < 1e-5 * power.sum()
        if not label.startswith(("music", "noise")) and not on_telephone:
            names.append(label)
            wide.append(samples)
    narrow = [telephone(samples).astype(np.float32) for samples in wide]
    pairs = ~np.eye(len(names), dtype=bool)
    same = (np.array(names)[:, None] == names)[pairs]
    rates = []
    for vector, change in [*product(VECTORS, [np.asarray]), ("voice", extract_low_band)]:
        a, b = (
            np.array([summarize_recording(change(x), 16000, vector).vector for x in side]) for side in (wide, narrow)
        )
        sides = (a, a), (a, b), (a - a.mean(axis=0), b - b.mean(axis=0))
        rates.append([compute_equal_error_rate(cdist(*side)[pairs], same) for side in sides])
    return rates


def cluster_utterances(speech, corpus, score, directory):
    """Cluster each corpus's single utterances, with the defaults."""
    utterances = [row for sessions in speech.values() for session in sessions.values() for row in session]
    for name in sorted({row["corpus"] for row in utterances}):
        rows = [row for row in utterances if row["corpus"] == name]
        truth, found = [row["speaker"] for row in rows], cluster(corpus / row["path"] for row in rows).clusters
        seconds = f"{np.mean([float(row['seconds']) for row in rows]):.1f}"
        right = f"{compute_accuracy(score, directory, truth, found):.1f}"
        yield name, len(rows), seconds, len(set(truth)), len(set(found)), right


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shared", nargs="?", type=Path, default=Path(__file__).parents[2] / "shared")
    shared = parser.parse_args().shared
    tools, score = (runpy.run_path(f"{shared}/tools/{name}.py") for name in ("scenes", "score"))
    with tempfile.TemporaryDirectory() as root, threadpool_limits(1):
        seeds = list(parallel_map(partial(make_scenes, tools, shared / "corpus", Path(root)), SEEDS))
        scenes = [scene for seed in seeds for scene in seed]
        settings = product(RATES, VECTORS, (False, True), (False, True), (*BANDWIDTHS, None))
        print_comparisons({setting: measure(scenes, score["clusters"], *setting) for setting in settings})
        rates = np.mean(
            list(parallel_map(partial(measure_cross_channel_errors, tools["telephone"]), [s[0] for s in seeds])), axis=0
        )
        speech = tools["Corpus"](shared / "corpus", None).speech
        header = ["Corpus", "files", "mean seconds", "speakers", "clusters", "percent right"]
        print_table(
            "Single utterances", header, cluster_utterances(speech, shared / "corpus", score["clusters"], Path(root))
        )
    print_table(
        "Matching a voice across lines: equal error rate, percent",
        ["Vector", "both wide-band", "one on the telephone", "the same, each line's mean removed"],
        [
            [name, *(f"{rate:.1f}" for rate in row)]
            for name, row in zip((*VECTORS, "voice, from the wavelet low band"), rates, strict=True)
        ],
    )


if __name__ == "__main__":
    main()
