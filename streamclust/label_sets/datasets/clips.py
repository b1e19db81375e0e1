"""Extracting the features of examples, in parallel and in bounded memory."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from streamclust.audio.decode import open_file
from streamclust.audio.files import check_file
from streamclust.core.errors import StreamclustError
from streamclust.core.parallel import parallel_map
from streamclust.core.types import Floats
from streamclust.core.units import SAMPLE_RATE
from streamclust.features.config import MfccConfig
from streamclust.label_sets.clip_features import MAX_CHUNK_SAMPLES, FeatureChunk, extract_chunks
from streamclust.label_sets.datasets.examples import Example, raise_errors

MAX_HOURS = 50
# Times are often rounded up, and codecs trim a recording's end.
_END_TOLERANCE_SECONDS = 1.0
_DIGITAL_SILENCE_DB = -100


class Clip(NamedTuple):
    """An example and the features of its audio."""

    example: Example
    chunks: list[FeatureChunk]


def read_clips(
    examples: Sequence[Example],
    features: MfccConfig,
    notify: Callable[[str], None],
    progress: Callable[[float], None] = lambda fraction: None,
) -> list[Clip]:
    """Return the clips of `examples`, which are sorted by path. One error lists all unusable files with their rows."""
    files = [list(group) for _, group in groupby(examples, key=lambda example: example.path)]
    errors = []
    for first, *_ in files:
        try:
            check_file(first.path)
        except StreamclustError as error:
            errors.append(first.format_error(error))
    raise_errors(errors)

    extract_chunks(np.zeros(SAMPLE_RATE, np.float32), features)  # loads the kernels once, for all workers
    clips: list[Clip] = []
    seconds = 0.0
    results = parallel_map(partial(_read_file, features=features), files)
    for file_count, (file_clips, error_message, warning) in enumerate(results, 1):
        clips += file_clips
        errors += [error_message] if error_message else []
        if warning:
            notify(warning)
        seconds += sum(chunk.seconds for clip in file_clips for chunk in clip.chunks)
        if seconds > MAX_HOURS * 3600:
            raise StreamclustError(f"the examples exceed the limit of {MAX_HOURS} hours of labelled audio")
        progress(file_count / len(files))
    raise_errors(errors)
    if silent := [clip.example for clip in clips if not clip.chunks]:
        notify(silent[0].format_error(f"{silent[0].path} is digital silence; left out {len(silent)} such in all"))
    return [clip for clip in clips if clip.chunks]


def _read_file(examples: list[Example], features: MfccConfig) -> tuple[list[Clip], str | None, str | None]:
    """Return the clips of one file, an error message if it is unusable, and a warning if part of it was skipped."""
    try:
        with open_file(examples[0].path) as decoder:
            clips, seconds = _extract_clips(decoder, examples, features)
    except StreamclustError as error:
        return [], examples[0].format_error(error), None
    for example in examples:
        if example.start >= seconds or seconds + _END_TOLERANCE_SECONDS < example.end < math.inf:
            invalid_time = example.start if example.start >= seconds else example.end
            cause = f"{invalid_time:g} s is past the end of {example.path}, at {seconds:.1f} s"
            return [], example.format_error(cause), None
    warning = "; ".join(filter(None, (decoder.unused_tracks_note, decoder.damage)))
    return clips, None, warning and examples[0].format_error(warning)


def _extract_clips(blocks: Iterable[Floats], examples: list[Example], features: MfccConfig) -> tuple[list[Clip], float]:
    """Return the clips of `examples` in `blocks`, and the seconds that were decoded."""
    clips = [Clip(example, []) for example in examples]
    spans = np.rint(SAMPLE_RATE * np.array([(example.start, example.end) for example in examples]))
    pending: dict[int, Floats] = {}
    position = 0

    def add_chunks(index: int, samples: Floats) -> None:
        clips[index].chunks.extend(s for s in extract_chunks(samples, features) if s.peak_db > _DIGITAL_SILENCE_DB)

    for block in blocks:
        block_spans = (spans - position).clip(0, len(block)).astype(int)
        position += len(block)
        for index in np.flatnonzero(block_spans[:, 0] < block_spans[:, 1]).tolist():
            samples = np.concatenate([pending.pop(index, block[:0]), block[slice(*block_spans[index])]])
            if spans[index, 1] > position:
                # Keep one whole chunk pending, so that the last chunk is never very short.
                ready_count = max(0, len(samples) // MAX_CHUNK_SAMPLES - 1) * MAX_CHUNK_SAMPLES
                samples, pending[index] = samples[:ready_count], samples[ready_count:]
            add_chunks(index, samples)
        if position >= spans[:, 1].max():
            break
    for index, samples in pending.items():
        add_chunks(index, samples)
    return clips, position / SAMPLE_RATE
