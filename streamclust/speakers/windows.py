"""Sliding windows over speech: when one is embedded, and which ticks it covers."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from streamclust.core.jobs import DeferredJobs
from streamclust.core.rolling_buffer import RollingBuffer
from streamclust.core.scheduler import NEVER
from streamclust.core.types import Floats
from streamclust.core.units import TICKS_PER_SECOND
from streamclust.kernels import kernel
from streamclust.speakers.embedding import SpeakerModels, set_pretrained_vector
from streamclust.speakers.tick_embeddings import LAG_TICKS, WEIGHT, accumulate_ticks, compute_contrast, embed_spans

WINDOW_TICKS, HOP_TICKS = 15, 5
MIN_WINDOW_TICKS = 3  # the pretrained model needs 0.2 s


class Window(NamedTuple):
    """The `embedding` of the ticks from `start` to `end`. The last `new_ticks` are in no earlier window."""

    start: int
    end: int
    new_ticks: int
    embedding: Floats


class WindowExtractor:
    """Considers a window every `HOP_TICKS` of speech, and passes those that it embeds to `on_window`.

    The built-in vectors are nearly free, so they decide: a hop is skipped while they show no change of speaker. That
    depends on the audio alone, so the jobs of a whole block can run in parallel.
    """

    def __init__(
        self,
        models: SpeakerModels,
        samples: RollingBuffer,
        vectors: RollingBuffer,
        jobs: DeferredJobs,
        on_window: Callable[[Window], None],
    ) -> None:
        self._embedder, self._parameters = models.embedder, models.parameters
        self._samples, self._vectors, self._jobs, self._on_window = samples, vectors, jobs, on_window
        self._due_tick, self._speech_start, self._covered_end, self._max_hop_ticks = NEVER, 0, 0, 0

    def start_speech(self, start: int, now: int) -> Floats:
        """Note at tick `now` that speech began at `start`. Return its built-in embedding so far, for a first guess."""
        self._speech_start = max(start, self._covered_end, now - WINDOW_TICKS)
        self._covered_end, self._max_hop_ticks = self._speech_start, 0
        self._due_tick = max(now, start + self._parameters.short_window_ticks)
        rows = self._vectors.get_rows(min(self._speech_start, now - LAG_TICKS), now - LAG_TICKS)
        return np.asarray(embed_spans(rows, np.array([0, len(rows)]))[0])

    def end_speech(self, now: int) -> None:
        """Embed what is left of the speech at tick `now`."""
        if self._due_tick != NEVER:
            self._extract_window(now, 0)
        self._due_tick = NEVER

    def advance(self, now: int) -> None:
        """Submit the windows that are due up to tick `now`."""
        while self._due_tick <= now:
            self._extract_window(self._due_tick, self._max_hop_ticks)
            self._due_tick += HOP_TICKS

    def _extract_window(self, now: int, max_hop_ticks: int) -> None:
        parameters = self._parameters
        first = max(self._speech_start, now - parameters.short_window_ticks - WINDOW_TICKS)
        start, end, embeddings = _select_window(
            self._vectors.get_rows(min(first, now - LAG_TICKS), now - LAG_TICKS),
            self._covered_end - first,
            max_hop_ticks,
            parameters.short_window_ticks,
            parameters.change_threshold,
        )
        if end:
            start, end = first + start, first + end
            window = Window(start, end, end - max(start, self._covered_end), embeddings[0])
            # A short window is noisy, so the next hop is not skipped.
            self._covered_end, self._max_hop_ticks = end, WINDOW_TICKS * (end - start >= WINDOW_TICKS)
            callback = partial(self._apply_window_result, window)
            if self._embedder:
                self._jobs.submit(now, callback, self._embedder.embed, self._samples.get_rows(start, end).flatten())
            else:
                self._jobs.submit(now, callback, None)

    def _apply_window_result(self, window: Window, vector: Floats | None) -> None:
        if vector is not None:
            set_pretrained_vector(window.embedding, vector, (window.end - window.start) / TICKS_PER_SECOND)
        self._on_window(window)


@kernel
def _select_window(
    rows: Floats, covered_end: int, max_hop_ticks: int, short_ticks: int, change_threshold: float
) -> tuple[int, int, Floats]:
    """Return the start and end of a window in `rows`, and its built-in embedding. The end is 0 to skip this hop."""
    now = end = len(rows) + LAG_TICKS
    if len(rows) and rows[-1, WEIGHT] < 1:
        end = len(rows)
        while end > 0 and rows[end - 1, WEIGHT] < 1:
            end -= 1
    cut = now - short_ticks
    has_changed = (
        cut >= MIN_WINDOW_TICKS and compute_contrast(accumulate_ticks(rows), 0, cut, len(rows)) > change_threshold
    )
    start = max(0, end - (short_ticks if has_changed else WINDOW_TICKS))
    is_due = has_changed or now - covered_end >= max_hop_ticks or now - end >= HOP_TICKS
    if not is_due or end - max(start, covered_end) < MIN_WINDOW_TICKS:
        return 0, 0, rows[:0].copy()
    edges = np.empty(2, np.int64)
    edges[0], edges[1] = start, min(end, len(rows))
    return start, end, embed_spans(rows, edges)
