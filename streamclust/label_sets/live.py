"""Running label sets on a stream, with an event at each label's start and end."""

from collections import Counter, deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamclust.core.rolling_buffer import RollingBuffer
from streamclust.core.types import Floats, Ints
from streamclust.core.units import FRAMES_PER_TICK, SAMPLES_PER_TICK, TICKS_PER_SECOND
from streamclust.events import Label
from streamclust.features.extractor import FeatureExtractor
from streamclust.kernels import kernel
from streamclust.label_sets.clip_features import (
    CONTEXT_TICKS,
    compute_feature_rows,
    compute_tick_levels,
    compute_window_bounds,
)
from streamclust.label_sets.debounce import LabelHold
from streamclust.label_sets.decoder import MEMORY_TICKS, Change, LabelDecoder
from streamclust.label_sets.model import LabelSet

_MAX_BLOCK_SAMPLES = 80 * SAMPLES_PER_TICK  # bounds the memory
_TICK_MS = 1000 // TICKS_PER_SECOND
_HISTORY_SECONDS = 60  # longer than any segment and its delay
# A segment has a set's label if the set's labels cover half of it, or this long.
_MIN_COVERAGE_SECONDS = 1.0
# A cropped window loses its ends that have less than this share of its peak power, and the frames that hold the edge.
# Frames lag the samples, so those are at the start.
_CROP_POWER_RATIO, _EDGE_FRAMES, _MIN_FRAMES = 0.03, 6, 15


class _HistoryEntry(NamedTuple):
    start: float
    label: str | None


class LiveLabels:
    """Contiguous 16 kHz mono audio in, `label` events out. `origin_seconds` is the first sample's stream time.

    Events hold a label through gaps of 2 s; `get_labels` excludes those gaps. An event's `start` is at most 0.6 s
    before its `at`, or 2.6 s for an end, and never before an earlier event's. How the audio is cut into blocks changes
    no event.
    """

    def __init__(self, label_sets: Iterable[LabelSet], origin_seconds: float) -> None:
        self._classifiers = {label_set.name: _StreamClassifier(label_set) for label_set in label_sets}
        self._holds = {name: LabelHold() for name in self._classifiers}
        self._origin_ms, self._latest_start = round(1000 * origin_seconds), 0
        self._active_labels: dict[str, str] = {}
        self._history = {name: deque([_HistoryEntry(origin_seconds, None)]) for name in self._classifiers}

    def feed(self, samples: Floats) -> list[Label]:
        """Return the events for `samples`, which must be whole ticks."""
        for name, classifier in self._classifiers.items():
            self._trim_history(name, self._to_seconds(classifier.tick_count) - _HISTORY_SECONDS)
        blocks = [samples[start : start + _MAX_BLOCK_SAMPLES] for start in range(0, len(samples), _MAX_BLOCK_SAMPLES)]
        changes = {name: classifier.feed(blocks) for name, classifier in self._classifiers.items()}
        return self._build_events(changes, np.inf)

    def close(self, last_samples: Floats, end_seconds: float) -> list[Label]:
        """Return the events for the padded last tick, if any, and end every label at `end_seconds`."""
        changes = {name: classifier.close(last_samples) for name, classifier in self._classifiers.items()}
        return self._build_events(changes, round(1000 * end_seconds) / 1000)

    def get_labels(self, start: float, end: float) -> dict[str, str]:
        """Return each set's longest label between the stream times `start` and `end`. `start` must not decrease."""
        labels = {}
        for name, history in self._history.items():
            self._trim_history(name, start)
            seconds: Counter[str] = Counter()
            for index, (since, label) in enumerate(history):
                if since >= end:
                    break
                if label is not None:
                    until = history[index + 1].start if index + 1 < len(history) else end
                    seconds[label] += round(1000 * (min(until, end) - max(since, start)))
            if seconds and seconds.total() >= round(1000 * min((end - start) / 2, _MIN_COVERAGE_SECONDS)):
                labels[name] = seconds.most_common(1)[0][0]
        return labels

    def _build_events(self, changes: dict[str, list[Change]], limit_seconds: float) -> list[Label]:
        events = []
        named: list[tuple[Change, str]] = []
        for name, set_changes in changes.items():
            history = self._history[name]
            for change in set_changes:
                start = max(history[-1].start, min(self._to_seconds(change.start), limit_seconds))
                history.append(_HistoryEntry(start, change.label))
            now = self._classifiers[name].tick_count
            published = self._holds[name].feed(set_changes, now, final=limit_seconds < np.inf)
            named += [(change, name) for change in published]
        for change, name in sorted(named, key=lambda item: (item[0].now, item[0].start)):
            self._latest_start = max(self._latest_start, change.start)
            at, start = (min(self._to_seconds(tick), limit_seconds) for tick in (change.now, self._latest_start))
            self._active_labels.pop(name, None)
            if change.label is not None:
                self._active_labels[name] = change.label
            events.append(Label(at=at, start=start, set=name, label=change.label, labels=dict(self._active_labels)))
        return events

    def _trim_history(self, name: str, before_seconds: float) -> None:
        history = self._history[name]
        while len(history) > 1 and history[1].start <= before_seconds:
            history.popleft()

    def _to_seconds(self, tick: int) -> float:
        return (self._origin_ms + tick * _TICK_MS) / 1000


