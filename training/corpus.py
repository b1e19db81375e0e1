"""The `train` split of the corpus, decoded into memory."""

import csv
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from streamclust.audio.decode import read_audio
from streamclust.core.errors import StreamclustError
from streamclust.core.parallel import parallel_map
from streamclust.core.types import Floats
from streamclust.core.units import FRAMES_PER_SECOND, SAMPLE_RATE

_HOP = SAMPLE_RATE // FRAMES_PER_SECOND


@dataclass(frozen=True)
class CorpusSpeaker:
    """A speaker's phrases, without the pauses between them."""

    name: str
    phrases: list[Floats]

    @property
    def seconds(self) -> float:
        """The total duration of `phrases`."""
        return sum(map(len, self.phrases)) / SAMPLE_RATE


def is_held_out(speaker: str) -> bool:
    """Return whether `speaker` is among the one in twelve that are held out to measure identification."""
    return zlib.crc32(speaker.encode()) % 12 == 0


@dataclass(frozen=True)
class Corpus:
    """Everything that the recipe may train on. Audio is 16 kHz float16, which halves its memory."""

    speakers: list[CorpusSpeaker]
    music: list[Floats]
    songs: list[Floats]
    noises: list[Floats]
    room_tones: list[Floats]
    pauses: list[Floats]  # between phrases: breaths, lips and chairs
    responses: list[Floats]


def load_corpus(root: Path) -> Corpus:
    """Read the `train` rows of `speech.tsv` and `sounds.tsv` under `root`."""
    speech, sounds = _read_train_rows(root / "speech.tsv"), _read_train_rows(root / "sounds.tsv")
    audio = iter(parallel_map(lambda row: read_audio(root / row["path"]).astype(np.float16), speech + sounds))
    phrases: dict[str, list[Floats]] = defaultdict(list)
    pauses = []
    for row in speech:
        parts = split_phrases(next(audio))
        phrases[row["speaker"]] += parts[::2]
        pauses += [pause for pause in parts[1::2] if len(pause) > 0.4 * SAMPLE_RATE and pause.any()]
    kinds: dict[str, list[Floats]] = defaultdict(list)
    for row in sounds:
        kinds[row["label"] if row["label"] in ("singing", "room_tone") else row["kind"]].append(next(audio))
    speakers = [CorpusSpeaker(speaker, spoken) for speaker, spoken in phrases.items() if spoken]
    return Corpus(speakers, kinds["music"], kinds["singing"], kinds["noise"], kinds["room_tone"], pauses, kinds["rir"])


def split_phrases(samples: Floats) -> list[Floats]:
    """Return an utterance's phrases, alternating with the pauses of at least 0.25 s between them."""
    frames = samples[: len(samples) // _HOP * _HOP].reshape(-1, _HOP)
    decibels = 10 * np.log10(frames.var(axis=1, dtype=np.float32) + 1e-10)
    quiet, loud = np.quantile(decibels, [0.05, 0.97])
    active = np.flatnonzero(decibels > max(loud - 30, quiet + 0.4 * (loud - quiet)))
    groups = [group for group in np.split(active, 1 + np.flatnonzero(np.diff(active) > 25)) if len(group) > 15]
    edges = [edge for group in groups for edge in (max(group[0] - 4, 0), group[-1] + 6)]
    return [part.ravel() for part in np.split(frames, edges)[1:-1]]


def _read_train_rows(manifest: Path) -> list[dict[str, str]]:
    if not manifest.is_file():
        raise StreamclustError(f"{manifest} does not exist: CORPUS must be the corpus's root directory")
    with manifest.open(encoding="utf-8", newline="") as file:
        return [row for row in csv.DictReader(file, delimiter="\t") if row["split"] == "train"]
