"""The recent events and current state that a publisher keeps for late and stalled subscribers."""

import threading
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice

from msgspec import Raw

from streamclust.events import AnyEvent, Clusters, RevisedSegment, Revision, Segment, Speaker, decode, encode
from streamclust.messaging.protocol import StreamState

MAX_BYTES = 8_000_000
MAX_PAGE_EVENTS = 1000
_STATE_TYPES = frozenset({"condition", "speaker", "label", "clusters", "status", "end"})


@dataclass
class _StreamBacklog:
    """`recent` ends at `next_index - 1`. `state` maps event types to payloads, oldest first."""

    next_index: int = 0
    recent: deque[bytes] = field(default_factory=deque)
    state: dict[str, bytes] = field(default_factory=dict)


class Backlog:
    """The last `max_bytes` of encoded events of all streams. Thread-safe."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._free_bytes = max_bytes
        self._streams: dict[str, _StreamBacklog] = {}
        self._order: deque[deque[bytes]] = deque()  # The `recent` deque of each event, oldest first.
        self._lock = threading.Lock()

    def add(self, event: AnyEvent, payload: bytes) -> None:
        """Store `event`. An index that is not consecutive resets its stream."""
        with self._lock:
            stream = self._streams.get(event.stream)
            if stream is None or event.index != stream.next_index:
                stream = self._streams[event.stream] = _StreamBacklog()
            stream.next_index = event.index + 1
            stream.recent.append(payload)
            if event.type in _STATE_TYPES:
                stream.state.pop(event.type, None)
                stream.state[event.type] = payload
            self._order.append(stream.recent)
            self._free_bytes -= len(payload)
            while self._free_bytes < 0:
                self._free_bytes += len(self._order.popleft().popleft())

    def get_states(self) -> dict[str, StreamState]:
        """Return each stream's next index and state events."""
        with self._lock:
            return {
                name: StreamState(stream.next_index, [Raw(payload) for payload in stream.state.values()])
                for name, stream in self._streams.items()
            }

    def get_events_since(self, name: str, index: int) -> list[Raw]:
        """Return a page of stream `name` from `index`, or from the oldest stored event if that is later."""
        with self._lock:
            stream = self._streams.get(name)
            if stream is None or index >= stream.next_index:
                return []
            skipped = max(0, index - (stream.next_index - len(stream.recent)))
            return [Raw(payload) for payload in islice(stream.recent, skipped, skipped + MAX_PAGE_EVENTS)]

    def forget(self, ids: Collection[str]) -> None:
        """Erase the ids and names of the voices `ids`. Their events remain, so that indices have no gap.

        As in the history, `unnamed` is erased too, because it would link the segments to each other.
        """
        if not ids:
            return
        for name in self.get_states():
            # Lock per stream, so that publishing can continue in between.
            with self._lock:
                stream = self._streams[name]
                stream.state = {
                    event_type: _redact_voices(ids, payload) for event_type, payload in stream.state.items()
                }
                for _ in range(len(stream.recent)):
                    old = stream.recent.popleft()
                    stream.recent.append(_redact_voices(ids, old))
                    self._free_bytes += len(old) - len(stream.recent[-1])


def _redact_voices(ids: Collection[str], payload: bytes) -> bytes:
    if b'"speaker"' not in payload and b'"clusters"' not in payload and b'"merged"' not in payload:
        return payload
    event = decode(payload)
    labelled: list = [event] if isinstance(event, Speaker | Segment) else []
    if isinstance(event, Revision):
        labelled = event.segments
        event.merged = [merge for merge in event.merged if merge.from_ not in ids and merge.into not in ids]
    elif isinstance(event, Clusters):
        event.clusters = [cluster for cluster in event.clusters if cluster.id not in ids]
    for item in labelled:
        if isinstance(item, Segment | RevisedSegment) and (item.speaker in ids or item.unnamed in ids):
            item.unnamed = None
        for attribution in (item, *getattr(item, "overlap", ())):
            if attribution.speaker in ids:
                attribution.speaker = attribution.name = None
    return encode(event)
