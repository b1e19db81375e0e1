import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamclust.label_sets.clip_features import create_mfcc_config, extract_chunks
from streamclust.label_sets.datasets.clips import Clip, read_clips
from streamclust.label_sets.datasets.examples import Example
from streamclust.label_sets.fitting import TrainingConfig
from streamclust.label_sets.training import FOLDS, assign_folds, evaluate, train
from tests.support.needs import require_corpus
from tests.support.noises import generate_noise

CONFIG = TrainingConfig(features=create_mfcc_config(), gaussians=8, iterations=100, seed=0)


def create_clip(name, label, samples):
    return Clip(Example(Path(name), label), extract_chunks(samples, CONFIG.features))


@given(st.lists(st.tuples(st.integers(0, 12), st.sampled_from("abc")), min_size=1), st.integers(0, 9))
def test_folds_never_split_file_or_group(rows, seed):
    examples = [Example(Path(str(n)), label, group="even" * (n % 2 == 0)) for n, label in rows]
    folds = defaultdict(set)
    for example, fold in zip(examples, assign_folds(examples, seed), strict=True):
        folds[example.group or example.path].add(fold)
    assert all(len(own) == 1 for own in folds.values())


def test_folds_are_stratified():
    examples = [Example(Path(str(n)), "abc"[n % 3]) for n in range(3 * FOLDS)]
    assert len(set(zip((e.label for e in examples), assign_folds(examples, 1), strict=True))) == 3 * FOLDS


def test_held_out_accuracy_excludes_training_files():
    rng = np.random.default_rng(0)
    colours = [np.convolve(rng.normal(0, 0.01, 16000), rng.normal(size=40)).astype(np.float32) for _ in range(20)]
    clips = [create_clip(str(n), "ab"[n % 2], samples) for n, samples in enumerate(colours) for _ in range(2)]
    training = train(clips, CONFIG)
    assert training.held_out.counts.total() == 40
    assert training.held_out.percent <= 75 < evaluate(training.label_set, clips).percent


def test_one_file_per_label_skips_cross_validation():
    training = train([create_clip(kind, kind, generate_noise(kind)) for kind in ("hum", "hiss")], CONFIG)
    assert not training.held_out.counts
    assert [training.label_set.label(generate_noise(kind, seed=9)) for kind in ("hum", "hiss", "siren")] == [
        "hum",
        "hiss",
        None,
    ]


def test_very_short_clips_train():
    clips = [
        create_clip(f"{kind}{n}", kind, generate_noise(kind, 0.05, n)) for kind in ("hum", "hiss") for n in range(2)
    ]
    assert train(clips, CONFIG).held_out.percent == 100


def test_esc10():
    with (require_corpus() / "sounds.tsv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["source"] == "esc10"]
    taught, unheard = (
        read_clips(
            [Example(require_corpus() / r["path"], r["label"], group=r["group"]) for r in rows if r["split"] == split],
            CONFIG.features,
            print,
        )
        for split in ("train", "dev")
    )
    assert evaluate(train(taught, CONFIG).label_set, unheard).percent >= 80
