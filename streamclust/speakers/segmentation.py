"""From per-tick probabilities to speech activity, and from runs of speech to segments with embeddings."""

from collections.abc import Iterable

import numpy as np

from streamclust.core.types import Bools, Floats, Ints
from streamclust.core.units import TICKS_PER_SECOND
from streamclust.kernels import kernel
from streamclust.speakers.embedding import COLUMNS, PRETRAINED, SECONDS, normalize
from streamclust.speakers.parameters import SpeakerParameters
from streamclust.speakers.tick_embeddings import accumulate_ticks, compute_contrast
from streamclust.speakers.windows import MIN_WINDOW_TICKS, Window

_MIN_SEGMENT_TICKS = MIN_WINDOW_TICKS + 1


def detect_speech(speaker_counts: Floats, speech_probabilities: Floats, parameters: SpeakerParameters) -> Bools:
    """Return the ticks that both the segmentation model and the condition model take for speech.

    The first cuts words tightly and takes song for speech; the second takes breath and keypad tones for it.
    """
    margin = (parameters.max_gap_ticks + 1) // 2
    padded = np.pad(1 - speaker_counts[:, 0], margin)
    widened = np.lib.stride_tricks.sliding_window_view(padded, 2 * margin + 1).max(axis=1)
    return np.asarray(widened[: len(speech_probabilities)] + speech_probabilities > parameters.speech_threshold)


def find_runs(mask: Bools) -> list[list[int]]:
    """Return the start and end of each run of True."""
    edges: list[list[int]] = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()
    return edges


@kernel
def split_speech(rows: Floats, max_ticks: int, context_ticks: int) -> list[int]:
    """Return the ends of the segments of one run of `TickVectors` rows, cut recursively at the highest contrast.

    No threshold is needed: a cut within one turn is harmless, since resegmentation gives both sides one speaker.
    """
    sums, ends, start = accumulate_ticks(rows), [len(rows)], 0
    segment_ends = ends[:0]
    while ends:
        end = ends[-1]
        if end - start <= max_ticks:
            start = ends.pop()
            segment_ends.append(start)
            continue
        best_cut, best_contrast = (start + end) // 2, -np.inf
        for cut in range(start + _MIN_SEGMENT_TICKS, end - _MIN_SEGMENT_TICKS + 1):
            left, right = max(start, cut - context_ticks), min(end, cut + context_ticks)
            contrast = compute_contrast(sums, left, cut, right)
            if contrast > best_contrast:
                best_cut, best_contrast = cut, contrast
        ends.append(best_cut)
    return segment_ends


def add_window_vectors(embeddings: Floats, edges: Ints, windows: Iterable[Window]) -> None:
    """Give the segments between `edges` the pretrained vectors of the `windows` that cover them.

    A window counts by the square of its share inside the segment, since the rest of it may be another speaker.
    """
    if windows := [window for window in windows if window.embedding[SECONDS + PRETRAINED]]:
        starts, ends = np.array([window[:2] for window in windows]).T
        shared_ticks = (np.minimum(edges[1:, None], ends) - np.maximum(edges[:-1, None], starts)).clip(0)
        vectors = normalize(np.array([window.embedding[COLUMNS[PRETRAINED]] for window in windows]))
        seconds = np.minimum(np.diff(edges), shared_ticks.sum(axis=1)) / TICKS_PER_SECOND
        weights = (shared_ticks / (ends - starts)) ** 2
        embeddings[:, COLUMNS[PRETRAINED]] = normalize(np.einsum("sw,wd->sd", weights, vectors)) * seconds[:, None]
        embeddings[:, SECONDS + PRETRAINED] = seconds
