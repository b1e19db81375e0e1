"""The event types: the one definition of the wire format."""

from datetime import UTC, datetime
from typing import Literal, get_args

import msgspec

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
PAUSED = "paused"  # the `detail` of a stream that the user has paused

ConditionLabel = Literal["silence", "speech", "telephone", "speech+music", "music", "noise"]
CONDITIONS: tuple[ConditionLabel, ...] = get_args(ConditionLabel)
SPEECH_CONDITIONS: tuple[ConditionLabel, ...] = ("speech", "telephone", "speech+music")


class Event(msgspec.Struct, kw_only=True, tag_field="type", tag=str.lower):
    """What every event carries.

    `run` is new at each start. `index` is the event's order in its stream and `seq` its order in its topic, both
    from 0. `time` is when `start` (or else `at`) was captured. `at` is the stream time at which the event was
    decided, so `at - start` is its delay.
    """

    v: int = 1
    stream: str = ""
    run: str = ""
    index: int = 0
    seq: int = 0
    time: datetime = EPOCH
    at: float = 0.0

    @property
    def type(self) -> str:
        """The event's `type` on the wire."""
        return str(self.__struct_config__.tag)

    @property
    def topic(self) -> str:
        """The first frame of the event's message."""
        return f"{self.type}/{self.stream}/"


class Condition(Event, kw_only=True):
    """What is heard from `start` on. It replaces whatever earlier `condition` events said about that time."""

    start: float
    label: ConditionLabel
    confidence: float


class Speaker(Event, kw_only=True):
    """Who speaks from `start` on. It replaces whatever earlier `speaker` events said about that time.

    `speaker` is null when nobody speaks, and while the voice is not yet identified.
    """

    start: float
    speaking: bool
    speaker: str | None
    name: str | None
    confidence: float


class Label(Event, kw_only=True):
    """What the label set called `set` hears from `start` on. `label` is null once it hears none of its sounds.

    `labels` maps each set that has a label from `start` on to that label, so the latest event is the whole state.
    """

    start: float
    set: str
    label: str | None
    labels: dict[str, str]


class Overlap(msgspec.Struct):
    """Another speaker heard inside a segment, from `start` to `end` in stream time. `speaker` is null if unknown."""

    start: float
    end: float
    speaker: str | None
    name: str | None


class Segment(Event, kw_only=True):
    """A closed interval with one condition and at most one main speaker. Segments' times never intersect.

    `id` counts from 0 in each run of a stream. `confidence` is in the speaker if there is one, else in the
    condition. `labels` maps the name of each label set to its label, where the set gave one. While the
    model gives the segment a name, or gives it to nobody because the voice is ignored, `unnamed` is the id that
    `speaker` would be without that. `overlap` lists the other speakers heard inside the segment.
    """

    id: int
    start: float
    end: float
    condition: ConditionLabel
    speaker: str | None
    name: str | None
    confidence: float
    labels: dict[str, str] = {}
    unnamed: str | None = None
    overlap: list[Overlap] = []


class RevisedSegment(msgspec.Struct):
    """The speaker that a published segment has from now on. `overlap` replaces the segment's whole list."""

    id: int
    speaker: str | None
    name: str | None
    unnamed: str | None = None
    overlap: list[Overlap] = []


class Merge(msgspec.Struct):
    """Two ids were one voice. `from` is retired; all that it was given belongs to `into`, whose name is `name`.

    That includes entries in a segment's `overlap`. An entry that then has the segment's own speaker is removed.
    """

    from_: str = msgspec.field(name="from")
    into: str
    name: str | None = None


class Revision(Event, kw_only=True):
    """Reclustering or naming changed the past. Apply `merged` first, then `segments`."""

    segments: list[RevisedSegment]
    merged: list[Merge]


class Cluster(msgspec.Struct):
    """A voice or a recurring sound, and for how long it was heard among the recent segments."""

    id: str
    name: str | None
    kind: Literal["voice", "music", "noise"]
    seconds: float


class Clusters(Event, kw_only=True):
    """The result of a reclustering."""

    clusters: list[Cluster]


class Status(Event, kw_only=True):
    """A stream's health, every second and on a fault.

    While `source` is not `ok` no condition or speaker holds, and `detail` says why. `level` is in dBFS and
    `clipping` is whether samples reached full scale, both over the last second. `lag` is the seconds of audio
    waiting to be labelled. `dropped` (seconds of audio) and `late` (reclusterings) count from the run's start.
    `storage` is the fault that keeps voices or history from being written, if any. `voice_model` is the one in
    use. It is `builtin` also while the machine is too slow for the pretrained one, and then `overloaded` is true.
    While the stream is `paused`, `source` is `lost`, and `paused_until` is when it resumes by itself, if it does.
    `device` is the microphone that is being recorded, and null for other sources.
    """

    source: Literal["ok", "connecting", "lost"] = "ok"
    detail: str | None = None
    level: float = -120.0
    clipping: bool = False
    lag: float = 0.0
    dropped: float = 0.0
    late: int = 0
    storage: str | None = None
    voice_model: Literal["builtin", "pretrained"] = "builtin"
    overloaded: bool = False
    paused: bool = False
    paused_until: datetime | None = None
    device: str | None = None


class End(Event, kw_only=True):
    """The stream's last event. `detail` says what went wrong, if anything did."""

    reason: Literal["finished", "truncated", "stopped", "failed"]
    detail: str | None = None


AnyEvent = Condition | Speaker | Label | Segment | Revision | Clusters | Status | End
EVENT_TYPES = tuple(str(kind.__struct_config__.tag) for kind in get_args(AnyEvent))

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(AnyEvent).decode
