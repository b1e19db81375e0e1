"""Speech activity and overlap, a chunk of some seconds at a time."""

from functools import partial

import numpy as np

from streamclust.conditions.decoder import IS_SPEECH, SETTLED
from streamclust.core.jobs import DeferredJobs
from streamclust.core.scheduler import NEVER
from streamclust.core.types import Bools, Floats
from streamclust.core.units import TICKS_PER_SECOND
from streamclust.pipeline.segmenter import LAG_TICKS, MAX_SOUND_TICKS, Buffers, Segmenter
from streamclust.speakers.embedding import SpeakerModels
from streamclust.speakers.segmentation import detect_speech

# The segmentation model was trained on 10 s. It is least reliable at both ends, so those serve only as context.
CHUNK_TICKS, _CONTEXT_TICKS = 10 * TICKS_PER_SECOND, TICKS_PER_SECOND


class ChunkScheduler:
    """Decides when the timeline advances, and runs the segmentation model on the chunks that hold speech.

    A chunk is due when it is full, or soon after its speech has ended. That depends on the condition model alone.
    """

    def __init__(self, models: SpeakerModels, buffers: Buffers, jobs: DeferredJobs, segmenter: Segmenter) -> None:
        self._model, self._parameters = models.segmentation, models.parameters
        self._buffers, self._jobs, self._segmenter = buffers, jobs, segmenter
        self._covered_end = 0
        self._speech_runs: list[list[int]] = []  # those that end after `_covered_end`; the last may end `NEVER`
        self._cuts: list[int] = []
        self._due_tick = MAX_SOUND_TICKS + LAG_TICKS

    def start_speech(self, start: int, now: int) -> None:
        """Note at tick `now` that speech began at `start`."""
        self._speech_runs.append([max(start, self._covered_end), NEVER])
        self._update_due_tick(now)

    def end_speech(self, end: int, now: int) -> None:
        """Note at tick `now` that speech ended at `end`."""
        self._speech_runs[-1][1] = max(end, self._covered_end)
        self._update_due_tick(now)

    def add_cut(self, tick: int, now: int) -> None:
        """Note at tick `now` that a condition or a label changed at `tick`."""
        self._cuts.append(max(tick, self._covered_end))
        self._update_due_tick(now)

    def advance(self, now: int) -> None:
        """Submit the chunks that are due up to tick `now`."""
        while (tick := self._due_tick) <= now:
            self.submit_chunk(tick, tick - (_CONTEXT_TICKS if self._speech_runs else LAG_TICKS))

    def submit_chunk(self, now: int, end: int) -> None:
        """Have the timeline advanced to tick `end`, with the audio up to `now`."""
        start, is_speech = self._covered_end, np.zeros(end - self._covered_end, bool)
        for first, last in self._speech_runs:
            is_speech[first - start : min(last, end) - start] = True
        cuts, self._cuts = [cut for cut in self._cuts if cut <= end], [cut for cut in self._cuts if cut > end]
        if self._model and self._speech_runs:
            first = max(0, now - CHUNK_TICKS, self._speech_runs[0][0] - 2 * _CONTEXT_TICKS)
            callback = partial(self._apply_chunk_result, start, is_speech, cuts, first)
            self._jobs.submit(
                now, callback, self._model.count_speakers, self._buffers.samples.get_rows(first, now).flatten()
            )
        else:
            self._jobs.submit(now, partial(self._apply_chunk_result, start, is_speech, cuts, start), None)
        self._speech_runs = [[max(first, end), last] for first, last in self._speech_runs if last > end]
        self._covered_end = end
        self._update_due_tick(now + 1)

    def _update_due_tick(self, earliest: int) -> None:
        if runs := self._speech_runs:
            tick = min(runs[0][0] + CHUNK_TICKS - _CONTEXT_TICKS, runs[-1][1] + 2 * _CONTEXT_TICKS)
            self._due_tick = max(tick, earliest, self._covered_end + _CONTEXT_TICKS + 1)
        else:
            tick = min([self._covered_end + MAX_SOUND_TICKS, *self._cuts])
            self._due_tick = max(tick + LAG_TICKS, earliest, self._covered_end + LAG_TICKS + 1)

    def _apply_chunk_result(
        self, start: int, is_speech: Bools, cuts: list[int], first: int, counts: Floats | None
    ) -> None:
        """`counts` begin at tick `first`. They are None without the model, or if it timed out."""
        is_overlap, end = np.zeros_like(is_speech), start + len(is_speech)
        if counts is not None and end > first:
            begin = max(start, first)
            probabilities = (
                self._buffers.probabilities.get_rows(first + LAG_TICKS, end + LAG_TICKS)[:, SETTLED] @ IS_SPEECH
            )
            is_speech[begin - start :] = detect_speech(counts, probabilities, self._parameters)[begin - first :]
            is_overlap[begin - start :] = counts[begin - first : end - first, 2] > self._parameters.overlap_threshold
        self._segmenter.extend(is_speech, is_overlap, cuts)
