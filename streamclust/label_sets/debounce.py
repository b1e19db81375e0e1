"""Debouncing: a label is held through the gaps within a sound, such as those between a dog's barks."""

from streamclust.core.units import TICKS_PER_SECOND
from streamclust.label_sets.decoder import MAX_DELAY_TICKS, Change

_MAX_GAP_TICKS = 2 * TICKS_PER_SECOND
# A sound that resumes at the end of the longest gap is recognised this long after the gap began.
_TIMEOUT_TICKS = _MAX_GAP_TICKS + MAX_DELAY_TICKS


class LabelHold:
    """Delays the end of one set's label, and cancels it if the same label resumes. An end keeps its `start`."""

    def __init__(self) -> None:
        self._label: str | None = None
        self._pending_end: Change | None = None

    def feed(self, changes: list[Change], now: int, *, final: bool = False) -> list[Change]:
        """Return the changes to publish, given the decoder's `changes` up to tick `now`. `final` delays nothing."""
        published = []
        for change in changes:
            published += self._release_end(change.now - 1)
            if change.label is None:
                self._pending_end = change
            elif change.label == self._label:
                self._pending_end = None
            else:
                published += [*self._release_end(change.now, force=True), change]
                self._label = change.label
        return published + self._release_end(now, force=final)

    def _release_end(self, now: int, *, force: bool = False) -> list[Change]:
        end = self._pending_end
        if end is None or (now < end.start + _TIMEOUT_TICKS and not force):
            return []
        self._label = self._pending_end = None
        return [end._replace(now=min(now, end.start + _TIMEOUT_TICKS))]
