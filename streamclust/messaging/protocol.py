"""The read-only requests and replies of event recovery."""

from typing import Annotated

from msgspec import DecodeError, Meta, Raw, Struct

MAX_REQUEST_BYTES = 4096
# The exceptions that decoding untrusted bytes can raise.
DECODE_ERRORS = (DecodeError, UnicodeDecodeError, RecursionError)


class SnapshotRequest(Struct, tag_field="op", tag="snapshot"):
    """Requests a `Snapshot`."""


class SinceRequest(Struct, tag_field="op", tag="since"):
    """Requests a `Page` of the events of `stream`, starting at `index`."""

    stream: str
    index: Annotated[int, Meta(ge=0)]


class StreamState(Struct):
    """`state` is the stream's latest event of each state type, in index order."""

    next_index: int
    state: list[Raw]


class Snapshot(Struct):
    """The state of all streams. `session` is unique per publisher, even if a replay repeats its `run`.

    `uptime` is in seconds. `live` is True for a daemon, whose event times are wall-clock times, and False for a replay.
    """

    session: str
    uptime: float
    streams: dict[str, StreamState]
    live: bool = False


class Page(Struct):
    """Consecutive events. They start after the requested index if earlier events were evicted."""

    session: str
    events: list[Raw]


class ErrorReply(Struct):
    """The reply to an invalid request."""

    error: str
