"""Grouping a collection of recordings by voice or acoustic condition."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from streamclust.audio.decode import open_file
from streamclust.audio.files import AnyPath, check_file
from streamclust.clustering.meanshift import check_bandwidth
from streamclust.collection.grouping import cluster_summaries
from streamclust.collection.recordings import Summary, summarize_mfcc, summarize_voice
from streamclust.core.errors import StreamclustError
from streamclust.core.parallel import parallel_map
from streamclust.core.settings import get_voice_model_setting
from streamclust.features.config import MfccConfig
from streamclust.label_sets.clip_features import WAVELET
from streamclust.models.loading import VoiceModel, load_models

MAX_FILES = 10_000
_MFCC_CONFIGS = {"mfcc": MfccConfig(deltas=0), "wavelet": MfccConfig(deltas=0, wavelet=WAVELET)}


@dataclass(frozen=True, eq=False)
class Collection:
    """`clusters` and `summaries` have one entry for each of `files`. `damage` warns of partly read files."""

    files: list[Path]
    clusters: list[str]
    bandwidth: float
    summaries: list[Summary]
    damage: list[str]


def cluster(
    files: Iterable[AnyPath],
    *,
    vector: Literal["voice", "mfcc", "wavelet"] = "voice",
    pca: bool = False,
    variable: bool = False,
    bandwidth: float | None = None,
    progress: Callable[[int], object] = lambda file_count: None,
    voice_model: VoiceModel | None = None,
) -> Collection:
    """Cluster up to 10,000 whole recordings, reading them in parallel. Cluster names do not depend on their order.

    The `voice` vector gives clusters such as `speaker-1`, `telephone-1`, `music-1`, `noise-1` and `silence`. The mean
    `mfcc` and the mean `wavelet` MFCC give `class-1` and so on. `pca` reduces the dimensions first. `bandwidth` is mean
    shift's h0, on a scale where classes separate at a distance of about 1; `variable` adapts it to each recording's
    neighbourhood. `progress` receives the number of files read. `voice_model` defaults to the settings.
    """
    paths = [Path(files)] if isinstance(files, str | os.PathLike) else [Path(file) for file in files]
    if vector != "voice" and vector not in _MFCC_CONFIGS:
        raise StreamclustError(f"vector must be one of voice, {', '.join(_MFCC_CONFIGS)}, not {vector!r}")
    if len(paths) > MAX_FILES:
        raise StreamclustError(f"at most {MAX_FILES} files can be clustered at once, not {len(paths)}")
    check_bandwidth(bandwidth)
    for path in paths:
        check_file(path)
    summarize = (
        partial(summarize_voice, models=load_models(get_voice_model_setting(voice_model)))
        if vector == "voice"
        else partial(summarize_mfcc, config=_MFCC_CONFIGS[vector])
    )
    summarize([np.zeros(1, np.float32)])  # loads the kernels once, for all workers

    def summarize_file(path: Path) -> tuple[Summary, list[str | None]]:
        with open_file(path) as decoder:
            return summarize(decoder), [decoder.unused_tracks_note, decoder.damage]

    summaries: list[Summary] = []
    damage: list[str] = []
    for summary, notes in parallel_map(summarize_file, paths):
        summaries.append(summary)
        damage += filter(None, notes)
        progress(len(summaries))
    clusters, h0 = cluster_summaries(summaries, pca=pca, variable=variable, bandwidth=bandwidth)
    return Collection(paths, clusters, h0, summaries, damage)
