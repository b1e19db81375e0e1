"""Move each constant of the speaker core by a tenth of its range, and print the change in diarization error.

    uv run python -m benchmarks.sensitivity [--voice-model MODEL] [--seed N] [--scenes DIRECTORY]

The error is the mean over the sets of docs/accuracy.md's first table, after revisions and live. The pretrained models'
outputs are cached, so a constant that moves no window costs little.
"""

import argparse
import os
import tempfile
import zlib
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks.accuracy import REAL_SETS, Bench
from benchmarks.scenes import SHARED, link_pretrained_models, list_recordings, write_spans
from streamclust import Pipeline
from streamclust.audio.decode import read_audio
from streamclust.core.parallel import parallel_map
from streamclust.models.loading import load_models
from streamclust.reports.timeline import Timeline
from streamclust.speakers.embedding import SpeakerModels
from streamclust.speakers.parameters import SpeakerParameters

SETS = ("talk", "moves", "situations", *REAL_SETS)
# These change names and enrollments, and no label of an unnamed voice.
NAMING_CONSTANTS = ("name_threshold", "normalization_weight", "agreement_margin", "mismatch_threshold")


def list_variants(model_name):
    """Return the default parameters, and each constant moved down and up, by title."""
    default, variants = SpeakerParameters(), {}
    for owner in (default, getattr(default, model_name)):
        for field in fields(owner):
            if "range" in field.metadata and field.name not in NAMING_CONSTANTS:
                (low, high), value = field.metadata["range"], getattr(owner, field.name)
                step = max(1, round((high - low) / 10)) if field.type is int else (high - low) / 10
                for moved in (value - step, value + step):
                    changed = replace(owner, **{field.name: moved})
                    variants[f"{field.name} = {moved:g}"] = (
                        changed if owner is default else replace(default, **{model_name: changed})
                    )
    return {"default": default} | variants


def cache_outputs(function):
    outputs = {}

    def call(samples):
        if (key := (len(samples), zlib.crc32(samples.tobytes()))) not in outputs:
            outputs[key] = function(samples)
        return outputs[key]

    return call


def label_recording(model_name, variants, path):
    """Return each variant's final and live speakers."""
    models, samples, results = load_models(model_name), read_audio(path), []
    voices, cached = models.voices, ()
    if voices.embedder:
        cached = (
            SimpleNamespace(embed=cache_outputs(voices.embedder.embed)),
            SimpleNamespace(count_speakers=cache_outputs(voices.segmentation.count_speakers)),
        )
    for parameters in variants:
        speakers = SpeakerModels(voices.gmm, voices.network, *cached, parameters=parameters)
        pipeline = Pipeline(voice_model=models._replace(voices=speakers))
        timeline = Timeline(pipeline.feed(samples) + pipeline.flush())
        results.append((timeline.speakers(), timeline.live_speakers()))
    return results


def score_spans(bench, name, spans_by_path):
    with tempfile.TemporaryDirectory() as directory:
        for path, spans in spans_by_path.items():
            write_spans(Path(directory, f"{path.stem}.rttm"), spans)
        return bench.score("der", bench.get_directory(name), directory)[
            "confusion" if name == "bank-sequences" else "error"
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--voice-model", choices=("builtin", "pretrained"), default="builtin")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scenes", type=Path, help="keep the mixed scenes here, or use those that are here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.voice_model == "pretrained":
            os.environ["XDG_DATA_HOME"] = link_pretrained_models(Path(scratch))
        bench = Bench(SHARED, arguments.scenes or Path(scratch), Path(scratch), arguments.voice_model, arguments.seed)
        variants, errors = list_variants(arguments.voice_model), []
        for name in SETS:
            paths = list_recordings(bench.get_directory(name))
            results = [*parallel_map(partial(label_recording, arguments.voice_model, [*variants.values()]), paths)]
            errors += [
                [
                    score_spans(
                        bench, name, {path: each[index][kind] for path, each in zip(paths, results, strict=True)}
                    )
                    for index in range(len(variants))
                ]
                for kind in (0, 1)
            ]
    means = np.mean(errors, axis=0)
    for title, mean in zip(variants, means, strict=True):
        print(f"{title}: {mean:.2f} ({mean - means[0]:+.2f})")


if __name__ == "__main__":
    main()
