"""Small label sets for tests."""

from pathlib import Path

from streamclust.label_sets.clip_features import create_mfcc_config, extract_chunks
from streamclust.label_sets.datasets.clips import Clip
from streamclust.label_sets.datasets.examples import Example
from streamclust.label_sets.fitting import TrainingConfig
from streamclust.label_sets.training import train

KINDS = ("beeps", "hiss", "hum")


def train_label_set(generators, wavelet=None):
    """Train a label set. `generators` maps each label to a function that returns its nth recording."""
    recipe = TrainingConfig(features=create_mfcc_config(wavelet), gaussians=2, iterations=50, seed=0)
    clips = [
        Clip(Example(Path(f"{label}{n}"), label), extract_chunks(generate(n), recipe.features))
        for label, generate in generators.items()
        for n in range(5)
    ]
    return train(clips, recipe).label_set