class _StreamClassifier:
    """Converts samples to one set's label changes. A tick is scored after `CONTEXT_TICKS` more have arrived."""

    def __init__(self, label_set: LabelSet) -> None:
        self._set, self._extractor = label_set, FeatureExtractor(label_set.features)
        self._decoder = LabelDecoder(label_set.labels, label_set.quietest_db)
        self._frames = RollingBuffer(MEMORY_TICKS + CONTEXT_TICKS, FRAMES_PER_TICK, label_set.features.values)
        self._powers = RollingBuffer(MEMORY_TICKS + CONTEXT_TICKS, FRAMES_PER_TICK)  # of each frame's step of samples
        self._scored_ticks = 0

    @property
    def tick_count(self) -> int:
        return self._frames.end

    def feed(self, blocks: list[Floats]) -> list[Change]:
        changes = []
        for block in blocks:
            frames = self._extractor.feed(block)
            if not self.tick_count:  # deltas wait for later frames, so each tick's frames start that much early
                frames = np.concatenate((frames[: self._set.features.delta_width], frames))
            self._frames.add(frames.reshape(-1, FRAMES_PER_TICK, frames.shape[1]))
            self._powers.add(block.reshape(-1, FRAMES_PER_TICK, SAMPLES_PER_TICK // FRAMES_PER_TICK).var(axis=2))
            scores = self._score_ticks(self.tick_count - CONTEXT_TICKS)
            changes += self._decoder.feed(compute_tick_levels(block), *scores)
        return changes

    def close(self, last_samples: Floats) -> list[Change]:
        changes = self.feed([last_samples] if len(last_samples) else [])
        return changes + self._decoder.close(*self._score_ticks(self.tick_count))

    def _score_ticks(self, end: int) -> tuple[Floats, Floats]:
        """Return `LabelSet.match_ticks` of the unscored ticks before `end`.

        Training clips may be padded with silence or cropped to their sound. So a window that contains the edge of a
        sound is also scored cropped, and the higher score is used.
        """
        first, self._scored_ticks = self._scored_ticks, max(self._scored_ticks, end)
        if end <= first:
            return np.empty((0, len(self._set.labels)), np.float32), np.empty(0)
        oldest = max(0, first - MEMORY_TICKS)
        frames = self._frames.get_rows(oldest, self.tick_count)
        tick_peaks = np.pad(frames[:, :, 0].max(axis=1), (MEMORY_TICKS, CONTEXT_TICKS), "edge")
        ticks = np.arange(first, end) - oldest
        peaks = sliding_window_view(tick_peaks, MEMORY_TICKS + 1 + CONTEXT_TICKS)[ticks].max(axis=1)
        frames, features = frames.reshape(-1, frames.shape[2]), self._set.features
        whole = compute_window_bounds(ticks, len(frames))
        cropped = _crop_windows(self._powers.get_rows(oldest, self.tick_count).ravel(), whole)
        edges = np.flatnonzero((cropped != whole).any(axis=1))
        rows = compute_feature_rows(frames, np.vstack((whole, cropped[edges])), np.r_[peaks, peaks[edges]], features)
        evidence, log_odds = self._set.match_ticks(rows)
        better = len(ticks) + np.flatnonzero(log_odds[len(ticks) :] > log_odds[edges])
        chosen = np.arange(len(ticks))
        chosen[edges[better - len(ticks)]] = better
        return evidence[chosen], log_odds[chosen]


@kernel
def _crop_windows(powers: Floats, windows: Ints) -> Ints:
    """Return `windows` without their quiet ends, where at least `_MIN_FRAMES` remain."""
    cropped = windows.copy()
    for row in range(len(windows)):
        first, end = windows[row]
        # Plain loops: numba's `max` and `flatnonzero` would load 20 MB of SciPy.
        low, high, min_power = first, end, _CROP_POWER_RATIO * max(powers[first:end])
        while low < high and powers[low] < min_power:
            low += 1
        while low < high and powers[high - 1] < min_power:
            high -= 1
        first, end = low + _EDGE_FRAMES if low > first else first, high
        if end - first >= _MIN_FRAMES:
            cropped[row, 0], cropped[row, 1] = first, end
    return cropped
