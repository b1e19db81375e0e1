"""Decoding per-tick condition probabilities into label changes."""

from typing import NamedTuple

import numpy as np

from streamclust.conditions.network import DELAYS
from streamclust.core.types import Floats, Ints
from streamclust.events import CONDITIONS, SPEECH_CONDITIONS
from streamclust.kernels import kernel

QUICK, SETTLED = range(len(DELAYS))
IS_SPEECH = np.array([label in SPEECH_CONDITIONS for label in CONDITIONS])

# One row for each of `QUICK` and `SETTLED`. `_BIAS` is the log-odds threshold of speech, and `_MIXTURE_DISCOUNT` the
# fraction of `speech+music` that is not counted as speech, because singing resembles it. The rest are CUSUM thresholds,
# in summed log-odds, to start speech, start it during music, end it, and change the label within a side.
_BIAS, _MIXTURE_DISCOUNT, _START, _START_IN_MUSIC, _END, _WITHIN = range(6)
_PARAMETERS = np.array([[0.4, 0.5, 0.5, 2.0, 4.0, 1.5], [1.2, 0.4, 2.0, 12.0, 10.0, 10.0]])
_HANGOVER_TICKS = 1  # settled speech lasts this much longer, so that the faint end of a word is kept
_MAX_TRANSIENT_TICKS, _MAX_CLICK_TICKS = 6, 3
_DELAYS = np.array(DELAYS)
_SILENCE, _SPEECH_AND_MUSIC, _MUSIC = map(CONDITIONS.index, ("silence", "speech+music", "music"))


class Change(NamedTuple):
    """At tick `now`, the `QUICK` or `SETTLED` labels became `CONDITIONS[label]` from tick `start` on."""

    now: int
    track: int
    label: int
    start: int


class ConditionDecoder:
    """Page's CUSUM test, first for speech against non-speech (the two sides) and then within the winning side.

    A change starts at the tick where its evidence began to accumulate. Ticks count from the first one fed.
    """

    def __init__(self) -> None:
        self._now = 0
        self._last_quick = Change(0, QUICK, _SILENCE, 0)
        self._labels = np.full(len(DELAYS), -1)
        # A column for each condition, and a last one for the other side.
        self._evidence = np.zeros((len(DELAYS), len(CONDITIONS) + 1))
        self._onsets = np.zeros((len(DELAYS), len(CONDITIONS) + 1), np.int64)

    def feed(self, probabilities: Floats) -> list[Change]:
        """Return, in order, the label changes for the output of `ConditionModel.compute_probabilities`."""
        changes = np.empty((len(probabilities) * len(DELAYS), 4), np.int64)
        state = self._labels, self._evidence, self._onsets
        count = _decode(probabilities, self._now, IS_SPEECH, _PARAMETERS, _DELAYS, *state, changes)
        self._now += len(probabilities)
        return [self._backdate_transient(Change(*row)) for row in changes[:count].tolist()] if count else []

    def _backdate_transient(self, change: Change) -> Change:
        """Extend a `QUICK` change back over a very short previous label, which was an error or a breath.

        A short sound before silence is kept, and so is a short word.
        """
        if change.track == QUICK:
            last = self._last_quick
            is_word = IS_SPEECH[last.label] and not IS_SPEECH[change.label]
            max_ticks = 0 if change.label == _SILENCE else _MAX_CLICK_TICKS if is_word else _MAX_TRANSIENT_TICKS
            if change.start - last.start <= max_ticks:
                change = change._replace(start=last.start)
            self._last_quick = change
        return change


@kernel
def _decode(
    probabilities: Floats,
    first: int,
    is_speech: np.ndarray,
    parameters: Floats,
    delays: Ints,
    labels: Ints,
    evidence: Floats,
    onsets: Ints,
    changes: Ints,
) -> int:
    count, side = 0, len(is_speech)
    for t in range(len(probabilities)):
        for track in range(len(delays)):
            tick, current = first + t - delays[track], labels[track]
            if tick < 0:
                continue
            speech, discounted, best_speech, best_other = 0.0, 0.0, 1, 0
            for k in range(side):
                p = probabilities[t, track, k]
                if is_speech[k]:
                    speech += p
                    discounted += p * (k == _SPEECH_AND_MUSIC) * parameters[track, _MIXTURE_DISCOUNT]
                    best_speech = k if p > probabilities[t, track, best_speech] else best_speech
                else:
                    best_other = k if p > probabilities[t, track, best_other] else best_other
            odds = np.log((speech - discounted + 1e-3) / (1.001 - speech)) - parameters[track, _BIAS]
            label, start = (best_speech if odds > 0 else best_other) if current < 0 else current, tick
            for k in range(side + 1 if current >= 0 else 0):
                if k == side:
                    gain = -odds if is_speech[current] else odds
                    column = _END if is_speech[current] else _START_IN_MUSIC if current == _MUSIC else _START
                    threshold = parameters[track, column]
                elif k != current and is_speech[k] == is_speech[current]:
                    gain = np.log((probabilities[t, track, k] + 0.02) / (probabilities[t, track, current] + 0.02))
                    threshold = parameters[track, _WITHIN]
                else:
                    continue
                if evidence[track, k] == 0:
                    onsets[track, k] = tick
                evidence[track, k] = max(0.0, evidence[track, k] + gain)
                if evidence[track, k] > threshold:
                    label = k if k < side else best_other if is_speech[current] else best_speech
                    start = onsets[track, k]
                    if k == side and is_speech[current] and track == SETTLED:
                        start = min(start + _HANGOVER_TICKS, tick)
            if label != current:
                # A change within one side does not reset the evidence for the other side.
                for k in range(side if current >= 0 and is_speech[label] == is_speech[current] else side + 1):
                    evidence[track, k] = 0
                labels[track] = label
                changes[count, 0], changes[count, 1] = first + t, track
                changes[count, 2], changes[count, 3] = label, start
                count += 1
    return count
