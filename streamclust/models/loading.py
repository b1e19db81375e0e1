"""Loads the models that a pipeline is given. Nothing below the pipeline loads one."""

import os
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from streamclust.conditions import model as conditions
from streamclust.conditions.model import ConditionModel
from streamclust.features.frontend import MFCC_CONFIG
from streamclust.gmm.model_file import ModelFile, get_bundled_path
from streamclust.models.files import find_embedder_path, find_segmentation_path
from streamclust.speakers.embedders import gmm, network
from streamclust.speakers.embedders.campplus import OnnxEmbedder
from streamclust.speakers.embedders.pyannote import OnnxSegmentation
from streamclust.speakers.embedding import SpeakerModels

VoiceModel = str | os.PathLike[str]  # a value of the setting `voice_model`


class Models(NamedTuple):
    """They hold no stream's state, so any number of pipelines and threads may share them."""

    conditions: ConditionModel
    voices: SpeakerModels


def load_models(voice_model: VoiceModel = "builtin") -> Models:
    """Return the bundled models, with the pretrained ones that `voice_model` selects. Each file is read once."""
    paths = find_embedder_path(voice_model), find_segmentation_path(voice_model)
    if not any(paths):
        return _load_bundled()
    return _load_pretrained(*paths, tuple(path.stat().st_mtime_ns for path in paths if path))


@cache
def _load_bundled() -> Models:
    def read_model(name: str, kind: str) -> ModelFile:
        return ModelFile.read(get_bundled_path(name), kind=kind, features=MFCC_CONFIG)

    speakers = SpeakerModels(
        gmm.GmmModel(read_model("voices.npz", gmm.KIND)),
        network.EmbeddingNetwork(read_model("embedder.npz", network.KIND)),
    )
    return Models(ConditionModel(read_model("conditions.npz", conditions.KIND)), speakers)


@lru_cache(maxsize=1)
def _load_pretrained(embedder_path: Path | None, segmentation_path: Path | None, modified: tuple[int, ...]) -> Models:
    """`modified` holds the files' modification times, so that a replaced file is read again."""
    embedder = OnnxEmbedder(embedder_path) if embedder_path else None
    segmentation = OnnxSegmentation(segmentation_path) if segmentation_path else None
    bundled = _load_bundled()
    return bundled._replace(voices=SpeakerModels(bundled.voices.gmm, bundled.voices.network, embedder, segmentation))
