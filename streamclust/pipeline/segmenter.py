"""Cutting the timeline into segments: at the edges of speech, at changes of condition, and within long speech."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamclust.clustering.sounds import SoundSegment, compute_sound_vector
from streamclust.conditions.decoder import IS_SPEECH, SETTLED
from streamclust.conditions.network import DELAYS
from streamclust.core.rolling_buffer import RollingBuffer
from streamclust.core.scheduler import Scheduler, round_probability
from streamclust.core.types import Bools, Floats
from streamclust.core.units import TICKS_PER_SECOND
from streamclust.events import CONDITIONS, Segment
from streamclust.features.frontend import CEPSTRA, FEATURE_COUNT
from streamclust.speakers.diarizer import Diarizer, SpeechSegment
from streamclust.speakers.embedding import SpeakerModels, create_embeddings
from streamclust.speakers.segmentation import add_window_vectors, find_runs, split_speech
from streamclust.speakers.tick_embeddings import embed_spans
from streamclust.speakers.windows import WINDOW_TICKS, Window

LAG_TICKS = DELAYS[SETTLED]
MAX_SOUND_TICKS = 10 * TICKS_PER_SECOND  # of a segment without speech
_MIN_CONDITION_TICKS = 5  # a shorter run is not split off for its condition alone
_LABELS_BY_IS_SPEECH = {False: np.flatnonzero(~IS_SPEECH).tolist(), True: np.flatnonzero(IS_SPEECH).tolist()}


class Buffers(NamedTuple):
    """A row for each recent tick: its `samples`, `frames`, condition `probabilities` and speaker `vectors`."""

    samples: RollingBuffer
    frames: RollingBuffer
    probabilities: RollingBuffer
    vectors: RollingBuffer


class Segmenter:
    """Takes the timeline's speech activity, and gives the `diarizer` each segment that has closed."""

    def __init__(self, models: SpeakerModels, buffers: Buffers, scheduler: Scheduler, diarizer: Diarizer) -> None:
        self._parameters, self._buffers = models.parameters, buffers
        self._scheduler, self._diarizer = scheduler, diarizer
        self._start = 0  # the first tick that is in no segment; the two arrays begin there
        self._is_speech = self._is_overlap = np.zeros(0, bool)
        self._cuts: list[int] = []
        self._windows: deque[Window] = deque()
        self._has_embedder = models.embedder is not None

    def add_window(self, window: Window) -> None:
        """Keep `window` for the embeddings of the segments that it covers."""
        if self._has_embedder:
            self._windows.append(window)

    def extend(self, is_speech: Bools, is_overlap: Bools, cuts: Iterable[int]) -> None:
        """Append ticks to the timeline. `cuts` are ticks at which a condition or a label changed."""
        self._is_speech = np.concatenate([self._is_speech, is_speech])
        self._is_overlap = np.concatenate([self._is_overlap, is_overlap])
        self._cuts = sorted({*self._cuts, *cuts})
        self.publish_segments(is_final=False)

    def publish_segments(self, *, is_final: bool) -> None:
        """Publish the segments that later audio cannot change, or all if `is_final`."""
        end = self._start + len(self._is_speech)
        spans = [*self._split_timeline(end, is_final)]
        if spans and not is_final and (spans[-1][1] or not self._is_closed(spans)):
            spans.pop()
        edges = [self._start, *(tick for tick, _ in spans)]
        if not spans:
            return
        sums = np.add.reduceat(
            self._buffers.probabilities.get_rows(edges[0] + LAG_TICKS, edges[-1] + LAG_TICKS)[:, SETTLED],
            [tick - edges[0] for tick in edges[:-1]],
        ).tolist()
        segments, speech, speech_indices, has_overlap = [], [], [], self._is_overlap.any()
        for index, (start, (stop, is_speech)) in enumerate(zip(edges, spans, strict=False)):
            if segment := self._build_segment(start, stop, is_speech, sums[index]):
                segments.append(segment)
                if is_speech:
                    speech.append(SpeechSegment(segment, self._find_overlap(start, stop) if has_overlap else ()))
                    speech_indices.append(index)
        embeddings = self._embed_segments(edges)[speech_indices] if speech else create_embeddings(0)
        self._is_speech, self._is_overlap = (
            each[edges[-1] - self._start :] for each in (self._is_speech, self._is_overlap)
        )
        self._start, self._cuts = edges[-1], [cut for cut in self._cuts if cut > edges[-1]]
        while self._windows and self._windows[0].end <= self._start:
            self._windows.popleft()
        if segments:
            self._diarizer.add_segments(segments, speech, embeddings)

    def _is_closed(self, spans: list[tuple[int, bool]]) -> bool:
        """Return whether the last of `spans`, which is not speech, ends at a cut or has the maximum length."""
        start, end = spans[-2][0] if len(spans) > 1 else self._start, spans[-1][0]
        return end in self._cuts or end - start == MAX_SOUND_TICKS

    def _split_timeline(self, end: int, is_final: bool) -> Iterator[tuple[int, bool]]:
        """Yield the end of each segment up to tick `end`, and whether it is speech."""
        parameters, runs = self._parameters, list[list[int]]()
        for first, last in find_runs(self._is_speech):
            if runs and self._start + first - runs[-1][1] <= parameters.max_gap_ticks:
                runs[-1][1] = self._start + last
            else:
                runs.append([self._start + first, self._start + last])
        if runs and end - runs[-1][1] <= parameters.max_gap_ticks and not is_final:
            end = runs[-1][1]  # the speech may go on after this short pause
        edges = [self._start, *(tick for run in runs for tick in run), end]
        for index, (first, last) in enumerate(pairwise(edges)):
            is_speech = index % 2 == 1
            margin, start = _MIN_CONDITION_TICKS if is_speech else 1, first
            for stop in [*(cut for cut in self._cuts if first + margin <= cut <= last - margin), last]:
                if is_speech and stop - start > parameters.max_segment_ticks:
                    lengths = split_speech(
                        self._buffers.vectors.get_rows(start, stop), parameters.max_segment_ticks, WINDOW_TICKS
                    )
                    yield from ((start + length, True) for length in lengths)
                elif stop > start:
                    yield from ((tick, is_speech) for tick in (*range(start, stop, MAX_SOUND_TICKS)[1:], stop))
                start = stop

    def _build_segment(self, start: int, end: int, is_speech: bool, sums: list[float]) -> Segment | None:
        """`sums` are the conditions' summed probabilities. Return None for a span past the end of the audio."""
        first, last = self._scheduler.to_seconds(start), self._scheduler.to_seconds(end)
        if first == last:
            return None
        label = max(_LABELS_BY_IS_SPEECH[is_speech], key=sums.__getitem__)
        condition, confidence = CONDITIONS[label], round_probability(sums[label] / (end - start))
        if condition == "music" or condition == "noise":
            cepstra = self._buffers.frames.get_rows(start, end).reshape(-1, FEATURE_COUNT)[:, CEPSTRA]
            self._diarizer.add_sound(SoundSegment(condition, last - first, compute_sound_vector(cepstra)))
        return Segment(id=0, start=first, end=last, condition=condition, speaker=None, name=None, confidence=confidence)

    def _find_overlap(self, start: int, end: int) -> tuple[tuple[float, float], ...]:
        to_seconds = self._scheduler.to_seconds
        runs = find_runs(self._is_overlap[start - self._start : end - self._start])
        return tuple((to_seconds(start + first), to_seconds(start + last)) for first, last in runs)

    def _embed_segments(self, edges: list[int]) -> Floats:
        ticks = np.array(edges)
        embeddings = embed_spans(self._buffers.vectors.get_rows(edges[0], edges[-1]), ticks - edges[0])
        add_window_vectors(embeddings, ticks, self._windows)
        if self._is_overlap.any():  # each of two people at once has half of the speech
            shares = np.add.reduceat(
                self._is_overlap[: edges[-1] - edges[0]], ticks[:-1] - edges[0], dtype=float
            ) / np.diff(ticks)
            embeddings *= 1 - shares[:, None] / 2
        return embeddings
