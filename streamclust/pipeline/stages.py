"""The stages that convert the frames of contiguous audio to events without sequence numbers."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from streamclust.conditions.decoder import IS_SPEECH, QUICK, Change, ConditionDecoder
from streamclust.conditions.model import build_padding_frames
from streamclust.conditions.network import DELAYS
from streamclust.core.jobs import MIN_DELAY_TICKS, DeferredJobs, Worker
from streamclust.core.rolling_buffer import RollingBuffer
from streamclust.core.scheduler import Scheduler, round_probability
from streamclust.core.types import Floats
from streamclust.core.units import FRAMES_PER_TICK, SAMPLES_PER_TICK
from streamclust.events import CONDITIONS, Condition, Label
from streamclust.features.frontend import FEATURE_COUNT
from streamclust.models.loading import Models
from streamclust.pipeline.chunks import CHUNK_TICKS, ChunkScheduler
from streamclust.pipeline.segmenter import LAG_TICKS, MAX_SOUND_TICKS, Buffers, Segmenter
from streamclust.speakers.diarizer import Diarizer
from streamclust.speakers.tick_embeddings import TickVectors
from streamclust.speakers.windows import Window, WindowExtractor

# The order of one tick's callbacks.
_SPEECH_PRIORITY, _WINDOW_PRIORITY, _CHUNK_PRIORITY, _RECLUSTERING_PRIORITY = range(4)
_SLOW_DELAY_TICKS, _TIMEOUT_TICKS, _RECLUSTERING_TIMEOUT_TICKS = 3, 10, 600
# An open segment without speech, as much again before the next chunk's speech, that chunk, and its timeout.
_KEPT_TICKS = 2 * MAX_SOUND_TICKS + CHUNK_TICKS + 2 * (_SLOW_DELAY_TICKS + _TIMEOUT_TICKS)
_IS_SPEECH = IS_SPEECH.tolist()


class Jobs(NamedTuple):
    """A stream's three kinds of slow work."""

    windows: DeferredJobs
    chunks: DeferredJobs
    reclusterings: DeferredJobs


def create_jobs(scheduler: Scheduler, worker: Worker) -> Jobs:
    """Return the queues of one stream. A stream that waits for its results reclusters inline, which is quicker."""
    return Jobs(
        DeferredJobs(scheduler, worker, _WINDOW_PRIORITY, MIN_DELAY_TICKS, _TIMEOUT_TICKS),
        DeferredJobs(scheduler, worker, _CHUNK_PRIORITY, _SLOW_DELAY_TICKS, _TIMEOUT_TICKS),
        DeferredJobs(
            scheduler,
            Worker() if worker.is_blocking else worker,
            _RECLUSTERING_PRIORITY,
            _SLOW_DELAY_TICKS,
            _RECLUSTERING_TIMEOUT_TICKS,
        ),
    )


