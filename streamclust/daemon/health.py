"""Derives stream health from events, for the log and for `streamclust status`."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from streamclust.core.settings import Settings
from streamclust.events import PAUSED, AnyEvent, Condition, End, Event, Status
from streamclust.messaging.client.connection import NoDaemonError
from streamclust.messaging.client.subscriber import fetch_snapshot_and_state

MAX_HEALTHY_LAG_SECONDS = 2.0
STALL_TIMEOUT_SECONDS = 10.0
OVERLOADED = "the machine is too slow for the pretrained voice model, so the built-in one is used"
# The status fields that `source` and `problems` do not cover.
_JSON_STATUS_FIELDS = [
    name for name in Status.__struct_fields__ if name not in (*Event.__struct_fields__, "source", "detail")
]


@dataclass
class StreamHealth:
    """One stream's health. `status` is its last status event, and `problems` is empty if it is healthy."""

    source: Literal["ok", "connecting", "lost", "paused", "ended"] = "connecting"
    problems: list[str] = field(default_factory=list)
    condition: str | None = None
    seconds: float = 0.0
    status: Status = field(default_factory=Status)


@dataclass
class Health:
    """A publisher's health. `detail` is the reason for `down`. `live` is False for a replay."""

    state: Literal["ok", "paused", "starting", "degraded", "down"]
    endpoint: str
    detail: str | None = None
    run: str | None = None
    live: bool = False
    streams: dict[str, StreamHealth] = field(default_factory=dict)

    def to_json(self) -> str:
        """Return the output of `status --json`."""
        document: dict[str, Any] = msgspec.to_builtins(self)
        for stream in document["streams"].values():
            status = stream.pop("status")
            stream |= {name: status[name] for name in _JSON_STATUS_FIELDS}
        return msgspec.json.encode(document).decode()


def check_health(settings: Settings) -> Health:
    """Query the publisher on `settings.endpoint` and return its health."""
    try:
        snapshot, state = fetch_snapshot_and_state(settings)
    except NoDaemonError as error:
        return Health("down", settings.endpoint, str(error))
    return evaluate_health(settings.endpoint, state, live=snapshot.live)


def evaluate_health(endpoint: str, state: list[AnyEvent], *, live: bool) -> Health:
    """Return the health for `state`, the latest event of each type and stream. Stalls apply only if `live`."""
    streams: dict[str, StreamHealth] = {}
    for event in state:
        stream = streams.setdefault(event.stream, StreamHealth())
        stream.seconds = event.at
        if isinstance(event, Condition):
            stream.condition = event.label
        elif isinstance(event, Status):
            stream.status, stream.problems = event, list_problems(event)
            stream.source = "paused" if event.paused else event.source
            if live and (datetime.now(UTC) - event.time).total_seconds() > STALL_TIMEOUT_SECONDS:
                stream.problems.append("labelling has stalled")
        elif isinstance(event, End):
            stream.source, stream.problems = "ended", list_problems(event)
        if isinstance(event, Status | End) and stream.source != "ok":
            stream.condition = None
    health = Health("ok", endpoint, run=state[0].run if state else None, live=live, streams=streams)
    sources = {stream.source for stream in streams.values()}
    if any(stream.problems for stream in streams.values()):
        health.state = "degraded"
    elif not streams or "connecting" in sources:
        health.state = "starting"
    elif sources - {"ended"} == {"paused"}:
        health.state = "paused"
    return health


def list_problems(event: Status | End) -> list[str]:
    """Return the problems that `event` reports. Each text is stable while its cause persists."""
    if isinstance(event, End):
        return [event.detail or event.reason] if event.reason in ("failed", "truncated") else []
    if event.paused:
        return [problem for problem in (event.detail, event.storage) if problem and problem != PAUSED]
    messages = [f"source lost: {event.detail}" if event.source == "lost" else event.detail, event.storage]
    if event.lag > MAX_HEALTHY_LAG_SECONDS:
        messages.append("labelling is falling behind")
    if event.overloaded:
        messages.append(OVERLOADED)
    return [problem for problem in messages if problem]


def format_pause(status: Status) -> str:
    """Return "paused", followed by the local end time if there is one."""
    return f"paused until {status.paused_until.astimezone():%Y-%m-%d %H:%M:%S}" if status.paused_until else "paused"
