"""Debounces a stream's current speaker for automations, which act on every change."""

from typing import NamedTuple

from streamclust.events import AnyEvent, End, Revision, Segment, Speaker, Status

NAME_CONFIDENCE_THRESHOLD = 0.9
HOLD_SECONDS = 2.0


class SpeakerIdentity(NamedTuple):
    """A speaker. `voice` is None until identification, and while the name's confidence is too low."""

    voice: str | None = None
    name: str | None = None
    confidence: float | None = None


class TurnTracker:
    """Tracks one stream's speaker turns, using the events' `at` as its clock.

    `current` is None between turns, and has a name only from `NAME_CONFIDENCE_THRESHOLD` on. It is held through a pause
    of `HOLD_SECONDS`, and as long again until the resumed speech is identified. `last` persists after a turn.
    """

    def __init__(self) -> None:
        self.current: SpeakerIdentity | None = None
        self.last: SpeakerIdentity | None = None
        self._speaking = False
        self._hold_deadline: float | None = None
        self._resumed = False
        self._last_segment: int | None = None

    def add(self, event: AnyEvent) -> None:
        """Update the state with the stream's next event."""
        if self._hold_deadline is not None and event.at >= self._hold_deadline:
            self._set_current(SpeakerIdentity() if self._speaking else None)
        match event:
            case Speaker(speaking=True):
                self._handle_speech(event)
            case Speaker():
                self._handle_pause(event.start)
            case Segment() if self.last and self.last.voice and event.speaker == self.last.voice:
                self._last_segment = event.id
            case Revision():
                self._apply_revision(event)
            case End() | Status(source="connecting" | "lost"):
                self._speaking = False
                self._set_current(None)

    def _handle_speech(self, event: Speaker) -> None:
        self._speaking = True
        identity, current = SpeakerIdentity(event.speaker, event.name, event.confidence), self.current
        is_confident = identity.name is None or event.confidence >= NAME_CONFIDENCE_THRESHOLD
        if current and current.voice and (current.voice, current.name) == (identity.voice, identity.name):
            self._set_current(identity if is_confident else current)
        elif identity.voice is None and self._hold_deadline is not None:
            if not self._resumed:
                self._hold_deadline, self._resumed = event.start + HOLD_SECONDS, True
        else:
            self._set_current(identity if identity.voice and is_confident else SpeakerIdentity())

    def _handle_pause(self, start: float) -> None:
        self._speaking = False
        if not (self.current and self.current.voice):
            self._set_current(None)
        elif self._hold_deadline is None:
            self._hold_deadline = start + HOLD_SECONDS

    def _set_current(self, identity: SpeakerIdentity | None) -> None:
        # A turn that ends unidentified must not be attributed to the previous speaker.
        latest = self.current if identity is None else identity if identity.voice else None
        if latest:
            if self.last and self.last.voice != latest.voice:
                self._last_segment = None
            self.last = latest
        self.current, self._hold_deadline, self._resumed = identity, None, False

    def _apply_revision(self, revision: Revision) -> None:
        if not (last := self.last):
            return
        for merge in revision.merged:
            if last.voice == merge.from_:
                last = last._replace(voice=merge.into, name=merge.name)
        # During a turn, `speaker` events take precedence over revisions.
        is_ongoing = self._hold_deadline is None and self.current == self.last
        for segment in () if is_ongoing else revision.segments:
            if segment.id == self._last_segment:
                # A revision has no confidence for another voice's name.
                is_known = segment.speaker and (segment.speaker == last.voice or segment.name is None)
                last = last._replace(voice=segment.speaker, name=segment.name) if is_known else SpeakerIdentity()
        if self.current == self.last:
            self.current = last
        self.last = last
