"""Decoding per-tick scores into label changes."""

from collections import deque
from typing import NamedTuple

import numpy as np

from streamclust.core.types import Floats
from streamclust.label_sets.clip_features import CONTEXT_TICKS, PAUSE_DB
from streamclust.label_sets.model import STEADY_DB

MEMORY_TICKS = 10  # the history for the recent peak and floor levels
MAX_DELAY_TICKS = 6
_MAX_PAUSE_TICKS = 6
_INAUDIBLE_DB = -60
# The log-odds of presence accumulate by at most `_MAX_STEP` a tick, within the bounds. A label starts above
# `_START_THRESHOLD` and ends below 0. The lower bound suppresses brief false positives in a long rejected sound.
_MAX_STEP, _MIN_PRESENCE, _START_THRESHOLD, _MAX_PRESENCE = 4.0, -8.0, 3.5, 8.0
_PAUSE_DECAY = 0.7
# Each class's votes decay by this factor a tick. The label switches when another class leads by the margin.
_VOTE_DECAY, _SWITCH_MARGIN = 0.9, 12.0


class Change(NamedTuple):
    """At tick `now`, the label became `label` from tick `start` on."""

    now: int
    start: int
    label: str | None


class _Level(NamedTuple):
    db: float
    is_pause: bool  # far below a recent peak
    is_above_floor: bool  # well above a recent floor


class LabelDecoder:
    """A CUSUM test for the presence of any of `labels`, and a decaying vote between them.

    `quietest_db` is, for each label, the level below which a stationary sound is silence.
    """

    def __init__(self, labels: list[str], quietest_db: Floats) -> None:
        self._labels, self._quietest_db = labels, quietest_db.tolist()
        self._recent_db: deque[float] = deque(maxlen=MEMORY_TICKS)
        self._pending: deque[_Level] = deque()  # the ticks that are received but not yet scored
        self._tick = 0  # the first of those
        self._current: int | None = None
        self._votes, self._presence = np.zeros(len(labels), np.float32), 0.0
        # The ticks at which the evidence for a start or end, the evidence for a switch, and the pause began.
        self._transition_start = self._switch_start = self._pause_start = 0

    def feed(self, levels_db: Floats, evidence: Floats, log_odds: Floats) -> list[Change]:
        """Return the changes for new ticks' levels and `LabelSet.match_ticks` of `CONTEXT_TICKS` earlier."""
        changes, scores = [], zip(evidence, log_odds.tolist(), strict=True)
        for db in levels_db.tolist():
            self._recent_db.append(db)
            rise_db = max(min(self._recent_db) + STEADY_DB, _INAUDIBLE_DB)
            self._pending.append(_Level(db, db < max(self._recent_db) - PAUSE_DB, db > rise_db))
            if len(self._pending) > CONTEXT_TICKS:
                changes += self._step(*next(scores))
        return changes

    def close(self, evidence: Floats, log_odds: Floats) -> list[Change]:
        """Return the changes for the scores of the last ticks, and end the current label."""
        changes = [change for scores in zip(evidence, log_odds.tolist(), strict=True) for change in self._step(*scores)]
        if self._current is not None:
            changes += self._set_label(None, min(self._pause_start, self._tick), self._tick)
        return changes

    def _step(self, evidence: Floats, log_odds: float) -> list[Change]:
        tick, now, current = self._tick, self._tick + len(self._pending), self._current
        level, self._tick = self._pending.popleft(), tick + 1
        label = int(evidence.argmax()) if current is None else current
        if not self._is_audible(level, label) or level.db < max((w.db for w in self._pending), default=-200) - PAUSE_DB:
            if current is None:
                self._presence, self._transition_start = self._presence * _PAUSE_DECAY, tick + 1
                self._votes *= _PAUSE_DECAY
            elif now - self._pause_start > _MAX_PAUSE_TICKS and not any(
                self._is_audible(later, current) for later in self._pending
            ):
                return self._set_label(None, self._pause_start, now)
            return []

        self._pause_start = tick + 1
        step = min(max(log_odds, -_MAX_STEP), _MAX_STEP)
        self._presence = min(max(self._presence + step, _MIN_PRESENCE), _MAX_PRESENCE)
        if (log_odds > 0) == (current is not None):
            self._transition_start = tick + 1
        self._votes *= _VOTE_DECAY if log_odds > 0 or current is not None else 0
        self._votes += evidence
        best = int(self._votes.argmax())
        if current is None:
            return self._set_label(best, self._transition_start, now) if self._presence > _START_THRESHOLD else []
        if self._presence < 0:
            return self._set_label(None, self._transition_start, now)
        if evidence[current] == 0:
            self._switch_start = tick + 1
        should_switch = self._votes[best] > self._votes[current] + _SWITCH_MARGIN
        return self._set_label(best, self._switch_start, now) if should_switch else []

    def _is_audible(self, level: _Level, label: int) -> bool:
        return not level.is_pause and (level.is_above_floor or level.db >= self._quietest_db[label])

    def _set_label(self, label: int | None, start: int, now: int) -> list[Change]:
        if label is None:
            self._presence = 0.0
        self._current, self._transition_start, self._switch_start = label, self._tick, self._tick
        return [Change(now, max(start, now - MAX_DELAY_TICKS), None if label is None else self._labels[label])]
