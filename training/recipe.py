"""Trains the bundled models: `python -m training.recipe CORPUS MODELS`.

MODELS is the directory that contains `recipe.toml`. Each model is written there as `KIND.npz`.
"""

import argparse
import logging
from functools import partial
from pathlib import Path

import msgspec
import torch

from streamclust.core.atomic_files import atomic_write
from streamclust.core.errors import StreamclustError
from streamclust.core.parallel import parallel_map
from training.background_recipe import train_background
from training.condition_recipe import train_conditions
from training.corpus import Corpus, load_corpus
from training.network_recipe import train_network
from training.voice_recipe import train_voices


class Recipe(msgspec.Struct, forbid_unknown_fields=True):
    """The settings in `recipe.toml`, which explains them."""

    seed: int
    condition_scenes: int
    condition_steps: int
    voice_sessions: int
    voice_steps: int
    embedder_renderings: int
    embedder_steps: int
    background_clips: int


def train_models(corpus: Corpus, recipe: Recipe, output_directory: Path) -> None:
    """Train the models in parallel, one per core, and write them to `output_directory`."""
    jobs = [
        partial(train_network, renderings=recipe.embedder_renderings, steps=recipe.embedder_steps),
        partial(train_conditions, scenes=recipe.condition_scenes, steps=recipe.condition_steps),
        partial(train_voices, sessions=recipe.voice_sessions, steps=recipe.voice_steps),
        partial(train_background, clips=recipe.background_clips),
    ]

    def train(job: int) -> None:
        torch.set_num_threads(1)
        model = jobs[job](corpus, seed=recipe.seed)
        with atomic_write(output_directory / f"{model.kind}.npz") as file:
            file.write(model.to_bytes())

    list(parallel_map(train, range(len(jobs))))


def main() -> None:
    """Run the recipe from the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("models", type=Path)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("training").setLevel(logging.INFO)
    try:
        recipe = msgspec.toml.decode((arguments.models / "recipe.toml").read_bytes(), type=Recipe)
        train_models(load_corpus(arguments.corpus), recipe, arguments.models)
    except (StreamclustError, OSError, msgspec.MsgspecError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