class Stages:
    """Labels ticks from the scheduler's tick 0 on, and emits the events there.

    Each block takes two passes. The first finds the conditions, and submits the windows and chunks that they call for.
    The second runs the scheduler, which gives the results to the diarizer in stream time. No job depends on the
    second pass, so a block's jobs can run in parallel.
    """

    def __init__(self, models: Models, scheduler: Scheduler, jobs: Jobs, diarizer: Diarizer) -> None:
        self._conditions, speakers = models
        self._scheduler, self._jobs, self._diarizer = scheduler, jobs, diarizer
        self._condition_state, self._decoder = self._conditions.create_state(), ConditionDecoder()
        self._vectors = TickVectors(speakers, _KEPT_TICKS)
        self._keeps_samples = speakers.embedder or speakers.segmentation
        self._buffers = buffers = Buffers(
            RollingBuffer(CHUNK_TICKS if self._keeps_samples else 0, SAMPLES_PER_TICK),
            RollingBuffer(_KEPT_TICKS, FRAMES_PER_TICK, FEATURE_COUNT),
            RollingBuffer(_KEPT_TICKS, len(DELAYS), len(CONDITIONS)),
            self._vectors.buffer,
        )
        self._segmenter = Segmenter(speakers, buffers, scheduler, diarizer)
        self._windows = WindowExtractor(speakers, buffers.samples, buffers.vectors, jobs.windows, self._add_window)
        self._chunks = ChunkScheduler(speakers, buffers, jobs.chunks, self._segmenter)
        self._is_speaking = False
        self._published_label: int | None = None
        self._withheld_silence: Change | None = None

    def feed(self, samples: Floats, frames: Floats, labels: Sequence[Label] = ()) -> None:
        """Take whole ticks. A segment without speech is also cut where each of `labels`, of these ticks, starts."""
        if self._keeps_samples:
            self._buffers.samples.add(samples.reshape(-1, SAMPLES_PER_TICK))
        steps = [(change.now + 1, partial(self._apply_change, change)) for change in self._decode(frames)]
        if labels:
            to_tick = self._scheduler.to_tick
            steps += [(to_tick(each.at), partial(self._add_label_edge, to_tick(each.start))) for each in labels]
            steps.sort(key=lambda step: step[0])
        for tick, step in steps:
            self._submit_jobs(tick - 1)
            step(tick)
        self._submit_jobs(end := self._buffers.frames.end)
        self._scheduler.run_until(end)

    def close(self, *, wait: bool) -> None:
        """End every label. Unless `wait`, unfinished jobs are cancelled and the built-in models stand in."""
        if not (end := self._scheduler.now):
            return
        tail = build_padding_frames(
            self._buffers.frames.get_rows(max(0, end - LAG_TICKS), end).reshape(-1, FEATURE_COUNT)
        )
        for change in self._decode(tail):
            if change.start < end:
                self._apply_change(change, end)
        if self._is_speaking:
            self._end_speech(end, end)
        self._chunks.submit_chunk(end, end)
        self._jobs.windows.drain(wait=wait)
        self._scheduler.run_until(end)
        self._jobs.chunks.drain(wait=wait)
        self._segmenter.publish_segments(is_final=True)
        self._jobs.reclusterings.drain(wait=wait)

    def _decode(self, frames: Floats) -> list[Change]:
        probabilities, buffers = self._conditions.compute_probabilities(frames, self._condition_state), self._buffers
        buffers.frames.add(frames.reshape(-1, FRAMES_PER_TICK, FEATURE_COUNT))
        buffers.probabilities.add(probabilities)
        self._vectors.update(buffers.frames, buffers.probabilities)
        return self._decoder.feed(probabilities)

    def _submit_jobs(self, now: int) -> None:
        self._windows.advance(now)
        self._chunks.advance(now)

    def _apply_change(self, change: Change, now: int) -> None:
        if change.track == QUICK:
            # A breath inside a turn is no silence, so that waits until the settled labels end the speech.
            is_withheld = self._is_speaking and CONDITIONS[change.label] == "silence"
            self._withheld_silence = change if is_withheld else None
            if not is_withheld:
                self._publish_condition(change, now)
        elif _IS_SPEECH[change.label] == self._is_speaking:
            self._chunks.add_cut(change.start, now)
        elif self._is_speaking:
            self._end_speech(change.start, now)
        else:
            self._is_speaking, embedding = True, self._windows.start_speech(change.start, now)
            self._chunks.start_speech(change.start, now)
            self._scheduler.call_at(
                now, _SPEECH_PRIORITY, partial(self._diarizer.start_speech, change.start, embedding)
            )

    def _end_speech(self, end: int, now: int) -> None:
        self._is_speaking = False
        self._windows.end_speech(now)
        self._chunks.end_speech(end, now)
        self._scheduler.call_at(now, _SPEECH_PRIORITY, partial(self._diarizer.end_speech, end))
        if self._withheld_silence:
            self._publish_condition(self._withheld_silence, now)
            self._withheld_silence = None

    def _add_label_edge(self, tick: int, now: int) -> None:
        if not self._is_speaking:
            self._chunks.add_cut(tick, now)

    def _publish_condition(self, change: Change, now: int) -> None:
        if change.label != self._published_label:
            self._published_label, start = change.label, self._scheduler.to_seconds(change.start)
            confidence = self._buffers.probabilities.get_rows(change.now, change.now + 1).item(0, QUICK, change.label)
            event = Condition(start=start, label=CONDITIONS[change.label], confidence=round_probability(confidence))
            self._scheduler.emit(event, now)

    def _add_window(self, window: Window) -> None:
        self._segmenter.add_window(window)
        self._diarizer.add_window(window)
