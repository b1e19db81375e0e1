"""A stream's current state, derived from its events."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from streamclust.events import AnyEvent, Condition, End, Label, Revision, Speaker, Status


@dataclass
class StreamState:
    """`speaker` is None without speech. `labels` maps each known label set to its active label or None.

    An outage or the end of the stream clears the condition, the speaker and the labels.
    """

    condition: Condition | None = None
    speaker: Speaker | None = None
    labels: dict[str, str | None] = field(default_factory=dict)
    status: Status | None = None
    end: End | None = None

    @property
    def listening(self) -> bool:
        """Whether audio is being labelled."""
        return self.end is None and (self.status is None or self.status.source == "ok")

    def add(self, event: AnyEvent) -> None:
        """Update the state with the stream's next event."""
        self.end = event if isinstance(event, End) else None
        match event:
            case Condition():
                self.condition = event
            case Speaker():
                self.speaker = event if event.speaking else None
            case Label():
                self.labels = dict.fromkeys([*self.labels, event.set]) | event.labels
            case Status():
                self.status = event
            case Revision():
                for merge in event.merged:
                    if self.speaker and self.speaker.speaker == merge.from_:
                        self.speaker = replace(self.speaker, speaker=merge.into, name=merge.name)
        if isinstance(event, Status | End) and not self.listening:
            self.condition = self.speaker = None
            self.labels = dict.fromkeys(self.labels)
