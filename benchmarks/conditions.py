"""Print how well speech and the six conditions are found: the figures on conditions in docs/accuracy.md.

    uv run python -m benchmarks.conditions [--shared SHARED] [--seed N] [--scenes DIRECTORY]

Recordings go through a `Pipeline` with default settings, and are scored by SHARED/tools/score.py. `final` figures are
those of segments, and `live` ones those of `condition` events.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.signal import resample_poly

import streamclust
from benchmarks.scenes import SHARED, list_recordings, load_scorer, mix_scenes
from streamclust.audio.decode import read_audio
from streamclust.core.units import SAMPLE_RATE
from streamclust.events import SPEECH_CONDITIONS, Condition, Segment

# Each set, with the tool that mixes it.
SETS = {
    "room": "scenes",
    "broadcast": "scenes",
    "talk": "homes",
    "moves": "homes",
    "loud": "cases",
    "music": "cases",
    "tones": "cases",
}


def compute_spans(samples, rate=SAMPLE_RATE):
    """Return the `final` and `live` conditions of `samples`, as `(start, end, label)` rows."""
    pipeline, final, live = streamclust.Pipeline(rate), [], []
    for event in pipeline.feed(samples) + pipeline.flush():
        if isinstance(event, Segment):
            final.append((event.start, event.end, event.condition))
        elif isinstance(event, Condition):
            live = [(start, min(end, event.start), label) for start, end, label in live if start < event.start]
            live.append((event.start, len(samples) / rate, event.label))
    return {"final": final, "live": live}


def sum_condition_seconds(recordings, rate=SAMPLE_RATE):
    """Return the total segment duration of each condition in `recordings`, in seconds."""
    seconds = Counter()
    for samples in recordings:
        for start, end, label in compute_spans(samples, rate)["final"]:
            seconds[label] += end - start
    return seconds


def compute_percent(seconds, labels, among=None):
    total = sum(seconds[label] for label in among or seconds)
    return round(100 * sum(seconds[label] for label in labels) / total, 1)


class ConditionBenchmark:
    """Mixes each set into `scene_directory` on first use, and scores it."""

    def __init__(self, shared, scene_directory, seed=0):
        self.shared, self.scene_directory, self.seed, self.score = shared, scene_directory, seed, load_scorer(shared)

    def get_set_directory(self, name):
        if name not in SETS:
            return self.shared / "corpus" / name
        return mix_scenes(self.shared, self.scene_directory, SETS[name], self.seed) / name

    def read_set(self, name):
        return map(read_audio, list_recordings(self.get_set_directory(name)))

    def score_set(self, measure, name, labels=None):
        """Return the scorer's `final` and `live` results for the spans with `labels`, by default all."""
        with tempfile.TemporaryDirectory() as out:
            for path in list_recordings(self.get_set_directory(name)):
                for kind, spans in compute_spans(read_audio(path)).items():
                    Path(out, f"{path.stem}.{kind}").write_text(
                        "".join(
                            f"SPEAKER {path.stem} 1 {start:.3f} {end - start:.3f} <NA> <NA> {label} <NA> <NA>\n"
                            for start, end, label in spans
                            if labels is None or label in labels
                        )
                    )
            return {
                kind: self.score(measure, self.get_set_directory(name), out, f".{kind}") for kind in ("final", "live")
            }

    def measure_speech_error(self, name):
        return self.score_set("speech", name, SPEECH_CONDITIONS)

    def measure_condition_accuracy(self):
        return self.score_set("conditions", "broadcast")

    def measure_music_as_speech(self):
        return compute_percent(sum_condition_seconds(self.read_set("music")), SPEECH_CONDITIONS)

    def measure_tones_as_noise(self):
        return compute_percent(sum_condition_seconds(self.read_set("tones")), ["noise"])

    def measure_telephone_recall(self, name):
        """Return the percentage of set `name`'s speech that is labelled `telephone` after resampling to 8 kHz."""
        narrow = (np.clip(resample_poly(samples, 1, 2), -1, 1) for samples in self.read_set(name))
        return compute_percent(sum_condition_seconds(narrow, SAMPLE_RATE // 2), ["telephone"], SPEECH_CONDITIONS)


def report(bench):
    """Yield each figure with its name."""
    for name in ("room", "loud", "real", "calls", "talk", "moves"):
        yield f"speech error, {name}", bench.measure_speech_error(name)
    yield "conditions", bench.measure_condition_accuracy()
    yield "music given a speaker", bench.measure_music_as_speech()
    yield "tones called noise", bench.measure_tones_as_noise()
    for name in ("room", "loud", "real", "moves"):
        yield f"speech called telephone at 8 kHz, {name}", bench.measure_telephone_recall(name)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shared", type=Path, default=SHARED)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scenes", type=Path, help="keep the mixed sets here, or use those that are here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name, figures in report(
            ConditionBenchmark(arguments.shared, arguments.scenes or Path(scratch), arguments.seed)
        ):
            print(f"{name}: {figures}", flush=True)


if __name__ == "__main__":
    main()
